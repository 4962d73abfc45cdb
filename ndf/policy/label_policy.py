"""A policy that keeps, drops or relabels each example before training, from what is known of it by then.

It reads the example's label, its out-of-fold class scores, and how like the trusted rows it is.

    P(true class | example) = softmax(sharpness × scores + bias)
    P(true class | example, label) ∝ P(true class | example) × P(label | true class)

Four thresholds then turn those chances into actions.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from ndf import seeds
from ndf.errors import NdfError
from ndf.policy.policy import Policy
from ndf.sorting import ranks_within

SIGNAL = "out-of-fold"
SPARED = 0.1  # No label of the most believable tenth of a class is changed or doubted.


class Mistakes(NamedTuple):
    sharpness: Tensor  # [classes]
    bias: Tensor  # [classes]
    log_chances: Tensor  # [label, true class]. This is log P(label | true class).

    def joint(self, scores: Tensor, labels: Tensor) -> Tensor:
        """[n, classes]: log P(true class, label | example). A negative label is no evidence."""
        evidence = self.log_chances.index_select(0, labels.clamp(min=0)) * (labels >= 0)[:, None]
        return (scores * self.sharpness + self.bias).log_softmax(1) + evidence


class Thresholds(NamedTuple):
    relabel: float  # An example is relabelled if another class is likelier than its label by this much.
    confidence: float  # It is dropped if its new label is less likely than this.
    balance: float  # From 0 to 1, this says how far the classes are thinned towards the trusted rows' shares.
    similarity: float | None  # It is dropped if it is less like the trusted rows than this.


class Beliefs(NamedTuple):
    """What the thresholds read. Each has one entry for each example."""

    labels: Tensor
    own: Tensor  # The chance that the label is right.
    runner_up: Tensor  # The likeliest other class.
    other: Tensor  # The chance of that class.
    spared: Tensor
    similarity: Tensor
    luck: Tensor

    @classmethod
    def of(
        cls, mistakes: Mistakes, scores: Tensor, labels: Tensor, similarity: Tensor, spared: float
    ) -> Self:
        chances = mistakes.joint(scores, labels).softmax(1)
        own = chances.gather(1, labels[:, None])[:, 0]
        other, runner_up = chances.scatter_(1, labels[:, None], -1.0).max(1)
        safe = ranks_within(labels, -own) < spared * labels.bincount()[labels]
        luck = torch.rand(len(labels), generator=seeds.generator(0, "balance"))
        return cls(labels, own, runner_up, other, safe, similarity, luck)

    def take(self, rows: Tensor) -> Self:
        return type(self)(*(column[rows] for column in self))

    def actions(self, thresholds: Thresholds, shares: Tensor) -> tuple[Tensor, Tensor]:
        """Return which examples to keep, and every example's label. `shares` are the classes' in the goal."""
        changed = (self.other - self.own > thresholds.relabel) & ~self.spared
        labels = torch.where(changed, self.runner_up, self.labels)
        keep = (torch.where(changed, self.other, self.own) >= thresholds.confidence) | self.spared
        if thresholds.similarity is not None:
            keep &= self.similarity >= thresholds.similarity
        if thresholds.balance:
            counts = labels[keep].bincount(minlength=len(shares))
            wanted = (shares / counts.clamp(min=1) * (counts > 0)) ** thresholds.balance
            keep &= self.luck < (wanted / wanted.max())[labels]
        return keep, labels


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelPolicy(Policy):
    """`weights` holds the three parts of `Mistakes`, and then the classes' shares in the trusted rows.

    `floor` is the share of each class that is spared.
    """

    version: ClassVar[int] = 3

    class_names: tuple[str, ...]
    reads: str  # This is the kind of input: image, text or table.
    encoder: str | None  # This names the pretrained model behind the scores, if there is one.
    relabel: float
    confidence: float
    balance: float
    similarity: float | None

    @classmethod
    def of(
        cls,
        mistakes: Mistakes,
        shares: Tensor,
        thresholds: Thresholds,
        class_names: tuple[str, ...],
        reads: str,
        encoder: str | None,
    ) -> Self:
        return cls(
            mode="filter",
            signal=SIGNAL,
            classes=len(class_names),
            floor=SPARED,
            weights=torch.cat([part.flatten() for part in (*mistakes, shares)]),
            class_names=class_names,
            reads=reads,
            encoder=encoder,
            **thresholds._asdict(),
        )

    @property
    def mistakes(self) -> Mistakes:
        rows = self.weights.view(-1, len(self.class_names))
        return Mistakes(rows[0], rows[1], rows[2:-1])

    @property
    def shares(self) -> Tensor:
        return self.weights[-len(self.class_names) :]

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds(self.relabel, self.confidence, self.balance, self.similarity)

    @property
    def weight_count(self) -> int:
        return len(self.class_names) * (len(self.class_names) + 3)

    def for_classes(self, names: tuple[str, ...]) -> Self:
        """Return the policy for data that has the same classes in another order or letter case."""
        if names == self.class_names:
            return self
        ours, theirs = ([name.casefold() for name in each] for each in (self.class_names, names))
        if sorted(ours) != sorted(theirs) or len(set(ours)) < len(ours):
            lacking = [name for name in self.class_names if name.casefold() not in theirs]
            extra = [name for name in names if name.casefold() not in ours]
            fault = f"lacks the class {lacking[0]!r}" if lacking else f"has a class {(extra or names)[0]!r}"
            raise NdfError(f"this policy does not fit: the data {fault}; train one on this data")
        order = [ours.index(name) for name in theirs]
        rows = self.weights.view(-1, len(order))[[0, 1, *(2 + place for place in order), -1]]
        return replace(self, class_names=names, weights=rows[:, order].flatten())

    def require_fit(self, classes: int) -> None:
        if classes != self.classes:
            raise NdfError(
                f"this policy does not fit: it is for {self.classes} classes and the data has {classes}; "
                "train one on this data"
            )

    def checks(self) -> dict[str, bool]:
        def is_share(value: Any) -> bool:
            return isinstance(value, int | float) and 0 <= value <= 1

        names = self.class_names
        return super().checks() | {
            "signal": self.signal == SIGNAL,
            "class_names": isinstance(names, tuple)
            and len(names) == self.classes
            and all(isinstance(name, str) for name in names),
            "reads": self.reads in ("image", "text", "table"),
            "encoder": isinstance(self.encoder, str | None),
            **{name: is_share(getattr(self, name)) for name in ("relabel", "confidence", "balance")},
            "similarity": self.similarity is None
            or (isinstance(self.similarity, int | float) and abs(self.similarity) < 100),
        }
