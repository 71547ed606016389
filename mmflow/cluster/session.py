"""Joining the Ray at RAY_ADDRESS, or starting one that nothing outside this machine can reach."""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from mmflow.core.errors import MmflowError
from mmflow.core.machine import core_count

# Ray reads these when it is imported.
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would ship the whole working folder
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_COLLECTIVE_TIMEOUT_S": "1800",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # a task that asked for no GPU sees none
}
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_CLOSED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means 127.0.0.1 only
    "RAY_AUTH_MODE": "token",  # against other users of the same machine
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}


def cluster_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    return address if address not in ("", "local") else None


@contextmanager
def ray_session() -> Iterator[None]:
    address = cluster_address()
    os.environ.update(_QUIET | dict(os.environ))
    if not address:
        if "ray" in sys.modules and os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0":
            raise MmflowError(
                "Ray was imported before mmflow could confine it to this machine. "
                "Take `import ray` out of your own model and reader files."
            )
        os.environ.update(_CLOSED)
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address:
        try:
            ray.init(address, **quiet)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise MmflowError(
                f"Cannot join the Ray at RAY_ADDRESS={address}: {error}\n"
                "Give the head's HOST:PORT, or unset RAY_ADDRESS to work on this machine."
            ) from None
    else:
        # Even with the dashboard and usage statistics off, Ray's API server asks cloud metadata
        # addresses where it runs. Nothing here needs that process, so it is never started.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(
                "local",
                num_cpus=core_count(),
                object_store_memory=512 << 20,  # only plans pass through it, never features
                include_dashboard=False,
                **quiet,
            )
    try:
        yield
    finally:
        ray.shutdown()


def node_resources(name: str) -> list[float]:
    """How much of a resource, such as CPU, each living node has."""
    import ray

    return [node["Resources"].get(name, 0) for node in ray.nodes() if node["Alive"]]
