"""Separation: what a trained model does with duets, and the speed of mixing and of scoring.

    python benchmarks/separation.py [PROJECT EXPERIMENT]

The project's corpus must come from the `instruments` generator. Without one, speed is measured.
"""

import contextlib
import sys
import tempfile
import time
import warnings
from pathlib import Path

import mir_eval
import numpy as np
import soundfile
import torch

import mmflow
from mmflow.config.datasets import parse_dataset
from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.config.schedule import Schedule
from mmflow.core.devices import half_precision
from mmflow.data.tables import read_table
from mmflow.stages.generate import generate
from mmflow.stages.prepare import prepare
from mmflow.tasks.audiovisual.separation.bss_eval import bss_eval
from mmflow.tasks.audiovisual.separation.duets import duets_among
from mmflow.training.fit import new_model

PARAMS = """
generate: {g: {kind: instruments, videos: 5, seconds: 7}}
datasets: {d: {corpus: music, path: data/generated/g, features: {audio: {kind: waveform},
  video: {kind: frames, size: 64}}}}
experiments: {e: {dataset: d, task: separation, models: {
  small: {model: sound_of_pixels},
  large: {model: sound_of_pixels, steps: 256, width: 64, levels: 7, components: 32, frames: 3}}}}
"""


def duets(model_dir: Path, folder: Path) -> None:
    """All through `predict`, on videos that show two instruments."""
    model = mmflow.load(model_dir)
    boxes = {row.pop("track"): row for _, row in read_table(folder / "boxes.csv", ["track"])}
    gains, on_their_side, found = [], [], []
    for video in sorted(folder.glob("*.mp4")):
        tracks = [video.with_name(f"{video.stem}-{side}.wav") for side in ("left", "right")]
        true = np.stack([soundfile.read(track)[0] for track in tracks])
        with tempfile.TemporaryDirectory() as out:
            sources = model.predict(video, out=out)["sources"]
            made = np.stack([soundfile.read(own["audio"])[0][: true.shape[1]] for own in sources])
        sdr = bss_eval(true, np.stack([made, [true.sum(axis=0)] * 2, made[::-1]]))[0].mean(axis=1)
        gains.append(sdr[0] - sdr[1])
        on_their_side.append(sdr[0] > sdr[2])
        for track in tracks:  # both are seen, and one is heard
            x, y = model.predict({"video": video, "audio": track})["loudest_pixel"]
            left, top, right, bottom = map(float, boxes[track.name].values())
            found.append(left <= x <= right and top <= y <= bottom)
    print(f"{len(gains)} duets: NSDR {np.mean(gains):.2f} dB")
    print(f"  tracks that follow their side of the picture: {np.mean(on_their_side):.1%}")
    print(f"  loudest pixel on the one that sounds: {np.mean(found):.1%}")


def speed(schedule: Schedule) -> None:
    data, random = schedule.data, np.random.default_rng(0)
    for plan in schedule.plan.models[:2]:
        model = new_model(schedule.finals(plan)[0], plan.kind, data)
        optimizer, times = torch.optim.AdamW(model.parameters(), fused=True), []
        for _ in range(30 if plan.label == "small" else 4):
            start = time.perf_counter()
            batch = model.sample(data, random.choice(len(data), 8, replace=False), random)
            sampled = time.perf_counter()
            model.mix(batch)
            mixed = time.perf_counter()
            with torch.autocast("cpu", half := half_precision(model.device), enabled=bool(half)):
                loss = model.loss(batch)  # which mixes again
            loss.backward()
            optimizer.step()
            times.append((mixed - start, time.perf_counter() - mixed + sampled - start))
        making, step = np.median(times, axis=0) * 1e3
        print(f"{plan.label}: mixtures take {making:.1f} ms of {step:.0f} ms, {making / step:.1%}")

    warnings.simplefilter("ignore", FutureWarning)
    for size in 11_025, 65_535:
        times, gaps = [], []
        for duet in duets_among(data, np.arange(0, len(data), 3)):
            true = duet.sources[:, :size]
            made = true + 0.3 * true[::-1] + random.normal(0, 0.003, true.shape)
            start = time.perf_counter()
            theirs = mir_eval.separation.bss_eval_sources(true, made, False)[:3]
            middle = time.perf_counter()
            ours = bss_eval(true, made[None])[:, 0]
            times.append((middle - start, time.perf_counter() - middle))
            gaps.append(np.abs(ours - theirs).max())
        peer, own = np.median(times, axis=0) * 1e3
        print(
            f"scoring {size} samples: mir_eval {peer:.0f} ms, mmflow {own:.1f} ms, "
            f"{peer / own:.1f}x, within {max(gaps):.1e} dB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir([*sys.argv, scratch][1]):
        if sys.argv[1:]:
            project, name = Project(), sys.argv[2]
            corpus = parse_dataset(project, parse_experiment(project, name).settings.dataset)
            duets(project.results / name / "sound_of_pixels", corpus.settings.path / "duets")
        else:
            Path("params.yaml").write_text(PARAMS)
            generate(project := Project(), "g")
            prepare(project, "d")
            speed(Schedule(parse_experiment(project, "e")))
