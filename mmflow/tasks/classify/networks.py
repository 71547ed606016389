"""The shared networks as classifiers."""

from mmflow.models import fusion, mlp
from mmflow.models.network import Network
from mmflow.tasks.classify.classifier import ClassSettings, CrossEntropy


class Mlp(Network):
    """A multilayer perceptron that gives logits."""

    class Config(mlp.MlpSettings, ClassSettings):
        pass

    head_class = mlp.MlpHead
    objective_class = CrossEntropy
    moved_weights = mlp.MOVED_WEIGHTS


class Fusion(Network):
    """A fusion network that gives logits."""

    class Config(fusion.FusionSettings, ClassSettings):
        pass

    head_class = fusion.FusionHead
    objective_class = CrossEntropy
    moved_weights = fusion.MOVED_WEIGHTS
