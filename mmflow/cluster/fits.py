"""Running fits: in this process, on shared Ray workers, or each under Ray Train."""

import traceback
from collections.abc import Iterator
from typing import Any

import torch

from mmflow.cluster.session import cluster_address, node_resources, ray_session
from mmflow.core.errors import MmflowError
from mmflow.core.machine import core_count
from mmflow.training.fit import Fit, run_fit

Outcome = tuple[Fit, str | None]  # and what went wrong, if anything


def run_fits(fits: list[Fit], instant: list[Fit]) -> Iterator[Outcome]:
    """Yields each fit as it ends. One that fails does not stop the others."""
    # Ray has nothing to spread when a single fit has the machine to itself.
    if len(fits) == 1 and not (fits[0].workers or cluster_address()):
        instant, fits = instant + fits, []
    for fit in instant:
        yield fit, _attempt(fit, core_count())
    if fits:
        with ray_session():
            from mmflow.cluster.trainer import train_on_ray

            yield from _on_shared_workers([fit for fit in fits if not fit.workers])
            for fit in fits:
                if fit.workers:
                    error = train_on_ray(fit, _wants_gpu(fit))
                    yield fit, _describe(error) if error else None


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


def _wants_gpu(fit: Fit) -> bool:
    gpus = sum(node_resources("GPU"))
    check_resources(fit.workers, fit.device, sum(node_resources("CPU")), gpus)
    return gpus > 0 and fit.device != "cpu"


def _on_shared_workers(fits: list[Fit]) -> Iterator[Outcome]:
    import ray

    cores = node_resources("CPU")
    threads = max(1, int(min(max(cores), sum(cores) // max(len(fits), 1))))
    # Without `max_calls`, Ray restarts a worker after each GPU task.
    attempt: Any = ray.remote(num_cpus=threads, max_calls=0)(_attempt)
    running = {
        attempt.options(num_gpus=int(_wants_gpu(fit))).remote(fit, threads): fit for fit in fits
    }
    while running:
        (done,), _ = ray.wait(list(running))
        try:
            error = ray.get(done)
        except ray.exceptions.RayError as died:
            error = f"Its worker died: {died}"
        yield running.pop(done), error


def _attempt(fit: Fit, threads: int) -> str | None:
    try:
        run_fit(fit, threads)
    except Exception as error:
        return _describe(error)
    return None


def _describe(error: BaseException) -> str:
    if isinstance(error, MmflowError):
        return str(error)
    trace = "".join(traceback.format_exception(error, limit=-3))
    return f"{trace}Add --debug to `mmflow train` to run it in one process on a few examples."
