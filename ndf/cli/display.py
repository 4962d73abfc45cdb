"""Results on stdout, progress on stderr."""

import json
import shlex
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click
from rich import box, progress
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ndf.cli import data_options
from ndf.progress import Progress, speaks
from ndf.report.tables import NONE, Table

WIDTH = 100  # No table is wider than this many columns.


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
    terminal = Console()
    console = Console(width=min(terminal.width, WIDTH) if terminal.is_terminal else WIDTH)
    for part in parts:
        if isinstance(part, str):
            click.echo(part)
            continue
        click.echo(textwrap.fill(part.title, console.width))
        for drawn in _fitted(part, console.width):
            console.print(drawn)


def next_steps(steps: Mapping[str, str]) -> str:
    """`steps` gives the command that serves each purpose."""
    return "\n".join(f"Next, {purpose}:\n  {command}" for purpose, command in steps.items())


def data_arguments(settings: Mapping[str, Any]) -> str:
    """Write DATA and its options as the user gave them, for a command that they can paste."""
    words = [settings["data"]]
    for name in data_options.OPTIONS:
        if name == "header" and settings[name] is not None:
            words.append("--header" if settings[name] else "--no-header")
        elif name == "inputs":
            words += [word for value in settings[name] for word in ("--input", value)]
        elif settings[name]:
            words += [f"--{name.replace('_', '-')}", str(settings[name])]
    return shlex.join(words)


def _fitted(table: Table, width: int) -> Iterator[RichTable]:
    """A wide table comes in parts that each repeat its first column. Empty columns are left out."""
    lines = [table.header, *table.rows] if table.header else table.rows
    first, *others = zip(*lines, strict=True)
    parts = [[first]]
    for column in (column for column in others if set(column[bool(table.header) :]) != {NONE}):
        if len(parts[-1]) > 1 and sum(max(map(cell_len, each)) + 3 for each in (*parts[-1], column)) >= width:
            parts.append([first])
        parts[-1].append(column)
    for columns in parts:
        drawn = RichTable(box=box.SIMPLE_HEAD, show_header=bool(table.header))
        for column in columns:
            drawn.add_column(Text(column[0]), overflow="fold")
        for line in list(zip(*columns, strict=True))[bool(table.header) :]:
            drawn.add_row(*map(Text, line))
        yield drawn
