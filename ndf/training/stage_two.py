"""Stage two: train the full learner under a policy or a baseline, and write a run folder."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import loky
import torch

from ndf import files
from ndf.data import overlap
from ndf.data.dataset import Data, Split
from ndf.data.loading import as_data
from ndf.errors import Diverged, NdfError
from ndf.progress import SILENT, Progress
from ndf.ranks import joined, restarted, use_own_gpu
from ndf.report.examples import examples_csv
from ndf.report.pages import write_run_report
from ndf.selection.methods import DEFAULT, UNIFORM, Method, find_method
from ndf.selection.policy import Policy
from ndf.selection.screen import Screen
from ndf.training import run_folder, tensorboard
from ndf.training.devices import find_device, threads
from ndf.training.resuming import Checkpointer, earlier_work
from ndf.training.runs import Run, drop_rates
from ndf.training.scoring import by_class
from ndf.training.screening import model_name, screen_data
from ndf.training.setup import make_setup

PolicySpec = str | Path | Policy
UNSEEN = "(not in training)"


def resolve(spec: PolicySpec) -> Method:
    """As `find_method`, plus `randdrop:RUN_DIR`, which copies that run's drop rates."""
    name, _, folder = str(spec).partition(":")
    if name.lower() == "randdrop" and folder and Path(folder).is_dir():
        rates = drop_rates(run_folder.read_part(Path(folder), run_folder.SELECTION))
        return Method(
            f"randdrop:{Path(folder).name}", baseline="randdrop", settings=rates, source=Path(folder)
        )
    return find_method(spec)


def apply_policy(
    data: Data | str | Path,
    policy: PolicySpec | None = None,
    out: str | Path | None = None,
    *,
    screen: str | Path | None = None,
    learner: str | None = None,
    recipe: str = "tuned",
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    decay: bool = False,
    seed: int = 0,
    device: str = "auto",
    compile: bool = False,
    distributed: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    log_to_tensorboard: bool = False,
    progress: Progress = SILENT,
) -> dict[str, Any]:
    """Train, test, and return the figures that `ndf apply-policy --json` prints."""
    if policy is None:  # after a screen, `general` did no better on held-out data, and at times worse
        policy = DEFAULT if screen is None else UNIFORM.name
    if distributed:
        use_own_gpu(find_device(device))
    method, data = resolve(policy), as_data(data)
    method.require_fit(len(data.classes))
    setup = make_setup(
        data,
        learner=learner,
        recipe=recipe,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        decay=decay,
        device=device,
        compile=compile,
    )
    if resume and out is None:
        raise NdfError("resume needs the run's folder as out")
    if out is not None:
        written = ("", run_folder.POLICY, run_folder.SAMPLER, *run_folder.ALWAYS)
        files.refuse_inputs([Path(out, name) for name in written], [*data.paths, method.source])
    screener = None if screen is None else model_name(screen, data)
    test = data.load_test().to(setup.device)
    with joined(setup.device, distributed) as ranks:
        if ranks.count > 1 and setup.device.type != "cpu" and method.baseline.startswith("online"):
            raise NdfError(f"{method.name} runs on one GPU: its draws would differ from one to another")
        folder = Path(out) if out is not None and ranks.first else None
        settings = {
            "data": data.describe(),
            "data_fingerprint": None if out is None else data.train.fingerprint(),
            "test_set_fingerprint": None if out is None else test.fingerprint(),
            "policy": method.name,
            "policy_fingerprint": method.identity(),
            "screen": screener,
            **setup.describe(),
            "seed": seed,
            "device": setup.device.type,
            "compile": compile,
            "ranks": ranks.count,
        }
        resume = resume or (distributed and restarted())
        with files.claim(folder):
            earlier = ranks.ask_first(
                lambda: earlier_work(folder, settings, method.policy, resume, overwrite) if folder else {}
            )
            if "result" in earlier:
                progress.say(f"The run in {out} has already finished.")
                return earlier["result"]
            if screener and "run" in earlier:
                method = method.after(Screen(**earlier["run"]["screen"]))
            elif screener:
                with threads(min(ranks.count * torch.get_num_threads(), loky.cpu_count())):  # the others wait
                    found = ranks.ask_first(partial(screen_data, data, screener, setup.device, progress))
                method = method.after(found)
            run = Run(setup, data.train, method, seed, find_suspects=out is not None, ranks=ranks)
            if "run" in earlier:
                run.load_state_dict(earlier.pop("run"), setup.device)
            progress.say(
                f"Training {setup.learner.name} on {data.name} under {method.name}: "
                f"{run.training.steps:,} steps of {setup.recipe.batch_size} on {setup.device}"
                + (f", continuing from step {run.training.step:,}." if run.training.step else ".")
            )
            checkpointer = Checkpointer(folder, settings, run)
            with tensorboard.scalars(
                folder / run_folder.TENSORBOARD if folder and log_to_tensorboard else None
            ) as log:
                _train(
                    run,
                    test,
                    checkpointer,
                    log,
                    lambda step: progress.update("Training", step, run.training.steps),
                )
            result = _figures(run, data, test) | {"settings": settings}
            if folder:
                _write(folder, run, data, method, result)
                checkpointer.discard()
            run.training.close()
    return result


def _train(
    run: Run, test: Split, checkpointer: Checkpointer, log: tensorboard.Log, show: Callable[[int], None]
) -> None:
    def tick(step: int) -> None:
        checkpointer.save_if_due()
        show(step)

    checkpointer.save_if_due()
    try:
        for point in run.curve(test, tick=tick):
            for name in ("train_loss", "test_accuracy", "examples_scored"):
                log(name, point[name], point["step"])
    except Diverged:
        checkpointer.discard()
        raise


def _figures(run: Run, data: Data, test: Split) -> dict[str, Any]:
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
        "steps": run.training.steps,
        "examples_screened_out": run.screen.left_out if run.screen else 0,
    }


def _write(folder: Path, run: Run, data: Data, method: Method, result: dict[str, Any]) -> None:
    selection, suspects = run.selection(), run.suspects(len(data.train))
    sampler = getattr(run.training.selector, "updates", [])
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
    )
    write_run_report(folder, data, method, result, run.points, selection, suspects, sampler)
    files.write_json(folder / run_folder.RESULT, result)
