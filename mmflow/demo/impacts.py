"""A stick that strikes materials, in the layout of Greatest Hits.

Each scene has two slabs of different materials, so the sound depends on which is hit. The stick
also feints: it swings at a slab and stops short, in silence.
"""

from pathlib import Path

import numpy as np
import pydantic
from PIL import Image, ImageDraw

from mmflow.core.files import write_text
from mmflow.demo import Generator
from mmflow.demo.backdrops import blotches

Random = np.random.Generator

_RATE, _FPS, _SIZE = 16_000, 30, 48
_DRAWN_AT = 2 * _SIZE
# The colour; the grain's waves across and down; resonances in hertz; decay; the noise fraction.
_MATERIALS = {
    "cloth": ((190, 70, 90), (9, 9), (110, 190), 40, 0.3),
    "glass": ((170, 225, 240), (0, 0), (2900, 4700, 6400), 14, 0.02),
    "gravel": ((140, 140, 130), (-14, 14), (1500, 3500), 18, 1),
    "metal": ((170, 175, 200), (13, 0), (620, 1710, 3350), 7, 0.03),
    "wood": ((190, 130, 60), (0, 13), (420, 950), 35, 0.1),
}


class ImpactsCorpus(Generator):
    """Generates videos of a stick striking slabs, with the time and material of each hit."""

    videos: int = pydantic.Field(default=100, ge=3)  # the last quarter are the test set
    seconds: float = pydantic.Field(default=6, ge=2, le=600)

    def write(self, folder: Path) -> None:
        from mmflow.data.video_writer import write_video

        names = [f"scene{number:04}" for number in range(self.videos)]
        for number, name in enumerate(names):
            random = np.random.default_rng([self.seed, number])
            materials = random.choice(list(_MATERIALS), 2, replace=False)
            scene, tops = _scene(materials, random)
            sound = random.normal(0, 1e-4, round(self.seconds * _RATE))
            path = [(0.0, 0.5, 0.1)]  # the tip's time, and place in the picture
            lines, time = "", 0.0
            while (time := time + random.uniform(0.55, 1.1)) < self.seconds - 0.3:
                side, force = random.integers(2), random.uniform(0.4, 1)
                across = (side + random.uniform(0.3, 0.7)) / 2
                feint = lines and random.random() < 0.2  # the first swing always hits
                high, low = tops[side] - 0.2 - 0.3 * force, tops[side] + (-0.14 if feint else 0.08)
                path += [
                    (time - 0.15, across, high),
                    (time, across, low),
                    (time + 0.2, across, high),
                ]
                if not feint:
                    ring = force * _ring(materials[side], random)[: len(sound) - int(time * _RATE)]
                    sound[int(time * _RATE) :][: len(ring)] += ring
                    lines += f"{time:.6f} {materials[side]} hit static\n"
            frame_times = np.arange(round(self.seconds * _FPS)) / _FPS
            times, *places = zip(*path, strict=True)
            tips = np.stack([np.interp(frame_times, times, place) for place in places], axis=1)
            hand = random.uniform([0, -0.6], [1, -0.3])
            frames = (_with_stick(scene, hand, tip) for tip in tips)
            write_video(folder / f"{name}_denoised.mp4", frames, _FPS, sound, _RATE)
            write_text(folder / f"{name}_times.txt", lines)
        trained = self.videos - max(1, self.videos // 4)
        for split, split_names in ("train", names[:trained]), ("test", names[trained:]):
            write_text(folder / f"{split}.txt", "\n".join(split_names) + "\n")


def _scene(materials: np.ndarray, random: Random) -> tuple[Image.Image, np.ndarray]:
    pixels, tops = np.array(blotches(_DRAWN_AT, random)), random.uniform(0.55, 0.7, 2)
    down, across = np.indices(pixels.shape[:2]) / _DRAWN_AT
    for side, material in enumerate(materials):
        colour, waves, *_ = _MATERIALS[material]
        phase = (waves[0] * across + waves[1] * down) * random.uniform(0.6, 0.75) + random.random()
        shade = random.uniform(0.9, 1.05) - 0.2 * any(waves) * (1 + np.sin(2 * np.pi * phase))
        slab = (down > tops[side]) & (np.abs(across - (side + 0.5) / 2) < 0.23)
        pixels[slab] = (shade[slab, None] * colour).clip(0, 255)
    return Image.fromarray(pixels), tops


def _with_stick(scene: Image.Image, hand: np.ndarray, tip: np.ndarray) -> np.ndarray:
    image = scene.copy()
    draw = ImageDraw.Draw(image)
    draw.line((np.concatenate([hand, tip]) * _DRAWN_AT).tolist(), (255, 245, 215), 5)
    return np.asarray(image.reduce(2))


def _ring(material: str, random: Random) -> np.ndarray:
    *_, resonances, decay, noisy = _MATERIALS[material]
    time = np.arange(_RATE) / _RATE
    tones = np.sin(2 * np.pi * np.outer(resonances, time) * random.uniform(0.9, 1.1)).mean(axis=0)
    source = (1 - noisy) * tones + 0.4 * noisy * random.standard_normal(_RATE)
    return 0.5 * source * np.exp(-decay * random.uniform(0.85, 1.15) * time)
