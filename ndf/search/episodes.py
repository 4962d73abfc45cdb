"""An episode: a fresh learner, trained on part of the subset under one policy and scored on the rest."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from ndf.data.dataset import Split
from ndf.errors import Diverged
from ndf.search.rewards import REWARDS, discounted_returns
from ndf.selection.baselines.plain import Uniform
from ndf.selection.filter import Decisions, Filter
from ndf.selection.policy import Policy
from ndf.training.loop import Training
from ndf.training.runs import DEV_FOR_FEATURES
from ndf.training.setup import Setup
from ndf.training.workers import Workers

DEV_SHARE = 0.5
EARLY_DEV = 1000  # dev examples read at the checks before the last

# Reduces an episode's decisions, grouped by the check that follows them, where they were made.
Summarise = Callable[[Policy, list[list[Decisions]]], Tensor]


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How an episode is run and scored."""

    setup: Setup
    reward: str
    checks: int
    discount: float
    target: float = 1.0

    def returns(self, accuracies: Sequence[float]) -> list[float]:
        return discounted_returns(REWARDS[self.reward].compute(accuracies, self.target), self.discount)


@dataclass(frozen=True)
class Trial:
    """Trials with one seed are paired: they share the split, the learner's start, the order and the coins."""

    policy: Policy | None  # None keeps everything
    seed: int
    summarise: Summarise | None = None
    split: int | None = None  # a seed for the train/dev split, in place of the trial's own


@dataclass(frozen=True)
class Episode:
    accuracies: list[float]
    returns: list[float]  # from each check on
    curve: list[tuple[int, float, float]]  # examples trained, seconds and dev accuracy at each check
    summary: Tensor | None = None
    diverged: bool = False

    @property
    def value(self) -> float:
        return self.returns[0]


def train_size(subset: int) -> int:
    return subset - round(subset * DEV_SHARE)


def run_episode(subset: Split, job: tuple[Rules, Trial]) -> Episode:
    rules, trial = job
    split = trial.seed if trial.split is None else trial.split
    train, dev = subset.hold_out(len(subset) - train_size(len(subset)), split)
    early_dev = dev.sample(EARLY_DEV, split)
    trace: list[Decisions] | None = [] if trial.summarise else None
    training = Training(
        rules.setup,
        train,
        partial(Filter, policy=trial.policy, trace=trace) if trial.policy else Uniform,
        seed=trial.seed,
        dev=dev.sample(DEV_FOR_FEATURES, split),
    )
    stops = training.stops(rules.checks)
    accuracies, curve = [], []
    try:
        for stop in stops:
            training.run_to(stop)
            accuracies.append(training.accuracy(dev if stop == stops[-1] else early_dev))
            curve.append((training.trained, round(training.seconds, 3), round(accuracies[-1], 5)))
    except Diverged:
        return Episode([0.0] * len(stops), [0.0] * len(stops), [], diverged=True)

    summary = None
    if trial.summarise and trial.policy:
        groups: list[list[Decisions]] = [[] for _ in stops]
        for decisions in trace or ():
            groups[bisect_right(stops, decisions.step)].append(decisions)
        summary = trial.summarise(trial.policy, groups)
    return Episode(accuracies, rules.returns(accuracies), curve, summary)


class Arena:
    """Runs trials on the workers and keeps each one's result, in order."""

    def __init__(self, workers: Workers, rules: Rules, tick: Callable[[], None]) -> None:
        self.workers, self.rules, self.tick = workers, rules, tick
        self.played: list[Episode] = []

    def play(self, trials: Sequence[Trial]) -> list[Episode]:
        results = {}
        for position, episode in self.workers.finished(run_episode, [(self.rules, t) for t in trials]):
            results[position] = episode
            self.tick()
        episodes = [results[position] for position in range(len(trials))]
        self.played += episodes
        return episodes
