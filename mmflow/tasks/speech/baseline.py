"""The trivial speech model, which never listens."""

from collections import Counter
from typing import Any

from mmflow.data.shards import Dataset, Rows
from mmflow.training.model import Facts, Model, Prediction


class MostFrequent(Model):
    """Always answers with the commonest word of the training transcripts."""

    instant = True
    seeded = False

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        counts = Counter(word for text in data.values("text", rows) for word in text.split())
        return {"text": max(counts, key=counts.__getitem__, default="")}

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return [{"text": self.facts["text"]} for _ in rows]
