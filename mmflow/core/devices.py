"""Choosing a device and a precision."""

import torch

from mmflow.core.errors import MmflowError


def pick_device(wanted: str = "auto") -> torch.device:
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise MmflowError("`device: cuda` is set, and PyTorch sees no GPU. Set `device: auto`.")
    return torch.device("cuda", torch.cuda.current_device())


def half_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that this device computes in faster than float32, if there is one."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def has_bfloat16(device: torch.device) -> bool:
    """Pretrained networks can overflow float16, so only this type will do for their inference."""
    return half_precision(device) == torch.bfloat16


def runs_in_bfloat16(precision: str) -> bool:
    """For a frozen network. `precision` is bf16, fp32, or auto for whichever is faster here."""
    return has_bfloat16(pick_device()) if precision == "auto" else precision == "bf16"
