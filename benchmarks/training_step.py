"""Training throughput, and the share of it spent waiting for data, on a GPU if there is one.

It needs neither Ray, MLflow nor DVC. The corpus is generated, with utterances of up to 20 words.
"""

import json
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.config.schedule import Schedule
from mmflow.core.devices import pick_device
from mmflow.stages.generate import generate
from mmflow.stages.prepare import prepare
from mmflow.training.loop import Trainer
from mmflow.training.model import Run

DEVICE = pick_device()
ON_GPU = DEVICE.type == "cuda"
TRAIN = {"train": {"epochs": 10 if ON_GPU else 2, "batch_size": 32, "checkpoint_seconds": 3600}}
MODELS = {"conv_ctc": TRAIN} | ({"deep_speech2": TRAIN} if ON_GPU else {})
PARAMS = {
    "generate": {"speech": {"speakers": 20, "utterances": 40, "words": 20}},
    "datasets": {"d": {"corpus": "sphinx", "path": "data/generated/speech"}},
    "experiments": {"e": {"dataset": "d", "task": "speech", "models": MODELS}},
}


def main() -> None:
    Path("params.yaml").write_text(json.dumps(PARAMS))
    generate(project := Project(), "speech")
    prepare(project, "d")
    schedule = Schedule(parse_experiment(project, "e"))
    data, fold = schedule.data, schedule.splitter.folds[0]
    fold = replace(fold, validation=fold.validation[:0])
    seconds = sum(data.values("seconds", fold.train)) * TRAIN["train"]["epochs"]
    print(f"On {torch.cuda.get_device_name() if ON_GPU else 'the CPU'}\n")
    print("| Model | Times real time | Waiting for data |\n|---|---|---|")
    for plan in (plan for plan in schedule.plan.models if plan.label in MODELS):
        config = plan.candidates[0].config
        model = plan.kind(config, plan.kind.survey(config, data, fold.train)).to(DEVICE)
        for _ in range(2):  # the first run compiles kernels
            trainer = Trainer(model, data, fold, Run(schedule.plan.task, Path.cwd(), 0, DEVICE))
            start = time.perf_counter()
            trainer.train()  # ends by reading the loss, so the GPU has finished
            took = time.perf_counter() - start
        waited = trainer.feeder.waited_seconds / took
        print(f"| `{plan.label}` | {seconds / took:,.0f} | {waited:.1%} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
