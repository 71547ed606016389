"""Trained speech models in use: decoders, times, long recordings, ONNX and MLflow."""

import json
import tracemalloc
from types import SimpleNamespace

import av
import jiwer
import numpy as np
import pandas
import pytest
import soundfile
import torch
from helpers import CHECKOUT, TINY_CTC, make_project, onnx_session, run, with_train
from praatio import textgrid

import mmflow
from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.core.files import read_json, read_jsonl
from mmflow.demo.speech import LEXICON
from mmflow.experiment.results import write_results
from mmflow.experiment.schedule import Schedule
from mmflow.experiment.scoring import describe_models
from mmflow.report.page import render_page
from mmflow.stages.prepare import prepare
from mmflow.tasks.speech.recordings import dataset_of
from mmflow.tasks.speech.subtitles import as_vtt
from mmflow.tasks.speech.text import Units
from mmflow.tasks.speech.timing import spell_out, time_words
from mmflow.training.fit import run_fits


@pytest.fixture(scope="module")
def trained(tmp_path_factory, speech_params, speech_corpus):
    lexicon, conv = str(speech_corpus / "etc/demo.dic"), {"kind": "conv", "width": 32, "blocks": 1}
    ctc = with_train(TINY_CTC, epochs=40, lr=0.01) | {"stride": 4, "units": "phone"}
    params = speech_params(
        ctc=ctc | {"lexicon": lexicon},
        beam={"reuse": "ctc", "decoder": {"order": 2, "n_best": 3}},
        framewise={"lexicon": lexicon, "aligner": "ctc", "encoder": conv, "train": {"epochs": 12}},
        las={"units": "word", "encoder": conv, "width": 16, "train": {"epochs": 1}},
    )
    phones = {"framewise": {"encoder": conv, "train": {"epochs": 12}}}
    params["experiments"]["p"] = {"dataset": "d", "task": "phones", "models": phones}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := make_project(tmp_path_factory.mktemp("speech use"), params))
        prepare(project := Project(), "d")
        summaries = {}
        for name in "ep":
            schedule = Schedule(parse_experiment(project, name))
            for model in schedule.plan.models:
                run_fits(schedule.finals(model), 1)
            summaries[name] = write_results(project, schedule, describe_models(schedule))
    (folder / "report.html").write_text(render_page(folder / "results", summaries))
    return folder


def true_words(file):
    """Each word's start and end, from the generator's phone boundaries."""
    lines = [line.split() for line in file.with_suffix(".phn").read_text().splitlines()]
    pauses = np.array([line[:2] for line in lines if line[2] == "SIL"], float) / 16_000
    return pauses.ravel()[1:-1].reshape(-1, 2)


@pytest.fixture(scope="module")
def talk(trained, speech_corpus):
    """The test utterances end to end, for about a minute; the text; and its words' times."""
    sounds, texts, times = [], [], []
    for line in read_jsonl(trained / "results/e/ctc/predictions.jsonl") * 2:
        file = speech_corpus / "wav" / f"{line['id']}.wav"
        times.append(true_words(file) + sum(map(len, sounds)) / 16_000)
        sounds += [soundfile.read(file)[0], np.random.default_rng(0).normal(0, 0.002, 4_000)]
        texts.append(line["truth"])
    soundfile.write(trained / "a talk.mp3", np.concatenate(sounds), 16_000)
    return trained / "a talk.mp3", " ".join(texts), np.concatenate(times)


def test_a_decoder_reuses_its_models_weights(trained):
    scores = read_json(trained / "metrics/e.json")
    assert scores["beam"]["wer"] <= scores["ctc"]["wer"] + 0.03 < 0.2
    assert scores["framewise"]["wer"] < 0.3
    ctc, beam = (mmflow.load(trained / f"results/e/{label}").model for label in ("ctc", "beam"))
    assert all(map(torch.equal, ctc.parameters(), beam.parameters()))
    assert not (trained / "results/e/beam/curve.jsonl").exists()
    lines = read_jsonl(trained / "results/e/beam/predictions.jsonl")
    assert all(line["n_best"][0]["text"] == line["text"] for line in lines)
    assert {word for line in lines for own in line["n_best"] for word in own["text"].split()} <= {
        *LEXICON
    }


def test_reuse_changes_only_the_decoder_and_adding_it_retrains_nothing(project, speech_params):
    def folders(**models):
        params = speech_params(ctc=TINY_CTC, **models)
        params["experiments"]["e"]["split"] = {"method": "kfold", "folds": 2}
        prepare(opened := project(params), "d")
        schedule = Schedule(parse_experiment(opened, "e"))
        return [fit.folder for fit in schedule.finals(schedule.plan.models[0])]

    assert folders() == folders(beam={"reuse": "ctc", "decoder": {}})
    with pytest.raises(mmflow.MmflowError, match=r"beam\.width would need training"):
        folders(beam={"reuse": "ctc", "width": 8})
    with pytest.raises(mmflow.MmflowError, match="Did you mean 'ctc'"):
        folders(beam={"reuse": "ctcc"})


def test_frames_are_named_from_given_boundaries(trained):
    scores = read_json(trained / "metrics/p.json")
    assert (
        scores["framewise"]["frame_accuracy"]
        > 0.8
        > 0.55
        > scores["most_frequent"]["frame_accuracy"]
    )


def test_the_report_shows_outputs_attention_errors_and_speakers(trained):
    page = (trained / "report.html").read_text()
    for part in 'alt="outputs"', 'alt="las: attention"', 'alt="ctc: speakers"', "Worst utterances":
        assert part in page
    assert page.count("<del>") > 3


def test_a_long_recording_is_transcribed_with_times(trained, talk):
    file, text, times = talk
    assert times.max() > 45
    found = mmflow.load(trained / "results/e/beam").predict(file)
    assert jiwer.wer(text, found["text"]) < 0.25
    assert " ".join(word["word"] for word in found["words"]) == found["text"]
    middles = np.array([(word["start"] + word["end"]) / 2 for word in found["words"]])
    assert np.median(np.abs(middles[:, None] - times.mean(axis=1)).min(axis=0)) < 0.1
    assert "words" not in mmflow.load(trained / "results/e/las").predict(file)


def test_a_transcript_is_aligned_and_written_in_each_format(trained, talk, tmp_path):
    file, text, times = talk
    (tmp_path / "said.txt").write_text(f'\ufeff"{text.title()}."\r\n')
    command = ["predict", trained / "results/e/ctc", file, "--transcript", "said.txt", "--out", "o"]
    found = json.loads(run(tmp_path, "mmflow", *command))
    words, files = found["words"], {kind: tmp_path / name for kind, name in found["files"].items()}
    spans = np.array([(word["start"], word["end"]) for word in words])
    assert np.median(np.abs(spans - times)) < 0.08
    assert [phone["phone"] for phone in words[1]["phones"]] == LEXICON[text.split()[1]]
    assert read_json(files["json"])["words"] == words
    grid = textgrid.openTextgrid(files["textgrid"], includeEmptyIntervals=False)
    assert [tuple(e) for e in grid.getTier("words").entries] == [
        (w["start"], w["end"], w["word"]) for w in words
    ]
    assert len(grid.getTier("phones").entries) == sum(len(word["phones"]) for word in words)
    ctm = np.loadtxt(files["ctm"], usecols=(2, 3))
    np.testing.assert_allclose(ctm.cumsum(axis=1), spans, atol=1e-6)
    cues = run(tmp_path, "ffmpeg", "-v", "error", "-i", files["srt"], "-f", "webvtt", "-")
    assert [
        word for line in cues.splitlines()[1:] if "-->" not in line for word in line.split()
    ] == [word["word"] for word in words]


def test_a_wrong_transcript_has_low_confidence_or_is_refused(trained, speech_corpus):
    model = mmflow.load(trained / "results/e/ctc")
    line = read_jsonl(trained / "results/e/ctc/predictions.jsonl")[0]
    file = speech_corpus / "wav" / f"{line['id']}.wav"
    right, wrong = (
        model.predict(file, transcript=text)["words"][0]["confidence"]
        for text in (line["truth"], "FALU" if "FALU" not in line["truth"] else "SE")
    )
    assert right > 2 * wrong
    with pytest.raises(mmflow.MmflowError, match=r"cannot spell 1 words.*1990"):
        model.predict(file, transcript="ma 1990")
    with pytest.raises(mmflow.MmflowError, match="ends before its transcript"):
        model.predict(file, transcript="ma " * 99)
    with pytest.raises(mmflow.MmflowError, match=r"Cannot read absent\.txt"):
        model.predict(file, transcript="absent.txt")


def test_chinese_is_timed_by_the_character():
    units = Units("char", [" ", *"你好世界ok"], {}, False)
    words, labels, owners = spell_out(units, "你好、世界 OK - é.ok", True)
    assert words == ["你", "好、", "世", "界", "OK -", "é.ok"]
    assert len(labels) == len(owners) == 11


def test_a_recognised_word_is_timed_even_if_the_model_lacks_its_phones():
    units = Units("phone", [" ", "A"], {"a": ["A"], "ab": ["A", "B"], "b": ["B"]}, False)
    assert spell_out(units, "ab b a", False)[2].tolist() == [0, -1, 1, -1, 2]


def test_an_hour_is_aligned_in_bounded_memory():
    model = SimpleNamespace(units=Units("char", [" ", *"abcd"], {}, False), reach=0)

    def align(count):
        """At 50 outputs a second: a word of three letters each second, and a long pause."""
        spelt = np.random.default_rng(0).integers(2, 6, (count, 3))

        def heard():
            for start in range(0, count, 30):
                path = np.zeros((30, 50), int)
                path[:, [10, 14, 18]], path[:, 30] = spelt[start : start + 30], 1
                yield start + 150.0 * (start > 0), np.log(np.eye(6)[path.ravel()] * 0.9 + 0.1 / 6)
                if not start:
                    yield 30.0, np.log(np.eye(6)[np.zeros(7_500, int)] * 0.9 + 0.1 / 6)

        tracemalloc.start()
        text = " ".join("".join("abcd"[unit - 2] for unit in word) for word in spelt)
        words = time_words(model, heard(), 0.02, text)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        seconds = np.arange(count) + 150 * (np.arange(count) >= 30)
        np.testing.assert_allclose(
            [(w["start"], w["end"]) for w in words], seconds[:, None] + [0.2, 0.38]
        )
        return peak

    align(30)
    assert align(3_600) < 80e6  # one lattice would take 5 GB


@pytest.mark.parametrize("name", ["e/ctc", "e/framewise", "deep_speech2"])
def test_onnx_gives_the_same_outputs_from_a_waveform(trained, speech_corpus, tmp_path, name):
    home = CHECKOUT / "tests/released/1" if name == "deep_speech2" else trained
    predictor = mmflow.load(home / "results" / (name if home == trained else f"speech/{name}"))
    session, about = onnx_session(predictor, tmp_path / "a.onnx")
    for file in sorted(speech_corpus.rglob("*.wav"))[::17]:
        samples = soundfile.read(file, dtype="float32")[0]
        samples[:2_000] = 0  # digital silence
        (found,) = session.run(None, {"waveform": samples[None]})
        data = dataset_of([samples], predictor.features["audio"])
        expected = predictor.model.emissions_of(data, 0)
        np.testing.assert_allclose(np.exp(found[0]), np.exp(expected), atol=5e-3)
    assert about["units"][1:] == predictor.model.units.symbols
    assert str(CHECKOUT).encode() not in (tmp_path / "a.onnx").read_bytes()


def test_each_channel_of_a_call_is_transcribed_alone(trained, speech_corpus, tmp_path):
    files = sorted(speech_corpus.rglob("*.wav"))[:2]
    first, second = (soundfile.read(file)[0] for file in files)
    call = np.random.default_rng(0).normal(0, 0.002, (max(len(first), len(second)) + 4_000, 2))
    call[: len(first), 0], call[-len(second) :, 1] = first, second
    for name, samples in ("call", call), ("0", call[:, 0]), ("1", call[:, 1]):
        soundfile.write(tmp_path / f"{name}.wav", samples, 16_000)
    predictor = mmflow.load(trained / "results/e/beam")
    found = predictor.predict(tmp_path / "call.wav", channels="separate", out=tmp_path / "out")
    for channel, own in enumerate(found["channels"]):
        alone = predictor.predict(tmp_path / f"{channel}.wav")
        assert own["text"] == alone["text"] != ""
        words = [word for word in found["words"] if word["channel"] == channel]
        assert words == [word | {"channel": channel} for word in alone["words"]]
    starts = [word["start"] for word in found["words"]]
    assert starts == sorted(starts)
    assert "channel 1 - words" in textgrid.openTextgrid(found["files"]["textgrid"], False).tierNames
    assert "call 2 " in (tmp_path / "out/call.ctm").read_text()
    assert "<v Channel 1>" in (tmp_path / "out/call.vtt").read_text()


def test_ffmpeg_reads_the_vtt_and_markup_stays_text(tmp_path):
    words = [
        {"word": "<b>&", "start": 0.5, "end": 1.0},
        {"word": "-->", "start": 3_601.25, "end": 3_602.0},
    ]
    (tmp_path / "a.vtt").write_text(as_vtt(words))
    with av.open(tmp_path / "a.vtt") as container:
        cues = [packet for packet in container.demux() if packet.size]
        assert [(cue.pts, cue.duration) for cue in cues] == [(500, 500), (3_601_250, 750)]
        assert list(map(bytes, cues)) == [b"&lt;b&gt;&amp;", b"--&gt;"]


def test_a_model_loads_in_mlflow(trained, talk):
    import mlflow.pyfunc

    model = mlflow.pyfunc.load_model(str(folder := trained / "results/e/beam"))
    table = pandas.DataFrame({"file": [str(talk[0])] * 2, "transcript": [None, talk[1]]})
    expected = [mmflow.load(folder).predict(talk[0], transcript=text) for text in (None, talk[1])]
    assert model.predict(table) == expected
    assert model.predict([talk[0]]) == expected[:1]
