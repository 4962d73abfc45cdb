"""What the two protocols share: arms, their plan, and the figures of a finished arm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from ndf.comparison.runner import Job, Outcome, Runner
from ndf.selection.methods import UNIFORM, Method
from ndf.training.runs import drop_rates


@dataclass(frozen=True)
class Arm:
    """One method at one budget, over the seeds."""

    method: Method
    epochs: float
    lr: float
    runs: list[Outcome]
    held_out: list[dict[str, Any]]  # each learning rate tried, and its accuracy

    @property
    def diverged(self) -> bool:
        return any(run["diverged"] for run in self.runs)

    def final(self, figure: str) -> list[float]:
        return [run["curve"][-1][figure] for run in self.runs if not run["diverged"]]

    def mean(self, figure: str) -> float:
        return fmean(self.final(figure))

    def row(self) -> dict[str, Any]:
        about = self.method.policy.about if self.method.policy else {}
        spent = about.get("seconds", 0) * about.get("workers", 1)
        return {
            "policy": self.method.name,
            "keeps_everything": bool(self.method.policy and self.method.identity() == UNIFORM.identity()),
            "epochs": self.epochs,
            "lr": self.lr,
            "held_out": self.held_out,
            "stage_one_seconds": spent or None,  # on one worker, as a run here is
            "curves": [run["curve"] for run in self.runs if not run["diverged"]],
            "selection": self.runs[0]["selection"],
        }


class Protocol:
    more_runs = ""  # what may be added to the plan

    def __init__(self, runner: Runner, methods: Sequence[Method], seeds: Sequence[int]) -> None:
        self.runner, self.setup, self.methods, self.seeds = runner, runner.setup, [UNIFORM, *methods], seeds

    def plan(self) -> list[Job]:
        """The runs that are not kept yet, as far as they can be known now."""
        raise NotImplementedError

    def arms(self, methods: Sequence[Method]) -> list[Arm]:
        raise NotImplementedError

    def result(self) -> dict[str, Any]:
        raise NotImplementedError

    def all_arms(self) -> list[Arm]:
        """One for each method. A bare `randdrop` copies the first filtering policy's drop rates."""
        leader = next(
            (method.name for method in self.methods if method.learned and method.learned.mode == "filter"),
            None,
        )
        followers = [m for m in self.methods if leader and m.baseline == "randdrop" and not m.settings]
        arms = {arm.method.name: arm for arm in self.arms([m for m in self.methods if m not in followers])}
        if leader and followers:
            rates = drop_rates(arms[leader].runs[0]["selection"])
            arms |= {
                arm.method.name: arm for arm in self.arms([replace(m, settings=rates) for m in followers])
            }
        return [arms[method.name] for method in self.methods]
