import shutil

import av
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import folder_bytes
from PIL import Image

from mmflow.data.example import BadMedia, Example
from mmflow.data.features import parse_features
from mmflow.data.shards import Dataset
from mmflow.data.video import all_frames, sample_frames
from mmflow.stages.prepare import prepare

PICTURE = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)


def extract(modality, path, **settings):
    feature = parse_features({modality: settings}, "test")[modality]
    feature.finish([record := feature.extract(Example("", {modality: path}))])
    return record[modality]


def pixels(path):
    return extract("image", path, size=8).reshape(8, 8, 3)


def test_pixels_are_upright_rgb(tmp_path):
    file, exif = tmp_path / "a.png", Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PICTURE)).save(file, exif=exif)
    np.testing.assert_array_equal(pixels(file), PICTURE)
    Image.fromarray(PICTURE[..., 0].astype(np.uint16) * 257).save(file)
    np.testing.assert_array_equal(pixels(file), PICTURE[..., :1].repeat(3, axis=2))
    Image.new("RGBA", (30, 8)).save(file)
    assert (pixels(file) == 255).all()


def test_bad_images_are_refused(tmp_path):
    file = tmp_path / "a.png"
    Image.fromarray(PICTURE).save(file)
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(BadMedia, match="damaged or cut off"):
        pixels(file)
    file.write_text("text")
    with pytest.raises(BadMedia, match="is not an image"):
        pixels(file)
    Image.new("1", (10_000, 9_000)).save(file)
    with pytest.raises(BadMedia, match="over 80,000,000 pixels"):
        pixels(file)


def test_frames_are_sampled_by_time_not_by_number(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as file:
        stream = file.add_stream("ffv1", 10, width=16, height=16, pix_fmt="bgr0")
        for tenth in 0, 1, 2, 3, 20, 39:
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), tenth, np.uint8))
            frame.pts = tenth
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    assert list(extract("video", tmp_path / "a.mkv", size=1, frames=4)[:, 0]) == [3, 3, 20, 20]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("coding", ["open-gop=0", "open-gop=1", "intra-refresh=1"])
def test_seeking_finds_the_frames_that_decoding_everything_does(tmp_path, name, coding):
    noise = np.random.default_rng(0).integers(0, 255, (64, 200, 3), np.uint8)
    with av.open(tmp_path / name, "w") as file:
        options = {"x264-params": f"keyint=12:scenecut=0:b-adapt=0:{coding}"}
        stream = file.add_stream("libx264", 25, options, width=64, height=64)
        for step in range(105):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(noise[:, step : step + 64].copy())))
        file.mux(stream.encode(None))
    every = [frame.image() for frame in all_frames(tmp_path / name, 600)]
    for count in 1, 3, 7, 35:
        step = 105 // count
        assert sample_frames(tmp_path / name, count, 600) == every[step // 2 :: step]


def test_a_long_video_that_states_no_duration_is_refused(tmp_path):
    with av.open(tmp_path / "a.mkv", "w", options={"live": "1"}) as file:
        stream = file.add_stream("ffv1", 1, width=8, height=8, pix_fmt="bgr0")
        for _ in range(40):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(PICTURE)))
        file.mux(stream.encode(None))
    with av.open(tmp_path / "a.mkv") as file:
        assert file.duration is None
    with pytest.raises(BadMedia, match="lasts over 10 s"):
        sample_frames(tmp_path / "a.mkv", 4, 10)


def test_real_videos(corpora):
    folder = corpora / "video-containers"
    frames = {
        file.name: sample_frames(file, 3, 600)
        for file in folder.glob("*/*")
        if "LICENSE" not in file.name
    }
    assert all(len(own) == 3 for own in frames.values())
    plain, rotated = frames["nasa_13013.mp4"][1], frames["nasa_13013_rotated.mp4"][1]
    assert plain.width > plain.height
    assert rotated.width < rotated.height
    with av.open(folder / "mediabunny/sar_2x1.mp4") as file:
        assert frames["sar_2x1.mp4"][0].width == 2 * file.streams.video[0].cctx.width


def random_weights(name, path):
    torch.manual_seed(0)
    model = timm.create_model(name)
    for _ in range(30):
        model(torch.randn(4, *model.pretrained_cfg["input_size"]))  # batch norms that do something
    safetensors.torch.save_file(model.state_dict(), path)
    model.reset_classifier(0)
    return model.eval()


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_vit"])
def test_backbone_features_are_timms_own(tmp_path, name):
    model = random_weights(name, weights := tmp_path / "w.safetensors")
    image = Image.fromarray(PICTURE).resize((300, 200))
    image.save(tmp_path / "a.png")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(transform(image)[None])[0].detach().numpy()
    found = extract("image", tmp_path / "a.png", kind="backbone", name=name, weights=weights)
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


def test_backbone_shards_do_not_depend_on_what_shared_a_batch(tmp_path, project):
    random_weights("test_resnet", tmp_path / "w.safetensors")
    features = {"image": {"kind": "backbone", "name": "test_resnet", "weights": "w.safetensors"}}
    opened = project(
        {"datasets": {"d": {"corpus": "folders", "path": "raw", "features": features}}}
    )
    (tmp_path / "raw/a").mkdir(parents=True)
    for numbers in range(0, 21, 2), range(21):
        for number in numbers:
            Image.fromarray(PICTURE + number).save(tmp_path / f"raw/a/{number}.png")
        prepare(opened, "d")
    incremental = folder_bytes(opened.shards / "d")
    shutil.rmtree(opened.cache)
    prepare(opened, "d")
    assert folder_bytes(opened.shards / "d") == incremental
    assert len(Dataset.open(opened.shards / "d")) == 21
