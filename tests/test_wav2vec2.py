"""Pretrained CTC models, through a small random one in the transformers library's own format."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import mmflow
from mmflow.config.experiments import parse_experiment
from mmflow.core.files import read_jsonl
from mmflow.experiment.schedule import Schedule
from mmflow.stages.prepare import prepare
from mmflow.tasks.speech.export import export_onnx
from mmflow.training.fit import run_fits

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def fit(project, tmp_path, speech_params):
    tokens = [*"AEFHILMOSU", "|", "<unk>", "<pad>"]  # the blank is last, as in many tuned models
    (folder := tmp_path / "hub").mkdir()
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "conv_dim": [16] * 7, "vocab_size": 13}
    config = transformers.Wav2Vec2Config(
        num_hidden_layers=1, num_attention_heads=2, num_conv_pos_embeddings=8, **sizes
    )
    torch.manual_seed(0)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)

    def fit(kind="waveform", **settings):
        params = speech_params(wav2vec2={"folder": "hub"} | settings)
        params["datasets"]["d"]["features"] = {"audio": {"kind": kind}}
        prepare(opened := project(params), "d")
        schedule = Schedule(parse_experiment(opened, "e"))
        run_fits(fits := schedule.finals(schedule.plan.models[0]), 1)
        return fits[0].folder, schedule.data

    return fit


def test_as_it_is_it_equals_the_library_and_needs_nothing_else(fit, tmp_path):
    folder, data = fit(train={"precision": "fp32"})
    network = transformers.Wav2Vec2ForCTC.from_pretrained(tmp_path / "hub")
    extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(tmp_path / "hub")
    shutil.rmtree(tmp_path / "hub")
    predictor = mmflow.load(folder / "model")
    export_onnx(predictor.model, predictor.settings["audio"], tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    for row in 0, 50:
        samples = data.arrays("audio")[row]
        logits = network(**extractor(samples, sampling_rate=16_000, return_tensors="pt")).logits
        expected = logits[0, :, [12, *range(11)]].log_softmax(dim=1).detach()
        np.testing.assert_allclose(predictor.model.emissions_of(data, row), expected, atol=1e-4)
        np.testing.assert_allclose(
            session.run(None, {"features": samples[None]})[0][0], expected, atol=1e-3
        )
    assert predictor.model.period(predictor.settings["audio"]) == 0.02
    assert not len(np.load(folder / "model/seen.npy"))


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])]
)
def test_it_can_be_tuned(fit, device):
    folder, _ = fit(tune=True, train={"epochs": 3, "lr": 0.01, "device": device})
    first, *_, last = read_jsonl(folder / "curve.jsonl")
    assert last["loss"] < 0.7 * first["loss"]
    with pytest.raises(mmflow.MmflowError, match=r"needs `audio: \{kind: waveform"):
        fit("log_mel")
