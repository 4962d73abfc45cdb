"""Batched episodes: a population of proxy learners trains under policies, and is scored on dev data."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from ndf.learners.learner import even_stops
from ndf.policy.network import NetworkPolicy
from ndf.policy.outcome import NO_LABEL, Outcome
from ndf.search.population import ProxyTask, population_for
from ndf.selectors.driver import Driver
from ndf.selectors.learned import Watch, needs_of
from ndf.selectors.methods import network_selector
from ndf.selectors.protocol import Context

EARLY_DEV = 1000  # The checks before the last read only this many dev examples.


@torch.no_grad()
def run_batched(
    task: ProxyTask,
    policy: NetworkPolicy,
    runs: int,
    seed: int,
    *,
    checks: int = 1,
    weighted: bool = True,
    labelled: bool = True,
    watch: Watch | None = None,
) -> Iterator[Outcome]:
    """Yield the dev outcomes [runs, examples] at each check.

    Unless `labelled`, the policy is told only the losses.
    """
    population, labels = population_for(task, runs, seed), task.train.labels
    context = Context(
        labels=labels if labelled else torch.full_like(labels, NO_LABEL, dtype=torch.long),
        classes=task.classes,
        batch_size=task.proxy.recipe.batch_size,
        steps=task.steps,
        seed=seed,
        probe=population,
        runs=(runs,),
        labelled=labelled,
        weighted=weighted,
    )
    selector = partial(network_selector, policy=policy, watch=watch)
    driver = Driver(selector, needs_of(policy), context)
    for stop in even_stops(task.steps, checks):
        for step in range(driver.observed, stop):
            batch = driver.batch(step)
            logits = population.train_step(step, batch)
            if labelled:
                driver.observe_logits(logits.mT)
            else:
                driver.observe(Outcome.of_losses(population.outcome(logits, labels[batch.indices]).loss))
        count = None if stop == task.steps else EARLY_DEV
        yield population.outcome(population.dev_logits(count), task.dev.labels[:count])


def smooth_hits(outcome: Outcome) -> Tensor:
    """Score each prediction from 0 to 1, giving part credit near the decision boundary.

    The mean is close to the accuracy, and much less noisy when two similar learners are compared.
    """
    scale = outcome.margin.std(-1, keepdim=True).clamp(min=1e-6) / 20
    return (outcome.margin / scale).sigmoid().nan_to_num(0.0)
