"""Stage two: train the full learner under a policy or a baseline, and write a run folder."""

from pathlib import Path
from typing import Any

from ndf import files
from ndf.data.dataset import Data
from ndf.data.loading import as_data
from ndf.progress import SILENT, Progress
from ndf.report.pages import write_run_report
from ndf.selection.methods import Method, find_method
from ndf.selection.policy import Policy
from ndf.training import run_folder, tensorboard
from ndf.training.runs import Run, drop_rates
from ndf.training.setup import make_setup

PolicySpec = str | Path | Policy


def resolve(spec: PolicySpec) -> Method:
    """As `find_method`, plus `randdrop:RUN_DIR`, which copies that run's drop rates."""
    name, _, folder = str(spec).partition(":")
    if name.lower() == "randdrop" and folder and Path(folder).is_dir():
        rates = drop_rates(run_folder.load_run(Path(folder)).selection)
        return Method(f"randdrop:{Path(folder).name}", baseline="randdrop", settings=rates)
    return find_method(spec)


def apply_policy(
    data: Data | str | Path,
    policy: PolicySpec,
    out: str | Path | None = None,
    *,
    learner: str | None = None,
    recipe: str = "tuned",
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    log_to_tensorboard: bool = False,
    progress: Progress = SILENT,
) -> dict[str, Any]:
    """Train, test, and return the figures that `ndf apply-policy --json` prints."""
    method, data = resolve(policy), as_data(data)
    method.require_fit(len(data.classes))
    setup = make_setup(
        data, learner=learner, recipe=recipe, epochs=epochs, lr=lr, batch_size=batch_size, device=device
    )
    folder = None if out is None else Path(out)
    with files.claim(folder):
        if folder:
            run_folder.require_free(folder, overwrite)
        test = data.load_test().to(setup.device)
        with tensorboard.scalars(
            folder / run_folder.TENSORBOARD if folder and log_to_tensorboard else None
        ) as log:
            run = Run(setup, data.train, method, seed)
            steps, curve = run.training.steps, []
            progress.say(
                f"Training {setup.learner.name} on {data.name} under {method.name}: "
                f"{steps:,} steps of {setup.recipe.batch_size} on {setup.device}."
            )
            for point in run.curve(test, tick=lambda step: progress.update("Training", step, steps)):
                curve.append(point)
                for name in ("train_loss", "test_accuracy", "examples_scored"):
                    log(name, point[name], point["step"])

        settings = {
            "data": data.describe(),
            "policy": method.name,
            **setup.describe(),
            "seed": seed,
            "device": setup.device.type,
        }
        figures = ("test_accuracy", "examples_trained", "examples_scored", "train_seconds")
        result = {name: curve[-1][name] for name in figures} | {"steps": steps, "settings": settings}
        if folder:
            selection = run.selection()
            run_folder.save_run(
                folder,
                model=run.training.model,
                data=data,
                policy=method.policy,
                settings=settings,
                curve=curve,
                selection=selection,
                result=result,
            )
            write_run_report(folder, data, method, result, curve, selection)
    return result
