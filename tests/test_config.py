import re

import pytest
from helpers import CHECKOUT, run

from mmflow import MmflowError
from mmflow.commands.check import check
from mmflow.config.datasets import parse_dataset
from mmflow.config.experiments import parse_experiment
from mmflow.core.code import digest_code, load_class, source_files
from mmflow.tasks import TASKS
from mmflow.training.task import Task

DEMO = (CHECKOUT / "params.yaml").read_text()


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("experiments:", "experimnts:", "unknown key 'experimnts'. Did you mean 'experiments'?"),
        (
            "speakers:",
            "speekers:",
            "generate.speech: unknown key 'speekers'. Did you mean 'speakers'",
        ),
        ("corpus: sphinx", "corpus: sphynx", "Did you mean 'sphinx'?"),
        ("corpus: sphinx", "corpos: sphinx", "Did you mean 'corpus'?"),
        ("path:", "pth:", "datasets.speech: unknown key 'pth'. Did you mean 'path'?"),
        ("path: data/generated/speech", "path: nowhere", "nowhere does not exist"),
        ("log_mel", "logmel", "Did you mean 'log_mel'?"),
        ("mels: 40", "mel: 40", "Did you mean 'mels'?"),
        ("mels: 40", "mels: 400", "too short to fill 400 mel bands"),
        ("dataset: speech", "dataset: speach", "Did you mean 'speech'?"),
        ("model: conv_ctc", "model: convctc", "Did you mean 'conv_ctc'?"),
        ("model: conv_ctc", "model: mine.py:Mine", "there is no file"),
        ("epochs:", "epoch:", "ctc.train: unknown key 'epoch'. Did you mean 'epochs'?"),
        ("lr: 0.003", "lr: -1", "ctc.train.lr: Input should be greater than 0, not -1"),
        ("workers: 1}", "workers: 999}", "`train.workers` is 999"),
        ("k: [1, 3, 9]", "kk: [1, 3, 9]", "unknown key 'kk'. Did you mean 'k'?"),
        ("k: [1, 3, 9]", "k: 3", "search: give k a list"),
        ("method: kfold, ", "", "`folds` goes with `method: kfold`"),
        ("units: char", "units: phone", "`lexicon: FILE`"),
        ("units: char", "init_from: results/speech", "is an output of this pipeline"),
        ("      ctc:", "      ctc.v2:", "'ctc.v2' cannot be a name"),
        ("    task: speech", "\ttask: speech", "Indent with spaces"),
        ("    task: speech", "    task: speech\n    task: speech", "duplicate key"),
    ],
)
def test_a_mistake_is_named_with_its_fix(project, right, wrong, message):
    assert right in DEMO
    with pytest.raises(MmflowError, match=re.escape(message)):
        check(project(DEMO.replace(right, wrong)))


def test_check_counts_fits(project, capsys):
    check(project("\ufeff" + DEMO.replace("task: speech", "task: speech\n    seeds: [0, 1, 2]")))
    output = capsys.readouterr().out
    assert "experiments.speech: 4 fits (ctc, most_frequent)" in output
    assert "experiments.shapes: 28 fits after 36 search trials" in output


def test_runaway_aliases_are_refused(project):
    lines = ["a0: &a0 [x, x]"] + [f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 40)]
    with pytest.raises(MmflowError, match="Use fewer aliases"):
        project("\n".join(lines))


@pytest.mark.parametrize(
    "file", sorted((CHECKOUT / "pipelines").glob("*.yaml")), ids=lambda f: f.stem
)
def test_every_pipeline_parses(project, file, tmp_path):
    (tmp_path / "an4.dic").touch()
    opened = project(file.read_text().replace("/data/an4/etc/", ""))
    name = "speech" if file.stem == "zoo" else file.stem
    assert parse_dataset(opened, name).features
    assert len(parse_experiment(opened, name).models) > 1


def test_the_zoo_holds_every_model_under_its_own_name(project):
    opened = project((CHECKOUT / "pipelines/zoo.yaml").read_text())
    plans = [parse_experiment(opened, name) for name in opened.names("experiments")]
    held = {(p.settings.task, m.name) for p in plans for m in p.models if m.label == m.name}
    tasks = {name: load_class(reference, Task) for name, reference in TASKS.items()}
    listed = {(name, model) for name, task in tasks.items() for model in task.models}
    assert held == {pair for pair in listed if pair[1] != "zero_shot"}  # which only downloads


@pytest.mark.parametrize("module", ["mmflow.stages.prepare", "mmflow.tasks.speech.conv_ctc"])
def test_the_code_hash_covers_all_that_python_imports(module):
    script = (
        f"import sys, {module}\n"
        "print(*(m.__file__ for n, m in sys.modules.items() if n.startswith('mmflow.')), sep='\\n')"
    )
    imported = set(run(CHECKOUT, "python", "-c", script).splitlines())
    imported.remove(str(CHECKOUT / "mmflow/version.py"))  # which only mmflow/__init__.py imports
    assert imported <= {str(file) for file in source_files(module).values()}


def test_preparing_does_not_depend_on_model_code():
    assert not [name for name in source_files("mmflow.stages.prepare") if "/training/" in name]


def test_the_code_hash_follows_a_users_imports(tmp_path):
    (tmp_path / "mine.py").write_text("from layers import size")
    hashes = set()
    for size in 1, 2:
        (tmp_path / "layers.py").write_text(f"size = {size}")
        hashes.add(digest_code(f"{tmp_path}/mine.py:Mine"))
    assert len(hashes) == 2


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("mmflow.cli", "torch ray mlflow numpy"),
        ("mmflow.stages.prepare", "torch ray mlflow"),
        ("mmflow.predictor", "ray mlflow dvc"),
    ],
)
def test_imports_stay_light(module, absent):
    loaded = run(CHECKOUT, "python", "-c", f"import sys, {module}; print(*sys.modules)").split()
    assert not set(absent.split()).intersection(loaded)
