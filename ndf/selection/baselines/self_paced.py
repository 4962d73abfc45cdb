"""Self-paced learning (Kumar et al. 2010), in the mini-batch form that Fan et al. compare with."""

import torch
from torch import Tensor

from ndf.selection.selector import Context
from ndf.selection.sieve import Sieve, ranks


class SelfPaced(Sieve):
    """Drop the K highest losses of each M candidates; K falls linearly from M − 1 to 0 as batches arrive.

    K reaches 0 when `span` of the run's steps are done.
    """

    def __init__(self, context: Context, span: float = 1.0) -> None:
        super().__init__(context)
        size = context.batch_size
        self.pace = span * context.steps * 2 * size / (size + 1)  # a batch keeps (M + 1) / 2 on average
        self.arrived = 0

    def decide(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        size = self.context.batch_size
        arrival = self.arrived + torch.arange(len(indices), device=indices.device) // size
        if self.arrived >= self.pace:
            return torch.ones_like(indices, dtype=torch.bool), arrival * torch.nan
        self.arrived += len(indices) // size
        dropped = ((size - 1) * (1 - arrival / self.pace)).round()
        loss = self.fresh_losses(indices)
        return ranks(loss, size) < size - dropped, loss
