"""Screening: a second opinion on each label, from embeddings that the learner had no part in.

A learner shares its blind spots with the people who mislabelled its data, so its own misses cannot tell a
wrong label from a hard example. A linear probe on a pretrained model's embeddings often can.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ndf import seeds
from ndf.errors import NdfError, first_line
from ndf.labels.mistakes import minimise
from ndf.labels.out_of_fold import held_out_scores
from ndf.selectors.screened import Screen
from ndf.sorting import ranks_within

MOST_FITTED = 20_000  # The model of mistakes is fitted on at most this many examples.
FITTING_STEPS = 100
MOST_CLASSES = 1000  # The confusion matrix has this number squared of entries.
CLEAN = 5.0  # These are the prior log odds that a label is right.
EVIDENCE = 3.0  # Mistakes must explain the labels this many nats better, or 20 to 1.
MOST_DOUBT = 0.2  # This is below a half, since a wrong label harms more than a right one helps.


def screen(embeddings: Any, labels: Any) -> Screen:
    """Keeps the examples whose label is very likely right, and always the better half of a class.

    `embeddings` is [n, width] and `labels` holds n class numbers, as tensors, arrays or lists.
    """
    try:
        points, given = (torch.as_tensor(each).detach().cpu() for each in (embeddings, labels))
    except (TypeError, ValueError, RuntimeError) as error:
        raise NdfError(f"screening takes embeddings and labels as numbers: {first_line(error)}") from None
    if points.ndim != 2 or given.shape != points.shape[:1] or given.is_floating_point():
        raise NdfError(
            "screening takes embeddings [n, width] and n whole class numbers, "
            f"not {list(points.shape)} and {list(given.shape)} of {given.dtype}"
        )
    if not points.isfinite().all():
        raise NdfError("some embeddings are not finite")
    classes, places, counts = given.unique(return_inverse=True, return_counts=True)
    require_classes(len(classes))
    chances = _true_class(held_out_scores(points.float(), places), places)
    others = chances.scatter(1, places[:, None], 0.0)
    doubt = others.sum(1)
    rank = ranks_within(places, doubt)
    rival = others.scatter_(1, places[:, None], -1.0).argmax(1)
    return Screen(doubt, classes[rival], ~(doubt > MOST_DOUBT) | (2 * rank < counts[places]))


def require_classes(count: int) -> None:
    if not 2 <= count <= MOST_CLASSES:
        raise NdfError(f"screening takes 2 to {MOST_CLASSES:,} classes, not {count:,}")


def _true_class(scores: Tensor, labels: Tensor) -> Tensor:
    """[n, classes]: the chance of each class, given the example's scores and its label.

    The scores give chances of the true class, and a matrix of mistakes turns those into chances of the label.
    Both are fitted to the labels, and believed only if they explain them better than no mistakes do.
    """
    with torch.inference_mode(False), torch.enable_grad():
        (clean_cost, certain), (cost, chances) = (_fit(scores, labels, noisy) for noisy in (False, True))
    return chances if cost + EVIDENCE < clean_cost else certain


def _fit(scores: Tensor, labels: Tensor, noisy: bool) -> tuple[float, Tensor]:
    """The cost in nats, prior included, and the chances."""
    classes = scores.shape[1]
    shared = torch.tensor([0.0, 2.0], requires_grad=True)  # Log sharpness, and log odds of a right label.
    # Each class departs from those, under a unit normal prior.
    own = torch.zeros(2 + classes, classes, requires_grad=True)

    def joint(scores: Tensor, labels: Tensor) -> Tensor:
        truth = (scores * (shared[0] + own[0]).exp() + own[1]).log_softmax(1)
        # The right label is never less likely than a wrong one.
        right = torch.nn.functional.softplus(shared[1] + math.log(classes - 1))
        same = torch.eye(classes)
        mistakes = (right * same + own[2:]).log_softmax(0) if noisy else same.log()
        return truth + mistakes.index_select(0, labels)  # [label, true class]

    rows = torch.randperm(len(labels), generator=seeds.generator(0, "screen"))[:MOST_FITTED]
    sample = scores[rows], labels[rows]

    def cost() -> Tensor:
        prior = own.square().sum() + (shared - torch.tensor([0.0, CLEAN])).square().sum() / 4
        return (prior / 2 - joint(*sample).logsumexp(1).sum()) / len(rows)

    minimise(cost, shared, own, steps=FITTING_STEPS)
    with torch.no_grad():
        return float(cost()) * len(rows), joint(scores, labels).softmax(1)
