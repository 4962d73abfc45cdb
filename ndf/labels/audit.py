"""Auditing labels: the chance that each label is wrong, from class scores that were made without it.

A model often disagrees with right labels where the classes overlap. Wrong labels differ, because they also
occur where the model is sure. So the scores and a matrix of mistakes are fitted to the labels together, and
only what the mistakes explain is suspect.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ndf import seeds
from ndf.labels.fixed_features import wide_features
from ndf.labels.out_of_fold import held_out_scores
from ndf.labels.screen import _fit

BLOCK = 60_000  # The linear model reads at most this many examples at once, which bounds its memory.
CALIBRATION_SCORES = 50_000
SCALES = [2 ** (power / 4) for power in range(-8, 13)]
LEAST_CHANCE, LEAST_SPREAD = 1e-7, 0.02
SURELY_RIGHT = 0.005
FEW_MISTAKES = 0.01  # From this share of wrong labels to twice it, the count moves to confident learning's.


class Audit(NamedTuple):
    """Each tensor has one entry for each example."""

    suspicion: Tensor  # The chance that its label is wrong.
    runners_up: Tensor  # The likeliest other class.


def linear_scores(inputs: Tensor, labels: Tensor, classes: int) -> Tensor:
    """[n, classes], from a linear model on fixed features that leaves out each example's own label."""
    inputs, labels = inputs.cpu(), labels.cpu()
    scores = torch.empty(len(labels), classes, dtype=torch.float32)
    shuffled = torch.randperm(len(labels), generator=seeds.generator(0, "blocks"))
    for block in shuffled.tensor_split(math.ceil(len(labels) / BLOCK)):
        rows = block.sort().values
        scores[rows] = held_out_scores(wide_features(inputs[rows]), labels[rows], classes)
    return scores


def pooled(opinions: Sequence[Tensor], labels: Tensor) -> Tensor:
    """Mix one or two models' scores in the proportion that best predicts the labels."""
    centred = [scores - scores.mean(0) for scores in opinions]
    centred = [scores - scores.mean(1, keepdim=True) for scores in centred]
    first, *others = (scores / scores.std().clamp(min=1e-6) for scores in centred)
    if not others:
        return first
    mixtures = (first.lerp(others[0], step / 10) for step in range(11))
    return min(mixtures, key=lambda scores: _calibration(scores, labels)[0])


def _calibration(scores: Tensor, labels: Tensor) -> tuple[float, float, Tensor]:
    """Return the least log-loss of scale × scores + offsets, with that scale and those offsets."""
    rows = slice(None, None, scores.numel() // CALIBRATION_SCORES + 1)
    offsets = (labels.bincount(minlength=scores.shape[1]) + 1.0).log()
    cost, scale = min(
        (float(cross_entropy(scores[rows] * scale + offsets, labels[rows])), scale) for scale in SCALES
    )
    return cost, scale, offsets


def audit_labels(opinions: Sequence[Tensor], labels: Tensor, judged_by_eye: bool = False) -> Audit:
    """Each opinion is [n, classes], from a model that has not seen the label of the example it scores.

    `judged_by_eye` says that whoever gave the labels saw only what the models see, as with texts and images.
    """
    scores = pooled(opinions, labels)
    with torch.inference_mode(False), torch.enable_grad():
        chances = _fit(scores * _separation(scores), labels, noisy=True)[1]
    suspicion = chances.scatter(1, labels[:, None], 0.0).sum(1).clamp(max=1)
    if judged_by_eye:
        suspicion = _with_learned_mistakes(suspicion, scores, labels)
    return Audit(suspicion, chances.scatter_(1, labels[:, None], -1.0).argmax(1))


def _separation(scores: Tensor) -> float:
    """Return the scale at which the scores would be logits if each class's examples were a normal cluster.

    The fit starts from it. Where the clusters lie far apart, a label from another one is then a mistake.
    """
    answers, classes = scores.argmax(1), scores.shape[1]
    sums = scores.new_zeros(classes, classes).index_add_(0, answers, scores)
    centres = sums / answers.bincount(minlength=classes).clamp(min=1)[:, None]
    spread = (scores - centres[answers]).square().mean().clamp(min=LEAST_SPREAD)
    return float(centres.diagonal()[answers].mean() / spread)


def _with_learned_mistakes(suspicion: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    """Raise the odds until as many labels are suspect as confident learning finds, if mistakes are common.

    People are misled by the same words and shapes as a model is, so it learns many of their mistakes,
    which then pass for overlap. Confident learning counts overlap too, so clean data must not get it.
    """
    weight = min(float(suspicion.mean()) / FEW_MISTAKES - 1, 1.0)
    if weight <= 0:
        return suspicion
    _, scale, offsets = _calibration(scores, labels)
    count = _confident_disagreements((scores * scale + offsets).softmax(1), labels)
    odds = suspicion.double().logit(LEAST_CHANCE)
    # Where the classes lie far apart, the count can reach labels that are surely right. They set no level.
    last = min(count, int((suspicion > SURELY_RIGHT).sum()) - 1)
    shift = -odds.sort(descending=True).values[last]
    return (odds + weight * shift.clamp(min=0)).sigmoid().float()


def _confident_disagreements(chances: Tensor, labels: Tensor) -> int:
    """Count the wrong labels as confident learning does (Northcutt, Jiang and Chuang, 2021)."""
    sizes = labels.bincount(minlength=chances.shape[1])
    own = chances.gather(1, labels[:, None])[:, 0]
    thresholds = labels.bincount(own, len(sizes)) / sizes  # An absent class gets NaN, which none reaches.
    best, classes = (chances * (chances >= thresholds)).max(1)
    counted, wrong = (
        labels[rows].bincount(minlength=len(sizes)) for rows in (best > 0, (best > 0) & (classes != labels))
    )
    return round(float((sizes * wrong / counted.clamp(min=1)).sum()))


def matched(scores: Tensor, chances: Tensor) -> Tensor:
    """Give the scores, in their own order, the distribution that these chances have. NaN stays NaN."""
    known = ~scores.isnan()
    ranks = scores[known].argsort(stable=True).argsort()
    places = (2 * ranks + 1) * len(chances) // (2 * max(len(ranks), 1))
    return scores.masked_scatter(known, chances.sort().values[places])
