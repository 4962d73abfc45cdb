"""Self-paced learning (Kumar et al. 2010), in the mini-batch form that Fan et al. compare with."""

import torch
from torch import Tensor

from ndf.policy.features import ranks
from ndf.selectors.protocol import Context, Needs
from ndf.selectors.rejection import RejectionSampler, unknown_losses


class SelfPaced(RejectionSampler):
    rule = "Drops the K highest losses of each M candidates, K falling from M − 1 to 0."
    setting = "the share of the run that K falls over (1)"
    needs = Needs(scores=2)

    def __init__(self, context: Context, span: float = 1.0) -> None:
        super().__init__(context)
        size = context.batch_size
        self.pace = span * context.steps * 2 * size / (size + 1)  # A batch keeps (M + 1) / 2 on average.
        self.arrived = 0

    def decide(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        size = self.context.batch_size
        arrival = self.arrived + torch.arange(len(indices), device=indices.device) // size
        if self.arrived >= self.pace:
            return torch.ones_like(indices, dtype=torch.bool), unknown_losses(indices)
        self.arrived += len(indices) // size
        dropped = ((size - 1) * (1 - arrival / self.pace)).round()
        loss = self.fresh_losses(indices)
        return ranks(loss, size) < size - dropped, loss
