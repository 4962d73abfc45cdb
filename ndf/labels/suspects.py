"""How much a run's learner disagreed with each label, from the outputs that training produces anyway.

An example's output comes before the step that learns from it, so it is close to a held-out prediction until
the learner starts to memorise. It ranks the labels, but cannot tell wrong ones from hard ones: `audit` does.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ndf.policy.table import ExampleTable
from ndf.selectors.screened import Screen

SUSPECT = 0.5  # A label is suspect if its score is above this.


@dataclass(frozen=True)
class Suspects:
    """Each tensor has one entry for each row of the training split."""

    times: Tensor
    scores: Tensor  # These run from 0 to 1, and are NaN where nothing is known of the row.
    runners_up: Tensor

    def order(self) -> Tensor:
        return self.scores.nan_to_num(-1.0).argsort(descending=True, stable=True)


def find_suspects(table: ExampleTable, rows: Tensor, size: int, screen: Screen | None) -> Suspects:
    """The table covers these `rows` of the split. A row that was screened out gets the screen's opinion."""
    assert table.doubt_sums is not None and table.runner_up is not None
    times, scores, runners_up = torch.zeros(size), torch.full((size,), torch.nan), torch.zeros(size)
    if screen:
        scores, runners_up = screen.doubt.masked_fill(screen.keep, torch.nan), screen.rival

    def merged(values: Tensor, others: Tensor) -> Tensor:
        return others.to("cpu", values.dtype).index_copy(0, rows, values.cpu())

    doubt, weight = table.doubt_sums
    return Suspects(
        merged(table.visits, times), merged(doubt / weight, scores), merged(table.runner_up, runners_up)
    )
