"""The table of training examples, most suspect label first."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ndf import files
from ndf.data.dataset import Data
from ndf.labels.suspects import Suspects


def examples_csv(data: Data, suspects: Suspects) -> str:
    """Write it with Arrow, since there may be millions of rows."""
    import pyarrow as pa
    from pyarrow import csv

    def column(values: Sequence[str | int], rows: Tensor, blank: Tensor | None = None) -> pa.Array:
        cells = [*map(files.inert, values)] if isinstance(values[0], str) else values
        return pa.array(cells).take(pa.array(rows.numpy(), mask=None if blank is None else blank.numpy()))

    order = suspects.order()
    scores = suspects.scores[order]
    table = {
        "example": column(data.names(), order),
        "label": column(data.classes, data.train.labels[order]),
        "times_trained": suspects.times[order].numpy(),
        "suspicion": pa.array(torch.round(scores.double(), decimals=5).numpy(), from_pandas=True),
        "likelier_label": column(data.classes, suspects.runners_up[order], blank=~(scores > 0.5)),
    }
    csv.write_csv(pa.table(table), text := pa.BufferOutputStream())
    return text.getvalue().to_pybytes().decode()
