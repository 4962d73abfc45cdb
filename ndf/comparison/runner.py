"""The interface between a comparison's protocol and whatever does the training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ndf.selectors.methods import Method


@dataclass(frozen=True)
class Job:
    method: Method
    epochs: float
    lr: float
    seed: int

    @property
    def tuning(self) -> bool:
        """A negative seed marks a run that is scored on held-out training data instead of the test split."""
        return self.seed < 0


@dataclass(frozen=True)
class RunResult:
    """The curve's last point holds the final figures. A run that diverged has an empty curve."""

    curve: list[dict[str, Any]]
    selection: dict[str, Any] | None = None


# A runner may train its jobs in parallel. It must remember results, because protocols ask for them again.
Runner = Callable[[Sequence[Job]], list[RunResult]]


def job_grid(group: Sequence[Method], epochs: float, lrs: Sequence[float], seeds: Sequence[int]) -> list[Job]:
    return [Job(method, epochs, lr, seed) for method in group for lr in lrs for seed in seeds]
