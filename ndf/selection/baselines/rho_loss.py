"""RHO-LOSS (Mindermann et al. 2022): train on what is learnable and not yet learnt."""

from torch import Tensor

from ndf.selection.baselines.hardest import Hardest
from ndf.selection.selector import Context


class RhoLoss(Hardest):
    """Of ten batches of candidates, keep the batch with the most loss above a held-out model's."""

    def __init__(self, context: Context, share: float = 0.1) -> None:
        super().__init__(context, share)
        assert context.reference_losses
        self.irreducible = context.reference_losses()

    def priority(self, indices: Tensor, loss: Tensor) -> Tensor:
        return loss - self.irreducible[indices]
