"""CIFAR-10, in either of its own editions, or else as class folders.

    data_batch_1 ... data_batch_5, test_batch    pickles of `data` (3,072 bytes a row) and `labels`
    data_batch_1.bin ... test_batch.bin          records of one label byte and 3,072 bytes

The bytes are the red, green and blue planes of a 32 x 32 image.
"""

import codecs
import pickle
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files
from mmflow.data.corpora import Reader
from mmflow.data.corpora.folders import Folders
from mmflow.data.example import Example

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_BATCH = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")


class Cifar10(Reader):
    """Reads CIFAR-10's batches of images, or class folders if there are no batches."""

    default_features = {"image": {}}

    def examples(self, path: Path) -> Iterator[Example]:
        # Where both editions are there, each batch counts once.
        batches = {file.stem: file for file in find_files(path) if _BATCH.fullmatch(file.name)}
        if not batches:
            yield from Folders().examples(path)
        for name, file in batches.items():
            for number, (label, planes) in enumerate(_read_batch(file)):
                yield Example(
                    id=f"{name}/{number:05}",
                    media={"image": planes.transpose(1, 2, 0)},
                    label=label,
                    split="test" if name == "test_batch" else "train",
                )


def _read_batch(file: Path) -> list[tuple[str, np.ndarray]]:
    try:
        if file.suffix == ".bin":
            records = np.frombuffer(file.read_bytes(), np.uint8).reshape(-1, 3073)
            labels, pixels = records[:, 0], records[:, 1:]
        else:
            with file.open("rb") as stream:
                batch = _BytesOnly(stream, encoding="bytes").load()
            batch = {key if isinstance(key, str) else key.decode(): v for key, v in batch.items()}
            labels, pixels = batch["labels"], np.frombuffer(batch["data"].raw, np.uint8)
        return list(zip((CLASSES[n] for n in labels), pixels.reshape(-1, 3, 32, 32), strict=True))
    except Exception as error:
        raise MmflowError(f"{file} is no CIFAR-10 batch ({error!r}). Download it again.") from None


class _Inert:
    """Stands in for NumPy's array and dtype, and only keeps the array's bytes."""

    def __init__(self, *arguments: Any) -> None:
        self.raw = arguments[0] if arguments else None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.raw = state[-1]


class _BytesOnly(pickle.Unpickler):
    """An unpickler that never runs the code which a file names."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 spells bytes
            return lambda text, _: codecs.latin_1_encode(text)[0]
        if module.startswith("numpy") and name in (
            "_reconstruct",
            "_frombuffer",
            "ndarray",
            "dtype",
        ):
            return _Inert
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
