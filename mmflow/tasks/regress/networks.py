"""The shared networks as regressors."""

from mmflow.models import fusion, mlp
from mmflow.tasks.regress.regressor import LossSettings, Regression


class Mlp(mlp.Mlp):
    """A multilayer perceptron that gives numbers."""

    class Config(mlp.Mlp.Config, LossSettings):
        pass

    objective_class = Regression


class Fusion(fusion.Fusion):
    """A fusion network that gives numbers."""

    class Config(fusion.Fusion.Config, LossSettings):
        pass

    objective_class = Regression
