"""What the general policies are learned on: three training splits, and made-up tables.

Every other data set is left for testing them.
"""

from dataclasses import dataclass, replace
from functools import partial

import torch
from sklearn.datasets import make_classification, make_friedman1
from torch import nn
from torch.utils.data import TensorDataset

import ndf
from ndf.data.dataset import Split
from ndf.data.labels import with_noise
from ndf.learners import LEARNERS
from ndf.learners.learner import Task
from ndf.search.episodes import Rules
from ndf.search.own_model import OwnModel, dressed
from ndf.training.setup import Setup, make_setup

Prepared = tuple[Split, Rules]


def _with_rules(subset: Split, setup: Setup, train: int) -> Prepared:
    share = max(0.25, 1 - train / len(subset))
    return subset, Rules(setup=setup, reward="gain", checks=1, discount=1.0, dev_share=share)


@dataclass(frozen=True)
class Real:
    data: str
    learner: str
    train: int
    dev: int
    epochs: float
    wrong: float = 0.0  # of the dev labels too
    classes: tuple[int, ...] = ()  # a few give a subset as many examples of each as the full data has
    batch_size: int | None = None
    lr: float | None = None

    def prepared(self) -> Prepared:
        data = ndf.load_data(self.data)
        split = data.train
        if self.classes:
            split = split.take(torch.isin(split.labels, torch.tensor(self.classes)).nonzero()[:, 0])
        present, places = split.labels.unique(return_inverse=True)
        split = Split(split.inputs, present[with_noise(places, self.wrong, len(present))])
        setup = make_setup(data, learner=self.learner, device="cpu").changed(
            epochs=self.epochs, batch_size=self.batch_size, lr=self.lr
        )
        return _with_rules(split.sample(self.train + self.dev, seed=0), setup, self.train)


@dataclass(frozen=True)
class Clusters:
    """A table of overlapping Gaussian clusters."""

    classes: int
    separation: float
    train: int
    epochs: float
    wrong: float = 0.0
    commonest: float | None = None  # the share of the first class

    def prepared(self) -> Prepared:
        points, labels = map(
            torch.tensor,
            make_classification(
                self.train + 20_000,
                n_features=24,
                n_informative=12,
                n_classes=self.classes,
                n_clusters_per_class=3,
                class_sep=self.separation,
                weights=self.commonest and [self.commonest],
                flip_y=0,
                random_state=self.classes,
            ),
        )
        split = Split((points / points.std(0)).float(), with_noise(labels, self.wrong, self.classes))
        learner = LEARNERS["table"]
        setup = Setup(
            learner=learner,
            style="tuned",
            recipe=replace(learner.tuned, epochs=self.epochs),
            task=Task(split.inputs[:1], self.classes, 0),
            device=torch.device("cpu"),
        )
        return _with_rules(split, setup, self.train)


def _regressor() -> nn.Module:
    return nn.Sequential(nn.Linear(10, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 1))


@dataclass(frozen=True)
class Regression:
    """Friedman's first problem under squared error, with skewed noise."""

    noise: float
    train: int
    epochs: float

    def prepared(self) -> Prepared:
        points, values = (
            torch.tensor(part).float() for part in make_friedman1(3 * self.train, random_state=0)
        )
        errors = torch.empty_like(values).exponential_(generator=torch.Generator().manual_seed(0)) - 1
        own = OwnModel(
            make_model=_regressor,
            dataset=TensorDataset(
                4 * points - 2, (values - values.mean()) / values.std() + self.noise * errors
            ),
            loss=partial(nn.functional.mse_loss, reduction="none"),
            **dict.fromkeys(("optimizer", "metric", "collate_fn", "forward")),
        )
        setup, subset, _ = dressed(own, len(values), self.epochs, 0.01, 64, 0, "cpu")
        return _with_rules(subset, setup, self.train)


AnyTask = Real | Clusters | Regression

QUICK: list[AnyTask] = [
    Real("mnist", "mlp", 40_000, 20_000, 2),
    Real("mnist", "mlp-small", 30_000, 30_000, 5, wrong=0.3),
    Clusters(2, 0.5, 10_000, 6, commonest=0.8),
    Real("mnist", "mlp-small", 1500, 15_000, 15, batch_size=32),
    Real("imdb", "bag", 12_000, 13_000, 3),
    Real("mnist", "mlp-small", 6000, 20_000, 12, wrong=0.1),
    Clusters(30, 1.5, 12_000, 6),
    Real("imdb", "bag", 12_000, 13_000, 3, wrong=0.2),
    Real("mnist", "mlp-small", 1500, 15_000, 15, wrong=0.25, batch_size=32),
    Clusters(3, 1.0, 4000, 20, wrong=0.15),
    Clusters(100, 2.5, 20_000, 5),
    Clusters(10, 0.8, 12_000, 12),
    Clusters(2, 0.3, 5000, 8, wrong=0.03, commonest=0.93),
    Clusters(8, 0.4, 4000, 20),
    Clusters(2, 0.7, 600, 20, commonest=0.65),
    Clusters(3, 2.0, 2000, 20, wrong=0.02),
    Real("cifar10", "mlp-small", 10_000, 10_000, 6, lr=0.01),
]
CLASSIFICATION: list[AnyTask] = [
    Real("cifar10", "convnet-small", 13_000, 7000, 8, classes=(0, 2, 6, 8)),
    *QUICK[:6],
    Real("cifar10", "convnet-small", 9000, 6000, 8, wrong=0.25, classes=(1, 4, 5)),
    *QUICK[6:],
    Real("imdb", "lstm", 3000, 5000, 4),
    Real("mnist", "mlp", 30_000, 30_000, 4),
]
LOSSES_ONLY: list[AnyTask] = [*QUICK, Regression(0.05, 4000, 6), Regression(0.5, 4000, 12)]
