"""Fits whose inputs, checkpoints and results pass through shared storage.

A fit always works in a local folder. Its first worker copies that to the storage as it changes,
from a thread, so that training never waits for an upload.
"""

import os
import tempfile
import threading
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mmflow.core.code import load_class, own_files, user_file
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json, remove
from mmflow.core.settings import with_paths
from mmflow.core.storage import Bundle, Storage, side_by_side
from mmflow.training.checkpoint import SLOTS
from mmflow.training.fit import Fit, run_job
from mmflow.training.model import Model

_LIVE = ("curve.jsonl", "progress.json")
_COPY_SECONDS = 1


def restore_fits(storage: Storage, fits: list[Fit]) -> None:
    """Copy those that the storage has finished into the project's cache."""
    keys = storage.keys("fits") if len(fits) > 1 else set(map(_key, fits))
    side_by_side(lambda fit: _restore(storage, fit), [fit for fit in fits if _key(fit) in keys])


def restore_progress(storage: Storage, fits: Iterable[Fit]) -> None:
    files = {f"running/{f.folder.name}/{name}": f.folder / name for f in fits for name in _LIVE}
    with suppress(MmflowError):  # an outage only stops the progress bars
        side_by_side(lambda key: storage.get(key, files[key]), storage.keys("running") & {*files})


def _key(fit: Fit) -> str:
    return f"fits/{fit.folder.name}.zip"


def _restore(storage: Storage, fit: Fit) -> None:
    fit.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=fit.folder) as scratch, suppress(zipfile.BadZipFile):
        if storage.get(_key(fit), archive := Path(scratch, "fit.zip")):
            with zipfile.ZipFile(archive) as packed:
                packed.extractall(unpacked := Path(scratch, "fit"))
            for path in sorted(unpacked.iterdir(), key=lambda path: path.name == "fit.json"):
                if path.is_dir():
                    remove(fit.folder / path.name)
                path.replace(fit.folder / path.name)


def _store(storage: Storage, fit: Fit) -> None:
    with tempfile.TemporaryDirectory(prefix="mmflow-") as scratch:
        with zipfile.ZipFile(archive := Path(scratch, "fit.zip"), "w") as packed:
            for file in fit.folder.rglob("[!.]*"):
                if file.is_file() and file.name != "lock":
                    packed.write(file, file.relative_to(fit.folder))
        storage.put(archive, _key(fit))


def inputs_of(fit: Fit) -> dict[Path, dict[str, Path]]:
    """Each file or folder that a fit names, with the files that go with it, by relative path."""
    config = load_class(fit.model, Model).Config.model_validate(fit.settings)
    inputs = {code: own_files(code)} if (code := user_file(fit.model)) else {}
    for path in *config.files(), *fit.uses.values():
        files = filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]
        inputs[path] = {file.relative_to(path.parent).as_posix(): file for file in files}
    return inputs


class Sender:
    """Puts the driver's files in the storage, once each."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._sent: dict[Path, Bundle] = {}

    def send(self, job: list[Fit]) -> dict[Path, Bundle]:
        inputs: dict[Path, dict[str, Path]] = {}
        shards = job[0].shards
        for fit in {id(fit.settings): fit for fit in job}.values():
            inputs |= inputs_of(fit)
        for path in inputs.keys() - self._sent.keys():
            self._sent[path] = self._storage.put_bundle(inputs[path])
        if shards not in self._sent:
            self._sent[shards] = self._send_shards(shards)
        return {path: self._sent[path] for path in (shards, *inputs)}

    def _send_shards(self, folder: Path) -> Bundle:
        manifest = folder / "manifest.json"
        blobs = {folder / s["file"]: (s["hash"], s["bytes"]) for s in read_json(manifest)["shards"]}
        side_by_side(lambda file: self._storage.put_blob(file, blobs[file]), blobs)
        blobs[manifest] = self._storage.put_blob(manifest)
        return {file.relative_to(folder.parent).as_posix(): blob for file, blob in blobs.items()}


@dataclass(frozen=True)
class FitOrder:
    """A job, with what its workers need if they have none of the driver's files."""

    job: list[Fit]
    storage: Storage | None
    sent: dict[Path, Bundle] = field(default_factory=dict)

    def run(self, threads: int, rank: int = 0, workers: int = 1) -> None:
        if not (storage := self.storage):
            return run_job(self.job, threads, rank, workers)
        with tempfile.TemporaryDirectory(prefix="mmflow-") as scratch:
            job = self._fetched(storage, Path(scratch)) if self.sent else self.job
            with _mirrored(storage, job[0].folder) if rank == 0 else nullcontext():
                run_job(job, threads, rank, workers)
            if rank == 0:
                side_by_side(lambda fit: _store(storage, fit), job)
                storage.delete(f"running/{job[0].folder.name}")

    def _fetched(self, storage: Storage, scratch: Path) -> list[Fit]:
        here = {str(path): str(storage.local_copy(b) / path.name) for path, b in self.sent.items()}
        source, _, name = self.job[0].model.rpartition(":")
        return [
            replace(
                fit,
                folder=scratch / fit.folder.name,
                shards=Path(here[str(fit.shards)]),
                model=f"{here.get(source, source)}:{name}",
                settings=with_paths(fit.settings, here),
                uses={key: Path(here[str(folder)]) for key, folder in fit.uses.items()},
            )
            for fit in self.job
        ]


@contextmanager
def _mirrored(storage: Storage, folder: Path) -> Iterator[None]:
    prefix, stop = f"running/{folder.name}", threading.Event()
    copied: dict[str, int] = {}
    for name in SLOTS:
        if not (folder / name).exists() and storage.get(f"{prefix}/{name}", folder / name):
            copied[name] = os.stat(folder / name).st_mtime_ns

    def copy_changes() -> None:
        while not stop.wait(_COPY_SECONDS):
            for name in (*SLOTS, *_LIVE):
                with suppress(FileNotFoundError, MmflowError):  # tried again in a moment
                    if (written := os.stat(folder / name).st_mtime_ns) != copied.get(name):
                        storage.put(folder / name, f"{prefix}/{name}")
                        copied[name] = written

    (thread := threading.Thread(target=copy_changes, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
