"""Seconds to 10% WER on AN4, beside a plain PyTorch Deep Speech 2 loop.

Both learn from the same utterances and features, and are scored after each epoch on the same
speakers, held out of the training set. The peer is stopped at three times our time.
"""

import contextlib
import time
from pathlib import Path

import jiwer
import numpy as np
import torch
from measure import corpora, make_project, record, scratch_folder, timed
from torch import nn

from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.core.files import read_jsonl
from mmflow.experiment.schedule import Schedule
from mmflow.stages.prepare import prepare
from mmflow.training.fit import new_model
from mmflow.training.model import Run

GOAL = 0.1
# pipelines/an4.yaml's model, with a shorter schedule.
OURS = {
    "model": "conv_ctc",
    "units": "word",
    "stride": 8,
    "width": 192,
    "kernel": 3,
    "dropout": 0.2,
}
OURS |= {"train": {"epochs": 50, "lr": 0.003, "weight_decay": 0.2}}


def ours(schedule):
    plan, curve = schedule.plan.models[0], Path("curve.jsonl")
    fit = schedule.finals(plan)[0]

    def watch(step, steps):
        if curve.exists() and read_jsonl(curve)[-1]["validation_wer"] <= GOAL:
            raise StopIteration

    with contextlib.suppress(StopIteration):
        model = new_model(fit, plan.kind, schedule.data)
        model.fit(schedule.data, fit.fold, Run(schedule.plan.task, Path(), 0, progress=watch))
    return fit.fold, read_jsonl(curve)[-1]["validation_wer"]


class DeepSpeech2(nn.Module):
    """With three GRU layers of 256, which suit a CPU better than the published size."""

    def __init__(self, bands, units):
        super().__init__()
        self.convolutions = nn.Sequential(
            *(nn.Conv2d(1, 32, (41, 11), (2, 2), (20, 5)), nn.BatchNorm2d(32), nn.Hardtanh(0, 20)),
            *(nn.Conv2d(32, 32, (21, 11), (2, 1), (10, 5)), nn.BatchNorm2d(32), nn.Hardtanh(0, 20)),
        )
        self.recurrent = nn.GRU(32 * bands // 4, 256, 3, bidirectional=True)
        self.head = nn.Sequential(nn.BatchNorm1d(512), nn.Linear(512, units))

    def forward(self, features, lengths):
        x = self.convolutions(features.mT[:, None]).flatten(1, 2).permute(2, 0, 1)
        x = nn.utils.rnn.pack_padded_sequence(
            x, lengths := (lengths + 1) // 2, enforce_sorted=False
        )
        x = nn.utils.rnn.pad_packed_sequence(self.recurrent(x)[0])[0]
        return self.head(x.flatten(0, 1)).unflatten(0, x.shape[:2]).log_softmax(2), lengths


def peer(data, fold, limit):
    texts = data.values("text")
    letters = ["", *sorted(set("".join(texts)))]

    def collate(rows):
        arrays = [torch.tensor(data.arrays("audio")[row]).float() for row in rows]
        features = nn.utils.rnn.pad_sequence([(a - a.mean()) / a.std() for a in arrays], True)
        return features, torch.tensor(list(map(len, arrays))), [texts[row] for row in rows]

    train, held = (
        torch.utils.data.DataLoader(rows.tolist(), 16, rows is fold.train, collate_fn=collate)
        for rows in (fold.train, fold.validation)
    )
    model, start, best = DeepSpeech2(40, len(letters)), time.perf_counter(), np.inf
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    while best > GOAL and time.perf_counter() - start < limit:
        for features, lengths, said in train:
            labels = torch.tensor([letters.index(letter) for letter in "".join(said)])
            log_probs, counts = model.train()(features, lengths)
            nn.functional.ctc_loss(
                log_probs, labels, counts.tolist(), list(map(len, said))
            ).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 400)
            optimizer.step()
            optimizer.zero_grad()
        heard = []
        for features, lengths, _ in held:
            with torch.no_grad():
                log_probs, counts = model.eval()(features, lengths)
            for path, count in zip(log_probs.argmax(2).T, counts, strict=True):
                heard.append("".join(letters[at] for at in path[:count].unique_consecutive()))
        best = min(best, jiwer.wer([texts[row] for row in fold.validation], heard))
    return time.perf_counter() - start, best


if __name__ == "__main__":
    dataset = {
        "corpus": "sphinx",
        "path": str(corpora() / "an4"),
        "features": {"audio": {"mels": 40}},
    }
    experiment = {
        "dataset": "d",
        "task": "speech",
        "split": {"validation": 0.07},
        "models": {"m": OURS},
    }
    with scratch_folder() as folder:
        make_project(folder, datasets={"d": dataset}, experiments={"e": experiment})
        prepare(project := Project(), "d")
        schedule = Schedule(parse_experiment(project, "e"))
        fold, wer = (done := timed(lambda: ours(schedule), once=True)).output
        seconds, best = peer(schedule.data, fold, 3 * done.seconds)
    note = f"WER {wer:.1%}; the peer was stopped at {best:.0%}"
    record("Training to 10% WER", "Python", "AN4", done, {"Deep Speech 2": seconds}, note)
