"""What the learner made of some examples."""

from typing import NamedTuple

import torch
from torch import Tensor

NO_LABEL = -1


class Outcome(NamedTuple):
    """Each field has the examples along its last axis. Loss and margin are NaN where there is no outcome."""

    loss: Tensor
    margin: Tensor  # The label's logit minus the runner-up's, so it is negative for a wrong prediction.
    label: Tensor  # NO_LABEL where the loop reported only a loss.
    logits: Tensor | None = None  # [..., classes, n]

    @classmethod
    def of_logits(cls, logits: Tensor, label: Tensor) -> "Outcome":
        """`logits` is [..., classes, n], since a softmax along a short last axis is ten times slower."""
        logs, own = logits.contiguous().log_softmax(-2), label.long().unsqueeze(-2)
        loss = -logs.gather(-2, own).squeeze(-2)
        return cls(loss, -loss - without_label(logs, label).amax(-2), label, logits)

    @classmethod
    def of_losses(cls, loss: Tensor) -> "Outcome":
        """The margin is the one that a two-class model with this cross-entropy would have."""
        margin = -torch.expm1(-loss).neg_().log_() - loss
        return cls(loss, margin, torch.full_like(loss, NO_LABEL, dtype=torch.long))

    def packed(self) -> Tensor:
        """Return [n, 3], one tensor to send to another rank or device."""
        return torch.stack([self.loss, self.margin, self.label.float()], -1)

    @classmethod
    def unpacked(cls, packed: Tensor) -> "Outcome":
        loss, margin, label = packed.movedim(-1, 0).contiguous()
        return cls(loss, margin, label.long())


def without_label(scores: Tensor, label: Tensor) -> Tensor:
    """Hide each example's own class in `scores` [..., classes, n]. The best that is left is the runner-up."""
    return scores.scatter(-2, label.long().unsqueeze(-2), -torch.inf)
