"""Actor-critic: θ ← θ + α Σ (R − V(s)) ∂ log π_θ(a | s), with V fitted to the same rewards R."""

import torch
from torch import Tensor

from ndf.search.arena import Arena
from ndf.search.experience import Experience, fit_linear, predict_linear, rounds
from ndf.selection.policy import Policy

RATE = 0.2
ENTROPY_WEIGHT = 0.03


def advantages(met: Experience) -> Tensor:
    gap = met.earned - predict_linear(met.states, fit_linear(met.states, met.earned))
    return gap / gap.square().mean().sqrt().clamp(min=1e-9)


def search(arena: Arena, start: Policy, episodes: int, seed: int) -> list[Policy]:
    theta = start.weights.clone().requires_grad_()
    optimizer, path = torch.optim.Adam([theta], RATE), [start]
    for done, met in rounds(arena, lambda: path[-1], episodes, seed):
        log_pi = met.log_chances(start.with_weights(theta))
        optimizer.param_groups[0]["lr"] = RATE * (1 - done / 2)
        optimizer.zero_grad()
        (-((advantages(met) - ENTROPY_WEIGHT * (log_pi - log_pi.mean()).detach()) * log_pi).mean()).backward()
        optimizer.step()
        path.append(start.with_weights(theta.detach().clone()))
    return [path[-1], path[len(path) // 2]]
