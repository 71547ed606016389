"""Talking cartoon faces, in VoxCeleb's layout.

Five traits of a face each go with a quality of its voice, at a correlation of `link`: width with
vocal tract length, hair length with pitch, grey hair with breathiness, the size of the eyes with
brightness, and a beard with tremor. Skin tone and glasses have nothing to do with it.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from PIL import Image, ImageDraw
from pydantic import PositiveInt

from mmflow.core.files import write_text
from mmflow.demo import Generator

Random = np.random.Generator

_RATE, _FPS, _SIZE, _DRAWN_AT = 8_000, 8, 48, 144
_LINKED = 5
_VOWELS = np.array([(730, 1090, 2440), (530, 1840, 2480), (300, 2200, 2900), (480, 820, 2550)])
_SYLLABLE = 2 * _RATE // _FPS


class FacesCorpus(Generator):
    """Generates videos of talking faces, and meta.csv with each speaker's visible traits."""

    speakers: int = pydantic.Field(default=1_000, ge=4)  # the last fifth are the test set
    clips: PositiveInt = 3  # of each speaker
    seconds: float = pydantic.Field(default=1.5, ge=0.5, le=60)
    link: float = pydantic.Field(default=0.9, ge=0, le=1)
    shuffled: bool = False  # each speaks with another's voice: a control with nothing to learn

    def write(self, folder: Path) -> None:
        from scipy.special import ndtr

        from mmflow.data.video_writer import write_video

        random = np.random.default_rng(self.seed)
        looks, noise = random.standard_normal((2, self.speakers, _LINKED + 2))
        voices = ndtr(self.link * looks + np.sqrt(1 - self.link**2) * noise)[:, :_LINKED]
        voices = np.roll(voices, int(self.shuffled), axis=0)
        table = "speaker,hair,beard,glasses\n"
        for number, (look, voice) in enumerate(zip(ndtr(looks), voices, strict=True)):
            split = "test" if number >= self.speakers - max(2, self.speakers // 5) else "dev"
            hair, beard, glasses = look[[1, 4, 6]] > 0.5
            answers = [
                "long" if hair else "short",
                *("yes" if has else "no" for has in (beard, glasses)),
            ]
            name = f"id{number:05}"
            table += ",".join([name, *answers]) + "\n"
            for clip in range(self.clips):
                clip_rng = np.random.default_rng([self.seed, number, clip, 1])
                vowels = clip_rng.integers(
                    len(_VOWELS), size=round(self.seconds * _RATE / _SYLLABLE)
                )
                frames = _film(look, np.repeat(_VOWELS[vowels, 0] / 730, 2), clip_rng)
                file = folder / split / name / f"{clip:03}" / "00001.mp4"
                write_video(file, frames, _FPS, _speak(voice, vowels, clip_rng), _RATE)
        write_text(folder / "meta.csv", table)


def _speak(voice: np.ndarray, vowels: np.ndarray, random: Random) -> np.ndarray:
    length, pitch, breath, bright, tremor = voice
    time = np.arange(len(vowels) * _SYLLABLE) / _RATE
    hertz = 85 * 2 ** (1.6 * pitch) * (1 + 0.03 * np.sin(4 * time + random.uniform(0, 7)))
    phase = 2 * np.pi * np.cumsum(hertz) / _RATE
    harmonics = np.arange(1, int(0.45 * _RATE / hertz.max()))[:, None]
    buzz = np.cos((harmonics * (phase % (2 * np.pi))).astype(np.float32)).sum(axis=0)
    source = buzz / buzz.std() + 0.06 * 20**breath * random.standard_normal(len(time))
    bins = np.fft.rfftfreq(_SYLLABLE, 1 / _RATE)[:, None, None]
    centres = _VOWELS[vowels] * (1.2 - 0.4 * length)
    response = (1 / (1 + ((bins - centres) / (60 + 0.04 * centres)) ** 2)).sum(axis=2) + 0.03
    response *= (1 + bins[:, 0] / 500) ** (2 * bright - 1.7)
    syllables = np.fft.irfft(np.fft.rfft(source.reshape(-1, _SYLLABLE)) * response.T)
    syllables *= np.hanning(_SYLLABLE) ** 0.3 / syllables.std(axis=1, keepdims=True)
    wobble = 1 + 0.9 * tremor * np.sin(2 * np.pi * 14 * time)
    return random.uniform(0.04, 0.08) * syllables.ravel() * wobble


def _film(look: np.ndarray, mouths: np.ndarray, random: Random) -> list[np.ndarray]:
    width, hair, grey, eyes, beard, skin, glasses = look
    still = Image.new("RGB", (_DRAWN_AT, _DRAWN_AT), tuple(random.integers(90, 130, 3).tolist()))
    middle, half = random.normal(0.5, 0.012, 2), 0.2 + 0.13 * width

    def oval(image: Image.Image, x: float, y: float, rx: float, ry: float, **style: Any) -> None:
        box = (np.tile(middle + np.array([x, y]), 2) + np.array([-rx, -ry, rx, ry])) * _DRAWN_AT
        ImageDraw.Draw(image).ellipse(box.tolist(), **style)

    hairs = _blend((35, 25, 20), (225, 225, 225), grey)
    oval(still, 0, 0.55, 0.45, 0.22, fill=_blend((200, 50, 50), (50, 80, 200), random.random()))
    oval(still, 0, 0.25 * hair - 0.2, half + 0.03 + 0.08 * hair, 0.22 + 0.22 * hair, fill=hairs)
    oval(still, 0, 0.02, half, 0.33, fill=_blend((120, 80, 55), (250, 210, 180), skin))
    oval(still, 0, 0.33 - 0.05 * beard, 0.2 * beard, 0.16 * beard, fill=hairs)
    for x in -0.45 * half, 0.45 * half:
        oval(still, x, -0.06, 0.025 + 0.06 * eyes, 0.02 + 0.06 * eyes, fill="white")
        oval(still, x, -0.06, 0.02, 0.02, fill="black")
        if glasses > 0.5:
            oval(still, x, -0.06, 0.1, 0.1, outline="black", width=3)
    frames = []
    for opening in mouths:
        image = still.copy()
        oval(image, 0, 0.15, 0.07, 0.04 * opening, fill=(120, 20, 30))
        frames.append(np.asarray(image.reduce(_DRAWN_AT // _SIZE)))
    return frames


def _blend(first: tuple[int, ...], last: tuple[int, ...], fraction: float) -> tuple[int, ...]:
    return tuple(round(a + (b - a) * fraction) for a, b in zip(first, last, strict=True))
