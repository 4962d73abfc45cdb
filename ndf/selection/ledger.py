"""A tally of what a selector was offered and what it kept, for reports."""

import math
from typing import Any

import torch
from torch import Tensor

from ndf.selection.stateful import Stateful

PHASES = 10
EDGES = [-math.log(p) for p in (0.05, 0.3, 0.6, 0.8, 0.95)]  # the losses at these probabilities of the label
BUCKETS = (
    "over 0.95",
    "0.8 to 0.95",
    "0.6 to 0.8",
    "0.3 to 0.6",
    "0.05 to 0.3",
    "under 0.05",
    "not yet seen",
)


def _offered_and_kept(table: Tensor) -> Tensor:
    return torch.stack([table.sum(-1), table[..., 1].long()], -1).cpu()


class Ledger(Stateful):
    """Each table's last axis is (dropped, kept); a summary's is (offered, kept)."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.by_example = torch.zeros(size, 2, dtype=torch.int32, device=device)
        self.by_difficulty = torch.zeros(PHASES, len(BUCKETS), 2, dtype=torch.long, device=device)
        self.by_pass: list[list[int]] = []
        self.last_loss = torch.full((size,), math.nan, device=device)
        self._pending: list[tuple[Tensor, Tensor, Tensor]] = []
        self._phase = 0
        self._waiting = 0

    def record(
        self, indices: Tensor, loss: Tensor, keep: Tensor, kept: int, progress: float, passes: int
    ) -> None:
        """`loss` is NaN where the selector does not know it."""
        phase = int(progress * PHASES)
        if phase != self._phase or self._waiting > len(self.by_example):
            self._settle()
            self._phase = phase
        self._pending.append((indices, loss, keep))
        self._waiting += len(indices)
        self.by_pass += [[0, 0] for _ in range(passes - len(self.by_pass))]
        self.by_pass[-1][0] += len(indices)
        self.by_pass[-1][1] += kept

    def _settle(self) -> None:
        if not self._pending:
            return
        indices, loss, keep = (torch.cat(part) for part in zip(*self._pending, strict=True))
        self._pending, self._waiting = [], 0
        bucket = sum(((loss > edge).byte() for edge in EDGES), loss.isnan().byte() * (len(BUCKETS) - 1))
        self.by_difficulty[self._phase] += (
            (2 * bucket + keep).bincount(minlength=2 * len(BUCKETS)).view(-1, 2)
        )
        self.by_example.view(-1).index_add_(0, 2 * indices + keep, torch.ones_like(keep, dtype=torch.int32))
        self.last_loss.scatter_(0, indices, loss)

    def summary(self, labels: Tensor, classes: int, extremes: int) -> dict[str, Any]:
        self._settle()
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
            "by_pass": self.by_pass,
            "most_kept": top(kept),
            "most_dropped": top(offered - kept),
        }
