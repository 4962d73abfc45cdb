"""Results on stdout, progress on stderr."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from rich import box, progress
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ndf.progress import Progress, speaks
from ndf.report.tables import Table


class Bars(Progress):
    """A bar for each task in a terminal; elsewhere, a line at each tenth."""

    def __init__(self, bars: progress.Progress) -> None:
        self.bars = bars
        self.tasks: dict[str, progress.TaskID] = {}
        self.tenths: dict[str, int] = {}

    def say(self, message: str) -> None:
        self.bars.console.print(Text(message), soft_wrap=True)

    def update(self, task: str, done: float, total: float) -> None:
        if task not in self.tasks:
            self.tasks[task] = self.bars.add_task(task)
        self.bars.update(self.tasks[task], completed=done, total=total)
        tenth = int(10 * done / total)
        if self.bars.disable and tenth != self.tenths.get(task, 0):
            self.tenths[task] = tenth
            self.say(f"{task}: {done:,} of {total:,}")


@contextmanager
def progress_bars() -> Iterator[Progress]:
    console = Console(stderr=True, quiet=not speaks())
    columns = (*progress.Progress.get_default_columns(), progress.TimeElapsedColumn())
    with progress.Progress(
        *columns, console=console, disable=not console.is_terminal, refresh_per_second=2
    ) as bars:
        yield Bars(bars)


def show(as_json: bool, record: Any, *parts: Table | str) -> None:
    """Print `record` for a program, or else `parts` for a person."""
    if not speaks():
        return
    if as_json:
        click.echo(json.dumps(record, allow_nan=False))
        return
    console = Console(width=None if sys.stdout.isatty() else 220)
    for part in parts:
        if isinstance(part, str):
            click.echo(part)
        else:
            click.echo(part.title)
            console.print(_fitted(part, console))


def _fitted(table: Table, console: Console) -> RichTable:
    """A table too wide for the terminal is turned on its side."""
    lines = [table.header, *table.rows] if table.header else table.rows
    if table.header and sum(max(map(len, column)) + 3 for column in zip(*lines, strict=True)) > console.width:
        lines = list(zip(*lines, strict=True))
    drawn = RichTable(box=box.SIMPLE_HEAD, show_header=bool(table.header))
    for heading in lines[0]:
        drawn.add_column(Text(heading), overflow="fold")
    for line in lines[bool(table.header) :]:
        drawn.add_row(*map(Text, line))
    return drawn
