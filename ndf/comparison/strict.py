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
MOST_SHIFTS = 3  # of the whole grid, towards the control's best rate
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
            f"Uniform may need other budgets ({SHORTER[-1]:g}× to {max([1, *self.longer]):g}×) "
            f"to span the policies' accuracies: {len(LR_GRID) * repeats + len(seeds)} more runs each."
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
        """At the best rate on held-out data, passing over any that has diverged on one of the seeds."""
        ranked = sorted(self._tried(entry), key=lambda tried: -(tried["accuracy"] or 0))
        for tried in ranked:
            jobs = self._jobs(entry, [tried["lr"]], self.seeds, False)
            if not any(run and run["diverged"] for run in map(self.runner.kept, jobs)):
                break
        return jobs

    def _centre_grid(self) -> None:
        """Move everyone's grid while the control does clearly best at its edge."""
        control = (UNIFORM, 1.0)
        reads = len(self.tuning_seeds) * held_out_size(len(self.runner.data.train))
        for _ in range(MOST_SHIFTS):
            self.runner.run(self.tuning_jobs(control), f"Tuning uniform around {self.grid[0]:g}")
            scores = [tried["accuracy"] or 0 for tried in self._tried(control)]
            best = max(scores)
            if best - scores[0] <= math.sqrt(best * (1 - best) / reads):  # within a standard error
                return
            self.grid = [self.grid[scores.index(best)] * factor for factor in LR_GRID]

    def plan(self) -> list[Job]:
        entries = [*((method, 1.0) for method in self.methods), (UNIFORM, SHORTER[0])]
        jobs = [job for entry in entries for job in self.tuning_jobs(entry) + self._test_jobs(entry)]
        return list({self.runner.key(job): job for job in jobs if not self.runner.kept(job)}.values())

    def arms(self, methods: Sequence[Method]) -> list[Arm]:
        return self._arms([(method, 1.0) for method in methods])

    def _arms(self, entries: Sequence[Entry]) -> list[Arm]:
        budgets = " and ".join(
            sorted({f"{self.setup.recipe.epochs * multiple:g}" for _, multiple in entries})
        )
        retries = [(self._test_jobs, "Runs")] * len(LR_GRID)  # a repeat has work only after a divergence
        for jobs, task in [(self.tuning_jobs, "Tuning"), *retries]:
            self.runner.run([job for entry in entries for job in jobs(entry)], f"{task} at {budgets} epochs")
        arms = []
        for entry in entries:
            tested = self._test_jobs(entry)
            recipe, runs = tested[0].setup.recipe, self.runner.run(tested, "")
            arms.append(Arm(entry[0], recipe.epochs, recipe.lr, runs, self._tried(entry)))
        return arms

    def _controls(self, same: Arm, accuracies: Sequence[float]) -> list[Arm]:
        """Uniform at more and more budgets, cheapest first, until it spans `accuracies`.

        It also gets shorter for as long as its shortest run is its best, which happens with wrong labels.
        """
        controls, longer, shorter = [same], list(self.longer), list(SHORTER)
        while True:
            for control in controls:
                if control.diverged:
                    raise Diverged(
                        f"uniform diverged at every rate tried; try an --lr below {min(self.grid):g}"
                    )
            reached = [control.mean("test_accuracy") for control in controls]
            wanted = (
                (longer, max(accuracies) > max(reached)),
                (shorter, min(accuracies) < reached[0] or reached[0] == max(reached)),
            )
            entries = [(UNIFORM, multiples.pop(0)) for multiples, needed in wanted if multiples and needed]
            if not entries:
                return controls
            controls = sorted(controls + self._arms(entries), key=lambda control: control.epochs)

    def result(self) -> dict[str, Any]:
        self._centre_grid()
        same, *arms = self.all_arms()
        controls = self._controls(
            same, [arm.mean("test_accuracy") for arm in (same, *arms) if not arm.diverged]
        )
        rows = [_figures(same) | {"verdict": "control"}, *(standing(arm, same, controls) for arm in arms)]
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
    pace = [control.mean("train_seconds") / control.mean("examples_trained") for control in controls]
    clock = in_terms_of("train_seconds", speedup.timing_factor(seconds, same.final("train_seconds"), pace))
    examples = in_terms_of("examples_trained")
    verdict = speedup.verdict(clock, examples, gap_to_best)
    spent = row["stage_one_seconds"] if verdict in ("faster", "more accurate") else None
    return row | {
        "gap": gap,
        "gap_margin": _finite(margin),
        "gap_to_best_control": gap_to_best[0],
        "speedup_clock": {name: _finite(value) for name, value in asdict(clock).items()},
        "speedup_examples": {name: _finite(value) for name, value in asdict(examples).items()},
        "reuses_to_repay": spent and speedup.reuses_to_repay(spent, seconds, clock),
        "verdict": verdict,
    }
