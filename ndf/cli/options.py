"""Options that several commands share. Their names are the Python API's keywords."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import ndf

if TYPE_CHECKING:
    from ndf.data.dataset import Data

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def choice(flag: str, *values: str, help: str) -> Decorator:
    """The first value is the default."""
    kind = click.Choice(values, case_sensitive=False)
    return click.option(flag, type=kind, default=values[0], show_default=True, help=help)


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
device = choice("--device", "auto", "cpu", "cuda", "mps", help="Where to run.")
seed = click.option("--seed", type=int, default=0, show_default=True, help="Equal seeds give equal runs.")
workers = click.option("--workers", type=int, help="Processes to use.  [default: one a core]")
overwrite = click.option("--overwrite", is_flag=True, help="Replace an existing --out.")
resume = click.option("--resume", is_flag=True, help="Continue what was interrupted at --out, if anything.")
tensorboard = click.option(
    "--tensorboard", "log_to_tensorboard", is_flag=True, help="Also log to TensorBoard."
)
recipe = choice("--recipe", "tuned", "paper", help="Our tuned, decayed recipe, or the paper's.")
training = together(
    click.argument("data", default="digits"),
    click.option(
        "--learner",
        help="mlp, convnet, resnet32, resnet18, lstm or lstm-large.  [default: by the data and the device]",
    ),
    click.option("--epochs", type=float, help="A budget of E × N trained examples; may be fractional."),
    click.option("--lr", type=float, help="Peak learning rate."),
    click.option("--batch-size", type=int, help="Examples in a step."),
    click.option(
        "--label-noise", type=float, default=0.0, help="Make this share of the training labels wrong."
    ),
    click.option("--labels", metavar="FILE:COLUMN", help="Take the training labels from a CSV file."),
    seed,
    device,
)


def load(options: dict[str, Any]) -> "Data":
    """Takes the data's options out of `options`."""
    return ndf.load_data(
        options.pop("data"), label_noise=options.pop("label_noise"), labels=options.pop("labels")
    )
