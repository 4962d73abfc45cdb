"""Stage two: train the full learner under a policy or a baseline, and write a run folder."""

from functools import partial
from pathlib import Path
from typing import Any

import loky
import torch

from ndf import files
from ndf.checkpoints import Checkpoint
from ndf.data.dataset import Data, Split
from ndf.data.loading import as_data
from ndf.devices import find_device, threads
from ndf.errors import Diverged, NdfError
from ndf.policy.policy import Policy
from ndf.progress import SILENT, Progress
from ndf.ranks import joined, restarted
from ndf.selectors.baselines import BASELINES
from ndf.selectors.methods import DEFAULT, UNIFORM, Method, find_method
from ndf.selectors.screened import Screen
from ndf.training import results, run_folder, tensorboard
from ndf.training.cleaning import Cleaning
from ndf.training.preparation import prepare
from ndf.training.runs import Run, drop_rates
from ndf.training.setup import RunConfig

PolicySpec = str | Path | Policy


def resolve(spec: PolicySpec) -> Method:
    """Extend `find_method` with NAME:RUN_DIR, for a baseline that copies a finished run's drop rates."""
    name, _, folder = str(spec).partition(":")
    name = name.lower()
    if name in BASELINES and BASELINES[name].needs.drop_rates and folder and Path(folder).is_dir():
        rates = drop_rates(run_folder.read_part(Path(folder), run_folder.SELECTION))
        return Method(f"{name}:{Path(folder).name}", baseline=name, settings=rates, source=Path(folder))
    return find_method(spec)


def apply_policy(
    data: Data | str | Path,
    policy: PolicySpec | None = None,
    out: str | Path | None = None,
    *,
    dev: str | Path | None = None,
    screen: str | Path | None = None,
    seed: int = 0,
    distributed: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    log_to_tensorboard: bool = False,
    progress: Progress = SILENT,
    **options: Any,
) -> dict[str, Any]:
    """Train, test, and return the figures that `ndf apply-policy --json` prints.

    The other keywords are the fields of `RunConfig`.
    """
    config = RunConfig(**options)
    if policy is None:
        policy = DEFAULT if screen is None else UNIFORM.name
    method = resolve(policy)
    cleaning = Cleaning.checked(source := as_data(data), [method], dev, screen, progress)
    data = cleaning.data
    if resume and out is None:
        raise NdfError("resume needs the run's folder as out")
    if out is not None:
        written = ("", run_folder.POLICY, run_folder.SAMPLER, *run_folder.ALWAYS)
        files.refuse_inputs([Path(out, name) for name in written], [*data.paths, method.source])

    with joined(find_device(config.device), distributed) as ranks:
        data, setup = prepare(data, config, progress, ranks)
        test = data.load_test().to(setup.device)
        if ranks.count > 1 and setup.device.type != "cpu" and method.needs.one_gpu:
            raise NdfError(f"{method.name} runs on one GPU: its draws would differ from one to another")
        folder = Path(out) if out is not None and ranks.first else None
        settings = {
            "data": data.describe(),
            "data_fingerprint": None if out is None else data.train.fingerprint(),
            # This one is from before any trusted rows or a pretrained model's encoding.
            "source_fingerprint": None if out is None else source.train.fingerprint(),
            "test_set_fingerprint": None if out is None else test.fingerprint(),
            "policy": method.name,
            "policy_fingerprint": method.identity(),
            **cleaning.describe(),
            **setup.describe(),
            "seed": seed,
            "device": setup.device.type,
            "compile": config.compile,
            "ranks": ranks.count,
        }
        checkpoint = Checkpoint(folder and folder / run_folder.CHECKPOINT, settings, f"the run in {out}")
        resume = resume or (distributed and restarted())
        with files.claim(folder):
            result, saved = ranks.ask_first(
                partial(_earlier_work, folder, checkpoint, method, resume, overwrite)
            )
            if result:
                progress.say(f"The run in {out} has already finished.")
                return result
            if saved and saved["screen"]:
                method = method.after(Screen(**saved["screen"]))
            elif cleaning.screener or method.cleaner:
                # The other ranks only wait, so the first can use their cores.
                with threads(min(ranks.count * torch.get_num_threads(), loky.cpu_count())):
                    (method,) = ranks.ask_first(partial(cleaning.applied, [method], setup.device, progress))
            run = Run.calibrated(setup, data, method, seed, find_suspects=out is not None, ranks=ranks)
            if saved:
                run.load_state_dict(saved, setup.device)
            progress.say(
                f"Training {setup.learner.name} on {data.name} under {method.name}: "
                f"{run.training.steps:,} steps of {setup.recipe.batch_size} on {setup.device}"
                + (f", continuing from step {run.training.step:,}." if run.training.step else ".")
            )
            _train(run, test, checkpoint, folder if log_to_tensorboard else None, progress)
            result = results.figures(run, data, test) | {"settings": settings}
            if folder:
                results.write_run(folder, run, data, method, result, cleaning.trusted.labels >= 0)
                checkpoint.discard()
            del run  # The DDP wrapper must be gone before the process group is.
    return result


def _earlier_work(
    folder: Path | None, checkpoint: Checkpoint, method: Method, resume: bool, overwrite: bool
) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
    """Return the result of a finished run, or else the state of an interrupted one, where there is either."""
    if folder is None:
        return None, None
    saved = checkpoint.load(resume, overwrite)
    if not saved and resume and not overwrite and (folder / run_folder.RESULT).exists():
        result = run_folder.read_part(folder, run_folder.RESULT)
        checkpoint.require_same(result["settings"])
        return result, None
    run_folder.require_free(folder, overwrite or bool(saved))
    run_folder.require_ours(folder, checkpoint.settings, method)
    return None, saved


def _train(run: Run, test: Split, checkpoint: Checkpoint, log_to: Path | None, progress: Progress) -> None:
    def tick(step: int) -> None:
        checkpoint.save_if_due(run.state_dict)
        progress.update("Training", step, run.training.steps)

    with (
        tensorboard.scalars(log_to and log_to / run_folder.TENSORBOARD) as log,
        checkpoint.discarded_on(Diverged),
    ):
        checkpoint.save_if_due(run.state_dict)
        for point in run.curve(test, tick=tick):
            for name in ("train_loss", "test_accuracy", "examples_scored"):
                log(name, point[name], point["step"])
