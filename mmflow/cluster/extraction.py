"""Building chunks side by side: on Ray Data, or here when Ray would not repay its start."""

import logging
import pickle
import shutil
from collections import Counter
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path
from typing import Any

from mmflow.cluster.capacity import Patience, ResourceRequest, living_nodes, may_grow
from mmflow.cluster.reach import check_reach
from mmflow.cluster.session import cluster_address, in_background, ray_session
from mmflow.cluster.stored_chunks import ChunkOrder, restore_chunk, stored_chunks
from mmflow.core.console import console
from mmflow.core.errors import MmflowError
from mmflow.core.machine import core_count
from mmflow.core.storage import Storage, side_by_side
from mmflow.data.chunks import Chunk, libraries_of
from mmflow.data.example_table import as_path

_RAY_FROM_BYTES = 8 << 30  # of media to decode; about a minute of work for two cores
_CHUNKS_PER_TASK = 16
_GPU_FRACTION = 0.25  # it takes several decoders to feed one GPU
_PROBED_FILES = 20


def unbuilt(chunks: list[Chunk]) -> list[Chunk]:
    """Return the chunks that still have to be built.

    Chunks that shared storage has are first copied into the project's cache, and count as built.
    """
    built = side_by_side(Chunk.is_built, chunks)
    pending = [chunk for chunk, is_built in zip(chunks, built, strict=True) if not is_built]
    if storage := Storage.configured():
        side_by_side(lambda chunk: restore_chunk(storage, chunk), stored_chunks(storage, pending))
        return [chunk for chunk in pending if not chunk.is_built()]
    return pending


def build_chunks(chunks: list[Chunk], workers: int | None, project: Path) -> Iterator[Chunk]:
    """Build the chunks in parallel, and yield each one as it is finished.

    Ray is used if there is media to decode and `workers` is set, a cluster is configured, the work
    is large or a GPU will be used. Otherwise the chunks are built from threads on this machine.

    Args:
        chunks: Chunks of one dataset.
        workers: The most Ray tasks that run at once, or None for no limit.
        project: The project's folder. Other nodes need not have it if there is shared storage.
    """
    work = sum(chunk.work[chunk.undecoded()].sum() for chunk in chunks)
    # It takes Ray to share out GPUs.
    if work and (
        workers
        or cluster_address()
        or work >= _RAY_FROM_BYTES
        or (_uses_gpu(chunks[0]) and shutil.which("nvidia-smi"))
    ):
        return _on_ray(chunks, workers, project)
    return _on_this_machine(chunks)


def _uses_gpu(chunk: Chunk) -> bool:
    return any(feature.uses_gpu for feature in chunk.features.values())


def _on_this_machine(chunks: list[Chunk]) -> Iterator[Chunk]:
    pool, storage = ThreadPoolExecutor(core_count()), Storage.configured()
    try:
        futures = {pool.submit(ChunkOrder(chunk, storage).build): chunk for chunk in chunks}
        for future in as_completed(futures):
            future.result()
            yield futures[future]
    finally:
        pool.shutdown(cancel_futures=True)


def _on_ray(chunks: list[Chunk], workers: int | None, project: Path) -> Iterator[Chunk]:
    with ray_session(), ThreadPoolExecutor(8) as fetcher:
        nodes, patience = living_nodes(), Patience()
        need = ResourceRequest.of(
            nodes, 1, "auto" if _uses_gpu(chunks[0]) else "cpu", _GPU_FRACTION
        )
        need.refuse_if_impossible(nodes)
        orders = _orders(chunks, project)
        # A core idles for a tenth of a second between tasks, so each takes a few chunks. A cluster
        # that can grow does so for tasks that wait.
        cores = workers or (len(orders) if may_grow(nodes) else need.places(nodes))
        tasks = min(len(orders), max(4 * cores, len(orders) // _CHUNKS_PER_TASK))
        builders: Counter[str] = Counter()
        fetches = []
        with closing(_receipts(orders, tasks, workers, need, patience)) as receipts:
            for receipt in receipts:
                if receipt["error"]:
                    raise MmflowError(receipt["error"])
                builders[receipt["node"]] += 1
                order = orders[receipt["index"]]
                if order.away and order.storage:
                    fetches.append(fetcher.submit(restore_chunk, order.storage, order.chunk))
                yield order.chunk
        if not all(fetch.result() for fetch in fetches):
            raise MmflowError("Shards went missing from MMFLOW_STORAGE while in use. Run again.")
        if cluster_address():
            names = {node.id: node.name for node in nodes + living_nodes()}
            per_node = (f"{count} on {names.get(id, id)}" for id, count in builders.most_common(8))
            more = ", …" if len(builders) > 8 else ""
            console.print(f"Chunks extracted: {', '.join(per_node)}{more}")


def _orders(chunks: list[Chunk], project: Path) -> list[ChunkOrder]:
    """Check that the nodes can reach a sample of the files, and make an order for each chunk."""
    storage, features = Storage.configured(), chunks[0].features
    sample = chunks[:: 1 + len(chunks) // _PROBED_FILES]
    paths = [as_path(min(files)) for chunk in sample if (files := chunk.files())]
    paths += [file for feature in features.values() for file in feature.files() if not storage]
    paths = [path for path in paths if not (storage and path.is_relative_to(project))]
    check_reach(storage, chunks[0].record.parents[2], paths, libraries_of(features))
    if storage and cluster_address():
        return ChunkOrder.for_cluster(chunks, storage, project)
    return [ChunkOrder(chunk, storage) for chunk in chunks]


def _receipts(
    orders: list[ChunkOrder],
    tasks: int,
    workers: int | None,
    need: ResourceRequest,
    patience: Patience,
) -> Generator[dict[str, Any], None, None]:
    """Run the orders on Ray Data, and yield a receipt for each: its index, node and error.

    Workers write the shards themselves, under fixed names, so only orders and receipts travel.
    Close the generator inside the `ray_session`: until then, Ray Data's threads go on using Ray.
    """
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    rows = [{"index": index, "order": pickle.dumps(order)} for index, order in enumerate(orders)]
    receipts = ray.data.from_items(rows, override_num_blocks=tasks).map(
        _build,
        num_cpus=1,
        num_gpus=need.gpus,
        compute=ray.data.TaskPoolStrategy(size=workers and min(workers, tasks)),
    )
    stream = iter(receipts.iter_rows())
    while True:
        future = in_background(lambda: next(stream, None))
        while not patience.wait([future], [need]):
            pass
        if (receipt := future.result()) is None:
            return
        try:
            yield receipt
        except GeneratorExit:  # only here is no other thread reading the stream
            stream.close()
            raise


def _build(row: dict[str, Any]) -> dict[str, Any]:
    import ray

    receipt = {"index": row["index"], "node": ray.get_runtime_context().get_node_id(), "error": ""}
    try:
        pickle.loads(row["order"]).build()
    except (MmflowError, OSError) as error:
        where = f"On node {ray.util.get_node_ip_address()}: " if cluster_address() else ""
        receipt["error"] = f"{where}{error}"
    return receipt
