"""Listen, Attend and Spell (Chan et al., 2016): at each step, the decoder attends to all states."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmflow.tasks.speech.seq2seq import END, Memory, Seq2Seq
from mmflow.training.model import Facts
from mmflow.training.neural import Batch

_LOCATION_KERNEL = 31


class Las(Seq2Seq):
    class Config(Seq2Seq.Config):
        location: bool = False  # attention also sees where it has been (Chorowski et al., 2015)

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        width, heard = config.width, self.encoder.width
        self.phi = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))
        self.psi = nn.Sequential(nn.Linear(heard, width), nn.Tanh(), nn.Linear(width, width))
        if config.location:
            self.locate = nn.Linear(2 * _LOCATION_KERNEL, width, bias=False)

    def remember(self, states: Tensor, counts: Tensor) -> Tensor:
        return self.psi(states)

    def context(self, query: Tensor, memory: Memory, before: Tensor) -> tuple[Tensor, Tensor]:
        """e = <φ(s), ψ(h)>, scaled lest the softmax saturate. The context is a mean of h."""
        keys = memory.keys
        if self.config.location:  # a convolution, as a product, which is faster at this size
            around = F.pad(before, [_LOCATION_KERNEL // 2] * 2).unfold(2, _LOCATION_KERNEL, 1)
            keys = (keys + self.locate(10 * around.transpose(1, 2).flatten(2))).tanh()
        energies = (keys * self.phi(query)[:, None]).sum(dim=2).float() / keys.shape[2] ** 0.5
        attention = energies.masked_fill(~memory.mask, -torch.inf).softmax(dim=1)
        attended = torch.stack([attention, before[:, 1] + attention], dim=1)
        return (attention[..., None] * memory.states).sum(dim=1), attended

    @torch.no_grad()
    def attention(self, batch: Batch) -> tuple[list[int], Any]:
        """For one utterance: its units, and (units + 1, outputs) weights."""
        units, memory, rows = self.search(batch)[0], self.listen(*self.plain(batch)), []
        state: list[Tensor] = []
        for unit in [END, *units]:
            _, state = self.step(batch["lengths"].new_tensor([unit]), state, memory)
            rows.append(state[1][:, 0][memory.mask])
        return units, torch.stack(rows).cpu().numpy()
