"""Real services in a network namespace that leads nowhere: Ray nodes, MLflow and S3.

Each Ray node has its own address, working folder, cache and process table, and cannot see the
folder that holds the projects.
"""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress

import pytest
from helpers import environment, run, wait_until

HEAD = "192.0.2.1"
DASHBOARD = f"http://{HEAD}:8265"
MLFLOW = "http://127.0.0.1:5000"
SECRET = "secret-" + secrets.token_hex(8)
KEYS = {
    "AWS_ACCESS_KEY_ID": "key-" + secrets.token_hex(8),
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_UPLOAD = """
import sys, pyarrow.fs as fs
s3 = fs.S3FileSystem(endpoint_override=sys.argv[1], region="us-east-1", allow_bucket_creation=True)
s3.create_dir(sys.argv[3])
fs.copy_files(sys.argv[2], sys.argv[3], destination_filesystem=s3, use_threads=False)
"""


class Network:
    def __init__(self, folder):
        unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "true"]
        if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.call(unshare):
            pytest.skip("needs iproute2 and permission to make namespaces")
        self.folder, self.projects, self.shared = folder, folder / "projects", folder / "shared"
        self.projects.mkdir()
        self.shared.mkdir()
        self.token = secrets.token_hex(16)
        self.variables = KEYS | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_USAGE_STATS_ENABLED": "0",
            # An embedded Ray in the tests' own process leaves these two set.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_API_SERVER_ADDRESS": "",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        self.processes = {}
        self._ray_folder = tempfile.mkdtemp(prefix="ray")  # short, as it holds sockets
        addresses = "; ".join(f"ip address add 192.0.2.{n}/32 dev lo" for n in range(1, 9))
        script = f"set -e; ip link set lo up; {addresses}; echo; exec sleep infinity"
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", script], stdout=subprocess.PIPE
        )
        assert self._holder.stdout.readline()
        self.enter = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]

    def close(self):
        for name in list(self.processes):
            self.kill(name)
        self._holder.kill()
        self._holder.wait(60)
        shutil.rmtree(self._ray_folder, ignore_errors=True)

    def run(self, folder, *command, **options):
        return run(folder, *self.enter, *command, **self.variables | options)

    def start(self, name, *command, folder=None, **variables):
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                [*self.enter, *map(str, command)],
                cwd=folder or self.folder,
                env=environment(**self.variables | variables),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.processes[name]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def wait_for(self, name, text):
        def said():
            ended = self.processes[name].poll() is not None
            assert text in self.log(name) or not ended, self.log(name)
            return text in self.log(name)

        wait_until(said)

    def kill(self, name):
        process = self.processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait(60)

    def _start_apart(self, name, *command, **variables):
        """Killing it kills all that it has started, as when a machine is switched off."""
        (home := self.folder / name).mkdir(exist_ok=True)
        apart = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]
        hide = f'mount -t tmpfs none "$0" && mount -t tmpfs none {self._ray_folder} && exec "$@"'
        variables |= {"XDG_CACHE_HOME": home / "cache", "NODE": name}
        self.start(name, *apart, hide, self.projects, *command, folder=home, **variables)

    def start_s3(self):
        self.start("s3", "moto_server", "-H", "127.0.0.1", "-p", "9000")

    def upload(self, folder, place):
        self.wait_for("s3", "Running on")
        self.run(self.folder, "python", "-c", _UPLOAD, KEYS["AWS_ENDPOINT_URL"], folder, place)

    def start_mlflow(self):
        store = ["--backend-store-uri", f"sqlite:///{self.folder}/mlflow.db"]
        server = ["mlflow", "server", "--workers", "1", *store]
        self._start_apart("mlflow", *server, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")

    def start_head(self, **variables):
        # Drivers run on the head, so they share its process table.
        options = ["--head", "--num-cpus=0", f"--dashboard-host={HEAD}"]
        options += [f"--temp-dir={self._ray_folder}"]
        (home := self.folder / "head").mkdir()
        variables |= {"XDG_CACHE_HOME": home / "cache", "RAY_health_check_period_ms": 500}
        hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']
        command = [*hidden, self.projects, *self._ray(1, *options)]
        self.start("head", *command, folder=home, **variables)
        self.wait_for("head", "Ray runtime started")

    def start_node(self, number, *options, **variables):
        command = self._ray(number, f"--address={HEAD}:6379", "--num-cpus=1", *options)
        self._start_apart(f"node{number}", *command, **variables)

    def _ray(self, number, *options):
        ports = 10_000 + 1_000 * number
        return [
            *["ray", "start", "--block", f"--node-ip-address=192.0.2.{number}", *options],
            *[f"--object-store-memory={100 << 20}", f"--dashboard-agent-listen-port={ports - 1}"],
            *[f"--min-worker-port={ports}", f"--max-worker-port={ports + 900}"],
        ]
