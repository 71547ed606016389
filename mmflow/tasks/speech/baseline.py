"""The trivial speech models, which never listen."""

import itertools
from collections import Counter
from typing import Any

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.speech.phones import given_boundaries
from mmflow.tasks.speech.text import normalize
from mmflow.training.model import Facts, Model, Prediction


class MostFrequent(Model):
    """Always answers with the commonest word of the training transcripts."""

    instant = True
    seeded = False

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        counts = Counter(word for text in data.values("text", rows) for word in text.split())
        spoken = (word for word, _ in counts.most_common() if normalize(word))  # no noise tag
        return {"text": next(spoken, "")}

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return [{"text": self.facts["text"]} for _ in rows]


class MostFrequentPhone(MostFrequent):
    """Names every frame with the phone, or the silence, that lasts longest in all."""

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        seconds: Any = Counter()
        for row in rows:
            ending = [(data.table["seconds"][row].as_py(), "")]
            for (start, name), (end, _) in itertools.pairwise(given_boundaries(data, row) + ending):
                seconds[name] += end - start
        return {"phone": max(seconds, key=seconds.get, default="")}

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        phone, lengths = self.facts["phone"], data.arrays("audio").lengths[rows].tolist()
        return [{"phones": phone, "frames": [(phone, length)]} for length in lengths]
