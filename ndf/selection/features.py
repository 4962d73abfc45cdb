"""What a policy sees. A new feature is a function here and a line in FEATURES."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ndf.selection.bins import LEAD_CENTRES, soft_bins
from ndf.selection.history import ECHOES
from ndf.selection.sieve import ranks

DIFFICULTY_CENTRES = (0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.995)  # probabilities of the label
NOISE_CENTRES = (0.004, 0.025, 0.1)
WEAKNESS_CENTRES = (0.25, 0.45)  # the error that wrong labels do not explain
GUESSING = 0.1  # noise counts as weakness, less this: a learner that guesses also misses with confidence
FEW_CLASSES = (4.0, 6.0)  # an untrained learner's loss is the log of their number
MOST_OVERLAP = 0.035  # as a level of noise
RESIDUAL_CENTRES = (0.08, 0.25, 0.6)
RANK_CENTRES = 5
LOSS_CAP = 10.0


@dataclass(kw_only=True)
class State:
    """A block of candidates. The optional parts are filled in only for the features that need them."""

    loss: Tensor
    age: Tensor  # epochs of training since the example was last trained on
    visits: Tensor
    progress: float
    classes: int
    batch_size: int
    mean_loss: Tensor
    epochs: float = 0.0  # trained so far
    leads: Tensor | None = None
    noise: Tensor | None = None  # see `Climate`
    error: Tensor | None = None
    opening: Tensor | None = None
    residual: Tensor | None = None
    labels: Tensor | None = None
    logits: Tensor | None = None
    lengths: Tensor | None = None
    dev_accuracy: float = 0.0
    echoes: Tensor | None = None  # [ECHOES, n], from the history summary

    @cached_property
    def difficulty(self) -> Tensor:
        return soft_bins(-torch.expm1(self.loss).log_(), DIFFICULTY_CENTRES, torch.logit)

    @cached_property
    def lead(self) -> Tensor:
        assert self.leads is not None
        return soft_bins(self.leads, LEAD_CENTRES)

    @cached_property
    def rank(self) -> Tensor:
        """Soft bins of the loss's percentile in the block, which mean the same on any scale of loss."""
        known = self.loss.isfinite()
        ordered = self.loss.nan_to_num(torch.inf, torch.inf, -torch.inf).sort().values
        place = torch.searchsorted(ordered, self.loss.contiguous()) / (known.sum() - 1).clamp(min=1)
        centres = torch.arange(RANK_CENTRES, device=place.device)[:, None]
        return (1 - ((1 - place) * (RANK_CENTRES - 1) - centres).abs()).clamp_(min=0) * known

    @cached_property
    def probabilities(self) -> Tensor:
        assert self.logits is not None
        return self.logits.softmax(1).T

    def everywhere(self, value: float | Tensor) -> Tensor:
        return torch.zeros_like(self.loss) + value


def _lead_by_climate(state: State) -> Tensor:
    """A copy of the bins for each level of noise, and one for a learner too weak to judge labels."""
    assert state.noise is not None and state.error is not None and state.opening is not None
    weakness = torch.maximum(state.error - state.noise, state.noise - GUESSING)
    able, weak = soft_bins(weakness[None], WEAKNESS_CENTRES)
    # Among few classes, error that outlasts two epochs is overlap, where dwelling on the misses overfits.
    few = soft_bins(state.opening[None], FEW_CLASSES, torch.log)[0, 0]
    overlap = few * (3 * state.error**2).clamp(max=MOST_OVERLAP) * min(1, max(0, state.epochs - 2))
    levels = able * soft_bins(torch.maximum(state.noise, overlap).log()[None], NOISE_CENTRES, torch.log)
    return torch.cat([levels, weak[None]])[:, None] * state.lead


def _rank_by_residual(state: State) -> Tensor:
    assert state.residual is not None
    return soft_bins(state.residual.log()[None], RESIDUAL_CENTRES, torch.log)[:, None] * state.rank


def _label(state: State) -> Tensor:
    assert state.labels is not None
    return torch.nn.functional.one_hot(state.labels, state.classes).T.float()


def _margin(state: State) -> Tensor:
    assert state.labels is not None
    others = state.probabilities.scatter(0, state.labels[None], 0.0)
    return (-state.loss).exp() - others.amax(0)


def _length(state: State) -> Tensor:
    return state.everywhere(0.0) if state.lengths is None else state.lengths


def _history(state: State) -> Tensor:
    return state.everywhere(0.0).expand(ECHOES, -1).contiguous() if state.echoes is None else state.echoes


@dataclass(frozen=True)
class Feature:
    compute: Callable[[State], Tensor]  # [n], or [width, n]: rows vectorise better than columns
    width: int | None = 1  # None: one value for each class
    reads_classes: bool = False  # needs the labels or the logits, not just the loss
    bins: int = 1  # its values come in runs of this many, which are neighbours on one scale
    adaptive: bool = False  # needs the leads or the climate


FEATURES = {
    "difficulty": Feature(lambda s: s.difficulty, 7, bins=7),
    "difficulty_by_phase": Feature(lambda s: s.difficulty * (2 * s.progress - 1), 7, bins=7),
    "lead_by_climate": Feature(_lead_by_climate, 28, bins=7, adaptive=True),
    "lead_by_phase": Feature(lambda s: s.lead * (2 * s.progress - 1), 7, bins=7, adaptive=True),
    "age": Feature(lambda s: s.age.clamp(max=2)),
    "visits": Feature(lambda s: s.visits.clamp(min=1).log()),
    "exposure": Feature(lambda s: ((s.visits + 1) / (s.epochs + 1)).log_()),
    "rank_by_residual": Feature(_rank_by_residual, 15, bins=5, adaptive=True),
    "rank_by_phase": Feature(lambda s: s.rank * (2 * s.progress - 1), 5, bins=5),
    "history": Feature(_history, ECHOES),
    # The paper's three groups. Data:
    "label": Feature(_label, None, reads_classes=True),
    "length": Feature(_length),
    # Model:
    "progress": Feature(lambda s: s.everywhere(s.progress)),
    "mean_loss": Feature(lambda s: s.everywhere((s.mean_loss / math.log(s.classes)).clamp(max=1))),
    "dev_accuracy": Feature(lambda s: s.everywhere(s.dev_accuracy)),
    # Both:
    "probabilities": Feature(lambda s: s.probabilities, None, reads_classes=True),
    "loss": Feature(lambda s: s.loss.clamp(max=LOSS_CAP)),
    "margin": Feature(_margin, reads_classes=True),
    "loss_rank": Feature(lambda s: ranks(s.loss, s.batch_size) / s.batch_size),
}

PORTABLE = ("difficulty", "difficulty_by_phase", "age", "visits")
ADAPTIVE = ("lead_by_climate", "lead_by_phase", "age", "exposure")
SCALE_FREE = (
    "rank_by_residual",
    "rank_by_phase",
    "age",
    "exposure",
)  # for losses that are not a cross-entropy
PAPER = (
    *("label", "length"),
    *("progress", "mean_loss", "dev_accuracy"),
    *("probabilities", "loss", "margin", "loss_rank"),
)


def width(names: Sequence[str], classes: int) -> int:
    return sum(FEATURES[name].width or classes for name in names)


def compute(names: Sequence[str], state: State) -> Tensor:
    """[n, width]"""
    return torch.cat([FEATURES[name].compute(state).view(-1, len(state.loss)) for name in names]).T
