"""From a file's cells to numbers, truth values, dates and text. A cell that does not fit is an error."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskconform.cli.files.options import ReadOptions, option, quoted
from daskconform.errors import InputError

ColumnKind = Literal["number", "boolean", "date", "text", "code", "id"]
"""A `code` is text that the user has vouched for, so "NA" and "007" are values in it."""

MISSING_MARKS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?")
ISO = "ISO8601"
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
# Full-width digits, no-break spaces and the typographic minus. NFKC would also turn 10² into 102.
_AS_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans("\xa0\u2009\u202f\u2212", "   -")


@dataclass(frozen=True)
class ColumnFormat:
    """What one column holds, and how its dates or numbers are spelled."""

    name: str
    kind: ColumnKind
    date_format: str = ISO
    decimal: str = "."
    thousands: str | None = None


class BadCellError(InputError):
    """Its arguments are the position of a cell among those converted, and what is wrong with it."""


def convert(cells: pa.ChunkedArray, column: ColumnFormat, options: ReadOptions) -> pa.ChunkedArray:
    """Give `cells`, typed or text, the column's kind, or raise `BadCellError` for the first that does not fit."""

    def require(fits: pa.ChunkedArray, expected: str) -> None:
        if (row := pc.index(pc.and_not(pc.is_valid(text), fits), True).as_py()) >= 0:
            value = text[row].as_py()
            raise BadCellError(row, f"{quoted(value)} is not {expected}. {advice(column, value)}")

    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    stored = stored_kind(cells.type)
    if column.kind == stored == "date":
        return cells.cast(pa.timestamp("us"), safe=False)
    if column.kind == "number" and (stored in ("number", "boolean") or (stored == "text" and column.decimal == ".")):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Most columns need no more than this.
            return _without_marks(cells.cast(pa.float64(), safe=False), options)
    text = clean(cells, options, marks=column.kind not in ("code", "id"))
    if column.kind == "number":
        plain = plain_numbers(text, column.decimal, column.thousands)
        with suppress(pa.ArrowInvalid):  # The pattern is slower than the cast.
            return _without_marks(plain.cast(pa.float64()), options)
        require(pc.match_substring_regex(plain, NUMBER), "a number")
        return _without_marks(plain.cast(pa.float64()), options)
    if column.kind == "date":
        dates = parse_dates(text, column.date_format)
        require(pc.is_valid(dates), f"a date like {'2024-01-31' if column.date_format == ISO else column.date_format}")
        return dates
    if column.kind == "boolean":
        require(pc.match_substring_regex(text, "(?i)^(true|false|0|1)$"), "true or false")
        return text.cast(pa.bool_())
    if column.kind == "id":
        return text
    return _respelled(text, lambda value: unicodedata.normalize("NFC", value).replace("\xa0", " "))


def stored_kind(dtype: pa.DataType) -> ColumnKind | None:
    """Return the kind of a typed column, or None for lists, structs and the like."""
    if pa.types.is_dictionary(dtype):
        return "code" if (kind := stored_kind(dtype.value_type)) == "text" else kind
    patterns: dict[ColumnKind, str] = {
        "text": "(large_)?(string|binary)",  # Hive and Impala write text with no mark that it is UTF-8.
        "boolean": "bool",
        "date": "timestamp|date",
        "number": "u?int|halffloat|float|double|decimal|null",
    }
    return next((kind for kind, pattern in patterns.items() if re.match(pattern, str(dtype))), None)


def clean(cells: pa.ChunkedArray, options: ReadOptions, *, marks: bool = True) -> pa.ChunkedArray:
    """Strip the padding from text, and turn the marks for a missing value into nulls."""
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.if_else(pc.is_in(text, pa.array(["", *options.na, *(MISSING_MARKS if marks else ())])), None, text)


def plain_numbers(text: pa.ChunkedArray, decimal: str, thousands: str | None) -> pa.ChunkedArray:
    """Respell numbers as Python writes them. What is not a number in this spelling does not become one."""
    text = _respelled(text, lambda value: value.translate(_AS_ASCII))
    if thousands:
        grouped = rf"^[-+]?[1-9]\d{{0,2}}({re.escape(thousands)}\d{{3}})+({re.escape(decimal)}\d*)?$"
        text = pc.if_else(pc.match_substring_regex(text, grouped), pc.replace_substring(text, thousands, ""), text)
    return text if decimal == "." else pc.replace_substring(pc.replace_substring(text, ".", "_"), decimal, ".")


def parse_dates(text: pa.ChunkedArray, date_format: str) -> pa.ChunkedArray:
    """Read text as UTC times, with a null for each cell that is not in `date_format`."""
    if date_format == ISO:
        with suppress(pa.ArrowInvalid):  # Much the fastest, for times with no zone.
            return text.cast(pa.timestamp("us"))
    # Arrow's own strptime would take 31 February for 2 March.
    parsed = pd.to_datetime(text.to_pandas(), format=date_format, errors="coerce", utc=True)
    dates = pa.chunked_array([pa.array(parsed)]).cast(pa.timestamp("us"), safe=False)
    # pandas 2 has no years before 1677 or after 2262, such as the usual 9999 for "never".
    failed = pc.unique(text.filter(pc.is_null(dates))).drop_null()
    late: list[datetime | None] = []
    for value in failed.to_pylist():
        try:
            late.append(datetime.fromisoformat(value) if date_format == ISO else datetime.strptime(value, date_format))
        except ValueError:
            late.append(None)
    return pc.coalesce(dates, pa.array(late, pa.timestamp("us")).take(pc.index_in(text, failed))) if late else dates


def advice(column: ColumnFormat, value: str) -> str:
    """Name the options under which a column with the cell `value` can be read."""
    forms = {"number": "--decimal ',' or --thousands ','", "date": f"{option('--date', column.name)} and --date-format"}
    form = f"; for {column.kind}s in another form, {forms[column.kind]}" if column.kind in forms else ""
    return f"For a missing value, pass {option('--na', value)}{form}; for categories, {option('--text', column.name)}"


def _without_marks(numbers: pa.ChunkedArray, options: ReadOptions) -> pa.ChunkedArray:
    marks = [float(mark) for mark in options.na if re.match(NUMBER, mark)]
    return pc.if_else(pc.is_in(numbers, pa.array(marks)), None, numbers) if marks else numbers


def _respelled(text: pa.ChunkedArray, respell: Callable[[str], str]) -> pa.ChunkedArray:
    """Apply `respell`, which leaves ASCII alone, to each value. Before version 26, Arrow's own NFC decomposes."""
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    distinct = pc.unique(text)
    odd = distinct.filter(pc.invert(pc.string_is_ascii(distinct)))
    return pc.coalesce(pa.array(map(respell, odd.to_pylist())).take(pc.index_in(text, odd)), text)
