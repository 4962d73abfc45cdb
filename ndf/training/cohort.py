"""Many small learners stepping as one, since a single proxy leaves a GPU idle."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ndf.data.augment import draw_moves, moved
from ndf.errors import Diverged
from ndf.training.devices import clock
from ndf.training.loop import STEPS_BETWEEN_CHECKS, Training


class Cohort:
    """Stacks its members' weights and leaves each a view, so that their selectors and tests work as ever."""

    def __init__(self, members: Sequence[Training]) -> None:
        self.members, self.diverged = members, [False] * len(members)
        self.lead = members[0]
        self.inputs = torch.cat([member.data.inputs for member in members])
        self.labels = torch.cat([member.data.labels for member in members])
        self.starts = torch.arange(len(members), device=self.labels.device)[:, None] * len(self.lead.data)
        self.tensors: dict[str, Tensor] = {}
        owned = [member.model.state_dict(keep_vars=True) for member in members]
        for name, first in owned[0].items():
            stack = torch.stack([each[name].detach().contiguous() for each in owned])
            for each, view in zip(owned, stack, strict=True):
                each[name].data = view
            self.tensors[name] = stack.detach().requires_grad_(first.requires_grad)
        self.optimizer = self.lead.setup.make_optimizer(self.tensors.values())
        self.network = torch.vmap(
            lambda own, inputs: torch.func.functional_call(self.lead.model, own, inputs)
        )

    def run_to(self, stop: int) -> None:
        device = self.lead.setup.device
        while self.lead.step < stop:
            count, start = min(STEPS_BETWEEN_CHECKS, stop - self.lead.step), clock(device)
            losses = torch.stack([self._train_step() for _ in range(count)]).mean(0).tolist()
            seconds = (clock(device) - start) / len(self.members)
            for place, (member, loss) in enumerate(zip(self.members, losses, strict=True)):
                try:
                    member.account(loss, count, seconds)
                except Diverged:  # its numbers touch nobody else's, so it may stay
                    self.diverged[place] = True

    def _train_step(self) -> Tensor:
        lead, recipe = self.lead, self.lead.setup.recipe
        batches = [member.selector.batch(lead.step).indices for member in self.members]
        rows = (torch.stack(batches) + self.starts).flatten()
        inputs, shape = self.inputs.index_select(0, rows), (len(batches), recipe.batch_size)
        if recipe.shift or recipe.flip:
            draws = [draw_moves(recipe.batch_size, recipe.shift, recipe.flip, m.random) for m in self.members]
            inputs = moved(inputs, torch.cat(draws, 1))
        # No autocast: under vmap on CUDA it gives batch norm mixed dtypes.
        logits = self.network(self.tensors, inputs.unflatten(0, shape))
        losses = cross_entropy(logits.flatten(0, 1), self.labels.index_select(0, rows), reduction="none")
        losses = losses.view(shape).mean(1)
        losses.sum().backward()
        lead.descend(self.optimizer)
        for member, indices, outputs in zip(self.members, batches, logits.detach(), strict=True):
            member.finish_step(indices, outputs)
        return losses.detach()
