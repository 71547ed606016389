"""Pretrained CTC models, through a small random one in the transformers library's own format."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from helpers import CHECKOUT, onnx_session

import mmflow
from mmflow.config.experiments import parse_experiment
from mmflow.core.files import read_jsonl
from mmflow.experiment.schedule import Schedule
from mmflow.stages.prepare import prepare
from mmflow.tasks.speech.recordings import dataset_of
from mmflow.training.fit import run_fits
from mmflow.training.model import Run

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
        num_hidden_layers=2, num_attention_heads=2, num_conv_pos_embeddings=8, **sizes
    )
    torch.manual_seed(0)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)

    def fit(kind="waveform", letters=None, **settings):
        """`letters` maps those of the transcripts to others."""
        block = settings if "model" in settings else {"folder": "hub"} | settings
        params = speech_params(wav2vec2=block)
        params["datasets"]["d"]["features"] = {"audio": {"kind": kind}}
        if letters:
            corpus = shutil.copytree(params["datasets"]["d"]["path"], tmp_path / "corpus")
            params["datasets"]["d"]["path"] = "corpus"
            for file in corpus.glob("etc/*.transcription"):
                lines = (line.partition(" (") for line in file.read_text().splitlines())
                table = str.maketrans(letters)
                file.write_text("".join(f"{a.translate(table)}{b}{c}\n" for a, b, c in lines))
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
    session, _ = onnx_session(predictor, tmp_path / "a.onnx")
    for row in 0, 50:
        samples = data.arrays("audio")[row]
        logits = network(**extractor(samples, sampling_rate=16_000, return_tensors="pt")).logits
        expected = logits[0, :, [12, *range(11)]].log_softmax(dim=1).detach()
        np.testing.assert_allclose(predictor.model.emissions_of(data, row), expected, atol=1e-4)
        np.testing.assert_allclose(
            session.run(None, {"waveform": samples[None]})[0][0], expected, atol=1e-3
        )
    assert predictor.model.period(predictor.settings) == 0.02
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


def test_tuning_adds_new_letters_and_keeps_the_rows_of_known_ones(fit, tmp_path):
    folder, _ = fit(letters={"U": "Ŷ", "O": "Ô"}, tune=1, train={"epochs": 1, "lr": 1e-12})
    model = mmflow.load(folder / "model").model
    published = transformers.Wav2Vec2ForCTC.from_pretrained(tmp_path / "hub").lm_head.weight
    rows = dict(
        zip(["", *model.units.symbols], model.head.weight[model.facts["columns"]], strict=True)
    )
    assert {"ŷ", "ô", "u"} <= rows.keys()
    for letter, row in {"": 12, " ": 10, "a": 0, "o": 7, "ô": 7}.items():
        torch.testing.assert_close(rows[letter], published[row])


def test_a_model_of_another_script_cannot_write_in_the_old_one(fit):
    cyrillic = {chr(ord("A") + n): chr(0x410 + n) for n in range(26)}
    folder, _ = fit(letters=cyrillic, tune=True, train={"epochs": 3, "lr": 0.01})
    symbols = mmflow.load(folder / "model").model.units.symbols
    assert [symbol for symbol in symbols if symbol.isascii()] == [" "]
    first, *_, last = read_jsonl(folder / "curve.jsonl")
    assert last["loss"] < 0.7 * first["loss"]


@pytest.mark.parametrize("tune", [1, "all", "lora"])
def test_cached_batches_give_what_a_lone_waveform_does(fit, tmp_path, tune):
    folder, data = fit(tune=tune, train={"epochs": 1, "precision": "fp32"})
    (states,) = (tmp_path / ".mmflow/cache/states").iterdir()
    predictor, rows = mmflow.load(folder / "model"), np.arange(0, 120, 17)
    model = predictor.model
    model.cache_frozen_work(data, Run(None, folder, 0, states=states))
    assert len(list(states.iterdir())) == 1  # the fit's own
    batch = model.inputs(data, rows)
    assert "audio frozen" in batch
    with torch.no_grad():
        for row, together in zip(rows, model.emissions(batch), strict=True):
            alone = dataset_of([data.arrays("audio")[row]], predictor.features["audio"])
            np.testing.assert_allclose(together, model.emissions_of(alone, 0), atol=5e-3)


def test_training_masks_the_states_below_the_tuned_layers(fit):
    folder, data = fit(tune=1, train={"epochs": 1})
    model, seen = mmflow.load(folder / "model").model, []
    top = model.speech_inputs.encoded[0].encoder.network.stack.layers[-1]
    top.register_forward_hook(lambda _, given, __: seen.append((given[0] == 0).float().mean()))
    for is_training in True, False:
        torch.manual_seed(0)
        model.train(is_training).loss(model.sample(data, np.array([3]), np.random.default_rng(0)))
    assert seen[-2] > 0.05 > seen[-1]


@pytest.mark.parametrize(
    "block",
    [
        {"model": "wav2vec2", "name": "openai/whisper-tiny", "tune": 1},
        {"model": "encoder_ctc", "encoder": {"kind": "huggingface", "name": "openai/whisper-tiny"}},
    ],
    ids=["wav2vec2", "encoder_ctc"],
)
def test_whispers_encoder_learns_a_head(fit, block):
    folder, _ = fit(**block, train={"epochs": 6, "lr": 0.003, "backbone_lr": 3e-4})
    first, *_, last = read_jsonl(folder / "curve.jsonl")
    assert last["loss"] < 0.6 * first["loss"]
    with pytest.raises(mmflow.MmflowError, match="has no CTC head"):
        fit(model="wav2vec2", name="openai/whisper-tiny")


def test_predictions_in_bfloat16_are_close_and_leave_the_model_frozen(fit, monkeypatch):
    folder, data = fit()
    model = mmflow.load(folder / "model").model
    monkeypatch.setattr("mmflow.tasks.speech.fine_tuning.has_bfloat16", lambda device: False)
    exact = model.emissions_of(data, 0)
    monkeypatch.setattr("mmflow.tasks.speech.fine_tuning.has_bfloat16", lambda device: True)
    assert 0 < np.abs(model.emissions_of(data, 0) - exact).max() < 0.05
    assert not any(parameter.requires_grad for parameter in model.speech_inputs.parameters())


def test_a_tuned_model_of_format_1_gives_what_it_did():
    folder = CHECKOUT / "tests/released/1/wav2vec2"
    predictor = mmflow.load(folder)
    data = dataset_of([np.sin(np.arange(4_000, dtype="f4") ** 1.2)], predictor.features["audio"])
    expected = np.load(folder / "log_probs.npy")
    np.testing.assert_allclose(predictor.model.emissions_of(data, 0), expected, atol=1e-4)
