"""Writes docs/results.md and the README's plot from the committed result files."""

from pathlib import Path

from benchmarks import (
    headline,
    page_costs,
    page_gpu,
    page_methods,
    page_own_loop,
    page_screening,
    page_timing,
    page_transfer,
)
from benchmarks.common import RESULTS, recorded, stage_one_figures
from benchmarks.formatting import command, markdown, standings, throughput_row
from ndf.report.tables import Table, duration
from ndf.selectors.methods import shipped

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
STRICT = {
    "mnist": "MNIST",
    "mnist-noisy": "MNIST, 30% wrong labels",
    "mnist-noisy-long": "MNIST, 30% wrong labels, longer and at lower rates",
    "cifar10": "CIFAR-10",
    "cifar10n": "CIFAR-10N, `worse_label`",
    "imdb": "IMDB",
}
REMARKS = {
    "mnist": [
        "Uniform's curve is nearly flat from 4 to 6 epochs, so a few hundredths of a point move these "
        "speed-ups a long way. Read the intervals.\n"
    ],
    "mnist-noisy": ["Uniform's longer runs want a rate below this grid, which the next table gives them.\n"],
    "mnist-noisy-long": ["Uniform's best run chose this grid's lowest rate, so it may be a little low.\n"],
    "imdb": [
        "`general`'s gain here is not established, so disregard its verdict and the speed-ups. One noisy "
        "tuning run gave uniform twice `general`'s rate at 1 and 2 epochs, and this table has no run of "
        "uniform at `general`'s rate and budget.\n"
    ],
}
PAPER = {
    "mnist-paper": ("MNIST", "about 45%"),
    "imdb-paper": ("IMDB", "about 75%"),
    "cifar10-paper": ("CIFAR-10, ResNet-32", "about 50%"),
}

INTRODUCTION = """\
# Results

`make results` writes this page from `benchmarks/results/`. Each section names the command that measured it;
run it from the repository's root on an idle machine, with the [data](data.md) in place.
[Comparing](compare.md) explains the protocols, the columns and the verdicts.

Machine: {machine}. It is virtual, and its speed varied twofold between
tables, so compare times only within one. The tables from the adaptive sampler's onwards were measured on
earlier code, with an earlier `general`, except the time inside the selector, the two on size, the loops'
steps and the commands on digits, MNIST and IMDB. The throughput table also predates the LSTM's limit of one
thread.
"""
STRICT_NOTE = """\
## Strict protocol

Runs go two at a time, one thread each, and stage one's cost is in the same one-core seconds. `general`,
`general-losses`, `mnist`, `cifar10` and `imdb` are the [shipped policies](shipped.md). They were learned on
these data sets' training splits, and designed with CIFAR-10N's training labels in view; [Transfer](#transfer)
has unseen data. Any other policy is what `train-policy` saved with one seed: `-filter` with its defaults, and
`-fresh` with that signal.

In the tables that have no log-loss column, each rate was simply the best on held-out data, and no gain was
checked against uniform at other rates.
"""
PAPER_NOTE = """\
## Paper protocol

Every run uses the paper's optimiser. `general` is as shipped; the other policies are filters with the fresh
signal, learned with one seed. `-es-fresh` and `-reinforce` start blank, in episodes much shorter than these
runs, and `-reinforce` has the paper's features, network and −log(i/T) reward. `-near-misses` starts from a
curve chosen on held-out training data. The paper (Fan et al. 2018) gives no target for IMDB or CIFAR-10, and
its LSTM is larger than the one used here. ResNet-32 reaches its target before its rate first drops, while its
accuracy still moves by points from one check to the next, so that one seed shows neither a gain nor a loss.
"""


def stage_one() -> list[str]:
    policies = {row["policy"]: row for name in (*STRICT, *PAPER) for row in recorded(name)["stage_one"]}
    policies = {name: stage_one_figures(shipped()[name]) for name in ("mnist", "cifar10", "imdb")} | policies
    rows = [
        [
            name,
            f"{row['episodes']} on {row['subset']:,}",
            duration(row["seconds"]),
            f"{100 * row['dev_accuracy']:.2f} against {100 * row['uniform_dev_accuracy']:.2f}",
            row.get("saved", "the search's" if row["beats_uniform"] else "keep-everything"),
        ]
        for name, row in policies.items()
    ]
    header = ["policy", "episodes", "time on two cores", "final trial: dev accuracy %", "saved"]
    return [
        "## Stage one\n",
        markdown(Table("The policies above, as their commands learned them", header, rows)),
    ]


def speed() -> list[str]:
    result = recorded("speed")
    throughput = Table(
        "Examples a second, beside the same network in a float32 DataLoader loop with torchvision's "
        "transforms (the faster of 0 and 2 workers)",
        ["learner", "ndf", "stock", "ratio"],
        [throughput_row(row) for row in result["throughput"]],
    )
    head = f"## Speed\n\n{command('speed')}. {result['threads']} threads; median and range of three rounds.\n"
    return [head, markdown(throughput)]


def page() -> str:
    machines = sorted({recorded(path.stem)["machine"] for path in RESULTS.glob("*.json")})
    parts = [INTRODUCTION.format(machine="; ".join(machines)), STRICT_NOTE]
    for name, title in STRICT.items():
        parts += [*standings(name, title), *REMARKS.get(name, [])]
    parts += [*page_screening.sections(), PAPER_NOTE]
    for name, (title, reported) in PAPER.items():
        parts += standings(name, title, f" The paper's filter needs {reported} of the unfiltered examples.")
    parts += [*page_transfer.sections(), *stage_one(), *page_methods.sections()]
    parts += [*page_own_loop.sections(), *speed(), *page_costs.sections(), *page_timing.sections()]
    return "\n".join([*parts, *page_gpu.sections(recorded("gpu") if (RESULTS / "gpu.json").exists() else {})])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    headline.draw(PAGE.with_name("headline.png"))
