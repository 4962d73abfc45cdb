"""The pieces of the results page. A table with no rows is empty, and so is a section with no tables."""

from collections.abc import Iterable, Sequence
from statistics import median

from benchmarks.common import Result
from ndf.report.tables import NONE, comparison_tables
from ndf.stats import mean_and_margin

UNRECORDED = "660834b or earlier"  # Results from before then do not name their commit.
BASELINE = ["data", "run", "uniform %"]


def titled(heading: str, introduction: str, blocks: Iterable[str]) -> str:
    body = [block for block in blocks if block]
    return "\n\n".join(filter(None, [heading, introduction, *body])) if body else ""


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], *sources: Result) -> str:
    """Write a table, and under it the commit and the machine of each result that it draws on."""
    if not rows:
        return ""
    lines = "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *rows))
    origins = sorted({f"commit {each.get('commit', UNRECORDED)}, on {each['machine']}" for each in sources})
    return f"{title}:\n\n{lines}\n\nMeasured at {'; and at '.join(origins)}."


def comparison(result: Result) -> list[str]:
    tables = comparison_tables(result)
    return [*(table(each.title, each.header, each.rows, result) for each in tables), unchecked([result])]


def unchecked(comparisons: Iterable[Result]) -> str:
    """Warn of comparisons from before `compare` checked its gains. Those have no log-loss."""
    if all(each["protocol"] == "paper" or "log_loss" in each["rows"][0] for each in comparisons):
        return ""
    return "No gain here is established: none was checked against uniform at the policy's own learning rate."


def command(arguments: str) -> str:
    return f"`python -m benchmarks.{arguments}`"


def spread(values: Sequence[float], form: str) -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def points(values: Sequence[float], sign: str = "") -> str:
    """Give a mean in per cent, with its 95% interval."""
    mean, margin = mean_and_margin(values)
    return f"{100 * mean:{sign}.2f}" + f" ± {100 * margin:.2f}" * (len(values) > 1)


def paired_gap(ours: Sequence[Result], theirs: Sequence[Result], figure: str) -> str:
    if ours is theirs:
        return NONE
    return points([a[figure] - b[figure] for a, b in zip(ours, theirs, strict=True)], "+")


def gap(row: Result | None) -> str:
    """Give a method's points above uniform. A method that was not run, or that diverged, has none."""
    if row is None or "gap" not in row:
        return NONE
    margin = "" if row["gap_margin"] is None else f" ± {100 * row['gap_margin']:.2f}"
    return f"{100 * row['gap']:+.2f}{margin}"


def gaps(result: Result, policies: Iterable[str]) -> list[str]:
    """Give the cells under BASELINE, and then each policy's points above uniform."""
    rows = {row["policy"]: row for row in result["rows"]}
    run = "{learner}, {epochs:g} epochs".format(**result["settings"]) + f", {len(result['seeds'])} seeds"
    uniform = f"{100 * result['rows'][0]['accuracy']:.2f}"
    return [result["work"], run, uniform, *(gap(rows.get(name)) for name in policies)]


def policies_in(comparisons: Iterable[Result]) -> list[str]:
    return list(dict.fromkeys(row["policy"] for each in comparisons for row in each["rows"][1:]))
