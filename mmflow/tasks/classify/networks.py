"""The shared networks as classifiers."""

from mmflow.models import fusion, mlp
from mmflow.tasks.classify.classifier import Classifier


class Mlp(mlp.Mlp, Classifier):
    """A multilayer perceptron that gives logits."""

    class Config(mlp.Mlp.Config, Classifier.Config):
        pass


class Fusion(fusion.Fusion, Classifier):
    """A fusion network that gives logits."""

    class Config(fusion.Fusion.Config, Classifier.Config):
        pass
