"""CSV, TSV and their kin, as people save them. Every cell stays a string; rows are named by their line."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ndf.data.reading import cells
from ndf.data.reading.headers import Head, first_row, has_header, repeats_of, starts_with_names, usual_width
from ndf.data.reading.rows import Column, Layout, Rows, counted, plain
from ndf.errors import NdfError

SEPARATORS = "\t;,|"  # a tie goes to the first: decimal commas split a semicolon file evenly too
HEAD = 200  # lines that the separator and the title are judged by
BLOCK = 1 << 24
QUOTED = r'"(?:[^"]++|"")*+"'


def read_text(path: Path) -> str:
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig") as file:
            text = file.read()
    except OSError as error:
        raise NdfError(f"cannot read {path}: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise NdfError(f"{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, CSV UTF-8)") from None
    if "\0" in text:
        raise NdfError(f"{path} is not UTF-8 text: it has zero bytes; save it as UTF-8")
    if not text or text.isspace():
        raise NdfError(f"{path} is empty")
    return text


def read_delimited(path: Path, layout: Layout) -> Rows:
    text = read_text(path)
    known = {plain(name) for name in (layout.label, *layout.inputs) if name and not name.isdecimal()}
    separator, head = _separate(text, path, layout, known)
    if not head or not re.search(f"[^\\s{SEPARATORS}]", text):
        raise NdfError(f"{path} is empty")
    first = first_row(head, known)
    skipped, width = head[first][0], len(head[first][1])
    columns, lines = _parse(text.split("\n", skipped)[-1], path, separator, width, skipped + 1)

    top = [column[0].as_py() for column in columns]
    header = layout.header
    if header is None:
        header = bool(known & set(map(plain, top))) or has_header(top, columns, path)
    if not header and any(sum(map(bool, row)) > 1 for _, row in head[:first]):
        raise NdfError(f"{path}, line {head[0][0] + 1} has {len(head[0][1])} cells; later rows have {width}")
    if header:
        columns, lines = [column[1:] for column in columns], lines[1:]
    if not len(lines):
        raise NdfError(f"{path} has a header but no rows")
    if header and not layout.header and not known & set(map(plain, top)) and starts_with_names(top, columns):
        raise NdfError(
            f"{path}, line {lines[0]} looks like a header too; if the line above is a title, "
            "name the label column with --label, and if not, pass --header"
        )
    names = top if header else [""] * width
    while len(columns) > max(1, len(layout.columns)) and not names[-1] and not _filled(columns[-1]).any():
        del columns[-1], names[-1]  # left by a separator at the end of each line
    names = [name or f"{'unnamed ' * header}{place}" for place, name in enumerate(names, 1)]
    if not header and layout.columns:
        names = _as_in_training(len(names), layout, path)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise NdfError(f"{path} has more than one column named {twice[0]!r}")

    notes = [f"Skipped {counted(first, 'line')} of title above the table in {path.name}."] * bool(first)
    if header and len(again := repeats_of(top, columns)):
        raise NdfError(f"{path}, line {lines[again[0]]} repeats the header; remove it")
    if not header and not layout.columns:
        notes.append(f"{path.name} has no header, so its columns are numbered from 1.")
    return Rows(
        where=str(path),
        columns=dict(zip(names, columns, strict=True)),
        names=lines,
        unit="line",
        header=header,
        separator=separator,
        notes=tuple(notes),
    )


def _head(lines: list[str], separator: str) -> Head:
    reader, head, before = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], 0
    with suppress(csv.Error):  # a huge cell ends the sample
        for row in reader:
            if "".join(row).strip():
                head.append((before, [cell.strip() for cell in row]))
            before = reader.line_num
    return head


def _separate(text: str, path: Path, layout: Layout, known: set[str]) -> tuple[str, Head]:
    lines = [line.group() for line in islice(re.finditer(r".+\n?|\n", text), HEAD)]
    heads = {separator: _head(lines, separator) for separator in SEPARATORS}
    if layout.separator and 0 <= len(layout.columns) - usual_width(heads[layout.separator])[0] <= 1:
        return layout.separator, heads[layout.separator]

    def fit(separator: str) -> tuple[Any, ...]:
        head = heads[separator]
        width, count = usual_width(head)
        named = max((len(known & set(map(plain, row))) for _, row in head if len(row) == width), default=0)
        usual = separator == ("\t" if ".tsv" in path.name.lower() else ",")
        return named, width > 1, count / max(len(head), 1), width == 1 and usual

    separator = max(SEPARATORS, key=fit)
    return separator, heads[separator]


def _parse(text: str, path: Path, separator: str, width: int, line: int) -> tuple[list[Column], np.ndarray]:
    """The trimmed cells of the rows that are not blank, and the line that each row starts on."""
    text, quoted = _settle_quotes(text, path, separator, line)
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "error" if row.text.replace(separator, "").strip() else "skip"

    names = list(map(str, range(width)))
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(text.encode()),
            arrow_csv.ReadOptions(column_names=names, block_size=BLOCK, use_threads=False),  # numbers rows
            arrow_csv.ParseOptions(
                delimiter=separator,
                quote_char=quoted and '"',
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        if not odd:
            raise
        line += text.count("\n", 0, ("\n" + text + "\n").find(f"\n{odd[-1].text}\n"))
        raise NdfError(
            f"{path}, line {line} has {counted(odd[-1].actual_columns, 'cell')}, but the table has "
            f"{counted(width, 'column')}; quote any cell that holds {separator!r}, and remove notes"
        ) from None
    columns = [column.combine_chunks() for column in table.columns]
    records = np.delete(np.arange(len(table) + len(odd)), [row.number - 1 for row in odd])
    lines = line + records
    if quoted and text.count("\n") > len(table) + len(odd) - (not text.endswith("\n")):
        breaks = sum(pc.count_substring(column, "\n").to_numpy() for column in columns)
        lines += np.cumsum(breaks) - breaks
    columns = [pc.utf8_trim_whitespace(column) for column in columns]
    kept = np.logical_or.reduce([_filled(column) for column in columns])
    return (columns, lines) if kept.all() else ([column.filter(kept) for column in columns], lines[kept])


def _filled(column: Column) -> np.ndarray:
    return pc.binary_length(column).to_numpy() > 0


def _settle_quotes(text: str, path: Path, separator: str, line: int) -> tuple[str, bool]:
    """Whether quote marks enclose cells. Taking a stray one for that would swallow the rows after it."""
    if '"' not in text:
        return text, False
    inside, tidy = f"[^{separator}\\n]", text
    if f'{separator} "' in text or f'" {separator}' in text or '" \n' in text:
        tidy = re.sub(rf"(?<!{inside}) *({QUOTED}) *(?!{inside})", r"\1", text)
    sound = re.match(rf'(?:[^"]++|(?<={inside})"|{QUOTED}(?!{inside}))*+', tidy)
    assert sound
    broken = sound.end() < len(tidy)
    if separator == "\t":  # most TSV is written with no quoting at all
        lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
        tabs = pc.count_substring(lines, "\t").to_numpy()[_filled(pc.utf8_trim_whitespace(lines))]
        left_open = cells.matches(lines, r'(^|\t)"([^"]|"")*$').any()
        if broken or (left_open and tabs.min() == tabs.max() > 0):
            return text, False
    if broken:
        line += tidy.count("\n", 0, sound.end())
        raise NdfError(
            f"{path}, line {line}: a quote mark opens a cell and does not close it; "
            'enclose the whole cell in quote marks, and double those inside it ("")'
        )
    return tidy, True


def _as_in_training(width: int, layout: Layout, path: Path) -> list[str]:
    for names in (list(layout.columns), [name for name in layout.columns if name != layout.label]):
        if len(names) == width:
            return names
    raise NdfError(
        f"{path} has {counted(width, 'column')}; with no header it needs the training file's "
        f"{len(layout.columns)}, or those without the label"
    )
