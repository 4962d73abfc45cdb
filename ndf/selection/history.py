"""A summary of recent training, and how much each candidate echoes it."""

import torch
from torch import Tensor

from ndf.selection.selector import Context
from ndf.selection.stateful import Stateful

ECHOES = 3
HALF_LIFE = 16  # steps


class History(Stateful):
    """Fading sums, over the examples trained on, of their bank features and of each class's losses."""

    constants = ("context", "bank")

    def __init__(self, context: Context, bank: Tensor) -> None:
        self.context, self.bank = context, bank
        self.directions = bank.new_zeros(2, bank.shape[1])  # what was shown, and what was missed
        self.by_class = bank.new_zeros(2, context.classes)  # counts and losses

    def add(self, indices: Tensor, loss: Tensor) -> None:
        fade = 0.5 ** (len(indices) / (HALF_LIFE * self.context.batch_size))
        loss, ones = loss.nan_to_num(0.0, 0.0, 0.0).abs(), torch.ones_like(loss)
        weights = torch.stack([ones, loss - loss.mean()])
        self.directions = fade * self.directions + weights @ self.bank.index_select(0, indices)
        # A product, since index_add_ sums in no fixed order on a GPU and ranks must agree to the bit.
        members = torch.nn.functional.one_hot(self.context.labels[indices], self.context.classes)
        self.by_class = fade * self.by_class + torch.stack([ones, loss]) @ members.float()

    def echoes(self, indices: Tensor) -> Tensor:
        """[ECHOES, n]: likeness to what was shown, likeness to what was missed, and the class's trouble."""
        likeness = torch.nn.functional.normalize(self.directions) @ self.bank.index_select(0, indices).T
        counts, losses = self.by_class
        usual = (losses.sum() / counts.sum().clamp(min=1)).clamp(min=1e-12)
        trouble = ((losses / usual + 8) / (counts + 8)).log().clamp(-1, 1)  # eight examples' worth of prior
        return torch.cat(
            [likeness, trouble.index_select(0, self.context.labels.index_select(0, indices))[None]]
        )
