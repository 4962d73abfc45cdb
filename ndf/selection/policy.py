"""A policy: a feature list and a few weights, giving each candidate a score."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ndf import files
from ndf.errors import NdfError
from ndf.selection import features
from ndf.selection.features import State

FLOORS = {"remembered": 0.05, "fresh": 0.1}  # by signal; a fresh candidate costs a forward pass
MIN_FLOOR = 0.01
PATIENCE = 4.0  # the weight of an ordering's log rates and log waits, against the noise of a draw
MODES = {"filter": "a filter", "order": "an ordering", "reorder": "a pure reordering"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Policy:
    mode: str = "filter"
    signal: str
    features: tuple[str, ...]
    classes: int | None  # None where no feature depends on the class count
    hidden: tuple[int, ...]  # the widths of the tanh layers; none makes it linear
    floor: float  # the least chance of being kept; it bounds the scan and lets every example return
    weights: Tensor  # flat: each layer's matrix [out, in], then its bias
    about: dict[str, Any] = field(default_factory=dict)  # what it was trained on, and its dev result

    @classmethod
    def blank(
        cls,
        signal: str,
        names: tuple[str, ...],
        classes: int,
        hidden: tuple[int, ...] = (),
        mode: str = "filter",
    ) -> "Policy":
        """All-zero weights: an even chance for every example."""
        bound = any(features.FEATURES[name].rows is None for name in names)
        shell = cls(
            mode=mode,
            signal=signal,
            features=names,
            classes=classes if bound else None,
            hidden=hidden,
            floor=FLOORS[signal],
            weights=torch.empty(0),
        )
        return shell.with_weights(torch.zeros(shell.weight_count))

    @classmethod
    def keep_everything(cls, signal: str, mode: str = "filter") -> "Policy":
        return replace(cls.blank(signal, features.PORTABLE, 0, mode=mode), floor=1.0)

    @property
    def keeps_everything(self) -> bool:
        return self.floor == 1

    @property
    def layers(self) -> list[tuple[int, int]]:
        return list(pairwise([features.width(self.features, self.classes or 0), *self.hidden, 1]))

    @property
    def weight_count(self) -> int:
        return sum((before + 1) * after for before, after in self.layers)

    def with_weights(self, weights: Tensor) -> "Policy":
        return replace(self, weights=weights)

    def converted(self, mode: str, signal: str) -> "Policy":
        """The same weights mean about the same rates in every mode, and under either signal."""
        return replace(
            self, mode=mode, signal=signal, floor=self.floor if signal == self.signal else FLOORS[signal]
        )

    def scores(self, values: Tensor) -> Tensor:
        """[n], for feature values [n, width]."""
        start, values = 0, values.T
        for depth, (before, after) in enumerate(self.layers):
            matrix, bias = self.weights[start : start + (before + 1) * after].split([before * after, after])
            values = torch.addmm(
                bias[:, None], matrix.view(after, before), values.tanh() if depth else values
            )
            start += (before + 1) * after
        return values[0]

    def judge(self, state: State) -> Tensor:
        """The `scores` of a block of candidates."""
        if self.hidden:
            return self.scores(features.compute(self.features, state))
        return features.weighted_sum(self.features, state, self.weights)

    def logits(self, scores: Tensor, offsets: Tensor | float = 0.0) -> Tensor:
        """Log odds of being trained on. An ordering's candidates compete, and `offsets` is their handicap."""
        return scores if self.mode == "filter" else PATIENCE * logsigmoid(scores) + offsets

    def chances(self, scores: Tensor, offsets: Tensor | float = 0.0) -> Tensor:
        chances = self.logits(scores, offsets).sigmoid()
        if self.mode == "filter" or self.keeps_everything:
            return chances.clamp(min=self.floor)
        return chances.clamp(1e-6, 1 - 1e-6)

    def require_fit(self, classes: int) -> None:
        if self.classes not in (None, classes):
            bound = [name for name in self.features if features.FEATURES[name].rows is None]
            raise NdfError(
                f"this policy does not fit: its features ({', '.join(bound)}) are for {self.classes} classes "
                f"and the data has {classes}; train one on this data, or use one from --algorithm es"
            )

    def shape(self) -> dict[str, Any]:
        return {
            "mode": self.mode,
            "signal": self.signal,
            "features": list(self.features),
            "classes": self.classes,
            "hidden": list(self.hidden),
            "floor": self.floor,
        }

    def fingerprint(self) -> str:
        """Names the behaviour: `about` and the file's name do not count."""
        return files.digest([self.shape(), self.weights.tolist()])
