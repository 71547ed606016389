"""Padded batches of sequences."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mmflow.data.networks.padding import frame_mask as frame_mask


def strided(lengths: Tensor, stride: int) -> Tensor:
    """The lengths after a layer with this stride, rounded up."""
    return (lengths + stride - 1) // stride  # ONNX divides negative numbers differently


def stride_of(network: Any) -> int:
    """Return how many steps make one output, by a network's `output_lengths`."""
    steps = 2**24
    return round(steps / int(network.output_lengths(torch.tensor([steps]))))


def masked_mean(states: Tensor, lengths: Tensor) -> Tensor:
    """The mean of each example's real steps, from (batch, steps, width) to (batch, width)."""
    is_padding = ~frame_mask(lengths, states.shape[1])[..., None]
    return states.float().masked_fill(is_padding, 0).sum(dim=1) / lengths[:, None]


def on_real_steps(layers: Callable[[Tensor], Tensor], values: Tensor, lengths: Tensor) -> Tensor:
    """Apply layers to each step of (batch, steps, ...), so that batch norm counts no padding.

    `layers` takes (steps, ...). In the result, the padding is zero.
    """
    if torch.compiler.is_exporting():  # with one example, whose length must stay open
        outputs = layers(values[0])[None]
        return outputs * frame_mask(lengths, values.shape[1])[..., None]
    is_real = frame_mask(lengths, values.shape[1])
    real = layers(values[is_real])
    return real.new_zeros(*is_real.shape, *real.shape[1:]).index_put_((is_real,), real)


def sinusoids(count: int, width: int, device: torch.device) -> Tensor:
    """(count, width): the position encodings of Vaswani et al. (2017)."""
    rates = 1e-4 ** (torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(count, device=device)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1)
