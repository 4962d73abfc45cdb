"""The examples that a label policy chooses among, with what is known of each before training."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ndf import seeds
from ndf.data.trusted import Trusted
from ndf.labels.mistakes import as_logits
from ndf.labels.out_of_fold import held_out_scores
from ndf.policy.label_policy import Beliefs, LabelPolicy
from ndf.selectors.screened import Screen

FITTED = 8000  # The principal components come from about this many examples.
SIMILARITY_WIDTH = 32  # A few trusted rows can place only this many directions.
SUMMARY_SCALE = 3.0  # A ridge penalty shrinks a larger feature less.


def leading_components(points: Tensor, width: int) -> Tensor:
    points = points - points.mean(0)
    sample = points[:: len(points) // FITTED + 1]
    with seeds.borrowed(0):
        axes = torch.pca_lowrank(sample, min(width, *sample.shape), center=False, niter=2)[2]
    return points @ axes


@dataclass(frozen=True)
class Pool:
    points: Tensor  # These are fixed features of every example, trusted or not.
    trusted: Trusted
    classes: int

    @cached_property
    def scores(self) -> Tensor:
        """They are learned from the given labels alone, so no trusted label has a part in them."""
        given = self.trusted.given
        return as_logits(held_out_scores(self.points, given, self.classes), given)

    @cached_property
    def unchecked(self) -> Tensor:
        return (self.trusted.labels < 0).nonzero()[:, 0]

    @cached_property
    def _outline(self) -> Tensor:
        """Say where each example lies, how typical and clear it is, and last how well its label fits it."""
        components, trusted = leading_components(self.points, SIMILARITY_WIDTH), self.trusted
        labels, best = trusted.given.where(trusted.given >= 0, trusted.labels), self.scores.topk(2).values
        sizes = [each.norm(dim=1).add(1e-6).log() for each in (components, self.points)]
        fit = self.scores.log_softmax(1).gather(1, labels[:, None])[:, 0]
        summaries = torch.stack([*sizes, best[:, 0] - best[:, 1], fit], 1)
        summaries = (summaries - summaries.mean(0)) / summaries.std(0).clamp(min=1e-3)
        return torch.cat([components, SUMMARY_SCALE * components.std() * summaries], 1)

    def similarity(self, rows: Tensor, with_labels: bool = True) -> Tensor:
        """Score each example by how like these trusted rows it is. Theirs have mean 0 and spread 1."""
        sides = torch.full_like(self.trusted.labels, -1)
        sides[self.unchecked], sides[rows] = 0, 1
        scores = held_out_scores(self._outline if with_labels else self._outline[:, :-1], sides, 2)[:, 1]
        return (scores - scores[rows].mean()) / scores[rows].std().clamp(min=1e-6)

    def screen(self, policy: LabelPolicy) -> Screen:
        """Apply the policy to the unchecked rows. Trusted rows are kept, with their trusted labels."""
        trusted, rows = self.trusted, self.unchecked
        similarity = self.scores[:, 0] if policy.similarity is None else self.similarity(trusted.rows)
        beliefs = Beliefs.of(
            policy.mistakes, self.scores[rows], trusted.given[rows], similarity[rows], policy.floor
        )
        keep, labels = beliefs.actions(policy.thresholds, policy.shares)
        return Screen(
            doubt=torch.zeros(len(self.points)).index_put((rows,), 1 - beliefs.own),
            rival=((trusted.labels + 1) % self.classes).index_put((rows,), beliefs.runner_up),
            keep=torch.ones(len(self.points), dtype=torch.bool).index_put((rows,), keep),
            labels=trusted.labels.index_put((rows,), labels),
            source=policy.fingerprint(),
        )
