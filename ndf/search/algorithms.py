"""The search algorithms. A new one is a `search` function in a file of its own, and a line here."""

from collections.abc import Callable
from dataclasses import dataclass

from ndf.search import actor_critic, es, ppo, q_learning, reinforce
from ndf.search.arena import Arena
from ndf.selection.policy import Policy


@dataclass(frozen=True)
class Algorithm:
    search: Callable[[Arena, Policy, int, int], list[Policy]]  # (arena, start, episodes, seed) to candidates
    reward: str = "gain"
    needs_logits: bool = False
    cannot_order: str | None = None  # the reason


ALGORITHMS = {
    "es": Algorithm(es.search),
    "reinforce": Algorithm(reinforce.search, "accuracy"),
    "actor-critic": Algorithm(actor_critic.search, needs_logits=True),
    "ppo": Algorithm(ppo.search, needs_logits=True),
    "q-learning": Algorithm(
        q_learning.search,
        needs_logits=True,
        cannot_order="it values one example at a time, and an ordering's candidates compete for places",
    ),
}
