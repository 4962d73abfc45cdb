"""A data set's rows as the user wrote them, and writing such rows back out as CSV or parquet."""

import csv
import io
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_128_hexdigest

from ndf import files
from ndf.data.cache import cached
from ndf.data.dataset import Data
from ndf.data.reading import cells, formats, sources
from ndf.data.reading.delimited import read_text
from ndf.data.reading.rows import Column, Layout, Rows, is_images, silent
from ndf.data.tables.classes import UNLABELLED, training_labels
from ndf.errors import NdfError

SEPARATORS = {".csv": ",", ".tsv": "\t"}
PARQUET = (".parquet", ".pq")


@dataclass(frozen=True)
class Originals:
    """The rows of a training split, unlabelled ones included. Positions count from 0 in `table`."""

    table: Any  # This is a pyarrow table.
    label: str
    names: list[Any]  # Each row's file name, line or row, as in `Data.names`.
    classes: np.ndarray  # Each row's own class number, which is negative if it has no label.
    training: np.ndarray  # Example i of `data.train` is row `training[i]`.
    held_out: np.ndarray  # So it is for `data.load_test()`. This is empty if the test set is another split.


def read_originals(
    name: str | Path, data: Data, *, encoding: str | None = None, config: str | None = None
) -> Originals:
    """`name`, `encoding` and `config` are those that `load_data` was given when it returned `data`."""
    layout = replace(data.encoder.layout or Layout(), encoding=encoding)
    assert layout.label
    rows, table = read_split(sources.find(name, config), "train", layout)
    names = rows.names.tolist()
    places = {name: place for place, name in enumerate(names)}
    training = np.array([places[name] for name in data.names()])
    classes = training_labels(rows, layout.label, layout.unlabelled, silent, chosen=True)[1]
    held_out = np.setdiff1d(np.flatnonzero(classes != UNLABELLED), training)
    return Originals(table, layout.label, names, classes, training, held_out)


def read_split(source: sources.Source, split: str, layout: Layout) -> tuple[Rows, Any]:
    """Return one split twice: as rows to encode, and as a table of the user's own columns.

    An image is given by its file name. Where a source holds only pixels, a column `row` numbers them.
    """
    rows = source.read(split, layout)
    reader: Any = source.splits[split]
    paths = reader.args[0] if getattr(reader, "func", None) is formats.read_files else []
    # Reading these formats as rows flattens their lists and records, so they are read again.
    kind = paths and formats.suffix(paths[0])
    if kind in PARQUET:
        table = join([pq.ParquetFile(path).read() for path in paths])
    elif kind in (".jsonl", ".ndjson", ".json"):
        table = _json_table([read_text(path, layout.encoding) for path in paths])
    elif rows.unit == "file":
        table = pa.table({"file": pa.array(map(_encodable, rows.names))} | _plain_columns(rows))
    else:
        folder = paths[0].parent if paths else Path(rows.where).parent
        own = {
            name: _images(column, folder) if is_images(column) else column
            for name, column in rows.columns.items()
        }
        table = pa.table({name: column for name, column in own.items() if column is not None})
    if any(is_images(column) and not isinstance(column[0], Path) for column in rows.columns.values()):
        table = table.add_column(0, free_name("row", table), pa.array(np.arange(len(table))))
    return rows, table


def _encodable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _plain_columns(rows: Rows) -> dict[str, Column]:
    return {name: column for name, column in rows.columns.items() if not is_images(column)}


def _images(column: np.ndarray, folder: Path) -> Column | None:
    if column.dtype != object:
        return None
    if not all(isinstance(image, Path) for image in column):
        stored = [bytes(image) if isinstance(image, bytes | pa.Buffer) else None for image in column]
        return pa.array(stored, pa.large_binary())
    return pa.array(
        (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix() for path in column
    )


def _json_table(texts: list[str]) -> Any:
    records: list[dict[str, Any]] = []
    for text in texts:
        is_array = text.lstrip().startswith("[")
        records += json.loads(text) if is_array else map(json.loads, filter(str.strip, text.split("\n")))
    columns = {}
    for key in dict.fromkeys(key for record in records for key in record):
        values = [record.get(key) for record in records]
        try:
            columns[key] = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # The values are of several types.
            columns[key] = pa.array(map(_text, values), pa.large_string())
    return pa.table(columns)


def join(tables: list[Any]) -> Any:
    """Put tables end to end. A column that differs in type between them becomes text."""
    types: dict[str, set[Any]] = {}
    for field in (field for table in tables for field in table.schema if field.type != pa.null()):
        types.setdefault(field.name, set()).add(field.type)
    for place, table in enumerate(tables):
        for name in (name for name in table.column_names if len(types.get(name, ())) > 1):
            tables[place] = with_column(tables[place], name, _strings(table[name]))
    return pa.concat_tables(tables, promote_options="default")


def with_column(table: Any, name: str, values: Column) -> Any:
    return table.set_column(table.column_names.index(name), name, values)


def relocated(table: Any, data: str | Path, out: Path) -> Any | None:
    """Make the paths of image files start from the folder of `out`. Return None if the table has none."""
    source = Path(data).expanduser()
    folder = source if source.is_dir() else source.parent
    for name in table.column_names if len(table) else ():
        first = table[name][0].as_py()
        if isinstance(first, str) and os.path.isfile(folder / first):  # noqa: PTH113  (it may be any text)
            paths = [path and os.path.relpath(folder / path, out.parent) for path in table[name].to_pylist()]
            return with_column(table, name, pa.array(paths))
    return None


def free_name(name: str, table: Any) -> str:
    """Return a name for an added column that none of the user's columns has."""
    return free_name(f"ndf_{name}", table) if name in table.column_names else name


def require_writable(path: Path, overwrite: bool, inputs: tuple[Path, ...]) -> None:
    """Call this before the work. `overwrite` replaces only a table that ndf wrote and nobody has edited."""
    if path.suffix.lower() not in (*SEPARATORS, *PARQUET):
        raise NdfError(f"cannot tell the format of {path}; end its name in .csv, .tsv or .parquet")
    files.refuse_inputs([path], inputs)
    if inside := [folder for folder in inputs if folder.is_dir() and path.resolve().is_relative_to(folder)]:
        raise NdfError(f"{path} would become a part of the data in {inside[0]}; choose another --out")
    if path.is_file() and path.stat().st_size and not _written(path, path.read_bytes(), record=False):
        raise NdfError(f"{path} already exists, and is not as ndf wrote it; choose another --out")
    files.refuse_existing(path, overwrite, lambda _: True)


def _written(path: Path, content: bytes, record: bool) -> bool:
    """A table of the user's own columns bears no mark of ndf's, so the cache remembers what was written."""
    key = ["written", str(path.resolve()), xxh3_128_hexdigest(content)]
    return not cached(key, lambda: ({}, {"volatile": not record}))[1]["volatile"]


def write_table(path: Path, table: Any) -> int:
    """Write the format that the name gives. Return how many cells got an apostrophe, to stay text in CSV."""
    marked = 0
    if path.suffix.lower() in PARQUET:
        pq.write_table(table, stream := io.BytesIO())
        content = stream.getvalue()
    else:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=SEPARATORS[path.suffix.lower()], lineterminator="\n")
        table = _without_bytes(table)
        writer.writerow(map(files.inert, table.column_names))
        for batch in table.to_batches(100_000):
            columns = [_inert(_strings(column)) for column in batch.columns]
            writer.writerows(zip(*(values for values, _ in columns), strict=True))
            marked += sum(count for _, count in columns)
        content = text.getvalue().encode()
    files.write(path, content)
    _written(path, content, record=True)
    return marked


def _without_bytes(table: Any) -> Any:
    """CSV cannot hold an image, so it gets the image's file name if there is one."""
    for field in table.schema:
        if pa.types.is_struct(field.type) and {part.name for part in field.type} == {"bytes", "path"}:
            names = pc.struct_field(table[field.name], "path")
            named = names.null_count < len(names)
            table = with_column(table, field.name, names) if named else table.drop_columns(field.name)
        elif pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type):
            table = table.drop_columns(field.name)
    return table


def _text(value: Any) -> str | None:
    is_text = value is None or isinstance(value, str)
    return value if is_text else json.dumps(value, ensure_ascii=False, default=str)


def _strings(column: Column) -> Column:
    if pa.types.is_nested(column.type):
        return pa.array(map(_text, column.to_pylist()), pa.large_string())
    return column.cast(pa.large_string())


def _inert(column: Column) -> tuple[list[str], int]:
    """Keep a spreadsheet from running a cell as a formula. Signed numbers and lone signs are no formulas."""
    column = column.fill_null("")
    values = column.to_pylist()
    signed = np.flatnonzero(cells.matches(column, r"^[\s\pZ]*[=+@-]") & ~cells.matches(column, r"^-+$"))
    risky = signed[~cells.are_numbers(column.take(signed))]
    for row in risky:
        values[row] = files.inert(values[row])
    return values, len(risky)
