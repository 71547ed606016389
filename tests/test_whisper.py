"""Whisper, against the transformers library's own, on real speech."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers
from helpers import fit_labels, write_table

import mmflow
from mmflow.data.audio import load_audio
from mmflow.tasks.speech.recordings import dataset_of
from mmflow.tasks.speech.whisper.search import Hypothesis
from mmflow.tasks.speech.whisper.times import first_steps

TINY = "openai/whisper-tiny"
WAVEFORM = {"audio": {"kind": "waveform"}}


@pytest.fixture
def whisper(project, speech_params):
    def fit(**settings):
        settings["train"] = {"precision": "fp32"} | settings.get("train", {})
        params = speech_params(whisper={"name": TINY} | settings)
        params["datasets"]["d"]["features"] = WAVEFORM
        params["experiments"]["e"]["split"] = {"method": "holdout", "test": 0.03, "grouped": False}
        fit_labels(project(params))
        return mmflow.load("results/e/whisper")

    return fit


@pytest.fixture(scope="module")
def utterances(corpora):
    files = sorted((corpora / "librispeech").rglob("*.flac"))[::14]
    return [load_audio(file, 16_000, 60)[0] for file in files]


def test_with_full_padding_it_equals_the_library(whisper, utterances):
    predictor = whisper(padding="full", language="English")
    processor = transformers.AutoProcessor.from_pretrained(TINY)
    library = transformers.WhisperForConditionalGeneration.from_pretrained(TINY)
    given = processor(
        utterances, sampling_rate=16_000, return_tensors="pt", return_attention_mask=True
    )
    output = library.generate(**given, language="en", return_token_timestamps=True)
    texts = processor.batch_decode(output["sequences"], skip_special_tokens=True)
    data = dataset_of(utterances, predictor.features["audio"])
    found = predictor.model.transcribe(data, np.arange(len(data)), timed=True)
    assert [each["text"] for each in found] == [text.strip() for text in texts]
    errors = []
    for each, times in zip(found, output["token_timestamps"], strict=True):
        assert " ".join(word["word"] for word in each["words"]) == each["text"]
        errors += [float((word["end"] - times).abs().min()) for word in each["words"]]
    assert np.median(errors) <= 0.021


def test_sampled_padding_changes_little_and_no_batch_changes_anything(whisper, utterances):
    clips = [*utterances, np.resize(utterances[0], 30 * 16_000)]
    by_padding = {}
    for padding in "full", "sampled":
        predictor = whisper(padding=padding, language="en")
        model, data = predictor.model, dataset_of(clips, predictor.features["audio"])
        prompt = torch.tensor([model.tokens.prompt("en")] * len(clips))
        with torch.no_grad():
            memory = model.listen(model.inputs(data, np.arange(len(clips))))
            by_padding[padding] = model.decoder.logits(
                model.decoder(prompt, memory)[:, -1]
            ).softmax(1)
    alone = model.listen(model.inputs(data, np.arange(1)))
    first = model.decoder.logits(model.decoder(prompt[:1], alone)[:, -1]).softmax(1)
    torch.testing.assert_close(first[0], by_padding["sampled"][0], atol=1e-4, rtol=0)
    differences = (by_padding["full"] - by_padding["sampled"]).abs().sum(dim=1) / 2
    assert differences.mean() < 0.2
    assert differences[-1] < 1e-3  # where the sound leaves nothing to sample


def test_a_long_recording_is_timed_and_silence_has_no_words(whisper, utterances, tmp_path):
    predictor = whisper()
    parts = [utterances[0], np.zeros(70 * 16_000), utterances[1]]
    for name, samples in [("long", np.concatenate(parts)), *enumerate(parts)]:
        soundfile.write(tmp_path / f"{name}.wav", samples, 16_000)
    found = predictor.predict(tmp_path / "long.wav", out=tmp_path / "out")
    first, silence, second = predictor.predict([tmp_path / f"{n}.wav" for n in range(3)])
    assert (silence["text"], first["language"]) == ("", "en")
    assert abs(len(found["words"]) - len(first["words"]) - len(second["words"])) <= 2
    offset = (len(parts[0]) + len(parts[1])) / 16_000
    assert found["words"][-2]["end"] == pytest.approx(offset + second["words"][-2]["end"], abs=0.3)
    assert Path(found["files"]["vtt"]).read_text().startswith("WEBVTT")
    data = dataset_of([np.concatenate(parts)], predictor.features["audio"])
    assert predictor.model.predict(data, np.arange(1))[0]["text"] == found["text"]
    with pytest.raises(mmflow.MmflowError, match="Use a CTC model for --transcript"):
        predictor.predict(tmp_path / "0.wav", transcript="a")


@pytest.mark.parametrize("tune", [True, "lora"])
def test_tuning_learns_new_words_in_the_same_table(project, corpora, tmp_path, tune):
    """English digits, which it must write in Welsh."""
    words, rows = ["DIM", "UN", "DAU"], []
    for file in sorted((corpora / "fsdd").rglob("[012]_*_[012].wav")):
        split = "test" if file.stem.endswith("2") else "train"
        rows.append({"audio": file, "text": words[int(file.stem[0])], "split": split})
    write_table(tmp_path / "list.csv", rows)
    train = {"epochs": 4, "batch_size": 4, "lr": 0.001 if tune is True else 0.003}
    block = {"model": "whisper", "name": TINY, "language": "en"}
    models = {"tuned": block | {"tune": tune, "train": train}, "published": block}
    dataset = {"corpus": "manifest", "path": "list.csv", "features": WAVEFORM}
    experiment = {"dataset": "d", "task": "speech", "split": {"validation": 0}, "models": models}
    summary = fit_labels(project({"datasets": {"d": dataset}, "experiments": {"e": experiment}}))
    scores = {label: entry["scores"]["wer"] for label, entry in summary["models"].items()}
    assert scores["tuned"] < 0.3 < scores["published"]
    assert len(summary["comparisons"]) == 3
    assert mmflow.load("results/e/tuned").predict(rows[0]["audio"])["text"].isupper()


def test_an_unknown_language_is_refused(whisper):
    with pytest.raises(mmflow.MmflowError, match="has no language 'klingon'"):
        whisper(language="klingon")


def test_a_loop_ends_a_transcript_and_a_short_repetition_does_not():
    def taken(tokens):
        found = Hypothesis(None)
        for token in tokens:
            if not found.is_finished:
                found.add(token, 0, end=0)
        return found.tokens

    assert taken([7, 8, *[1, 2, 3] * 100]) == [7, 8, 1, 2, 3]
    assert taken([7, *[1] * 12, 8, 0]) == [7, *[1] * 12, 8]


def test_warping_finds_the_cheapest_path_of_all():
    def paths(row, column):
        if (row, column) == (0, 0):
            yield [(0, 0)]
        for down, right in (1, 0), (0, 1), (1, 1):
            if row >= down and column >= right:
                yield from ([*path, (row, column)] for path in paths(row - down, column - right))

    for seed, shape in itertools.product(range(8), [(4, 6), (5, 3), (1, 4), (3, 1)]):
        costs = np.random.default_rng(seed).normal(size=shape)
        best = min(paths(shape[0] - 1, shape[1] - 1), key=lambda path: sum(costs[p] for p in path))
        expected = [min(column for row, column in best if row == own) for own in range(shape[0])]
        assert first_steps(costs).tolist() == expected
