"""The strict protocol on a simulated runner, where the true answer is known."""

import math
import random
from dataclasses import dataclass, replace
from functools import cache

import pytest

from ndf.comparison import strict, tuning
from ndf.comparison.arms import run_arms
from ndf.comparison.runner import RunResult
from ndf.comparison.speedup import GAINS, standing
from ndf.report import tables
from ndf.selectors.methods import Method

POLICY = Method("policy")
SEED_NOISE = 0.001  # Every method shares this much noise on a given seed.
RUN_NOISE = 0.0015
HELD_OUT_NOISE = 0.004  # This is about the noise in IMDB's tuning runs, which score 2,500 examples.
COMPARISONS = 100


@dataclass(frozen=True)
class World:
    """Budgets and rates are multiples of the recipe's. Gains and penalties are in accuracy."""

    slope: float = 0.004  # Doubling the budget gains this much.
    best_budget: float = math.inf  # Longer runs memorise wrong labels and lose accuracy.
    best_lr: float = 1
    penalty: float = 0.005  # Missing the best rate by a factor of two costs this much.
    lr_drift: float = 0  # The best rate is divided by the budget to this power.
    policy_lr_factor: float = 1  # The policy trains as uniform does at this multiple of its rate.
    policy_budget_factor: float = 1
    policy_gain: float = 0
    policy_log_loss: float = 0

    def accuracy(self, is_policy, epochs, lr):
        if is_policy:
            epochs, lr = epochs * self.policy_budget_factor, lr * self.policy_lr_factor
        doublings = math.log2(min(epochs, self.best_budget**2 / epochs))
        miss = math.log2(lr / self.best_lr * epochs**self.lr_drift)
        return 0.85 + self.slope * doublings - self.penalty * miss**2 + self.policy_gain * is_policy

    def runner(self, number):
        noise = random.Random(number)
        seed_effect = cache(lambda seed: noise.gauss(0, SEED_NOISE))

        @cache
        def run(is_policy, epochs, lr, seed):
            error = seed_effect(seed) + noise.gauss(0, HELD_OUT_NOISE if seed < 0 else RUN_NOISE)
            accuracy = self.accuracy(is_policy, epochs, lr) + error
            end = {
                "test_accuracy": accuracy,
                "test_log_loss": 2 * (1 - accuracy) + self.policy_log_loss * is_policy,
                "train_seconds": epochs * noise.lognormvariate(0, 0.01),
                "examples_trained": epochs,
                "examples_scored": 0,
            }
            return RunResult([end])

        return lambda jobs: [run(job.method is POLICY, job.epochs, job.lr, job.seed) for job in jobs]

    def compare(self, number, seeds=3):
        protocol = strict.StrictProtocol(self.runner(number), 1, 1, range(seeds), 1, control_limit=4)
        return protocol.run([POLICY])

    def share_of_gains(self, seeds):
        rows = [self.compare(number, seeds)["rows"][1] for number in range(COMPARISONS)]
        return sum(row["verdict"] in GAINS for row in rows) / COMPARISONS


NO_GAIN = {
    "flat curve": World(slope=0.001),
    "steep curve": World(slope=0.03),
    "the rate hardly matters": World(penalty=0.0005),
    "recipe rate too low": World(best_lr=2),
    "recipe rate too high": World(best_lr=0.5),
    "recipe rate far too low": World(best_lr=8),
    "recipe rate far too high": World(best_lr=0.125),
    "policy doubles the rate": World(policy_lr_factor=2),
    "policy corrects a low rate": World(best_lr=2, policy_lr_factor=2),
    "policy corrects a very high rate": World(best_lr=0.25, policy_lr_factor=0.25, penalty=0.002),
    "noisy labels": World(slope=0.01, best_budget=0.5, lr_drift=0.5),
    "noisy labels, policy trains less": World(
        slope=0.01, best_budget=0.5, lr_drift=1, policy_budget_factor=0.5
    ),
}


@pytest.mark.parametrize("seeds", [3, 8])
@pytest.mark.parametrize("name", NO_GAIN)
def test_without_a_true_gain_at_most_one_comparison_in_twenty_claims_one(name, seeds):
    assert NO_GAIN[name].share_of_gains(seeds) <= 0.05


@pytest.mark.parametrize(("seeds", "gain"), [(3, 0.012), (8, 0.008)])
@pytest.mark.parametrize("name", NO_GAIN)
def test_most_comparisons_find_a_true_gain(name, seeds, gain):
    world = NO_GAIN[name]
    # With noisy labels, the policy first has to make up what uniform gains by stopping early.
    deficit = world.slope * max(0, math.log2(world.policy_budget_factor / min(1, world.best_budget)))
    assert replace(world, policy_gain=deficit + gain).share_of_gains(seeds) > 0.7


def test_trusting_one_tuning_run_and_checking_nothing_claims_false_gains(monkeypatch):
    """Switching off both safeguards gives the first release's rule, which the simulation must catch."""

    def best_of_one_run(runner, method, epochs, lr, repeats):
        arms = run_arms(runner, [method], epochs, tuning.first_rates(lr), tuning.tuning_seeds(repeats))
        return sorted(arms, key=lambda arm: -arm.accuracy)

    monkeypatch.setattr(strict, "tune", best_of_one_run)
    monkeypatch.setattr(strict.StrictProtocol, "_row", lambda self, arm, controls: standing(arm, controls))
    assert NO_GAIN["recipe rate too low"].share_of_gains(seeds=8) > 0.1


@pytest.mark.parametrize(
    ("best_lr", "acceptable"), [(1, {1}), (8, {4, 8, 16}), (1 / 8, {1 / 4, 1 / 8, 1 / 16})]
)
def test_the_control_keeps_a_good_recipe_rate_and_leaves_a_bad_one(best_lr, acceptable):
    rates = [World(best_lr=best_lr).compare(number)["rows"][0]["lr"] for number in range(COMPARISONS)]
    assert sum(lr in acceptable for lr in rates) >= 0.95 * COMPARISONS


def test_a_gain_that_comes_from_the_controls_rate_is_withdrawn_and_explained(monkeypatch):
    def tune_uniform_badly(runner, method, *arguments):
        arms = tuning.tune(runner, method, *arguments)
        return arms if method is POLICY else sorted(arms, key=lambda arm: -arm.lr)

    monkeypatch.setattr(strict, "tune", tune_uniform_badly)
    result = World(penalty=0.02).compare(0) | {"seeds": [0, 1, 2]}
    uniform, policy = result["rows"]
    assert (uniform["lr"], policy["control_lr"], policy["verdict"]) == (2, 1, "no measurable gain")
    assert "at rate 1 in 1 epochs" in tables.verdict(result)


@pytest.mark.parametrize(("extra_log_loss", "warned"), [(0.1, True), (0, False)])
def test_the_verdict_says_when_a_more_accurate_policy_has_worse_probabilities(extra_log_loss, warned):
    result = World(policy_gain=0.03, policy_log_loss=extra_log_loss).compare(0) | {"seeds": [0, 1, 2]}
    verdict = tables.verdict(result)
    assert verdict.startswith("policy: more accurate") and ("probabilities got worse" in verdict) == warned
