"""Class scores for each example, from a linear model that has not seen that example's label."""

import torch
from torch import Tensor

PENALTIES = (1e-3, 1e-2, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)  # These are the ridge penalties to try.


def held_out_scores(points: Tensor, labels: Tensor, classes: int | None = None) -> Tensor:
    """[n, classes], by ridge regression. Its closed form scores each example as if it had been left out.

    An example whose label is negative is scored, but not learned from.
    """
    known = (labels >= 0)[:, None]
    count, fitted = int(known.sum()), slice(None) if known.all() else known[:, 0]
    points = points - points[fitted].mean(0)
    points /= points.square().mean(0).sqrt().clamp(min=1e-12)
    targets = (labels[:, None] == torch.arange(classes or int(labels.max()) + 1)).float()
    targets = (targets - targets[fitted].mean(0)) * known
    strengths, axes = torch.linalg.eigh((points[fitted].T @ points[fitted]).double())
    points = points @ axes.float()
    moments, squares = points.T @ targets, points.square()

    def scores(penalty: float) -> Tensor:
        shrink = (1 / (strengths + penalty * count)).float()
        leverage = (squares @ shrink + 1 / count).clamp(max=1 - 1e-4)[:, None] * known
        return (points @ (shrink[:, None] * moments) - leverage * targets) / (1 - leverage)

    best = min(map(scores, PENALTIES), key=lambda found: float((found - targets)[fitted].square().sum()))
    if (best * targets).sum() <= 0:  # The embeddings say nothing about the labels.
        return torch.zeros_like(best)
    return best / best.std()
