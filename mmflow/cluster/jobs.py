"""The Ray Jobs API."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmflow.core.code import PACKAGE
from mmflow.core.errors import MmflowError
from mmflow.core.private_apis import quieten_ray_uploads

_STOP_SECONDS = 60  # for a stopped job to close its MLflow runs, before it is killed


class Jobs:
    """A client of the Ray Jobs API that reports failures as `MmflowError`.

    Args:
        address: The address of the head node's dashboard, such as http://HEAD:8265.
    """

    def __init__(self, address: str) -> None:
        self.address = address if "://" in address else f"http://{address}"
        if "@" in address or not self.address.startswith(("http://", "https://")):
            raise MmflowError(
                "--address is the head's dashboard, as in http://HEAD:8265, with no password. "
                "A token goes in RAY_AUTH_TOKEN."
            )
        os.environ["RAY_API_SERVER_ADDRESS"] = self.address  # or RAY_ADDRESS would win over it
        from ray.job_submission import JobSubmissionClient

        quieten_ray_uploads()
        with self._explaining():
            self._client = JobSubmissionClient(self.address)

    def submit(self, name: str, command: str, folder: Path, variables: dict[str, str]) -> None:
        """Start a job that runs with this copy of mmflow, and return without waiting for it.

        Args:
            name: The job's submission id.
            command: The shell command to run.
            folder: Uploaded to be the job's working folder.
            variables: Environment variables. Whoever can list jobs can read them.
        """
        environment = {
            "working_dir": str(folder),
            "py_modules": [str(PACKAGE)],
            "excludes": ["__pycache__"],
            "env_vars": variables | {"RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_SECONDS)},
        }
        with self._explaining():
            self._client.submit_job(entrypoint=command, submission_id=name, runtime_env=environment)

    def follow(self, name: str) -> str:
        """Print the job's log from start to end, and return its status, such as "SUCCEEDED"."""

        async def print_log() -> None:
            async for text in self._client.tail_job_logs(name):
                print(text, end="", file=sys.stderr, flush=True)

        with self._explaining():
            self._client.get_job_status(name)  # the stream would not say that there is no such job
            asyncio.run(print_log())
            info = self._client.get_job_info(name)
        if info.status == "FAILED" and info.driver_exit_code is None:
            raise MmflowError(f"Job {name} failed. Ray says: {info.message}")
        return info.status.value

    def stop(self, name: str) -> None:
        """Ask Ray to stop the job, without waiting for it to end."""
        with self._explaining():
            self._client.stop_job(name)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        import ray.exceptions

        try:
            yield
        except ray.exceptions.AuthenticationError:
            raise MmflowError(
                f"{self.address} refuses the token. Set RAY_AUTH_TOKEN to the cluster's."
            ) from None
        except Exception as error:
            raise MmflowError(
                f"The Ray at {self.address} failed: {error}\nCheck the job's name, and that the "
                "address is the head's dashboard, usually on port 8265. A job that has started "
                "goes on, and `mmflow submit --attach` follows it."
            ) from None
