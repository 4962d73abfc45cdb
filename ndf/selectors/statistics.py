"""Counts of what a selector was offered and what it kept, for reports."""

import math
from typing import Any

import torch
from torch import Tensor

from ndf.stateful import Stateful

PHASES = 10
EDGES = [-math.log(p) for p in (0.05, 0.3, 0.6, 0.8, 0.95)]  # These losses divide the buckets.
BUCKETS = (
    "over 0.95",
    "0.8 to 0.95",
    "0.6 to 0.8",
    "0.3 to 0.6",
    "0.05 to 0.3",
    "under 0.05",
    "not yet seen",
)


def _offered_and_kept(counts: Tensor) -> Tensor:
    return torch.stack([counts.sum(-1), counts[..., 1].long()], -1).cpu()


class SelectionStatistics(Stateful):
    """The last axis of each count is (dropped, kept). In a summary it is (offered, kept)."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.by_example = torch.zeros(size, 2, dtype=torch.int32, device=device)
        self.by_difficulty = self.by_example.new_zeros(PHASES, len(BUCKETS), 2)
        self.by_pass: list[Tensor] = []
        self.last_loss = torch.full((size,), math.nan, dtype=torch.float32, device=device)

    def record(self, indices: Tensor, loss: Tensor, keep: Tensor, progress: float, passes: int) -> None:
        """`loss` is NaN where the selector does not know it."""
        ones = torch.ones_like(keep, dtype=torch.int32)
        bucket = sum(((loss > edge).byte() for edge in EDGES), loss.isnan().byte() * (len(BUCKETS) - 1))
        counts = ones.new_zeros(len(BUCKETS), 2)
        counts.view(-1).scatter_add_(0, (2 * bucket + keep).long(), ones)
        self.by_difficulty[int(progress * PHASES)] += counts
        self.by_pass += [ones.new_zeros(2) for _ in range(passes - len(self.by_pass))]
        self.by_pass[-1] += counts.sum(0)
        self.by_example.view(-1).scatter_add_(0, 2 * indices + keep, ones)
        self.last_loss.scatter_(0, indices, loss)

    def summary(self, labels: Tensor, classes: int, extremes: int) -> dict[str, Any]:
        counts, loss = _offered_and_kept(self.by_example), self.last_loss.cpu().nan_to_num()
        by_class = torch.zeros(classes, 2, dtype=torch.long).index_add_(0, labels.cpu(), counts)
        offered, kept = counts.T
        hardest_first = loss.argsort(descending=True, stable=True)

        def top(times: Tensor) -> list[dict[str, int]]:
            rows = hardest_first[times[hardest_first].argsort(descending=True, stable=True)[:extremes]]
            return [
                {"row": row, "offered": int(offered[row]), "kept": int(kept[row])}
                for row in rows[times[rows] > 0].tolist()
            ]

        return {
            "buckets": list(BUCKETS),
            "by_difficulty": _offered_and_kept(self.by_difficulty).tolist(),
            "by_class": by_class.tolist(),
            "by_pass": _offered_and_kept(torch.stack(self.by_pass)).tolist(),
            "most_kept": top(kept),
            "most_dropped": top(offered - kept),
        }
