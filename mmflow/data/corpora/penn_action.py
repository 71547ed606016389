"""Penn Action (Zhang et al., 2013).

frames/ID/000001.jpg ...
labels/ID.mat                    `action`, and `train`, which is 1 or -1
phases/SPLIT/ACTION/ID*.npy      optional: a phase for each frame, as published with TCC
"""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files
from mmflow.data.corpora import Reader
from mmflow.data.corpora.matlab import read_mat
from mmflow.data.example import Event, Example


class PennAction(Reader):
    """Reads Penn Action. Each folder of frames is an example, labelled with its action."""

    # The other two have no order to align.
    without: list[str] = ["jump_rope", "strum_guitar"]

    often_partial = True
    default_features = {"video": {"kind": "frames"}}

    def examples(self, path: Path) -> Iterator[Example]:
        if not (files := list(find_files(path / "labels", ".mat"))):
            raise MmflowError(f"{path} has no labels/*.mat. Point `path` at Penn_Action.")
        phases = {file.name[:4]: file for file in find_files(path / "phases", ".npy")}
        for file in files:
            labels = read_mat(file, "action", "train")
            if labels["action"] in self.without:
                yield Example(file.stem, skipped="shows an action that `without` lists")
            else:
                yield Example(
                    id=file.stem,
                    media={"video": path / "frames" / file.stem},
                    label=labels["action"],
                    split="train" if labels["train"] == 1 else "test",
                    events=_changes(phases[file.stem]) if file.stem in phases else None,
                )


def _changes(file: Path) -> list[Event]:
    try:
        phases = np.load(io.BytesIO(file.read_bytes())).ravel().astype(int)
    except (ValueError, EOFError):
        raise MmflowError(f"{file} is no array of phases. Download it again.") from None
    starts = np.flatnonzero(np.diff(phases)) + 1
    return [{"name": f"phase {phases[start]}", "frame": int(start)} for start in starts]
