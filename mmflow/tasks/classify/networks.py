"""The shared networks as classifiers."""

from mmflow.models import fusion, mlp
from mmflow.tasks.classify.classifier import ClassSettings, CrossEntropy


class Mlp(mlp.Mlp):
    """A multilayer perceptron that gives logits."""

    class Config(mlp.Mlp.Config, ClassSettings):
        pass

    objective_class = CrossEntropy


class Fusion(fusion.Fusion):
    """A fusion network that gives logits."""

    class Config(fusion.Fusion.Config, ClassSettings):
        pass

    objective_class = CrossEntropy
