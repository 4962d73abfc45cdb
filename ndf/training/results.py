"""A finished run's figures, and the files that report them."""

from pathlib import Path
from statistics import fmean
from typing import Any

from ndf import files
from ndf.data import overlap
from ndf.data.dataset import Data, Split
from ndf.report.examples import examples_csv
from ndf.report.pages import write_run_report
from ndf.selectors.methods import Method
from ndf.training import run_folder
from ndf.training.runs import Run
from ndf.training.scoring import by_class

UNSEEN = "(not in training)"


def figures(run: Run, data: Data, test: Split) -> dict[str, Any]:
    names = ("test_accuracy", "test_log_loss", "examples_trained", "examples_scored", "train_seconds")
    classes = [
        {
            "class": data.classes[number] if number >= 0 else UNSEEN,
            "examples": count,
            "accuracy": right / count,
        }
        for number, (right, count) in by_class(run.predictions, test.labels).items()
    ]
    return {
        **{name: run.points[-1][name] for name in names},
        "balanced_accuracy": fmean(row["accuracy"] for row in classes),  # type: ignore[misc]
        "by_class": classes,
        "test_examples_in_training": overlap(data.train, test),
        "temperature": run.temperature,
        "steps": run.training.steps,
        "examples_screened_out": run.screen.left_out if run.screen else 0,
    }


def write_run(folder: Path, run: Run, data: Data, method: Method, result: dict[str, Any]) -> None:
    selection, suspects = run.selection(), run.suspects(len(data.train))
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
        examples=examples_csv(data, suspects),
        temperature=run.temperature,
    )
    write_run_report(folder, data, method, result, run.points, selection, suspects, sampler)
    files.write_json(folder / run_folder.RESULT, result)
