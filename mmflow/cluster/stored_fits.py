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
from functools import partial
from pathlib import Path

from mmflow.core.code import kinds_in, load_class, own_files, user_file, with_kinds
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json, remove
from mmflow.core.machine import user_cache
from mmflow.core.settings import with_paths
from mmflow.core.storage import Bundle, Storage, side_by_side
from mmflow.training.checkpoint import SLOTS
from mmflow.training.fit import Fit, run_fits
from mmflow.training.model import Estimator
from mmflow.training.task import Task

_LIVE = ("curve.jsonl", "progress.json")
_COPY_SECONDS = 1


def restore_fits(storage: Storage, fits: list[Fit]) -> None:
    """Copy those that the storage has finished into the project's cache.

    For any other that saves its model, copy those that differ from it only in their test.
    """
    stored: dict[str, list[str]] = {}
    for key in sorted(storage.keys("fits")):
        stored.setdefault(Path(key).stem.partition("-")[0], []).append(Path(key).stem)
    folders = set()
    for fit in fits:
        names = stored.get(fit.training_key, [])
        if fit.folder.name in names:
            folders.add(fit.folder)
        elif fit.saves_model:
            folders.update(map(fit.folder.with_name, names))
    absent = [folder for folder in folders if not (folder / "fit.json").exists()]
    side_by_side(partial(restore_fit, storage), absent)


def restore_progress(storage: Storage, fits: Iterable[Fit]) -> None:
    """Copy the curves and the progress of running fits into the project's cache."""
    files = {f"running/{f.folder.name}/{name}": f.folder / name for f in fits for name in _LIVE}
    with suppress(MmflowError):  # an outage only stops the progress bars
        side_by_side(lambda key: storage.get(key, files[key]), storage.keys("running") & {*files})


def _key(folder: Path) -> str:
    return f"fits/{folder.name}.zip"


def restore_fit(storage: Storage, folder: Path) -> None:
    """Copy one fit into its folder in the project's cache, if the storage has it whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch, suppress(zipfile.BadZipFile):
        if storage.get(_key(folder), archive := Path(scratch, "fit.zip")):
            with zipfile.ZipFile(archive) as packed:
                packed.extractall(unpacked := Path(scratch, "fit"))
            for path in sorted(unpacked.iterdir(), key=lambda path: path.name == "fit.json"):
                if path.is_dir():
                    remove(folder / path.name)
                path.replace(folder / path.name)


def _store(storage: Storage, fit: Fit) -> None:
    with tempfile.TemporaryDirectory(prefix="mmflow-") as scratch:
        with zipfile.ZipFile(archive := Path(scratch, "fit.zip"), "w") as packed:
            for file in fit.folder.rglob("[!.]*"):
                if file.is_file() and file.name != "lock":
                    packed.write(file, file.relative_to(fit.folder))
        storage.put(archive, _key(fit.folder))


def inputs_of(fit: Fit) -> dict[Path, dict[str, Path]]:
    """Each file or folder that a fit names, with the files that go with it, by relative path."""
    config = load_class(fit.model, Estimator).Config.model_validate(fit.settings)
    references = fit.model, fit.task, fit.metric or "", *kinds_in(fit.settings)
    inputs = {file: own_files(file) for name in references if (file := user_file(name))}
    options = load_class(fit.task, Task).Options.model_validate(fit.task_options)
    earlier_fits = filter(None, [fit.trained, fit.continued])
    for path in *config.files(), *options.files(), *fit.dependencies.values(), *earlier_fits:
        files = filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]
        inputs[path] = {file.relative_to(path.parent).as_posix(): file for file in files}
    return inputs


class Sender:
    """Puts the driver's files in the storage, once each."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._sent: dict[Path, Bundle] = {}

    def send(self, fits: list[Fit]) -> dict[Path, Bundle]:
        """Return what the storage holds for each file or folder that these fits need."""
        inputs: dict[Path, dict[str, Path]] = {}
        shards = fits[0].shards
        for fit in {(id(fit.settings), fit.trained, fit.continued): fit for fit in fits}.values():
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
class Job:
    """One fit, or all those of a `Batched` model.

    Attributes:
        fits: The fits.
        storage: Where their results go too, if anywhere.
        sent: What it holds of the driver's files, for workers that have none of them.
    """

    fits: list[Fit]
    storage: Storage | None
    sent: dict[Path, Bundle] = field(default_factory=dict)

    def run(self, threads: int, rank: int = 0, workers: int = 1) -> None:
        """Run the fits in this process, with the arguments of `run_fits`."""
        if not (storage := self.storage):
            return run_fits(self.fits, threads, rank, workers)
        with tempfile.TemporaryDirectory(prefix="mmflow-") as scratch:
            fits = self._fetched(storage, Path(scratch)) if self.sent else self.fits
            with _mirrored(storage, fits[0].folder) if rank == 0 else nullcontext():
                run_fits(fits, threads, rank, workers)
            if rank == 0:
                side_by_side(partial(_store, storage), fits)
                storage.delete(f"running/{fits[0].folder.name}")

    def _fetched(self, storage: Storage, scratch: Path) -> list[Fit]:
        here = {str(path): str(storage.local_copy(b) / path.name) for path, b in self.sent.items()}

        def moved(reference: str) -> str:
            source, colon, name = reference.rpartition(":")
            return here.get(source, source) + colon + name

        def fetched(fit: Fit) -> Fit:
            encoders = {kind: moved(kind) for kind in kinds_in(fit.settings)}
            return replace(
                fit,
                folder=scratch / fit.folder.name,
                shards=Path(here[str(fit.shards)]),
                task=moved(fit.task),
                metric=fit.metric and moved(fit.metric),
                model=moved(fit.model),
                settings=with_kinds(with_paths(fit.settings, here), encoders),
                dependencies={key: Path(here[str(path)]) for key, path in fit.dependencies.items()},
                states=fit.states and user_cache() / "states" / fit.states.name,
                trained=fit.trained and Path(here[str(fit.trained)]),
                continued=fit.continued and Path(here[str(fit.continued)]),
                task_options=with_paths(fit.task_options, here),
            )

        return list(map(fetched, self.fits))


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
