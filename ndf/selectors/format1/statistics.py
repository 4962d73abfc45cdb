"""The figures about a whole run that format-1 policies read."""

import torch
from torch import Tensor

from ndf import seeds
from ndf.selectors.format1.features import MARGIN_CENTRES, soft_bins
from ndf.selectors.protocol import Context
from ndf.stateful import Stateful

SUBSAMPLE, OPENING, MAX_PENDING = 4096, 256, 4096


class RunStatistics(Stateful):
    """`update` sets four figures.

    - `noise` is the share of confident predictions that miss their label.
    - `error` is the share of the examples seen that the learner misses.
    - `weakness` is the error that noise does not explain, over that of naming the commonest class.
    - `residual` is the share of the opening loss that is left.
    """

    constants = ("context", "rows")

    def __init__(self, context: Context) -> None:
        self.context = context
        drawn = torch.randint(context.size, (SUBSAMPLE,), generator=seeds.generator(context.seed, "census"))
        self.rows = (drawn if context.size > SUBSAMPLE else torch.arange(context.size)).to(context.device)
        # For each bin of the margin, this sums the confidence of the misses, all confidence, and outcomes.
        self.sums = context.table.loss.new_zeros(3, len(MARGIN_CENTRES))
        self.opening = self.sums.new_zeros(0)
        self.pending = self.sums.new_zeros(3, 0)
        self.noise = self.error = self.weakness = self.residual = 1.0
        self.under_way = False

    def add(self, loss: Tensor, runner_up_loss: Tensor, mean_margin: Tensor) -> None:
        self.pending = torch.cat([self.pending, torch.stack([loss, runner_up_loss, mean_margin])], 1)
        if self.pending.shape[1] >= MAX_PENDING:
            self._flush()

    def _flush(self) -> None:
        (loss, runner_up_loss, mean_margin), self.pending = self.pending, self.pending[:, :0]
        fade = 0.5 ** (len(loss) / (0.04 * self.context.steps * self.context.batch_size))
        doubt = -torch.expm1(-torch.minimum(loss, runner_up_loss))  # This is 1 − p(the predicted class).
        confidence = doubt.log_().neg_().clamp_(max=6.0).pow_(5)
        parts = torch.stack([confidence * (runner_up_loss < loss), confidence, torch.ones_like(loss)])
        bins = soft_bins(mean_margin, MARGIN_CENTRES).nan_to_num_(0.0)
        self.sums = fade * self.sums + parts.nan_to_num_(0.0) @ bins.T
        if len(self.opening) < OPENING:
            self.opening = torch.cat([self.opening, loss[loss.isfinite()]])[:OPENING]
            if len(self.opening) == OPENING:  # A spike must not set the level.
                self.opening = self.opening.clamp(max=self.opening.quantile(0.98))

    def update(self, step: int, class_counts: Tensor) -> None:
        self._flush()
        context = self.context
        losses, margins = (
            each.index_select(0, self.rows) for each in (context.table.loss, context.table.mean_margin)
        )
        now, opening = losses.nanmean().item(), self.opening.mean().item()
        self.residual = now / opening if now > 0 and opening > 0 else 1.0
        # Each bin counts as much as it does among all examples, or dropping wrong labels would hide them.
        shares = soft_bins(margins, MARGIN_CENTRES).nansum(1)
        missed, total = (self.sums[:2] @ (shares / self.sums[2].clamp(min=1e-9))).tolist()
        self.noise = missed / total if total else 1.0
        self.error = ((margins < 0).sum() / shares.sum()).nan_to_num(1.0).item()
        chance = 1 - int(class_counts.max()) / (int(class_counts.sum()) + 1)
        weakness = max((self.error - self.noise) / chance, self.noise - 0.07, self.error / chance - 0.45)
        # Later in a run it cannot fall, because a learner that memorises has grown no stronger.
        self.weakness = max(weakness, self.weakness) if self.under_way else weakness
        self.under_way = step >= max(3.0 * context.size / context.batch_size, 0.25 * context.steps)


class History(Stateful):
    """Fading sums, over the examples trained on, of their bank features and of each class's losses."""

    constants = ("context", "bank")

    def __init__(self, context: Context, bank: Tensor) -> None:
        self.context, self.bank = context, bank
        self.directions = bank.new_zeros(2, bank.shape[1])  # What was shown, and what was missed.
        self.by_class = bank.new_zeros(2, context.classes)  # Counts and losses.

    def add(self, indices: Tensor, loss: Tensor) -> None:
        fade = 0.5 ** (len(indices) / (16 * self.context.batch_size))
        loss, ones = loss.nan_to_num(0.0, 0.0, 0.0).abs(), torch.ones_like(loss)
        weights = torch.stack([ones, loss - loss.mean()])
        self.directions = fade * self.directions + weights @ self.bank.index_select(0, indices)
        # This is a product, since index_add_ sums in no fixed order on a GPU and ranks must agree exactly.
        members = torch.nn.functional.one_hot(self.context.labels[indices], self.context.classes)
        self.by_class = fade * self.by_class + torch.stack([ones, loss]) @ members.float()

    def features(self, indices: Tensor) -> Tensor:
        """Give each candidate's likeness to what was shown and to what was missed, and its class's loss."""
        likeness = torch.nn.functional.normalize(self.directions) @ self.bank.index_select(0, indices).T
        counts, losses = self.by_class
        usual = (losses.sum() / counts.sum().clamp(min=1)).clamp(min=1e-12)
        excess = ((losses / usual + 8) / (counts + 8)).log().clamp(-1, 1)
        return torch.cat([likeness, excess[self.context.labels[indices]][None]])
