"""Selective-Backprop (Jiang et al. 2019)."""

import torch
from torch import Tensor

from ndf.selectors.protocol import Context, Needs
from ndf.selectors.rejection import RejectionSampler, unknown_losses

HISTORY = 1024
POWER = 3


class SelectiveBackprop(RejectionSampler):
    rule = "After one unfiltered pass, keeps a candidate with probability (its loss's recent percentile)³."
    needs = Needs(scores=3)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.history = torch.empty(0, dtype=torch.float32, device=context.device)
        self.unfiltered = context.size  # This many candidates of the first pass are still to come.

    def candidates(self, step: int) -> Tensor:
        if self.unfiltered:
            return self.stream.up_to(self.context.batch_size)
        return super().candidates(step)

    def decide(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        if self.unfiltered:  # Nothing would depend on a forward pass, so none is made.
            self.unfiltered -= len(indices)
            return torch.ones_like(indices, dtype=torch.bool), unknown_losses(indices)
        loss = self.fresh_losses(indices)
        self.history = torch.cat([self.history, loss])[-HISTORY:]
        percentile = torch.searchsorted(self.history.sort().values, loss, right=True) / len(self.history)
        return self.toss(percentile**POWER), loss
