"""RHO-LOSS (Mindermann et al. 2022): train on what is learnable and not yet learnt."""

from torch import Tensor

from ndf.selectors.baselines.hardest import Hardest
from ndf.selectors.protocol import Context, Needs


class RhoLoss(Hardest):
    rule = "Keeps the candidates whose loss is furthest above a small held-out model's."
    setting = "the share kept (0.1)"
    needs = Needs(scores=10, reference=True)

    def __init__(self, context: Context, share: float = 0.1) -> None:
        super().__init__(context, share)
        self.irreducible = context.probe.reference_losses()

    def priority(self, indices: Tensor, loss: Tensor) -> Tensor:
        return loss - self.irreducible[indices]
