"""Selective-Backprop (Jiang et al. 2019)."""

import torch
from torch import Tensor

from ndf.selection.selector import Context
from ndf.selection.sieve import Sieve

HISTORY = 1024
POWER = 3


class SelectiveBackprop(Sieve):
    """After one unfiltered pass, keep with probability (the loss's percentile among recent ones)³."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.history = torch.empty(0, device=context.device)
        self.unfiltered = context.size  # candidates of the first pass still to come

    def candidates(self, step: int) -> Tensor:
        if self.unfiltered:
            return self.stream.up_to(self.context.batch_size)
        return super().candidates(step)

    def decide(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        if self.unfiltered:  # no forward pass: nothing would depend on it
            self.unfiltered -= len(indices)
            return torch.ones_like(indices, dtype=torch.bool), indices * torch.nan
        loss = self.fresh_losses(indices)
        self.history = torch.cat([self.history, loss])[-HISTORY:]
        percentile = torch.searchsorted(self.history.sort().values, loss, right=True) / len(self.history)
        return self.toss(percentile**POWER), loss
