"""Lhotse's manifests, as JSON or JSON Lines, with or without gzip. Each supervision is an example.

    *recordings*.jsonl.gz with *supervisions*.jsonl.gz, or else *cuts*.jsonl.gz

`path` is a file of cuts, or a folder of manifests whose names give their split. An alignment named
`phone` gives the events.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmflow.core.errors import MmflowError
from mmflow.data.corpora import Reader, split_named_in
from mmflow.data.corpora.audio_files import Roots
from mmflow.data.example import BadMedia, Example
from mmflow.data.tables import read_table, stem_of


class Lhotse(Reader):
    """Reads Lhotse's manifests of cuts, or of recordings and supervisions."""

    def examples(self, path: Path) -> Iterator[Example]:
        files = [path] if path.is_file() else sorted(path.glob("[!.]*.json*"))
        paired = [file for file in files if "supervisions" in file.name]
        files = paired or [f for f in files if "cuts" in f.name or f == path]
        if not files:
            raise MmflowError(
                f"{path} holds no *supervisions*.jsonl or *cuts*.jsonl. Check `path`."
            )
        for file in files:
            roots, recordings = Roots(file.parent), {}
            listed: dict[str, tuple[object, ...]] = {}
            if paired:
                other = file.with_name(file.name.replace("supervisions", "recordings"))
                recordings = {row.get("id"): row for _, row in read_table(other, ())}
            for number, row in read_table(file, ()):
                try:
                    if paired:
                        row = {"recording": recordings[row["recording_id"]], "supervisions": [row]}
                    for supervision in row["supervisions"]:
                        example = _example(
                            supervision, row["recording"], row.get("start", 0), roots
                        )
                        if file != path:
                            example.split, example.subset = split_named_in(file.name), _subset(file)
                        # Windows that were cut from a recording each list what overlaps them.
                        place = (example.file(), round((example.span or [0])[0], 3))
                        if listed.get(example.id) != place:
                            listed[example.id] = place
                            yield example
                except BadMedia as fault:
                    raise MmflowError(f"{file}, line {number} {fault}.") from None
                except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
                    raise MmflowError(
                        f"{file}, line {number} is no supervision or cut of a known recording "
                        f"({error}). Write the manifests again, without mixing or padding cuts."
                    ) from None


def _subset(file: Path) -> str:
    """Return a manifest's subset: `test-other` for librispeech_supervisions_test-other.jsonl.gz."""
    before, after = re.split("supervisions|cuts", stem_of(file), maxsplit=1)
    return after.strip("_-.") or before.strip("_-.")


def _example(supervision: Any, recording: Any, offset: float, roots: Roots) -> Example:
    channel = supervision.get("channel", 0)
    channels = channel if isinstance(channel, list) else [channel]
    sources = [source for source in recording["sources"] if source["channels"] == channels]
    within = None  # the channel's place in its file, if that has others
    if not sources and len(channels) == 1:
        sources = [source for source in recording["sources"] if channels[0] in source["channels"]]
        within = sources[0]["channels"].index(channels[0])
    if not sources:
        raise BadMedia("takes some of a file's channels. Take one, or all")
    if sources[0]["type"] != "file":
        raise BadMedia(
            f"has a source of the type {sources[0]['type']!r}. mmflow never runs or fetches what a "
            "corpus names. Write the audio to files, as with lhotse's `save_audios`"
        )
    if any(transform["name"] != "Resample" for transform in recording.get("transforms") or ()):
        raise BadMedia("has perturbed audio. Use the plain manifests; training perturbs by itself")
    start, duration = offset + supervision["start"], float(supervision["duration"])
    start = 0 if -1e-6 < start < 0 else start  # a window's start and an offset back from it
    if start < 0 or not duration > 0:
        raise BadMedia("lies outside its recording. Correct its start and duration")
    # In a cut too, an alignment's times are the recording's. An item is a list, or once a mapping.
    items = (supervision.get("alignment") or {}).get("phone", ())
    pairs = (
        item[:2] if isinstance(item, list) else (item["symbol"], item["start"]) for item in items
    )
    return Example(
        id=supervision["id"],
        media={"audio": roots.find(sources[0]["source"])},
        text=None if supervision.get("text") is None else str(supervision["text"]),
        group=supervision.get("speaker"),
        span=None if not start and duration >= recording["duration"] else (start, duration),
        events=[{"name": str(name), "seconds": time - start} for name, time in pairs] or None,
        channel=within,
        metadata={key: supervision[key] for key in ("gender", "language") if key in supervision},
    )
