"""Our policies and their peers, under the strict protocol and the paper's."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.common import WORK, Result, chosen, compared, load, policy, record, recorded
from benchmarks.markdown import command, comparison, table, titled
from ndf.report import plots
from ndf.report.tables import NONE, duration

Options = dict[str, Any]


@dataclass(frozen=True)
class Standing:
    title: str
    work: str
    policies: list[str]  # These are shipped policies and baselines.
    options: Options  # These go to `compare`.
    searches: dict[str, Options] = field(default_factory=dict)  # Stage one learns a policy for each.


PEERS = ["infobatch", "selective-backprop"]
PAPER_PEERS = ["self-paced", "self-paced:0.25", "randdrop"]
NOISY: Options = {"epochs": 6, "lr": 0.075}  # Wrong labels want a lower rate, under every method.


def paper_searches(epochs: float) -> dict[str, Options]:
    """Use the paper's optimiser and its fresh signal, and for `reinforce` its reward too."""
    shared = {"recipe": "paper", "mode": "filter", "signal": "fresh", "start": "blank", "epochs": epochs}
    return {"es-fresh": shared, "reinforce": shared | {"algorithm": "reinforce", "reward": "speed"}}


STRICT = {
    "mnist": Standing(
        "MNIST",
        "mnist",
        ["general", "general-losses", "mnist", *PEERS, "self-paced"],
        {"epochs": 2, "seeds": 10, "control_limit": 8},
        {"filter": {"mode": "filter"}, "from-blank": {"start": "blank"}, "reorder": {"mode": "reorder"}},
    ),
    "mnist-noisy": Standing(
        "MNIST, 30% wrong labels",
        "mnist-noisy",
        ["general", *PEERS, "rho-loss"],
        NOISY | {"seeds": 5, "control_limit": 2},
        {"refined": NOISY, "fresh": NOISY | {"mode": "filter", "signal": "fresh"}},
    ),
    # Uniform's best may be a long run at a rate below those of the shorter comparison.
    "mnist-noisy-long": Standing(
        "MNIST, 30% wrong labels, lower rates",
        "mnist-noisy",
        ["general"],
        {"epochs": 12, "lr": 0.01875, "seeds": 5, "control_limit": 2},
    ),
    "cifar10": Standing(
        "CIFAR-10", "cifar10", ["general", "infobatch"], {"epochs": 8, "seeds": 4, "control_limit": 2}
    ),
    "cifar10n": Standing(
        "CIFAR-10N, `worse_label`", "cifar10n", ["general", "infobatch"], {"epochs": 8, "control_limit": 1}
    ),
    "imdb": Standing("IMDB", "imdb", ["general", *PEERS], {"epochs": 2, "seeds": 5, "control_limit": 2}),
}
PAPER = {
    "mnist-paper": Standing(
        "MNIST, to a target",
        "mnist",
        ["general", "hardest:0.1", *PAPER_PEERS],
        {"protocol": "paper"},
        paper_searches(2),
    ),
    "imdb-paper": Standing(
        "IMDB, to a target", "imdb", ["general", *PAPER_PEERS], {"protocol": "paper"}, paper_searches(1)
    ),
    "cifar10-paper": Standing(
        "CIFAR-10, ResNet-32",
        "cifar10",
        ["general"],
        {"protocol": "paper", "learner": "resnet32", "epochs": 16, "seeds": 1},
    ),
}
STANDINGS = STRICT | PAPER
HEADLINE, HEADLINE_POLICIES = ("mnist", "mnist-noisy-long", "cifar10"), ("uniform", "general", "infobatch")


def main() -> None:
    for name in chosen(STANDINGS, __doc__):
        each = STANDINGS[name]
        learned = [policy(each.work, label, **options) for label, options in each.searches.items()]
        record(name, compared(load(each.work), [*each.policies, *learned], WORK / each.work, **each.options))


def subsection(name: str, result: Result) -> str:
    rates = ", ".join(f"{rate:g}" for rate in result.get("lr_grid", ()))
    introduction = f"{command(f'standings {name}')}." + (rates and f" Learning rates tried: {rates}.")
    return titled(f"### {STANDINGS[name].title}", introduction, comparison(result))


def stage_one_table(results: list[Result]) -> str:
    sources = [result for result in results if result["stage_one"]]
    searches = {row["policy"]: row for result in sources for row in result["stage_one"]}
    rows = [
        [
            name,
            ", ".join(filter(None, map(row.get, ("algorithm", "mode", "signal")))) or NONE,
            (row["start"] or "blank") if "start" in row else NONE,
            f"{row['episodes']:,} on {row['subset']:,}",
            f"{duration(row['seconds'])} on {row['workers']}",
            f"{100 * row['dev_accuracy']:.2f} against {100 * row['uniform_dev_accuracy']:.2f}",
            row.get("saved", "the search's" if row["beats_uniform"] else "keep-everything"),
        ]
        for name, row in searches.items()
    ]
    header = [
        "policy",
        "search",
        "start",
        "episodes and subset",
        "time and workers",
        "dev accuracy %",
        "saved",
    ]
    return table("Each search, and its final trial against uniform", header, rows, *sources)


def section() -> str:
    strict, paper = (
        [subsection(name, result) for name in names for result in recorded(name)] for names in (STRICT, PAPER)
    )
    parts = [
        titled(
            "## Strict protocol",
            "Each run has one thread, and stage one's cost is in the same one-core seconds. The\n"
            "[shipped policies](shipped.md) were learned on the training splits of MNIST, CIFAR-10 and IMDB.",
            strict,
        ),
        titled(
            "## Paper protocol", "Every run uses the optimiser and the schedule of Fan et al. (2018).", paper
        ),
        titled(
            "## Stage one",
            f"{command('standings')} runs each search with one seed.",
            [stage_one_table(recorded(*STANDINGS))],
        ),
    ]
    return "\n\n".join(filter(None, parts))


def draw_headline(path: Path) -> None:
    """Draw a panel for each headline comparison that is stored. With none, there is no plot."""
    panels = {STRICT[name].title: result for name in HEADLINE for result in recorded(name)}
    if not panels:
        path.unlink(missing_ok=True)
        return
    figure = Figure(figsize=(3.4 * len(panels), 2.9), dpi=110, layout="constrained")
    for place, (title, result) in enumerate(panels.items()):
        axes = figure.add_subplot(1, len(panels), place + 1, title=title)
        shown = {
            "rows": [row for row in result["rows"] if row["policy"] in HEADLINE_POLICIES],
            "control": [row for row in result["control"] if row["epochs"] >= result["settings"]["epochs"]],
        }
        plots.final_accuracies(axes, shown, "train_seconds", "seconds of training, one core")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


if __name__ == "__main__":
    main()
