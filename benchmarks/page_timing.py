"""The results page's section on the time of commands, files and integrations."""

from benchmarks.common import recorded
from benchmarks.formatting import command, markdown
from ndf.report.tables import NONE, Table, duration


def sections() -> list[str]:
    result = recorded("timing")
    commands = Table(
        "Whole commands with their defaults, on both cores, with the data cached",
        ["`ndf`", "time", "of which training", "test accuracy %"],
        [
            [f"`{row['command']}`", duration(row["seconds"])]
            + (
                [duration(row["train_seconds"]), f"{100 * row['test_accuracy']:.2f}"]
                if "test_accuracy" in row
                else [NONE, NONE]
            )
            for row in result["commands"]
        ],
    )
    files = Table(
        "Seconds, without start-up. A row has 20 numbers or 30 words, and an image is a 96×64 JPEG",
        ["input", "examples", "first load", "cached load", "run folder and report", "`predict`"],
        [
            [row["kind"], f"{row['examples']:,}"]
            + [f"{row[name]:.2f}" for name in ("first", "cached", "folder", "predict")]
            for row in result["files"]
        ],
    )
    loops = Table(
        "Microseconds for a step of 64 over two epochs, with a model that costs almost nothing",
        ["loop", "examples", "stock", "under `general`"],
        [
            [row["loop"], f"{row['examples']:,}", *(f"{1e6 * row[name]:.0f}" for name in ("stock", "ours"))]
            for row in result["loops"]
        ],
    )
    head = f"## Commands, files and integrations\n\n{command('timing')}; one run of each.\n"
    return [head, *map(markdown, (commands, files, loops))]
