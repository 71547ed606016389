"""What work needs, what the nodes have, and how long to wait for more of them."""

import os
import time
from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from typing import Any, Self

from mmflow.core.console import console
from mmflow.core.errors import MmflowError

_WAIT_MINUTES = 20
_LOOK_SECONDS = 2


@dataclass(frozen=True)
class Node:
    """One machine of a cluster."""

    cores: float
    gpus: float
    name: str = ""
    id: str = ""
    managed: bool = False  # by KubeRay or the cluster launcher, which can add more like it


def living_nodes() -> list[Node]:
    """Return the nodes of the Ray that this process has joined."""
    import ray

    return [
        Node(
            node["Resources"].get("CPU", 0),
            node["Resources"].get("GPU", 0),
            f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})",
            node["NodeID"],
            "ray.io/node-group" in node["Labels"],
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def may_grow(nodes: list[Node]) -> bool:
    """Return whether the cluster can add nodes by itself."""
    return any(node.managed for node in nodes)


@dataclass(frozen=True)
class ResourceRequest:
    """Of one job: so many workers, each with these cores and this fraction of a GPU."""

    workers: int = 1
    gpus: float = 0
    cores: int = 1

    @classmethod
    def of(cls, nodes: list[Node], workers: int | None, device: str, gpu_share: float) -> Self:
        """Return what a fit with these `train` settings asks of these nodes."""
        on_gpu = device == "cuda" or (device == "auto" and any(node.gpus for node in nodes))
        return cls(workers or 1, gpu_share if on_gpu else 0)

    def places(self, nodes: list[Node]) -> int:
        """How many such workers the nodes hold at once."""
        return sum(
            int(min(node.cores / self.cores, node.gpus / self.gpus + 1e-6))
            if self.gpus
            else int(node.cores / self.cores)
            for node in nodes
        )

    def widened(self, nodes: list[Node], wanted: int, most: int | None = None) -> Self:
        """With the most cores that still let as many of `wanted` workers run side by side."""
        least = max(1, min(wanted, self.places(nodes)))
        sizes = range(most or int(max(node.cores for node in nodes)), 1, -1)
        wider = (replace(self, cores=size) for size in sizes)
        return next((need for need in wider if need.places(nodes) >= least), self)

    def shortfall(self, nodes: list[Node]) -> str | None:
        """Return why the nodes cannot run the job, or None if they can."""
        if self.places(nodes) >= self.workers:
            return None
        cores, gpus = sum(node.cores for node in nodes), sum(node.gpus for node in nodes)
        if self.gpus and not gpus:
            return "`device: cuda` is set, and there is no GPU. Set `device: auto`"
        have = f"{gpus:g} GPUs and {cores:g} cores" if self.gpus else f"{cores:g} cores"
        if self.workers == 1:
            return f"A job needs {self.cores} cores on one node, and there are {have}. Add a node"
        return f"`train.workers` is {self.workers}, and there are {have} to run them on. Lower it"

    def refuse_if_impossible(self, nodes: list[Node]) -> None:
        """Ray would wait for ever."""
        if not may_grow(nodes) and (shortfall := self.shortfall(nodes)):
            raise MmflowError(f"{shortfall}, or use a larger cluster.")


class Patience:
    """Waits for work while the cluster can run it, and for a limited time while it cannot."""

    def __init__(self) -> None:
        try:
            self._minutes = float(os.environ.get("MMFLOW_WAIT_MINUTES") or _WAIT_MINUTES)
        except ValueError:
            raise MmflowError("MMFLOW_WAIT_MINUTES is no number. Set it as in 20.") from None
        self._since: float | None = None

    def wait(
        self, futures: Collection[Future[Any]], needs: Collection[ResourceRequest]
    ) -> set[Future[Any]]:
        """The futures that are done, of which there may be none after a moment."""
        if done := wait(futures, _LOOK_SECONDS, FIRST_COMPLETED).done:
            return done
        nodes = living_nodes()
        if not all(shortfalls := [need.shortfall(nodes) for need in needs]):
            self._since = None
        elif self._since is None:
            self._since = time.monotonic()
            console.print(f"Waiting up to {self._minutes:g} minutes for more nodes to join.")
        elif time.monotonic() - self._since > 60 * self._minutes:
            raise MmflowError(
                f"Too few nodes joined in {self._minutes:g} minutes. {shortfalls[0]}, or raise "
                "MMFLOW_WAIT_MINUTES. Finished work and checkpoints are kept."
            )
        return done
