"""The executor, preparing a CLEVR-sized questions file, and batched module networks."""

import json
import sys

import numpy as np
import torch
import torch.nn.functional as F
from measure import CHECKOUT, corpora, make_project, measure, record, scratch_folder, timed

from mmflow.config.project import Project
from mmflow.core.code import load_class
from mmflow.data.clevr.executor import execute
from mmflow.data.clevr.programs import Programs
from mmflow.data.clevr.scenes import Annotations
from mmflow.data.clevr.world import CLEVR
from mmflow.data.shards import Dataset
from mmflow.demo.clevr import ClevrCorpus
from mmflow.stages.prepare import prepare
from mmflow.tasks.vqa.reasoning.iep import Iep
from mmflow.tasks.vqa.task import Vqa
from mmflow.training.model import Estimator
from mmflow.training.sampler import Epochs
from mmflow.training.trainer import total_loss

sys.path.append(str(CHECKOUT / "tests"))
from clevr_oracle import interpret


def write_params(folder, corpus, features):
    make_project(folder, datasets={"d": {"corpus": "clevr", "path": corpus, "features": features}})


def prepared(folder, corpus, features):
    write_params(folder, corpus, features)
    prepare(Project(), "d")
    return Dataset.open(folder / "data/shards/d")


def executor(folder):
    data = prepared(folder, corpora() / "clevr", {})
    rows, scenes = data.rows_in("scenes"), data.sides["scenes"].table.to_pylist()
    pairs = list(zip(data.values("program"), (scenes[row] for row in rows), strict=True))

    def encode():
        graphs = Annotations(data.sides["scenes"], CLEVR).graphs
        return Programs.from_arrow(data.table["program"], CLEVR), graphs

    encoded = encode()
    assert execute(*encoded, rows).texts() == [interpret(*pair) for pair in pairs]
    peers = {"a plain interpreter": timed(lambda: [interpret(*pair) for pair in pairs]).seconds}
    note = f"after {timed(encode).seconds * 1e3:.0f} ms of encoding, once a dataset"
    ours = timed(lambda: execute(*encoded, rows))
    record("CLEVR's executor", "Python", f"{len(data):,} programs", ours, peers, note)


def prepare_large(folder):
    """The real questions and scenes, repeated under new names, at ten questions a scene."""
    source = corpora() / "clevr"
    for count in 70_000, 700_000:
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
        record(
            "Questions to shards", "CLI", f"{count:,}", measure(folder, "mmflow", "prepare", "d")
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
            for arity in self.grammar.arity
        )
        del self.first, self.second, self.join

    def run(self, cells, parsed, trace=None):
        def module(program, image):
            token = next(program)
            first, second, *join = self.blocks[token]
            inputs = [module(program, image) for _ in range(self.grammar.arity[token])] or [image]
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

    def steps(kind, pieces=1):
        model = kind(config := kind.Config(), kind.survey(config, data, rows))
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)

        def train():
            for batch in Epochs(model, data, rows, 0).batches(0)[:3]:
                for some in np.array_split(batch, pieces):
                    loss = model.loss(model.inputs(data, some) | model.targets(data, some))
                    total_loss(loss).backward()
                optimizer.step()
                optimizer.zero_grad()

        return timed(train)

    for name in "nmn", "n2nmn", "iep":
        kind = load_class(Vqa.models[name], Estimator)
        peers = {"question by question": steps(kind, 64).seconds}
        if kind is Iep:
            peers["only the engine question by question"] = steps(OneByOne).seconds
        record(f"Batched modules, `{name}`", "Python", "3 steps of 64", steps(kind), peers)


if __name__ == "__main__":
    for benchmark in executor, prepare_large, modules:
        with scratch_folder() as folder:
            benchmark(folder)
