"""Pretrained features and encoders, against what transformers and timm compute themselves."""

import os
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import timm
import torch
import transformers
from helpers import write_noise, write_table
from PIL import Image
from test_contract import fit_of, losses, on_devices, schedules  # noqa: F401

import mmflow
from mmflow import MmflowError
from mmflow.core.files import read_jsonl
from mmflow.core.hub import from_hub
from mmflow.data.example import Example
from mmflow.data.features import parse_features
from mmflow.data.networks.timm_network import Backbone
from mmflow.encoders import InputShape, keep_frozen, parse_encoder
from mmflow.training.fit import run_fits

MINILM, WHISPER = "sentence-transformers/all-MiniLM-L6-v2", "openai/whisper-tiny"
TEXTS = ["A small red star.", "No.", "It was the best of times, and it was the worst of times."]
SMALL = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 32}
WORDS = {"vocab_size": 30_522, "pad_token_id": 0}
# For each architecture: its form of input, and the settings of a tiny model.
ARCHITECTURES = {
    "bert": ("text", SMALL | WORDS),
    "mpnet": ("text", SMALL | WORDS),
    "modernbert": ("text", SMALL | WORDS | {"local_attention": 4}),
    "t5": ("text", WORDS | {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 4}),
    "vit": ("image", SMALL | {"image_size": 32, "patch_size": 8}),
    "resnet": ("image", {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4}),
    "wav2vec2": ("waveform", SMALL | {"conv_dim": [8] * 7}),
}


def features_of(modality, sources, **settings):
    block = {"kind": "pretrained", "precision": "fp32"} | settings
    feature = parse_features({modality: block}, "test")[modality]
    examples = [Example("", {modality: source}, text=source) for source in sources]
    feature.finish(records := [feature.extract(example) for example in examples])
    return [r[f"{modality}_values"].reshape(r[f"{modality}_shape"]) for r in records]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Gives the block that names a model of an architecture, with random weights."""

    def block(architecture):
        if architecture == "whisper":
            return "waveform", {"kind": "huggingface", "name": WHISPER}
        if architecture in ("resnet10t", "test_vit"):
            from safetensors.torch import save_file

            file = tmp_path_factory.mktemp("timm") / "model.safetensors"
            save_file(timm.create_model(architecture).state_dict(), file)
            return "image", {"kind": "timm", "name": architecture, "weights": str(file)}
        form, settings = ARCHITECTURES[architecture]
        folder = tmp_path_factory.mktemp(architecture)
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(architecture, **settings)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        preprocessors = {
            "text": lambda: from_hub("AutoTokenizer", MINILM, None),
            "image": lambda: transformers.ViTImageProcessor(size={"height": 32, "width": 32}),
            "waveform": transformers.Wav2Vec2FeatureExtractor,
        }
        preprocessors[form]().save_pretrained(folder)
        return form, {"kind": "huggingface", "name": architecture, "folder": str(folder)}

    return block


@pytest.fixture
def photo(tmp_path):
    coarse = np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((300, 200)).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@torch.no_grad()
def test_text_features_are_transformers_states_whatever_shares_their_batch():
    model, tokenizer = (from_hub(kind, MINILM, None) for kind in ("AutoModel", "AutoTokenizer"))
    ours = features_of("text", TEXTS, layers=[2, -1], pooling="none")
    for text, steps in zip(TEXTS, ours, strict=True):
        states = model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True)
        expected = torch.cat([states.hidden_states[2], states.last_hidden_state], dim=2)[0]
        np.testing.assert_allclose(steps, expected, atol=1e-4)
    together = features_of("text", ["Two stars, one red.", *TEXTS])[1]
    np.testing.assert_array_equal(together, features_of("text", TEXTS[:1])[0])
    np.testing.assert_allclose(together, ours[0][:, 384:].mean(axis=0), atol=1e-5)


@torch.no_grad()
def test_whisper_gives_its_own_states_on_a_whole_window_and_reads_on_beyond_it(tmp_path):
    file = write_noise(tmp_path / "a.wav", seconds=31)
    extractor = from_hub("AutoFeatureExtractor", WHISPER, None)
    inputs = extractor(soundfile.read(file)[0], sampling_rate=16_000, return_tensors="pt")
    published = from_hub("AutoModel", WHISPER, None).encoder(**inputs, output_hidden_states=True)
    (ours,) = features_of("audio", [file], name=WHISPER, layers=[1, 4], pooling="none")
    assert len(ours) == 31 * 50
    expected = torch.cat([published.hidden_states[1], published.last_hidden_state], dim=2)[0]
    np.testing.assert_allclose(ours[:1500], expected, atol=2e-3, rtol=1e-3)


@torch.no_grad()
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_a_picture_gets_its_models_published_preprocessing(photo, name):
    inputs = from_hub("AutoImageProcessor", name, None)(Image.open(photo), return_tensors="pt")
    expected = from_hub("AutoModel", name, None)(**inputs).pooler_output.flatten()
    np.testing.assert_allclose(features_of("image", [photo], name=name)[0], expected, atol=2e-3)


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("fraction", [0.875, 1, 1.15])
def test_timms_crop_settings_are_followed(photo, mode, fraction):
    backbone = Backbone("resnet10t", 64, None, None, pretrained=False)
    backbone.view |= {"crop_mode": mode, "crop_pct": fraction}
    expected = timm.data.create_transform(**backbone.view, normalize=False)(Image.open(photo))
    difference = backbone.crop(Image.open(photo)).astype(int) - expected.permute(1, 2, 0).numpy()
    assert np.abs(difference).mean() < 6  # of 255. Ours crops at fractions of a pixel


@torch.no_grad()
def test_timm_gives_an_embedding_or_its_layers(photo):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    pixels = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(
        Image.open(photo)
    )
    maps = model.forward_intermediates(pixels[None], [3, 4], intermediates_only=True)
    expected = torch.cat([each.mean(dim=(0, 2, 3)) for each in maps])
    (ours,) = features_of("image", [photo], name="timm/resnet18.a1_in1k", layers=[3, 4])
    assert np.corrcoef(ours, expected)[0, 1] > 0.99
    (embedding,) = features_of("image", [photo], name="timm/resnet18.a1_in1k")
    np.testing.assert_allclose(embedding, ours[256:], atol=1e-4)


def built(block, form, **settings):
    shape = InputShape(form, {"text": 0, "image": 32, "waveform": 16_000}[form])
    encoder = parse_encoder(block | settings).build(shape)
    next(encoder.children()).fetch_published_weights()
    return encoder.eval()


def batch_of(form):
    generator = torch.Generator().manual_seed(0)
    if form == "image":
        return torch.randint(256, (2, 32, 32, 3), generator=generator).to(torch.uint8), None
    if form == "text":
        return torch.tensor([[*range(101, 113)], [101, 7, 8, 102] + [0] * 8]), torch.tensor([12, 4])
    values = torch.randn(2, 6_000, generator=generator)
    values[1, 2_500:] = 0
    return values, torch.tensor([6_000, 2_500])


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "whisper", "resnet10t", "test_vit"])
def test_going_on_from_frozen_states_gives_the_same_outputs_and_gradients(tiny, architecture):
    form, block = tiny(architecture)
    encoder, (values, lengths) = built(block, form, tune=2), batch_of(form)
    steps = None if lengths is None else encoder.output_lengths(lengths)
    with torch.no_grad():
        frozen = encoder.frozen_states(values, lengths)
    outcomes = []
    for outputs in (
        encoder(values, lengths),
        *(
            encoder.from_frozen(frozen, steps, values)
            for _ in range(2)  # the second skips more
        ),
    ):
        real = outputs[1, : None if steps is None else steps[1]]
        tuned = [p for p in encoder.parameters() if p.requires_grad]
        gradients = torch.autograd.grad(real[..., 0].sum(), tuned, allow_unused=True)
        outcomes.append((real, torch.cat([g.flatten() for g in gradients if g is not None])))
    for outcome in outcomes[1:]:
        torch.testing.assert_close(outcome, outcomes[0], atol=1e-3, rtol=1e-3)
    if lengths is not None:  # nor does padding change anything
        alone = encoder(values[1:, : lengths[1]], lengths[1:])[0]
        torch.testing.assert_close(outcomes[0][0], alone, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("tune", "layers"), [(False, set()), (1, {3}), ("lora", {0, 1, 2, 3}), (True, {0, 1, 2, 3})]
)
def test_tune_says_which_layers_learn(tiny, tune, layers):
    form, block = tiny("bert")
    encoder, published = built(block, form, tune=tune, layers="all"), built(block, form)
    names = [name for name, p in encoder.named_parameters() if p.requires_grad]
    assert {int(n.split(".layer.")[1][0]) for n in names if ".layer." in n} == layers
    assert any("embeddings" in name for name in names) == (tune is True)
    assert all("lora_" in name for name in names if ".layer." in name) == (tune in (False, "lora"))
    assert "layer_logits" in names
    torch.testing.assert_close(encoder.outputs(*batch_of(form))[-1], published(*batch_of(form)))
    keep_frozen(encoder.train())
    assert encoder.network.stack.layers[0].training == (0 in layers)


def test_every_way_of_tuning_in_one_experiment_with_frozen_work_done_once(tiny, trained, tmp_path):
    random, rows = np.random.default_rng(0), []
    for number in range(90):
        word = str(random.choice(["good", "bad"]))
        rows.append({"text": f"film {number} was {word}", "label": word})
    write_table(tmp_path / "list.csv", rows)
    block, train = tiny("bert")[1], {"epochs": 12, "backbone_lr": 0.003, "lr": 0.01}
    ways = {"frozen": False, "top": 2, "lora": "lora", "whole": True}
    models = {
        label: {"model": "mlp", "encoders": {"text": block | {"tune": tune}}, "train": train}
        for label, tune in ways.items()
    }
    dataset = {"path": "list.csv", "features": {"text": {}}}
    summary = trained({"d": dataset}, models=models, split={"method": "kfold", "folds": 2})
    assert all(summary["models"][label]["scores"]["accuracy"] > 0.9 for label in ways)
    assert len(summary["comparisons"]) == 10
    assert len(list(tmp_path.glob(".mmflow/**/states/*/*/*.arrow"))) == 2
    texts = {f"list:{number + 1:07}": row["text"] for number, row in enumerate(rows)}
    for label in ways:  # a stored model computes from raw text what the test did from the cache
        line = read_jsonl(tmp_path / f"results/e/{label}/predictions.jsonl")[0]
        found = mmflow.load(f"results/e/{label}/first_fold").predict({"text": texts[line["id"]]})
        assert found["probabilities"] == pytest.approx(line["probabilities"], abs=0.02)


@on_devices
@pytest.mark.parametrize("tune", [False, 2])
def test_the_cache_changes_nothing_in_training(tiny, schedules, tune, device, tmp_path):  # noqa: F811
    encoders = {"image": tiny("vit")[1] | {"tune": tune, "layers": [3, 4]}}
    curves = []
    for name, states in ("whole", None), ("cached", tmp_path / "states"):
        fit = fit_of(schedules["classify"], "mlp", tmp_path / name, device=device, precision="fp32")
        fit = replace(fit, settings=fit.settings | {"encoders": encoders}, code=None, states=states)
        run_fits([fit], 1)
        curves.append(losses(fit))
    assert list(tmp_path.glob("states/*/*.arrow"))
    assert curves[1] == pytest.approx(curves[0], rel=2e-3)


def test_frozen_states_are_computed_once(tmp_path):
    from mmflow.models.frozen_states import FrozenStates

    computed = []

    def compute(rows):
        computed.extend(rows)
        return [np.full((1 + row % 3, 2), row, np.float16) for row in rows]

    rows = np.arange(300)[::-1]
    FrozenStates(tmp_path, rows, compute, print)
    os.remove(min(tmp_path.glob("*.arrow")))
    states = FrozenStates(tmp_path, rows, compute, (announced := []).append)
    assert announced == ["running its frozen layers, 0% done"]
    assert len(computed) == 300 + 128
    assert states[299].tolist() == [[299, 299]] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"layers": [9]}, "has 4 layers"), ({"tune": 3, "layers": 2}, "only 2 layers")],
)
def test_layers_that_are_not_there_are_explained(tiny, settings, message):
    with pytest.raises(MmflowError, match=message):
        built(tiny("bert")[1], "text", **settings)


def test_a_model_of_another_modality_is_refused():
    with pytest.raises(MmflowError, match="is no encoder of texts"):
        features_of("text", TEXTS, name=WHISPER)
