"""Drawing cubes, spheres and cylinders on a floor: shaded sprites, from back to front."""

import functools
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from mmflow.demo.toys import toy_sprite

_RADII = {"small": 0.55, "large": 0.9, None: 0.9}
_COLOURS = {
    "gray": (150, 150, 150),
    "red": (215, 45, 45),
    "blue": (50, 85, 230),
    "green": (40, 160, 40),
    "brown": (135, 80, 30),
    "purple": (150, 50, 205),
    "cyan": (45, 210, 210),
    "yellow": (245, 230, 55),
}
_LIGHT = np.array([-0.45, -0.6, 0.66])
_SPRITE = 64
_TURNS = (-0.3, -0.1, 0.1, 0.3)  # where a cube's front edge can be


def radius_of(thing: dict[str, Any]) -> float:
    """Return half of an object's width, in the floor's units."""
    return _RADII[thing.get("size")]


@dataclass(frozen=True)
class Camera:
    """A fixed perspective view of the floor, in images that are `width` pixels wide."""

    width: int
    reach: float  # of the floor, either way from its middle

    @property
    def height(self) -> int:
        """The image's height in pixels, which is two thirds of its width."""
        return self.width * 2 // 3

    def scale(self, behind: float) -> float:
        """Return the pixels in a unit of length, at this distance behind the floor's middle."""
        return 0.45 * self.width / (self.reach + 1) / (1 + 0.1 * behind / self.reach)

    def project(self, point: list[float]) -> list[float]:
        """Project a point, (right, behind, up), to CLEVR's `pixel_coords`: x, y and depth."""
        right, behind, up = point
        across = self.width / 2 + right * self.scale(behind)
        down = 0.49 * self.height - (0.6 * behind + 0.25 * up) * self.scale(behind)
        return [round(across, 2), round(down, 2), round(10 + behind, 2)]

    def render(self, objects: list[dict[str, Any]], draw: random.Random) -> Image.Image:
        """Draw a scene's objects. `draw` varies the floor's brightness and the cubes' rotation."""
        floor = np.linspace(-12, 12, self.height)[:, None] + draw.uniform(75, 95)
        image = Image.fromarray(floor.repeat(self.width, 1).astype(np.uint8)).convert("RGB")
        for thing in sorted(objects, key=lambda thing: -thing["3d_coords"][1]):
            side = round(2 * radius_of(thing) * self.scale(thing["3d_coords"][1]))
            turn = draw.choice(_TURNS)
            if "toy" in thing:
                sprite = toy_sprite(thing["toy"], thing["paint"], thing["pattern"], side)
            else:
                sprite = _sprite(thing["shape"], thing["color"], thing["material"], turn, side)
            across, down = (round(place - side / 2) for place in thing["pixel_coords"][:2])
            image.paste(sprite, (across, down), sprite)
        return image


@functools.cache
def _sprite(shape: str, colour: str, material: str, turn: float, side: int) -> Image.Image:
    y, x = np.mgrid[-1 : 1 : _SPRITE * 1j, -1 : 1 : _SPRITE * 1j]
    inside, normals = _surface(shape, x, y, turn)
    shade = 0.55 + 0.5 * (normals @ _LIGHT).clip(0)
    pixels = shade[..., None] * _COLOURS[colour]
    if material == "metal":  # it mirrors a dark horizon and a lamp
        horizon = np.exp(-(((y - 0.35 + 0.25 * x**2) / 0.2) ** 2))[..., None]
        lamp = np.exp(-((x + 0.3) ** 2 + (y + 0.2) ** 2) / 0.07)[..., None]
        pixels = pixels * (1 - 0.8 * horizon) + 255 * lamp
    layers = np.dstack([pixels.clip(0, 255), 255 * inside]).astype(np.uint8)
    return Image.fromarray(layers).resize((side, side), Image.Resampling.HAMMING)


def _surface(shape: str, x: np.ndarray, y: np.ndarray, turn: float) -> tuple[Any, np.ndarray]:
    """Return a mask of the points that the shape covers, and its normal at each."""
    if shape == "sphere":
        depth = 1 - x**2 - y**2
        return depth > 0, np.dstack([x, y, np.sqrt(depth.clip(0))])
    if shape == "cylinder":
        depth = np.sqrt((1 - (x / 0.62) ** 2).clip(0))
        inside, top = (depth > 0) & (abs(y) < 0.78 + 0.22 * depth), y < 0.22 * depth - 0.78
        normals = np.dstack([x / 0.62, 0 * y, depth])
    else:
        rise = 0.15 * np.where(x < turn, (x + 1) / (1 + turn), (1 - x) / (1 - turn))
        inside, top = abs(y) < 0.85 + rise, y < 2 * rise - 0.75
        normals = np.where((x < turn)[..., None], [-0.7, 0, 0.7], [0.7, 0, 0.7])
    return inside, np.where(top[..., None], [0, -0.95, 0.3], normals)
