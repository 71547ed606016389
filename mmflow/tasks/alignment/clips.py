"""A recording as a sequence of steps, one for each stored frame, and random warps of it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mmflow.data.example import Event
from mmflow.data.shards import Dataset, Rows

SOUND_SLOTS = 4  # frames of audio features in a step
_WARP_PIECES = 4
_WARP_SPEED = 2  # the most that a piece is sped up or slowed down


@dataclass(frozen=True)
class Track:
    """Steps of one modality. They stay in the shard until they are indexed."""

    values: np.ndarray
    places: np.ndarray  # (steps, values in a step)
    shape: tuple[int, ...]  # of a step: height, width, channels

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, steps: np.ndarray | slice) -> np.ndarray:
        return self.values[self.places[steps]].reshape(-1, *self.shape)


@dataclass(frozen=True)
class Clip:
    """Methods take `positions`: a retimed clip's steps, as fractional steps of this one."""

    data: Dataset
    row: int

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def times(self) -> np.ndarray:
        return self.data.arrays("frame_times")[self.row]

    @property
    def numbers(self) -> np.ndarray:
        return self.data.arrays("frame_numbers")[self.row]

    @property
    def period(self) -> float:
        return float(np.median(np.diff(self.times))) if len(self) > 1 else 1 / 30

    @cached_property
    def action(self) -> str:
        return self.data.table["label"][self.row].as_py() or ""

    def video(self, positions: np.ndarray | None = None) -> Track:
        steps = np.arange(len(self)) if positions is None else positions.round().astype(int)
        shape = tuple(self.data.arrays("frame_shape")[self.row].tolist())
        return Track(self.data.arrays("video")[self.row], steps[:, None], shape)

    def thumbnails(self) -> Track:
        """Pixels, even where the features are a backbone's."""
        if "thumbnails" not in self.data.table.column_names:
            return self.video()
        values = self.data.arrays("thumbnails")[self.row]
        side = math.isqrt(values.shape[1] // 3)
        return Track(values, np.arange(len(self))[:, None], (side, side, 3))

    def audio(self, positions: np.ndarray | None = None) -> Track:
        times = self.times - self.data.table["sound_start"][self.row].as_py()
        times = times if positions is None else np.interp(positions, range(len(self)), times)
        return sound_track(self.data, self.row, times, self.period)

    @cached_property
    def events(self) -> dict[str, float]:
        return self.place(self.data.table["events"][self.row].as_py() or [])

    def place(self, events: list[Event]) -> dict[str, float]:
        """Each event's step, in order. One outside the clip lies just beyond that end."""
        steps, places = np.arange(len(self)), {}
        for event in events:
            by_frame = event.get("frame") is not None
            at, axis = (
                (event["frame"], self.numbers) if by_frame else (event["seconds"], self.times)
            )
            places[event["name"]] = round(float(np.interp(at, axis, steps, -1, len(self))), 2)
        return dict(sorted(places.items(), key=lambda item: item[1]))

    def phases(self, positions: np.ndarray) -> np.ndarray:
        """The name of the last event before each step. One at the clip's end begins nothing."""
        begun = {name: step for name, step in self.events.items() if step < len(self) - 1}
        places = np.searchsorted(list(begun.values()), positions.round(), side="right")
        return np.array(["", *begun])[places]


def clips_of(data: Dataset, rows: Rows) -> list[Clip]:
    return [Clip(data, int(row)) for row in rows]


def sound_track(data: Dataset, row: int, times: np.ndarray, period: float) -> Track:
    """Each step holds the sound from its time until the next one's."""
    audio, settings = data.arrays("audio"), data.manifest["features"]["audio"]
    hop = round(settings["sample_rate"] * settings["hop_ms"] / 1000) / settings["sample_rate"]
    spans = np.diff(times, append=times[-1] + period)
    heard = times[:, None] + spans[:, None] * np.arange(SOUND_SLOTS) / SOUND_SLOTS
    places = (heard / hop).round().astype(int).clip(0, audio.lengths[row] - 1)
    return Track(audio[row], places, (1, 1, SOUND_SLOTS * audio.item_shape[0]))


def random_warp(steps: int, random: np.random.Generator, crop: float) -> np.ndarray:
    """Positions that leave out up to `crop` of each end, and change speed from piece to piece."""
    start, end = (steps - 1) * random.uniform([0, 1 - crop], [crop, 1])
    durations = (end - start) / _WARP_PIECES * _WARP_SPEED ** random.uniform(-1, 1, _WARP_PIECES)
    knots = np.cumsum([0, *durations])
    times = np.linspace(0, knots[-1], round(knots[-1]) + 1)
    return np.interp(times, knots, np.linspace(start, end, _WARP_PIECES + 1))


def scored_warp(clip: Clip, draw: int, crop: float) -> np.ndarray:
    """The same for every model, fold and seed."""
    content = int(clip.data.table["content"][clip.row].as_py()[:16], 16)
    return random_warp(len(clip), np.random.default_rng([content, draw]), crop)
