"""Finding the lengths of a Trainer's examples."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.compute as pc

from ndf.errors import NdfError
from ndf.loader.batches import is_stream


def lengths_of(dataset: Any, inputs: str, column: str, required: bool) -> Any:
    """Take them from `column`, or count the `inputs`. A lazy data set is read only if they are `required`."""
    length = partial(_length, inputs, column)
    if is_stream(dataset):
        return length
    if isinstance(dataset, datasets.Dataset):
        stored = _stored_lengths(dataset, inputs, column)
        if stored is not None:
            return stored
    if not (required or isinstance(dataset, list)):
        return None
    lengths = [length(dataset[row]) for row in range(len(dataset))]
    if required and not any(lengths):
        raise NdfError(f"group_by_length needs examples that have {inputs!r} or {column!r}")
    return lengths


def _length(inputs: str, column: str, example: Any) -> float:
    if not isinstance(example, Mapping):
        return 0
    given = example.get(column)
    return given if isinstance(given, int) else len(example.get(inputs, ()))


def _stored_lengths(dataset: datasets.Dataset, inputs: str, column: str) -> Any:
    """Read them from the Arrow table, without loading any example."""
    table = dataset.data
    kinds = dict(zip(table.schema.names, table.schema.types, strict=True))
    if pa.types.is_integer(kinds.get(column, pa.null())):
        lengths = table.column(column)
    elif isinstance(kinds.get(inputs), pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        lengths = pc.list_value_length(table.column(inputs))
    else:
        return None
    if dataset._indices is not None:  # The table knows nothing of a shuffle, a filter or a split.
        lengths = lengths.take(dataset._indices.column(0))
    return lengths.fill_null(0).to_numpy()
