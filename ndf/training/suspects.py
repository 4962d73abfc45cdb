"""Suspect labels, from the outputs that training produces anyway.

An output comes before the step that learns from it, so it is close to a held-out prediction until the
learner starts to memorise.
"""

import torch
from torch import Tensor

from ndf.selection.stateful import Stateful

RECENCY = 2  # a visit weighs progress to this power


class Suspicion(Stateful):
    constants = ("labels",)

    def __init__(self, labels: Tensor, steps: int) -> None:
        self.labels, self.steps = labels, steps
        self.times = torch.zeros_like(labels, dtype=torch.int32)
        self.sums = torch.zeros(len(labels), 2, device=labels.device)  # weights, and weighted doubt
        self.rival = torch.zeros_like(labels, dtype=torch.int32)  # the best other class at the last visit
        self._pending: list[tuple[int, Tensor, Tensor]] = []

    def observe(self, step: int, indices: Tensor, logits: Tensor) -> None:
        self._pending.append((step, indices, logits))

    def settle(self) -> None:
        steps, batches, outputs = zip(*self._pending, strict=True)
        self._pending = []
        indices, chances = torch.cat(batches), torch.cat(outputs).softmax(1)
        labels = self.labels.index_select(0, indices)[:, None]
        own = chances.gather(1, labels)[:, 0]
        other, rival = chances.scatter_(1, labels, -1.0).max(1)
        weight = ((torch.tensor(steps, device=own.device) + 1) / self.steps) ** RECENCY
        weight = weight.repeat_interleave(len(batches[0]))
        self.sums.index_add_(0, indices, torch.stack([weight, weight * (1 + other - own) / 2], 1))
        self.times.index_add_(0, indices, torch.ones_like(indices, dtype=torch.int32))
        for batch, part in zip(batches, rival.int().split(len(batches[0])), strict=True):
            self.rival.index_copy_(0, batch, part)

    def scores(self) -> Tensor:
        """From 0 to 1, and above a half where another class led. NaN for an example never trained on."""
        return self.sums[:, 1] / self.sums[:, 0]
