"""Reading one data file as rows, in the format that its extension names."""

import csv
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ndf.data.reading import cells
from ndf.data.reading.delimited import read_delimited, read_text
from ndf.data.reading.folders import is_image
from ndf.data.reading.mapped import BATCH, has_images, is_image_type, mapped
from ndf.data.reading.memory import COPIES, TEXT_COPIES, require_room
from ndf.data.reading.rows import Column, Layout, Rows, listed
from ndf.errors import NdfError, first_line

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".pq", ".npz")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
UNREAD = (".zip", ".tar", ".npy", ".pkl", ".pt", ".h5", ".arrow", ".feather")
SPLIT_WORDS = {
    "train": "train|training",
    "test": "test|testing|eval|evaluation",
    "validation": "val|valid|validation|dev",
}


def suffix(path: Path) -> str:
    return Path(re.sub(r"\.(gz|bz2|zst)$", "", path.name.lower())).suffix


def split_of(name: str) -> tuple[str | None, str]:
    """Return the split that a file or an array is named for, and the rest of its name."""
    for split, words in SPLIT_WORDS.items():
        rest, found = re.subn(rf"(?<![a-z])({words})(?![a-z])", "", name, count=1, flags=re.IGNORECASE)
        if found:
            return split, rest.strip("_- ") or name
    return None, name


def read_files(paths: Sequence[Path], split: str, layout: Layout) -> Rows:
    """Read the files of one split, and join them end to end."""
    copies = COPIES if suffix(paths[0]) in (".npz", ".parquet", ".pq") else TEXT_COPIES
    require_room(listed(paths, 3), sum(map(_size, paths)), copies)
    parts = [read_file(path, split, layout) for path in paths]
    first = parts[0]
    if len(parts) == 1:
        return first
    columns = {}
    for name, column in first.columns.items():
        pieces = [part.columns[part.need(name)] for part in parts]
        if isinstance(column, np.ndarray):
            columns[name] = np.concatenate(pieces)
        else:
            alike = len({piece.type for piece in pieces}) == 1
            columns[name] = pa.concat_arrays(pieces if alike else list(map(cells.strings, pieces)))
    names = np.arange(sum(map(len, parts)))
    if first.unit == "line":
        names = np.array([f"{Path(part.where).name}:{line}" for part in parts for line in part.names], object)
    where = f"the {split} files of {paths[0].parent}"
    notes = (*first.notes, f"Joined {listed((path.name for path in paths), 4)}.")
    return replace(first, where=where, columns=columns, names=names, unit="row", notes=notes)


def _size(path: Path) -> int:
    """Return the unpacked size, if the file gives it. A damaged file is reported when it is read."""
    with suppress(OSError, pa.ArrowException, zipfile.BadZipFile):
        if suffix(path) == ".npz":
            with zipfile.ZipFile(path) as archive:
                return sum(entry.file_size for entry in archive.infolist())
        if suffix(path) in (".parquet", ".pq"):
            if has_images(pq.read_schema(path)):  # They stay on disk.
                return 0
            about = pq.read_metadata(path)
            stored = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
            return max(stored, 4 * about.num_rows * about.num_columns)
    return path.stat().st_size


def read_file(path: Path, split: str, layout: Layout) -> Rows:
    kind = suffix(path)
    if kind in UNREAD or is_image(path.name):
        raise NdfError(f"{path}: {kind} is not a data file; give CSV, JSON, xlsx, parquet, npz or a folder")
    try:
        if not path.stat().st_size:
            raise NdfError(f"{path} is empty")
        if kind == ".npz":
            return _read_npz(path, split)
        if kind in (".parquet", ".pq"):
            rows = from_arrow(_read_parquet(path), str(path), path.parent)
        elif kind in (".jsonl", ".ndjson", ".json"):
            rows = _read_json(read_text(path, layout.encoding), path)
        elif kind in WORKBOOKS:
            rows = _read_workbook(path, layout)
        else:
            rows = read_delimited(read_text(path, layout.encoding), path, layout)
    except NdfError:
        raise
    except (OSError, ValueError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error) as error:
        raise NdfError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or first_line(error)}"
        ) from None
    return replace(rows, columns={name: _linked(c, path.parent) for name, c in rows.columns.items()})


def _read_parquet(path: Path) -> Any:
    if not has_images(schema := pq.read_schema(path)):
        return pq.ParquetFile(path).read()
    return mapped(pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False).iter_batches(BATCH), schema)


def _linked(column: Column, folder: Path) -> Column:
    """Turn a column that names image files, relative to the table, into those images."""
    if isinstance(column, np.ndarray) or not cells.is_string(column):
        return column
    if any(is_image(name) and (folder / name).is_file() for name in cells.strings(column[:5]).to_pylist()):
        return np.array([folder / name for name in cells.strings(column).to_pylist()], object)
    return column


def from_arrow(table: Any, where: str, folder: Path) -> Rows:
    """Keep the class names and images that `datasets` describes, and spread lists of numbers to columns."""
    if not table.num_rows:
        raise NdfError(f"{where} has no rows")
    described = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    columns: dict[str, Column] = {}
    classes = {}
    pending = list(zip(table.column_names, table.columns, strict=True))
    while pending:
        name, column = pending.pop(0)
        type_ = column.type
        if is_image_type(type_):
            columns[name] = np.fromiter(_images(column, folder), object, len(column))
        elif pa.types.is_struct(type_):
            pending[:0] = zip((f"{name}.{field.name}" for field in type_), column.flatten(), strict=True)
        elif pa.types.is_decimal(type_):
            columns[name] = column.cast(pa.float64()).combine_chunks()
        elif pa.types.is_nested(type_):
            columns |= _spread(name, column.combine_chunks())
        elif pa.types.is_primitive(type_) and not pa.types.is_boolean(type_) and type_ != pa.null():
            columns[name] = column.combine_chunks()
            if isinstance(feature := features.get(name), dict) and feature.get("_type") == "ClassLabel":
                classes[name] = feature["names"]
        elif pa.types.is_boolean(type_):
            columns[name] = pc.utf8_capitalize(column.cast(pa.large_string())).combine_chunks()
        else:
            columns[name] = column.cast(pa.large_string()).combine_chunks()
    return Rows(where=where, columns=columns, names=np.arange(table.num_rows), classes=classes)


def _images(column: Column, folder: Path) -> Iterator[Any]:
    """Give each image's bytes without copying them, or else its path, or else None."""
    paths = [None] * len(column)
    if pa.types.is_struct(column.type):
        column, paths = pc.struct_field(column, "bytes"), pc.struct_field(column, "path").to_pylist()
    for content, path in zip(column, paths, strict=True):
        stored = content.as_buffer() if content.is_valid else None
        yield stored if stored is not None and (stored.size or not path) else path and folder / path


def arrow_column(values: Any) -> Column:
    """NaN is missing, and values of several types become text."""
    values = list(values) if isinstance(values, np.ndarray) and values.ndim > 1 else values
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(["" if value is None else str(value) for value in values])


def _spread(name: str, lists: Column) -> dict[str, Column]:
    inner = getattr(lists.type, "value_type", pa.null())
    numeric = pa.types.is_integer(inner) or pa.types.is_floating(inner)
    if numeric and not lists.null_count and len(pc.list_value_length(lists).unique()) == 1:
        return _vector(name, lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), -1))
    return {name: lists}


def _vector(name: str, matrix: np.ndarray) -> dict[str, Column]:
    if matrix.shape[1] == 1:
        return {name: pa.array(matrix[:, 0])}
    return {f"{name}[{place}]": pa.array(values) for place, values in enumerate(matrix.T)}


def _read_workbook(path: Path, layout: Layout) -> Rows:
    """Read the largest sheet as CSV, so that its title and header are found in the same way."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    except CalamineError as error:
        raise NdfError(f"cannot read {path}: {first_line(error)}") from None
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    text = io.StringIO()
    text.write("\n" * (sheet.start or (0, 0))[0])  # Line numbers must be the sheet's row numbers.
    csv.writer(text, lineterminator="\n").writerows(map(_cell_text, row) for row in sheet.to_python())
    rows = read_delimited(text.getvalue(), path, layout, ",")
    notes = [f"Read {sheet.name!r}, the largest sheet of {path.name}."] if len(sheets) > 1 else []
    return replace(rows, notes=(*notes, *rows.notes))


def _cell_text(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else " ".join(str(value).splitlines())


def _read_json(text: str, path: Path) -> Rows:
    """Read an array or JSON Lines. Arrow's reader is not used, since it refuses NaN and mixed types."""
    is_array = bool(re.match(r"\s*\[", text))
    records, lines = [], []
    for number, part in enumerate([text] if is_array else text.split("\n"), 1):
        if part.strip():
            try:
                records.append(json.loads(part))
            except json.JSONDecodeError as error:
                raise NdfError(f"{path}, line {number + error.lineno - 1} is not JSON: {error.msg}") from None
            lines.append(number)
    records = records[0] if is_array else records
    if not all(isinstance(record, dict) for record in records):
        raise NdfError(f"{path} needs one JSON object for each example")
    keys = dict.fromkeys(key for record in records for key in record)
    columns = {key: arrow_column([record.get(key) for record in records]) for key in keys}
    rows = from_arrow(pa.table(columns), str(path), path.parent)
    return rows if is_array else replace(rows, names=np.array(lines), unit="line")


def npz_splits(path: Path) -> set[str | None]:
    if suffix(path) != ".npz" or not zipfile.is_zipfile(path):
        return set()
    with zipfile.ZipFile(path) as archive:
        return {split_of(name)[0] for name in archive.namelist()}


def _read_npz(path: Path, split: str) -> Rows:
    if not (splits := npz_splits(path)):
        raise NdfError(f"{path} is not an npz archive of arrays; write it with numpy.savez")
    wanted = split if split in splits else "test" if splits == {"test"} else None
    arrays = {}
    with np.load(path, allow_pickle=False) as archive:
        for key in archive.files:
            if (named := split_of(key))[0] == wanted:
                try:
                    arrays[named[1]] = np.atleast_1d(archive[key])
                except ValueError as error:
                    hint = "; save it as numbers or str, not objects" * ("pickle" in str(error))
                    raise NdfError(f"{path}: cannot read {key!r}: {first_line(error)}{hint}") from None
    size = len(max(arrays.values(), key=lambda array: array.nbytes, default=()))
    if not size:
        raise NdfError(f"{path} has no {split} rows")
    columns: dict[str, Column] = {}
    for name, array in arrays.items():
        if len(array) == size and array.ndim > 2:
            columns[name] = pixel_stack(array, f"{path}: {name!r}")
        elif len(array) == size:
            array = array.astype(str) if array.dtype.kind in "Sb" and array.ndim == 1 else array
            columns |= _vector(name, (array * 1 if array.dtype == bool else array).reshape(size, -1))
    other = [f"{name} ({len(array):,} rows)" for name, array in arrays.items() if len(array) != size]
    if other and len({name.partition("[")[0] for name in columns}) == 1 and wanted != "test":
        raise NdfError(f"{path}: the arrays differ in length: {listed(other)} beside {size:,} rows")
    notes = (f"Left out {listed(other)}: the other arrays have {size:,}.",) * bool(other)
    return Rows(where=str(path), columns=columns, names=np.arange(size), notes=notes)


def pixel_stack(array: np.ndarray, where: str) -> np.ndarray:
    """Return images of shape [n, height, width] or [n, height, width, 3 or 4]."""
    if array.ndim == 4 and array.shape[3] not in (1, 3, 4):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim < 3 or array.shape[3:] not in ((), (1,), (3,), (4,)) or array.dtype.kind not in "buif":
        raise NdfError(f"{where} is not a stack of images with 1, 3 or 4 channels")
    return array[..., 0] if array.shape[3:] == (1,) else array
