"""The options that say what the data is. Their names are `ndf.load_data`'s keywords."""

from typing import TYPE_CHECKING, Any

import click

import ndf
from ndf.progress import speaks

if TYPE_CHECKING:
    from ndf.data.dataset import Data

OPTIONS = {
    "test": click.option(
        "--test", metavar="PATH", help="A test file or folder.  [default: DATA's own, or a fifth held out]"
    ),
    "label": click.option(
        "--label", metavar="COLUMN", help="The label column; its number, with no header.  [default: inferred]"
    ),
    "inputs": click.option(
        "--input", "inputs", metavar="A,B,...", multiple=True, help="The input columns.  [default: inferred]"
    ),
    "header": click.option(
        "--header/--no-header", default=None, help="Whether a row names the columns.  [default: inferred]"
    ),
    "decimal": click.option(
        "--decimal",
        type=click.Choice(("point", "comma"), case_sensitive=False),
        help="The decimal mark, where 1,234 could be read both ways.",
    ),
    "encoding": click.option(
        "--encoding", metavar="NAME", help="The encoding of text files, such as cp1252.  [default: utf-8]"
    ),
    "config": click.option("--config", metavar="NAME", help="The config of a Hub data set that has several."),
    "unlabelled": click.option(
        "--unlabelled", metavar="A,B,...", help="The labels that mean a row has none.  [default: inferred]"
    ),
    "label_noise": click.option(
        "--label-noise", type=float, default=0.0, help="Make this share of the training labels wrong."
    ),
    "labels": click.option(
        "--labels", metavar="FILE:COLUMN", help="Take the training labels from a CSV file."
    ),
}


def data(command: Any) -> Any:
    """Adds the DATA argument and its options."""
    for option in reversed(OPTIONS.values()):
        command = option(command)
    return click.argument("data", default="digits")(command)


def reading(command: Any) -> Any:
    """Adds the options that a command needs to read new inputs."""
    return OPTIONS["encoding"](OPTIONS["config"](command))


def load(options: dict[str, Any]) -> "Data":
    """Takes the data's options out of `options`, and prints what was inferred."""

    def say(note: str) -> None:
        if speaks():
            click.echo(note, err=True)

    loaded = ndf.load_data(options.pop("data"), warn=say, **{name: options.pop(name) for name in OPTIONS})
    for note in loaded.notes:
        say(note)
    return loaded
