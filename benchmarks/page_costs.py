"""The results page's sections on the cost of ordering, of size, and of batched episodes."""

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
        "The same for an ordering with its feature bank and history",
        ["learner", "examples", "added to a step"],
        [
            [row["learner"], f"{row['examples']:,}", spread(row["shares"], ".1%")]
            for row in result["ordering_share"]
        ],
    )
    step = Table(
        "That ordering's time for a step of 128, the bank included, on one thread; median and range of three",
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
        "### Size\n\nA step does the same work at any size, but takes somewhat longer on more data, whose state "
        "is read at random and fits no cache.\n",
        markdown(step),
        markdown(size),
        "### Episodes together\n",
        markdown(cohort_table(result["cohorts"])),
    ]
