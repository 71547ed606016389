"""The trivial speech model, which never listens."""

from collections import Counter
from typing import Any

from mmflow.data.shards import Dataset, Rows
from mmflow.training.model import Facts, Model, Prediction


class MostFrequent(Model):
    """Always answers with the commonest training transcript; of those, the shortest."""

    instant = True

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        counts = Counter(data.values("text", rows))
        return {"text": min(counts, key=lambda text: (-counts[text], len(text)))}

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return [{"text": self.facts["text"]} for _ in rows]
