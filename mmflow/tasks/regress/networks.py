"""The shared networks as regressors."""

from mmflow.models import fusion, mlp
from mmflow.models.network import Network
from mmflow.tasks.regress.regressor import LossSettings, Regression


class Mlp(Network):
    """A multilayer perceptron that gives numbers."""

    class Config(mlp.MlpSettings, LossSettings):
        pass

    head_class = mlp.MlpHead
    objective_class = Regression
    moved_weights = mlp.MOVED_WEIGHTS


class Fusion(Network):
    """A fusion network that gives numbers."""

    class Config(fusion.FusionSettings, LossSettings):
        pass

    head_class = fusion.FusionHead
    objective_class = Regression
    moved_weights = fusion.MOVED_WEIGHTS
