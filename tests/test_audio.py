import av
import numpy as np
import pytest
import scipy.io.wavfile
import soundfile
import torch
import torchaudio
from helpers import write_noise

from mmflow.data.audio import load_audio
from mmflow.data.example import BadMedia
from mmflow.data.features import parse_features


def feature(**settings):
    return parse_features({"audio": settings}, "test")["audio"]


def tone(rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize("size", [3, 159, 160, 16_001, 100_000])
@pytest.mark.parametrize(("rate", "window_ms", "hop_ms"), [(16_000, 20, 10), (22_050, 20, 12)])
def test_features_match_torchaudio(size, rate, window_ms, hop_ms):
    samples = np.random.default_rng(size).uniform(-1, 1, size).astype(np.float32)
    window, hop = {16_000: (320, 160), 22_050: (440, 265)}[rate]
    frames = {"n_fft": window, "hop_length": hop, "pad_mode": "constant"}
    power = torchaudio.transforms.Spectrogram(**frames)(torch.from_numpy(samples))
    to_mel = torchaudio.transforms.MelScale(
        40, rate, f_max=rate / 2, n_stft=len(power), norm="slaney", mel_scale="slaney"
    )
    log_mel = (to_mel(power) + 1e-10).log().T
    expected = {
        "spectrogram": (power + 1e-10).log().T,
        "log_mel": log_mel,
        "mfcc": log_mel @ torchaudio.functional.create_dct(13, 40, "ortho"),
    }
    for kind, reference in expected.items():
        bands = {} if kind == "spectrogram" else {"mels": 40}
        ours = feature(kind=kind, sample_rate=rate, window_ms=window_ms, hop_ms=hop_ms, **bands)
        np.testing.assert_allclose(ours.compute(samples), reference, atol=0.02)


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "channels"),
    [
        ("a.wav", 8_000, "PCM_U8", 1),
        ("a.wav", 8_000, "ULAW", 1),
        ("a.wav", 44_100, "PCM_16", 2),
        ("a.wav", 96_000, "PCM_24", 6),
        ("a.wav", 48_000, "DOUBLE", 2),
        ("a.flac", 22_050, "PCM_24", 1),
        ("a.aiff", 32_000, "PCM_16", 2),
        ("a.ogg", 44_100, "VORBIS", 2),
        ("a.mp3", 44_100, "MPEG_LAYER_III", 2),
    ],
)
def test_any_format_gives_the_same_tone(tmp_path, name, rate, subtype, channels):
    soundfile.write(tmp_path / name, np.tile(tone(rate)[:, None], channels), rate, subtype)
    samples, source_rate = load_audio(tmp_path / name, 16_000, 10)
    assert (source_rate, samples.dtype) == (rate, np.float32)
    # FFmpeg leaves the last short block, 3 ms, off a Vorbis file that has only one page.
    assert len(samples) == pytest.approx(16_000, abs=48 if subtype == "VORBIS" else 0)
    np.testing.assert_allclose(samples[800:15_200], tone(16_000)[800:15_200], atol=0.04)


@pytest.mark.parametrize("container", ["wav", "m4a"])
def test_a_span_is_cut_from_the_recording(tmp_path, container):
    path = tmp_path / f"a.{container}"
    samples = np.random.default_rng(0).integers(-9000, 9000, (1, 48_000), dtype=np.int16)
    with av.open(path, "w") as file:
        stream = file.add_stream(
            {"wav": "pcm_s16le", "m4a": "alac"}[container], 16_000, layout="mono"
        )
        frame = av.AudioFrame.from_ndarray(samples, format="s16", layout="mono")
        frame.sample_rate = 16_000
        file.mux([*stream.encode(frame), *stream.encode(None)])
    cut, _ = load_audio(path, 16_000, max_seconds=1, span=(1.5, 0.25))
    np.testing.assert_array_equal(cut, samples[0, 24_000:28_000] / 32768)
    with pytest.raises(BadMedia, match="over the limit of 2 s"):
        load_audio(path, 16_000, max_seconds=2)
    with pytest.raises(BadMedia, match="ends before its segment starts"):
        load_audio(path, 16_000, max_seconds=2, span=(5, 1))


@pytest.mark.filterwarnings("ignore::scipy.io.wavfile.WavFileWarning")
def test_every_real_format_decodes(corpora):
    files = [f for f in (corpora / "audio-formats").glob("*/*") if "LICENSE" not in f.name]
    assert len(files) >= 30
    for file in files:
        samples, rate = load_audio(file, 16_000, 600)
        assert np.isfinite(feature().compute(samples)).all(), file
        if file.parent.name == "scipy" and "ulaw" not in file.name and "extra" not in file.name:
            _, raw = scipy.io.wavfile.read(file)
            scale = 1 if raw.dtype.kind == "f" else 2 ** (8 * raw.dtype.itemsize - 1)
            expected = (raw / scale - (raw.dtype.kind == "u")).reshape(len(raw), -1).mean(axis=1)
            np.testing.assert_allclose(load_audio(file, rate, 600)[0], expected, atol=1e-6)


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_a_cut_off_file_is_refused(tmp_path, suffix):
    path = write_noise(tmp_path / f"a.{suffix}", seconds=2)
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(BadMedia, match="cut off"):
        load_audio(path, 16_000, 10)


def test_nan_samples_are_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", [0, np.nan, 0], 16_000, "FLOAT")
    with pytest.raises(BadMedia, match="NaN"):
        load_audio(tmp_path / "a.wav", 16_000, 10)


def test_a_long_file_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.flac", np.zeros(8_000 * 700, np.int16), 8_000)
    monkeypatch.delattr(soundfile.SoundFile, "read")
    with pytest.raises(BadMedia, match=r"700 s .* `max_seconds`"):
        load_audio(tmp_path / "a.flac", 16_000, 600)
