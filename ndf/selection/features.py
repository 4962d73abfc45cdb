"""What a policy sees. A new feature is a function here and a line in FEATURES."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ndf.selection.bins import LEAD_CENTRES, log_bins, ramp, soft_bins
from ndf.selection.history import ECHOES
from ndf.selection.sieve import ranks

DIFFICULTY_CENTRES = (0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.995)  # probabilities of the label
CLIMATES = ("clean", "ambiguous", "noisy", "weak", "stuck", "learned")
NOISE_CENTRES = (0.004, 0.025, 0.1)  # of the first three
WEAKNESS = (0.28, 0.5)  # this and the next pairs are ramps, from "not at all" to "wholly"
LATE_EPOCHS = (4.0, 8.0)  # a learner that is still weak is stuck
LAST_ERRORS, LEARNING_EPOCHS = (0.005, 0.0015), (2.0, 3.5)  # the training set is learned
LONG_EPOCHS = (3.0, 6.0)  # there has been time to memorise wrong labels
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
    noise: float = 1.0  # see `Climate`
    error: float = 1.0
    weakness: float = 1.0
    residual: float = 1.0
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
        place = torch.searchsorted(ordered, self.loss) / (known.sum() - 1).clamp(min=1)
        centres = torch.arange(RANK_CENTRES, device=place.device)[:, None]
        return (1 - ((1 - place) * (RANK_CENTRES - 1) - centres).abs()).clamp_(min=0) * known

    @cached_property
    def probabilities(self) -> Tensor:
        assert self.logits is not None
        return self.logits.softmax(1).T

    def everywhere(self, value: float | Tensor) -> Tensor:
        return torch.zeros_like(self.loss) + value


def _climates(state: State) -> list[float]:
    """How far each of CLIMATES holds. They add up to 1."""
    weak, late = ramp(state.weakness, *WEAKNESS), ramp(state.epochs, *LATE_EPOCHS)
    learned = ramp(state.epochs, *LEARNING_EPOCHS) * ramp(state.error, *LAST_ERRORS)
    able = [(1 - weak) * (1 - learned) * level for level in log_bins(state.noise, NOISE_CENTRES)]
    return [*able, weak * (1 - late), weak * late, (1 - weak) * learned]


def _residuals(state: State) -> list[float]:
    """The levels of the residual, and a last gate for long runs."""
    long = ramp(state.epochs, *LONG_EPOCHS)
    return [*((1 - long) * level for level in log_bins(state.residual, RESIDUAL_CENTRES)), long]


def _phase(state: State) -> list[float]:
    return [2 * state.progress - 1]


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
    compute: Callable[[State], Tensor]  # [n], or [rows, n]: rows vectorise better than columns
    rows: int | None = 1  # None: one for each class
    gates: Callable[[State], list[float]] = lambda _: [1.0]  # it has a copy of its rows times each
    copies: int = 1
    reads_classes: bool = False  # needs the labels or the logits, not just the loss
    binned: bool = False  # its rows are neighbours on one scale
    adaptive: bool = False  # needs the leads or the climate


_DIFFICULTY = Feature(lambda s: s.difficulty, len(DIFFICULTY_CENTRES), binned=True)
_LEAD = Feature(lambda s: s.lead, len(LEAD_CENTRES), binned=True, adaptive=True)
_RANK = Feature(lambda s: s.rank, RANK_CENTRES, binned=True)

FEATURES = {
    "difficulty": _DIFFICULTY,
    "difficulty_by_phase": replace(_DIFFICULTY, gates=_phase),
    "lead_by_climate": replace(_LEAD, gates=_climates, copies=len(CLIMATES)),
    "lead_by_phase": replace(_LEAD, gates=_phase),
    "age": Feature(lambda s: s.age.clamp(max=2)),
    "visits": Feature(lambda s: s.visits.clamp(min=1).log()),
    "exposure": Feature(lambda s: ((s.visits + 1) / (s.epochs + 1)).log_()),
    "rank_by_residual": replace(_RANK, gates=_residuals, copies=len(RESIDUAL_CENTRES) + 1, adaptive=True),
    "rank_by_phase": replace(_RANK, gates=_phase),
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
SCALE_FREE = ("rank_by_residual", "rank_by_phase", "age", "exposure")  # for any kind of loss
PAPER = (
    *("label", "length"),
    *("progress", "mean_loss", "dev_accuracy"),
    *("probabilities", "loss", "margin", "loss_rank"),
)


def width(names: Sequence[str], classes: int) -> int:
    return sum(FEATURES[name].copies * (FEATURES[name].rows or classes) for name in names)


def _rows_and_gates(names: Sequence[str], state: State) -> Iterator[tuple[Tensor, list[float]]]:
    for name in names:
        feature = FEATURES[name]
        yield feature.compute(state).view(-1, len(state.loss)), feature.gates(state)


def compute(names: Sequence[str], state: State) -> Tensor:
    """[n, width]"""
    return torch.cat([gate * rows for rows, gates in _rows_and_gates(names, state) for gate in gates]).T


def weighted_sum(names: Sequence[str], state: State, weights: Tensor) -> Tensor:
    """`compute` times a linear policy's weights. Most gates are shut, so this is far less work."""
    total, start = state.everywhere(weights[-1]), 0
    for rows, gates in _rows_and_gates(names, state):
        for gate in gates:
            if gate:
                total = torch.addmv(total, rows.T, weights[start : start + len(rows)], alpha=gate)
            start += len(rows)
    return total
