"""The share of a Sound of Pixels training step that goes to mixtures and their spectrograms.

python benchmarks/mixtures.py
"""

import contextlib
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.core.devices import half_precision
from mmflow.experiment.schedule import Schedule
from mmflow.stages.generate import generate
from mmflow.stages.prepare import prepare
from mmflow.training.fit import new_model
from mmflow.training.optimizer import new_optimizer

PARAMS = """
generate: {g: {kind: instruments, videos: 5, seconds: 7}}
datasets: {d: {corpus: music, path: data/generated/g, features: {audio: {kind: waveform},
  video: {kind: frames, size: 64}}}}
experiments: {e: {dataset: d, task: separation, models: {
  small: {model: sound_of_pixels},
  large: {model: sound_of_pixels, steps: 256, width: 64, levels: 7, components: 32, frames: 3}}}}
"""


def time_steps(schedule: Schedule) -> None:
    data, random = schedule.data, np.random.default_rng(0)
    for plan, steps in zip(schedule.plan.models, (30, 4), strict=False):  # then come baselines
        model = new_model(schedule.finals(plan)[0], plan.kind, data)
        optimizer, half = new_optimizer(model, model.config.train), half_precision(model.device)
        times = []
        for _ in range(steps):
            start = time.perf_counter()
            batch = model.sample(data, random.choice(len(data), 8, replace=False), random)
            sampled = time.perf_counter()
            model.mix(batch)
            mixed = time.perf_counter()
            with torch.autocast("cpu", half, enabled=bool(half)):
                loss = model.loss(batch)  # which mixes again
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            times.append((mixed - start, time.perf_counter() - mixed + sampled - start))
        making, step = np.median(times, axis=0) * 1e3
        print(f"{plan.label}: mixtures take {making:.1f} ms of {step:.0f} ms, {making / step:.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("params.yaml").write_text(PARAMS)
        generate(project := Project(), "g")
        prepare(project, "d")
        time_steps(Schedule(parse_experiment(project, "e")))
