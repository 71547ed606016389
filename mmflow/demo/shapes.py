"""Pictures of one shape each, with a caption, listed in a manifest. The class is the shape.

A caption gives the colour, size and place, and names the shape only now and then, so that the two
modalities tell more together than apart. Each painter has a background of their own. The column
`area` is the fraction of the picture that the shape covers.
"""

import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from pydantic import PositiveInt

from mmflow.demo import Generator

_SIZE, _DRAWN_AT = 32, 128
_COLOURS = {
    "red": (220, 60, 50),
    "green": (70, 190, 80),
    "blue": (80, 130, 240),
    "yellow": (235, 210, 60),
    "white": (235, 235, 235),
}
_RADII = {"small": 0.27, "large": 0.38}
_PLACES = {"left": (0.44, 0.5), "right": (0.56, 0.5), "top": (0.5, 0.44), "bottom": (0.5, 0.56)}
# Corners on a circle: how many, the turn of the first, and how far in every second one lies.
_SHAPES = {
    "circle": (40, 0, 1),
    "square": (4, 45, 1),
    "triangle": (3, -90, 1),
    "star": (10, -90, 0.45),
}


class ShapesCorpus(Generator):
    """Generates captioned pictures of shapes, and a manifest that groups them by painter."""

    painters: PositiveInt = 20
    pictures: PositiveInt = 30  # by each painter

    def write(self, folder: Path) -> None:
        (folder / "images").mkdir()
        rows = [("image", "text", "label", "group", "area")]
        for painter in range(self.painters):
            random = np.random.default_rng([self.seed, painter])
            background = tuple(random.integers(0, 60, 3).tolist())
            for number in range(self.pictures):
                shape, colour, size, place = (
                    str(random.choice(list(options)))
                    for options in (_SHAPES, _COLOURS, _RADII, _PLACES)
                )
                image = Image.new("RGB", (_DRAWN_AT, _DRAWN_AT), background)
                ImageDraw.Draw(image).polygon(
                    _outline(shape, size, place, random), _COLOURS[colour]
                )
                area = np.mean((np.asarray(image) != background).any(axis=2))
                noise = random.normal(0, 12, (_SIZE, _SIZE, 3))
                pixels = np.asarray(image.reduce(_DRAWN_AT // _SIZE)) + noise
                name = f"images/{painter:02}-{number:03}.png"
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name)
                noun = shape if random.random() < 0.4 else "shape"
                caption = f"a {size} {colour} {noun} near the {place}"
                rows.append((name, caption, shape, f"painter{painter:02}", f"{area:.3f}"))
        with (folder / "manifest.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)


def _outline(shape: str, size: str, place: str, random: np.random.Generator) -> list[float]:
    corners, turn, dent = _SHAPES[shape]
    angles = np.radians(turn + random.normal(0, 10) + 360 * np.arange(corners) / corners)
    radii = _RADII[size] * random.uniform(0.9, 1.1) * np.where(np.arange(corners) % 2, dent, 1)
    centre = np.array(_PLACES[place]) + random.normal(0, 0.02, 2)
    points = centre + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return (points * _DRAWN_AT).ravel().tolist()
