"""PPO (Schulman et al. 2017): several steps on each round, on min(ρA, clip(ρ, 1 − ε, 1 + ε) A).

ρ = π_θ(a | s) / π_old(a | s), and A is the actor-critic's advantage.
"""

import torch

from ndf.search.actor_critic import ENTROPY_WEIGHT, advantages
from ndf.search.arena import Arena
from ndf.search.experience import rounds
from ndf.selection.policy import Policy

RATE = 0.05
EPSILON = 0.2
PASSES = 8  # over a round


def search(arena: Arena, start: Policy, episodes: int, seed: int) -> list[Policy]:
    theta = start.weights.clone().requires_grad_()
    optimizer, path = torch.optim.Adam([theta], RATE), [start]
    for done, met in rounds(arena, lambda: path[-1], episodes, seed):
        old = met.log_chances(path[-1])
        advantage = advantages(met) - ENTROPY_WEIGHT * (old - old.mean())
        optimizer.param_groups[0]["lr"] = RATE * (1 - done / 2)
        for _ in range(PASSES):
            rho = (met.log_chances(start.with_weights(theta)) - old).exp()
            optimizer.zero_grad()
            (
                -torch.minimum(rho * advantage, rho.clamp(1 - EPSILON, 1 + EPSILON) * advantage).mean()
            ).backward()
            optimizer.step()
        path.append(start.with_weights(theta.detach().clone()))
    return [path[-1], path[len(path) // 2]]
