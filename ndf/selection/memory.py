"""What the learner said about each example when it last trained on it."""

import torch
from torch import Tensor

from ndf.selection.climate import Climate
from ndf.selection.selector import Context
from ndf.selection.stateful import Stateful

MOST_LEAD = 20.0


def lead(loss: Tensor, rival_loss: Tensor) -> Tensor:
    """The label's logit less the best other one."""
    return (rival_loss - loss).clamp_(-MOST_LEAD, MOST_LEAD)


def last_places(indices: Tensor, scratch: Tensor) -> Tensor:
    """Where each index occurs last. On a GPU, a write to a repeated index has no defined winner."""
    places = torch.arange(len(indices), dtype=scratch.dtype, device=indices.device)
    return scratch.scatter_reduce_(0, indices, places, "amax", include_self=False).index_select(0, indices)


class Memory(Stateful):
    """Steps only append to a list; `settle` folds them in, many at a time, just before a scan."""

    constants = ("context", "scratch")

    def __init__(self, context: Context, with_logits: bool = False, with_leads: bool = False) -> None:
        self.context = context
        size, device = context.size, context.device
        self.loss = torch.full((size,), torch.nan, device=device)  # NaN until first trained on
        self.step = torch.zeros(size, dtype=torch.int32, device=device)
        self.visits = torch.zeros(size, dtype=torch.int32, device=device)
        self.scratch = torch.empty_like(self.step)
        self.logits = torch.zeros(size, context.classes, device=device) if with_logits else None
        self.lead = self.loss.clone() if with_leads else None  # each visit halves the earlier ones' weight
        self.climate = Climate(context)
        self.total_loss = torch.zeros((), device=device)
        self.trained = 0
        self._pending: list[tuple[int, Tensor, Tensor]] = []

    def observe(self, step: int, indices: Tensor, outputs: Tensor) -> None:
        self._pending.append((step, indices, outputs))

    def settle(self) -> tuple[Tensor, Tensor] | None:
        """The indices and losses that were folded in, if any."""
        if not self._pending:
            return None
        steps, batches, outputs = zip(*self._pending, strict=True)
        self._pending = []
        indices = torch.cat(batches)
        now = (steps[0] + steps[-1]) // 2  # near enough for an age in epochs
        last = last_places(indices, self.scratch)
        if self.lead is None:
            loss = self.context.losses(indices, torch.cat(outputs))
        else:
            loss, rival_loss = self.context.both_losses(indices, torch.cat(outputs))
            new, old = lead(loss, rival_loss), self.lead.index_select(0, indices)
            leads = torch.where(old.isnan(), new, (old + new) / 2)
            self.lead.index_copy_(0, indices, leads.index_select(0, last))
            self.climate.add(loss, rival_loss, leads)
        self.total_loss += loss.nansum()
        self.trained += len(indices)
        self.visits.index_add_(0, indices, torch.ones_like(indices, dtype=torch.int32))
        self.step.index_fill_(0, indices, now)
        self.loss.index_copy_(0, indices, loss.index_select(0, last))
        if self.logits is not None:
            self.logits.index_copy_(0, indices, torch.cat(outputs).index_select(0, last))
        return indices, loss
