"""The general policies against uniform at default settings and at a longer budget, on other data sets."""

from collections.abc import Mapping, Sequence
from functools import partial

from benchmarks.common import (
    GENERAL,
    GENERAL_LOSSES,
    IMBALANCE,
    VARIANTS,
    Part,
    Result,
    Results,
    kept,
    load,
    sized,
)
from benchmarks.markdown import accuracy, among, change, command, paired_gap, table, titled
from benchmarks.runs import TOY_EPOCHS, SharedRunner
from ndf.data.dataset import Data
from ndf.selectors.methods import DEFAULT, FOR_LOSSES, UNIFORM, find_method
from ndf.training.preparation import prepare
from ndf.training.runs import Run
from ndf.training.scoring import accuracy_of, log_loss_of
from ndf.training.setup import RunConfig, Setup, make_setup

MOST_REHEARSED_STEPS = 600  # Small data is calibrated by a rehearsal, which doubles the cost of a run.


def _default_epochs(data: Data) -> float:
    return prepare(data, RunConfig(device="cpu", epochs=sized(None, TOY_EPOCHS)))[1].recipe.epochs


def default_setup(work: str, data: Data) -> Setup:
    return make_setup(data, RunConfig(device="cpu", epochs=kept(f"budget-{work}", _default_epochs, data)))


def _run(data: Data, setup: Setup, policy: str, seed: int) -> Result:
    """Train as `ndf apply-policy` does, but calibrate only where that is cheap."""
    run, test = Run.calibrated(setup, data, find_method(policy), seed), data.load_test()
    run.training.run_to(run.training.steps)
    logits = run.training.logits(test)
    result = {
        "accuracy": accuracy_of(logits.argmax(1), test.labels),
        "log_loss": log_loss_of(logits, test.labels),
    }
    if run.rehearse and run.training.steps > MOST_REHEARSED_STEPS:
        return result
    run.calibrate()
    return result | {"calibrated_log_loss": log_loss_of(logits / run.temperature, test.labels)}


def runs(work: str, data: Data, setup: Setup, policy: str, seeds: int) -> list[Result]:
    name = f"{work}, {policy}, {setup.recipe.epochs:g} epochs"
    return [kept(f"{name}, seed {seed}", _run, data, setup, policy, seed) for seed in range(sized(seeds, 2))]


def measure(works: Mapping[str, Sequence[float]], seeds: int, quick: bool) -> Result:
    """Each data set has multiples of its default budget. Quick ones get `general-losses` too."""
    rows = []
    for work, multiples in works.items():
        usual = default_setup(work, data := load(work))
        for multiple in multiples:
            setup = usual.changed(epochs=multiple * usual.recipe.epochs)
            policies = [UNIFORM.name, DEFAULT, *[FOR_LOSSES] * (quick and multiple == 1)]
            found = {policy: runs(work, data, setup, policy, seeds) for policy in policies}
            rows.append({"work": work, "default": multiple == 1, "settings": setup.describe(), "runs": found})
    return {"rows": rows}


def long_run(work: str, learner: str, epochs: float) -> Result:
    runner = SharedRunner(work, learner=learner, epochs=epochs)
    found = {name: runner.finals(find_method(name), runner.seeds(1)) for name in (UNIFORM.name, DEFAULT)}
    about = runner.describe()
    return about | {"rows": [{"work": work, "default": False, "settings": about["settings"], "runs": found}]}


def part(minutes: float, works: Mapping[str, Sequence[float]], seeds: int = 3, quick: bool = False) -> Part:
    uses = (GENERAL, GENERAL_LOSSES) if quick else (GENERAL,)
    return Part(partial(measure, works, seeds, quick), minutes, uses, value=5)


def small(minutes: float, *works: str) -> Part:
    return part(minutes, dict.fromkeys(works, (1, 3)), seeds=6, quick=True)


LONG_ALREADY, TWICE = (1,), (1, 2)
FASHION = {"fashion": (0.25, 0.5, 1, 2), "fashion-noisy": TWICE, "fashion-imbalanced": TWICE}
SEEN = {
    "transfer-digits": small(0.7, "digits", "digits-noisy"),
    "transfer-adult": part(2, {"adult": TWICE, "adult-noisy": TWICE}, quick=True),
    "transfer-tables": small(2, "caravan", "income", "spambase"),
    "transfer-sms": small(1.3, "sms", "sms-noisy"),
    "transfer-overlap": small(0.3, "overlap"),
    "cifar10-long": Part(partial(long_run, "cifar10", "convnet", 24), 34, value=5),
}
UNSEEN = {
    "transfer-fashion": part(3, FASHION, quick=True),
    "transfer-letter": part(3.5, {"letter": LONG_ALREADY, "letter-noisy": TWICE}),
    "transfer-diamonds": part(2.5, {"diamonds": LONG_ALREADY}),
    "transfer-clinc150": part(1.5, {"clinc150": LONG_ALREADY}),
    "transfer-news": small(0.7, "agnews_crowd"),
    "transfer-sst2": part(1.5, {"sst2": LONG_ALREADY}),
}
PARTS = SEEN | UNSEEN


def _row(row: Result) -> list[str]:
    settings, uniform, ours = row["settings"], row["runs"][UNIFORM.name], row["runs"][DEFAULT]
    for_losses = row["runs"].get(FOR_LOSSES)
    return [
        row["work"],
        f"{settings['learner']}, {settings['epochs']:g}" + " (default)" * row["default"],
        str(len(uniform)),
        accuracy(uniform),
        paired_gap(ours, uniform, "accuracy"),
        *(change(ours, uniform, figure) for figure in ("log_loss", "calibrated_log_loss")),
        paired_gap(for_losses, uniform, "accuracy"),
        change(for_losses, uniform, "log_loss"),
    ]


def section(results: Results) -> str:
    introduction = (
        f"{command('transfer')}. Each policy runs at uniform's rate and budget, and its cells give the "
        "points of test accuracy gained and the change in log-loss. Raw log-loss is what your own loop "
        "gets, and calibrated is what a run folder gives. `-noisy` has "
        f"{VARIANTS['noisy']['label_noise']:.0%} wrong training labels, and `-imbalanced` thins the training "
        f"classes down to one in {IMBALANCE}. `overlap` is a made-up table whose two classes overlap."
    )
    header = ["data", "learner, epochs", "seeds", "uniform %", f"`{DEFAULT}`", "raw log-loss", "calibrated"]
    header += [f"`{FOR_LOSSES}`", "raw log-loss"]
    groups = {
        f"Data that helped to make or choose `{DEFAULT}`": SEEN,
        "Data that had no part in it": UNSEEN,
    }
    tables = [
        table(title, header, [_row(row) for result in among(results, names) for row in result["rows"]])
        for title, names in groups.items()
    ]
    return titled("## Transfer", introduction, tables)
