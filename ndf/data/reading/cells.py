"""Reading cells as numbers or dates, however people spell them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ndf.data.reading.rows import Column
from ndf.errors import NdfError

MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "-", "–", "—")
NO_NUMBER = (*MISSING, "none", ".")  # These two can also be categories.
USUAL_GAPS = ("", "?", "NA", "N/A", "null")
BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0", "1": "1", "0": "0"}
UNSPACED_SCRIPTS = "Han Hiragana Katakana Bopomofo Yi Thai Lao Khmer Myanmar Tai_Tham Javanese Balinese"
UNSPACED = "[" + "".join(rf"\p{{{script}}}" for script in UNSPACED_SCRIPTS.split()) + "]"
MOSTLY = 0.9
SAMPLE = 1000
EPOCH = datetime(1970, 1, 1)

RESPELLINGS = (("[$€£¥%'’]", ""), (r" (\d{3})", r"\1"), ("−", "-"), (r"^\((.+)\)$|^(.+)-$", r"-\1\2"))
TIME = r"(?i)(T|,? +)\d\d?:\d\d.*$"
DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d)$"
WORDY_DATE = r"^(\d\d?\.?[- ]\pL{3,9}\.?|\pL{3,9}\.? \d\d?),?[- ](\d\d){1,2}$"
CLEAR_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
ORDERS = {"day first": ("%d %m %Y", "%d %m %y"), "month first": ("%m %d %Y", "%m %d %y")}


def is_string(column: Column) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def strings(column: Column) -> Column:
    return column.cast(pa.large_string()).fill_null("")


def distinct(column: Column) -> tuple[Column, np.ndarray]:
    """Return the distinct values as trimmed strings, and each row's index among them."""
    coded = pc.dictionary_encode(column, null_encoding="encode")
    return pc.utf8_trim_whitespace(strings(coded.dictionary)), coded.indices.to_numpy()


def sample(column: Column) -> Column:
    """Return distinct values from all through the column, without the missing ones."""
    values = distinct(column.drop_null()[:: max(1, (len(column) - column.null_count) // SAMPLE)])[0]
    if len(values) < 3 and len(column) > SAMPLE:  # The column may be sparse.
        values = distinct(column)[0][:SAMPLE]
    return values.filter(~is_missing(values))


def booleans_as_digits(column: Column) -> Column:
    """Respell a column of true and false, or of yes and no, as 1 and 0. Others are returned as they are."""
    found = {value.lower() for value in sample(column)[:9].to_pylist()} if is_string(column) else set()
    spellings = (BOOLEANS, {"t": "1", "f": "0"}, {"y": "1", "n": "0"})
    if not (digits := next((spelling for spelling in spellings if found and found <= spelling.keys()), None)):
        return column
    values, codes = distinct(column)
    return pa.array([digits.get(value.lower(), value) for value in values.to_pylist()], values.type).take(
        codes
    )


def is_filled(values: Column) -> np.ndarray:
    return pc.binary_length(values).to_numpy() > 0


def has_fractions(values: Column) -> bool:
    return bool(matches(values, r"^[^\pL]*[.,]\d*[1-9]").any())


def is_missing(values: Column) -> np.ndarray:
    return np.asarray(pc.is_in(pc.utf8_lower(values), pa.array(NO_NUMBER, values.type)))


def matches(values: Column, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(values, pattern))


def _bare(values: Column) -> Column:
    """Drop currency signs, per cent signs and grouping spaces. An accountant's (5) or 5- is −5."""
    values = pc.utf8_normalize(values, "NFKD")
    for pattern, replacement in RESPELLINGS:
        values = pc.replace_substring_regex(values, pattern, replacement)
    return pc.utf8_trim_whitespace(values)


def _numeral(mark: str) -> str:
    group = "," if mark == "." else "."
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d\d)*([{group}]\d{{3}})+)"
    return rf"(?i)^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+|inf)(e[-+]?\d+)?$"


def are_numbers(values: Column) -> np.ndarray:
    bare = _bare(values)
    return matches(bare, _numeral(".")) | matches(bare, _numeral(","))


def are_dates(values: Column) -> np.ndarray:
    return matches(pc.replace_substring_regex(values, TIME, ""), f"{DATE}|{WORDY_DATE}")


def kind_of(column: Column) -> str:
    """Return "number", "date" or "string", or "other" for lists and the like."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return "number"
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return "date"
    if not is_string(column):
        return "other"
    if len(values := sample(column)):
        for kind, test in (("number", are_numbers), ("date", are_dates)):
            if test(values).mean() >= MOSTLY:
                return kind
    return "string"


def decimal_mark(columns: Iterable[Column]) -> str | None:
    """Return the decimal mark under which more of these values are numbers, if either is ahead."""
    votes = 0
    for values in map(_bare, columns):
        votes += np.sign(matches(values, _numeral(".")).sum() - matches(values, _numeral(",")).sum())
    return None if votes == 0 else "." if votes > 0 else ","


def numbers(column: Column, mark: str | None, where: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the floats, with NaN for gaps, and the rows that hold something other than a number.

    `mark` is the decimal mark to assume where the column itself does not show how to read 1,234.
    """
    simple = column
    if is_string(column):
        simple = pc.if_else(pc.is_in(column, pa.array(USUAL_GAPS, column.type)), None, column)
        if mark != ".":  # A point may group thousands, so it must fail the cast.
            simple = pc.replace_substring(simple, ".", "?")
        if mark == ",":
            simple = pc.replace_substring(simple, ",", ".")
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Most columns need only this cast.
        floats = simple.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return np.where(np.isfinite(floats), floats, np.nan), np.empty(0, int)
    values, codes = distinct(column)
    bare, mark = _bare(values), decimal_mark([values]) or mark
    if not mark and len(unclear := values.filter(are_numbers(values) & matches(bare, "[.,]"))):
        raise NdfError(
            f"{where}: {unclear[0].as_py()!r} could have a decimal mark or a thousands separator; "
            "pass --decimal point or --decimal comma"
        )
    valid = matches(bare, _numeral(mark or "."))
    spelled = pc.replace_substring(bare.filter(valid), "." if mark == "," else ",", "")
    floats = np.full(len(values), np.nan)
    floats[valid] = pc.replace_substring(spelled, ",", ".").cast(pa.float64()).to_numpy()
    floats[np.isinf(floats)] = np.nan
    return floats[codes], np.flatnonzero((~valid & ~is_missing(values))[codes])


def days(column: Column, order: str | None, where: str) -> tuple[np.ndarray, np.ndarray, str | None]:
    """Do as `numbers`, in days since 1970, and also return whether the day or the month comes first."""
    values, codes = distinct(pc.replace_substring_regex(strings(column), TIME, ""))
    spelled = [re.sub(r"[-/., ]+", " ", value) for value in values.to_pylist()]
    readings = {
        name: np.array([_day(value, (*CLEAR_FORMATS, *formats)) for value in spelled])
        for name, formats in ORDERS.items()
    }
    first, second = readings.values()
    if np.isnan(first).sum() != np.isnan(second).sum():
        order = min(readings, key=lambda name: np.isnan(readings[name]).sum())
    elif not order and (unclear := np.nan_to_num(first) != np.nan_to_num(second)).any():
        raise NdfError(
            f"{where}: {values.filter(unclear)[0].as_py()!r} could have the day or the month first; "
            "write dates as YYYY-MM-DD, or name the other columns with --input"
        )
    read = readings[order] if order else first
    return read[codes], np.flatnonzero((np.isnan(read) & ~is_missing(values))[codes]), order


def _day(value: str, formats: Iterable[str]) -> float:
    for format_ in formats:
        with suppress(ValueError):
            return (datetime.strptime(value, format_) - EPOCH).days
    return np.nan
