"""Instruments whose look goes with their timbre, in the layout of The Sound of Pixels.

All play random notes from one range, so that only timbre tells them apart. `duets/` holds videos of
two side by side, each one's own track, and `boxes.csv`, which says where they are.
"""

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import soundfile
import soxr
from PIL import Image, ImageDraw
from pydantic import NonNegativeInt

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files, write_text
from mmflow.core.settings import UserPath
from mmflow.data.audio import load_audio
from mmflow.data.example import SUFFIXES, BadMedia
from mmflow.demo import Generator
from mmflow.demo.backdrops import blotches

Random = np.random.Generator
Player = Callable[[int, Random], np.ndarray]  # a note of so many samples

_RATE, _FPS, _SIZE = 11_025, 8, 64
_HARMONICS = np.arange(1, 13)
# Partials as multiples of the pitch, their strengths, seconds of attack, decay, and vibrato.
_TIMBRES: dict[str, Any] = {
    "bell": ((1, 2.76, 5.4, 8.93), (1, 0.7, 0.4, 0.2), 0.002, 5, 0),
    "clarinet": (_HARMONICS[::2], 1 / _HARMONICS[::2] ** 0.7, 0.03, 0, 0),
    "flute": ((1, 2, 3), (1, 0.25, 0.08), 0.07, 0, 0.004),
    "guitar": (_HARMONICS, 1 / _HARMONICS**1.2, 0.003, 3, 0),
    "trumpet": (_HARMONICS, np.exp(-(((_HARMONICS - 4) / 3) ** 2)), 0.02, 0, 0),
    "violin": (_HARMONICS, 1 / _HARMONICS, 0.08, 0, 0.015),
}
_COLOURS = [(240, 200, 40), (70, 110, 255), (225, 225, 235), (235, 60, 50), (60, 210, 90)]
_COLOURS += [(215, 80, 230), (60, 215, 225)]


class InstrumentsCorpus(Generator):
    """Generates solos as sound files and frames, and a few duets as videos."""

    videos: int = pydantic.Field(default=20, ge=2)  # of each instrument; a fifth are for testing
    seconds: float = pydantic.Field(default=6, ge=1, le=600)
    duets: NonNegativeInt = 2
    # INSTRUMENT/PITCH[-TAKE].wav: recordings to play. Every fourth pitch is heard only in tests.
    notes: UserPath | None = None

    def write(self, folder: Path) -> None:
        from mmflow.data.video_writer import write_video

        players = _recorded(self.notes) if self.notes else _synthetic()
        lists = {"train": "", "val": ""}
        for (kind, name), number in itertools.product(enumerate(players), range(self.videos)):
            tested = number >= self.videos - max(1, self.videos // 5)
            random = np.random.default_rng([self.seed, kind, number])
            sound, frames, _ = self._perform(kind, players[name][tested], random)
            audio, shots = f"audio/{name}/{number:04}.wav", f"frames/{name}/{number:04}.mp4"
            (folder / audio).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / audio, sound, _RATE)
            (folder / shots).mkdir(parents=True)
            for count, frame in enumerate(frames, start=1):
                Image.fromarray(frame).save(folder / shots / f"{count:06}.jpg", quality=90)
            lists["val" if tested else "train"] += f"./{audio},./{shots},{len(frames)}\n"
        for name, text in lists.items():
            write_text(folder / f"{name}.csv", text)

        boxes, tests = "track,left,top,right,bottom\n", [test for _, test in players.values()]
        for number in range(self.duets):
            random = np.random.default_rng([self.seed, len(players), number])
            kinds = random.choice(len(players), 2, replace=False).tolist()
            sounds, films, places = zip(
                *(self._perform(k, tests[k], random) for k in kinds), strict=True
            )
            frames = np.concatenate(films, axis=2)
            write_video(folder / f"duets/{number:03}.mp4", frames, _FPS, np.add(*sounds), _RATE)
            for side, name in enumerate([f"{number:03}-left.wav", f"{number:03}-right.wav"]):
                soundfile.write(folder / "duets" / name, sounds[side], _RATE)
                box = np.round(places[side] + np.array([side * _SIZE, 0] * 2))
                boxes += ",".join([name, *map("{:g}".format, box)]) + "\n"
            write_text(folder / "duets/boxes.csv", boxes)

    def _perform(
        self, kind: int, player: Player, random: Random
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Play a solo, and return its sound, its frames and the instrument's bounding box."""
        sound, start = np.zeros(round(self.seconds * _RATE)), 0
        while start < len(sound):
            size = int(random.uniform(0.3, 0.9) * _RATE)
            note = player(size, random)
            note = note * np.minimum(1, np.arange(len(note))[::-1] / (0.03 * _RATE))
            note *= random.uniform(0.6, 1) / (note.std() + 1e-9)
            sound[start : start + len(note)] += note[: len(sound) - start]
            start += size + int(random.choice([0, 0, 0.15]) * _RATE)
        sound *= min(0.06 / sound.std(), 0.45 / np.abs(sound).max())
        loudness = np.array([p.std() for p in np.array_split(sound, round(self.seconds * _FPS))])
        frames, box = _film(kind, loudness / loudness.max(), random)
        return sound + random.normal(0, 2e-4, len(sound)), frames, box


def _synthetic() -> dict[str, tuple[Player, Player]]:
    return {name: (partial(_synthesise, name),) * 2 for name in _TIMBRES}


def _synthesise(name: str, size: int, random: Random) -> np.ndarray:
    multiples, strengths, attack, decay, vibrato = _TIMBRES[name]
    pitch, time = 196 * 2 ** random.uniform(0, 2), np.arange(size, dtype=np.float32) / _RATE
    cycles = pitch * (time + vibrato * np.sin(35 * time + random.uniform(0, 7)) / 35)
    partials = np.array(multiples, np.float32)[:, None]
    waves = np.sin(2 * np.pi * partials * cycles) * np.exp(-decay * np.sqrt(partials) * time)
    gains = random.uniform(0.8, 1.2, len(partials)) * (pitch * partials[:, 0] < 0.47 * _RATE)
    return (gains * strengths) @ waves * np.minimum(1, time / attack)


def _recorded(folder: Path) -> dict[str, tuple[Player, Player]]:
    """Return, for each instrument, a player of its training notes and one of its test notes."""
    notes: dict[str, dict[str, list[np.ndarray]]] = {}
    for file in find_files(folder, SUFFIXES["audio"]):
        try:
            samples = load_audio(file, _RATE, 600)[0]
        except BadMedia as reason:
            raise MmflowError(f"{file} {reason}.") from None
        onset = np.argmax(np.abs(samples) > 0.05 * np.abs(samples).max())
        pitches = notes.setdefault(file.parent.name, {})
        pitches.setdefault(file.stem.partition("-")[0], []).append(samples[onset:])
    if len(notes) < 2 or min(map(len, notes.values())) < 2:
        raise MmflowError(
            f"{folder} needs a folder for each of two or more instruments, with two or more "
            "pitches in each, named as in cello/C3-loud.wav."
        )

    def player(pitches: dict[str, list[np.ndarray]], tested: bool) -> Player:
        chosen = (takes for n, takes in enumerate(pitches.values()) if (n % 4 == 1) == tested)
        return partial(_replay, list(itertools.chain(*chosen)))

    return {
        name: (player(recordings, False), player(recordings, True))
        for name, recordings in notes.items()
    }


def _replay(notes: list[np.ndarray], size: int, random: Random) -> np.ndarray:
    """Play a random recorded note, shifted by up to three semitones to fill the scale."""
    speed = 2 ** (random.integers(-3, 4) / 12)
    return soxr.resample(notes[random.integers(len(notes))][: int(size * speed)], speed, 1)


def _film(kind: int, loudness: np.ndarray, random: Random) -> tuple[np.ndarray, np.ndarray]:
    """Draw an instrument as a polygon that rocks as it plays. Return the frames and its box."""
    backdrop, radius = blotches(2 * _SIZE, random), random.uniform(11, 14)
    centre, turn = random.uniform(radius + 1, _SIZE - radius - 1, 2), random.uniform(0, 360)
    colour = np.clip(_COLOURS[kind % len(_COLOURS)] + random.integers(-25, 26, 3), 0, 255)
    frames = []
    for level in loudness:
        image = backdrop.copy()
        draw = ImageDraw.Draw(image)
        circle = (*(2 * centre).tolist(), 2 * radius)
        draw.regular_polygon(
            circle, 3 + kind, turn + 15 * level, tuple(colour.tolist()), "black", 2
        )
        frames.append(np.asarray(image.reduce(2)))
    return np.stack(frames), np.concatenate([centre - radius, centre + radius])
