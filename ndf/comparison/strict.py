"""The strict protocol: every method tuned alike, against uniform runs of several lengths."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from ndf.comparison import speedup
from ndf.comparison.protocol import Arm, Protocol
from ndf.comparison.runner import Job, Outcome, Runner, held_out_size
from ndf.errors import Diverged
from ndf.selection.methods import UNIFORM, Method
from ndf.stats import mean_and_margin

LR_GRID = (1.0, 0.5, 2.0)  # times the recipe's rate; a tie goes to the earlier
TUNING_READS = 2000  # small data is tuned on several held-out parts, to read about this many examples
MOST_TUNING_SEEDS = 8
SHORTER = (0.5, 0.25)  # the control's budgets, as multiples of the methods'
LONGER = (1.5, 2.0, 3.0, 4.0, 6.0, 8.0)

Entry = tuple[Method, float]  # a method, and its multiple of the budget


def _accuracy(outcomes: Sequence[Outcome | None]) -> float | None:
    """None unless every run has finished without diverging."""
    finished = [run["curve"][-1]["test_accuracy"] for run in outcomes if run and not run["diverged"]]
    return fmean(finished) if len(finished) == len(outcomes) else None


class Strict(Protocol):
    def __init__(
        self, runner: Runner, methods: Sequence[Method], seeds: Sequence[int], control_limit: float
    ) -> None:
        super().__init__(runner, methods, seeds)
        self.longer = [multiple for multiple in LONGER if multiple <= control_limit]
        self.grid = [self.setup.recipe.lr * factor for factor in LR_GRID]
        repeats = min(MOST_TUNING_SEEDS, math.ceil(TUNING_READS / held_out_size(len(runner.data.train))))
        self.tuning_seeds = [~repeat for repeat in range(repeats)]  # negative, so never a test seed
        self.more_runs = (
            f"While a policy's accuracy is outside uniform's, uniform runs at another budget "
            f"({SHORTER[-1]:g}× to {max([1, *self.longer]):g}×): "
            f"{len(LR_GRID) * repeats + len(seeds)} more runs each."
        )

    def _jobs(self, entry: Entry, lrs: Sequence[float], seeds: Sequence[int], tuning: bool) -> list[Job]:
        method, multiple = entry
        setups = [self.setup.changed(epochs=self.setup.recipe.epochs * multiple, lr=lr) for lr in lrs]
        return [
            Job(method=method, setup=setup, seed=seed, tuning=tuning) for setup in setups for seed in seeds
        ]

    def tuning_jobs(self, entry: Entry) -> list[Job]:
        return self._jobs(entry, self.grid, self.tuning_seeds, True)

    def _tried(self, entry: Entry) -> list[dict[str, Any]]:
        jobs = {lr: self._jobs(entry, [lr], self.tuning_seeds, True) for lr in self.grid}
        return [{"lr": lr, "accuracy": _accuracy([*map(self.runner.kept, jobs[lr])])} for lr in jobs]

    def _test_jobs(self, entry: Entry) -> list[Job]:
        best = max(self._tried(entry), key=lambda tried: tried["accuracy"] or 0)
        return self._jobs(entry, [best["lr"]], self.seeds, False)

    def plan(self) -> list[Job]:
        entries = [(method, 1.0) for method in self.methods]
        jobs = [job for entry in entries for job in self.tuning_jobs(entry) + self._test_jobs(entry)]
        return list({self.runner.key(job): job for job in jobs if not self.runner.kept(job)}.values())

    def arms(self, methods: Sequence[Method], multiple: float = 1.0) -> list[Arm]:
        entries = [(method, multiple) for method in methods]
        budget = f"{self.setup.recipe.epochs * multiple:g} epochs"
        self.runner.run([job for entry in entries for job in self.tuning_jobs(entry)], f"Tuning at {budget}")
        self.runner.run([job for entry in entries for job in self._test_jobs(entry)], f"Runs at {budget}")
        arms = []
        for entry in entries:
            jobs = self._test_jobs(entry)
            recipe = jobs[0].setup.recipe
            arms.append(
                Arm(entry[0], recipe.epochs, recipe.lr, self.runner.run(jobs, ""), self._tried(entry))
            )
        return arms

    def _sound(self, control: Arm) -> Arm:
        if control.diverged:
            raise Diverged(f"uniform diverged at its tuned rate, {control.lr:g}; try a lower --lr")
        return control

    def result(self) -> dict[str, Any]:
        arms = self.all_arms()
        same = self._sound(arms[0])
        accuracies = [arm.mean("test_accuracy") for arm in arms if not arm.diverged]
        controls = [same]
        for multiple in self.longer:
            if max(accuracies) > max(control.mean("test_accuracy") for control in controls):
                controls.append(self._sound(*self.arms([UNIFORM], multiple)))
        for multiple in SHORTER:
            if min(accuracies) < controls[0].mean("test_accuracy"):
                controls.insert(0, self._sound(*self.arms([UNIFORM], multiple)))
        rows = [_figures(same) | {"verdict": "control"}, *(standing(arm, same, controls) for arm in arms[1:])]
        return {
            "lr_grid": sorted(self.grid),
            "rows": rows,
            "control": [_figures(control) for control in controls],
        }


def _finite(value: float | None) -> float | None:
    return None if value == math.inf else value


def _figures(arm: Arm) -> dict[str, Any]:
    accuracy, margin = mean_and_margin(arm.final("test_accuracy"))
    return {
        **arm.row(),
        "accuracy": accuracy,
        "accuracy_margin": _finite(margin),
        "accuracies": arm.final("test_accuracy"),
        **{name: arm.mean(name) for name in ("train_seconds", "examples_trained", "examples_scored")},
    }


def standing(arm: Arm, same: Arm, controls: Sequence[Arm]) -> dict[str, Any]:
    """An arm's row, against the control at the `same` budget and at all of its budgets."""
    if arm.diverged:
        return arm.row() | {"verdict": "diverged"}
    row = _figures(arm)
    gap, margin = speedup.paired_gap(arm.final("test_accuracy"), same.final("test_accuracy"))
    best = max(controls, key=lambda control: control.mean("test_accuracy"))
    gap_to_best = speedup.paired_gap(arm.final("test_accuracy"), best.final("test_accuracy"))

    def in_terms_of(cost: str, factor: float = 1.0) -> speedup.SpeedUp:
        curve = [(control.mean(cost), control.mean("test_accuracy")) for control in controls]
        return speedup.speed_up(curve, row["accuracy"], margin, row[cost], factor)

    seconds = arm.final("train_seconds")
    clock = in_terms_of("train_seconds", speedup.timing_factor(seconds, same.final("train_seconds")))
    examples = in_terms_of("examples_trained")
    spent = row["stage_one_seconds"]
    return row | {
        "gap": gap,
        "gap_margin": _finite(margin),
        "gap_to_best_control": gap_to_best[0],
        "speedup_clock": {name: _finite(value) for name, value in asdict(clock).items()},
        "speedup_examples": {name: _finite(value) for name, value in asdict(examples).items()},
        "reuses_to_repay": spent and speedup.reuses_to_repay(spent, seconds, clock),
        "verdict": speedup.verdict(clock, examples, gap_to_best),
    }
