"""What a policy sees. A new feature is a function here and a line in FEATURES."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor

from ndf.selection.history import ECHOES
from ndf.selection.sieve import ranks

DIFFICULTY_CENTRES = (0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.995)  # probabilities of the label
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
    labels: Tensor | None = None
    logits: Tensor | None = None
    lengths: Tensor | None = None
    dev_accuracy: float = 0.0
    echoes: Tensor | None = None  # [ECHOES, n], from the history summary

    @cached_property
    def difficulty(self) -> Tensor:
        """Soft bins of logit(p of the label): linear interpolation between the two nearest centres."""
        centres, below, above = _bins(self.loss.device)
        logit = -torch.expm1(self.loss).log_()
        offset = logit.clamp_(centres[0], centres[-1]) - centres[:, None]  # [bins, n]
        return torch.minimum(offset * below, offset * above).add_(1).clamp_(min=0)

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


@cache
def _bins(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The bins' centres, and the slopes of each bin's two sides."""
    centres = torch.tensor(DIFFICULTY_CENTRES, device=device).logit()
    slopes = 1 / centres.diff()
    return centres, torch.cat([slopes[:1], slopes])[:, None], -torch.cat([slopes, slopes[-1:]])[:, None]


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
    binned: bool = False  # its values are neighbours on one scale


FEATURES = {
    "difficulty": Feature(lambda s: s.difficulty, len(DIFFICULTY_CENTRES), binned=True),
    "difficulty_by_phase": Feature(
        lambda s: s.difficulty * (2 * s.progress - 1), len(DIFFICULTY_CENTRES), binned=True
    ),
    "age": Feature(lambda s: s.age.clamp(max=2)),
    "visits": Feature(lambda s: s.visits.clamp(min=1).log()),
    "rank": Feature(lambda s: s.rank, RANK_CENTRES, binned=True),
    "rank_by_phase": Feature(lambda s: s.rank * (2 * s.progress - 1), RANK_CENTRES, binned=True),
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
SCALE_FREE = ("rank", "rank_by_phase", "age", "visits")  # for losses that are not a cross-entropy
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
