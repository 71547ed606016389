"""The speech models' contract. A model joins by being listed in MODELS."""

import itertools

import jiwer
import numpy as np
import pytest
import torch
from helpers import TINY_CTC, first_fold, listed_dataset, scores_for

from mmflow import MmflowError
from mmflow.core.code import load_class
from mmflow.core.devices import pick_device
from mmflow.encoders import InputShape, parse_encoder
from mmflow.encoders.spec_augment import Augment
from mmflow.ops import ctc_posteriors
from mmflow.tasks.speech.collator import frames_needed
from mmflow.tasks.speech.ctc import Ctc, label_prior_losses
from mmflow.tasks.speech.deep_speech2 import Recurrent
from mmflow.tasks.speech.task import Speech
from mmflow.tasks.speech.text import Units, normalize, read_lexicon, survey_units
from mmflow.training.model import Estimator, Run

_CNN = {"kind": "cnn", "stride": 8, "width": 48}
_CONFORMER = {"kind": "conformer", "width": 32, "layers": 1, "kernel": 7, "channels": 8}
SMALL_DS2 = {"model": "deep_speech2", "channels": 4, "width": 48, "layers": 1, "units": "word"}
MODELS = {
    "conv_ctc": TINY_CTC,
    "conv_ctc characters": TINY_CTC | {"units": "char", "stride": 2, "kernel": 9},
    "conv_ctc phones": TINY_CTC | {"units": "phone", "stride": 4},
    "conv_ctc pieces": TINY_CTC | {"units": "bpe", "bpe_size": 16, "stride": 4, "kernel": 9},
    "deep_speech2": SMALL_DS2 | {"units": "char"},
    "deep_speech2 streaming": SMALL_DS2 | {"lookahead": 5, "cell": "gru"},
    "encoder_ctc": {"model": "encoder_ctc", "units": "word", "encoder": _CNN},
    "encoder_ctc conformer": {"model": "encoder_ctc", "units": "word", "encoder": _CONFORMER},
}
_CONV = {"kind": "conv", "width": 48, "blocks": 1, "channels": 8, "stride": 8, "kernel": 5}
_LAS = {"model": "las", "units": "word", "width": 48, "encoder": _CONV, "ctc_weight": 0.3}
RECURRENT = {
    "las": _LAS | {"location": True},
    "seq2seq": _LAS | {"model": "seq2seq", "encoder": {"kind": "pyramid", "width": 32}},
    "framewise": {"model": "framewise", "units": "phone", "encoder": _CONV | {"stride": 4}},
}
NO_AUGMENT = {"speed": 0, "warp": 0, "frequency_masks": 0, "time_masks": 0}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def build(speech_data, speech_corpus):
    def build(settings, **changes):
        settings = Speech.presets.get(settings["model"], {}) | settings | changes
        kind = load_class(Speech.models[settings.pop("model")], Estimator)
        if settings["units"] == "phone":
            settings["lexicon"] = speech_corpus / "etc" / "demo.dic"
        config = kind.Config.parse(settings, "test")
        torch.manual_seed(0)
        return kind(config, kind.survey(config, speech_data, np.arange(len(speech_data))))

    return build


def test_every_model_is_listed():
    listed = {settings["model"] for settings in (MODELS | RECURRENT).values()}
    assert listed == {*Speech.models} - {*Speech.baselines, "wav2vec2", "whisper"}  # tested apart


@pytest.mark.parametrize("name", MODELS)
def test_an_output_does_not_depend_on_its_batch(build, speech_data, name):
    deeper = {"layers": 2} if "layers" in MODELS[name] else {}
    model = build(MODELS[name], **deeper).eval()
    rows = np.argsort(speech_data.arrays("audio").lengths)[[0, 40, -1]]
    together = model.logits(model.inputs(speech_data, rows))
    for row, expected in zip(rows, together, strict=True):
        batch = model.inputs(speech_data, np.array([row]))
        count = model.output_lengths(batch["lengths"])[0]
        torch.testing.assert_close(
            model.logits(batch)[0, :count], expected[:count], atol=1e-4, rtol=0
        )


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])]
)
@pytest.mark.parametrize("name", MODELS | RECURRENT)
def test_it_learns_to_transcribe_unseen_speakers(build, speech_data, tmp_path, name, device):
    train = {"epochs": 40, "batch_size": 8, "lr": 0.01, "precision": "fp32"}
    if name in ("las", "encoder_ctc", "deep_speech2 streaming"):  # or some seeds would not learn
        train |= {"epochs": 60, "lr": 0.005}
    model = build((MODELS | RECURRENT)[name], train=train, augment={"frequency_masks": 0})
    model.to(device)
    fold = first_fold(speech_data)
    model.fit(speech_data, fold, Run(Speech(), tmp_path, 0, pick_device(device)))
    scores = Speech().validate(model, speech_data, fold.test).scores
    assert scores["cer"] < (0.6 if name == "seq2seq" else 0.3)
    assert ("per" in scores) == (model.units.kind == "phone")


@pytest.mark.parametrize(
    "kind", [_CONV, {"kind": "pyramid"}, {"kind": "deep_speech2", "layers": 1}]
)
def test_an_encoders_states_do_not_depend_on_their_batch(build, speech_data, kind):
    model = build(_LAS, encoder=kind | {"width": 16}).eval()
    rows = np.argsort(speech_data.arrays("audio").lengths)[[0, -1]]
    alone, both = (
        model.listen(*model.plain(model.inputs(speech_data, r))) for r in (rows[:1], rows)
    )
    torch.testing.assert_close(
        alone.states[alone.mask], both.states[0, both.mask[0]], atol=1e-4, rtol=0
    )
    assert model.predict(speech_data, rows)[:1] == model.predict(speech_data, rows[:1])


def test_only_las_sees_more_than_the_final_state(build, speech_data):
    for name, attends in ("las", True), ("seq2seq", False):
        model = build(RECURRENT[name]).eval()
        memory = model.listen(*model.plain(model.inputs(speech_data, np.array([0]))))
        other = memory._replace(states=memory.states.clone())
        other.states[:, 1:4] += 1
        first, second = (model.step(torch.tensor([0]), [], own)[0] for own in (memory, other))
        assert torch.equal(first, second) != attends


@torch.no_grad()
def test_a_wide_beam_finds_the_best_transcript_for_its_length(build):
    small = build(_LAS, beam=64)
    units = {"kind": "word", "symbols": ["a", "b"], "lexicon": {}, "capitals": False}
    for seed in range(4):
        torch.manual_seed(seed)
        model = type(small)(small.config, small.facts | {"units": units}).eval()
        model.head[-1].weight.mul_(20)
        batch = {"features": torch.randn(1, 16, 24), "lengths": torch.tensor([16])}
        memory, scores = model.listen(*model.plain(batch)), {}
        for spelt in (s for size in range(5) for s in itertools.product([1, 2], repeat=size)):
            state, total = [], 0
            for before, unit in itertools.pairwise([0, *spelt, 0]):
                logits, state = model.step(torch.tensor([before]), state, memory)
                total += logits.log_softmax(dim=1)[0, unit]
            scores[spelt] = total / (len(spelt) + 1)
        assert model.search(batch) == [list(max(scores, key=scores.get))]


def test_scripts_without_spaces_are_scored_by_the_character():
    data = listed_dataset(2, text=["今天天气、很好。", "สวัสดี"])
    scores = scores_for(Speech(), data, [{"text": "今天 天汽很好"}, {"text": "สวัสดี"}])
    assert next(iter(scores.items())) == ("cer", 1 / 12)


def test_the_loss_sums_over_every_path():
    class Table(Ctc):
        def forward(self, features, lengths):
            return logits

    logits = torch.randn(1, 5, 3, generator=torch.Generator().manual_seed(0))
    units = {"kind": "char", "symbols": ["b", "e"], "lexicon": {}, "capitals": False}
    model = Table(Ctc.Config(augment=NO_AUGMENT), {"bands": 2, "cepstral": False, "units": units})
    inputs = {"features": torch.rand(1, 5, 2), "lengths": torch.tensor([5])}
    targets = {"units": [1, 2, 2], "unit_counts": [3], "frames_needed": [4]}
    probabilities, total = logits[0].softmax(dim=-1), 0
    for path in itertools.product(range(3), repeat=5):
        if [unit for unit, _ in itertools.groupby(path) if unit] == [1, 2, 2]:
            total += probabilities[range(5), path].prod()
    loss = model.loss(inputs | {name: torch.tensor(value) for name, value in targets.items()})
    torch.testing.assert_close(loss, -total.log())
    logits = torch.eye(3)[None, [1, 2, 2, 0, 2]]
    assert model.infer(inputs) == [{"text": "bee"}]


def test_frames_needed_is_where_the_loss_turns_finite():
    for units in itertools.product([1, 2], repeat=4):
        for frames in frames_needed(units) - 1, frames_needed(units):
            log_probs = torch.zeros(frames, 3).log_softmax(dim=-1)
            loss = torch.nn.functional.ctc_loss(log_probs, torch.tensor(units), [frames], [4])
            assert loss.isfinite() == (frames == frames_needed(units))


def test_short_utterances_are_left_out_and_speed_never_makes_more(build, speech_data, tmp_path):
    class Coarse(type(build(TINY_CTC))):
        def output_lengths(self, lengths):
            return lengths // 14

    small = build(TINY_CTC, units="char", augment={"speed": 0.5})
    model = Coarse(small.config, small.facts)
    fold = first_fold(speech_data)
    lengths, texts = model.lengths(speech_data, fold.train), speech_data.values("text", fold.train)
    short = sum(n // 14 < frames_needed(list(t)) for n, t in zip(lengths, texts, strict=True))
    assert 0 < short < len(fold.train)
    assert model.fit(speech_data, fold, Run(Speech(), tmp_path, 0))["left_out"] == short
    assert len(model.predict(speech_data, fold.test)) == len(fold.test)


def test_both_directions_equal_a_packed_bidirectional_lstm():
    ours, packed = Recurrent(3, 4, "lstm", both_ways=True), torch.nn.LSTM(3, 4, bidirectional=True)
    backwards = {f"{name}_reverse": value for name, value in ours.backwards.state_dict().items()}
    packed.load_state_dict(ours.forwards.state_dict() | backwards)
    x, lengths = torch.randn(2, 7, 3), [7, 4]
    rnn = torch.nn.utils.rnn
    expected = rnn.unpack_sequence(packed(rnn.pack_sequence([x[0], x[1, :4]]))[0])
    for found, both, length in zip(ours(x, torch.tensor(lengths)), expected, lengths, strict=True):
        torch.testing.assert_close(found[:length], both[:, :4] + both[:, 4:])


def test_stretching_is_linear_interpolation():
    features, tempo = torch.rand(2, 50, 3), torch.tensor([0.8, 1.3])
    found = Augment(warp=0).stretch(features, torch.tensor([50, 30]), tempo, 64)
    for example, length in enumerate([50, 30]):
        expected = np.interp(
            np.arange(64) * tempo[example].item(), range(length), features[example, :length, 1]
        )
        np.testing.assert_allclose(found[example, :, 1], expected, atol=1e-5)


def test_masks_stay_within_their_limits():
    torch.manual_seed(0)
    kept = Augment().mask(torch.ones(200, 300, 50), torch.full((200,), 200)).bool()
    bands, frames = (~kept.any(dim=1)).sum(dim=1), (~kept.any(dim=2)).sum(dim=1)
    assert 9 < bands.max() <= 2 * 9
    assert 10 < frames.max() <= 2 * 10
    assert kept[:, 200:].any(dim=2).all()


def test_error_rates_are_pooled_as_jiwer_pools_them():
    random = np.random.default_rng(0)
    said, heard = (
        [" ".join(random.choice(["a", "bc", "def"], random.integers(low, 9))) for _ in range(50)]
        for low in (1, 0)
    )
    data, predictions = listed_dataset(50, text=said), [{"text": text} for text in heard]
    scores = scores_for(Speech(), data, predictions)
    assert scores == pytest.approx({"wer": jiwer.wer(said, heard), "cer": jiwer.cer(said, heard)})


def test_normalize():
    assert (
        normalize(" \u2018Don\u2019t\u2019, CAFE\u0301-owner!  नमस्ते। ") == "don't café owner नमस्ते"
    )


def test_phones_lead_back_to_the_nearest_word(tmp_path):
    (lexicon := tmp_path / "a.dic").write_text(
        ";;; note\nTOO  T UW\nTWO\tT UW\nTWO(2) T AH\n\nSEVEN S EH V AH N # number\n"
    )
    assert read_lexicon(lexicon)["two"] == ["T", "UW"]
    units = Units(**survey_units(["TWO TWO TOO SEVEN"], "phone", lexicon))
    assert units.decode(units.encode("too seven")[:-1])["text"] == "TWO SEVEN"
    with pytest.raises(MmflowError, match=r"a\.dic lacks 1 words.*nine"):
        survey_units(["nine"], "phone", lexicon)


def test_a_wide_lstm_keeps_float32_for_a_small_batch_on_a_cpu():
    layer, x = Recurrent(3, 1024, "lstm", both_ways=False), torch.randn(2, 4, 3).bfloat16()
    with torch.autocast("cpu"):
        mixed = layer(x, lengths := torch.tensor([4, 4]))
    assert torch.equal(mixed, layer(x.float(), lengths))


def test_a_conformer_block_equals_that_of_transformers():
    from transformers.models.wav2vec2_conformer import modeling_wav2vec2_conformer as library

    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 64}
    config = library.Wav2Vec2ConformerConfig(
        **sizes, conv_depthwise_kernel_size=5, hidden_act="swish", attn_implementation="eager"
    )
    theirs = library.Wav2Vec2ConformerEncoderLayer(config).eval()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    attention, convolution = theirs.self_attn, theirs.conv_module
    settings = {"kind": "conformer", "width": 16, "heads": 2, "kernel": 5, "stride": 1, "layers": 1}
    encoder = parse_encoder(settings).build(InputShape("sequence", 3)).eval()
    ours, projections = encoder.blocks[0], [getattr(attention, f"linear_{n}") for n in "qkv"]
    in_our_order = [
        *theirs.ffn1_layer_norm.parameters(),
        *theirs.ffn1.parameters(),
        *theirs.ffn2_layer_norm.parameters(),
        *theirs.ffn2.parameters(),
        attention.pos_bias_u,
        attention.pos_bias_v,
        *theirs.self_attn_layer_norm.parameters(),
        torch.cat([each.weight for each in projections]),
        torch.cat([each.bias for each in projections]),
        attention.linear_pos.weight,
        *attention.linear_out.parameters(),
        *convolution.parameters(),
        *theirs.final_layer_norm.parameters(),
    ]
    for own, other in zip(ours.parameters(), in_our_order, strict=True):
        own.data = other.data.reshape(own.shape)
    values = torch.randn(1, 9, 3)
    states = encoder.project(values)
    positions = library.Wav2Vec2ConformerRelPositionalEmbedding(config)(states)
    expected = theirs(states, relative_position_embeddings=positions)
    expected = expected[0] if isinstance(expected, tuple) else expected
    torch.testing.assert_close(encoder(values, torch.tensor([9])), expected, atol=1e-4, rtol=1e-4)


def test_pieces_are_the_commonest_merges_and_spell_any_word():
    texts = ["lower lowest slow", "newer newest", "Šťastný 你好"] * 3
    units = Units(**survey_units(texts, "bpe", None, None, 26))
    assert len(units.symbols) == 26 + 1
    assert {"we", "lo"} <= set(units.symbols)
    for text in "lowest newer", "rosewool", "好 šťastný":
        assert units.decode(units.encode(text))["text"] == text
    assert len(units.encode("lowest")) < 4
    assert len(survey_units(texts, "bpe", None, None, 2)["symbols"]) == len(set("".join(texts)))


def test_the_label_prior_weighs_paths_as_the_forward_backward_algorithm_does():
    logits = torch.randn(2, 7, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    outputs, labels = torch.tensor([7, 5]), [[1, 3, 3], [2]]
    batch = {"units": torch.tensor([1, 3, 3, 2]), "unit_counts": torch.tensor([3, 1])}
    label_prior_losses(logits, outputs, batch).sum().backward()
    real = [
        logits.detach()[row, :count].softmax(dim=1).numpy() for row, count in enumerate(outputs)
    ]
    prior = np.concatenate(real).mean(axis=0)
    for row, probabilities in enumerate(real):
        posteriors, _ = ctc_posteriors(np.log(probabilities / prior), np.array(labels[row]))
        expected = probabilities - posteriors
        np.testing.assert_allclose(logits.grad[row, : outputs[row]], expected, atol=1e-5)
    assert not logits.grad[1, 5:].any()
