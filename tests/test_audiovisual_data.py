"""Readers of videos with sound, the cochleagram, and streams."""

import shutil

import numpy as np
import pytest
import scipy.signal
import soundfile
from helpers import write_noise

from mmflow import MmflowError
from mmflow.core.files import read_jsonl
from mmflow.data.audio import load_audio, stream_audio
from mmflow.data.corpora.greatest_hits import GreatestHits
from mmflow.data.corpora.music import Music
from mmflow.data.corpora.voxceleb import VoxCeleb
from mmflow.data.features.cochleagram import Cochleagram
from mmflow.data.shards import Dataset
from mmflow.data.video_writer import write_video
from mmflow.data.windows import overlapping
from mmflow.demo.instruments import InstrumentsCorpus
from mmflow.stages.prepare import prepare


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


@pytest.mark.parametrize("corpus", ["videos", "manifest"])
def test_a_clip_without_sound_or_out_of_step_is_rejected(project, tmp_path, corpus):
    frames, noise = np.zeros((20, 16, 16, 3), np.uint8), np.random.default_rng(0).random(64_000)
    sounds = {"good": noise[:32_000], "mute": None, "overrun": noise}
    for name, sound in sounds.items():
        write_video(tmp_path / f"raw/cello/{name}.mp4", frames, 10, sound)
    (tmp_path / "raw/a.csv").write_text("video\n" + "".join(f"cello/{n}.mp4\n" for n in sounds))
    features = {"audio": {"kind": "waveform"}, "video": {"kind": "frames"}}
    block = {"corpus": corpus, "path": "raw", "max_rejected": 1, "features": features}
    prepare(project({"datasets": {"d": block}, "experiments": {}}), "d")
    assert Dataset.open(tmp_path / "data/shards/d").values("id") == ["cello/good.mp4"]
    mute, overrun = (
        line["reason"] for line in read_jsonl(tmp_path / "data/shards/d/rejected.jsonl")
    )
    assert "no sound track" in mute
    assert "2.0 s apart" in overrun


@pytest.mark.parametrize(
    "rows",
    [
        "./data/audio/cello/a.mp3,./data/frames/cello/a.mp4,3\n",
        '\ufeffSolos\r\naudio;frames;count\r\n;;\r\n"D:\\my data\\audio\\cello\\a.mp3";x;3\r\n',
    ],
)
def test_musics_lists_work_wherever_they_were_written(tmp_path, rows):
    touch(tmp_path, "audio/cello/a.mp3", "frames/cello/a.mp4/000001.jpg", "audio/tuba/b.wav")
    assert [(e.id, e.split) for e in Music().examples(tmp_path)] == [
        ("cello/a", None),
        ("tuba/b", None),
    ]
    (tmp_path / "val.csv").write_text(rows)
    (example,) = Music().examples(tmp_path)
    assert (example.label, example.split) == ("cello", "test")
    assert example.files() == [tmp_path / "audio/cello/a.mp3", tmp_path / "frames/cello/a.mp4"]


def test_greatest_hits_prefers_denoised_media(tmp_path):
    touch(tmp_path, "a_denoised_thumb.mp4", "a_denoised.wav", "a_mic.mp4", "b_mic.mp4")
    (tmp_path / "a_times.txt").write_text("2.5 None None None\r\n\r\n1,25\tWood\thit\tstatic\r\n")
    (tmp_path / "b_times.txt").write_text("")
    (tmp_path / "test.txt").write_text("b\n")
    a, b = GreatestHits().examples(tmp_path)
    assert [file.name for file in a.files()] == ["a_denoised.wav", "a_denoised_thumb.mp4"]
    assert a.events == [{"name": "wood", "seconds": 1.25}, {"name": None, "seconds": 2.5}]
    assert (b.media["audio"].name, b.split) == ("b_mic.mp4", "test")
    (tmp_path / "b_times.txt").write_text("1 wood\nwood 2\n")
    with pytest.raises(MmflowError, match=r"b_times\.txt, line 2"):
        list(GreatestHits().examples(tmp_path))


def test_the_real_greatest_hits(corpora):
    examples = list(GreatestHits().examples(corpora / "greatest-hits"))
    assert (len(examples), sum(len(example.events) for example in examples)) == (9, 245)


def test_voxceleb_gives_speakers_splits_and_traits(tmp_path):
    touch(tmp_path, "dev/mp4/id01/abc/00001.mp4", "test/mp4/id02/def/00001.mp4")
    (tmp_path / "vox2_meta.csv").write_text(
        "VoxCeleb2 ID ,VGGFace2 ID ,Gender ,Set \nid01 ,n1 ,m ,dev"
    )
    assert [(e.group, e.split, e.labels) for e in VoxCeleb().examples(tmp_path)] == [
        ("id01", "train", ["gender=m"]),
        ("id02", "test", []),
    ]


def test_recorded_notes_are_split_by_pitch(tmp_path):
    time = np.arange(11_025) / 11_025
    for name in "ab":
        (folder := tmp_path / "notes" / name).mkdir(parents=True)
        for file, hertz in {"C3-loud": 300, "D3-loud": 3_000, "D3-soft": 3_100, "E3": 400}.items():
            soundfile.write(folder / f"{file}.wav", np.sin(2 * np.pi * hertz * time) / 2, 11_025)
    InstrumentsCorpus(videos=5, seconds=2, duets=0, notes=tmp_path / "notes").write(tmp_path)
    for example in Music().examples(tmp_path):
        hertz, power = scipy.signal.welch(*soundfile.read(example.media["audio"]))
        assert power[hertz > 1_500].sum() / power.sum() == pytest.approx(
            float(example.split == "test"), abs=0.01
        )
    shutil.rmtree(tmp_path / "notes/b")
    with pytest.raises(MmflowError, match="two or more instruments"):
        InstrumentsCorpus(notes=tmp_path / "notes").write(tmp_path / "other")


def test_the_cochleagram_equals_hilbert_envelopes_of_a_filter_bank():
    time, ear = np.arange(18_000) / 18_000, Cochleagram(kind="cochleagram", sample_rate=18_000)
    samples = np.random.default_rng(0).standard_normal(len(time)) * np.exp(-4 * (time % 0.5))
    hertz = np.fft.rfftfreq(36_000, 1 / 18_000)
    erbs = np.log10(1 + 0.00437 * hertz)
    centres, step = np.linspace(np.log10(1 + 0.00437 * 20), erbs[-1], 42, retstep=True)
    gains = np.cos(np.pi / 2 * ((erbs.clip(centres[0]) - centres[:, None]) / step).clip(-1, 1))
    np.testing.assert_allclose((gains**2).sum(axis=0), 1)
    bands = np.fft.irfft(gains * np.fft.rfft(samples, 36_000))
    envelopes = np.abs(scipy.signal.hilbert(bands))[:, :18_000].reshape(42, 90, -1).mean(axis=2)
    errors = np.abs(ear.compute(samples.astype(np.float32)) / envelopes.T**0.3 - 1)
    assert errors.mean() < 0.015


def test_inverting_a_cochleagram_gives_a_sound_that_has_it():
    time, ear = np.arange(24_000) / 16_000, Cochleagram(kind="cochleagram")
    noise = scipy.signal.lfilter(
        [1], [1, -1.5, 0.8], np.random.default_rng(0).random(len(time)) - 0.5
    )
    samples = (noise * np.exp(-9 * (time % 0.5))).astype(np.float32)
    wanted = ear.compute(samples)
    made = ear.invert(wanted, np.random.default_rng(1))
    assert len(made) == len(samples)
    assert np.linalg.norm(ear.compute(made) - wanted) < 0.1 * np.linalg.norm(wanted)


@pytest.mark.parametrize("total", [1, 9, 10, 11, 16, 17, 100])
def test_windows_tile_a_stream_whatever_its_blocks(total):
    values = np.arange(total)
    for count in 1, 7:
        windows = list(overlapping(np.array_split(values, count), 10, 2))
        assert np.array_equal(np.concatenate([w.values[w.kept] for w in windows]), values)
        assert all(w.values[0] == w.start and len(w.values) <= 10 for w in windows)


def test_streamed_audio_equals_loaded_audio(tmp_path):
    file = write_noise(tmp_path / "long.wav", seconds=50, rate=44_100)
    blocks = list(stream_audio(file, 16_000))
    assert len(blocks) > 2
    np.testing.assert_allclose(np.concatenate(blocks), load_audio(file, 16_000, 60)[0], atol=1e-5)


def test_a_video_can_have_sound_at_any_rate(tmp_path):
    tone = np.sin(2 * np.pi * 440 * np.arange(21_000) / 21_000) / 2
    write_video(tmp_path / "a.mp4", np.zeros((8, 16, 16, 3), np.uint8), 8, tone, 21_000)
    heard = np.concatenate(list(stream_audio(tmp_path / "a.mp4", 16_000)))
    assert np.abs(np.fft.rfft(heard[:16_000])).argmax() == 440


def test_a_stream_is_never_empty(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(1), 48_000)
    assert sum(map(len, stream_audio(tmp_path / "a.wav", 4_000))) == 1
