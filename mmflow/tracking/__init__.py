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
    """What MLflow should show of one run.

    Attributes:
        name: The run's display name.
        key: The run's identity: records with equal keys update the same run. A child's key is its
            parent's key, a slash, and a part of its own.
        params: The settings, which may be nested.
        tags: The run's tags.
        status: An MLflow status. A run that has been sent as "FINISHED" is not updated again.
        curve: The training curve. Each point has a `step`, and the metrics at that step.
        metrics: The final scores, which are sent once the run has finished.
        files: The artifacts, which are sent once the run has finished.
        children: The nested runs.
    """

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
class _LoggedRun:
    """What MLflow already holds of a run, so that only new values are sent."""

    run_id: str
    status: str
    step: int = -1
    params: set[str] = field(default_factory=set)


class Tracker:
    """Keeps one MLflow experiment up to date with a list of `Record`s.

    Args:
        home: The project's folder, which holds the store unless MLFLOW_TRACKING_URI is set.
        experiment: The experiment's name.
    """

    def __init__(self, home: Path, experiment: str) -> None:
        os.environ.update(_ENVIRONMENT | dict(os.environ))
        import mlflow

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        logging.getLogger("alembic").setLevel(logging.ERROR)
        self._mlflow, self._home, self._name = mlflow, home, experiment
        self._client: Any = None
        self._logged: dict[str, _LoggedRun] = {}
        self._failed_at: float | None = None

    def show(self, records: list[Record], *, last_try: bool = False) -> None:
        """Send what is new in the records. A failure is a warning, and never stops the work.

        Args:
            records: The runs as they now stand.
            last_try: Try even if a recent attempt failed, and warn again if this one does. Without
                it, calls do nothing for 30 seconds after a failure.
        """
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
        """Return the URL fragment at which `mlflow ui` lists the runs, or None if not connected.

        Without the fragment, the UI opens on its pages for chat models.
        """
        route = "#/experiments/{}/runs?workflowType=machine_learning"
        return route.format(self._experiment) if self._client else None

    def _connect(self, records: list[Record]) -> None:
        """Open or create the experiment, and find out what it already holds of the records."""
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
        self._logged = {}
        wanted = {record.key for record in records}
        page = None
        while page is None or page.token:
            page = client.search_runs([self._experiment], page_token=page.token if page else None)
            for run in page:
                key, status = run.data.tags.get("mmflow.key"), run.info.status
                if key and key.partition("/")[0] in wanted:
                    self._logged[key] = _LoggedRun(
                        run.info.run_id, status, params=set(run.data.params)
                    )
                    if status != "FINISHED":
                        history = client.get_metric_history(run.info.run_id, "loss")
                        self._logged[key].step = max((point.step for point in history), default=-1)
                elif status == "RUNNING" and run.data.tags.get(PROJECT_TAG) == str(self._home):
                    # No record matches this run, so its settings have changed since it started.
                    client.set_terminated(run.info.run_id, "KILLED")
        self._client = client

    def _update(self, record: Record, parent: str | None) -> None:
        client, entities = self._client, self._mlflow.entities
        if not (logged := self._logged.get(record.key)):
            tags = {**record.tags, "mmflow.key": record.key, PROJECT_TAG: str(self._home)}
            if parent:
                tags["mlflow.parentRunId"] = parent
            run = client.create_run(self._experiment, tags=tags, run_name=record.name)
            logged = self._logged[record.key] = _LoggedRun(run.info.run_id, "RUNNING")
        if logged.status == "FINISHED":
            return
        for child in record.children:
            self._update(child, logged.run_id)
        now = int(time() * 1000)
        points = [point for point in record.curve if point["step"] > logged.step]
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
                client.log_artifact(logged.run_id, str(file))
        new_params = {k: v for k, v in dotted(record.params).items() if k not in logged.params}
        params = [
            entities.Param(name, str(value)[:_PARAM_LENGTH]) for name, value in new_params.items()
        ]
        if metrics or params or tags:
            run_tags = [entities.RunTag(name, value) for name, value in tags.items()]
            client.log_batch(logged.run_id, metrics=metrics, params=params, tags=run_tags)
        logged.params.update(new_params)
        logged.step = int(points[-1]["step"]) if points else logged.step
        if record.status != logged.status:
            set_status = client.update_run if record.status == "RUNNING" else client.set_terminated
            set_status(logged.run_id, status=record.status)
            logged.status = record.status


def _free_name(client: Any, deleted: Any) -> None:
    """Rename a deleted experiment, which would otherwise keep its name taken.

    Only an active experiment can be renamed, so it is restored and then deleted again.
    """
    experiment_id = deleted.experiment_id
    client.restore_experiment(experiment_id)
    client.rename_experiment(experiment_id, f"{deleted.name} (deleted, {experiment_id})")
    client.delete_experiment(experiment_id)
