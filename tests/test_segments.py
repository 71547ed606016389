"""Segments, channels and subtitles; and that decoding gives all that a file holds."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import soundfile
from helpers import write_table
from PIL import Image

from mmflow import MmflowError
from mmflow.core.files import read_jsonl
from mmflow.data import compressed_audio
from mmflow.data.audio import load_audio, stream_audio
from mmflow.data.corpora.subtitles import Subtitles
from mmflow.data.example import BadMedia
from mmflow.data.images import load_image

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")

WAVEFORM = {"audio": {"kind": "waveform"}}
ENCODINGS = {
    "mp3": ["-c:a", "libmp3lame", "-b:a", "64k"],
    "vbr.mp3": ["-c:a", "libmp3lame", "-q:a", "5"],
    "no-header.mp3": ["-c:a", "libmp3lame", "-q:a", "5", "-write_xing", "0"],
    "aac": [],
    "flac": [],
    "ogg": ["-c:a", "libvorbis"],
    "opus": [],
    "wav": ["-c:a", "pcm_s24le"],
    "adpcm.wav": ["-c:a", "adpcm_ima_wav"],
    "wma": ["-b:a", "64k"],
}


def ffmpeg(*arguments, given=None):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, check=True, timeout=60
    ).stdout


def encode(path, samples, rate=16_000):
    """From (samples, channels)."""
    raw = ["-f", "f32le", "-ar", rate, "-ac", samples.shape[1], "-i", "-"]
    options = ENCODINGS[path.name.partition(".")[2]]
    ffmpeg(*raw, *options, path, given=samples.astype(np.float32).tobytes())
    return path


def loud_then_quiet(size, channels=1):
    """A variable bit rate starts high on this, so a length that is guessed from it is short."""
    samples = np.random.default_rng(size).uniform(-0.5, 0.5, (size, channels))
    samples[size // 5 :] = 0.2 * np.sin(np.arange(size - size // 5) / 9)[:, None]
    return samples


@hypothesis.settings(max_examples=40)
@hypothesis.given(
    encoding=st.sampled_from(sorted(ENCODINGS)),
    rate=st.sampled_from([16_000, 22_050, 44_100]),
    channels=st.integers(1, 2),
    size=st.integers(6_000, 90_000),
)
def test_a_file_decodes_to_ffmpegs_length(encoding, rate, channels, size):
    with tempfile.TemporaryDirectory() as folder:
        rate = 48_000 if encoding == "opus" else rate
        file = encode(Path(folder, f"a.{encoding}"), loud_then_quiet(size, channels), rate)
        expected = np.frombuffer(ffmpeg("-i", file, "-f", "f32le", "-"), np.float32)
        expected = expected.reshape(-1, channels).mean(axis=1)
        samples, own_rate = load_audio(file, rate, 600)
        assert (len(samples), own_rate) == (len(expected), rate)
        np.testing.assert_allclose(samples, expected, atol=1e-2)
        assert sum(map(len, stream_audio(file, rate))) == len(expected)


@pytest.mark.parametrize("encoding", ["no-header.mp3", "aac"])
def test_files_of_two_rates_that_were_joined_are_decoded_whole(tmp_path, encoding):
    parts = [
        encode(tmp_path / f"{r}.{encoding}", loud_then_quiet(2 * r), r) for r in (44_100, 16_000)
    ]
    (joined := tmp_path / f"a.{encoding}").write_bytes(b"".join(p.read_bytes() for p in parts))
    assert len(load_audio(joined, 16_000, 600)[0]) / 16_000 == pytest.approx(4.1, abs=0.15)


def test_a_cut_off_mp3_is_rejected(tmp_path):
    file = encode(tmp_path / "a.mp3", loud_then_quiet(48_000))
    file.write_bytes(file.read_bytes()[:9_000])
    with pytest.raises(BadMedia, match="cut off"):
        load_audio(file, 16_000, 600)


def test_the_segments_of_an_mp3_are_its_own_samples_and_take_one_decoding(tmp_path, monkeypatch):
    file = encode(tmp_path / "a.vbr.mp3", loud_then_quiet(480_000))
    whole, passes, decode = load_audio(file, 16_000, 600)[0], [], compressed_audio.decode_file
    monkeypatch.setattr(compressed_audio, "decode_file", lambda *a: passes.append(1) or decode(*a))
    for start in *range(0, 28, 2), 3:
        assert len(passes) <= 1
        cut = load_audio(file, 16_000, 600, (start, 2.5))[0]
        np.testing.assert_array_equal(cut, whole[16_000 * start :][:40_000])


@pytest.mark.parametrize(
    "times",
    [
        {"start": 1, "end": 1.5},
        {"Start Time": "0:01", "End Time": "0:01.5"},
        {"offset": 1, "duration": 0.5},
        {"offset": 1, "end_seconds": 1.5},
        {"onset": 1, "offset": 1.5},
        {"start_ms": 1_000, "end_ms": 1_500},
        {"start": 16_000, "stop": 24_000},
    ],
    ids=" ".join,
)
def test_a_segment_and_a_channel_under_their_usual_names(tmp_path, prepared, times):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (48_000, 2)).astype(np.float32)
    soundfile.write(tmp_path / "a.wav", samples, 16_000, "FLOAT")
    write_table(tmp_path / "list.csv", [{"wav": "a.wav", "channel": c} | times for c in "AB"])
    data = prepared(features=WAVEFORM)
    for channel in 0, 1:
        np.testing.assert_array_equal(
            data.arrays("audio")[channel], samples[16_000:24_000, channel]
        )


def test_a_segment_without_its_start_is_refused(tmp_path, prepared):
    (tmp_path / "list.csv").write_text("audio,start,end\na.wav,0,1\na.wav,n/a,2\n")
    with pytest.raises(MmflowError, match="line 3 has 'n/a' under start"):
        prepared(features=WAVEFORM)


def test_channels_that_cancel_are_not_silent(tmp_path):
    soundfile.write(tmp_path / "a.wav", loud_then_quiet(8_000) * [1, -1], 16_000)
    assert load_audio(tmp_path / "a.wav", 16_000, 600)[0].std() > 0.1


def test_a_videos_segment_has_its_own_frames(tmp_path, prepared):
    shades = np.repeat(np.arange(0, 250, 5, np.uint8), 16 * 16)  # five seconds
    raw = ["-f", "rawvideo", "-pix_fmt", "gray", "-s", "16x16", "-r", 10, "-i", "-"]
    encoder = ["-c:v", "libx264", "-pix_fmt", "yuv420p", "-g", 8, "-crf", 5]
    ffmpeg(*raw, *encoder, tmp_path / "a.mp4", given=shades.tobytes())
    rows = [{"video": "a.mp4", "start": start, "end": start + 1} for start in (3, 0.5, 4.8)]
    write_table(tmp_path / "list.csv", rows)
    features = {"video": {"kind": "frames", "size": 2}}
    features["few"] = {"modality": "video", "column": "video", "size": 2, "frames": 2}
    data = prepared(features=features, max_rejected=0.5)
    for row, first in enumerate([25, 150]):
        found = data.arrays("video")[row].mean(axis=1)
        np.testing.assert_allclose(found, first + 5 * np.arange(10), atol=2.4)
        few = data.input("few").arrays("video")[row]
        assert first - 2 <= few.min() < few.max() <= first + 47
    (fault,) = read_jsonl(tmp_path / "data/shards/d/rejected.jsonl")
    assert "within its segment of 4.8 to 5.8 s" in fault["reason"]

    write_table(tmp_path / "list.csv", [{"video": "a.mp4", "start_frame": 30, "end_frame": 39}])
    few = prepared(features=features).input("few").arrays("video")[0]
    assert 148 <= few.min() < few.max() <= 197
    write_table(tmp_path / "list.csv", [{"video": "a.mp4", "start_frame": 30, "duration_ms": 500}])
    with pytest.raises(MmflowError, match="counts frames, and duration_ms does not"):
        prepared(features=features)


TEXTGRID = """File type = "ooTextFile"
Object class = "TextGrid"

0
3
<exists>
1
"IntervalTier"
"speech"
0
3
3
0
0.5
""
0.5
1.5
"turn left"
1.5
3
"stop & go"
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "talk.srt",
            "1\n00:00:00,500 --> 00:00:01,500\n<i>turn</i>\nleft\n\n"
            "2\n00:00:01,500 --> 00:00:03,000\nstop & go\n",
        ),
        (
            "talk.en.vtt",
            "WEBVTT\n\nNOTE made up\n\n00:00.500 --> 00:01.500 align:start\n<v Ann>turn left\n\n"
            "last\n00:01.500 --> 00:03.000\nstop &amp; go\n",
        ),
        ("talk.TextGrid", TEXTGRID),
    ],
    ids=["srt", "vtt", "textgrid"],
)
def test_subtitles_cut_their_recording(tmp_path, prepared, name, text):
    (raw := tmp_path / "raw").mkdir()
    whole = load_audio(encode(raw / "talk.mp3", loud_then_quiet(48_000)), 16_000, 9)[0]
    shutil.copy(raw / "talk.mp3", raw / "other.mp3")
    (raw / name).write_text(text)
    data = prepared(corpus="subtitles", path="raw", features=WAVEFORM)
    assert data.values("text") == ["turn left", "stop & go"]
    np.testing.assert_array_equal(data.arrays("audio")[0], whole[8_000:24_000])
    (fault,) = read_jsonl(tmp_path / "data/shards/d/rejected.jsonl")
    assert (fault["id"], fault["reason"]) == ("other.mp3", "has no subtitles")


def test_a_cue_with_bad_times_is_named(tmp_path):
    (tmp_path / "a.srt").write_text("1\n00:00:02,000 --> soon\nhi\n")
    with pytest.raises(MmflowError, match=r"a\.srt, line 2"):
        list(Subtitles().examples(tmp_path))


@pytest.mark.parametrize("suffix", ["png", "pgm"])
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_a_16_bit_image_keeps_its_contrast(tmp_path, suffix, bits):
    ramp = np.linspace(0, 2**bits - 1, 64).reshape(8, 8).astype(np.uint16)
    Image.fromarray(ramp).save(tmp_path / f"a.{suffix}")
    pixels = np.asarray(load_image(tmp_path / f"a.{suffix}", 8))
    np.testing.assert_allclose(pixels[..., 0].ravel(), np.linspace(0, 255, 64), atol=1.5)
