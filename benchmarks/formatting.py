"""Pieces of the results page that its sections share."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from benchmarks.common import recorded
from ndf.report import tables
from ndf.report.tables import Table
from ndf.stats import mean_and_margin


def markdown(table: Table) -> str:
    lines = [table.header, ["---"] * len(table.header), *table.rows]
    return "\n".join([f"{table.title}:", "", *(f"| {' | '.join(line)} |" for line in lines), ""])


def command(arguments: str) -> str:
    return f"`python -m benchmarks.{arguments}`"


def spread(values: list[float], form: str) -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def standings(name: str, title: str, note: str = "") -> list[str]:
    result = recorded(name)
    grid = f" Learning rates tried: {', '.join(map('{:g}'.format, result['lr_grid']))}." if not note else ""
    seeds = f"Seeds 0 to {last}." if (last := result["seeds"][-1]) else "Seed 0."
    head = f"### {title}\n\n{command(f'standings {name}')}. {seeds}{grid}{note}\n"
    return [head, *map(markdown, tables.comparison_tables(result))]


def points(values: Sequence[float], sign: str = "") -> str:
    """A mean in per cent, with its 95% interval."""
    mean, margin = mean_and_margin(values)
    return f"{100 * mean:{sign}.2f}" + f" ± {100 * margin:.2f}" * (len(values) > 1)


def gap(row: dict[str, Any]) -> str:
    return f"{100 * row['gap']:+.2f} ± {100 * row['gap_margin']:.2f}"


def baseline_cells(result: dict[str, Any]) -> list[str]:
    """A comparison's data, its run, and uniform's accuracy."""
    run = "{learner}, {epochs:g} epochs".format(**result["settings"]) + f", {len(result['seeds'])} seeds"
    return [result["work"], run, f"{100 * result['rows'][0]['accuracy']:.2f}"]


def throughput_row(row: dict[str, Any]) -> list[str]:
    rates = row["examples_per_second"]
    ours, stock = (
        max((rates[name] for name in rates if name.startswith(whose)), key=median)
        for whose in ("ours", "stock")
    )
    ratios = [mine / theirs for mine, theirs in zip(ours, stock, strict=True)]
    return [row["learner"], f"{median(ours):,.0f}", f"{median(stock):,.0f}", spread(ratios, ".2f")]
