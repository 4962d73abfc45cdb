"""`ndf compare`: policies and the uniform control under one protocol, with a verdict."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ndf import __version__, files
from ndf.comparison.paper import TARGETS, Paper
from ndf.comparison.protocol import Protocol
from ndf.comparison.runner import Runner
from ndf.comparison.strict import LR_GRID, Strict
from ndf.data.dataset import Data
from ndf.data.loading import as_data
from ndf.errors import NdfError, choose, require_positive
from ndf.progress import SILENT, Progress
from ndf.report import tables
from ndf.report.pages import write_comparison_report
from ndf.selection.methods import UNIFORM, Method
from ndf.selection.policy import Policy
from ndf.training.devices import threads
from ndf.training.screening import model_name, screen_data
from ndf.training.setup import make_setup
from ndf.training.stage_two import PolicySpec, resolve
from ndf.training.workers import worker_count

RECIPES = {"strict": "tuned", "paper": "paper"}
RESULTS = "results.json"
RUNS = "ndf-runs"  # also marks a folder as ours to write in, so it must not be a name that others use


def compare(
    data: Data | str | Path,
    policies: PolicySpec | Sequence[PolicySpec],
    out: str | Path | None = None,
    *,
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
    device: str = "auto",
    workers: int | None = None,
    progress: Progress = SILENT,
) -> dict[str, Any]:
    """Return what `results.json` holds. Finished runs are kept in `out`, and a later call reuses them."""
    recipe = choose(RECIPES, protocol, "protocol")
    require_positive(seeds=seeds, control_limit=control_limit)
    if seed < 0:
        raise NdfError(f"--seed must be 0 or more, not {seed}")
    if target is not None and not (protocol == "paper" and 0 < target <= 1):
        raise NdfError("--target is a test accuracy from 0 to 1, and goes with --protocol paper")
    specs = [policies] if isinstance(policies, str | Path | Policy) else policies
    if not specs:
        raise NdfError("name at least one --policy to compare with uniform")
    methods, data = [*map(resolve, specs)], as_data(data)
    screener = None if screen is None else model_name(screen, data)
    for method in methods:
        method.require_fit(len(data.classes))
    target = target or TARGETS.get(data.name)
    if protocol == "paper" and target is None:
        raise NdfError(f"--protocol paper needs a --target accuracy for {data.name}, such as 0.9")
    setup = make_setup(
        data, learner=learner, recipe=recipe, epochs=epochs, lr=lr, batch_size=batch_size, device=device
    )
    folder, numbers = None if out is None else Path(out), list(range(seed, seed + seeds))
    count = worker_count(workers, setup.device, most=4 * len(LR_GRID))

    with _claimed(folder):
        if screener:
            with threads(count):
                found = screen_data(data, screener, setup.device, progress, one_thread=True)
            methods = [method.after(found) for method in methods]
        methods = _distinct(methods)
        runner = Runner(data, setup, folder and folder / RUNS, count, progress)
        with runner.pool:
            plan = (
                Paper(runner, methods, numbers, target)
                if target and protocol == "paper"
                else Strict(runner, methods, numbers, control_limit)
            )
            progress.say(_forecast(plan))
            result = {
                "ndf": __version__,
                "protocol": protocol,
                "data": data.describe(),
                "settings": setup.describe() | {"screen": screener},
                "seeds": numbers,
                "hardware": runner.hardware,
                "workers": count,
                "examples_screened_out": found.left_out if screener else 0,
                **plan.result(),
            }
        result["verdict"] = tables.verdict(result)
        if folder:
            _set_aside(folder, result)
            files.write_json(folder / RESULTS, result)
            files.write(folder / "results.csv", files.csv_text(tables.flat_rows(result)))
            write_comparison_report(folder, data, methods, result)
    return result


def _distinct(given: Sequence[Method]) -> list[Method]:
    """Uniform is always run, so naming it adds nothing. Different files of one name are numbered."""
    methods = {UNIFORM.name: UNIFORM}
    for method in given:
        twin = methods.get(method.name)
        if twin is None or twin.identity() != method.identity():
            name = f"{method.name} ({len(methods)})" if twin else method.name
            methods[name] = replace(method, name=name)
    return list(methods.values())[1:]


@contextmanager
def _claimed(folder: Path | None) -> Iterator[None]:
    with files.claim(folder):
        if folder and not (folder / RUNS).is_dir():
            if any(path.name != files.LOCK for path in folder.iterdir()):
                raise NdfError(f"{folder} is not empty and holds no comparison; choose another --out")
            (folder / RUNS).mkdir()
        yield


def _set_aside(folder: Path, result: dict[str, Any]) -> None:
    """Keep the results of another comparison that used this folder."""
    path = folder / RESULTS
    if path.exists() and (before := path.read_bytes()) != files.json_text(result).encode():
        files.write(folder / "earlier" / f"results-{files.digest(before.hex())}.json", before)


def _forecast(plan: Protocol) -> str:
    jobs = plan.plan()
    if not jobs:
        return f"The planned runs are all kept from before. {plan.more_runs}"
    seconds = plan.runner.estimate_seconds(jobs)
    return (
        f"{len(jobs)} runs to make, {plan.runner.pool.count} at a time: about {tables.duration(seconds)}. "
        f"{plan.more_runs} Keep the machine otherwise idle, since the runs are timed."
    )
