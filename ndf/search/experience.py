"""The episode record that actor-critic, PPO and Q-learning learn from.

One reward for thousands of decisions starves a per-example method, so each sampled decision gets two better
ones. The dense reward asks how far the example's last-layer gradient agrees with the dev set's, beyond the
kept example whose place it would take. The episode's return is measured against a control on the same seed.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ndf import seeds
from ndf.data.dataset import Split
from ndf.search.arena import Arena
from ndf.search.episodes import Trial
from ndf.selection.observer import Decisions
from ndf.selection.policy import Policy
from ndf.training.loop import Training

ROUND = 4  # episodes that share a policy
CONTROLS = 8  # seeds, which the rounds take in turn so that each control is run once
PROBES, PROBE_SIZE = 32, 256  # scans sampled in an episode, and decisions in each
REWARD_LIMIT = 3.0  # standard deviations
RETURN_WEIGHT = 10.0  # ten points of accuracy weigh as much as one standard deviation of agreement


@dataclass(frozen=True)
class Experience:
    states: Tensor  # [n, width]
    actions: Tensor  # 1 for keep
    offsets: Tensor
    rewards: Tensor  # what keeping would earn; dropping earns nothing
    surplus: Tensor  # the episode's return from there on, less its control's

    @property
    def earned(self) -> Tensor:
        return self.actions * self.rewards + RETURN_WEIGHT * self.surplus

    def log_chances(self, policy: Policy) -> Tensor:
        """Of the actions taken. The floor is left out, since it would stop the gradient for good."""
        return -nn.functional.binary_cross_entropy_with_logits(
            policy.logits(policy.scores(self.states), self.offsets), self.actions, reduction="none"
        )


def last_layer(training: Training, split: Split) -> tuple[Tensor, Tensor]:
    """Errors [n, classes] and inputs [n, h + 1], whose outer product is each example's gradient there."""
    linears = [module for module in training.model.modules() if isinstance(module, nn.Linear)]
    seen: list[Tensor] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])) for layer in linears[-1:]
    ]
    try:
        logits = training.logits(split.inputs)
    finally:
        for hook in hooks:
            hook.remove()
    errors = logits.softmax(1) - nn.functional.one_hot(split.labels.to(logits.device), logits.shape[1])
    whole = seen and seen[0].ndim == 2 and sum(map(len, seen)) == len(errors)
    inputs = torch.cat(seen).float() if whole else errors[:, :0]  # or else just the bias's gradient
    return errors, nn.functional.pad(inputs, (0, 1), value=1.0)


def agreement(training: Training, examples: Split, dev: Split) -> Tensor:
    """Each example's last-layer gradient, dotted with the dev set's mean one.

    The dev set's is that of −p(label), a smooth error rate. Its cross-entropy would pay for calibration, and
    so for training on wrong labels whenever the dev labels are noisy too.
    """
    dev_errors, dev_inputs = last_layer(training, dev)
    dev_errors *= 1 + dev_errors.gather(1, dev.labels.to(dev_errors.device)[:, None])
    errors, inputs = last_layer(training, examples)
    return (errors * (inputs @ (dev_inputs.T @ dev_errors))).sum(1) / len(dev)


class Sampler:
    """A `Recorder`: rows of state, action, offset, dense reward and check."""

    def __init__(self, policy: Policy, stops: list[int]) -> None:
        self.stops, self.probes = stops, 0
        self.rows = [torch.empty(0, policy.layers[0][0] + 4)]

    def hear(self, decisions: Decisions, training: Training) -> None:
        due = decisions.step * PROBES // training.steps + 1
        if due <= self.probes or len(decisions.keep) < 2:
            return
        assert training.dev
        self.probes, some = due, decisions.take(torch.arange(min(PROBE_SIZE, len(decisions.keep))))
        agrees = agreement(training, training.data.take(some.indices), training.dev)
        displaced = (agrees[some.keep] if some.keep.any() else agrees).mean()
        reward = ((agrees - displaced) / agrees.std()).nan_to_num(0.0).clamp(-REWARD_LIMIT, REWARD_LIMIT)
        check = torch.full_like(reward, bisect_right(self.stops, some.step))
        self.rows.append(torch.column_stack([some.values, some.keep, some.offsets, reward, check]).cpu())

    def summary(self) -> Tensor:
        return torch.cat(self.rows)


def rounds(
    arena: Arena, current: Callable[[], Policy], episodes: int, seed: int
) -> Iterator[tuple[float, Experience]]:
    """How far through the search each round is, and what it met under the `current` policy."""
    chosen = [seeds.derive(seed, "episode", n) for n in range(max(1, min(CONTROLS, episodes // 4)))]
    controls = arena.play([Trial(None, each) for each in chosen])
    numbers = range(episodes - len(controls))
    for first in numbers[::ROUND]:
        turns = [n % len(chosen) for n in numbers[first : first + ROUND]]
        played, tables = arena.play([Trial(current(), chosen[turn], Sampler) for turn in turns]), []
        for episode, turn in zip(played, turns, strict=True):
            if episode.summary is not None and not controls[turn].diverged:
                surplus = torch.tensor(episode.returns) - torch.tensor(controls[turn].returns)
                tables.append(
                    torch.column_stack([episode.summary[:, :-1], surplus[episode.summary[:, -1].long()]])
                )
        if sum(map(len, tables)):
            table = torch.cat(tables)
            yield first / len(numbers), Experience(table[:, :-4], *table[:, -4:].T)


def fit_linear(states: Tensor, targets: Tensor) -> Tensor:
    """Ridge regression: weights in a linear policy's layout, the bias last."""
    design = nn.functional.pad(states, (0, 1), value=1.0).double()
    ridge = 1e-3 * len(design) * torch.eye(design.shape[1])
    return torch.linalg.solve(design.T @ design + ridge, design.T @ targets.double()).float()


def predict_linear(states: Tensor, weights: Tensor) -> Tensor:
    return states @ weights[:-1] + weights[-1]
