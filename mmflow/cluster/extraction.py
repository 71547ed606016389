"""Building chunks side by side: on Ray Data, or here when Ray would not repay its start."""

import logging
import pickle
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from mmflow.cluster.session import cluster_address, ray_session
from mmflow.core.errors import MmflowError
from mmflow.core.machine import core_count
from mmflow.data.chunks import Chunk
from mmflow.data.isolation import build_safely

_RAY_FROM_BYTES = 8 << 30  # of media to decode; about a minute of work for two cores


def build_chunks(chunks: list[Chunk], workers: int | None) -> Iterator[Chunk]:
    """Yields each chunk as it is finished."""
    size = sum(item.size for chunk in chunks for item in chunk.undecoded())
    if size and (workers or cluster_address() or size >= _RAY_FROM_BYTES):
        return _on_ray(chunks, workers)
    return _on_this_machine(chunks)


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
        receipts = ray.data.from_items(plans, override_num_blocks=len(plans)).map(
            _build, compute=ray.data.TaskPoolStrategy(size=workers and min(workers, len(plans)))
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
