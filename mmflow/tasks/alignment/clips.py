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
        """Read the given steps from the shard, as (steps, height, width, channels)."""
        return self.values[self.places[steps]].reshape(-1, *self.shape)


@dataclass(frozen=True)
class Clip:
    """One recording of a dataset, as a sequence with a step for each stored frame.

    Some methods take `positions`, which describe a retimed version of the clip: for each of its
    steps, the fractional step of this clip that it shows. `random_warp` makes such positions.

    Attributes:
        first, stop: The stretch of the stored frames that it covers. By default, all of them.
    """

    data: Dataset
    row: int
    first: int = 0
    stop: int | None = None

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def times(self) -> np.ndarray:
        """The time of each step in seconds, (steps,)."""
        return self.data.arrays("frame_times")[self.row][self.first : self.stop]

    @property
    def numbers(self) -> np.ndarray:
        """Each step's frame number in the source video, (steps,)."""
        return self.data.arrays("frame_numbers")[self.row][self.first : self.stop]

    @property
    def period(self) -> float:
        """The median number of seconds between steps, or 1/30 if there is only one step."""
        return float(np.median(np.diff(self.times))) if len(self) > 1 else 1 / 30

    @cached_property
    def action(self) -> str:
        """The clip's label, or "" if it has none."""
        return self.data.table["label"][self.row].as_py() or ""

    def cut(self, first: int, stop: int) -> "Clip":
        """Return the steps from `first` up to `stop`, as a clip."""
        return Clip(self.data, self.row, self.first + first, self.first + stop)

    def video(self, positions: np.ndarray | None = None) -> Track:
        """Return the video features of every step, or of the step nearest each position."""
        steps = np.arange(len(self)) if positions is None else positions.round().astype(int)
        shape = tuple(self.data.arrays("frame_shape")[self.row].tolist())
        return Track(self.data.arrays("video")[self.row], self.first + steps[:, None], shape)

    def thumbnails(self) -> Track:
        """Return the pixels of every step, even where the video features are a backbone's."""
        if "thumbnails" not in self.data.table.column_names:
            return self.video()
        values = self.data.arrays("thumbnails")[self.row]
        side = math.isqrt(values.shape[1] // 3)
        return Track(values, self.first + np.arange(len(self))[:, None], (side, side, 3))

    def audio(self, positions: np.ndarray | None = None) -> Track:
        """Return the audio features of every step, or of a step that starts at each position."""
        times = self.times - self.data.table["sound_start"][self.row].as_py()
        times = times if positions is None else np.interp(positions, range(len(self)), times)
        return sound_track(self.data, self.row, times, self.period)

    @cached_property
    def events(self) -> dict[str, float]:
        """The fractional step of each of the clip's annotated events, by name and in order."""
        return self.place(self.data.table["events"][self.row].as_py() or [])

    def place(self, events: list[Event]) -> dict[str, float]:
        """Convert events from frames or seconds to fractional steps, by name and in order.

        An event before the clip gets -1, and one after it gets `len(self)`.
        """
        steps, places = np.arange(len(self)), {}
        for event in events:
            by_frame = event.get("frame") is not None
            at = event["frame"] if by_frame else event["seconds"]
            axis = self.numbers if by_frame else self.times
            places[event["name"]] = round(float(np.interp(at, axis, steps, -1, len(self))), 2)
        return dict(sorted(places.items(), key=lambda item: item[1]))

    def phases(self, positions: np.ndarray) -> np.ndarray:
        """Return the name of the latest event at or before each position, or "" if there is none.

        An event at or beyond the clip's last step begins no phase.
        """
        begun = {name: step for name, step in self.events.items() if step < len(self) - 1}
        places = np.searchsorted(list(begun.values()), positions.round(), side="right")
        return np.array(["", *begun])[places]


def clips_of(data: Dataset, rows: Rows) -> list[Clip]:
    """Return a `Clip` for each of the rows."""
    return [Clip(data, int(row)) for row in rows]


def sound_track(data: Dataset, row: int, times: np.ndarray, period: float) -> Track:
    """Cut a row's audio features into steps of `SOUND_SLOTS` evenly spaced frames each.

    Args:
        data: The dataset.
        row: The recording's row.
        times: (steps,), when each step starts, in seconds from the start of the sound. A step lasts
            until the next one starts.
        period: The duration of the last step, in seconds.
    """
    audio, settings = data.arrays("audio"), data.manifest["features"]["audio"]
    hop = round(settings["sample_rate"] * settings["hop_ms"] / 1000) / settings["sample_rate"]
    spans = np.diff(times, append=times[-1] + period)
    slot_times = times[:, None] + spans[:, None] * np.arange(SOUND_SLOTS) / SOUND_SLOTS
    places = (slot_times / hop).round().astype(int).clip(0, audio.lengths[row] - 1)
    return Track(audio[row], places, (1, 1, SOUND_SLOTS * audio.item_shape[0]))


def random_warp(steps: int, random: np.random.Generator, crop: float) -> np.ndarray:
    """Draw a random, piecewise linear retiming of a clip.

    Args:
        steps: The clip's length.
        random: The source of randomness.
        crop: The largest fraction of the clip to leave out at each end.

    Returns:
        For each step of the retimed clip, its fractional step in the original.
    """
    start, end = (steps - 1) * random.uniform([0, 1 - crop], [crop, 1])
    durations = (end - start) / _WARP_PIECES * _WARP_SPEED ** random.uniform(-1, 1, _WARP_PIECES)
    knots = np.cumsum([0, *durations])
    times = np.linspace(0, knots[-1], round(knots[-1]) + 1)
    return np.interp(times, knots, np.linspace(start, end, _WARP_PIECES + 1))


def scored_warp(clip: Clip, draw: int, crop: float) -> np.ndarray:
    """Return a `random_warp` for evaluation, which is the same for every model, fold and seed.

    It is seeded by the clip's content and by `draw`, which numbers the warps of one clip.
    """
    content = int(clip.data.table["content"][clip.row].as_py()[:16], 16)
    return random_warp(len(clip), np.random.default_rng([content, draw]), crop)
