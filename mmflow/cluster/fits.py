"""Running fits: in this process, on shared Ray workers, or each under Ray Train."""

import traceback
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch

from mmflow.cluster.session import cluster_address, node_resources, ray_session
from mmflow.core.code import load_class
from mmflow.core.errors import MmflowError
from mmflow.core.machine import core_count
from mmflow.training.fit import Fit, run_job
from mmflow.training.model import Batched, Model

Job = list[Fit]  # one fit, or all those of a `Batched` model
Outcome = tuple[Job, str | None]  # and what went wrong, if anything


class Runner(ExitStack):
    """Starts Ray when it first has work for it, and keeps its workers warm until the end."""

    _on_ray = False

    def run(self, models: list[list[Fit]]) -> Iterator[Outcome]:
        """Takes each model's fits, and yields jobs as they end. A failure stops no other job."""
        here: list[Job] = []
        spread: list[Job] = []
        for fits in filter(None, models):
            kind = load_class(fits[0].model, Model)
            if kind.instant:
                here.append(fits)
            elif issubclass(kind, Batched):  # it keeps all of one machine's cores busy by itself
                (spread if cluster_address() else here).append(fits)
            else:
                spread += [[fit] for fit in fits]
        # Ray has nothing to spread when a single fit has the machine to itself.
        if len(spread) == 1 and not (spread[0][0].workers or cluster_address()):
            here.append(spread.pop())
        for job in here:
            yield job, _attempt(job, core_count())
        if spread and not self._on_ray:
            self.enter_context(ray_session())
            self._on_ray = True
        if shared := [job for job in spread if not job[0].workers]:
            yield from _on_shared_workers(shared)
        for job in spread:
            if job[0].workers:
                from mmflow.cluster.trainer import train_on_ray

                error = train_on_ray(job[0], _wants_gpu(job[0].workers, job[0].device))
                yield job, _describe(error) if error else None


def check_resources(workers: int | None, device: str, cores: float, gpus: float) -> None:
    """Refuse a request that Ray would otherwise wait on for ever."""
    if device == "cuda" and not gpus:
        raise MmflowError("`device: cuda` is set, and there is no GPU. Set `device: auto`.")
    on_gpu = gpus and device != "cpu"
    have, kind = (min(gpus, cores), "GPUs") if on_gpu else (cores, "cores")
    if workers and workers > have:
        raise MmflowError(
            f"`train.workers` is {workers}, and there are {have:g} {kind} to run them on. "
            "Lower it, or set RAY_ADDRESS to a larger cluster."
        )


def check_local_resources(workers: int | None, device: str) -> None:
    if not cluster_address():
        check_resources(workers, device, core_count(), torch.cuda.device_count())


def _wants_gpu(workers: int | None, device: str) -> bool:
    gpus = sum(node_resources("GPU"))
    check_resources(workers, device, sum(node_resources("CPU")), gpus)
    return gpus > 0 and device != "cpu"


def _on_shared_workers(jobs: list[Job]) -> Iterator[Outcome]:
    import ray

    cores = node_resources("CPU")
    threads = max(1, int(min(max(cores), sum(cores) // len(jobs))))
    on_gpu = {device: _wants_gpu(None, device) for device in {job[0].device for job in jobs}}
    # Without `max_calls`, Ray restarts a worker after each GPU task.
    attempt: Any = ray.remote(num_cpus=threads, max_calls=0)(_attempt)
    running = {
        attempt.options(num_gpus=int(on_gpu[job[0].device])).remote(job, threads): job
        for job in jobs
    }
    while running:
        (done,), _ = ray.wait(list(running))
        try:
            error = ray.get(done)
        except ray.exceptions.RayError as died:
            error = f"Its worker died: {died}"
        yield running.pop(done), error


def _attempt(job: Job, threads: int) -> str | None:
    try:
        run_job(job, threads)
    except Exception as error:
        return _describe(error)
    return None


def _describe(error: BaseException) -> str:
    if isinstance(error, MmflowError):
        return str(error)
    trace = "".join(traceback.format_exception(error, limit=-3))
    return f"{trace}Add --debug to `mmflow train` to run it in one process on a few examples."
