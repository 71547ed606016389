"""Building chunks side by side: on Ray Data, or here when Ray would not repay its start."""

import logging
import pickle
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from mmflow.cluster.session import cluster_address, node_resources, ray_session
from mmflow.core.errors import MmflowError
from mmflow.core.machine import core_count
from mmflow.data.chunks import Chunk, work_of
from mmflow.data.isolation import build_safely

_RAY_FROM_BYTES = 8 << 30  # of media to decode; about a minute of work for two cores
_CHUNKS_PER_TASK = 16
_GPU_SHARE = 0.25  # it takes several decoders to feed one GPU


def build_chunks(chunks: list[Chunk], workers: int | None) -> Iterator[Chunk]:
    """Yields each chunk as it is finished."""
    work = sum(work_of(item, chunk.features) for chunk in chunks for item in chunk.undecoded())
    # It takes Ray to share out GPUs.
    if work and (
        workers
        or cluster_address()
        or work >= _RAY_FROM_BYTES
        or (_uses_gpu(chunks[0]) and shutil.which("nvidia-smi"))
    ):
        return _on_ray(chunks, workers)
    return _on_this_machine(chunks)


def _uses_gpu(chunk: Chunk) -> bool:
    return any(feature.uses_gpu for feature in chunk.features.values())


def _on_this_machine(chunks: list[Chunk]) -> Iterator[Chunk]:
    pool = ThreadPoolExecutor(core_count())
    try:
        futures = {pool.submit(build_safely, chunk): chunk for chunk in chunks}
        for future in as_completed(futures):
            future.result()
            yield futures[future]
    finally:
        pool.shutdown(cancel_futures=True)


def _on_ray(chunks: list[Chunk], workers: int | None) -> Iterator[Chunk]:
    with ray_session():
        import ray.data

        logging.getLogger("ray.data").setLevel(logging.ERROR)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        # Workers write the shards themselves, under fixed names. Only plans and receipts travel.
        plans = [
            {"index": index, "chunk": pickle.dumps(chunk)} for index, chunk in enumerate(chunks)
        ]
        # A core idles for a tenth of a second between tasks, so each takes a few chunks.
        cores = workers or int(sum(node_resources("CPU")))
        tasks = min(len(plans), max(4 * cores, len(plans) // _CHUNKS_PER_TASK))
        on_gpu = _uses_gpu(chunks[0]) and any(node_resources("GPU"))
        receipts = ray.data.from_items(plans, override_num_blocks=tasks).map(
            _build,
            num_cpus=1,
            num_gpus=_GPU_SHARE if on_gpu else 0,
            compute=ray.data.TaskPoolStrategy(size=workers and min(workers, tasks)),
        )
        for receipt in receipts.iter_rows():
            if receipt["error"]:
                raise MmflowError(receipt["error"])
            yield chunks[receipt["index"]]


def _build(plan: dict[str, Any]) -> dict[str, Any]:
    try:
        build_safely(pickle.loads(plan["chunk"]))
    except (MmflowError, OSError) as error:
        return {"index": plan["index"], "error": str(error)}
    return {"index": plan["index"], "error": ""}
