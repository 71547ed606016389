import copy

import numpy as np
import pytest
import torch
from helpers import TINY_CTC, first_fold, with_train

from mmflow import MmflowError
from mmflow.core.files import read_jsonl
from mmflow.evaluation.splits import Fold
from mmflow.tasks.speech.conv_ctc import ConvCtc
from mmflow.tasks.speech.task import Speech
from mmflow.training.model import Run
from mmflow.training.neural import Neural
from mmflow.training.optimizer import (
    load_optimizer_state,
    lr_factor,
    new_optimizer,
    optimizer_state,
    set_lr,
)
from mmflow.training.prefetcher import Prefetcher
from mmflow.training.sampler import plan_epoch
from mmflow.training.train_settings import TrainSettings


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
