"""Stage one against trusted labels: it learns a label policy, and judges it on rows that it did not use.

An episode acts on a sample of the unchecked rows, fits a ridge classifier to what is left, and is rewarded by
that classifier's accuracy on trusted rows. The fit has a closed form, so an episode has only one reward.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from ndf import seeds
from ndf.labels.mistakes import fit_mistakes
from ndf.labels.pool import Pool, leading_components
from ndf.policy.label_policy import SPARED, Beliefs, Mistakes, Thresholds
from ndf.policy.outcome import Outcome
from ndf.progress import Progress
from ndf.stats import mean_and_margin

FOLDS = 5
UPDATES, PAIRS, SIGMA, RATE = 12, 6, 0.7, 0.35
EPISODES = (FOLDS + 1) * UPDATES * 2 * PAIRS
TRIAL_DRAWS = 6  # The held-out rows are scored by classifiers from this many samples.
CONFIDENCE = 0.8  # This is two-sided, so the policy must pass a one-sided test at 90%.
DIFFERENT = 3.5  # The trusted rows differ from the others in kind or balance at this many standard errors.
CAUTIOUS = 0.3  # A cautious search relabels nothing, and drops only labels that are less likely than this.
SOFTNESS = 0.2  # A margin of this share of their spread earns part credit.


class Learned(NamedTuple):
    mistakes: Mistakes
    shares: Tensor
    thresholds: Thresholds
    beliefs: Beliefs
    returns: list[float]


@dataclass(frozen=True)
class LabelSearch:
    pool: Pool
    own_points: Tensor  # The episodes read the data's own features, as a learner without pretraining would.
    seed: int
    cautious: bool = False  # This is for scores whose errors would mislead a far better learner.

    @cached_property
    def _features(self) -> Tensor:
        components = leading_components(self.own_points, min(256, max(128, 2 * self.pool.classes)))
        components /= components.std(0).clamp(min=1e-6).sqrt()  # This goes halfway to whitening.
        return pad(components / components.std().clamp(min=1e-6), (0, 1), value=1.0)

    def _sample(self, random: torch.Generator) -> Tensor:
        """Return places among the unchecked rows, few enough that wrong labels hurt a linear model."""
        return torch.randperm(len(self.pool.unchecked), generator=random)[: 20 * self._features.shape[1]]

    def _hits(self, sample: Tensor, keep: Tensor, labels: Tensor, dev: Tensor) -> Tensor:
        """Play one episode, and score each of the `dev` rows from 0 to 1."""
        inputs = self._features[self.pool.unchecked[sample[keep]]]
        gram = inputs.T @ inputs + 0.01 * len(sample) * torch.eye(inputs.shape[1], dtype=inputs.dtype)
        weights = torch.linalg.solve(gram, inputs.T @ one_hot(labels[keep], self.pool.classes).float())
        margins = Outcome.of_logits((self._features[dev] @ weights).T, self.pool.trusted.labels[dev]).margin
        # The scale is that of the unchecked rows, so a policy earns nothing by making all margins larger.
        best = (self._features[self.pool.unchecked[sample[:256]]] @ weights).topk(2).values
        return (margins / (SOFTNESS * (best[:, 0] - best[:, 1]).mean()).clamp(min=1e-9)).sigmoid()

    def rewarded(self, returns: Tensor, random: torch.Generator) -> Tensor:
        """A benchmark replaces this, to make the search on shuffled rewards."""
        return returns

    def learn(self, dev: Tensor, random: torch.Generator) -> Learned:
        """Fit the model of mistakes to these trusted rows, and find thresholds by evolution strategies."""
        pool, rows = self.pool, self.pool.unchecked
        given, truth = pool.trusted.given, pool.trusted.labels[dev]
        mistakes, similarity = fit_mistakes(pool.scores, given, dev, truth), pool.similarity(dev)[rows]
        beliefs = Beliefs.of(mistakes, pool.scores[rows], given[rows], similarity, SPARED)
        counts = truth.bincount(minlength=pool.classes)
        shares = (counts + 1) / (counts + 1).sum()
        # An action is open to the search only if the trusted rows show what it would correct.
        unlike = (
            -float(pool.similarity(dev, with_labels=False)[rows].mean()) * math.sqrt(len(dev)) > DIFFERENT
        )
        believed = torch.where(beliefs.other > beliefs.own, beliefs.runner_up, beliefs.labels)
        unbalanced = _differ(counts, believed.bincount(minlength=pool.classes))

        def thresholds(theta: Tensor) -> Thresholds:
            relabel, confidence, balance, _ = theta.sigmoid().tolist()
            if self.cautious:
                relabel, confidence = 1.0, CAUTIOUS * confidence
            return Thresholds(
                relabel, confidence, balance * unbalanced, float(theta[3]) - 2 if unlike else None
            )

        def episode(theta: Tensor, sample: Tensor) -> float:
            actions = beliefs.take(sample).actions(thresholds(theta), shares)
            return float(self._hits(sample, *actions, dev).mean())

        theta, history = torch.zeros(4), []
        for update in range(UPDATES):
            noise, sample = torch.randn(PAIRS, 4, generator=random), self._sample(random)
            returns = torch.tensor([episode(theta + SIGMA * each, sample) for each in (*noise, *-noise)])
            history += returns.tolist()
            plus, minus = self.rewarded(returns, random).view(2, -1)
            # The last term stops differences that are far below the dev set's noise from moving anything.
            differences = (plus - minus) / ((plus - minus).square().mean().sqrt() + 1 / len(dev))
            theta += RATE * (2 - update / UPDATES) * differences @ noise / PAIRS
        return Learned(mistakes, shares, thresholds(theta), beliefs, history)

    def run(self, progress: Progress) -> tuple[Learned, dict[str, Any]]:
        """Return what is learned from all the trusted rows, and the figures of its cross-validation."""
        trusted, random = self.pool.trusted, seeds.generator(self.seed, "label search")
        dev = trusted.rows[torch.randperm(len(trusted.rows), generator=random)]
        folds, hits = torch.arange(len(dev)) % FOLDS, torch.zeros(2, len(dev))
        given, disputed = trusted.given[dev], torch.zeros(len(dev), dtype=torch.bool)
        for fold in range(FOLDS):
            learned, held = self.learn(dev[folds != fold], random), folds == fold
            keep, labels = learned.beliefs.actions(learned.thresholds, learned.shares)
            for sample in (self._sample(random) for _ in range(TRIAL_DRAWS)):
                everything = torch.ones_like(sample, dtype=torch.bool)
                hits[0, held] += self._hits(sample, keep[sample], labels[sample], dev[held])
                hits[1, held] += self._hits(sample, everything, learned.beliefs.labels[sample], dev[held])
            chances = learned.mistakes.joint(self.pool.scores[dev[held]], given[held])
            disputed[held] = chances.argmax(1) != given[held]
            progress.update("Episodes", (fold + 1) * EPISODES // (FOLDS + 1), EPISODES)
        learned, (ours, plain) = self.learn(dev, random), hits / TRIAL_DRAWS
        progress.update("Episodes", EPISODES, EPISODES)
        gain, margin = mean_and_margin((ours - plain).tolist(), CONFIDENCE)
        # Rows that have both labels give a second test, which needs far fewer of them.
        finds_mistakes = _finds(disputed[given >= 0], (given != trusted.labels[dev])[given >= 0])
        needed = -margin if finds_mistakes else margin if learned.thresholds.similarity is None else 0
        return learned, {
            "beats_uniform": gain > needed,
            "finds_mistakes": finds_mistakes,
            "rows": len(dev),
            "return_gain": gain,
            "return_margin": margin,
            "dev_accuracy": float(ours.mean()),
            "uniform_dev_accuracy": float(plain.mean()),
        }


def _finds(disputed: Tensor, wrong: Tensor) -> bool:
    """Tell whether disputed labels are mostly wrong, and more often so than others (Fisher's test, at 5%)."""
    from scipy.stats import hypergeom

    caught, raised = int((disputed & wrong).sum()), int(disputed.sum())
    return 2 * caught > raised and bool(hypergeom.sf(caught - 1, len(wrong), int(wrong.sum()), raised) < 0.05)


def _differ(counts: Tensor, others: Tensor) -> bool:
    """Tell whether two sets have different class shares, by a chi-squared test."""
    from scipy.special import chdtrc, ndtr

    expected = counts.sum() * (others + 1) / (others + 1).sum()
    return bool(
        chdtrc(len(counts) - 1, float(((counts - expected).square() / expected).sum())) < ndtr(-DIFFERENT)
    )
