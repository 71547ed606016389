"""Raw multimodal corpora to tracked, comparable models with one `dvc repro`."""

import os
from typing import TYPE_CHECKING

from mmflow.core.errors import MmflowError
from mmflow.version import __version__

if TYPE_CHECKING:
    from mmflow.predictor import Predictor

__all__ = ["MmflowError", "__version__", "load"]


def load(model_dir: str | os.PathLike[str], *, trust_code: bool = False) -> "Predictor":
    """Open a trained model, such as `results/EXPERIMENT/LABEL`.

    `trust_code` allows a model that was trained elsewhere to run the Python files it carries.
    """
    from mmflow.predictor import Predictor

    return Predictor(model_dir, trust_code)
