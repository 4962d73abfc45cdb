"""An episode: a fresh learner, trained on part of the subset under one policy and scored on the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from torch import Tensor

from ndf.data.dataset import Split
from ndf.errors import Diverged
from ndf.search.rewards import REWARDS, discounted_returns
from ndf.selection.methods import DEV_FOR_FEATURES, Method
from ndf.selection.observer import Decisions
from ndf.selection.policy import Policy
from ndf.training.cohort import Cohort
from ndf.training.loop import Training
from ndf.training.setup import Setup

DEV_SHARE = 0.5
EARLY_DEV = 1000  # dev examples read at the checks before the last


class Recorder(Protocol):
    """Reduces an episode's decisions to one tensor, in the process where they are made."""

    def hear(self, decisions: Decisions, training: Training) -> None: ...

    def summary(self) -> Tensor: ...


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How an episode is run and scored."""

    setup: Setup
    reward: str
    checks: int
    discount: float
    target: float = 1.0
    dev_share: float = DEV_SHARE

    def returns(self, accuracies: Sequence[float]) -> list[float]:
        return discounted_returns(REWARDS[self.reward].compute(accuracies, self.target), self.discount)


@dataclass(frozen=True)
class Trial:
    """Trials with one seed are paired: they share the split, the learner's start, the order and the coins."""

    policy: Policy | None  # None keeps everything
    seed: int
    recorder: Callable[[Policy, list[int]], Recorder] | None = None  # given the steps of the checks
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


def train_size(subset: int, dev_share: float = DEV_SHARE) -> int:
    return subset - round(subset * dev_share)


class _Player:
    def __init__(self, subset: Split, rules: Rules, trial: Trial) -> None:
        split = trial.seed if trial.split is None else trial.split
        train, self.dev = subset.hold_out(len(subset) - train_size(len(subset), rules.dev_share), split)
        self.rules, self.early_dev = rules, self.dev.sample(EARLY_DEV, split)
        selector = partial(Method("", trial.policy), watch=self._hear if trial.recorder else None)
        self.training = Training(
            rules.setup, train, selector, seed=trial.seed, dev=self.dev.sample(DEV_FOR_FEATURES, split)
        )
        self.stops = self.training.stops(rules.checks)
        self.recorder = trial.recorder(trial.policy, self.stops) if trial.recorder and trial.policy else None
        self.accuracies: list[float] = []
        self.curve: list[tuple[int, float, float]] = []
        self.diverged = False

    def _hear(self, decisions: Decisions) -> None:
        assert self.recorder
        self.recorder.hear(decisions, self.training)

    def play_to(self, stop: int) -> None:
        training, dev = self.training, self.dev if stop == self.stops[-1] else self.early_dev
        try:
            training.run_to(stop)
            self.accuracies.append(training.accuracy(dev, REWARDS[self.rules.reward].balanced))
            self.curve.append((training.trained, round(training.seconds, 3), round(self.accuracies[-1], 5)))
        except Diverged:
            self.diverged = True

    def episode(self) -> Episode:
        if self.diverged:
            return Episode([0.0] * len(self.stops), [0.0] * len(self.stops), [], diverged=True)
        summary = self.recorder.summary().cpu() if self.recorder else None
        return Episode(self.accuracies, self.rules.returns(self.accuracies), self.curve, summary)


def run_episodes(subset: Split, job: tuple[Rules, Sequence[Trial]]) -> list[Episode]:
    """Several trials train as one cohort."""
    rules, trials = job
    players = [_Player(subset, rules, trial) for trial in trials]
    cohort = Cohort([player.training for player in players]) if len(players) > 1 else None
    for stop in players[0].stops:
        if cohort:
            cohort.run_to(stop)
        for place, player in enumerate(players):
            player.diverged |= bool(cohort and cohort.diverged[place])
            if not player.diverged:
                player.play_to(stop)
    episodes = [player.episode() for player in players]
    for player in players:
        player.training.close()
    return episodes
