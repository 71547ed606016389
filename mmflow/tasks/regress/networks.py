"""The shared networks as regressors."""

from mmflow.models import fusion, mlp
from mmflow.tasks.regress.regressor import Regressor


class Mlp(mlp.Mlp, Regressor):
    """A multilayer perceptron that gives numbers."""

    class Config(mlp.Mlp.Config, Regressor.Config):
        pass


class Fusion(fusion.Fusion, Regressor):
    """A fusion network that gives numbers."""

    class Config(fusion.Fusion.Config, Regressor.Config):
        pass
