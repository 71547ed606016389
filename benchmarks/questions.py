"""The executor, preparing a CLEVR-sized questions file, and batched module networks.

python benchmarks/questions.py [executor] [prepare] [modules]
"""

import json
import sys
import tempfile
import time
import timeit
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from measure import CHECKOUT, corpora, measure

from mmflow.config.project import Project
from mmflow.core.code import load_class
from mmflow.data.shards import Dataset
from mmflow.demo.clevr import ClevrCorpus
from mmflow.stages.prepare import prepare
from mmflow.tasks.vqa.executor import execute
from mmflow.tasks.vqa.programs import CLEVR, Programs
from mmflow.tasks.vqa.reasoning.iep import Iep
from mmflow.tasks.vqa.scenes import Annotations
from mmflow.tasks.vqa.task import Vqa
from mmflow.training.model import Model

sys.path.append(str(CHECKOUT / "tests"))
from clevr_oracle import interpret


def write_params(folder, corpus, features):
    block = {"corpus": "clevr", "path": str(corpus), "features": features}
    (folder / "params.yaml").write_text(json.dumps({"datasets": {"d": block}}))


def prepared(folder, corpus, features):
    write_params(folder, corpus, features)
    with chdir(folder):
        prepare(Project(), "d")
    return Dataset.open(folder / "data/shards/d")


def best(function, repeat=7):
    return min(timeit.repeat(function, number=1, repeat=repeat))


def executor(folder):
    data = prepared(folder, corpora() / "clevr", {})
    rows, scenes = data.rows_in("scenes"), data.sides["scenes"].table.to_pylist()
    pairs = list(zip(data.values("program"), (scenes[row] for row in rows), strict=True))

    def encode():
        return Programs.from_arrow(data.table["program"]), Annotations(data.sides["scenes"]).graphs

    encoded = encode()
    assert execute(*encoded, rows).texts() == [interpret(*pair) for pair in pairs]
    plain = best(lambda: [interpret(*pair) for pair in pairs])
    ours, encoding = best(lambda: execute(*encoded, rows)), best(encode)
    print(f"{len(data):,} programs: Python {plain * 1e3:.1f} ms, executor {ours * 1e3:.2f} ms,")
    print(f"  {plain / ours:.0f}x. Encoding from Arrow, once a dataset: {encoding * 1e3:.1f} ms")


def prepare_large(folder):
    """The real questions and scenes, repeated under new names, at ten questions a scene."""
    source = corpora() / "clevr"
    for count in 700_000, 1_400_000:
        for name, size in ("questions", count), ("scenes", count // 10):
            items = json.loads((source / name / f"CLEVR_train_{name}.json").read_text())[name]
            with (folder / f"CLEVR_train_{name}.json").open("w") as file:
                file.write(f'{{"{name}": [')
                for n in range(size):
                    image = f"CLEVR_train_{n * count // size // 10:06}.png"
                    item = items[n % len(items)] | {"image_filename": image, "question_index": n}
                    file.write(", " * bool(n) + json.dumps(item))
                file.write("]}")
        write_params(folder, folder, {})
        done = measure(folder, "mmflow", "prepare", "d")
        megabytes = (folder / "CLEVR_train_questions.json").stat().st_size / 1e6
        print(
            f"{count:,} questions ({megabytes:.0f} MB): {done.seconds:.1f} s, {done.peak_mb:.0f} MB"
        )


class OneByOne(Iep):
    """The engine as it is usually written: a recursion over convolutions for each question."""

    def __init__(self, config, facts):
        super().__init__(config, facts)
        width = config.width
        self.blocks = torch.nn.ModuleList(
            torch.nn.ModuleList(
                torch.nn.Conv2d(inputs, width, size, padding="same")
                for inputs, size in [(width, 3), (width, 3), (2 * width, 1)][: 2 + arity // 2]
            )
            for arity in CLEVR.arity
        )
        del self.first, self.second, self.join

    def run(self, cells, parsed, trace=None):
        def module(program, image):
            token = next(program)
            first, second, *join = self.blocks[token]
            inputs = [module(program, image) for _ in range(CLEVR.arity[token])] or [image]
            x = join[0](torch.cat(inputs, 1)).relu() if join else inputs[0]
            return F.relu(x + second(first(x).relu()))

        images = cells.mT.unflatten(2, self.shape).split(1)
        maps = torch.cat(list(map(module, map(iter, parsed.tokens), images)))
        return self.classify(maps.flatten(2).mT)


def modules(folder):
    """Whole training steps of 64 questions, in float32 and with the same CNN and parser."""
    ClevrCorpus(scenes=400, hops=3).write(folder / "raw")
    data = prepared(folder, folder / "raw", {"image": {"kind": "picture", "size": [96, 64]}})
    rows = np.arange(len(data))

    def seconds(kind, pieces=1):
        model = kind(config := kind.Config(), kind.survey(config, data, rows))
        optimizer, times = torch.optim.AdamW(model.parameters(), fused=True), []
        for own in model.plan(data, rows, 0)[:12]:
            start = time.perf_counter()
            for part in np.array_split(own, pieces):
                model.loss(model.inputs(data, part) | model.targets(data, part)).backward()
            optimizer.step()
            optimizer.zero_grad()
            times.append(time.perf_counter() - start)
        return np.median(times)

    for name in "nmn", "n2nmn", "iep":
        kind = load_class(Vqa.models[name], Model)
        ours, alone = seconds(kind), seconds(kind, 64)
        print(f"{name}: {ours:.3f} s, question by question {alone:.3f} s, {alone / ours:.1f}x")
    recursion = seconds(OneByOne)
    print(f"iep, only its engine question by question: {recursion:.3f} s, {recursion / ours:.1f}x")


if __name__ == "__main__":
    parts = {"executor": executor, "prepare": prepare_large, "modules": modules}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
