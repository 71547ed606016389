"""Each neural model's training steps, beside a plain float32 loop that a DataLoader feeds; and each
task's scoring.

The models and the generated corpora are those of pipelines/zoo.yaml. On a GPU, or with `--paper`,
one model of each family runs at its paper's size. It needs no peer, nor Ray, MLflow or DVC.
Labels given as arguments choose among those models.
"""

import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import ruamel.yaml
import torch
from measure import CHECKOUT, CORES, make_project, record, scratch_folder, timed

from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.core.devices import pick_device
from mmflow.experiment.schedule import Schedule
from mmflow.stages.generate import generate
from mmflow.stages.prepare import prepare
from mmflow.training.fit import new_model, run_fits
from mmflow.training.model import Run
from mmflow.training.neural import Neural, fetch_published_weights, new_trainer
from mmflow.training.trainer import Trainer, total_loss

DEVICE = pick_device()
ON_GPU = DEVICE.type == "cuda"
AT_PAPER_SIZE = ON_GPU or "--paper" in sys.argv
STEPS = 30 if ON_GPU else 1 if AT_PAPER_SIZE else 3
BATCH_SIZES = (8, 32) if ON_GPU else (2,) if AT_PAPER_SIZE else (4, 32)
# At the paper's size, the plain loop runs out of 80 GB with 32 clips of `tcc`.
SMALL_BATCH_SIZES = {"wav2vec2": (1, 4), "whisper": (1, 4)} | ({"tcc": (4,)} if ON_GPU else {})
CORPORA = {
    "action": {"actors": 10},
    "faces": {"speakers": 30},
    "impacts": {"videos": 8},
    "instruments": {"videos": 10},
    "scenes": {"scenes": 100},
    "shapes": {"painters": 8},
    "speech": {"speakers": 8, "utterances": 12},
}
RESNET = {"backbone": "resnet18.a1_in1k"}
PAPER = {
    "deep_speech2": {"channels": 32, "width": 1024, "layers": 5},
    "tcc": {"backbone": "resnet50.a1_in1k", "channels": 256, "width": 256, "size": 128},
    "ban": {"width": 1280, "glimpses": 8},
    "iep": {"width": 128, "hidden": 512, "parser_width": 256},
    "sound_of_pixels": {"vision": RESNET, "frames": 3, "steps": 256, "width": 64, "levels": 7},
    "visually_indicated_sounds": {"vision": RESNET, "width": 256, "layers": 3},
    "speech2face": {"width": 64, "hidden": 4096, "seconds": 6},
}
if CHOSEN := PAPER.keys() & sys.argv:
    PAPER = {label: PAPER[label] for label in CHOSEN}


def zoo() -> dict:
    text = (CHECKOUT / "pipelines/zoo.yaml").read_text()
    params = ruamel.yaml.YAML(typ="safe", pure=True).load(text)
    for name, size in CORPORA.items():
        params["generate"][name] |= size
    for name in ("action", "impacts", "instruments") if AT_PAPER_SIZE else ():
        params["datasets"][name]["features"]["video"]["size"] = 224
    for name, experiment in list(params["experiments"].items()):
        models = experiment["models"]
        for label, block in models.items():
            models[label] = block | (PAPER.get(label, {}) if AT_PAPER_SIZE else {})
            models[label].pop("search", None)
            if "train" in block:
                models[label]["train"] = {"epochs": 1}
        if AT_PAPER_SIZE and not models.keys() & PAPER:
            del params["experiments"][name]
    datasets = {experiment["dataset"] for experiment in params["experiments"].values()}
    params["datasets"] = {name: params["datasets"][name] for name in sorted(datasets)}
    corpora = {Path(dataset["path"]).parts[2] for dataset in params["datasets"].values()}
    params["generate"] = {name: params["generate"][name] for name in sorted(corpora)}
    return params


def our_steps(trainer: Trainer, size: int) -> float:
    start, epochs = time.perf_counter(), trainer.epochs
    trainer.prefetcher.waited_seconds = trainer.state.step = 0
    epochs.rows, epochs.batch_size = np.resize(epochs.rows, size * STEPS), size
    for micro_batches in trainer.prefetcher.load(epochs.batches(0), 0):
        trainer.step(micro_batches)
    trainer.read_losses()  # so the GPU has finished
    return time.perf_counter() - start


def plain_steps(model: Neural, optimizer: torch.optim.Optimizer, loader) -> None:
    for batch in loader:
        (loss := total_loss(model.loss(model.on_device(batch)))).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()


def train_both_ways(schedule: Schedule, plan, name: str) -> None:
    fit, data = schedule.finals(plan)[0], schedule.data
    model, plain = (new_model(fit, plan.kind, data).to(DEVICE).train() for _ in range(2))
    for each in model, plain:
        fetch_published_weights(each)
    fold = replace(fit.fold, validation=fit.fold.validation[:0])
    run = Run(schedule.plan.task, fit.folder / "steps", 0, DEVICE)
    trainer = new_trainer(model, data, fold, run)
    plain.learnable(data, fold.train)
    rows = trainer.epochs.rows
    optimizer = torch.optim.AdamW(plain.parameters(), 1e-4)
    for size in SMALL_BATCH_SIZES.get(name, BATCH_SIZES):
        loader = torch.utils.data.DataLoader(
            np.resize(rows, size * STEPS).tolist(),
            size,
            shuffle=True,
            collate_fn=lambda rows: plain.sample(data, np.array(rows), np.random.default_rng(0)),
            **(
                {"num_workers": 4, "pin_memory": True, "persistent_workers": True} if ON_GPU else {}
            ),
        )
        trainer.epochs.rows = rows
        peer = timed(partial(plain_steps, plain, optimizer, loader)).seconds
        ours, given = timed(partial(our_steps, trainer, size)), f"{STEPS} steps of {size}"
        waited = f"{trainer.prefetcher.waited_seconds / ours.output:.0%} waiting for data"
        note = f"{torch.cuda.get_device_name()}, {waited}" if ON_GPU else ""
        record(f"Training `{name}`", "Python", given, ours, {"a plain loop": peer}, note)


def score(schedule: Schedule) -> None:
    """Of the last baseline, so that the network's time does not count."""
    task, data, plan = schedule.plan.task, schedule.data, schedule.plan.models[-1]
    fit = schedule.finals(plan)[0]
    model = new_model(fit, plan.kind, data)
    model.fit(data, fit.fold, Run(task, fit.folder, 0))
    for rows in fit.fold.test, np.arange(len(data)):
        ours = timed(partial(task.validate, model, data, rows))
        name = f"Scoring, task `{schedule.plan.settings.task}`"
        record(name, "Python", f"{len(rows):,} examples", ours)


if __name__ == "__main__":
    with scratch_folder() as folder:
        make_project(folder, **zoo())
        project = Project()
        for stage, section in (generate, "generate"), (prepare, "datasets"):
            for name in project.names(section):
                stage(project, name)
        seen = {"positions"}
        for name in project.names("experiments"):
            schedule = Schedule(parse_experiment(project, name))
            for plan in schedule.plan.models:
                for fit in schedule.early(plan):
                    run_fits([fit], CORES)
            for plan in schedule.plan.models:
                wanted = plan.label in PAPER or not AT_PAPER_SIZE
                if wanted and issubclass(plan.kind, Neural) and plan.label not in seen:
                    seen.add(plan.label)
                    train_both_ways(schedule, plan, plan.label)
            if not (AT_PAPER_SIZE or schedule.plan.settings.task in seen):
                seen.add(schedule.plan.settings.task)
                score(schedule)
