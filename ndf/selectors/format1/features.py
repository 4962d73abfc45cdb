"""The features of format 1. Its files call the mean margin "lead", and the kind of run "climate"."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from ndf.policy.features import ranks

DIFFICULTY_CENTRES = (0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.995)  # These are probabilities of the label.
MARGIN_CENTRES = (-4.0, -2.0, -0.75, 0.5, 2.0, 4.0, 7.0)
NOISE_CENTRES = (0.004, 0.025, 0.1)
RESIDUAL_CENTRES = (0.08, 0.25, 0.6)
RANK_BINS, HISTORY_ROWS = 5, 3

Scale = Callable[[Tensor], Tensor]


def soft_bins(values: Tensor, centres: tuple[float, ...], scale: Scale = torch.positive) -> Tensor:
    """Share each value between the two nearest of `scale(centres)`, giving [bins, n]."""
    places, below, above = _slopes(centres, scale, values.device)
    offset = values.clamp(places[:1], places[-1:]) - places[:, None]
    return torch.minimum(offset * below, offset * above).add_(1).clamp_(min=0)


@cache
def _slopes(centres: tuple[float, ...], scale: Scale, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    places = scale(torch.tensor(centres, dtype=torch.float32, device=device))
    slopes = 1 / places.diff()
    return places, torch.cat([slopes[:1], slopes])[:, None], -torch.cat([slopes, slopes[-1:]])[:, None]


def _log_bins(value: float, centres: tuple[float, ...]) -> list[float]:
    place = np.log(max(value, centres[0]))
    return [float(np.interp(place, np.log(centres), row)) for row in np.eye(len(centres))]


def _ramp(value: float, start: float, end: float) -> float:
    return min(1.0, max(0.0, (value - start) / (end - start)))


@dataclass(kw_only=True)
class State:
    """A block of candidates, with the statistics of their run."""

    loss: Tensor
    margin: Tensor
    labels: Tensor
    age: Tensor  # The epochs since the example was last trained on.
    visits: Tensor
    logits: Tensor | None  # [classes, n]
    lengths: Tensor | None
    history: Tensor | None = None
    progress: float
    epochs: float
    classes: int
    batch_size: int
    mean_loss: Tensor
    dev_accuracy: float
    noise: float
    error: float
    weakness: float
    residual: float

    @cached_property
    def difficulty(self) -> Tensor:
        return soft_bins(-torch.expm1(self.loss).log_(), DIFFICULTY_CENTRES, torch.logit)

    @cached_property
    def margin_bins(self) -> Tensor:
        return soft_bins(self.margin, MARGIN_CENTRES)

    @cached_property
    def rank(self) -> Tensor:
        known = self.loss.isfinite()
        ordered = self.loss.nan_to_num(torch.inf, torch.inf, -torch.inf).sort().values
        place = torch.searchsorted(ordered, self.loss).float() / (known.sum() - 1).clamp(min=1)
        centres = torch.arange(RANK_BINS, device=place.device)[:, None]
        return (1 - ((1 - place) * (RANK_BINS - 1) - centres).abs()).clamp_(min=0) * known

    @cached_property
    def probabilities(self) -> Tensor:
        assert self.logits is not None
        return self.logits.softmax(0)

    def constant(self, value: float | Tensor) -> Tensor:
        return torch.zeros_like(self.loss) + value


def _kinds_of_run(state: State) -> list[float]:
    """Say how far the run is clean, ambiguous, noisy, weak, stuck and learned. The six add up to 1."""
    weak, late = _ramp(state.weakness, 0.28, 0.5), _ramp(state.epochs, 4, 8)
    learned = _ramp(state.epochs, 2, 3.5) * _ramp(state.error, 0.005, 0.0015)
    able = [(1 - weak) * (1 - learned) * level for level in _log_bins(state.noise, NOISE_CENTRES)]
    return [*able, weak * (1 - late), weak * late, (1 - weak) * learned]


def _residual_levels(state: State) -> list[float]:
    long = _ramp(state.epochs, 3, 6)
    return [*((1 - long) * level for level in _log_bins(state.residual, RESIDUAL_CENTRES)), long]


def _phase(state: State) -> list[float]:
    return [2 * state.progress - 1]


@dataclass(frozen=True)
class Feature:
    """The feature's rows appear once for each gate, multiplied by that gate's value."""

    compute: Callable[[State], Tensor]
    rows: int | None = 1  # None means one for each class.
    gates: Callable[[State], list[float]] = lambda _: [1.0]
    gate_count: int = 1


_DIFFICULTY = Feature(lambda s: s.difficulty, len(DIFFICULTY_CENTRES))
_MARGIN = Feature(lambda s: s.margin_bins, len(MARGIN_CENTRES))
_RANK = Feature(lambda s: s.rank, RANK_BINS)

FEATURES = {
    "difficulty": _DIFFICULTY,
    "difficulty_by_phase": replace(_DIFFICULTY, gates=_phase),
    "lead_by_climate": replace(_MARGIN, gates=_kinds_of_run, gate_count=6),
    "lead_by_phase": replace(_MARGIN, gates=_phase),
    "rank_by_residual": replace(_RANK, gates=_residual_levels, gate_count=4),
    "rank_by_phase": replace(_RANK, gates=_phase),
    "age": Feature(lambda s: s.age.clamp(max=2)),
    "visits": Feature(lambda s: s.visits.clamp(min=1).log()),
    "exposure": Feature(lambda s: ((s.visits + 1) / (s.epochs + 1)).log_()),
    "history": Feature(
        lambda s: s.constant(0).repeat(HISTORY_ROWS, 1) if s.history is None else s.history, HISTORY_ROWS
    ),
    "label": Feature(lambda s: torch.nn.functional.one_hot(s.labels, s.classes).T.float(), None),
    "length": Feature(lambda s: s.constant(0) if s.lengths is None else s.lengths),
    "progress": Feature(lambda s: s.constant(s.progress)),
    "mean_loss": Feature(lambda s: s.constant((s.mean_loss / math.log(s.classes)).clamp(max=1))),
    "dev_accuracy": Feature(lambda s: s.constant(s.dev_accuracy)),
    "probabilities": Feature(lambda s: s.probabilities, None),
    "loss": Feature(lambda s: s.loss.clamp(max=10)),
    "margin": Feature(lambda s: (-s.loss).exp() - s.probabilities.scatter(0, s.labels[None], 0.0).amax(0)),
    "loss_rank": Feature(lambda s: ranks(s.loss, s.batch_size).float() / s.batch_size),
}
