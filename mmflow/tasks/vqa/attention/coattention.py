"""Co-attention (Lu et al., 2016): over the image and the question, at one level or at three."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmflow.tasks.vqa.answerer import AttentionMap, Attentive, Output
from mmflow.tasks.vqa.encoders import Regions, Words, remember
from mmflow.tasks.vqa.layers import AdditiveAttention, masked_softmax, weighted_sum
from mmflow.training.model import Facts

Attended = tuple[Tensor, Tensor, Tensor]  # q̂ + v̂, and the weights of the regions and of the words


class Parallel(nn.Module):
    """An affinity between every word and region carries each side over to the other."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.w_b, self.w_q, self.w_v = (nn.Linear(width, width) for _ in range(3))
        self.w_hq, self.w_hv = (nn.Linear(width, 1, bias=False) for _ in range(2))

    def forward(self, q: Tensor, mask: Tensor, regions: Regions) -> Attended:
        v, pairs = regions.values, mask[:, :, None] & regions.mask[:, None]
        # (batch, words, regions)
        affinity = (self.w_b(q) @ v.mT / v.shape[2] ** 0.5).tanh() * pairs
        own_q, own_v = self.w_q(q), self.w_v(v)
        h_v, h_q = (own_v + affinity.mT @ own_q).tanh(), (own_q + affinity @ own_v).tanh()
        a_v = masked_softmax(self.w_hv(h_v)[..., 0], regions.mask)
        a_q = masked_softmax(self.w_hq(h_q)[..., 0], mask)
        return weighted_sum(a_q, q) + weighted_sum(a_v, v), a_v, a_q


class Alternating(nn.Module):
    """Summarise the question, look at the image with that, and at the question with the result."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.summarise, self.image, self.question = (AdditiveAttention(width) for _ in range(3))
        del self.summarise.of_guide

    def forward(self, q: Tensor, mask: Tensor, regions: Regions) -> Attended:
        v_hat, a_v = self.image(regions.values, regions.mask, self.summarise(q, mask, None)[0])
        q_hat, a_q = self.question(q, mask, v_hat)
        return q_hat + v_hat, a_v, a_q


class CoAttention(Attentive):
    """Attends to words, then to phrases and then to the question, each with the image."""

    class Config(Attentive.Config):
        attention: Literal["parallel", "alternating"] = "parallel"
        hierarchical: bool = True  # if not, it attends to the LSTM's states alone

    recurrent = False  # its own LSTM runs over phrases

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        width, kind = config.width, Parallel if config.attention == "parallel" else Alternating
        self.levels = ["word", "phrase"] * config.hierarchical + ["question"]
        sizes = (1, 2, 3) * config.hierarchical
        self.ngrams = nn.ModuleList(nn.Linear(size * width, width) for size in sizes)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        remember(self.lstm)
        self.attend = nn.ModuleList(kind(width) for _ in self.levels)
        inputs = [width, 2 * width, 2 * width][: len(self.levels)]
        self.fold_in = nn.ModuleList(nn.Linear(size, width) for size in inputs)
        for weight in (p for p in self.fold_in.parameters() if p.ndim == 2):
            # So that the first level still counts at the last.
            nn.init.kaiming_normal_(weight, nonlinearity="linear")
        self.classifier = self.new_classifier(width)

    def phrases(self, embedded: Tensor) -> Tensor:
        """The most of the 1-, 2- and 3-grams that start at each word. Padding is zero."""
        padded, count = F.pad(embedded, (0, 0, 0, 2)), embedded.shape[1]
        windows = torch.cat([padded[:, start : start + count] for start in range(3)], 2)
        grams = [layer(windows[..., : layer.in_features]) for layer in self.ngrams]
        return grams[0].maximum(grams[1]).maximum(grams[2]).tanh()

    def answer(self, words: Words, regions: Regions) -> Output:
        levels = [words.embedded, self.phrases(words.embedded)] if self.ngrams else []
        levels.append(self.lstm(levels[-1] if levels else words.embedded)[0])
        hidden, attention_maps = list[Tensor](), []
        for name, q, attend, fold_in in zip(
            self.levels, levels, self.attend, self.fold_in, strict=True
        ):
            attended, *weights = attend(
                F.rms_norm(q.float(), q.shape[2:], eps=1e-6), words.mask, regions
            )
            hidden = [fold_in(torch.cat([attended, *hidden], 1)).tanh()]
            attention_maps.append(AttentionMap(f"{name} level", *weights))
        return self.classifier(hidden[0]), attention_maps
