"""One block of settings names an encoder for every task."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import write_noise, write_table
from PIL import Image
from test_contract import fit_of, plan_of, schedules  # noqa: F401

import mmflow
from mmflow import MmflowError
from mmflow.core.files import read_jsonl
from mmflow.core.hub import from_hub
from mmflow.encoders import InputShape, parse_encoder
from mmflow.training.fit import new_model, run_fits
from mmflow.training.model_dir import load_model

NEW = ["mlp", "cnn", "lstm", "transformer"]


@pytest.mark.parametrize("block", [*NEW, {"kind": "cnn", "stride": 4}], ids=str)
def test_padding_changes_no_output(block):
    encoder = parse_encoder(block).build(InputShape("sequence", 5)).eval()
    values, lengths = torch.randn(2, 32, 5), torch.tensor([13, 32])
    values[0, 13:] = 0
    alone, count = encoder(values[:1, :13], lengths[:1])[0], encoder.output_lengths(lengths)[0]
    assert alone.shape == (count, encoder.width)
    torch.testing.assert_close(encoder(values, lengths)[0, :count], alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("form", "name"),
    [("text", "sentence-transformers/all-MiniLM-L6-v2"), ("image", "facebook/dinov2-small")],
)
def test_a_hub_encoder_gives_what_transformers_does(form, name):
    settings = parse_encoder({"kind": "huggingface", "name": name})
    encoder, published = settings.build(InputShape(form, 56)), from_hub("AutoModel", name, None)
    encoder.network.fetch_published_weights()
    assert not any(parameter.requires_grad for parameter in encoder.parameters())
    if form == "text":
        (ids,) = encoder.tokenize(["A small red star."])
        ours = encoder(torch.tensor(np.pad(ids, (0, 3)))[None], torch.tensor([len(ids)]))
        inputs = from_hub("AutoTokenizer", name, None)("A small red star.", return_tensors="pt")
        ours, theirs = ours[:, : len(ids)], published(**inputs).last_hidden_state
    else:
        pixels = torch.randint(256, (1, 42, 56, 3), dtype=torch.uint8)
        options = {"do_resize": False, "do_center_crop": False, "return_tensors": "pt"}
        inputs = from_hub("AutoImageProcessor", name, None)(pixels[0].numpy(), **options)
        ours, theirs = encoder(pixels).flatten(1, 2), published(**inputs).last_hidden_state[:, 1:]
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def in_settings(task, block):
    if task == "classify":
        return {"encoders": {"image": block}}
    is_audiovisual = task in ("separation", "sound_from_video", "face_from_voice")
    return {"vision": {"encoder": block}} if is_audiovisual else {"encoder": block}


@pytest.mark.parametrize("tune", [True, False])
@pytest.mark.parametrize(
    ("task", "label", "kind"),
    [
        ("alignment", "tcc", "cnn"),
        ("sound_alignment", "cross_modal_tcc", "transformer"),
        ("classify", "mlp", "transformer"),
        ("face_from_voice", "face_network", "cnn"),
        ("separation", "sound_of_pixels", "cnn"),
        ("sound_from_video", "visually_indicated_sounds", "cnn"),
        ("speech", "las", "transformer"),
        ("phones", "framewise", "cnn"),
        ("vqa", "ban", "transformer"),
        ("vqa", "iep", "cnn"),
        ("vqa", "detector", "cnn"),
        ("vqa", "ns_cl", "cnn"),
    ],
)
def test_every_task_takes_an_encoder_tuned_or_frozen(schedules, task, label, kind, tune, tmp_path):  # noqa: F811
    schedule = schedules[task]
    fit = fit_of(schedule, label, tmp_path, epochs=1)
    block = {"kind": kind, "width": 8, "layers": 1, "tune": tune}
    fit = replace(fit, settings=fit.settings | in_settings(task, block), code=None)
    before = new_model(fit, plan_of(schedule, label).kind, schedule.data)
    run_fits([fit], 1)
    after = load_model(tmp_path / "model", schedule.plan.task, trust_code=False)
    name = next(name for name, module in after.named_modules() if hasattr(module, "forms"))
    first, last = (model.get_submodule(name).state_dict() for model in (before, after))
    assert all(torch.equal(first[key], last[key]) for key in first) != tune


def test_a_classifier_learns_from_encoded_inputs_that_some_rows_lack(trained, tmp_path):
    random, rows = np.random.default_rng(0), []
    for number in range(120):
        words = ["left", "then", "right"][:: 1 - 2 * (number % 2)]  # only their order tells
        sound = write_noise(tmp_path / f"{number}.wav", random.uniform(0.05, 0.2), seed=number)
        audio = sound.name * bool(number % 7)
        rows.append({"id": number, "audio": audio, "text": " ".join(words), "label": words[0]})
        rows[-1]["text"] += f" w{number}"
    write_table(tmp_path / "list.csv", rows)
    dataset = {"path": "list.csv", "features": {"audio": {"mels": 8}, "text": {}}}
    encoders = {"text": {"kind": "lstm", "width": 16}, "audio": {"kind": "cnn", "width": 8}}
    models = {"mlp": {"encoders": encoders, "train": {"epochs": 15, "lr": 0.01}}}
    assert trained({"d": dataset}, models=models)["models"]["mlp"]["scores"]["accuracy"] > 0.9
    assert mmflow.load("results/e/mlp").predict({"text": "right then left"})["label"] == "right"


def test_ctc_takes_a_waveform_through_a_hub_encoder(trained, tmp_path):
    files = [write_noise(tmp_path / f"{n}.wav", 0.3 + n / 50, seed=n) for n in range(8)]
    write_table(tmp_path / "list.csv", [{"audio": file.name, "text": "ab"} for file in files])
    dataset = {"path": "list.csv", "features": {"audio": {"kind": "waveform"}}}
    encoder = {"kind": "huggingface", "name": "facebook/wav2vec2-base-960h"}
    models = {"encoder_ctc": {"encoder": encoder, "train": {"epochs": 2}}}
    trained({"d": dataset}, task="speech", models=models)
    first, second = read_jsonl(tmp_path / "results/e/encoder_ctc/curve.jsonl")
    assert second["loss"] < first["loss"]
    assert "words" in mmflow.load("results/e/encoder_ctc").predict(files[0])


def test_a_timm_model_classifies(trained, tmp_path):
    colours = {"red": (200, 30, 30), "blue": (30, 30, 200)}
    random, rows = np.random.default_rng(0), []
    for number, name in enumerate([*colours] * 20):
        pixels = np.uint8(colours[name] + random.integers(-30, 30, (32, 32, 3)))
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
        rows.append({"image": f"{number}.png", "label": name})
    write_table(tmp_path / "list.csv", rows)
    models = {"mlp": {"encoders": {"image": "timm"}, "train": {"epochs": 8}}}
    summary = trained({"d": {"path": "list.csv", "features": {"image": {}}}}, models=models)
    assert summary["models"]["mlp"]["scores"]["accuracy"] == 1
    assert len(summary["models"]["mlp"]["params"]["encoders.image.revision"]) == 40


@pytest.mark.parametrize(
    ("encoders", "message"),
    [
        ({"txet": "lstm"}, "no input 'txet'.*text"),
        ({"text": "lsmt"}, "encoders.text.*'lsmt' is unknown.*lstm"),
        ({"text": {"kind": "lstm", "widht": 4}}, "encoders.text.*unknown key 'widht'"),
        ({"text": "timm"}, "takes image or video inputs"),
    ],
)
def test_mistakes_are_explained(trained, tmp_path, encoders, message):
    write_table(tmp_path / "list.csv", [{"text": f"t{n}", "label": n % 2} for n in range(20)])
    with pytest.raises(MmflowError, match=message):
        trained(
            {"d": {"path": "list.csv", "features": {"text": {}}}},
            models={"mlp": {"encoders": encoders}},
        )
