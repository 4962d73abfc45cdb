"""The results page's GPU section, from whichever parts have been measured."""

from typing import Any

from benchmarks.formatting import command, markdown, spread, throughput_row
from benchmarks.page_costs import cohort_table
from benchmarks.page_methods import sampler_tables
from ndf.report.tables import Table, comparison_tables


def sections(result: dict[str, Any]) -> list[str]:
    def parts(prefix: str) -> list[Any]:
        return [part for name, part in result.items() if name.startswith(prefix)]

    if not result:
        return [f"## On a GPU\n\nUnmeasured: {command('gpu')} has not been run on one.\n"]
    tables = [
        Table(
            "Examples a second, eager or compiled, whichever is faster",
            ["learner", "ndf", "stock", "ratio"],
            [*map(throughput_row, parts("throughput"))],
        ),
        Table(
            "Whole runs under `general`, against uniform",
            ["learner", "added time"],
            [[row["learner"], spread(row["shares"], ".1%")] for row in parts("overhead")],
        ),
        cohort_table(parts("episodes")),
        *(table for comparison in parts("resnet") for table in comparison_tables(comparison)),
    ]
    samplers = [text for table in parts("sampler") for text in sampler_tables(table)]
    return [
        f"## On a GPU\n\n{command('gpu')}.\n",
        *(markdown(table) for table in tables if table.rows),
        *samplers,
    ]
