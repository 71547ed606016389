"""Data-parallel fits under Ray Train. Import this only inside a `ray_session`."""

import logging
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import ray.train
import torch.distributed
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Empty, Queue

from mmflow.cluster.capacity import ResourceRequest
from mmflow.cluster.failures import WorkerLost, describe, lost_a_peer
from mmflow.cluster.session import cluster_address, in_background
from mmflow.cluster.stored_fits import Job
from mmflow.core.errors import MmflowError
from mmflow.core.private_apis import ray_train_cause
from mmflow.training.sharing import from_first_worker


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


class WarmTrainer:
    """One Ray Train run. It takes fit after fit, since starting it costs some 20 seconds."""

    def __init__(self, need: ResourceRequest) -> None:
        here = {"label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}
        self._jobs, self._receipts = (Queue(actor_options=here | {"num_cpus": 0}) for _ in range(2))
        # In the main thread, Ray Train would take Ctrl-C over, and exit with success.
        self.ended = in_background(partial(self._serve, need))

    def run(self, job: Job) -> str | None:
        """Returns what went wrong, if anything. After that, it takes no more."""
        self._jobs.put(job)
        while not self.ended.done():
            with suppress(Empty):
                return self._receipts.get(timeout=0.5)
        return self.ended.result()

    def close(self) -> None:
        """Let the workers end once they are idle."""
        self._jobs.put(None)

    def _serve(self, need: ResourceRequest) -> str | None:
        logging.getLogger("ray.train").setLevel(logging.ERROR)
        backend = "nccl" if need.gpus else "gloo"
        resources = {"CPU": need.cores} | ({"GPU": need.gpus} if need.gpus else {})
        # Checkpoints are the fits' own, so Ray Train gets a fresh folder with nothing to resume.
        with tempfile.TemporaryDirectory(prefix="mmflow-", ignore_cleanup_errors=True) as scratch:
            trainer = TorchTrainer(
                partial(_work, self._jobs, self._receipts, need.cores),
                torch_config=TorchConfig(backend)
                if cluster_address() and need.workers > 1
                else _FileRendezvous(backend, file=f"{scratch}/rendezvous"),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=need.workers,
                    use_gpu=bool(need.gpus),
                    resources_per_worker=resources,
                ),
                run_config=ray.train.RunConfig(name=Path(scratch).name, storage_path=scratch),
            )
            try:
                trainer.fit()
            except ray.train.TrainingFailedError as error:
                failures = getattr(error, "worker_failures", {}).values()
                for failure in map(ray_train_cause, failures):
                    if isinstance(failure, MmflowError):
                        return str(failure)
                raise WorkerLost(error) from None
        return None


def _work(jobs: Queue, receipts: Queue, threads: int) -> None:
    context = ray.train.get_context()
    rank, workers = context.get_world_rank(), context.get_world_size()
    if torch.cuda.is_available() and ray.get_gpu_ids():
        torch.cuda.set_device(ray.train.torch.get_device())
    while job := from_first_worker(jobs.get, rank, workers):
        try:
            job.run(threads, rank, workers)
        except Exception as error:
            if lost_a_peer(error):
                raise
            raise MmflowError(describe(error)) from None
        if rank == 0:
            receipts.put(None)
