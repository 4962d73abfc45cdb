"""The two audits of a data set's labels: a quick one that ends each run, and a thorough one for export."""

import math
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ndf import __version__, seeds
from ndf.data.cache import Entry, cached
from ndf.data.dataset import Data, Split
from ndf.devices import find_device
from ndf.evaluating import evaluating
from ndf.labels.audit import Audit, audit_labels, linear_scores, matched
from ndf.labels.embeddings import embed_data, model_name
from ndf.labels.out_of_fold import held_out_scores
from ndf.labels.screen import MOST_CLASSES
from ndf.labels.suspects import Suspects
from ndf.progress import SILENT, Progress
from ndf.selectors.methods import UNIFORM
from ndf.training.loop import Training
from ndf.training.runs import Run
from ndf.training.scoring import chunks
from ndf.training.setup import MIN_STEPS, RunConfig, make_setup
from ndf.training.sources import as_source

QUICK_ROWS, QUICK_PHOTOS = 12_000, 3000  # The quick audit reads at most this many examples.
FOLDS = 3
EPOCHS = 4  # Longer runs begin to learn the wrong labels.
HELPING_ROWS = 20_000  # This many training examples help the linear model to score a test split.


def audit_run(run: Run, data: Data, trusted: Tensor) -> tuple[Suspects, int | None]:
    """Return each training example's suspicion, and the estimated number of wrong labels.

    The examples that `trusted` marks are never suspect.
    """
    found, estimate = _quick_audit(run, data)
    cleared = float(found.scores[trusted].nansum())
    found = replace(found, scores=found.scores.masked_fill(trusted, 0.0))
    return found, None if estimate is None else max(0, round(estimate - cleared))


def _quick_audit(run: Run, data: Data) -> tuple[Suspects, float | None]:
    """A sample tells how many labels are wrong, and the run's own outputs tell which. Where the sample is the
    whole split, those outputs are not needed. A screen has judged every label already.
    """
    size, classes = len(data.train), len(data.classes)
    found = run.suspects(size)
    if screen := run.screen:
        doubt = screen.doubt.cpu()
        return replace(found, scores=doubt, runners_up=screen.rival.cpu()), float(doubt.sum())
    if classes > MOST_CLASSES:
        return found, None
    photos = data.encoder.kind == "image" and data.train.inputs.shape[-1] == 3
    sample = data.train.sample(QUICK_PHOTOS if photos else QUICK_ROWS, seed=0)
    if photos:  # A linear model is so often wrong about a photo that clean labels would look wrong.
        scores = _own_logits(run.training, sample)
    else:
        scores = linear_scores(sample.inputs, sample.labels, classes)
    audit = audit_labels([scores], sample.labels.cpu(), data.encoder.kind != "table")
    share = float(audit.suspicion.mean())
    if len(sample) == size and not photos:
        return replace(found, scores=audit.suspicion, runners_up=audit.runners_up), share * size
    return replace(found, scores=matched(found.scores, audit.suspicion)), share * size


def _own_logits(training: Training, examples: Split) -> Tensor:
    """Only the first rank audits, so it cannot share this work as `Training.logits` does."""
    setup, model = training.setup, training.model
    source = as_source(examples.to(setup.device))
    parts = chunks(torch.arange(len(examples), device=setup.device), setup.learner.scored_at_once)
    with evaluating(model), setup.autocast():
        return torch.cat([source.forward(model, part)[0] for part in parts]).float().cpu()


def audit_data(
    data: Data,
    test: Split | None = None,
    screen: str | Path | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Audit:
    """Audit the training split and then `test`, whose labels have no part in judging the others."""
    splits = [data.train, *([test] if test else [])]
    opinions = out_of_fold_opinions(data, test, screen, device, progress)
    by_split = zip(*(each.split(list(map(len, splits))) for each in opinions), strict=True)
    audits = [
        audit_labels(scores, split.labels, data.encoder.kind != "table")
        for scores, split in zip(by_split, splits, strict=True)
    ]
    return Audit(*map(torch.cat, zip(*audits, strict=True)))


def out_of_fold_opinions(
    data: Data, test: Split | None, screen: str | Path | None, device: str, progress: Progress
) -> list[Tensor]:
    """Return one or two models' scores for the training split and then `test`. They are cached."""
    train, classes = data.train, len(data.classes)
    test = test or train.take(torch.arange(0))
    if screen is not None:
        both = replace(data, train=joined(train, test))
        points = embed_data(both, model_name(screen, data), find_device(device), progress)[0]
        own = held_out_scores(points[: len(train)], train.labels, classes)
        more = [held_out_scores(points, both.train.labels, classes)[len(train) :]] if test else []
        return [torch.cat([own, *more])]

    def score() -> Entry:
        scores = {"linear": linear_scores(train.inputs, train.labels, classes)}
        if test:
            both = joined(test, train.sample(HELPING_ROWS, seed=0))
            more = linear_scores(both.inputs, both.labels, classes)[: len(test)]
            scores["linear"] = torch.cat([scores["linear"], more])
        # On texts the linear model is as good as a network that starts from nothing.
        if data.encoder.kind != "text" and len(train) >= 8 * FOLDS:
            scores["network"] = _cross_validated_logits(data, test, device, progress)
        return scores, {}

    key = ["audit", __version__, train.fingerprint(), test.fingerprint(), classes]
    return [scores for _, scores in sorted(cached(key, score)[0].items())]


def joined(first: Split, second: Split) -> Split:
    return Split(torch.cat([first.inputs, second.inputs]), torch.cat([first.labels, second.labels]))


def _cross_validated_logits(data: Data, test: Split, device: str, progress: Progress) -> Tensor:
    """They come from short uniform runs of the default learner, whatever the user's own run was."""
    setup, train = make_setup(data, RunConfig(device=device)), data.train
    shuffled = torch.randperm(len(train), generator=seeds.generator(0, "folds"))
    by_class = shuffled[train.labels[shuffled].argsort(stable=True)]
    folds = by_class.argsort() % FOLDS
    steps = max(MIN_STEPS, math.ceil(EPOCHS * len(train) * (1 - 1 / FOLDS) / setup.recipe.batch_size))
    logits = torch.zeros(len(train) + len(test), len(data.classes))

    def tick(step: int) -> None:
        progress.update("Auditing", fold * steps + step, FOLDS * steps)

    for fold in range(FOLDS):
        seen, unseen = (folds != fold).nonzero()[:, 0], (folds == fold).nonzero()[:, 0]
        training = Training(setup, train.take(seen), UNIFORM, seed=fold, steps=steps)
        training.run_to(steps, tick)
        logits[unseen] = training.logits(train.take(unseen))
        if test:
            logits[len(train) :] += training.logits(test) / FOLDS
    return logits
