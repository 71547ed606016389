"""Talking faces in a folder for each speaker, as in VoxCeleb (Nagrani, Chung and Zisserman).

    [dev/ or test/][mp4/]SPEAKER/[VIDEO/]CLIP.mp4    or, for audio alone, [wav/]...
    *meta.csv       optional: a row for each speaker, whose other columns are traits

`dev` is VoxCeleb's name for its training set.
"""

from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.data.corpora import Reader
from mmflow.data.corpora.videos import Videos, videos_below
from mmflow.data.example import Example
from mmflow.data.tables import read_table

_SPEAKER = ("speaker", "voxceleb1_id", "voxceleb2_id", "voxceleb1id", "voxceleb2id", "id")
_NO_TRAITS = {*_SPEAKER, "vggface1_id", "vggface2_id", "vggface1id", "vggface2id"}
_NO_TRAITS |= {"name", "set", "split", ""}


class VoxCeleb(Reader):
    """Reads talking-face clips, each grouped by its speaker and labelled with their traits."""

    default_features = Videos.default_features

    def examples(self, path: Path) -> Iterator[Example]:
        videos = videos_below(path, "video" if "video" in self.modalities else "audio")
        traits = _traits(path)
        has_train = any(example.split == "train" for example, _ in videos)
        for example, folders in videos:
            folders = [name for name in folders if name.lower() not in ("mp4", "wav", "aac")]
            if not folders:
                raise MmflowError(f"{example.file()} is in no speaker's folder. Move it into one.")
            example.group, example.labels = folders[0], traits.get(folders[0].lower(), [])
            if example.split == "validation" and not has_train:
                example.split = "train"
            yield example


def _traits(path: Path) -> dict[str, list[str]]:
    """Return each speaker's traits, such as `gender=f`, by the speaker's id in lower case."""
    traits = {}
    for file in sorted(path.iterdir()):
        if file.name.lower().endswith(("meta.csv", "meta.tsv")) and file.name[0] != ".":
            for number, row in read_table(file, _SPEAKER):
                speaker = next((row[key] for key in _SPEAKER if row.get(key)), None)
                if not speaker:
                    raise MmflowError(f"{file}, line {number} names no speaker. Fill it in.")
                cells = {
                    key: value for key, value in row.items() if value and key not in _NO_TRAITS
                }
                traits[str(speaker).lower()] = [
                    f"{k}={v}".lower() for k, v in sorted(cells.items())
                ]
    return traits
