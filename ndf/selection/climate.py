"""Running figures about a whole run, by which one policy tells clean data from noisy, and from hard."""

import torch
from torch import Tensor

from ndf.selection.bins import LEAD_CENTRES, soft_bins
from ndf.selection.selector import Context
from ndf.selection.stateful import Stateful

HALF_LIFE = 0.04  # of the run
CONFIDENCE_POWER = 5
MOST_CONFIDENT = 6.0  # −log(1 − p), so that no single outcome outweighs the rest
OPENING = 256  # examples, whose mean loss later ones are measured against
CENSUS = 2048  # examples that stand for all


def _census(values: Tensor) -> Tensor:
    return values[:: len(values) // CENSUS | 1]


class Climate(Stateful):
    def __init__(self, context: Context) -> None:
        self.context = context
        # By bin of lead: the confidence of the misses, all confidence, and outcomes.
        self.sums = torch.zeros(3, len(LEAD_CENTRES), device=context.device)
        self.opening = torch.zeros(0, device=context.device)

    def add(self, loss: Tensor, rival_loss: Tensor, leads: Tensor) -> None:
        fade = 0.5 ** (len(loss) / (HALF_LIFE * self.context.steps * self.context.batch_size))
        doubt = -torch.expm1(-torch.minimum(loss, rival_loss))  # 1 − p(the predicted class)
        confidence = doubt.log_().neg_().clamp_(max=MOST_CONFIDENT).pow_(CONFIDENCE_POWER)
        parts = torch.stack([confidence * (rival_loss < loss), confidence, torch.ones_like(loss)])
        bins = soft_bins(leads, LEAD_CENTRES).nan_to_num_(0.0)
        self.sums = fade * self.sums + parts.nan_to_num_(0.0) @ bins.T
        if len(self.opening) < OPENING:
            self.opening = torch.cat([self.opening, loss[loss.isfinite()]])[:OPENING]
            if len(self.opening) == OPENING:
                self.opening = self.opening.clamp(max=self.opening.quantile(0.98))  # a spike must not set it

    def noise(self, leads: Tensor) -> Tensor:
        """The share of confident predictions that miss their label: about the share of wrong labels.

        Each bin counts as much as it does among all `leads`, or dropping wrong labels would hide them.
        """
        shares = soft_bins(_census(leads), LEAD_CENTRES).nansum(1)
        missed, total = self.sums[:2] @ (shares / self.sums[2].clamp(min=1e-9))
        return (missed / total).nan_to_num(1.0)

    def error(self, leads: Tensor) -> Tensor:
        """The share of the examples seen that the learner misses."""
        census = _census(leads)
        return ((census < 0).sum() / census.isfinite().sum()).nan_to_num(1.0)

    def residual(self, losses: Tensor) -> Tensor:
        """The share of the opening loss that is left. It is 1 for losses that are not positive."""
        now, opening = _census(losses).nanmean(), self.opening.mean()
        return torch.where((now > 0) & (opening > 0), now / opening, 1.0).nan_to_num(1.0)
