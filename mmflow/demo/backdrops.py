"""What generated videos are filmed against."""

import numpy as np
from PIL import Image


def blotches(size: int, random: np.random.Generator) -> Image.Image:
    """Return a square RGB image of dark, smooth patches of random colour."""
    patches = Image.fromarray(random.integers(0, 110, (4, 4, 3), dtype=np.uint8))
    return patches.resize((size, size), Image.Resampling.BICUBIC)
