"""Every use of another library's private names. pyproject.toml bounds those libraries' versions."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Ray Data's threads, which it never joins.
RAY_DATA_THREADS = ("iter_threaded", "Prefetcher")


@contextmanager
def ray_without_servers() -> Iterator[None]:
    """Within the block, `ray.init` starts no API server and its agent serves no metrics.

    Even with the dashboard and usage statistics off, that server asks cloud metadata addresses
    where it runs, and Ray has no option against it.
    """
    from unittest import mock

    with (
        mock.patch("ray._private.node.Node.start_api_server"),
        mock.patch("ray._private.utils.get_dashboard_dependency_error"),
    ):
        yield


def quieten_ray_uploads() -> None:
    """Stop Ray's job client from logging each package that it uploads."""
    for name in "ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging":
        logging.getLogger(name).setLevel(logging.ERROR)


def ray_train_cause(failure: BaseException) -> BaseException:
    """Return the exception that a worker raised, from the wrapper in which Ray Train reports it."""
    return getattr(failure, "_base_exc", failure)


def waveform_output_lengths(network: Any, lengths: Any) -> Any:
    """Return how many outputs a transformers model of waveforms gives for so many samples."""
    return network._get_feat_extract_output_lengths(lengths)
