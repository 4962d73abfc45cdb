"""A finished run's figures, and the files that report them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor

from ndf import files
from ndf.data import overlap
from ndf.data.dataset import Data, Split
from ndf.labels.suspects import SUSPECT, Suspects
from ndf.report.examples import examples_csv, relabelled
from ndf.report.pages import write_run_report
from ndf.selectors.methods import UNIFORM, Method
from ndf.training import run_folder
from ndf.training.auditing import audit_run
from ndf.training.runs import Run
from ndf.training.scoring import by_class

UNSEEN = "(not in training)"


def figures(run: Run, data: Data, test: Split) -> dict[str, Any]:
    names = ("test_accuracy", "test_log_loss", "examples_trained", "examples_scored", "train_seconds")
    classes = _by_class(run.predictions.cpu(), test.labels.cpu(), data.classes)
    return {
        **{name: run.points[-1][name] for name in names},
        "balanced_accuracy": fmean(row["accuracy"] for row in classes),
        "by_class": classes,
        "test_examples_in_training": overlap(data.train, test),
        "temperature": run.temperature,
        "steps": run.training.steps,
        "examples_screened_out": run.screen.left_out if run.screen else 0,
        "examples_relabelled": int(relabelled(data, run.screen).sum()),
    }


def _by_class(predictions: Tensor, labels: Tensor, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Describe each class that the test set has. Its `accuracy` is its recall."""
    size = len(classes)
    pairs, counts = (labels * size + predictions).unique(return_counts=True)
    answers: dict[int, dict[str, int]] = defaultdict(dict)
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        answers[pair // size][classes[pair % size]] = count
    answered = predictions.bincount(minlength=size).tolist()
    return [
        {
            "class": classes[number] if number >= 0 else UNSEEN,
            "examples": count,
            "accuracy": right / count,
            "precision": right / answered[number] if number >= 0 and answered[number] else None,
            "predicted_as": answers[number],
        }
        for number, (right, count) in by_class(predictions, labels).items()
    ]


def _use(run: Run, method: Method, data: Data, suspects: Suspects) -> dict[str, Any]:
    """Sum up how the method shared out the training steps, and any test of it on this data."""
    times, flagged = suspects.times[run.rows].double(), suspects.scores[run.rows] > SUSPECT
    both = bool(flagged.any() and not flagged.all())
    about = method.policy.about if method.policy else {}
    return {
        "plain": method.learned is None and method.baseline == UNIFORM.baseline,
        "label_policy": bool(method.cleaner),
        "never_trained": int((times == 0).sum()),
        "top_tenth_share": float(times.topk(math.ceil(len(times) / 10)).values.sum() / times.sum()),
        "visits_to_suspects": float(times[flagged].mean()) if both else None,
        "visits_to_others": float(times[~flagged].mean()) if both else None,
        "finding": about.get("finding") if about.get("data") == data.describe() else None,
    }


def write_run(
    folder: Path, run: Run, data: Data, method: Method, result: dict[str, Any], trusted: Tensor
) -> None:
    """This also adds the audit's figures to `result`. A run with no folder is spared the audit."""
    selection, (suspects, estimate) = run.selection(), audit_run(run, data, trusted)
    result |= {"estimated_wrong_labels": estimate, "use": _use(run, method, data, suspects)}
    sampler = run.training.driver.selector.log()
    run_folder.save_run(
        folder,
        model=run.training.model,
        data=data,
        policy=method.policy,
        settings=result["settings"],
        curve=run.points,
        selection=selection,
        sampler=sampler,
        examples=examples_csv(data, suspects, run.screen, trusted),
        temperature=run.temperature,
    )
    write_run_report(folder, data, method, result, run.points, selection, suspects, sampler)
    files.write_json(folder / run_folder.RESULT, result)
