"""Following fits through the files that they write, for the progress bars and for MLflow."""

import threading
import time
from typing import Any, Self

from mmflow.config.project import Project
from mmflow.core.console import console, progress_bars
from mmflow.core.files import read_json
from mmflow.report.runs import MAX_NESTED, finished_records, read_curve, record_of
from mmflow.tracking import Record, Tracker
from mmflow.training.fit import Fit

_LOOK_SECONDS = 1
_TRACK_SECONDS = 3
_LOG_SECONDS = 30  # between lines, where there is no terminal to draw bars on
_SAMPLED_FITS = 100  # of one model, to judge its progress by


class Watch:
    """Within its block, shows an experiment's progress in the terminal and in MLflow."""

    def __init__(self, project: Project, name: str, entries: dict[str, Any]) -> None:
        self._project, self._entries = project, entries
        self._fits: dict[str, list[Fit]] = {}
        self._finals: dict[str, list[Fit]] = {}
        self._tracker = Tracker(project.home, name)
        self._bars = progress_bars()
        self._bar = {label: self._bars.add_task(label, total=1, status="") for label in entries}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._look, daemon=True)
        self._finished: list[Record] = []

    def __enter__(self) -> Self:
        self._tracker.show(self._records("RUNNING"))
        self._bars.start()
        self._thread.start()
        return self

    def follow(self, fits: dict[str, list[Fit]]) -> None:
        """Turn to each label's next fits."""
        self._fits = fits
        for label, listed in fits.items():
            if listed and listed[0].role in ("first", "other"):
                self._finals[label] = listed
        for label, bar in self._bar.items():
            self._bars.reset(bar, visible=bool(fits[label]), status="")

    def finish(self, summary: dict[str, Any]) -> None:
        """Take the final scores, which MLflow gets when the block ends."""
        self._finished = finished_records(self._project.results / summary["experiment"], summary)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._bars.stop()
        done = {record.key for record in self._finished}
        others = self._records("FAILED" if not kind or issubclass(kind, Exception) else "KILLED")
        unfinished = [record for record in others if record.key not in done]
        self._tracker.show(self._finished + unfinished, last_try=True)

    def _records(self, status: str) -> list[Record]:
        """A fit has a run of its own from when it has a curve."""
        records = []
        for label, entry in self._entries.items():
            fits = self._finals.get(label, [])[:MAX_NESTED]
            curves = {(fit.fold.number, fit.seed): read_curve(fit.folder) for fit in fits}
            records.append(record_of(label, entry, {k: c for k, c in curves.items() if c}, status))
        return records

    def _look(self) -> None:
        tracked = logged = time.monotonic()
        while not self._stop.wait(_LOOK_SECONDS):
            logging = not console.is_terminal and time.monotonic() - logged > _LOG_SECONDS
            logged = time.monotonic() if logging else logged
            for label, fits in self._fits.items():
                if not (sample := fits[:: 1 + len(fits) // _SAMPLED_FITS]):
                    continue
                share, status = sum(map(_share_done, sample)) / len(sample), _status(fits)
                status = (announced := _announced(sample)) or status
                self._bars.update(
                    self._bar[label], completed=share, status=status, visible=share < 1
                )
                if logging and (announced or 0 < share < 1):
                    left = _time_left(self._bars.tasks[self._bar[label]].time_remaining)
                    console.print(f"{label}: {share:.0%}{left}  {status}")
            if time.monotonic() - tracked > _TRACK_SECONDS:
                self._tracker.show(self._records("RUNNING"))
                tracked = time.monotonic()


def _time_left(seconds: float | None) -> str:
    return "" if seconds is None else ", {}:{:02} left".format(*divmod(round(seconds), 60))


def _share_done(fit: Fit) -> float:
    if fit.finished:
        return 1
    if not (file := fit.folder / "progress.json").exists():
        return 0
    progress = read_json(file)
    return min(progress["step"] / progress["steps"], 0.999)


def _announced(fits: list[Fit]) -> str | None:
    """What any of these fits is doing before its first step."""
    files = (fit.folder / "progress.json" for fit in fits if not fit.finished)
    statuses = (read_json(file).get("status") for file in files if file.exists())
    return next(filter(None, statuses), None)


def _status(fits: list[Fit]) -> str:
    if len(fits) > 1:
        return f"of {len(fits)} " + ("search trials" if fits[0].role == "trial" else "fits")
    if not (curve := read_curve(fits[0].folder)):
        return "starting"
    shown = {name: value for name, value in curve[-1].items() if name not in ("step", "lr")}
    return "  ".join(f"{name} {value:.3g}" for name, value in shown.items())
