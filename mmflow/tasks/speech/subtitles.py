"""Timed words as CTM, Praat's TextGrid, SRT and WebVTT."""

import html
from collections.abc import Iterator
from typing import Any

import regex
from rich.cells import cell_len

Words = list[dict[str, Any]]

_CUE_WIDTH = 42  # in Latin letters; a Chinese or Japanese character counts as two
_CUE_PAUSE = 0.7  # seconds
_SENTENCE_ENDS = ".?!。\uff1f\uff01"
# Chinese and Japanese, with their punctuation, take no space on either side.
_UNSPACED = regex.compile(r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\uff01-\uff1f]")


def as_ctm(words: Words, recording: str) -> str:
    """Format timed words as CTM, with a line for each word.

    Args:
        words: Each has `word`, `confidence`, and `start` and `end` in seconds. It can have a
            `channel`, from 0, which CTM counts from 1.
        recording: The recording's name, which starts each line.
    """
    name = "_".join(recording.split())
    lines = []
    for word in words:
        start, duration = word["start"], word["end"] - word["start"]
        text = word["word"].split()[0]
        channel = word.get("channel", 0) + 1
        lines.append(
            f"{name} {channel} {start:.3f} {duration:.3f} {text} {word['confidence']:.3f}\n"
        )
    return "".join(lines)


def as_textgrid(words: Words, seconds: float) -> str:
    """Format timed words as a Praat TextGrid, with a tier of phones if the words have any.

    Args:
        words: Each has `word`, `start` and `end` in seconds, and optionally timed `phones`.
        seconds: The duration of the recording.
    """
    tiers: dict[str, tuple[str, Words]] = {}
    for channel, own in _by_channel(words).items():
        prefix = "" if channel is None else f"channel {channel} - "
        tiers[f"{prefix}words"] = "word", own
        if phones := [phone for word in own for phone in word.get("phones", ())]:
            tiers[f"{prefix}phones"] = "phone", phones
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]
    lines += [
        "xmin = 0",
        f"xmax = {seconds}",
        "tiers? <exists>",
        f"size = {len(tiers)}",
        "item []:",
    ]
    for number, (name, (key, spans)) in enumerate(tiers.items(), start=1):
        intervals = list(_without_gaps(spans, key, seconds))
        lines += [f"item [{number}]:", 'class = "IntervalTier"', f'name = "{name}"', "xmin = 0"]
        lines += [f"xmax = {seconds}", f"intervals: size = {len(intervals)}"]
        for place, (start, end, text) in enumerate(intervals, start=1):
            lines += [f"intervals [{place}]:", f"xmin = {start}", f"xmax = {end}"]
            lines.append('text = "{}"'.format(text.replace('"', '""')))
    return " \n".join(lines).replace('"TextGrid" \n ', '"TextGrid"\n') + " \n"


def _without_gaps(spans: Words, key: str, seconds: float) -> Iterator[tuple[float, float, str]]:
    """Yield (start, end, text) for each span, and an empty interval for each gap."""
    time = 0.0
    for span in [*spans, {"start": seconds, "end": seconds}]:
        if span["start"] > time:
            yield time, span["start"], ""
            time = span["start"]
        if span["end"] > time:
            yield time, span["end"], span[key]
            time = span["end"]


def as_srt(words: Words) -> str:
    """Format timed words as SRT subtitles. Those of a `channel` are marked with its number."""
    blocks = []
    for number, (start, end, text, channel) in enumerate(_cues(words), start=1):
        speaker = "" if channel is None else f"Channel {channel}: "
        blocks.append(f"{number}\n{_timestamp(start)} --> {_timestamp(end)}\n{speaker}{text}\n\n")
    return "".join(blocks)


def as_vtt(words: Words) -> str:
    """Format timed words as WebVTT subtitles, in which each `channel` is a voice."""
    blocks = ["WEBVTT\n\n"]
    for start, end, text, channel in _cues(words):
        times = f"{_timestamp(start)} --> {_timestamp(end)}".replace(",", ".")
        voice = "" if channel is None else f"<v Channel {channel}>"
        blocks.append(f"{times}\n{voice}{html.escape(text, quote=False)}\n\n")
    return "".join(blocks)


def _by_channel(words: Words) -> dict[int | None, Words]:
    channels: dict[int | None, Words] = {}
    for word in words:
        channels.setdefault(word.get("channel"), []).append(word)
    return dict(sorted(channels.items())) or {None: []}


def _cues(words: Words) -> list[tuple[float, float, str, int | None]]:
    """Each cue's start, end, text and channel, in order of time."""
    channels = _by_channel(words).items()
    return sorted((*cue, channel) for channel, own in channels for cue in _cues_of_one(own))


def _cues_of_one(words: Words) -> list[tuple[float, float, str]]:
    """A cue ends with a sentence, at a pause, or where its line is full."""
    cues: list[tuple[float, float, str]] = []
    for word in words:
        start, end, text = cues[-1] if cues else (0, -_CUE_PAUSE, "")
        touches = _UNSPACED.match(text[-1:]) or _UNSPACED.match(word["word"])
        joined = text + ("" if touches else " ") + word["word"]
        if (
            word["start"] - end < _CUE_PAUSE
            and cell_len(joined) <= _CUE_WIDTH
            and text[-1] not in _SENTENCE_ENDS
        ):
            cues[-1] = start, word["end"], joined
        else:
            cues.append((word["start"], word["end"], word["word"]))
    return cues


def _timestamp(seconds: float) -> str:
    whole, thousandths = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02},{thousandths:03}"
