"""The results page's sections on the cost of selection, of size, and of batched episodes."""

from typing import Any

from benchmarks.common import recorded
from benchmarks.formatting import command, markdown, spread
from ndf.report.tables import Table


def cohort_table(measured: list[dict[str, Any]]) -> Table:
    rows = [
        [
            row["data"],
            f"{row['learner']} on {row['subset']:,}",
            f"{row['alone']:.2f}",
            f"{row['together']:.2f}",
            f"{row['together'] / row['alone']:.2f}×",
        ]
        for row in measured
    ]
    header = ["data", "proxy and subset", "one at a time", "together", "ratio"]
    return Table("Two-epoch episodes a second in one process, one round", header, rows)


def sections() -> list[str]:
    result = recorded("costs")
    share = Table(
        "Time inside the selector, as a share of the rest of a four-epoch run; median and range of three",
        ["learner", "examples", "a filter", "`general`", "`general` with a feature bank and history"],
        [
            [row["filter"]["learner"], f"{row['filter']['examples']:,}"]
            + [spread(row[name]["shares"], ".1%") for name in ("filter", "general", "history")]
            for row in result["shares"]
        ],
    )
    step = Table(
        "The last ordering's time for a step of 128, the bank included, on one thread",
        ["examples", "µs"],
        [[f"{row['examples']:,}", spread(row["microseconds"], ".0f")] for row in result["ordering_step"]],
    )
    size = Table(
        "`ndf.select` over two epochs of a data set that is free to read, in batches of 1,024, one run each",
        ["policy", "examples", "µs a step in the second epoch", "peak bytes an example"],
        [
            [row["policy"], f"{row['examples']:,}", f"{row['microseconds']:.0f}", f"{row['bytes']:.0f}"]
            for row in result["size"]
        ],
    )
    return [
        f"{command('costs')} gives the next four tables.\n",
        markdown(share),
        "That leaves out any slowing of the step itself, as through a colder cache; the times in the tables "
        "above include it.\n",
        "### Size\n\nA step does the same work at any size, but takes somewhat longer on more data, whose "
        "state is read at random and fits no cache.\n",
        markdown(step),
        markdown(size),
        "### Episodes together\n",
        markdown(cohort_table(result["cohorts"])),
    ]
