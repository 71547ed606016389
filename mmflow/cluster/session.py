"""Joining the Ray at RAY_ADDRESS, or starting one that nothing outside this machine can reach."""

import json
import logging
import os
import secrets
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from mmflow.core.code import PACKAGE
from mmflow.core.errors import MmflowError
from mmflow.core.machine import core_count
from mmflow.core.private_apis import RAY_DATA_THREADS, ray_without_servers

_BACKGROUND = "waiting for Ray"
_LONGEST_TMPDIR = 32  # bytes; Ray's sockets lie below it, and their paths can have only 103

# Ray reads these when it is imported.
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would ship the whole working folder
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_COLLECTIVE_TIMEOUT_S": "1800",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a fit resumes from its checkpoint in any case
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # a task that asked for no GPU sees none
}
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_CLOSED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means 127.0.0.1 only
    "RAY_AUTH_MODE": "token",  # against other users of the same machine
    # Or Ray Train would ask the last cluster from `ray start` about this one's processes.
    "RAY_API_SERVER_ADDRESS": "no-api-server://here",  # a scheme that Ray refuses
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}


def cluster_address() -> str | None:
    """Return RAY_ADDRESS, or None if it is unset, empty or "local"."""
    address = os.environ.get("RAY_ADDRESS")
    return address if address not in ("", "local") else None


@contextmanager
def ray_session() -> Iterator[None]:
    """Connect to Ray for the length of the block.

    It joins the cluster at RAY_ADDRESS if there is one. Otherwise it starts a private Ray, which
    listens only on the loopback interface and requires a token.
    """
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
        folder = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR", "")
        if len(os.fsencode(folder)) > _LONGEST_TMPDIR:
            os.environ["RAY_TMPDIR"] = "/tmp"
    import ray

    ray.shutdown()  # that of an earlier session that was interrupted
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address:
        try:
            ray.init(address, runtime_env=_runtime_environment(), **quiet)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise MmflowError(
                f"Cannot join the Ray at RAY_ADDRESS={address}: {error}\n"
                "On one of its nodes, give the head's HOST:PORT and its RAY_AUTH_TOKEN. From "
                "elsewhere, use `mmflow submit`. To work on this machine, unset RAY_ADDRESS."
            ) from None
    else:
        with ray_without_servers():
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
        # Under a thread that is still using it, Ray would crash. It also shuts down at exit.
        if not any(thread.name == _BACKGROUND for thread in threading.enumerate()):
            for thread in threading.enumerate():
                if thread.name in RAY_DATA_THREADS:
                    thread.join(timeout=30)
            ray.shutdown()


def _runtime_environment() -> dict[str, Any]:
    """Return a runtime environment in which workers run the driver's own copy of mmflow.

    Results are cached under a hash of that code. A submitted job has shipped it already.
    """
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env", {})
    if job.get("py_modules"):
        return {}
    return {"py_modules": [str(PACKAGE)], "excludes": ["__pycache__"]}


def in_background[Result](call: Callable[[], Result]) -> Future[Result]:
    """Run `call` in a daemon thread, which Ctrl-C need not wait for, and return its future."""
    future: Future[Result] = Future()

    def run() -> None:
        outcome: Any
        settle: Callable[[Any], None]
        try:
            settle, outcome = future.set_result, call()
        except BaseException as error:
            settle, outcome = future.set_exception, error
        threading.current_thread().name = "done"  # before anyone can act on the outcome
        settle(outcome)

    threading.Thread(target=run, name=_BACKGROUND, daemon=True).start()
    return future
