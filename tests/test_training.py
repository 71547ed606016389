import numpy as np
import pytest
import torch
from helpers import TINY_CTC, first_fold, with_train

from mmflow import MmflowError
from mmflow.core.files import read_jsonl
from mmflow.tasks.speech.conv_ctc import ConvCtc
from mmflow.tasks.speech.task import Speech
from mmflow.training.batches import plan_epoch
from mmflow.training.loop import lr_factor
from mmflow.training.model import Run
from mmflow.training.neural import TrainSettings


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


def test_a_damaged_checkpoint_starts_the_fit_again(fit, tmp_path):
    weights, *_ = fit(tmp_path)
    (file := tmp_path / "checkpoint.safetensors").write_bytes(file.read_bytes()[:-100])
    torch.testing.assert_close(fit(tmp_path)[0], weights, atol=0, rtol=0)


def test_patience_stops_a_fit_that_does_not_improve(fit, tmp_path):
    _, curve, _ = fit(tmp_path, epochs=50, patience=2, lr=1e-12)
    assert len(curve) == 3


def test_a_diverging_fit_names_the_setting(fit, tmp_path):
    with pytest.raises(MmflowError, match=r"no longer finite.*`train\.lr`"):
        fit(tmp_path, lr=1e30)
