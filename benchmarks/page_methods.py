"""The results page's sections on the adaptive sampler and on the search algorithms."""

from statistics import fmean
from typing import Any

from benchmarks.common import recorded
from benchmarks.formatting import command, gap, markdown, points
from ndf.report import tables
from ndf.report.tables import Table, duration

PAPERS_ACCURACY = (79.85, 86.53, 86.60, 89.18, 89.02)  # in the order of the pipeline's samplers
CONTROL = "Random, without replacement"


def sampler_tables(result: dict[str, Any]) -> list[str]:
    parts = []
    for schedule in ("constant", "decayed"):
        runs = {row["sampler"]: row["runs"] for row in result["rows"] if row["schedule"] == schedule}
        figure, meaning = (
            ("late", "mean of the last three evaluations")
            if schedule == "constant"
            else ("final", "at the end")
        )
        rows = [
            [
                sampler,
                f"{fmean(run['train_loss'] for run in own):.3f}",
                points([run[figure] for run in own]),
                tables.NONE
                if sampler == CONTROL
                else points([a[figure] - b[figure] for a, b in zip(own, runs[CONTROL], strict=True)], "+"),
                f"{paper:.2f}" if schedule == "constant" else tables.NONE,
            ]
            for (sampler, own), paper in zip(runs.items(), PAPERS_ACCURACY, strict=True)
        ]
        header = ["sampler", "last training loss", "test accuracy %", "against shuffling", "the paper's"]
        title = f"{result['learner']}, {result['steps']:,} steps, {schedule} rate; accuracy {meaning}"
        parts.append(markdown(Table(title, header, rows)))
    return parts


def sampler() -> list[str]:
    head = f"""\
## The adaptive sampler's table

{command("sampler")} runs `pipelines/adaptive_sampling.py`: CIFAR-10's 43,600 training rows for every sampler,
momentum SGD from 0.1, three seeds and 95% intervals. Evaluations before the last read 2,000 test images.

**The paper's gain of 2.6 points does not appear.** No sampler differs from shuffling by more than its
interval, and the adaptive one's draws match independent uniform draws. At the decayed rate the intervals rule
out a gain of that size; at the constant rate they are too wide to. These runs give the sampler 10 updates,
where the paper's ResNet-18 runs give it 800; that size is [unmeasured](#on-a-gpu).
"""
    plots = "![Policy loss by step](sampler-policy-loss.png) ![Examples by times drawn](sampler-draws.png)\n"
    return [head, *sampler_tables(recorded("sampler")), plots]


def algorithms() -> list[str]:
    clean, noisy = (recorded(f"algorithms-{work}") for work in ("mnist", "mnist-noisy"))

    def cells(result: dict[str, Any], place: int) -> list[str]:
        row, search = result["rows"][place + 1], result["stage_one"][place]
        lead = "keeps everything" if row["keeps_everything"] else gap(row)
        trial = 100 * (search["dev_accuracy"] - search["uniform_dev_accuracy"])
        return [f"{duration(search['seconds'])}, {trial:+.2f}", f"{100 * row['accuracy']:.2f}", lead]

    rows = [
        [
            search["policy"].partition("timed-")[2],
            str(search["episodes"]),
            *cells(clean, place),
            *cells(noisy, place),
        ]
        for place, search in enumerate(clean["stage_one"])
    ]
    uniform = [
        [tables.NONE, f"{100 * result['rows'][0]['accuracy']:.2f}", tables.NONE] for result in (clean, noisy)
    ]
    header = [
        "algorithm",
        "episodes",
        "clean: stage one",
        "accuracy %",
        "against uniform",
        "30% wrong: stage one",
        "accuracy %",
        "against uniform",
    ]
    head = f"""\
## The five algorithms

{command("algorithms")}. Each learns a filter from a blank start, with the remembered signal and one seed,
in as many episodes as it gets through in the same time on two cores; a stage-one cell has its whole time, and
its best candidate's lead over uniform in the final trial, in points. Stage two follows the strict protocol.
`es` is ahead on both, and is the default.
"""
    title = "MNIST, mlp, 2 epochs, 5 seeds, 95% intervals"
    return [head, markdown(Table(title, header, [["uniform", tables.NONE, *uniform[0], *uniform[1]], *rows]))]


def sections() -> list[str]:
    return [*sampler(), *algorithms()]
