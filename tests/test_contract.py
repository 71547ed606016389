"""What every neural model must do. The `gpu` half runs without Ray, MLflow or DVC."""

import copy
import sys
from contextlib import chdir
from dataclasses import replace

import numpy as np
import pytest
import torch
from contract import CORPORA, NEURAL, contract_params
from helpers import CHECKOUT, make_project, run

from mmflow.cluster.fits import Runner
from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.core.files import read_jsonl
from mmflow.evaluation.measurement import scores_of
from mmflow.experiment.schedule import Schedule
from mmflow.stages.generate import generate
from mmflow.stages.prepare import prepare
from mmflow.training.fit import new_model, run_fits
from mmflow.training.trainer import total_loss

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
on_devices = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])]
)
EXACT = {"device": "cpu", "precision": "fp32"}
each_model = pytest.mark.parametrize(("task", "name"), NEURAL)


@pytest.fixture(scope="module")
def schedules(tmp_path_factory):
    """By task. Each is prepared when it is first wanted."""
    folder = make_project(tmp_path_factory.mktemp("contract"), contract_params())

    class Schedules(dict):
        def __missing__(self, task):
            with chdir(folder):
                project = Project()
                path = project.root / CORPORA[task][1]["path"]
                generate(project, project.generator_of(path))
                prepare(project, task)
                self[task] = schedule = Schedule(parse_experiment(project, task))
            for fit in (fit for model in schedule.plan.models for fit in schedule.early(model)):
                run_fits([fit], 1)
            return schedule

    return Schedules()


def plan_of(schedule, name):
    return next(model for model in schedule.plan.models if model.label == name)


def fit_of(schedule, name, folder, **train):
    fit = schedule.finals(plan_of(schedule, name))[0]
    settings = fit.settings | {"train": fit.settings["train"] | train}
    return replace(fit, folder=folder, settings=settings)


class DrawingOnTheCpu(torch.overrides.TorchFunctionMode):
    """So that every device augments alike."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        options = dict(kwargs or {})
        if function in (torch.rand, torch.randn, torch.randint, torch.randperm):
            device = options.pop("device", "cpu")
            return function(*args, **options).to(device)
        return function(*args, **options)


def losses(fit):
    return [point["loss"] for point in read_jsonl(fit.folder / "curve.jsonl")]


@on_devices
@each_model
def test_a_device_computes_what_the_cpu_does(schedules, task, name, device):
    """The loss and its gradient; in evaluation mode, since dropout differs between devices."""
    schedule, plan = schedules[task], plan_of(schedules[task], name)
    data, rows = schedule.data, schedule.folds[plan][0].train
    model = new_model(schedule.finals(plan)[0], plan.kind, data).eval()
    rows = rows[model.learnable(data, rows)][:5]
    batch = model.sample(data, rows, np.random.default_rng(0))
    outcomes = []
    for own in model, copy.deepcopy(model).to(device):
        torch.manual_seed(0)
        # cuDNN rounds to TF32, and its RNNs need training mode.
        with DrawingOnTheCpu(), torch.backends.cudnn.flags(enabled=False):
            loss = total_loss(own.loss(own.on_device(batch)))
            loss.backward()
        trained = [parameter for parameter in own.parameters() if parameter.grad is not None]
        outcomes.append((loss.item(), torch.cat([p.grad.flatten().cpu() for p in trained])))
    (loss, gradient), (other_loss, other_gradient) = outcomes
    assert other_loss == pytest.approx(loss, rel=1e-3)
    assert (other_gradient - gradient).norm() <= 1e-2 * gradient.norm()


@on_devices
@each_model
def test_mixed_precision_follows_float32(schedules, task, name, device, tmp_path):
    # At its usual rate, mfh magnifies rounding: a rate 0.1% higher moves its loss by 3%.
    train = {"device": device} | ({"lr": 0.0005} if name == "mfh" else {})
    fits = [
        fit_of(schedules[task], name, tmp_path / precision, precision=precision, **train)
        for precision in ("fp32", "auto")
    ]
    for fit in fits:
        run_fits([fit], 1)
        assert len(fit.predictions()) == len(fit.fold.test)
    assert losses(fits[1]) == pytest.approx(losses(fits[0]), rel=0.1)


@pytest.mark.pipeline
def test_the_gpu_half_needs_nothing_above_pytorch():
    script = (
        "import sys, pytest; sys.modules.update(ray=None, mlflow=None, dvc=None);"
        "sys.exit(pytest.main(['tests/test_contract.py', '-k', 'cpu and speech-conv_ctc']))"
    )
    assert "2 passed" in run(CHECKOUT, sys.executable, "-c", script, PYTEST_ADDOPTS="")


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


@pytest.fixture(scope="module")
def on_two_workers(schedules, runner, tmp_path_factory):
    """Each model's fit and what went wrong, from one Ray Train run."""
    fits = {
        (task, name): fit_of(
            schedules[task], name, tmp_path_factory.mktemp(name), workers=2, **EXACT
        )
        for task, name in NEURAL
    }
    fit = fits[NEURAL[0]]
    fold = replace(fit.fold, train=fit.fold.train[:1], test=fit.fold.test[:1])
    fits["one example"] = replace(fit, fold=fold, folder=tmp_path_factory.mktemp("one"))
    errors = {job[0].folder: error for job, error in runner.run([[f] for f in fits.values()])}
    return {key: (fit, errors[fit.folder]) for key, fit in fits.items()}


@pytest.mark.pipeline
@each_model
def test_two_workers_do_what_one_does_in_two_passes(
    schedules, on_two_workers, task, name, tmp_path
):
    two, error = on_two_workers[task, name]
    assert error is None
    run_fits([one := fit_of(schedules[task], name, tmp_path, accumulate=2, **EXACT)], 1)
    assert losses(two) == pytest.approx(losses(one), rel=1e-3)
    assert len(two.predictions()) == len(two.fold.test)


@pytest.mark.pipeline
def test_fewer_examples_than_workers(on_two_workers):
    fit, error = on_two_workers["one example"]
    assert error is None
    assert len(fit.predictions()) == 1


RECORDER = """
import json, os, torch
from mmflow.tasks.speech.conv_ctc import ConvCtc

class Recorder(ConvCtc):
    def fit(self, data, fold, run):
        self.log, self.steps = run.folder.parent / f"{run.workers}-{run.rank}.jsonl", 0
        self.stop = int((run.folder.parent / "stop").read_text())
        return super().fit(data, fold, run)

    def targets(self, data, rows):
        if self.steps == self.stop:
            raise MemoryError
        self.steps += 1
        with open(self.log, "a") as log:
            print(json.dumps(rows.tolist()), file=log)
        return super().targets(data, rows)
"""


@pytest.mark.pipeline
def test_a_fit_moves_between_one_and_two_workers(schedules, runner, tmp_path):
    (tmp_path / "recorder.py").write_text(RECORDER)

    def attempt(folder, workers, steps):
        """Runs so many steps. Returns how the fit ended, and each step's rows."""
        (tmp_path / "stop").write_text(str(steps))
        fit = fit_of(
            schedules["speech"], "conv_ctc", tmp_path / folder, workers=workers, device="cpu"
        )
        fit.settings["train"].update(checkpoint_seconds=0, epochs=4)
        fit = replace(fit, model=f"{tmp_path}/recorder.py:Recorder", code=None)
        ((_, error),) = runner.run([[fit]])
        logs = [read_jsonl(file) for file in sorted(tmp_path.glob("*.jsonl"))]
        for file in tmp_path.glob("*.jsonl"):
            file.unlink()
        return error, [sorted(np.concatenate(step)) for step in zip(*logs, strict=True)]

    _, whole = attempt("whole", None, -1)
    error, first = attempt("moved", 2, 4)
    assert "out of memory. Raise `train.accumulate`" in error
    _, second = attempt("moved", None, 2)
    error, third = attempt("moved", 2, -1)
    assert error is None
    assert (len(first), len(second)) == (4, 2)
    assert first + second + third == whole


@pytest.mark.parametrize("task", CORPORA)
def test_stored_records_reproduce_every_score(schedules, task, tmp_path):
    """Of the task's baselines and its first network, from predictions.jsonl alone."""
    from mmflow.experiment.results import write_results  # which need MLflow
    from mmflow.experiment.scoring import describe_models

    schedule = schedules[task]
    first = next(name for own, name in NEURAL if own == task)
    for label in first, *schedule.plan.task.baselines:
        run_fits(schedule.finals(plan_of(schedule, label)), 1)
    project = Project(make_project(tmp_path, {}))
    summary = write_results(project, schedule, describe_models(schedule))
    assert first in summary["models"]
    for label, entry in summary["models"].items():
        records = read_jsonl(project.results / task / label / "predictions.jsonl")
        assert scores_of(schedule.plan.task.measure(schedule.data, records)) == entry["scores"]
