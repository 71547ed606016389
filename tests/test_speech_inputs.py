"""Speech from video, from waveforms, and under noise."""

import itertools

import numpy as np
import pytest
import soundfile
import torch
from helpers import TINY_CTC, fit_labels, make_project, onnx_session, write_noise, write_table

import mmflow
from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.data.features import dump_features, parse_features
from mmflow.data.features.audio import Waveform
from mmflow.data.shards import Dataset
from mmflow.data.video_writer import write_video
from mmflow.models.augmentation import VideoAugmentation
from mmflow.report.page import render_page
from mmflow.tasks.speech.conv_ctc import ConvCtc
from mmflow.tasks.speech.noise import NoiseSource, Reverberation, with_noise, with_reverberation
from mmflow.tasks.speech.recordings import dataset_of, noisy_datasets

WORDS = ["up", "down", "left"]
FRAMES = {"kind": "frames", "size": 16}


def write_clip(file, words, random):
    """Each word is a tone, and a patch that lights up in a place of its own."""
    frames, sound = [], []
    for word in words:
        for is_spoken, count in (False, random.integers(3, 7)), (True, 6), (False, 2):
            frame = np.full((32, 32, 3), 60, np.uint8)
            frame[10 * word : 10 * word + 10, 8:24] += np.uint8(150 * is_spoken)
            frames += [frame] * count
            sound.append(0.2 * is_spoken * np.sin(np.arange(640 * count) * 0.15 * (1 + word)))
    samples = np.concatenate(sound)
    write_video(file, frames, 25, (samples + random.normal(0, 0.002, len(samples))).astype("f4"))


@pytest.fixture(scope="module")
def lips(tmp_path_factory):
    folder, random, rows = tmp_path_factory.mktemp("lips"), np.random.default_rng(0), []
    for number in range(60):
        words = random.integers(3, size=random.integers(2, 4))
        write_clip(folder / f"{number}.mp4", words, random)
        text = " ".join(WORDS[word] for word in words)
        rows.append({"audio": f"{number}.mp4", "video": f"{number}.mp4", "text": text})
    write_table(folder / "list.csv", rows)
    train = {"epochs": 25, "batch_size": 8, "lr": 0.01}
    block = {"model": "encoder_ctc", "units": "word", "prior_epochs": 6, "train": train}
    block["encoder"] = {"kind": "cnn", "width": 24, "layers": 1}
    seeing = {"video": {"kind": "cnn3d", "width": 24, "channels": 4}}
    hearing = {"audio": {"kind": "cnn", "width": 24, "layers": 1, "stride": 4}}
    noisy = {"front_end": {"mels": 16}, "augment": {"noise": {"kind": "white", "snr": [-30, 20]}}}
    both = {"modalities": ["video", "audio"], "encoders": seeing | hearing}
    listed = {"corpus": "manifest", "path": "list.csv"}
    datasets = {
        "d": listed | {"features": {"audio": {"kind": "waveform"}, "video": FRAMES}},
        "silent": listed | {"features": {"video": FRAMES}},
    }
    briefly = {"units": "word", "train": {"epochs": 1}}
    experiments = {
        "e": {
            "dataset": "d",
            "task": "speech",
            "test_noise": {"kind": "white", "snr": [30, -30]},
            "models": {
                "audio": block | noisy | {"encoders": hearing},
                "both": block | noisy | both,
            },
        },
        "silent": {
            "dataset": "silent",
            "task": "speech",
            "models": {
                "video": block | {"encoders": seeing},
                "conv_ctc": briefly | {"width": 8, "blocks": 1, "channels": 2},
                "las": briefly | {"width": 8, "encoder": "lstm", "encoders": {"video": "cnn"}},
            },
        },
    }
    make_project(folder, {"datasets": datasets, "experiments": experiments})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        summaries = {name: fit_labels(Project(), name) for name in experiments}
    return folder, summaries, rows


def test_words_are_read_from_video_alone(lips):
    folder, summaries, rows = lips
    assert summaries["silent"]["models"]["video"]["scores"]["wer"] < 0.1
    found = mmflow.load(folder / "results/silent/video").predict(
        folder / "0.mp4", out=folder / "out"
    )
    assert found["text"] == rows[0]["text"]
    assert 0 <= found["words"][0]["start"] < found["words"][-1]["start"] < 1.6
    for label in "las", "conv_ctc", "most_frequent":
        assert "text" in mmflow.load(folder / "results/silent" / label).predict(folder / "0.mp4")


def test_video_carries_a_model_through_noise_that_drowns_the_sound(lips):
    folder, summaries, rows = lips
    models = summaries["e"]["models"]

    def wer(label, test):
        return models[label]["test_sets"][test]["scores"]["wer"]

    assert max(wer("audio", "snr_30"), wer("both", "snr_30"), wer("both", "snr_-30")) < 0.15
    assert wer("audio", "snr_-30") > 0.4
    assert (
        mmflow.load(folder / "results/e/both").predict(folder / "1.mp4")["text"] == rows[1]["text"]
    )
    assert "snr_-30" in render_page(folder / "results", summaries)


def test_a_batch_changes_no_output_and_onnx_gives_the_same(lips, tmp_path):
    predictor, data = (
        mmflow.load(lips[0] / "results/e/both"),
        Dataset.open(lips[0] / "data/shards/d"),
    )
    model, rows = predictor.model, np.arange(5)
    session, _ = onnx_session(predictor, tmp_path / "a.onnx")
    with torch.no_grad():
        together = list(model.emissions(model.inputs(data, rows)))
    for row in rows:
        np.testing.assert_allclose(model.emissions_of(data, row), together[row], atol=1e-4)
        frames = data.arrays("video")[row].reshape(1, -1, 16, 16, 3)
        (found,) = session.run(None, {"waveform": data.arrays("audio")[row][None], "video": frames})
        np.testing.assert_allclose(np.exp(found[0]), np.exp(together[row]), atol=5e-3)


@pytest.mark.parametrize(
    ("features", "settings", "message"),
    [
        ({"text": {}}, {}, "needs sound or another sequence"),
        ({"audio": {}}, {"modalities": ["video"]}, "has no sequence 'video'"),
        (
            {"audio": {}},
            {"augment": {"noise": {}}},
            "noise or reverberation needs `audio: {kind: wav",
        ),
        ({"audio": {}}, {"front_end": {"mels": 20}}, "`front_end` needs"),
        (
            {"audio": {}, "video": FRAMES},
            {"encoders": {"video": "cnn3d"}},
            "Add it to `modalities`",
        ),
        ({"video": FRAMES}, {"encoders": {"video": "lstm"}}, "Choose another encoder"),
        ({"video": FRAMES}, {"model": "wav2vec2"}, "needs `audio: {kind: waveform"),
    ],
)
def test_inputs_that_cannot_be_read_are_refused_early(project, features, settings, message):
    dataset = {"corpus": "manifest", "path": "list.csv", "features": features}
    experiment = {"dataset": "d", "task": "speech", "models": {"conv_ctc": settings}}
    plan = parse_experiment(
        project({"datasets": {"d": dataset}, "experiments": {"e": experiment}}), "e"
    )
    with pytest.raises(mmflow.MmflowError, match=message):
        plan.check_features(dump_features(parse_features(features, "")))


def tones(count):
    """Row n holds only the frequency 500 * (n + 1) Hz."""
    waves = [np.sin(np.arange(8_000) * np.pi * (n + 1) / 16).astype("f4") for n in range(count)]
    data = dataset_of(waves, Waveform(kind="waveform", modality="audio"))
    columns = {"id": list(map(str, range(count))), "text": ["a"] * count}
    for name, values in columns.items():
        place = data.table.column_names.index(name)
        data.table = data.table.set_column(place, name, [values])
    return data


def rows_heard(samples):
    return set(np.flatnonzero(np.abs(np.fft.rfft(samples))[250::250] > 10).tolist())


def test_a_test_has_its_stated_ratio_and_the_same_noise_every_time():
    data, rows = tones(9), np.arange(3, 8)
    first, again = (next(noisy_datasets(data, rows, NoiseSource(), -5)) for _ in range(2))
    for place, row in enumerate(rows):
        clean = data.arrays("audio")[row]
        noise = first.arrays("audio")[place] - clean
        assert 10 * np.log10(clean @ clean / (noise @ noise)) == pytest.approx(-5, abs=1e-3)
        assert rows_heard(noise) == set(rows) - {row}
    assert first.table.equals(again.table)


def test_babble_in_training_is_made_of_training_utterances():
    data, settings = tones(12), {key: TINY_CTC[key] for key in ("units", "width")}

    class Raw(ConvCtc):
        needs = {"audio": ("waveform",)}

    config = Raw.Config.parse(settings | {"augment": {"noise": {"probability": 1}}}, "")
    model = Raw(config, Raw.survey(config, data, np.arange(4)))
    model.collator.begin_training(np.arange(4))
    batch = model.sample(data, np.array([0]), np.random.default_rng(0))
    assert rows_heard(batch["features"][0].numpy()) == {0, 1, 2, 3}


def test_pink_noise_has_the_same_power_in_each_octave():
    data = dataset_of([np.ones(1 << 18, "f4")], Waveform(kind="waveform", modality="audio"))
    noise = NoiseSource(kind="pink").draw(data, 0, np.arange(1), np.random.default_rng(0))
    power = np.abs(np.fft.rfft(noise)) ** 2
    assert power[1 << 11 : 1 << 12].sum() / power[1 << 16 :].sum() == pytest.approx(1, abs=0.1)


def test_a_generated_room_decays_in_its_stated_time():
    response = Reverberation(seconds=(0.5, 0.5)).response(tones(1), np.random.default_rng(0))
    decay = 10 * np.log10(np.cumsum(response[:0:-1] ** 2)[::-1])  # Schroeder's curve
    assert decay[800] - decay[4_800] == pytest.approx(30, abs=1.5)


def test_the_users_recordings_are_used_and_a_bad_one_is_named(tmp_path):
    data, random = tones(3), np.random.default_rng(0)
    (tmp_path / "noise").mkdir()
    soundfile.write(tmp_path / "noise/hum.WAV", np.sin(np.arange(4_000) * np.pi / 2), 8_000)
    noise = NoiseSource(folder=tmp_path / "noise").draw(data, 0, np.arange(3), random)
    assert rows_heard(with_noise(data.arrays("audio")[0], noise, 0)) >= {0, 3}
    click = np.eye(100)[10]
    echoed = with_reverberation(click, np.array([0, 0, 1, 0, 0, 0.5]))
    assert np.flatnonzero(np.abs(echoed) > 1e-6).tolist() == [10, 13]
    write_noise(tmp_path / "broken/a.wav").write_text("no sound")
    with pytest.raises(mmflow.MmflowError, match=r"a\.wav .* Take it out"):
        Reverberation(folder=tmp_path / "broken").response(data, random)


def test_all_frames_of_a_clip_are_moved_alike():
    clips = torch.randint(256, (20, 1, 16, 16, 3), dtype=torch.uint8).expand(-1, 3, -1, -1, -1)
    moved, _ = VideoAugmentation(shift=0.125, flip=True).apply(clips, torch.full((20,), 3))
    assert (moved == moved[:, :1]).all()
    moves = set()
    for clip, found in zip(clips[:, 0], moved[:, 0], strict=True):
        padded = np.pad(clip, [(2, 2), (2, 2), (0, 0)], "edge")
        (move,) = (
            (top, left, step)
            for top, left, step in itertools.product(range(5), range(5), (1, -1))
            if np.array_equal(padded[top : top + 16, left : left + 16][:, ::step], found)
        )
        moves.add(move)
    assert len(moves) > 5
