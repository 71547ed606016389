import copy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY_CTC, first_fold, fit_labels, with_train

import mmflow
from mmflow import MmflowError
from mmflow.core.files import read_jsonl
from mmflow.evaluation.splits import Fold
from mmflow.stages.fingerprint import fingerprint
from mmflow.stages.prepare import prepare
from mmflow.stages.train import train
from mmflow.tasks.speech.conv_ctc import ConvCtc
from mmflow.tasks.speech.deep_speech2 import DeepSpeech2
from mmflow.tasks.speech.task import Speech
from mmflow.training.model import Run, Validation
from mmflow.training.neural import Neural
from mmflow.training.optimizer import (
    load_optimizer_state,
    lr_factor,
    new_optimizer,
    optimizer_state,
    set_lr,
)
from mmflow.training.prefetcher import Prefetcher
from mmflow.training.sampler import Epochs, plan_epoch
from mmflow.training.train_settings import TrainSettings
from mmflow.training.trainer import Trainer


class Stop(Exception):
    pass


@pytest.fixture
def fit(speech_data):
    def fit(folder, stop_at=None, steps=None, **train):
        def progress(step, _):
            (steps if steps is not None else []).append(step)
            if step == stop_at:
                raise Stop

        settings = with_train(TINY_CTC, checkpoint_seconds=0, **train)
        config = ConvCtc.Config.parse({k: v for k, v in settings.items() if k != "model"}, "")
        fold = first_fold(speech_data)
        torch.manual_seed(0)
        model = ConvCtc(config, ConvCtc.survey(config, speech_data, fold.train))
        summary = model.fit(speech_data, fold, Run(Speech(), folder, 0, progress=progress))
        return model.state_dict(), read_jsonl(folder / "curve.jsonl"), summary

    return fit


@pytest.mark.parametrize(("size", "batch_size"), [(1, 4), (16, 16), (17, 16), (1000, 32)])
def test_an_epoch_holds_each_example_once(size, batch_size):
    lengths = np.random.default_rng(size).integers(50, 1500, size)
    batches = plan_epoch(lengths, batch_size, seed=3, epoch=1)
    assert sorted(np.concatenate(batches)) == list(range(size))
    assert max(map(len, batches)) <= batch_size


def test_batches_waste_little_on_padding_and_change_each_epoch():
    lengths = np.random.default_rng(0).integers(50, 1500, 2000)
    first, again, second = (plan_epoch(lengths, 16, 0, epoch) for epoch in (0, 0, 1))
    assert sum(lengths[batch].max() * len(batch) for batch in first) < 1.2 * lengths.sum()
    assert np.array_equal(first, again)
    assert not set(map(frozenset, first)) & set(map(frozenset, second))


def test_schedules():
    def factors(schedule):
        settings = TrainSettings(schedule=schedule, warmup=0.2)
        return [lr_factor(settings, step, 100) for step in (0, 19, 40, 60)]

    assert factors("linear") == pytest.approx([0.05, 1, 0.75, 0.5])
    assert factors("cosine") == pytest.approx([0.05, 1, 0.8536, 0.5], abs=1e-4)
    assert factors("constant") == pytest.approx([0.05, 1, 1, 1])


@pytest.mark.parametrize(
    "stop_at", [13, 20, 30], ids=["within an epoch", "at its end", "at the last"]
)
def test_resuming_is_exact(fit, tmp_path, stop_at):
    weights, curve, summary = fit(tmp_path / "whole")
    assert [point["step"] for point in curve] == [10, 20, 30]
    with pytest.raises(Stop):
        fit(tmp_path / "stopped", stop_at)
    resumed = fit(tmp_path / "stopped", steps=(steps := []))
    assert steps == list(range(stop_at + 1, 31))
    torch.testing.assert_close(resumed[0], weights, atol=0, rtol=0)
    assert resumed[1:] == (curve, summary)


@pytest.mark.parametrize(("damaged", "first_step"), [("checkpoint-2*", 30), ("checkpoint*", 1)])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(fit, tmp_path, damaged, first_step):
    weights, *_ = fit(tmp_path)
    for file in tmp_path.glob(damaged):
        file.write_bytes(file.read_bytes()[:-100])
    torch.testing.assert_close(fit(tmp_path, steps=(steps := []))[0], weights, atol=0, rtol=0)
    assert steps[0] == first_step


def test_accumulating_gives_the_whole_batchs_gradient(speech_data, tmp_path):
    class Line(Neural):
        def __init__(self, config):
            super().__init__(config, {})
            self.slope = torch.nn.Parameter(torch.ones(1))

        def inputs(self, data, rows):
            return {"x": torch.tensor(rows).float()}

        def targets(self, data, rows):
            return {}

        def loss(self, batch):
            return (self.slope * batch["x"]).mean()

    rows = np.array([1, 2, 4, 8, 20])
    for accumulate in 1, 2, 3, 9:
        model = Line(Line.Config(train={"epochs": 1, "accumulate": accumulate}))
        gradients = []
        model.slope.register_hook(gradients.append)
        model.fit(speech_data, Fold(0, rows, rows[:0], rows[:0]), Run(Speech(), tmp_path, 0))
        assert len(gradients) == min(accumulate, len(rows))
        assert sum(gradients).item() == pytest.approx(rows.mean())


def test_feeding_ahead_changes_nothing(fit, tmp_path, monkeypatch):
    plain = fit(tmp_path / "plain")
    always_three = property(lambda _: 3, lambda *_: None)
    monkeypatch.setattr(Prefetcher, "steps_ahead", always_three, raising=False)
    torch.testing.assert_close(fit(tmp_path / "ahead")[0], plain[0], atol=0, rtol=0)


def test_patience_stops_a_fit_that_does_not_improve(fit, tmp_path):
    _, curve, _ = fit(tmp_path, epochs=50, patience=2, lr=1e-12)
    assert len(curve) == 3


def test_a_diverging_fit_names_the_setting(fit, tmp_path):
    with pytest.raises(MmflowError, match=r"no longer finite.*`train\.lr`"):
        fit(tmp_path, lr=1e30)


@pytest.mark.parametrize("kind", ["adamw", "sgd"])
@pytest.mark.parametrize("scaled", [False, True])
def test_groups_have_their_own_rates_and_resume(kind, scaled):
    torch.manual_seed(0)
    layers = {name: torch.nn.Linear(3, 3) for name in ("backbone", "head", "rare")}
    theirs = copy.deepcopy(ours := torch.nn.ModuleDict(layers))
    settings = TrainSettings(optimizer=kind, lr=0.1, backbone_lr=0.01)
    groups = [
        {"params": [p], "lr": 0.005 if "backbone" in name else 0.05}
        | {"weight_decay": 0.05 * ("weight" in name)}
        for name, p in theirs.named_parameters()
    ]
    adamw, sgd = torch.optim.AdamW, torch.optim.SGD
    peer = sgd(groups, momentum=0.9) if kind == "sgd" else adamw(groups, betas=(0.9, 0.98))
    optimizer, scaler = new_optimizer(ours, settings), torch.amp.GradScaler("cpu", enabled=scaled)

    def loss(model, x, step):
        return sum(layer(x).square().mean() for layer in [*model.values()][: 2 + step % 2])

    for step, x in enumerate(torch.randn(6, 5, 3)):
        if step == 3:
            state, optimizer = optimizer_state(optimizer, ours), new_optimizer(ours, settings)
            load_optimizer_state(optimizer, ours, state)
        scaler.scale(loss(ours, x, step)).backward()
        set_lr(optimizer, 0.5)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        loss(theirs, x, step).backward()
        peer.step()
        peer.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_sortagrad_orders_the_first_epoch_alone(speech_data):
    config = DeepSpeech2.Config(width=8, layers=1, channels=2)
    rows = np.arange(len(speech_data))
    model = DeepSpeech2(config, DeepSpeech2.survey(config, speech_data, rows))
    epochs, lengths = Epochs(model, speech_data, rows, 0), speech_data.arrays("audio").lengths
    first, second = (lengths[np.concatenate(epochs.batches(epoch))].tolist() for epoch in (0, 1))
    assert first == sorted(second) != second


def test_averaging_gives_the_mean_of_the_best_epochs(speech_data, tmp_path):
    fold, by_epoch, scores = first_fold(speech_data), [], [5, 2, 9, 1, 3, 3, 8, 0.5]

    class Scripted:
        def validate(self, model, data, rows, predict):
            by_epoch.append(copy.deepcopy(model.state_dict()))
            return Validation({"wer": scores[len(by_epoch) - 1]}, lower_is_better=True)

    config = ConvCtc.Config(width=8, blocks=1, channels=2, train={"epochs": 7, "average": 3})
    model = ConvCtc(config, ConvCtc.survey(config, speech_data, fold.train))
    summary = model.fit(speech_data, fold, Run(Scripted(), tmp_path, 0))
    for name, weights in model.state_dict().items():
        torch.testing.assert_close(weights, sum(by_epoch[n][name] for n in (1, 3, 5)) / 3)
    assert summary["validation"] == 0.5


@pytest.mark.parametrize("stop_at", [8, 20, 22, 30])
def test_a_fit_that_averages_and_continues_resumes_exactly(fit, tmp_path, stop_at):
    train = {"epochs": 4, "continue_from": 2, "average": 2}
    expected = fit(tmp_path / "whole", **train)
    with pytest.raises(Stop):
        fit(tmp_path / "killed", stop_at, **train)
    found = fit(tmp_path / "killed", **train)
    torch.testing.assert_close(found[0], expected[0], atol=0, rtol=0)
    assert found[1:] == expected[1:]


def test_a_finished_fit_is_continued_as_if_it_had_been_run_again(
    project, speech_params, tmp_path, monkeypatch
):
    def weights_after(**train):
        steps.clear()
        fit_labels(project(speech_params(ctc=with_train(TINY_CTC, **train))))
        return (tmp_path / "results/e/ctc/weights.safetensors").read_bytes(), len(steps)

    steps, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *given: steps.append(step(*given)))
    _, of_three = weights_after(epochs=3)
    continued, of_two_more = weights_after(epochs=5, continue_from=3)
    assert of_two_more == of_three * 2 // 3
    assert len(read_jsonl(tmp_path / "results/e/ctc/curve.jsonl")) == 5
    shutil.rmtree(tmp_path / ".mmflow/cache/fits")
    assert weights_after(epochs=5, continue_from=3) == (continued, of_three + of_two_more)
    with pytest.raises(MmflowError, match="`epochs` must be higher"):
        weights_after(epochs=3, continue_from=3)


def test_a_model_starts_from_another_experiments_label(project, speech_params, tmp_path, capsys):
    params = speech_params()
    params["datasets"]["more"] = params["datasets"]["d"]
    adapted = {"init_from": "e/ctc", "train": {"epochs": 1, "lr": 1e-9}}
    params["experiments"]["adapt"] = {"dataset": "more", "task": "speech", "models": {"a": adapted}}
    prepare(opened := project(params), "more")
    train(opened, "adapt")  # before the other experiment has run, or its dataset has been prepared
    prepare(opened, "d")
    capsys.readouterr()
    train(opened, "e")
    assert "e: 0 fits to run" in "".join(capsys.readouterr())
    source, started = (mmflow.load(f"results/{name}").model for name in ("e/ctc", "adapt/a"))
    assert (started.config.width, started.config.train.batch_size) == (48, 8)
    torch.testing.assert_close(started.state_dict(), source.state_dict())

    def fingerprint_after(**settings):
        params["experiments"]["e"]["models"] = {"ctc": TINY_CTC | settings}
        fingerprint(project(params))
        return (tmp_path / ".mmflow/fingerprints/train-adapt").read_text()

    assert fingerprint_after() != fingerprint_after(dropout=0.3)
    with pytest.raises(MmflowError, match="leads back to the experiment"):
        fingerprint_after(init_from="results/adapt/a")
    adapted["init_from"] = "e/cct"
    with pytest.raises(MmflowError, match="e has no label 'cct'"):
        fingerprint_after()


def test_a_model_that_is_started_from_gains_new_words(project, speech_params, speech_corpus):
    params = speech_params()
    fit_labels(project(params))
    shutil.copytree("results/e/ctc", "start")
    for file in shutil.copytree(speech_corpus, Path("corpus")).glob("etc/*.transcription"):
        file.write_text(file.read_text().replace(" (", " ŴY ("))
    params["datasets"]["d"]["path"] = "corpus"
    adapted = with_train(TINY_CTC, epochs=1, lr=1e-9) | {"init_from": "start"}
    params["experiments"]["e"]["models"] = {"ctc": adapted}
    fit_labels(project(params))
    source, started = mmflow.load("start").model, mmflow.load("results/e/ctc").model
    assert started.units.symbols == [*source.units.symbols, "ŵy"]
    torch.testing.assert_close(started.head[1].weight[:-1], source.head[1].weight)
