"""A world that shares no attribute with CLEVR's: flat toys, plain or striped."""

import functools

import numpy as np
from PIL import Image

from mmflow.data.clevr.world import world_with

_PAINTS = {
    "orange": (250, 140, 20),
    "pink": (250, 130, 200),
    "white": (245, 245, 245),
    "teal": (0, 160, 150),
    "lime green": (150, 240, 30),
}
TOYS = world_with(
    {
        "pattern": ("plain", "striped"),
        "paint": tuple(_PAINTS),
        "toy": ("ring", "kite", "cone", "star"),
    }
)


@functools.cache
def toy_sprite(toy: str, paint: str, pattern: str, side: int) -> Image.Image:
    """Return a square picture of a toy, which is transparent around it."""
    y, x = np.mgrid[-1:1:64j, -1:1:64j]
    radius = np.hypot(x, y)
    inside = {
        "ring": (radius < 1) & (radius > 0.45),
        "kite": abs(x) + abs(y) < 1,
        "cone": 2 * abs(x) < y + 1,
        "star": radius < 0.7 + 0.3 * np.cos(5 * np.arctan2(x, -y)),
    }[toy]
    is_dark = (pattern == "striped") & (np.cos(3 * np.pi * y) > 0.3)
    pixels = np.where(is_dark, 0.15, 1)[..., None] * _PAINTS[paint]
    layers = np.dstack([pixels, 255 * inside]).astype(np.uint8)
    return Image.fromarray(layers).resize((side, side), Image.Resampling.HAMMING)
