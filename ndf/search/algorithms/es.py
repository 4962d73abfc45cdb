"""Evolution strategies, which compare pairs of episodes under opposite changes to the policy.

Thousands of independent keep-or-drop coins barely move an episode's return, but a change to the policy moves
them all together. This is also the only algorithm here that learns the loss weights.
"""

from functools import partial

import torch
from torch import Tensor

from ndf.policy.network import NetworkPolicy
from ndf.search.algorithms.decisions import Play
from ndf.search.exploration import Perturbed, States, thinned


def direction(play: Play, policy: NetworkPolicy, runs: int, random: torch.Generator) -> Tensor:
    perturbed = Perturbed.of(policy, runs // 2, random)
    group = play(perturbed, record=partial(thinned, random=random))
    states = States.of([draw.decisions for draw in group.recorded])
    theta = policy.weights.detach().clone().requires_grad_()
    outputs = policy.with_weights(theta).outputs(states.examples, states.run)
    return torch.autograd.grad((outputs * perturbed.improvement(group.returns[:, 0], states)).mean(), theta)[
        0
    ]
