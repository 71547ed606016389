"""Showing runs in MLflow. No other package imports it.

The files on disk are the record. MLflow is brought up to date from them, by the driver alone, so an
outage or a deleted store loses nothing.
"""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, time
from typing import Any

from mmflow.core.console import console
from mmflow.core.settings import dotted
from mmflow.tracking.local_store import PROJECT_TAG, artifacts_uri, follow_move, store_uri

_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
_RETRY_SECONDS = 30
_PARAM_LENGTH = 500


@dataclass
class Record:
    """What MLflow should show of one run. Equal keys mean the same run; a child's is PARENT/OWN."""

    name: str
    key: str
    params: Mapping[str, Any]
    tags: Mapping[str, str]
    status: str = "RUNNING"
    curve: list[dict[str, float]] = field(default_factory=list)
    metrics: Mapping[str, float] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    children: list["Record"] = field(default_factory=list)


@dataclass
class _Shown:
    run_id: str
    status: str
    step: int = -1
    params: set[str] = field(default_factory=set)


class Tracker:
    def __init__(self, home: Path, experiment: str) -> None:
        os.environ.update(_ENVIRONMENT | dict(os.environ))
        import mlflow

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        logging.getLogger("alembic").setLevel(logging.ERROR)
        self._mlflow, self._home, self._name = mlflow, home, experiment
        self._client: Any = None
        self._shown: dict[str, _Shown] = {}
        self._failed_at: float | None = None

    def show(self, records: list[Record], *, last_try: bool = False) -> None:
        """Send what is new. A failure is a warning, and never stops the work."""
        if self._failed_at and monotonic() - self._failed_at < _RETRY_SECONDS and not last_try:
            return
        try:
            if not self._client:
                self._connect(records)
            for record in records:
                self._update(record, parent=None)
        except Exception as error:
            if not self._failed_at or last_try:
                is_remote = os.environ.get("MLFLOW_TRACKING_URI")
                store = "MLFLOW_TRACKING_URI" if is_remote else self._home / "mlflow.db"
                console.print(
                    f"MLflow cannot be written to ({type(error).__name__}). Results are safe on "
                    f"disk. Check {store}; `mmflow report` then brings it up to date."
                )
            self._failed_at, self._client = monotonic(), None

    def page(self) -> str | None:
        """Where `mlflow ui` lists the runs. Unless told, it opens on pages for chat models."""
        route = "#/experiments/{}/runs?workflowType=machine_learning"
        return route.format(self._experiment) if self._client else None

    def _connect(self, records: list[Record]) -> None:
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        if not uri:
            follow_move(self._home)
        client = self._mlflow.MlflowClient(uri or store_uri(self._home))
        experiment = client.get_experiment_by_name(self._name)
        if experiment and experiment.lifecycle_stage == "active":
            self._experiment = experiment.experiment_id
        else:
            if experiment:
                _free_name(client, experiment)
            artifacts = None if uri else artifacts_uri(self._home, self._name)
            kind = {"mlflow.experimentKind": "custom_model_development"}
            self._experiment = client.create_experiment(self._name, artifacts, kind)
        self._shown = {}
        wanted = {record.key for record in records}
        page = None
        while page is None or page.token:
            page = client.search_runs([self._experiment], page_token=page.token if page else None)
            for run in page:
                key, status = run.data.tags.get("mmflow.key"), run.info.status
                if key and key.partition("/")[0] in wanted:
                    self._shown[key] = _Shown(run.info.run_id, status, params=set(run.data.params))
                    if status != "FINISHED":
                        history = client.get_metric_history(run.info.run_id, "loss")
                        self._shown[key].step = max((point.step for point in history), default=-1)
                elif status == "RUNNING" and run.data.tags.get(PROJECT_TAG) == str(self._home):
                    client.set_terminated(
                        run.info.run_id, "KILLED"
                    )  # its settings have changed since
        self._client = client

    def _update(self, record: Record, parent: str | None) -> None:
        client, entities = self._client, self._mlflow.entities
        if not (shown := self._shown.get(record.key)):
            tags = {**record.tags, "mmflow.key": record.key, PROJECT_TAG: str(self._home)}
            tags |= {"mlflow.parentRunId": parent} if parent else {}
            run = client.create_run(self._experiment, tags=tags, run_name=record.name)
            shown = self._shown[record.key] = _Shown(run.info.run_id, "RUNNING")
        if shown.status == "FINISHED":
            return
        for child in record.children:
            self._update(child, shown.run_id)
        now = int(time() * 1000)
        points = [point for point in record.curve if point["step"] > shown.step]
        metrics = [
            entities.Metric(name, value, now, int(point["step"]))
            for point in points
            for name, value in point.items()
            if name != "step"
        ]
        tags = {}
        if record.status == "FINISHED":
            tags = dict(record.tags)  # some are known only now
            metrics += [
                entities.Metric(name, value, now, 0) for name, value in record.metrics.items()
            ]
            for file in record.files:
                client.log_artifact(shown.run_id, str(file))
        fresh = {k: v for k, v in dotted(record.params).items() if k not in shown.params}
        params = [entities.Param(name, str(value)[:_PARAM_LENGTH]) for name, value in fresh.items()]
        if metrics or params or tags:
            run_tags = [entities.RunTag(name, value) for name, value in tags.items()]
            client.log_batch(shown.run_id, metrics=metrics, params=params, tags=run_tags)
        shown.params.update(fresh)
        shown.step = int(points[-1]["step"]) if points else shown.step
        if record.status != shown.status:
            settle = client.update_run if record.status == "RUNNING" else client.set_terminated
            settle(shown.run_id, status=record.status)
            shown.status = record.status


def _free_name(client: Any, deleted: Any) -> None:
    """A deleted experiment keeps its name taken, and only an active one can be renamed."""
    number = deleted.experiment_id
    client.restore_experiment(number)
    client.rename_experiment(number, f"{deleted.name} (deleted, {number})")
    client.delete_experiment(number)
