"""Running fits: in this process, on shared Ray workers, or under Ray Train, side by side."""

import textwrap
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from mmflow.cluster.capacity import Node, Patience, ResourceRequest, living_nodes, may_grow
from mmflow.cluster.failures import LESS_MEMORY, WorkerLost, describe
from mmflow.cluster.reach import check_reach
from mmflow.cluster.session import cluster_address, in_background, ray_session
from mmflow.cluster.stored_fits import (
    Job,
    Sender,
    inputs_of,
    restore_fit,
    restore_fits,
    restore_progress,
)
from mmflow.core.code import load_class
from mmflow.core.console import console
from mmflow.core.machine import core_count, thread_count
from mmflow.core.storage import Storage, side_by_side
from mmflow.training.fit import Fit
from mmflow.training.model import Batched, Estimator

Outcome = tuple[list[Fit], str | None]  # and what went wrong, if anything

_MOST_LOSSES = 4  # of a job's workers, in quick succession
_HEALTHY_SECONDS = 600  # a job that ran this long was pre-empted, and did not crash
_PROGRESS_SECONDS = 2


def this_machine() -> list[Node]:
    """Return this machine as a cluster of one node."""
    return [Node(core_count(), torch.cuda.device_count())]


@dataclass
class _Attempt:
    job: Job
    need: ResourceRequest
    losses: int = 0
    started: float = 0
    trainer: Any = None

    @property
    def is_trainer(self) -> bool:
        return bool(self.job.fits[0].workers)


class Runner(ExitStack):
    """Starts Ray when it first has work for it, and keeps its workers warm until the end."""

    def __init__(self) -> None:
        super().__init__()
        self._storage = storage = Storage.configured()
        self._sender = Sender(storage) if storage and cluster_address() else None
        self._on_ray = False

    def unfinished(self, fits: list[Fit]) -> list[Fit]:
        """Those that are neither in the project's cache, nor can be fetched into it."""
        if (pending := [fit for fit in fits if not fit.finished]) and self._storage:
            restore_fits(self._storage, pending)
            return [fit for fit in pending if not fit.finished]
        return pending

    def run(self, models: list[list[Fit]]) -> Iterator[Outcome]:
        """Takes each model's fits, and yields jobs as they end. A failure stops no other job."""
        here: list[list[Fit]] = []
        spread: list[list[Fit]] = []
        for fits in filter(None, models):
            kind = load_class(fits[0].model, Estimator)
            if kind.instant:
                here.append(fits)
            elif issubclass(kind, Batched):  # it keeps all of one machine's cores busy by itself
                (spread if cluster_address() else here).append(fits)
            else:
                spread += [[fit] for fit in fits]
        # Ray has nothing to spread when a single fit has the machine to itself.
        if len(spread) == 1 and not (spread[0][0].workers or cluster_address()):
            here.append(spread.pop())
        for fits in [] if cluster_address() else here + spread:
            _need(fits, this_machine()).refuse_if_impossible(this_machine())
        attempts = self._prepare(spread) if spread else []
        for fits in here:
            yield fits, _attempt(Job(fits, self._storage), thread_count())
        yield from self._side_by_side(attempts)

    def _prepare(self, jobs: list[list[Fit]]) -> list[_Attempt]:
        if not self._on_ray:
            self.enter_context(ray_session())
            self._on_ray = True
        nodes, first = living_nodes(), jobs[0][0]
        needs = [_need(fits, nodes) for fits in jobs]
        for need in set(needs):
            need.refuse_if_impossible(nodes)
        if cluster_address():
            kinds = {id(fits[0].settings): fits[0] for fits in jobs}.values()
            paths = [first.shards, *(path for fit in kinds for path in inputs_of(fit))]
            check_reach(self._storage, first.folder.parents[1], [] if self._storage else paths)
        wanted = sum(need.workers for need in needs)
        # Ray sets OMP_NUM_THREADS for a job's driver, so on a cluster it says nothing of the user.
        most = None if cluster_address() else thread_count()
        widened = {need: need.widened(nodes, wanted, most) for need in set(needs)}
        granted = [widened[need] for need in needs]
        # One model's fits end in waves. Those of the last wave share the cores that it leaves idle.
        is_one_model = all(fits[0].settings == first.settings for fits in jobs)
        if is_one_model and not (cluster_address() or first.workers or needs[0].gpus):
            last_wave = len(jobs) % needs[0].places(nodes)
            granted[len(jobs) - last_wave :] = [
                needs[0].widened(nodes, last_wave, most) for _ in range(last_wave)
            ]
        return [
            _Attempt(Job(fits, self._storage, self._sent(fits)), need)
            for fits, need in zip(jobs, granted, strict=True)
        ]

    def _fetch(self, fits: list[Fit]) -> bool:
        """Bring back fits that have just finished elsewhere, and return whether all have come."""
        assert self._storage
        side_by_side(partial(restore_fit, self._storage), [fit.folder for fit in fits])
        return all(fit.finished for fit in fits)

    def _sent(self, fits: list[Fit]) -> dict[Any, Any]:
        return self._sender.send(fits) if self._sender else {}

    def _side_by_side(self, attempts: list[_Attempt]) -> Iterator[Outcome]:
        waiting, patience, looked = deque(attempts), Patience(), time.monotonic()
        running: dict[Future[str | None], _Attempt] = {}
        while waiting or running:
            nodes = living_nodes()
            while waiting and _has_room(waiting[0], list(running.values()), nodes):
                attempt = waiting.popleft()
                running[_start(attempt)] = attempt
            for future in patience.wait(running, {each.need for each in running.values()}):
                attempt = running.pop(future)
                trainer, attempt.trainer = attempt.trainer, None
                try:
                    error = _outcome(future)
                except WorkerLost as cause:
                    if not (error := _give_up(attempt, cause)):
                        waiting.appendleft(attempt)
                        continue
                if trainer and not error:
                    if waiting and waiting[0].is_trainer and waiting[0].need == attempt.need:
                        (heir := waiting.popleft()).trainer = trainer
                        running[_start(heir)] = heir
                    else:
                        trainer.close()
                        trainer.ended.exception()
                if self._sender and not error and not self._fetch(attempt.job.fits):
                    error = "Its results went missing from MMFLOW_STORAGE. Run again."
                yield attempt.job.fits, error
            if self._sender and self._storage and time.monotonic() - looked > _PROGRESS_SECONDS:
                restore_progress(self._storage, (each.job.fits[0] for each in running.values()))
                looked = time.monotonic()


def _need(fits: list[Fit], nodes: list[Node]) -> ResourceRequest:
    return ResourceRequest.of(nodes, fits[0].workers, fits[0].device, fits[0].gpu_share)


def _has_room(attempt: _Attempt, running: list[_Attempt], nodes: list[Node]) -> bool:
    """Tasks may queue, so that no core idles. A waiting trainer costs a process, so few do."""
    need, places = attempt.need, attempt.need.places(nodes)
    taken = sum(other.need.workers for other in running if other.need == need)
    if not attempt.is_trainer:
        return taken < 2 * places + (64 if may_grow(nodes) else 1)
    return not taken or taken + need.workers * (not may_grow(nodes)) <= places


def _start(attempt: _Attempt) -> Future[str | None]:
    import ray

    need, attempt.started = attempt.need, time.monotonic()
    if attempt.is_trainer:
        from mmflow.cluster.trainer import WarmTrainer

        attempt.trainer = attempt.trainer or WarmTrainer(need)
        return in_background(partial(attempt.trainer.run, attempt.job))
    # Without `max_calls`, Ray restarts a worker after each GPU task.
    task = ray.remote(num_cpus=need.cores, num_gpus=need.gpus, max_calls=0, max_retries=0)
    return task(_attempt).remote(attempt.job, need.cores).future()


def _attempt(job: Job, threads: int) -> str | None:
    try:
        job.run(threads)
    except Exception as error:
        return describe(error)
    finally:
        torch.cuda.empty_cache()  # an idle worker must leave the GPU's memory to the others
    return None


def _outcome(future: Future[str | None]) -> str | None:
    import ray

    try:
        return future.result()
    except ray.exceptions.RayError as error:
        raise WorkerLost(error) from None


def _give_up(attempt: _Attempt, cause: WorkerLost) -> str | None:
    """Why the job fails, or None if it is worth resuming."""
    healthy = time.monotonic() - attempt.started > _HEALTHY_SECONDS
    attempt.losses = 1 if healthy else attempt.losses + 1
    if attempt.losses < _MOST_LOSSES:
        console.print("A worker was lost. Its fit resumes from its checkpoint.")
        return None
    lines = str(cause).strip().splitlines()
    said = lines[-1] if 'File "' in str(cause) else " ".join(lines)  # a traceback ends in its point
    return (
        f"Its worker died {attempt.losses} times. Ray says: {textwrap.shorten(said, 400)}\n"
        f"That is often for lack of memory. {LESS_MEMORY}."
    )
