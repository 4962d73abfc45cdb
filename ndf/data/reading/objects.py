"""Reading inputs that are already in memory: texts, arrays, images, records or a data frame."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image
from torch import Tensor

from ndf.data.encoding.encoders import Encoder
from ndf.data.encoding.images import ImageEncoder
from ndf.data.encoding.table import TableEncoder
from ndf.data.reading.formats import arrow_column, from_arrow, pixel_stack
from ndf.data.reading.rows import Column, Rows, listed
from ndf.errors import NdfError

WHERE = "the data"
IMAGES = (Image.Image, bytes, Path, str)


def read_objects(given: Any, encoder: Encoder) -> Rows:
    """Named columns are matched by name, and unnamed ones by their order in training."""
    named = _named_columns(given := _plain(given), encoder)
    if named is None and isinstance(encoder, ImageEncoder):
        named = {"image": given}
    elif named is None:
        named = _by_position(_unnamed_columns(given, encoder), encoder)
    images = {}
    if isinstance(encoder, ImageEncoder):
        name = next((n for n in (encoder.layout.inputs if encoder.layout else ()) if n in named), "image")
        if name not in named:
            raise NdfError(f"{WHERE} has no column {name!r}; it has {listed(named)}")
        images[name] = _images(named.pop(name), encoder)
    columns = {name: arrow_column(values) for name, values in named.items()}
    if len(sizes := {len(column) for column in (columns | images).values()}) > 1:
        raise NdfError(f"the columns of {WHERE} differ in length: {listed(sorted(sizes))}")
    if not (size := max(sizes, default=0)):
        raise NdfError(f"{WHERE} has no rows")
    rows = Rows(where=WHERE, columns={}, names=np.arange(size))
    rows = from_arrow(pa.table(columns), WHERE, Path()) if columns else rows
    # A separator makes a text's columns match by name, so that another column is never read in their place.
    return replace(rows, columns={**rows.columns, **images}, separator=",")


def _plain(value: Any) -> Any:
    """Turn a tensor or a column of another library into an array, and any other iterable into a list."""
    if isinstance(value, Tensor):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    if isinstance(value, (np.ndarray, Mapping, *IMAGES)) or hasattr(value, "columns"):
        return value
    if hasattr(value, "index") and hasattr(value, "to_dict") and _is_record(value):
        return value.to_dict()
    if hasattr(value, "to_pylist"):
        return value.to_pylist()
    return list(map(_plain, value)) if isinstance(value, Iterable) else value


def _is_record(series: Any) -> bool:
    """Tell a data frame's row, whose name is its number and whose index names the columns, from a column."""
    return not isinstance(series.name, str | None) and all(isinstance(key, str) for key in series.index)


def _named_columns(given: Any, encoder: Encoder) -> dict[str, Any] | None:
    if isinstance(given, Mapping):
        columns = {name: _plain(values) for name, values in given.items()}
        if not all(isinstance(values, list | np.ndarray) for values in columns.values()):
            columns = {name: [value] for name, value in columns.items()}  # This is one record.
    elif hasattr(given, "columns"):
        names = list(getattr(given, "column_names", given.columns))
        if len(set(names)) < len(names):
            raise NdfError(f"{WHERE} has two columns of one name: {listed(names)}")
        columns = {name: given[name] for name in names}
    elif isinstance(given, list) and given and all(isinstance(record, Mapping) for record in given):
        columns = {
            name: [record.get(name) for record in given] for name in {key: 0 for r in given for key in r}
        }
    else:
        return None
    if columns and list(columns) == list(
        range(len(columns))
    ):  # pandas numbers the columns that have no name.
        return _by_position(list(columns.values()), encoder)
    return {str(name): values for name, values in columns.items()}


def _unnamed_columns(given: Any, encoder: Encoder) -> list[Any]:
    if encoder.kind == "text" and isinstance(given, str):
        return [[given]]
    if isinstance(given, np.ndarray) and given.ndim in (1, 2) and given.dtype.kind in "biuf":
        if encoder.kind == "table":
            return list(
                np.atleast_2d(given).T if len(_inputs(encoder)) > 1 or given.ndim > 1 else given[None]
            )
    elif isinstance(given, list) or (isinstance(given, np.ndarray) and given.ndim in (1, 2)):
        rows = list(given)
        if not any(isinstance(row, list | np.ndarray) for row in rows):
            # These are the cells of one row of a table, or else the rows of one column.
            is_row = encoder.kind == "table" and len(_inputs(encoder)) > 1
            rows = [rows] if is_row else [[row] for row in rows]
        if not rows or not all(
            isinstance(row, list | np.ndarray) and len(row) == len(rows[0]) for row in rows
        ):
            raise NdfError(f"the rows of {WHERE} differ in length" if rows else f"{WHERE} has no rows")
        allowed = str | None if encoder.kind == "text" else str | None | int | float | np.generic
        odd = [cell for row in rows for cell in row if not isinstance(cell, allowed) and cell == cell]
        if not odd or (encoder.kind == "table" and not isinstance(odd[0], (list, np.ndarray, *IMAGES))):
            return list(map(list, zip(*rows, strict=True)))
        given = odd[0]
    raise NdfError(f"this model reads {encoder.kind}s, but {WHERE} holds {_described(given)}")


def _described(value: Any) -> str:
    is_array = isinstance(value, np.ndarray)
    return f"an array of {value.dtype} of shape {value.shape}" if is_array else type(value).__name__


def _inputs(encoder: Encoder) -> Sequence[str]:
    if isinstance(encoder, TableEncoder):
        return [feature["name"] for feature in encoder.features]
    return encoder.layout.inputs if encoder.layout else [encoder.kind]


def _by_position(columns: list[Any], encoder: Encoder) -> dict[str, Any]:
    inputs = _inputs(encoder)
    for names in (inputs, encoder.layout.columns if encoder.layout else ()):
        if len(names) == len(columns) > 0:
            return dict(zip(names, columns, strict=True))
    raise NdfError(f"this model reads {len(inputs)} values a row ({listed(inputs)}), not {len(columns)}")


def _images(given: Any, encoder: ImageEncoder) -> Column:
    given = _plain(given)
    if isinstance(given, np.ndarray) and given.dtype != object:
        one = given.ndim == 2 or (given.ndim == 3 and _has_channels(given, encoder))
        return pixel_stack(given[None] if one else given, WHERE)
    images = []
    for image in given if isinstance(given, list | np.ndarray) else [given]:
        if isinstance(image, np.ndarray) and image.ndim in (2, 3):
            image = encoder.eight_bit_stack(pixel_stack(image[None], WHERE))[0]
        elif not isinstance(image, IMAGES):
            raise NdfError(f"this model reads images, but {WHERE} holds {_described(image)}")
        images.append(Path(image) if isinstance(image, str) else image)
    return np.fromiter(images, object, len(images))


def _has_channels(array: np.ndarray, encoder: ImageEncoder) -> bool:
    """Tell one image with channels from a stack of grey ones."""
    if array.shape[1:] == (encoder.height, encoder.width) and encoder.channels == 1:
        return False
    return array.shape[-1] in (1, 3, 4) or array.shape[0] == encoder.channels
