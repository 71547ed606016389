"""Numeric kernels. Those named here are public, and are imported on first use."""

import importlib
from typing import Any

_PUBLIC = {
    **dict.fromkeys(["ctc_align", "ctc_posteriors"], "ctc"),
    **dict.fromkeys(["dtw_distance", "dtw_distances", "dtw_path"], "warping"),
    **dict.fromkeys(["soft_dtw", "soft_dtw_divergence"], "soft_warping"),
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_PUBLIC[name]}")
    return globals().setdefault(name, getattr(module, name))
