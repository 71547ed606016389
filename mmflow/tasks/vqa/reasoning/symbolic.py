"""What the two neuro-symbolic models share: CLEVR's answers, and steps that pick out objects."""

import re
from typing import Any

import numpy as np
import torch

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.executor import ANSWERS
from mmflow.tasks.vqa.model import Step
from mmflow.tasks.vqa.programs import CLEVR
from mmflow.tasks.vqa.reasoning.parsing import Parsing
from mmflow.training.model import Prediction
from mmflow.training.neural import Batch

OTHER_ANSWER = -2  # which no program gives
_NUMBERS = {answer: number for number, answer in enumerate(ANSWERS)}


class Symbolic(Parsing):
    def answer_targets(self, data: Dataset, rows: Rows) -> Batch:
        labels = data.values("label", rows)
        return {"answer": torch.tensor([_NUMBERS.get(a.lower(), OTHER_ANSWER) for a in labels])}


def tokens_of(predictions: list[Prediction]) -> np.ndarray:
    texts = (prediction.get("program", "") for prediction in predictions)
    return CLEVR.encode([re.findall(r"[\w\[\]]+", text) for text in texts])


def object_step(
    name: str, result: Any, objects: list[dict[str, Any]], boxes: np.ndarray, words: np.ndarray
) -> Step:
    """`result` is a weight for each object; or else an answer, or None where the step fails."""
    if not isinstance(result, np.ndarray):
        title = f"{name}: {result or 'invalid'}"
        return Step(title, words=words, details={"step": name, "value": result})
    chosen = [thing for thing, weight in zip(objects, result, strict=True) if weight > 0.5]
    details = {"step": name, "objects": chosen}
    return Step(name, boxes, result, words, full_weight=1, details=details)
