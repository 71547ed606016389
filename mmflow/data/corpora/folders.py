"""A folder for each class, holding images, audio, video, text or series files.

    CLASS/.../file          or          SPLIT/CLASS/.../file

Files of the modality under `features` are taken, and others are counted as skipped. Where there is
no video file, a folder of images is a video.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import pydantic

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files, read_text
from mmflow.data.corpora import Reader, passed_over
from mmflow.data.example import SPLIT_NAMES, SUFFIXES, Example


class Folders(Reader):
    """Reads a folder for each class. Each file is an example, labelled with that folder's name."""

    # Searched for in a file's path below its class. Its first bracket, if any, is the group.
    group_pattern: str | None = None

    default_features = {"image": {}}

    @pydantic.field_validator("group_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            return pattern and re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(f"{pattern!r} is no regular expression: {error}.") from None

    def examples(self, path: Path) -> Iterator[Example]:
        suffixes = set.intersection(*(set(SUFFIXES[modality]) for modality in self.modalities))
        if not suffixes:
            raise MmflowError(
                f"{path}: no one file holds {' and '.join(self.modalities)}. Use a manifest."
            )
        all_files, endings = list(find_files(path)), tuple(suffixes)
        candidates = [file for file in all_files if file.name.lower().endswith(endings)]
        if self.modalities == ("video",) and not candidates:  # each clip is a folder of frames
            folders = {
                file.parent for file in all_files if file.suffix.lower() in SUFFIXES["image"]
            }
            # SPLIT/CLASS/image is no clip.
            candidates = sorted(f for f in folders if f.parent.name.lower() not in SPLIT_NAMES)
        depth = len(path.parts)
        files = {parts: file for file in candidates if len(parts := file.parts[depth:]) > 1}
        if not files:
            raise MmflowError(
                f"{path} holds no class folders with {self.modalities[0]} files. "
                "Check `path`, and name the right modality under `features`."
            )
        tops = {parts[0] for parts in files}
        nested = {parts[0] for parts in files if len(parts) > 2}
        splits = {top for top in nested if top.lower() in SPLIT_NAMES}
        strays = sorted(tops - splits)
        if splits and strays:
            raise MmflowError(
                f"{path / strays[0]} lies beside split folders, and is no split with class folders "
                "in it. Move it away, or sort its files into classes."
            )
        media, has_text = [m for m in self.modalities if m != "text"], "text" in self.modalities
        for parts, file in files.items():
            label, *below = parts[1:] if splits else parts
            if not below:
                raise MmflowError(f"{file} is in no class folder. Move it into one.")
            yield Example(
                id="/".join(parts),
                media=dict.fromkeys(media, file),
                text=read_text(file) if has_text else None,
                label=label,
                group=self._group(file, "/".join(below)) if self.group_pattern else None,
                split=SPLIT_NAMES[parts[0].lower()] if splits else None,
                subset=parts[0] if splits else None,
            )
        if len(files) < len(all_files):
            yield from passed_over(path, all_files, files.values(), self.modalities)

    def _group(self, file: Path, name: str) -> str:
        if not (match := re.search(self.group_pattern or "", name)):
            raise MmflowError(f"{file} does not match `group_pattern`. Rename it, or mend that.")
        return match[min(1, match.re.groups)]
