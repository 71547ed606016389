"""The trivial model, which never listens."""

from collections import Counter
from typing import Any

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.audiovisual.faces.face_network import traits_of
from mmflow.training.model import Facts, Model, Prediction


class Chance(Model):
    """Ranks all faces alike, and gives each trait its commonest value."""

    instant, seeded = True, False

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        counts = Counter(
            pair for example_traits in traits_of(data, rows) for pair in example_traits.items()
        )
        return {"traits": dict(pair for pair, _ in reversed(counts.most_common()))}

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return [{"traits": self.facts["traits"]} for _ in rows]
