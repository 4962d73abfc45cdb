"""What else a user could do with trusted rows. A policy that had them is measured against these."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ndf.data.dataset import Split
from ndf.data.trusted import Trusted
from ndf.labels.mistakes import minimise
from ndf.selectors.methods import Method
from ndf.selectors.screened import Screen
from ndf.stats import mean_and_margin
from ndf.training.runs import Run
from ndf.training.scoring import accuracy_of, log_loss_of

UNCHECKED, RECALIBRATED = "uniform, unchecked", "uniform, recalibrated"
PRIORS, FOLDS = (0.01, 0.1, 0.3, 1.0), 4  # The prior's spread is chosen by cross-validation.


@dataclass(frozen=True)
class Recalibrated(Method):
    """It trains without the trusted rows, and then fits a linear map of its log-probabilities to them."""

    def finish(self, run: Run, train: Split, test: Split) -> dict[str, float]:
        assert self.screen
        dev = train.take((~self.screen.keep).nonzero()[:, 0])
        known, asked = (run.training.logits(each).cpu() for each in (dev, test))
        logits = recalibrated(known, asked, dev.labels.cpu())
        labels = test.labels.cpu()
        return {
            "test_accuracy": accuracy_of(logits.argmax(1), labels),
            "test_log_loss": log_loss_of(logits, labels),
        }


def recalibrated(dev_logits: Tensor, logits: Tensor, truth: Tensor) -> Tensor:
    """Dirichlet calibration (Kull et al. 2019), with a prior that leaves the predictions as they are."""
    known, classes = dev_logits.float().log_softmax(1), logits.shape[1]

    def mapped(rows: Tensor, spread: float, asked: Tensor) -> Tensor:
        scale, change = (
            torch.zeros((), requires_grad=True),
            torch.zeros(classes + 1, classes, requires_grad=True),
        )

        def apply(values: Tensor) -> Tensor:
            return values * scale.exp() + spread * (values @ change[1:] + 3 * change[0])

        def cost() -> Tensor:
            nats = cross_entropy(apply(known[rows]), truth[rows], reduction="sum")
            return (nats + (change.square().sum() + scale**2) / 2) / len(truth)

        minimise(cost, scale, change)
        return apply(asked).detach()

    folds = torch.arange(len(truth)) % FOLDS

    def held_out_loss(spread: float) -> float:
        parts = [(mapped(folds != n, spread, known[folds == n]), truth[folds == n]) for n in range(FOLDS)]
        return sum(float(cross_entropy(*part, reduction="sum")) for part in parts)

    return mapped(folds >= 0, min(PRIORS, key=held_out_loss), logits.float().log_softmax(1))


def controls(trusted: Trusted) -> list[Method]:
    """`uniform` itself trains on the trusted rows, so these are the two other ways."""

    def only(name: str, keep: Tensor, labels: Tensor) -> Screen:
        return Screen(torch.zeros(len(keep)), torch.zeros_like(labels), keep, source=name, labels=labels)

    return [
        Method(UNCHECKED, screen=only(UNCHECKED, trusted.given >= 0, trusted.given.clamp(min=0))),
        Recalibrated(RECALIBRATED, screen=only(RECALIBRATED, trusted.labels < 0, trusted.best_labels)),
    ]


def against_recalibration(rows: list[dict[str, Any]]) -> str:
    """Add each policy's gap to recalibration to its row, and return that in words."""
    theirs, lines = next(row for row in rows if row["policy"] == RECALIBRATED).get("accuracies"), []
    for row in rows[1:]:
        if theirs and "accuracies" in row and row["policy"] not in (UNCHECKED, RECALIBRATED):
            gap, margin = mean_and_margin([a - b for a, b in zip(row["accuracies"], theirs, strict=True)])
            row["gap_to_recalibrated"] = gap
            standing = "ahead of" if gap > margin else "behind" if gap < -margin else "not clearly apart from"
            lines.append(
                f"{row['policy']} is {standing} uniform recalibrated on the trusted rows "
                f"({100 * gap:+.2f} points)."
            )
    return "\n".join(lines)
