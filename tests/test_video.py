"""Videos as sequences: clocks, turns, folders of frames, events and their readers."""

import shutil
import subprocess
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import folder_bytes
from PIL import Image

from mmflow import MmflowError
from mmflow.config.datasets import parse_dataset
from mmflow.core.files import read_jsonl
from mmflow.data.events import read_events
from mmflow.data.example import Example
from mmflow.data.features import parse_features
from mmflow.data.shards import Dataset
from mmflow.data.video_writer import write_video
from mmflow.demo.action import ActionCorpus
from mmflow.stages.prepare import prepare
from mmflow.tasks.alignment.clips import Clip


def extract(path, **settings):
    feature = parse_features({"video": {"kind": "frames"} | settings}, "test")["video"]
    record = feature.extract(Example("", {"video": path}))
    return record | {"video": record["video"].reshape(-1, *record["frame_shape"])}


def greys(count, size=16):
    return (np.full((size, size, 3), 10 * n % 250, np.uint8) for n in range(count))


def write_timed(path, milliseconds, sound_from=None):
    """Frame n has the grey 10 n. The sound is silent for 0.2 s, and then loud."""
    with av.open(path, "w") as file:
        picture = file.add_stream("ffv1", width=16, height=16, time_base=Fraction(1, 1000))
        if sound_from is not None:
            sound = file.add_stream("pcm_f32le", 16_000, layout="mono")
            samples = np.random.default_rng(0).uniform(-1, 1, (1, 12_000)).astype(np.float32)
            samples[:, :3_200] = 0
            frame = av.AudioFrame.from_ndarray(samples, "flt", "mono")
            frame.sample_rate, frame.pts = 16_000, 16 * sound_from
            file.mux([*sound.encode(frame), *sound.encode()])
        for time, grey in zip(milliseconds, greys(len(milliseconds)), strict=True):
            frame = av.VideoFrame.from_ndarray(grey, "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            file.mux(picture.encode(frame))
        file.mux(picture.encode())
    return path


def prepared(project, corpus, path, features, **keys):
    block = {"corpus": corpus, "path": str(path), "features": features, **keys}
    prepare(opened := project({"datasets": {"d": block}}), "d")
    return Dataset.open(opened.shards / "d")


def test_frames_are_taken_by_their_timestamps(tmp_path):
    file = write_timed(tmp_path / "a.mkv", [5000, 5040, 5080, 5500, 5600])
    assert extract(file)["frame_times"] == pytest.approx([0, 0.04, 0.08, 0.5, 0.6])
    even = extract(file, fps=10)
    assert even["frame_times"] == pytest.approx(np.arange(7) / 10)
    assert list(even["frame_numbers"]) == [0, 2, 2, 2, 2, 3, 4]
    assert even["video"][:, 0, 0, 0] == pytest.approx(10 * even["frame_numbers"], abs=2)


def test_sound_and_picture_share_a_clock(project, tmp_path):
    (tmp_path / "raw/a").mkdir(parents=True)
    write_timed(tmp_path / "raw/a/late.mkv", range(0, 1000, 40), sound_from=300)
    write_timed(tmp_path / "raw/a/short.mkv", range(0, 3000, 40), sound_from=0)
    features = {"video": {"kind": "frames"}, "audio": {"mels": 8}}
    clip = Clip(prepared(project, "folders", "raw", features, max_rejected=1), 0)
    loud = clip.audio()[:].max(axis=(1, 2, 3)) > -10
    assert clip.times[loud.argmax()] == pytest.approx(0.48)  # the frame that is shown at 0.5 s
    (rejected,) = read_jsonl(tmp_path / "data/shards/d/rejected.jsonl")
    assert "s apart" in rejected["reason"]


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_each_orientation_is_upright(tmp_path, degrees):
    upright = np.zeros((32, 64, 3), np.uint8)
    upright[:16, :32] = 255
    stored = np.ascontiguousarray(np.rot90(upright, -degrees // 90))
    with av.open(tmp_path / "a.mp4", "w") as file:
        stream = file.add_stream("h264", 25, height=stored.shape[0], width=stored.shape[1])
        stream.set_display_rotation(degrees)
        file.mux([*stream.encode(av.VideoFrame.from_ndarray(stored, "rgb24")), *stream.encode()])
    for crop in None, (0, 0, 1, 1):
        corners = extract(tmp_path / "a.mp4", size=8, crop=crop)["video"][0, ::7, ::7, 0]
        assert (corners > 128).tolist() == [[True, False], [False, False]]


def test_real_containers_read_as_ffmpeg_shows_them(corpora):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg as the oracle")
    files = [f for f in (corpora / "video-containers").glob("*/*") if "LICENSE" not in f.name]
    assert len(files) > 10
    for file in files:
        options = ["-map", "0:v:0", "-vf", "scale=128:128", "-fps_mode", "passthrough"]
        options += ["-pix_fmt", "rgb24", "-f", "rawvideo"]
        shown = subprocess.check_output(["ffmpeg", "-v", "fatal", "-i", file, *options, "-"])
        expected, record = (
            np.frombuffer(shown, np.uint8).reshape(-1, 128, 128, 3),
            extract(file, size=128, crop=(0, 0, 1, 1)),
        )
        assert record["video"].shape == expected.shape, file
        assert np.abs(record["video"] - expected.astype(int)).mean() < 8, file
        assert record["frame_times"][0] < 0.1, file
        assert (np.diff(record["frame_times"]) > 0).all(), file


def test_a_long_video_is_never_held_whole(tmp_path):
    write_video(tmp_path / "a.mp4", greys(2_000, 128), 25)
    tracemalloc.start()
    assert len(extract(tmp_path / "a.mp4", size=8)["video"]) == 2_000
    assert tracemalloc.get_traced_memory()[1] < 2_000 * 128 * 128 * 3 / 10
    tracemalloc.stop()


@pytest.mark.parametrize("map_stride", [None, 16])
def test_backbone_features_are_timms(tmp_path, map_stride):
    model = timm.create_model("resnet10t").eval()
    safetensors.torch.save_file(model.state_dict(), weights := tmp_path / "weights.safetensors")
    noise = np.random.default_rng(0).integers(256, size=(5, 64, 64, 3), dtype=np.uint8)
    write_video(file := tmp_path / "a.mp4", noise, 25)
    settings = {"name": "resnet10t", "weights": weights, "map_stride": map_stride}
    found = extract(file, kind="frame_backbone", size=64, **settings)["video"]
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    x = ((torch.from_numpy(extract(file, size=64)["video"]) / 255 - mean) / std).permute(0, 3, 1, 2)
    with torch.no_grad():
        last, maps = model.forward_intermediates(x)
    expected = maps[3] if map_stride else last.mean(dim=(2, 3), keepdim=True)
    expected = expected.permute(0, 2, 3, 1).numpy()
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


def test_a_folder_of_frames_is_a_video(project, tmp_path):
    (folder := tmp_path / "raw/pour/take.1").mkdir(parents=True)
    for number, grey in enumerate(greys(12)):
        Image.fromarray(grey).save(folder / f"frame{number}.png")
    (tmp_path / "raw/pour/take.1.events.csv").write_text("event,seconds\nfull,0.5\n")
    features = {"video": {"kind": "frames", "size": 2, "folder_fps": 10}}
    clip = Clip(prepared(project, "folders", "raw", features), 0)
    assert list(clip.video()[:][:, 0, 0, 0]) == list(range(0, 120, 10))
    assert (clip.action, clip.events) == ("pour", {"full": 5})
    Image.new("RGB", (16, 16)).save(folder / "frame11.png")
    assert Clip(prepared(project, "folders", "raw", features), 0).video()[:][-1].max() == 0


@pytest.mark.parametrize(
    "text", ["event,seconds\ntop,0.5\n", "\ufeffSwing 1\r\nEvent;Seconds\r\n\r\ntop;0,5\r\n"]
)
def test_events_as_people_save_them(tmp_path, text):
    (tmp_path / "a.events.csv").write_bytes(text.encode())
    assert read_events(tmp_path / "a.mp4") == [{"name": "top", "seconds": 0.5}]
    (tmp_path / "a.events.csv").write_text("event,seconds\ntop,soon\n")
    with pytest.raises(MmflowError, match=r"a\.events\.csv, line 2"):
        read_events(tmp_path / "a.mp4")


def test_generated_videos_are_the_same_each_time(tmp_path):
    for folder in tmp_path / "a", tmp_path / "b":
        folder.mkdir()
        ActionCorpus(actors=1).write(folder)
    assert folder_bytes(tmp_path / "a") == folder_bytes(tmp_path / "b")


def test_golfdb(project, corpora):
    clip = Clip(data := prepared(project, "golfdb", corpora / "golfdb", {}), 0)
    assert (len(data), len(set(data.values("group")))) == (68, 41)
    assert (clip.numbers[0], clip.numbers[-1]) == (29, 83)
    assert list(clip.events.values()) == [0, 16, 18, 30, 35, 38, 40, 54]
    assert len(set(clip.phases(np.arange(len(clip))))) == 7


def test_grid(project, corpora):
    block = {"corpus": "grid", "path": str(corpora / "grid")}
    rows = parse_dataset(project({"datasets": {"d": block}}), "d").read().table.to_pylist()
    assert (len(rows), rows[0]["text"]) == (250, "bin blue at f two now")
    assert rows[0]["events"][0] == {"name": "command", "frame": None, "seconds": 0.95}


def test_penn_action(project, corpora, tmp_path):
    shutil.copytree(corpora / "penn-action", raw := tmp_path / "raw")
    (raw / "frames/0481").mkdir(parents=True)
    for number, grey in enumerate(greys(6)):
        Image.fromarray(grey).save(raw / f"frames/0481/{number + 1:06}.jpg")
    (raw / "phases/train/any").mkdir(parents=True)
    np.save(raw / "phases/train/any/0481_label.npy", [0, 0, 1, 1, 1, 2])
    data = prepared(project, "penn_action", raw, {})
    assert (data.values("id"), data.manifest["skipped"] > 0) == (["0481"], True)
    assert Clip(data, 0).events == {"phase 1": 2, "phase 2": 5}
