"""The table of training examples, most suspect label first."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ndf import files
from ndf.data.dataset import Data
from ndf.labels.suspects import SUSPECT, Suspects
from ndf.selectors.screened import Screen

DROPPED, RELABELLED, TRUSTED = "dropped", "relabelled", "yes"


def relabelled(data: Data, screen: Screen | None) -> Tensor:
    """Mark the examples that trained with another label than they were given."""
    if screen is None or screen.labels is None:
        return torch.zeros(len(data.train), dtype=torch.bool)
    return screen.keep.cpu() & (screen.labels.cpu() != data.train.labels)


def likelier_labels(data: Data, suspects: Suspects, screen: Screen | None) -> Tensor:
    """Give another class for each example whose label is suspect or was replaced, and −1 for the rest."""
    others = suspects.runners_up.long().where(suspects.scores > SUSPECT, -1)
    if screen is None or screen.labels is None:
        return others
    return screen.labels.cpu().where(relabelled(data, screen), others)


def examples_csv(data: Data, suspects: Suspects, screen: Screen | None, trusted: Tensor) -> str:
    """Write it with Arrow, since there may be millions of rows."""
    import pyarrow as pa
    from pyarrow import csv

    order = suspects.order()

    def column(values: Sequence[str | int], places: Tensor) -> pa.Array:
        """A negative place is left blank."""
        # A file's rows have numbers, and the trusted rows that are added after them have names.
        cells = [files.inert(str(value)) for value in values] if isinstance(values[-1], str) else values
        return pa.array(cells).take(pa.array(places[order].numpy(), mask=(places[order] < 0).numpy()))

    table = {
        "example": column(data.names(), torch.arange(len(order))),
        "label": column(data.classes, data.train.labels),
        "times_trained": suspects.times[order].numpy(),
        "suspicion": pa.array(suspects.scores[order].double().round(decimals=6).numpy(), from_pandas=True),
        "likelier_label": column(data.classes, likelier_labels(data, suspects, screen)),
    }
    if screen:
        actions = torch.where(screen.keep.cpu(), 2 * relabelled(data, screen) - 1, 0)
        table["screening"] = column((DROPPED, RELABELLED), actions)
    if trusted.any():
        table["trusted"] = column((TRUSTED,), trusted.long() - 1)
    csv.write_csv(pa.table(table), text := pa.BufferOutputStream())
    return text.getvalue().to_pybytes().decode()
