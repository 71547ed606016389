"""Choosing a device and a precision."""

import torch

from mmflow.core.errors import MmflowError


def pick_device(wanted: str = "auto") -> torch.device:
    """Return the device for a `device` setting. "auto" picks a GPU if there is one."""
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise MmflowError("`device: cuda` is set, and PyTorch sees no GPU. Set `device: auto`.")
    return torch.device("cuda", torch.cuda.current_device())


def half_precision(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit type that is faster than float32 on this device, or None."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else None


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device computes natively in bfloat16.

    Pretrained networks can overflow float16, so this is the only 16-bit type that they run in.
    """
    return half_precision(device) == torch.bfloat16


def runs_in_bfloat16(precision: str) -> bool:
    """Return whether a frozen network should run in bfloat16 on this machine.

    Args:
        precision: "bf16", "fp32", or "auto" for whichever is faster here.
    """
    return has_bfloat16(pick_device()) if precision == "auto" else precision == "bf16"
