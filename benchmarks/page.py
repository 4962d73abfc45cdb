"""Writes docs/results.md from the committed result files."""

from pathlib import Path
from statistics import fmean

from benchmarks import page_costs, page_gpu, page_ordering, page_own_loop
from benchmarks.common import RESULTS, recorded
from benchmarks.defaults import WORKS
from benchmarks.formatting import command, markdown, spread, standings, throughput_row
from ndf.report.tables import Table, duration

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
STRICT = {
    "mnist": "MNIST",
    "mnist-noisy": "MNIST, 30% wrong labels",
    "cifar10": "CIFAR-10",
    "cifar10n": "CIFAR-10N, `worse_label`",
    "imdb": "IMDB",
}
PAPER = {"mnist-paper": ("MNIST", "about 45%"), "imdb-paper": ("IMDB", "about 75%")}

INTRODUCTION = """\
# Results

`make results` writes this page from `benchmarks/results/`. Each section names the command that measured it;
run it from the repository's root on an idle machine, with the [data](data.md) in place.
[Comparing](compare.md) explains the protocols, the columns and the verdicts.

Machine: {machine}.
"""
STRICT_NOTE = """\
## Strict protocol

Runs go two at a time, one thread each, and stage one's cost is in the same one-core seconds. `NAME-es-K` is
the policy that `train-policy` learned on NAME with its defaults and `--seed K`. The other policies in this
section come from one stage-one seed, at the epochs and middle rate of their table; `-fresh` marks the signal.
"""
PAPER_NOTE = """\
## Paper protocol

Both policies use the fresh signal and the paper's optimiser. Each was learned with one seed, in 96 episodes
on 12,000 examples that were much shorter than these runs: 2 epochs for MNIST and 1 for IMDB. `reinforce` has
the paper's features, network and −log(i/T) reward. The paper (Fan et al. 2018) gives no target for IMDB, and
its LSTM is larger than the default one used here.
"""


def stage_one() -> list[str]:
    policies = {
        row["policy"]: row
        for name in (*STRICT, *PAPER, *page_ordering.TABLES)
        for row in recorded(name)["stage_one"]
    }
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


def defaults() -> list[str]:
    rows = []
    for work in WORKS:
        measured = recorded(f"defaults-{work}")["runs"]
        for runs in measured.values():
            settings, accuracies = runs[0]["settings"], [100 * run["test_accuracy"] for run in runs]
            rows.append(
                [
                    work,
                    f"{settings['learner']}, {settings['epochs']:g} epochs",
                    settings["policy"] + ("" if "uniform" in measured else " (keeps everything)"),
                    f"{fmean(accuracies):.2f} ({min(accuracies):.2f} to {max(accuracies):.2f})",
                    spread([run["train_seconds"] for run in runs], ".1f"),
                ]
            )
    title = (
        "`apply-policy` with default settings on both cores; mean accuracy and median time over seeds 0 to 2"
    )
    table = Table(title, ["data", "learner", "policy", "test accuracy %", "seconds"], rows)
    return [f"## Stage two by default\n\n{command('defaults')}.\n", markdown(table)]


def speed() -> list[str]:
    result = recorded("speed")
    throughput = Table(
        "Examples a second, beside the same network in a float32 DataLoader loop with torchvision's "
        "transforms (the faster of 0 and 2 workers)",
        ["learner", "ndf", "stock", "ratio"],
        [throughput_row(row) for row in result["throughput"]],
    )
    overhead = Table(
        "Time inside the filter (policy `mnist-es-0`), as a share of the rest of a four-epoch run",
        ["learner", "examples", "added to a step"],
        [
            [row["learner"], f"{row['examples']:,}", spread(row["shares"], ".1%")]
            for row in result["overhead"]
        ],
    )
    head = f"## Speed\n\n{command('speed')}. {result['threads']} threads; median and range of three rounds.\n"
    caveat = (
        "That leaves out any slowing of the step itself, as through a colder cache. For whole runs, see the "
        "times in the tables above: the MLP's are longer than this share alone would make them.\n"
    )
    return [head, markdown(throughput), markdown(overhead), caveat]


def page() -> str:
    machines = sorted({recorded(path.stem)["machine"] for path in RESULTS.glob("*.json")})
    parts = [INTRODUCTION.format(machine="; ".join(machines)), STRICT_NOTE]
    for name, title in STRICT.items():
        parts += standings(name, title)
    parts.append(PAPER_NOTE)
    for name, (title, reported) in PAPER.items():
        parts += standings(name, title, f" The paper's filter needs {reported} of the unfiltered examples.")
    parts += [*page_ordering.orderings(), *stage_one(), *page_ordering.studies(), *defaults()]
    parts += [*page_own_loop.sections(), *speed(), *page_costs.sections()]
    return "\n".join([*parts, *page_gpu.sections(recorded("gpu") if (RESULTS / "gpu.json").exists() else {})])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
