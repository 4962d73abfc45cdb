"""Fitted Q-learning over a replay of recent rounds: Q(s, a) ← R + γ max_a′ Q(s′, a′), s′ the next candidate.

Both action values are linear, so the Boltzmann policy σ((Q(s, keep) − Q(s, drop)) / τ) is an ordinary
linear filter. It explores by the same softness, and is saved with it.
"""

from collections import deque

import torch

from ndf.search.arena import Arena
from ndf.search.experience import Experience, fit_linear, predict_linear, rounds
from ndf.selection.policy import Policy

GAMMA = 0.5  # from one candidate to the next
TEMPERATURE = 0.1
REPLAY = 12  # rounds


def search(arena: Arena, start: Policy, episodes: int, seed: int) -> list[Policy]:
    q = torch.zeros(2, len(start.weights))  # drop, keep
    replay: deque[Experience] = deque(maxlen=REPLAY)
    path = [start]
    for _, met in rounds(arena, lambda: path[-1], episodes, seed):
        replay.append(met)
        states, actions, earned = (
            torch.cat([getattr(each, name) for each in replay]) for name in ("states", "actions", "earned")
        )
        best_next = torch.stack([predict_linear(states, weights) for weights in q]).amax(0).roll(-1)
        targets = earned + GAMMA * best_next
        targets -= targets.mean()  # a shared level changes no choice, and the ridge would bend it
        for action in (0, 1):
            if (taken := actions == action).any():
                q[action] = fit_linear(states[taken], targets[taken])
        path.append(start.with_weights((q[1] - q[0]) / TEMPERATURE))
    late_mean = torch.stack([policy.weights for policy in path[len(path) // 2 :]]).mean(0)
    return [path[-1], start.with_weights(late_mean)]
