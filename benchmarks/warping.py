"""DTW, soft-DTW and video features beside their peers, in one environment and on one core each.

Run it with the peers' Python. Series are generated; the videos are $MMFLOW_CORPORA/golfdb.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ["NUMBA_NUM_THREADS"] = "1"

import numpy as np
import pysdtw
import timm
import torch
from aeon import distances as aeon
from dtaidistance import dtw, dtw_ndim
from torchcodec.decoders import VideoDecoder

from mmflow import ops
from mmflow.data.example import Example
from mmflow.data.features import parse_features

RANDOM = np.random.default_rng(0)


def seconds(call: Callable[[], object], least: float = 0.5) -> float:
    """The quickest of at least two calls, after one that compiles."""
    call()
    times: list[float] = []
    end = time.perf_counter() + least
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def row(name: str, amount: float, unit: str, ours: float, peers: dict[str, float]) -> None:
    rates = ", ".join(f"{peer} {amount / took:,.3g}" for peer, took in peers.items())
    print(
        f"| {name} | {unit} | {amount / ours:,.3g} | {rates} | {min(peers.values()) / ours:.1f}x |"
    )


def all_pairs(name: str, count: int, lengths: tuple[int, int], channels: int) -> None:
    xs, ys = (
        [RANDOM.normal(size=(RANDOM.integers(*lengths), channels)) for _ in range(count)]
        for _ in range(2)
    )
    module = dtw_ndim if channels > 1 else dtw
    joined = [series if channels > 1 else series.ravel() for series in xs + ys]
    block = {"block": ((0, count), (count, 2 * count)), "parallel": False}
    by_channel = [[np.ascontiguousarray(series.T) for series in own] for own in (xs, ys)]
    np.testing.assert_allclose(ops.dtw_distances(xs, ys), aeon.dtw_pairwise_distance(*by_channel))
    peers = {
        "dtaidistance": seconds(lambda: module.distance_matrix_fast(joined, **block)),
        "aeon": seconds(lambda: aeon.dtw_pairwise_distance(*by_channel)),
    }
    cells = sum(map(len, xs)) * sum(map(len, ys)) / 1e9
    row(
        name, cells, "billion cells/s", seconds(lambda: ops.dtw_distances(xs, ys, threads=1)), peers
    )


def one_pair(length: int) -> None:
    x, y = RANDOM.normal(size=(2, length))
    peers = {
        "dtaidistance": seconds(lambda: dtw.distance_fast(x, y)),
        "aeon": seconds(lambda: aeon.dtw_distance(x, y)),
    }
    ours = seconds(lambda: ops.dtw_distance(x, y))
    row(f"DTW, one pair of {length:,}", length**2 / 1e9, "billion cells/s", ours, peers)


def soft(batch: int, length: int, channels: int, gamma: float) -> None:
    x, y = (torch.randn(batch, length, channels, requires_grad=True) for _ in range(2))
    peer = pysdtw.SoftDTW(gamma, use_cuda=False)
    torch.testing.assert_close(ops.soft_dtw(x, y, gamma), peer(x, y), rtol=1e-3, atol=1e-3)
    ours = seconds(lambda: ops.soft_dtw(x, y, gamma).sum().backward())
    name = f"Soft-DTW and gradient, {batch} pairs of {length:,} by {channels}, gamma {gamma}"
    theirs = seconds(lambda: peer(x, y).sum().backward())
    row(name, batch * length**2 / 1e6, "million cells/s", ours, {"pysdtw": theirs})


def video(name: str, files: list[Path], size: int) -> None:
    feature = parse_features({"video": {"kind": "frame_backbone", "size": size}}, "")["video"]
    model = timm.create_model(feature.name, pretrained=True, num_classes=0).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))

    @torch.inference_mode()
    def plain(file: Path) -> torch.Tensor:
        decoder, features = VideoDecoder(file), []
        for start in range(0, len(decoder), 16):
            frames = decoder[start : start + 16]
            side, (height, width) = min(frames.shape[2:]), frames.shape[2:]
            frames = frames.narrow(2, (height - side) // 2, side).narrow(
                3, (width - side) // 2, side
            )
            frames = torch.nn.functional.interpolate(frames, size, mode="bicubic", antialias=True)
            features.append(model((frames / 255 - mean) / std))
        return torch.cat(features)

    def own(file: Path) -> np.ndarray:
        return feature.extract(Example("", {"video": file}))["video"]

    likeness = torch.cosine_similarity(plain(files[0]), torch.from_numpy(own(files[0])).float())
    assert likeness.mean() > 0.97
    count = sum(len(VideoDecoder(file)) for file in files)
    peers = {"TorchCodec and timm": seconds(lambda: list(map(plain, files)))}
    row(name, count, "frames/s", seconds(lambda: list(map(own, files))), peers)


def main() -> None:
    torch.set_num_threads(1)
    print("| | Unit | mmflow | Peers | Ratio to the faster |\n|---|---|---|---|---|")
    if "ops" in (wanted := sys.argv[1:] or ["ops", "video"]):
        all_pairs("DTW, 100 by 100 series of 150", 100, (150, 151), 1)
        all_pairs("DTW, 32 by 32 of 700", 32, (700, 701), 1)
        all_pairs("DTW, 100 by 100 of 50 to 200", 100, (50, 200), 1)
        all_pairs("DTW, 64 by 64 of 100, in 13 channels", 64, (100, 101), 13)
        for length in 24, 150, 3_000:
            one_pair(length)
        soft(32, 20, 128, 0.1)
        soft(32, 100, 2, 1)
        soft(4, 1_000, 16, 1)
    if "video" in wanted:
        corpora = Path(os.environ["MMFLOW_CORPORA"])
        video("ResNet-18 on GolfDB, 160 px", sorted(corpora.glob("golfdb/*/*.mp4"))[:2], 160)
        video("ResNet-18 on 720p, at 224 px", list(corpora.glob("video-*/*/*_vp8.webm")), 224)


if __name__ == "__main__":
    main()
