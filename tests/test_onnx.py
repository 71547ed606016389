"""ONNX files of classifiers, regressors and recognisers, against `predict` on raw files."""

import re
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import transformers
import xxhash
from helpers import CHECKOUT, TINY_CTC, fit_labels, onnx_session, with_train, write_table
from PIL import Image

import mmflow
from mmflow.data.features.text import hash_terms, tokenize

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
BRIEFLY = {"train": {"epochs": 2}}
NUMBERS = {"modality": "numbers", "columns": ["a", "b"]}
FP32 = {"precision": "fp32"}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, random, rows = tmp_path_factory.mktemp("table"), np.random.default_rng(0), []
    for number in range(24):
        kind, count = number % 3, random.integers(3_000, 9_000)
        sound = 0.1 * np.sin(np.arange(count) * 0.1 * (1 + kind)) + random.normal(0, 0.05, count)
        soundfile.write(folder / f"{number}.wav", sound, 16_000)
        pixels = random.integers(0, 100, (32, 32, 3), np.uint8) + np.uint8(40 * kind)
        Image.fromarray(pixels).save(folder / f"{number}.png")
        row = {"audio": folder / f"{number}.wav", "image": folder / f"{number}.png"}
        row["text"] = " ".join(random.choice(["red", "green", "blue", "sea"], 2 + number % 5))
        row |= {"a": kind + random.normal(), "b": random.normal() if number % 5 else ""}
        rows.append(row | {"site": "xy"[number % 2], "label": "pqr"[kind], "y": 50 + 9 * kind})
    return write_table(folder / "list.csv", rows), rows


def raw_value(about, name, row, predictor):
    """What a user makes of one row, by the file's metadata."""
    if about["takes"] == "samples":
        return soundfile.read(row["audio"], dtype="float32")[0][None]
    if about["takes"] == "pictures":
        image, feature = Image.open(row["image"]), predictor.features["image"]
        if feature.kind == "backbone":
            return feature.network(feature.size).backbone.crop(image)[None]
        return (
            feature.network().crop(image, 32) if feature.kind == "pretrained" else np.array(image)
        )[None]
    if about["takes"] == "token ids":
        tokenizer = transformers.AutoTokenizer.from_pretrained(about["tokenizer"])
        return np.array([tokenizer(row["text"])["input_ids"]])
    if name == "text":
        return hash_terms(tokenize(row["text"], "unicode")).view(np.int64)[None]
    if about["takes"] == "hashed terms":
        hashes = [
            xxhash.xxh3_64_intdigest(f"{key}={row[key]}".encode()) for key in about["columns"]
        ]
        return np.array([hashes], np.uint64).view(np.int64)
    return np.array([[row[key] or np.nan for key in about["columns"]]], np.float32)


CASES = {
    "plain features": (
        {
            "audio": {"kind": "mfcc"},
            "image": {"kind": "pixels"},
            "text": {},
            "measures": NUMBERS,
            "place": {"modality": "categories", "columns": ["site"]},
        },
        {
            "linear": {"loss": "squared"},
            "mlp": BRIEFLY | {"audio": "pooled", "encoders": {"image": "cnn"}},
            "stacking": {"members": ["linear", "mlp"]},
        },
    ),
    "sequences": (
        {"audio": {"mels": 20}, "text": {}, "measures": NUMBERS},
        {
            "fusion": BRIEFLY
            | {"method": "attention", "width": 16}
            | {"encoders": {"audio": "lstm", "text": {"kind": "huggingface", "name": MINI_LM}}},
        },
    ),
    "pretrained features": (
        {
            "audio": {"kind": "pretrained", "name": "openai/whisper-tiny", "layers": 2} | FP32,
            "text": {"kind": "pretrained", "layers": 1} | FP32,
            "image": {"kind": "backbone", "size": 32} | FP32,
        },
        {"linear": {}},
    ),
    "a hub model of pictures": (
        {"image": {"kind": "pretrained", "size": 32, "layers": 1} | FP32},
        {"linear": {"loss": "logistic"}},
    ),
}


@pytest.mark.parametrize(
    ("task", "case"), [*(("classify", case) for case in CASES), ("regress", "plain features")]
)
def test_a_file_gives_what_predict_does(project, table, tmp_path, task, case):
    (file, rows), (features, models) = table, CASES[case]
    dataset = {"corpus": "manifest", "path": str(file), "features": features}
    dataset["columns"] = {"target": "y", "label": None} if task == "regress" else {}
    experiment = {"dataset": "d", "task": task, "models": models, "split": {"method": "holdout"}}
    fit_labels(project({"datasets": {"d": dataset}, "experiments": {"e": experiment}}))
    predictor = mmflow.load(f"results/e/{list(models)[-1]}")
    session, about = onnx_session(predictor, tmp_path / "a.onnx")
    for row in rows[:6]:
        inputs = about["inputs"].items()
        given = {name: raw_value(own, name, row, predictor) for name, own in inputs}
        (found,), expected = session.run(None, given)[0], predictor.predict(row)
        if task == "regress":
            assert found[0] == pytest.approx(expected["value"], abs=0.02)
        else:
            probabilities = dict(zip(about["classes"], found, strict=True))
            assert probabilities == pytest.approx(expected["probabilities"], abs=3e-3)
    baseline = "most_frequent" if task == "classify" else "mean"
    with pytest.raises(mmflow.MmflowError, match="Only `linear`, the networks"):
        mmflow.load(f"results/e/{baseline}").export(tmp_path / "b.onnx")


def test_the_manuals_lines_transcribe_as_predict_does(project, speech_params, speech_corpus):
    model = with_train(TINY_CTC, epochs=25, lr=0.01) | {"prior_epochs": 6}
    fit_labels(project(speech_params(ctc=model)))
    (predictor := mmflow.load("results/e/ctc")).export("model.onnx")
    (lines,) = re.findall(
        r"```python\n(.*?)```", (CHECKOUT / "docs/onnx.md").read_text(), re.DOTALL
    )
    assert len(lines.strip().splitlines()) <= 10
    for file in sorted(speech_corpus.rglob("*.wav"))[::40]:
        script = lines.replace('"talk.wav"', repr(str(file)))
        script += "import sys; assert not {'mmflow', 'torch'} & sys.modules.keys()"
        printed = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60)
        assert printed.strip() == predictor.predict(file)["text"] != ""


def test_a_model_that_branches_on_its_input_is_refused(project, speech_params, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "from mmflow.tasks.speech import Ctc\n"
        "class Mine(Ctc):\n"
        "    def __init__(self, config, facts):\n"
        "        super().__init__(config, facts)\n"
        "        self.head = torch.nn.Linear(self.bands, len(self.units))\n"
        "    def forward(self, features, lengths):\n"
        "        return self.head(features) * (9 if features.shape[1] > 200 else 1)\n"
    )
    fit_labels(project(speech_params(mine={"model": "mine.py:Mine", "train": {"epochs": 1}})))
    with pytest.raises(mmflow.MmflowError, match="cannot be exported"):
        mmflow.load("results/e/mine", trust_code=True).export("model.onnx")
    assert not (tmp_path / "model.onnx").exists()
