"""REINFORCE, as in Fan et al., "Learning What Data to Learn":

    Θ ← Θ + α (v_t − b_t) Σ_m ∂ log P_Θ(a_m | s_m) / ∂Θ        for each t

v_t is the discounted return from dev check t, the sum is over the decisions made since the check before,
and the baseline b_t is a running average of past episodes' v_t.

Two departures. Episodes run in rounds that share one Θ, so that they can use every core. And α is a fixed
step divided by the running size of the update, since the raw sum grows with the episode's length.
"""

from bisect import bisect_right

import torch
from torch import Tensor

from ndf import seeds
from ndf.search.arena import Arena
from ndf.search.episodes import Trial
from ndf.selection import features
from ndf.selection.observer import Decisions
from ndf.selection.policy import Policy
from ndf.training.loop import Training

HIDDEN = 12
INITIAL_SPREAD = 0.1
OUTPUT_BIAS = 2.0  # keeps 88% at the start
ROUND = 8  # episodes
STEP = 0.12
AVERAGING = 0.8


def initial_policy(signal: str, classes: int, seed: int, mode: str = "filter") -> Policy:
    policy = Policy.blank(signal, features.PAPER, classes, (HIDDEN,), mode)
    theta = policy.weights.uniform_(
        -INITIAL_SPREAD, INITIAL_SPREAD, generator=seeds.generator(seed, "policy")
    )
    theta[-1] = OUTPUT_BIAS if mode == "filter" else 0.0
    return policy


def score_sums(policy: Policy, decisions_by_check: list[list[Decisions]]) -> Tensor:
    """Σ_m ∂ log P_Θ(a_m | s_m) / ∂Θ, one row for each check."""
    sums = torch.zeros(len(decisions_by_check), len(policy.weights))
    for check, decisions in enumerate(decisions_by_check):
        if decisions:
            states, actions = torch.cat([d.values for d in decisions]), torch.cat([d.keep for d in decisions])
            offsets = torch.cat([d.offsets for d in decisions])
            theta = policy.weights.to(states.device, copy=True).requires_grad_()
            keep = policy.chances(policy.with_weights(theta).scores(states), offsets)
            (sums[check],) = torch.autograd.grad(torch.where(actions, keep, 1 - keep).log().sum(), theta)
    return sums


class ScoreSums:
    """A `Recorder` of `score_sums`."""

    def __init__(self, policy: Policy, stops: list[int]) -> None:
        self.policy, self.stops = policy, stops
        self.by_check: list[list[Decisions]] = [[] for _ in stops]

    def hear(self, decisions: Decisions, training: Training) -> None:
        self.by_check[bisect_right(self.stops, decisions.step)].append(decisions)

    def summary(self) -> Tensor:
        return score_sums(self.policy, self.by_check)


def gradient(returns: Tensor, baseline: Tensor, sums: Tensor) -> Tensor:
    return (returns - baseline) @ sums


def search(arena: Arena, start: Policy, episodes: int, seed: int) -> list[Policy]:
    setup = arena.rules.setup  # the paper's features need logits
    policy = (
        start
        if setup.learner.gives_losses
        else initial_policy(start.signal, setup.task.classes, seed, start.mode)
    )
    baseline, mean_square = None, 0.0
    rounds: list[tuple[float, Policy]] = []
    for first in range(0, episodes, ROUND):
        numbers = range(first, min(first + ROUND, episodes))
        trials = [Trial(policy, seeds.derive(seed, "episode", n), ScoreSums, split=seed) for n in numbers]
        played = arena.play(trials)  # one train/dev split serves every episode
        rounds.append((sum(episode.value for episode in played) / len(played), policy))
        for episode in played:
            if episode.summary is None:  # diverged
                continue
            returns = torch.tensor(episode.returns)
            baseline = returns if baseline is None else baseline
            update = gradient(returns, baseline, episode.summary)
            baseline = baseline.lerp(returns, 1 - AVERAGING)
            if square := float(update.square().sum()):
                mean_square = AVERAGING * (mean_square or square) + (1 - AVERAGING) * square
                policy = policy.with_weights(policy.weights + STEP / mean_square**0.5 * update)
    return [policy, max(rounds, key=lambda entry: entry[0])[1]]
