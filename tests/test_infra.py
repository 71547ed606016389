"""The deployment files: valid by their own tools, and closed by default. Nothing is started."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from ruamel.yaml import YAML

ROOT = Path(__file__).parents[1]
INFRA = ROOT / "infra"
SECRETS = sorted(set(re.findall(r"\$\{(\w+):\?", (INFRA / "compose.yaml").read_text())))


def load(name):
    return YAML(typ="safe").load(INFRA / name)


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


@pytest.fixture
def compose_config(tmp_path):
    plugin = shutil.which("docker") and not run("docker", "compose", "version").returncode
    command = ["docker", "compose"] if plugin else [tool("docker-compose")]
    outside = {name: value for name, value in os.environ.items() if name not in SECRETS}

    def config(names):
        (file := tmp_path / "env").write_text("".join(f"{name}=secret\n" for name in names))
        options = "--file", INFRA / "compose.yaml", "--env-file", file
        return run(*command, *options, "config", "--format=json", env=outside)

    return config


@pytest.mark.parametrize(
    ("linter", "file"), [("shellcheck", "slurm.sh"), ("hadolint", "Dockerfile")]
)
def test_linters_pass(linter, file):
    done = run(tool(linter), INFRA / file)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_image_gets_every_file_that_the_wheel_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    admitted = {rule[1:] for rule in rules if rule.startswith("!")}
    assert "*" in rules
    assert admitted >= {*wheel["packages"], *wheel["force-include"], project["project"]["readme"]}


def test_compose_is_valid_and_keeps_secrets_off_command_lines(compose_config):
    done = compose_config(SECRETS)
    assert done.returncode == 0, done.stderr
    for service in json.loads(done.stdout)["services"].values():
        assert "secret" not in str(service.get("command"))


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_refuses_to_start_without_a_secret(compose_config, missing):
    done = compose_config(set(SECRETS) - {missing})
    assert done.returncode != 0
    assert missing in done.stderr


def test_compose_publishes_only_guarded_ports_on_loopback():
    services = load("compose.yaml")["services"]
    ports = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert ports.keys() == {"head", "mlflow", "s3"}
    assert all(port.startswith("127.0.0.1:") for own in ports.values() for port in own)
    assert services["head"]["environment"]["RAY_AUTH_MODE"] == "token"
    assert "--app-name=basic-auth" in services["mlflow"]["command"]
    assert "AWS_SECRET_ACCESS_KEY" in services["s3"]["environment"]


def test_the_readme_makes_every_secret_once_and_privately(tmp_path):
    tool("openssl")
    lines = (INFRA / "README.md").read_text().splitlines()
    (line,) = (line for line in lines if line.endswith("> infra/.env)"))
    (file := tmp_path / "infra" / ".env").parent.mkdir()
    assert run("sh", "-c", line, cwd=tmp_path).returncode == 0
    values = dict(entry.split("=") for entry in file.read_text().split())
    assert sorted(values) == SECRETS
    assert len(set(values.values())) == len(SECRETS)
    assert file.stat().st_mode & 0o077 == 0
    assert run("sh", "-c", line, cwd=tmp_path).returncode != 0


def test_kuberay_has_a_token_the_pinned_ray_and_no_idle_gpus():
    spec = load("kuberay.yaml")["spec"]
    assert spec["authOptions"]["mode"] == "token"
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert f"ray=={spec['rayVersion']}" in (ROOT / "requirements.txt").read_text().split()
    (gpu,) = (group for group in spec["workerGroupSpecs"] if group["groupName"] == "gpu")
    assert gpu["minReplicas"] == gpu["replicas"] == 0 < gpu["maxReplicas"]


def test_kuberay_pods_fit_the_kubernetes_schema():
    schemas = pytest.importorskip("kubernetes_validate", reason="needs kubernetes-validate")
    spec = load("kuberay.yaml")["spec"]
    for group in spec["headGroupSpec"], *spec["workerGroupSpecs"]:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}} | group["template"]
        schemas.validate(pod, "1.34", strict=True)


def test_the_launcher_file_fits_rays_schema_and_opens_no_port():
    config = load("ray-cluster.yaml")
    assert config["auth_mode"] == "token"
    assert "security_group" not in config["provider"]
    for node in config["available_node_types"].values():
        assert "IamInstanceProfile" in node["node_config"]
    # In a process of its own, because mmflow must be the first to import Ray in this one.
    script = (
        "import json, sys; from ray.autoscaler._private import util;"
        "util.validate_config(util.prepare_config(json.load(sys.stdin)))"
    )
    done = run(sys.executable, "-c", script, input=json.dumps(config))
    assert done.returncode == 0, done.stderr


def test_the_slurm_script_refuses_to_run_outside_a_job():
    outside = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    done = run(tool("bash"), INFRA / "slurm.sh", env=outside)
    assert done.returncode != 0
    assert "sbatch" in done.stderr
