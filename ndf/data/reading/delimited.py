"""Reading CSV and its kin as people save them. Cells stay strings, and rows are named by their line."""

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

SEPARATORS = "\t;,|"  # A tie goes to the first, since decimal commas split a semicolon file evenly too.
HEAD = 200  # The separator and the title are judged by this many lines.
BLOCK = 1 << 24
SPACED_NUMBERS = r"-?[\d.]+ {2,}\S|-?\d+\.\d+ -?\d"
QUOTED = r'"(?:[^"]++|"")*+"'


def read_text(path: Path, encoding: str | None) -> str:
    advice = "pass --encoding with the one that it was saved in, such as cp1252 or utf-16"
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding=encoding or "utf-8") as file:
            text = file.read().removeprefix("\ufeff")
    except OSError as error:
        raise NdfError(f"cannot read {path}: {error.strerror or error}") from None
    except LookupError:
        raise NdfError(f"--encoding {encoding} is not a known text encoding; try cp1252 or utf-16") from None
    except UnicodeError:
        raise NdfError(f"{path} is not {encoding or 'UTF-8'} text; {advice}") from None
    if "\0" in text:
        raise NdfError(f"{path} is not {encoding or 'UTF-8'} text, since it has zero bytes; {advice}")
    if not text or text.isspace():
        raise NdfError(f"{path} is empty")
    return text


def read_delimited(text: str, path: Path, layout: Layout, separator: str | None = None) -> Rows:
    known = {plain(name) for name in (layout.label, *layout.inputs) if name and not name.isdecimal()}
    separator = separator or _separator(text, path, layout, known)
    if separator == " ":  # Runs of blanks outside quote marks become single spaces.
        text = re.sub(rf"(?m)({QUOTED})|^ +| +$|( ) +", r"\1\2", text.replace("\t", " "))
    text = _with_full_header(text, separator)
    head = _head(text, separator)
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
    while (
        len(columns) > max(1, len(layout.columns))
        and not names[-1]
        and not cells.is_filled(columns[-1]).any()
    ):
        del columns[-1], names[-1]  # A separator at the end of each line left this column.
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


def _with_full_header(text: str, separator: str) -> str:
    """Mend a header that follows a `#`, as NumPy writes it, or lacks a cell over row names, as R's does."""
    head = _head(text, separator)
    width = usual_width(head)[0]
    place = next((i for i, (_, row) in enumerate(head) if not row[0].startswith("#")), 0)
    if len(head) < place + 2 or width < 2:
        return text
    line, row = head[max(place - 1, 0)]
    *above, rest = text.split("\n", line)
    if separator == " " and place and row[0] == "#" and len(row) == width + 1:
        if cells.are_numbers(pa.array(head[place][1])).any():
            return "\n".join([*above, rest.removeprefix("# ")])
    elif not place and len(row) == width - 1 > 1 and all(row) and not cells.are_numbers(pa.array(row)).any():
        names = [other[0] for _, other in head[1:]]
        quoted = rest.startswith('"') and cells.are_numbers(pa.array(head[1][1])).any()
        if len(set(names)) == len(names) and (quoted or all(map(str.isdecimal, names))):
            return "\n".join([*above, f'""{separator}{rest}'])
    return text


def _head(text: str, separator: str) -> Head:
    lines = [line.group() for line in islice(re.finditer(r".+\n?|\n", text), HEAD)]
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader, head, before = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], 0
    with suppress(csv.Error):  # A huge cell ends the sample.
        for row in reader:
            if "".join(row).strip():
                head.append((before, [cell.strip() for cell in row]))
            before = reader.line_num
    return head


def _separator(text: str, path: Path, layout: Layout, known: set[str]) -> str:
    """Choose the separator that finds the `known` column names, or else gives the most even rows."""
    heads = {separator: _head(text, separator) for separator in SEPARATORS + " "}
    if layout.separator and 0 <= len(layout.columns) - usual_width(heads[layout.separator])[0] <= 1:
        return layout.separator

    def fit(separator: str) -> tuple[int, bool, float, bool]:
        head = heads[separator]
        width, count = usual_width(head)
        named = max((len(known & set(map(plain, row))) for _, row in head if len(row) == width), default=0)
        usual = separator == ("\t" if ".tsv" in path.name.lower() else ",")
        return named, width > 1, count / max(len(head), 1), width == 1 and usual

    best = max(SEPARATORS, key=fit)
    # Sentences have spaces too, so spaces separate only an even table with numbers that nothing else splits.
    (named, splits, evenness, _), spaced = fit(best), fit(" ")
    if best == "\t" and splits and any(re.match(SPACED_NUMBERS, cell) for cell in heads[best][-1][1]):
        named = splits = False  # The file mixes tabs with spaces.
    if not named and not (splits and evenness >= cells.MOSTLY) and spaced[1] and spaced[2] >= cells.MOSTLY:
        has_numbers = cells.are_numbers(pa.array(heads[" "][-1][1])).any()
        return " " if has_numbers or ".data" in path.suffixes else best
    return best


def _parse(text: str, path: Path, separator: str, width: int, line: int) -> tuple[list[Column], np.ndarray]:
    """Return the trimmed cells of the rows that are not blank, and the line that each row starts on."""
    text, quoted = _settle_quotes(text, path, separator, line)
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "error" if row.text.replace(separator, "").strip() else "skip"

    names = list(map(str, range(width)))
    try:
        table = arrow_csv.read_csv(  # Arrow reports row numbers only when it uses one thread.
            pa.py_buffer(text.encode()),
            arrow_csv.ReadOptions(column_names=names, block_size=BLOCK, use_threads=False),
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
    kept = np.logical_or.reduce([cells.is_filled(column) for column in columns])
    return (columns, lines) if kept.all() else ([column.filter(kept) for column in columns], lines[kept])


def _settle_quotes(text: str, path: Path, separator: str, line: int) -> tuple[str, bool]:
    """Tidy the quoting, and tell whether quote marks enclose cells. A stray one would swallow rows."""
    if '"' not in text:
        return text, False
    inside, tidy = f"[^{separator}\\n]", text
    if f'{separator} "' in text or f'" {separator}' in text or '" \n' in text:
        tidy = re.sub(rf"(?<!{inside}) *({QUOTED}) *(?!{inside})", r"\1", text)
    sound = re.match(rf'(?:[^"]++|(?<={inside})"|{QUOTED}(?!{inside}))*+', tidy)
    assert sound
    broken = sound.end() < len(tidy)
    if separator == "\t":  # Most TSV is written with no quoting at all.
        lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
        tabs = pc.count_substring(lines, "\t").to_numpy()[cells.is_filled(pc.utf8_trim_whitespace(lines))]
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
