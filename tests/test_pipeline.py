"""The whole product, through its commands, with real DVC, Ray and MLflow."""

import ipaddress
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys

import pytest
from documents import blocks, commands
from helpers import (
    CHECKOUT,
    TINY_CTC,
    USERS_CACHE,
    edit,
    environment,
    make_project,
    mlflow_runs,
    run,
    wait_until,
    with_train,
)
from typer.testing import CliRunner

from mmflow.cli import app
from mmflow.core.files import read_json, read_jsonl
from mmflow.core.ledger import list_files

pytestmark = pytest.mark.pipeline

# A network of its own, with an outward address for Ray to be tempted by, that leads nowhere.
ISOLATED = [
    *["unshare", "--net", "--map-root-user", "sh", "-c"],
    "ip link set lo up && ip link add out type veth peer name far && ip link set far up && "
    "ip address add 192.0.2.1/24 dev out && ip link set out up && "
    'ip route add default dev out && exec "$@"',
    "isolated",
]


def stages_run(output):
    return set(re.findall(r"Running stage '(.*)'", output)) - {"fingerprint"}


def new_venv(folder, *requirements):
    """An ordinary virtual environment. Returns the folder that its packages lie in."""
    run(folder, "uv", "venv", "--python", sys.executable, "venv")
    pins = ["--constraints", CHECKOUT / "requirements.txt"]
    # The tests have a cache folder of their own, and uv's holds what `make install` downloaded.
    install = ["uv", "pip", "install", "--python", "venv", *pins, *requirements]
    run(folder, *install, XDG_CACHE_HOME=USERS_CACHE, UV_COMPILE_BYTECODE=0)
    return next(folder.glob("venv/lib/*/site-packages"))


def active(packages):
    """The variables of a shell in which that environment is the active one."""
    return {"PATH": f"{packages.parents[2] / 'bin'}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The packages of a new environment, with mmflow's wheel and only what that depends on."""
    folder = tmp_path_factory.mktemp("wheel")
    run(CHECKOUT, "uv", "build", "--wheel", "--out-dir", folder, XDG_CACHE_HOME=USERS_CACHE)
    yield new_venv(folder, next(folder.glob("*.whl")))
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def demo(tmp_path_factory, installed):
    """The demo, made by the wheel's `mmflow init` and run once; under strace where that works.

    One dataset goes through Ray Data, as a large one would.
    """
    parent = tmp_path_factory.mktemp("projects")
    run(parent, "mmflow", "init", "my démo", **active(installed))
    edit(parent / "my démo/params.yaml", "corpus: sphinx", "corpus: sphinx\n    workers: 2")
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    traced = [*ISOLATED, "strace", "-f", "--seccomp-bpf", "-e", calls, "-s", "0"]
    traced += ["-o", parent / "trace"]
    if not shutil.which("unshare") or subprocess.run([*traced, "true"]).returncode:
        traced = []
    output = run(parent / "my démo", *traced, "dvc", "repro", **active(installed))
    (parent / "output").write_text(output)
    return parent / "my démo"


def test_an_installed_mmflow_takes_no_library_for_its_own_code(installed, tmp_path, speech_params):
    run(tmp_path, "mmflow", "init", ".", **active(installed))
    (tmp_path / "helper.py").write_text("import numpy, PIL\n")
    (tmp_path / "mine.py").write_text(
        "import helper\nfrom mmflow.tasks.speech.baseline import MostFrequent\n"
    )
    make_project(tmp_path, speech_params(mine={"model": "mine.py:MostFrequent"}))
    run(tmp_path, "dvc", "repro", **active(installed))
    code = tmp_path / "results/e/mine/code"
    assert sorted(file.name for file in code.rglob("*")) == ["helper.py", "mine.py"]
    script = (
        "from mmflow.core.code import *; print(*source_files('mmflow.cli').values(), sep='\\n')"
    )
    hashed = run(tmp_path, "python", "-c", script, **active(installed)).splitlines()
    assert len(hashed) > 50
    assert all(file.startswith(f"{installed}/mmflow/") for file in hashed)
    version = next(installed.glob("mmflow-*.dist-info")).stem.replace("-", " ")
    assert run(tmp_path, "mmflow", "--version", **active(installed)) == f"{version}\n"


def test_a_git_url_installs_what_the_wheel_does(installed, tmp_path):
    listed = run(CHECKOUT, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in listed.split("\0"):
        if (CHECKOUT / name).is_file() and not name.startswith("tests/"):
            (tmp_path / "repository" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, tmp_path / "repository" / name)
    commit = "git init && git add . && git -c user.name=t -c user.email=t@localhost commit -m all"
    run(tmp_path / "repository", "sh", "-c", commit)
    from_git = new_venv(tmp_path, "--no-deps", f"git+{(tmp_path / 'repository').as_uri()}")

    def files(packages):
        own = list_files(packages / "mmflow")
        return {name: content for name, content in own.items() if "__pycache__" not in name}

    assert files(from_git) == files(installed)


def test_a_whole_run_stays_on_loopback(demo):
    if not (trace := demo.parent / "trace").exists():
        pytest.skip("needs strace, iproute2 and permission to make a network namespace")
    addresses = re.findall(r'(\w+)\(.*(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text())
    assert {"bind", "connect"} <= {call for call, _ in addresses}
    for call, text in set(addresses):
        address = ipaddress.ip_address(text)
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, (call, text)


def test_the_terminal_is_calm_and_ends_with_the_results(demo):
    output = (demo.parent / "output").read_text()
    assert not re.search(r"Warning|WARNING|INFO|pid=|raylet|\x1b", output)
    ending = output.partition("mmflow report")[2]
    assert re.search(r"speech: WER\s+ctc +\d.*% most_frequent", ending)
    assert "Open results/report.html" in ending


def browse(demo, *arguments):
    closed = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "closed"]
    if not all(map(shutil.which, ["chromium", "unshare"])) or subprocess.call([*closed, "true"]):
        pytest.skip("needs chromium, iproute2 and permission to make a network namespace")
    output = run(demo, *closed, sys.executable, CHECKOUT / "tests/browse.py", *arguments)
    return json.loads(output.splitlines()[-1])


def test_the_report_in_a_browser(demo):
    found = browse(demo, "report", "results/report.html")
    assert found["too_wide"] == []
    assert len(found["images"]) > 20
    assert all(found["images"])
    assert {kind for kind, *_ in found["played"]} == {"audio", "video"}
    assert all(seconds > 1 and width != 0 for _, seconds, width in found["played"])
    assert f"{read_json(demo / 'metrics/speech.json')['ctc']['wer']:.1%}" in found["overview"]


def test_mlflows_comparison_in_a_browser(demo):
    link = re.search(r"shapes: (http\S+)", (demo.parent / "output").read_text())[1]
    text = browse(demo, "comparison", link)["text"]
    assert re.search(r"Comparing \d+ Runs", text)
    for label, scores in read_json(demo / "metrics/shapes.json").items():
        assert label in text
        assert f"{round(scores['accuracy'], 3):g}" in text


def test_the_manuals_examples_on_the_demo(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results").symlink_to(demo / "results")
    (tmp_path / "pictures").mkdir()
    samples = dict.fromkeys(["a.wav", "b.mp3"], "speech/wav/*/*.wav")
    samples |= dict.fromkeys(["star.png", "pictures/*.png"], "shapes/images/*")
    for name, pattern in (samples | {"duet.mp4": "instruments/duets/*.mp4"}).items():
        shutil.copy(min(demo.glob(f"data/generated/{pattern}")), name)
    shown = [own for own in commands() if len(own) > 1 and (demo / own[1] / "model.json").exists()]
    assert len(shown) >= 3
    for arguments in shown:
        assert json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    exec(blocks("python", "commands.md")[0], {})


def test_the_demo_aligns_by_what_it_sees(demo):
    scores = read_json(demo / "metrics/action.json")
    tcc, *baselines = (own["warped_phase_accuracy"] for own in scores.values())
    assert tcc > max(baselines) + 0.05


def test_the_demo_learns_and_is_tracked(demo):
    metrics = read_json(demo / "metrics/speech.json")
    assert metrics["ctc"]["wer"] < 0.1 < 0.8 < metrics["most_frequent"]["wer"]
    assert "ctc.wer" in run(demo, "dvc", "metrics", "show")
    client, runs = mlflow_runs(demo, "speech")
    (ctc,) = (run for run in runs if run.info.run_name == "ctc")
    assert ctc.info.status == "FINISHED"
    assert ctc.data.params["train.lr"] == "0.003"
    assert ctc.data.metrics["wer"] == metrics["ctc"]["wer"]
    assert (
        ctc.data.tags["mlflow.source.git.commit"] == run(demo, "git", "rev-parse", "HEAD").strip()
    )
    assert (
        ctc.data.tags["data_hash"] == read_json(demo / "data/shards/speech/manifest.json")["hash"]
    )
    assert {file.path for file in client.list_artifacts(ctc.info.run_id)} >= {
        "curves.png",
        "speakers.png",
        "model.json",
    }
    curve = client.get_metric_history(ctc.info.run_id, "validation_wer")
    assert len(curve) == 25
    assert len({point.timestamp for point in curve}) > 1, "the curve was not sent live"


def test_the_demo_separates_sounds(demo):
    scores = read_json(demo / "metrics/instruments.json")
    assert scores["sound_of_pixels"]["nsdr"] - 2 > scores["nmf"]["nsdr"] > 5


def test_the_demos_attention_model_owes_its_lead_to_the_images(demo):
    scores = read_json(demo / "metrics/scenes.json")
    bias = scores["question_only"]["accuracy"]
    assert scores["ns_vqa"]["accuracy"] > 0.9
    assert scores["bottom_up_top_down"]["accuracy"] > bias + 0.15
    output = run(demo, sys.executable, CHECKOUT / "benchmarks/shuffled_images.py", ".", "scenes")
    assert float(re.search(r"bottom_up.* shuffled (.*)%", output)[1]) / 100 < bias + 0.03


def test_dvcs_own_commands_work(demo, installed, tmp_path):
    assert read_json(demo / "metrics/shapes.json")["linear"]["accuracy"] > 0.7
    run(demo, "dvc", "plots", "show", "--out", tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert "knn-confusion.png" in page
    assert '"model": "linear_both"' in page
    shutil.copytree(demo, project := tmp_path / "copy")
    # The manual's way to change a setting must work for one that params.yaml leaves out too.
    (prefix,) = re.findall(
        r"dvc exp run -S (\W*)experiments", (CHECKOUT / "docs/commands.md").read_text()
    )
    keys = "l2=50", "max_iterations=500"
    changes = [f"-S{prefix}experiments.shapes.models.linear_both.{key}" for key in keys]
    output = run(project, "dvc", "exp", "run", "--temp", *changes, **active(installed))
    # DVC restores no output that persists, so the other experiments are gathered from their fits.
    assert {stage.partition("@")[0] for stage in stages_run(output)} == {"train", "report"}
    assert re.findall(r"[1-9]\d* fits? to run.*reused", output) == ["4 fits to run, 24 reused"]
    assert "50.0" in [run.data.params.get("l2") for run in mlflow_runs(project, "shapes")[1]]


def test_a_shard_takes_disk_space_once(demo):
    shard = demo / "data/shards/speech/00000.arrow"
    same_size = [
        f for f in demo.rglob("*") if f.is_file() and f.stat().st_size == shard.stat().st_size
    ]
    assert len(same_size) == 3
    assert all(file.samefile(shard) for file in same_size)


def test_each_change_reruns_what_it_affects(demo, installed, tmp_path):
    project, site = tmp_path / "copy", tmp_path / "site"
    shutil.copytree(demo, project)
    shutil.copytree(installed / "mmflow", site / "mmflow")

    def repro():
        return run(project, "dvc", "repro", PYTHONPATH=site)

    assert stages_run(repro()) == set()

    edit(project / "params.yaml", "epochs: 25, lr: 0.003, workers: 1", "epochs: 1, lr: 0.002")
    assert stages_run(repro()) == {"train@speech", "report"}
    weights = (project / "results/speech/ctc/weights.safetensors").read_bytes()

    edit(site / "mmflow/tasks/speech/deep_speech2.py", "_RELU_CEILING = 20", "_RELU_CEILING = 6")
    assert stages_run(repro()) == set()

    edit(site / "mmflow/tasks/speech/conv_ctc.py", "F.silu(", "F.gelu(")
    assert stages_run(output := repro()) == {"train@speech", "report"}
    assert "1 fit to run, 1 reused" in output
    assert (project / "results/speech/ctc/weights.safetensors").read_bytes() != weights


def test_new_files_and_a_users_own_code_rerun_their_stages(tmp_path, speech_corpus, speech_params):
    run(tmp_path, "mmflow", "init", ".")
    shutil.copytree(speech_corpus, tmp_path / "raw", ignore=shutil.ignore_patterns("*01-00?.wav"))
    (tmp_path / "reader.py").write_text("from mmflow.data.corpora.sphinx import Sphinx\n")
    (tmp_path / "model.py").write_text("from mmflow.tasks.speech.baseline import MostFrequent\n")
    params = speech_params(mine={"model": "model.py:MostFrequent"})
    params["datasets"]["d"] |= {"corpus": "reader.py:Sphinx", "path": "raw"}
    run(make_project(tmp_path, params), "dvc", "repro")

    shutil.copytree(speech_corpus, tmp_path / "raw", dirs_exist_ok=True)
    assert "120 examples (10 extracted anew)" in run(tmp_path, "dvc", "repro")

    edit(tmp_path / "reader.py", "\n", "\nEDITED = True\n")
    edit(tmp_path / "model.py", "\n", "\nEDITED = True\n")
    assert stages_run(output := run(tmp_path, "dvc", "repro")) >= {"prepare@d", "train@e"}
    assert "(0 extracted anew)" in output
    assert "1 fit to run, 1 reused" in output


def test_a_killed_fit_ends_with_the_same_weights_in_the_same_run(tmp_path, speech_params):
    model = with_train(TINY_CTC, epochs=25, workers=2, checkpoint_seconds=0.05)
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    for folder in whole, killed:
        folder.mkdir()
        run(make_project(folder, speech_params(ctc=model)), "mmflow", "prepare", "d")
    run(whole, "mmflow", "train", "e")

    process = subprocess.Popen(
        ["mmflow", "train", "e"], cwd=killed, env=environment(), start_new_session=True
    )
    wait_until(
        lambda: any(len(read_jsonl(f)) > 4 for f in killed.glob(".mmflow/cache/fits/*/curve.jsonl"))
    )
    os.killpg(process.pid, signal.SIGKILL)
    process.wait(60)
    assert list(killed.glob(".mmflow/cache/fits/*/checkpoint.safetensors"))
    before = {run.info.run_id for run in mlflow_runs(killed, "e")[1]}
    run(killed, "mmflow", "train", "e")

    for file in "weights.safetensors", "curve.jsonl", "predictions.jsonl":
        assert (killed / "results/e/ctc" / file).read_bytes() == (
            whole / "results/e/ctc" / file
        ).read_bytes()
    client, runs = mlflow_runs(killed, "e")
    assert {(run.info.run_id, run.info.status) for run in runs} == {(n, "FINISHED") for n in before}
    (ctc,) = (run for run in runs if run.info.run_name == "ctc")
    steps = [point.step for point in client.get_metric_history(ctc.info.run_id, "loss")]
    assert sorted(steps) == list(range(10, 251, 10))

    tested = [
        line["id"]
        for line in read_jsonl(whole / "results/e/splits.jsonl")
        if line["part"] == "test"
    ]
    assert [line["id"] for line in read_jsonl(whole / "results/e/ctc/predictions.jsonl")] == tested
    scores = json.loads(run(whole, "mmflow", "evaluate", "results/e/ctc", "d"))
    assert scores["cer"] == read_json(whole / "metrics/e.json")["ctc"]["cer"] < 0.9


@pytest.fixture
def ray_cluster():
    """The variables that lead to a running Ray, confined to loopback as mmflow's own is."""
    variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
    script = (
        "from mmflow.cluster.session import ray_session\n"
        "with ray_session():\n"
        "    import ray\n"
        "    print(ray.get_runtime_context().gcs_address, flush=True)\n"
        "    input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", script], env=environment(**variables), **pipes
    ) as head:
        address = head.stdout.readline().strip()
        yield variables | {"RAY_ADDRESS": address, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        head.communicate("\n", timeout=120)


def test_fits_share_the_ray_at_ray_address_and_one_may_fail(tmp_path, speech_params, ray_cluster):
    params = speech_params(good=TINY_CTC, bad=with_train(TINY_CTC, lr=1e30))
    params["experiments"]["e"]["seeds"] = [0, 1]
    run(make_project(tmp_path, params), "mmflow", "prepare", "d", **ray_cluster)
    output = run(tmp_path, "mmflow", "train", "e", fails=True, **ray_cluster)
    assert re.search(r"e\.bad \(fold 0, seed 1\) failed.*`train\.lr`", output)
    assert "Traceback" not in output
    assert set(read_json(tmp_path / "metrics/e.json")) == {"good", "most_frequent"}
    runs = {run.info.run_name: run for run in mlflow_runs(tmp_path, "e")[1]}
    assert (runs["good"].info.status, runs["bad"].info.status) == ("FINISHED", "FAILED")
    assert runs["good fold 0 seed 1"].data.tags["mlflow.parentRunId"] == runs["good"].info.run_id
