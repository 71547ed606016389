# my_task.py
import numpy as np
import torch

from mmflow.evaluation.metrics import Mean, Pearson
from mmflow.training.neural import Neural
from mmflow.training.task import Task


class Estimate(Task):
    models = {"line": "my_task.py:Line"}

    def target(self, data):
        return "targets"

    def metrics(self, data, records):
        def error(record):
            return abs(record["value"] - record["truth"][0])

        return {
            "mae": Mean(error, unit="", lower_is_better=True),
            "pearson": Pearson(lambda record: [(record["truth"][0], record["value"])]),
        }


class Line(Neural):
    @classmethod
    def survey(cls, config, data, rows):  # what is saved of the training rows
        numbers = np.stack(data.vectors("numbers", rows))
        return {"mean": numbers.mean(axis=0), "scale": numbers.std(axis=0) + 1e-6}

    def __init__(self, config, facts):
        super().__init__(config, facts)
        self.layer = torch.nn.Linear(len(facts["mean"]), 1)

    def inputs(self, data, rows):
        numbers = np.stack(data.vectors("numbers", rows))
        return {"numbers": torch.tensor((numbers - self.facts["mean"]) / self.facts["scale"])}

    def targets(self, data, rows):
        return {"values": torch.tensor(data.values("targets", rows))[:, :1]}

    def loss(self, batch):
        return (self.layer(batch["numbers"]) - batch["values"]).square().mean()

    def infer(self, batch):
        return [{"value": value} for value in self.layer(batch["numbers"])[:, 0].tolist()]
