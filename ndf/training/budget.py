"""Choosing a default budget on held-out training rows, so that a run neither stops short nor memorises."""

import math
from dataclasses import replace

import torch

from ndf.data.dataset import Data
from ndf.devices import threads
from ndf.errors import Diverged
from ndf.progress import Progress
from ndf.selectors.methods import UNIFORM
from ndf.training.calibration import fit_temperature
from ndf.training.loop import Training
from ndf.training.scoring import log_loss_of
from ndf.training.setup import MIN_BATCHES, Setup

MOST_EXAMPLES = 2_000_000  # No budget is tried that would train on more than this.
AS_GOOD = 1.005  # A log-loss within this many times the best is as good.
# The search ends at a budget that gains less than this share of the log-loss, or than this many nats.
LITTLE_SHARE, LITTLE_GAIN = 0.03, 0.01


def choose_epochs(data: Data, setup: Setup, progress: Progress) -> float:
    """Train plainly for each of the learner's budgets in turn, until the held-out log-loss levels off.

    It runs on one CPU thread with fixed seeds, so a resumed run gets the same answer.
    """
    size, folds = len(data.train), data.folds()
    stretch = math.ceil(MIN_BATCHES * setup.recipe.batch_size / size)  # An epoch of tiny data is too short.
    budgets = [epochs * stretch for epochs in setup.learner.budgets]
    budgets = [epochs for epochs in budgets if epochs * size <= MOST_EXAMPLES] or budgets[:1]
    if len(budgets) == 1 or not folds:
        return budgets[len(budgets) // 2]
    setup = replace(setup, device=torch.device("cpu"), compile=False)
    losses: dict[int, float] = {}
    with threads(1):
        for done, epochs in enumerate(budgets):
            progress.update("Choosing the budget", done, len(budgets))
            best = min(losses.values(), default=math.inf)
            losses[epochs] = _held_out_loss(data, folds, setup.changed(epochs=epochs))
            if losses[epochs] >= min((1 - LITTLE_SHARE) * best, best - LITTLE_GAIN):
                break
    progress.update("Choosing the budget", len(budgets), len(budgets))
    return next(epochs for epochs, loss in losses.items() if loss <= AS_GOOD * min(losses.values()))


def _held_out_loss(data: Data, folds: list[torch.Tensor], setup: Setup) -> float:
    """The log-loss is taken at the best temperature, since the saved model is calibrated too."""
    parts = []
    for seed, held in enumerate(folds):
        training = Training(setup, data.train.where(~held), UNIFORM, seed=seed)
        try:
            training.run_to(training.steps)
            parts.append(training.logits(data.train.where(held)))
        except Diverged:  # The run itself will say so.
            return math.inf
    logits, labels = torch.cat(parts), torch.cat([data.train.labels[held] for held in folds])
    return log_loss_of(logits / fit_temperature(logits, labels), labels)
