"""Regression. Subclass `Regressor` for a network of your own."""

from mmflow.tasks.regress.regressor import Regressor

__all__ = ["Regressor"]
