"""Evolution strategies: explore in the policy's weights, with paired episodes.

Thousands of independent keep/drop coins barely move an episode's return, but a change of weights moves
them all together. The two episodes of a pair differ only in the sign of that change.
"""

import torch

from ndf import seeds
from ndf.search.arena import Arena
from ndf.search.episodes import Trial
from ndf.selection import features
from ndf.selection.policy import Policy

SIGMA = 1.2
PAIRS = 8  # an update
FIRST_STEP, LAST_STEP = 1.6, 0.8
WARM_SIGMA, WARM_PACE = 0.7, 0.4  # from a policy that is already good; the pace is a share of those steps


def blur(policy: Policy) -> torch.Tensor:
    """Moves neighbouring bins together, so that the search keeps their curve smooth."""
    blocks = []
    for name in policy.features:
        feature = features.FEATURES[name]
        bins = torch.arange(feature.rows if feature.binned and feature.rows else 1)
        near = (-0.7 * (bins - bins[:, None]) ** 2).exp()
        blocks += [torch.nn.functional.normalize(near, dim=0)] * (features.width([name], 1) // len(bins))
    return torch.block_diag(*blocks, torch.ones(1, 1))


def search(arena: Arena, policy: Policy, episodes: int, seed: int, pace: float | None = None) -> list[Policy]:
    warm = bool(policy.weights.any())
    sigma, pace = (WARM_SIGMA, pace or WARM_PACE) if warm else (SIGMA, 1.0)
    random = seeds.generator(seed, "es")
    pairs = range(episodes // 2)
    path = [policy.weights]
    for first in pairs[::PAIRS]:
        theta, batch = path[-1], pairs[first : first + PAIRS]
        epsilon = torch.randn(len(batch), len(theta), generator=random)
        if warm or policy.mode != "filter":
            epsilon = epsilon @ blur(policy)
        played = arena.play(
            [
                Trial(policy.with_weights(theta + sign * sigma * noise), seeds.derive(seed, "episode", pair))
                for pair, noise in zip(batch, epsilon, strict=True)
                for sign in (1, -1)
            ]
        )
        difference = torch.tensor(
            [
                0.0 if plus.diverged or minus.diverged else plus.value - minus.value
                for plus, minus in zip(played[::2], played[1::2], strict=True)
            ]
        )
        scaled = difference / difference.square().mean().sqrt().clamp(min=1e-12)
        step = pace * (FIRST_STEP + (LAST_STEP - FIRST_STEP) * first / len(pairs))
        path.append(theta + step * (scaled @ epsilon) / PAIRS)
    late_mean = torch.stack(path[len(path) // 2 :]).mean(0)
    return [policy.with_weights(path[-1]), policy.with_weights(late_mean)]
