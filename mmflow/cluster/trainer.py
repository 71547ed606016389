"""One data-parallel fit under Ray Train. Import this only inside a `ray_session`."""

import logging
import queue
import shutil
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray.train
import torch.distributed
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from mmflow.cluster.session import cluster_address, node_resources
from mmflow.training.fit import Fit, run_job


@dataclass
class _FileRendezvous(TorchConfig):
    """Workers on one machine meet in a file. PyTorch's usual server listens on every interface."""

    file: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if (size := len(worker_group)) > 1:
            arguments = (backend_config.backend, backend_config.file, size)
            ray.get(
                [worker_group.execute_single_async(r, _join, r, *arguments) for r in range(size)]
            )


def _join(rank: int, backend: str, file: str, size: int) -> None:
    store = torch.distributed.FileStore(file, size)
    torch.distributed.init_process_group(
        backend, store=store, rank=rank, world_size=size, timeout=timedelta(minutes=30)
    )


def train_on_ray(fit: Fit, on_gpu: bool) -> BaseException | None:
    """Returns what went wrong, if anything."""
    assert fit.workers
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    threads = _threads_each(fit.workers)
    # Checkpoints are the fit's own, so Ray Train gets a fresh folder with nothing to resume.
    scratch = fit.folder / f"ray-{uuid.uuid4().hex[:8]}"
    scratch.mkdir(parents=True)
    backend = "nccl" if on_gpu else "gloo"
    trainer = TorchTrainer(
        _train_worker,
        train_loop_config={"fit": fit, "threads": threads},
        torch_config=TorchConfig(backend)
        if cluster_address()
        else _FileRendezvous(backend, file=str(scratch / "rendezvous")),
        scaling_config=ray.train.ScalingConfig(
            num_workers=fit.workers, use_gpu=on_gpu, resources_per_worker={"CPU": threads}
        ),
        run_config=ray.train.RunConfig(name=fit.folder.name, storage_path=str(scratch)),
    )
    try:
        error = _error_of(trainer.fit)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    failures = list(getattr(error, "worker_failures", {}).values())
    return getattr(failures[0], "_base_exc", failures[0]) if failures else error


def _error_of(call: Callable[[], object]) -> BaseException | None:
    """In a thread, since in the main one Ray Train takes Ctrl-C over, and exits with success."""
    outcome: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def attempt() -> None:
        try:
            call()
            outcome.put(None)
        except BaseException as error:
            outcome.put(error)

    threading.Thread(target=attempt, daemon=True).start()
    return outcome.get()


def _threads_each(workers: int) -> int:
    """The most cores a worker can have, with all workers still finding a node."""
    cores = node_resources("CPU")
    sizes = range(1, int(max(cores)) + 1)
    return max(size for size in sizes if sum(node // size for node in cores) >= workers)


def _train_worker(config: dict[str, Any]) -> None:
    context = ray.train.get_context()
    run_job([config["fit"]], config["threads"], context.get_world_rank(), context.get_world_size())
