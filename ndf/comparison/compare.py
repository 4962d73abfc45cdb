"""`ndf compare` runs policies and the uniform control under one protocol, and writes up the results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ndf import __version__, files
from ndf.comparison.folder import RESULTS, RUNS, claim, publish
from ndf.comparison.own_training import OwnRunner, OwnTraining, Train
from ndf.comparison.paper import TARGETS, run_paper
from ndf.comparison.runner import job_grid
from ndf.comparison.strict import StrictProtocol
from ndf.comparison.training_runner import TrainingRunner
from ndf.comparison.trusted_controls import against_recalibration, controls
from ndf.data import overlap
from ndf.data.dataset import Data
from ndf.data.loading import as_data
from ndf.devices import hardware, threads
from ndf.errors import NdfError, choose, require_positive
from ndf.policy.policy import Policy
from ndf.progress import SILENT, Progress
from ndf.report import tables
from ndf.report.pages import write_comparison_report
from ndf.selectors.methods import DEFAULT, UNIFORM, Method
from ndf.training.cleaning import Cleaning
from ndf.training.preparation import prepare
from ndf.training.setup import RunConfig
from ndf.training.stage_two import PolicySpec, resolve
from ndf.training.workers import worker_count

RECIPES = {"strict": "tuned", "paper": "paper"}
MAX_WORKERS = 12


def compare(
    data: Any,
    policies: PolicySpec | Sequence[PolicySpec] = DEFAULT,
    out: str | Path | None = None,
    *,
    train: Train | None = None,
    dev: str | Path | None = None,
    screen: str | Path | None = None,
    protocol: str = "strict",
    seeds: int = 3,
    seed: int = 0,
    target: float | None = None,
    control_limit: float = 4.0,
    learner: str | None = None,
    epochs: float | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    max_length: int | None = None,
    group_by_length: bool = True,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress = SILENT,
    **own: Any,
) -> dict[str, Any]:
    """Return what `results.json` holds. Finished runs are kept in `out`, and a later call reuses them.

    With `train`, `data` is your own data set, and `train(batches, lr, test)` returns a new model's score.
    The keywords `test` and `resume`, and those of `ndf.select`, then apply too.
    """
    recipe = choose(RECIPES, protocol, "protocol")
    require_positive(seeds=seeds, control_limit=control_limit)
    if seed < 0:
        raise NdfError(f"--seed must be 0 or more, not {seed}")
    if target is not None and not (protocol == "paper" and 0 < target <= 1):
        raise NdfError("--target is a test accuracy from 0 to 1, and goes with --protocol paper")
    specs = [policies] if isinstance(policies, str | Path | Policy) else policies
    if not specs:
        raise NdfError("name at least one --policy to compare with uniform")
    methods, numbers = [*map(resolve, specs)], list(range(seed, seed + seeds))
    if train is not None:
        if dev or screen or learner or protocol != "strict" or workers not in (None, 1):
            raise NdfError("dev, screen, learner, protocol and workers are for ndf's learners, not train=")
        if image_size or max_length or not group_by_length:
            raise NdfError("image_size, max_length and group_by_length are for ndf's learners, not train=")
        own |= {} if device == "auto" else {"device": device}
        training = OwnTraining.checked(data, train, methods, epochs, lr, batch_size, **own)
        return _compare_own(training, _distinct(methods), numbers, control_limit, out, progress)
    if own or not isinstance(data, Data | str | Path):
        raise NdfError(
            f"{next(iter(own)) + '=' if own else 'a data set of your own'} needs train=, "
            "a function (batches, lr, test) that trains a new model and returns its score"
        )
    if dev is not None and protocol == "paper":
        raise NdfError("--dev goes with the strict protocol")
    cleaning = Cleaning.checked(as_data(data), methods, dev, screen, progress)
    data = cleaning.data
    if protocol == "paper" and not (target := target or TARGETS.get(data.name)):
        raise NdfError(f"--protocol paper needs a --target accuracy for {data.name}, such as 0.9")
    config = RunConfig(
        learner=learner,
        recipe=recipe,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        image_size=image_size,
        max_length=max_length,
        group_by_length=group_by_length,
        device=device,
    )
    data, setup = prepare(data, config, progress)
    count = worker_count(workers, setup.device, most=MAX_WORKERS)

    with TemporaryDirectory() as scratch, claim(folder := Path(scratch if out is None else out)):
        with threads(count):
            methods = cleaning.applied(methods, setup.device, progress, one_thread=True)
        screened_out = methods[0].screen.left_out if cleaning.screener and methods[0].screen else 0
        methods = _distinct([*methods, *(controls(cleaning.trusted) if len(cleaning.trusted.rows) else ())])
        runner = TrainingRunner(data, setup, target, folder / RUNS, count, progress)
        epochs, lr = setup.recipe.epochs, setup.recipe.lr
        with runner.pool:
            if target:
                progress.say(runner.forecast(job_grid([UNIFORM, *methods], epochs, [lr], numbers)))
                figures = run_paper(runner, methods, epochs, lr, numbers, target)
            else:
                strict = StrictProtocol(runner, epochs, lr, numbers, runner.tuning_repeats, control_limit)
                progress.say(runner.forecast(strict.planned_jobs(methods)))
                figures = strict.run(methods)
        result = {
            "ndf": __version__,
            "protocol": protocol,
            "data": data.describe(),
            "settings": setup.describe() | cleaning.describe(),
            "seeds": numbers,
            "hardware": hardware(setup.device),
            "workers": count,
            "examples_screened_out": screened_out,
            "test_examples_in_training": overlap(data.train, data.load_test()),
            **figures,
        }
        return _written_up(result, data, methods, out)


def _compare_own(
    training: OwnTraining,
    methods: Sequence[Method],
    seeds: list[int],
    control_limit: float,
    out: str | Path | None,
    progress: Progress,
) -> dict[str, Any]:
    with TemporaryDirectory() as scratch, claim(folder := Path(scratch if out is None else out)):
        runner = OwnRunner(training, folder / RUNS, progress)
        strict = StrictProtocol(runner, training.epochs, training.lr, seeds, runner.repeats, control_limit)
        progress.say(f"At least {len(strict.planned_jobs(methods))} runs, one at a time. They are timed.")
        figures = strict.run(methods)
        result = {"ndf": __version__, "protocol": "strict", "seeds": seeds, **runner.describe(), **figures}
        return _written_up(result, None, methods, out)


def _written_up(
    result: dict[str, Any], data: Data | None, methods: Sequence[Method], out: str | Path | None
) -> dict[str, Any]:
    more = against_recalibration(result["rows"]) if result["settings"].get("trusted_rows") else ""
    result["verdict"] = f"{tables.verdict(result)}\n{more}".strip()
    if out is not None:
        with TemporaryDirectory() as scratch:
            files.write_json((draft := Path(scratch)) / RESULTS, result)
            files.write(draft / "results.csv", files.csv_text(tables.flat_rows(result)))
            write_comparison_report(draft, data, methods, result)
            publish(draft, Path(out))
    return result


def _distinct(given: Sequence[Method]) -> list[Method]:
    """Drop repeats and uniform, which is always run. Different methods that share a name get a number."""
    methods = {UNIFORM.name: UNIFORM}
    for method in given:
        twin = methods.get(method.name)
        if twin is None or twin.identity() != method.identity():
            name = f"{method.name} ({len(methods)})" if twin else method.name
            methods[name] = replace(method, name=name)
    return list(methods.values())[1:]
