"""Figures about a whole run, by which one policy tells clean data from noisy, and from hard."""

import torch
from torch import Tensor

from ndf import seeds
from ndf.selection.bins import LEAD_CENTRES, soft_bins
from ndf.selection.selector import Context
from ndf.selection.stateful import Stateful

HALF_LIFE = 0.04  # of the run
CONFIDENCE_POWER = 5
MOST_CONFIDENT = 6.0  # −log(1 − p), so that no single outcome outweighs the rest
OPENING = 256  # examples, whose mean loss later ones are measured against
CENSUS = 4096  # examples that stand for all
MOST_PENDING = 4096  # outcomes
# A learner that guesses, or always names the commonest class, also misses with confidence. So noise, and the
# whole error over that of chance, count as weakness too, less these.
GUESSING, NAMING = 0.07, 0.45
EARLY_EPOCHS, EARLY_SHARE = 3.0, 0.25  # a run is under way after both


class Climate(Stateful):
    """`read` sets the figures:

    - `noise`: the share of confident predictions that miss their label; about the share of wrong labels.
    - `error`: the share of the examples seen that the learner misses.
    - `weakness`: the error that wrong labels do not explain, over that of always naming the commonest class.
      Once the run is under way it cannot fall, because a learner that memorises has grown no stronger.
    - `residual`: the share of the opening loss that is left, or 1 for losses that are not positive.
    """

    constants = ("context", "census")

    def __init__(self, context: Context) -> None:
        self.context = context
        drawn = torch.randint(context.size, (CENSUS,), generator=seeds.generator(context.seed, "census"))
        self.census = (drawn if context.size > CENSUS else torch.arange(context.size)).to(context.device)
        # By bin of lead: the confidence of the misses, all confidence, and outcomes.
        self.sums = torch.zeros(3, len(LEAD_CENTRES), device=context.device)
        self.opening = torch.zeros(0, device=context.device)
        self.noise = self.error = self.weakness = self.residual = 1.0
        self.under_way = False
        self._pending: list[Tensor] = []
        self._waiting = 0

    def add(self, loss: Tensor, rival_loss: Tensor, leads: Tensor) -> None:
        self._pending.append(torch.stack([loss, rival_loss, leads]))
        self._waiting += len(loss)
        if self._waiting >= MOST_PENDING:
            self._settle()

    def _settle(self) -> None:
        if not self._pending:
            return
        loss, rival_loss, leads = torch.cat(self._pending, 1)
        self._pending, self._waiting = [], 0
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

    def read(self, step: int, losses: Tensor, leads: Tensor, counts: Tensor) -> None:
        """From every example's loss and lead, and each class's size."""
        self._settle()
        losses, leads = (each.index_select(0, self.census) for each in (losses, leads))
        now, opening = losses.nanmean().item(), self.opening.mean().item()
        self.residual = now / opening if now > 0 and opening > 0 else 1.0
        # Each bin counts as much as it does among all the leads, or dropping wrong labels would hide them.
        shares = soft_bins(leads, LEAD_CENTRES).nansum(1)
        missed, total = (self.sums[:2] @ (shares / self.sums[2].clamp(min=1e-9))).tolist()
        self.noise = missed / total if total else 1.0
        self.error = ((leads < 0).sum() / shares.sum()).nan_to_num(1.0).item()
        chance = 1 - int(counts.max()) / (int(counts.sum()) + 1)
        weakness = max(
            (self.error - self.noise) / chance, self.noise - GUESSING, self.error / chance - NAMING
        )
        self.weakness = max(weakness, self.weakness) if self.under_way else weakness
        context = self.context
        self.under_way = step >= max(
            EARLY_EPOCHS * context.size / context.batch_size, EARLY_SHARE * context.steps
        )
