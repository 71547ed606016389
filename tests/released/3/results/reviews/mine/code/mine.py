import numpy as np
from lengths import count_terms

from mmflow.training.model import Model


class Longest(Model):
    """Calls a text good if it has fewer terms than the training texts have on average."""

    class Config(Model.Config):
        slack: float = 0

    instant = True

    @classmethod
    def survey(cls, config, data, rows):
        return {"mean": float(np.mean(count_terms(data, rows)))}

    def predict(self, data, rows):
        short = count_terms(data, rows) < self.facts["mean"] + self.config.slack
        return [{"label": "good" if own else "bad"} for own in short]
