"""The columns that cut a row's segment out of its recording, and that pick its channel."""

import functools
import re
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.core.errors import MmflowError
from mmflow.data.corpora.manifest.roles import Roles
from mmflow.data.example import BadMedia, parse_clock
from mmflow.data.example_table import COLUMNS, as_path
from mmflow.data.tables import Table

TimeUnit = Literal["seconds", "milliseconds", "samples", "frames"]

_UNIT_NAMES: dict[TimeUnit, str] = {
    "milliseconds": r"(ms|msec|milliseconds?)\W*$",
    "samples": "sample",
    "frames": "frame",
}
_FEWEST_SAMPLES = 1_000  # in a typical segment; as seconds, that would be longer than any is
_CHANNEL_NAMES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}


def read_segments(
    table: Table, roles: Roles, unit: TimeUnit | None, files: np.ndarray
) -> dict[str, pa.Array]:
    """Read each row's segment and channel.

    Args:
        table: The table.
        roles: The roles of its columns.
        unit: The unit of its times. By default, it is guessed from the columns' names.
        files: Each row's recording, of shape (rows,).

    Returns:
        The columns `start` and `duration` in seconds, or else `frames`; and `channel`. Those that
        the table does not give are left out.
    """
    names = {role: keys[0] for role, keys in roles.columns.items()}
    columns = {}
    if "channel" in names:
        columns["channel"] = pa.array(table.converted(names["channel"], _channel), pa.int32())
    timed = [role for role in ("start", "end", "duration") if role in names]
    if not timed:
        return columns
    times = dict.fromkeys(["start", "end", "duration"], np.full(len(table), np.nan))
    times |= {role: _times(table, names[role], role) for role in timed}
    units = {role: unit or _unit_of(table, names, role, times) for role in timed}
    if in_frames := [names[role] for role in timed if units[role] == "frames"]:
        # A duration beside an end is not used, and a bare name takes the unit of its neighbour.
        for name in (names[role] for role in timed[:2] if units[role] != "frames"):
            if name not in ("start", "end", "duration"):
                raise MmflowError(
                    f"{table.path}: {in_frames[0]} counts frames, and {name} does not. Give both "
                    "in one unit, or say which they are in with `time_unit`."
                )
        return columns | {"frames": _frames(table, names, times)}
    rates = _sample_rates(table, files) if "samples" in units.values() else None
    for role in timed:
        per_second = {"seconds": 1, "milliseconds": 1_000, "samples": rates}[units[role]]
        times[role] = times[role] / per_second
    start, end, duration = times.values()
    # A row with only a duration is a whole file, unless other rows are cut from that file too.
    cut_files = set(files[~np.isnan(start)])
    shares_file = np.fromiter((file in cut_files for file in files), bool, len(files))
    if "start" in names:  # from 0, such a row could take in its neighbours' words
        lacks_start = np.isnan(start) & ~np.isnan(end) & shares_file
        table.refuse(names["start"], lacks_start, "is no time. Write 0 for a recording's beginning")
    is_segment = ~np.isnan(end) | (shares_file & (duration > 0))
    start = np.where(np.isnan(start) & is_segment, 0, start)
    duration = np.where(np.isnan(end), duration, np.round(end - start, 9))
    table.refuse(names[timed[-1]], duration <= 0, "leaves its segment empty. Correct the times")
    duration = np.where(np.isnan(start), np.nan, duration)
    return columns | {
        "start": pa.array(start, from_pandas=True),
        "duration": pa.array(duration, from_pandas=True),
    }


def _times(table: Table, name: str, role: str) -> np.ndarray:
    fix = f"Write 1.5 or 0:01.5, or keep it as metadata with `columns: {{{role}: null}}`"
    if pc.any(pc.match_substring(table.texts(name), ":")).as_py():
        times = table.converted(name, parse_clock).astype(float)
        table.refuse(
            name,
            np.isnan(times) & table.filled(name).is_valid().to_numpy(False),
            f"is no time. {fix}",
        )
    else:
        times = table.numbers(name, fix)
    if role == "end":  # Kaldi's way to say the recording's end
        times = np.where(times == -1, np.nan, times)
    table.refuse(name, (times < 0) | np.isinf(times), f"is no time. {fix}")
    return times


def _unit_of(
    table: Table, names: dict[str, str], role: str, times: dict[str, np.ndarray]
) -> TimeUnit:
    for unit, pattern in _UNIT_NAMES.items():
        if re.search(pattern, names[role]):
            return unit
    if names.get("end") == "stop" and "wav" in table.names:  # SpeechBrain counts samples
        lengths = times["end"] - np.nan_to_num(times["start"])
        lengths = lengths[~np.isnan(lengths)]
        if len(lengths) and np.median(lengths) >= _FEWEST_SAMPLES:
            return "samples"
    return "seconds"


def _sample_rates(table: Table, files: np.ndarray) -> np.ndarray:
    from mmflow.data.audio import sample_rate_of

    @functools.cache
    def rate_of(file: object) -> float:
        if file is not None and not (isinstance(file, str) and file.startswith("/")):
            raise MmflowError(
                f"{table.path} counts samples in files that are not on a disk. Give its times in "
                "seconds."
            )
        try:
            return sample_rate_of(as_path(file)) if file else 1
        except (BadMedia, OSError):
            return 1  # and the file will be rejected when it is decoded

    return np.fromiter(map(rate_of, files), float, len(files))


def _frames(table: Table, names: dict[str, str], times: dict[str, np.ndarray]) -> pa.Array:
    """The first and last frame of each row that has them."""
    first = np.nan_to_num(times["start"])
    last = np.where(np.isnan(times["end"]), first + times["duration"] - 1, times["end"])
    is_open = np.isnan(last) & ~np.isnan(times["start"])
    name = names.get("end") or names.get("duration") or names["start"]
    table.refuse(name, is_open | (last < first), "gives no last frame after the first. Correct it")
    pairs = [None if np.isnan(b) else [int(a), int(b)] for a, b in zip(first, last, strict=True)]
    return pa.array(pairs, COLUMNS["frames"])


def _channel(text: str) -> int:
    if (number := text.removesuffix(".0")).isdecimal() and len(number) < 5:
        return int(number)
    if text.lower() not in _CHANNEL_NAMES:
        raise BadMedia(f"has {text!r}, which is no channel. Write 0 or 1, or left or right")
    return _CHANNEL_NAMES[text.lower()]
