"""Hardest share: keep the highest-loss share of each candidate batch."""

from torch import Tensor

from ndf.policy.features import ranks
from ndf.selectors.protocol import Context, Needs
from ndf.selectors.rejection import RejectionSampler


class Hardest(RejectionSampler):
    rule = "Keeps the highest-loss share of the candidates."
    setting = "the share kept (0.5)"
    needs = Needs(scores=2)

    def __init__(self, context: Context, share: float = 0.5) -> None:
        super().__init__(context)
        self.offered = round(context.batch_size / share)

    def candidates(self, step: int) -> Tensor:
        return self.stream.take(self.offered)

    def priority(self, indices: Tensor, loss: Tensor) -> Tensor:
        return loss

    def decide(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        loss = self.fresh_losses(indices)
        place = ranks(self.priority(indices, loss), self.offered)
        return place >= self.offered - self.context.batch_size, loss
