"""What the learner made of some examples."""

from typing import NamedTuple

import torch
from torch import Tensor

NO_LABEL = -1


class Outcome(NamedTuple):
    """Each field has the examples along its last axis. The losses are NaN where there is no outcome."""

    loss: Tensor
    runner_up_loss: Tensor  # This is the loss of the likeliest class other than the label.
    label: Tensor  # NO_LABEL where the loop reported only a loss.
    logits: Tensor | None = None  # [..., classes, n]

    @property
    def margin(self) -> Tensor:
        """The label's logit minus the runner-up's, which is negative for a wrong prediction."""
        return self.runner_up_loss - self.loss

    @classmethod
    def of_logits(cls, logits: Tensor, label: Tensor) -> "Outcome":
        """`logits` is [..., classes, n], since a softmax along a short last axis is ten times slower."""
        logs, own = logits.contiguous().log_softmax(-2), label.long().unsqueeze(-2)
        loss = -logs.gather(-2, own).squeeze(-2)
        return cls(loss, -without_label(logs, label).amax(-2), label, logits)

    @classmethod
    def of_losses(cls, loss: Tensor) -> "Outcome":
        """Read bare losses as the cross-entropies of a model with two classes."""
        other = -torch.expm1(-loss).neg_().log_()
        return cls(loss, other, torch.full_like(loss, NO_LABEL, dtype=torch.long))

    def packed(self) -> Tensor:
        """Return [n, 3], one tensor to send to another rank or device."""
        return torch.stack([self.loss, self.runner_up_loss, self.label.float()], -1)

    @classmethod
    def unpacked(cls, packed: Tensor) -> "Outcome":
        loss, runner_up_loss, label = packed.movedim(-1, 0).contiguous()
        return cls(loss, runner_up_loss, label.long())


def without_label(scores: Tensor, label: Tensor) -> Tensor:
    """Hide each example's own class in `scores` [..., classes, n]. The best that is left is the runner-up."""
    return scores.scatter(-2, label.long().unsqueeze(-2), -torch.inf)
