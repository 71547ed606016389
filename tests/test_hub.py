"""Pretrained weights, from a small hub of the tests' own on loopback."""

import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import make_project, run
from PIL import Image

from mmflow.data.shards import Dataset

FIRST, SECOND = "a" * 40, "b" * 40
BACKBONE = "test_resnet.r160_in1k"


class Hub(BaseHTTPRequestHandler):
    """Serves /OWNER/NAME/resolve/REVISION/FILE from `server.files`, and notes each method."""

    def do_HEAD(self):
        self.server.requests.append(self.command)
        _, owner, name, *rest = self.path.split("/")
        revision, file = ["", "", *rest][-2:]
        commit = self.server.main if revision == "main" else revision
        body = self.server.files.get((f"{owner}/{name}", commit, file))
        self.send_response(404 if body is None else 200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("Content-Length", str(len(body or b"")))
        if body is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        else:
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.end_headers()
        return body or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files, server.requests, server.main = {}, [], FIRST
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "downloads"))
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    yield server
    server.shutdown()


def test_features_keep_to_one_revision_and_one_precision(hub, tmp_path):
    for seed, commit in enumerate([FIRST, SECOND]):
        torch.manual_seed(seed)
        weights = safetensors.torch.save(timm.create_model(BACKBONE).state_dict())
        hub.files[f"timm/{BACKBONE}", commit, "model.safetensors"] = weights
        hub.files[f"timm/{BACKBONE}", commit, "config.json"] = b"{}"

    def prepared(images, **settings):
        for number in range(images):
            pixels = np.random.default_rng(number).integers(256, size=(32, 32, 3), dtype=np.uint8)
            (tmp_path / "raw/x").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / f"raw/x/{number}.png")
        image = {"kind": "backbone", "name": BACKBONE, "size": 32} | settings
        block = {"corpus": "folders", "path": "raw", "features": {"image": image}}
        make_project(tmp_path, {"datasets": {"d": block}})
        said = run(tmp_path, "mmflow", "prepare", "d", DVC_STAGE="prepare@d")
        data = Dataset.open(tmp_path / "data/shards/d")
        fingerprint = (tmp_path / ".mmflow/fingerprints/prepare-d").read_text()
        return said, data.features["image"], data.arrays("image")[0].tolist(), fingerprint

    _, recorded, first, _ = prepared(2)
    assert recorded["revision"] == FIRST
    assert recorded["precision"] in ("bf16", "fp32")

    hub.main = SECOND  # the publisher updates the model, and the corpus grows
    said, grown, same, before = prepared(3)
    assert ("(1 extracted anew)" in said, grown, same) == (True, recorded, first)

    other = "fp32" if recorded["precision"] == "bf16" else "bf16"
    assert "(3 extracted anew)" in prepared(3, precision=other)[0]

    download = f"import huggingface_hub as h; h.hf_hub_download('timm/{BACKBONE}', 'config.json')"
    run(tmp_path, sys.executable, "-c", download)
    said, updated, second, after = prepared(3)
    assert ("(3 extracted anew)" in said, updated["revision"]) == (True, SECOND)
    assert second != first
    assert after != before


def test_a_model_without_safetensors_is_not_sent_for_conversion(hub, tmp_path):
    config = {"model_type": "wav2vec2", "architectures": ["Wav2Vec2ForCTC"]}
    hub.files["lab/private", FIRST, "config.json"] = json.dumps(config).encode()
    hub.files["lab/private", FIRST, "pytorch_model.bin"] = b"a pickle"
    script = (
        "import transformers.modeling_utils as m\n"
        "m.auto_conversion = lambda *a, **k: exit('asked for a conversion')\n"
        "from mmflow.core.hub import from_hub\n"
        "from_hub('AutoModelForCTC', 'lab/private', None)\n"
    )
    output = run(tmp_path, sys.executable, "-c", script, fails=True)
    assert "has safetensors weights" in output
    assert set(hub.requests) == {"GET", "HEAD"}


def test_check_refuses_an_untuned_encoder_without_a_head(hub, tmp_path, speech_params):
    config = {"model_type": "whisper", "architectures": ["WhisperForConditionalGeneration"]}
    hub.files["openai/whisper-tiny", FIRST, "config.json"] = json.dumps(config).encode()
    params = speech_params(wav2vec2={"name": "openai/whisper-tiny"})
    params["datasets"]["d"]["features"] = {"audio": {"kind": "waveform"}}
    output = run(make_project(tmp_path, params), "mmflow", "check", fails=True)
    assert "has no CTC head, and so must learn one" in " ".join(output.split())
