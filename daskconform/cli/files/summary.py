"""One pass over a table, which finds what a model must cope with and refuses numbers that pose as text."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskconform.cli.files.cells import NUMBER, ColumnFormat, advice, plain_numbers
from daskconform.cli.files.options import listed, option, quoted
from daskconform.cli.files.table import FileTable
from daskconform.errors import DaskconformWarning, InputError
from daskconform.stats.summary import Summary

MAX_LEVELS = 1000
_NO_DATE = np.datetime64("NaT", "us")

# One number, perhaps with a currency before it or a short unit after it: "(1,234)", "CHF 9", "12 kg", "5%", "10:30".
# Names that start with digits are no amounts: "1. Single", "2Fam", "0-39g", "65+", "<18", "1st", "1990s".
_AMOUNT = (
    r"^[-+(\x{2212}]?(\p{Lu}{3}\pZ|\pL{0,2}\p{Sc}\pZ?)?[-+\x{2212}]?[.,]?\pN+([.,':\pZ\x{2019}]\pN+)*([eE][-+]?\d+)?"
    r"(\pZ?([%\p{Sc}]|°\pL?|\p{Ll}\pL{0,2}(/\pL{1,3}|[23²³])?)|\pZ\p{Lu}{1,3})?[-)]?$"
)
_RANK_OR_DECADE = r"^\d+(st|nd|rd|th|0s)$"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    rf"(?i)^\d+[-/.]\d\d?[-/.]\d\d+($|[ T])|^\d\d?[ -]{_MONTH}[ -]\d\d|^{_MONTH}\.? \d\d?,? \d{{4}}|^\d{{4}}-[01]\d$"
)


@dataclass
class ColumnSummary:
    """Counts of one column's cells, which add up over partitions.

    `levels` has the distinct values of text and of the target: the least ones, if over `MAX_LEVELS`.
    `numberlike` counts the cells of text that look like numbers or dates, and `misfit` is the first cell
    that is not a plain number. `earliest` and `latest` bound dates, and `moments` is of a target of numbers.
    """

    partition_rows: list[int] = field(repr=False)
    missing: int = 0
    infinite: int = 0
    levels: list = field(default_factory=list)
    numberlike: int = 0
    misfit: str | None = None
    earliest: np.datetime64 = _NO_DATE
    latest: np.datetime64 = _NO_DATE
    moments: Summary = field(default_factory=lambda: Summary.empty(1))

    @property
    def rows(self) -> int:
        return sum(self.partition_rows)

    def __add__(self, other: "ColumnSummary") -> "ColumnSummary":
        return ColumnSummary(
            self.partition_rows + other.partition_rows,
            self.missing + other.missing,
            self.infinite + other.infinite,
            sorted({*self.levels, *other.levels})[: MAX_LEVELS + 1],
            self.numberlike + other.numberlike,
            self.misfit or other.misfit,
            np.fmin(self.earliest, other.earliest),
            np.fmax(self.latest, other.latest),
            self.moments + other.moments,
        )


def summarise(
    frame: pd.DataFrame | dd.DataFrame, columns: Sequence[ColumnFormat], target: str | None = None
) -> dict[str, ColumnSummary]:
    """Read every cell of `frame`, and return a summary of each of its `columns`, by name."""
    of_block = partial(_summarise_block, columns=columns, target=target)
    if isinstance(frame, pd.DataFrame):
        return of_block(frame)[0]
    # Mapped, so that Dask fuses it with the read, and no partition waits in memory.
    first, *others = frame.map_partitions(of_block, meta=(None, object), enforce_metadata=False).compute()
    return {name: sum((other[name] for other in others), first[name]) for name in first}


def check_text_columns(table: FileTable, summaries: dict[str, ColumnSummary]) -> None:
    """Refuse text columns that look like numbers or dates, and warn of one category spelled in two ways."""
    for column in table.columns:
        name, found = column.name, summaries[column.name]
        if column.kind != "text" or not found.levels:
            continue
        # By distinct values too, since a word for "missing" may fill most rows. Digits sort first among many.
        share = pc.mean(_is_numberlike(pa.array(found.levels))).as_py()
        if 2 * found.numberlike >= found.rows - found.missing or share >= (0.95 if found.levels[MAX_LEVELS:] else 0.5):
            place = table.label if found.misfit is None else table.place_of(found.misfit, name)
            raise InputError(
                f"{place}, column {quoted(name)}: {_diagnosis(name, found)}; "
                f"to leave it out, {option('--drop', name)} or {option('--id', name)}"
            )
        levels = pd.Series(found.levels, dtype=object)
        folded = levels.str.normalize("NFKC").str.casefold().str.rstrip(".\0")
        if alike := listed(levels[folded.duplicated(keep=False)]):
            message = f"In column {quoted(name)}, {alike} count as different values."
            warnings.warn(message, DaskconformWarning, stacklevel=2)


def _diagnosis(name: str, found: ColumnSummary) -> str:
    if found.misfit is None:
        choice = f"For numbers, pass {option('--number', name)}; for categories, {option('--text', name)}"
        return f"values like {quoted(found.levels[0])} could be codes. {choice}"
    is_date = pc.mean(pc.match_substring_regex(pa.array(found.levels), _DATE)).as_py() >= 0.5
    column = ColumnFormat(name, "date" if is_date else "number")
    return (
        f"it looks like {column.kind}s, but {quoted(found.misfit)} was not read as one. {advice(column, found.misfit)}"
    )


def _summarise_block(block: pd.DataFrame, columns: Sequence[ColumnFormat], target: str | None) -> pd.Series:
    """Return the summaries as the one item of a Series, which Dask can concatenate."""
    return pd.Series([{c.name: _summary(block[c.name], c, c.name == target) for c in columns}], dtype=object)


def _summary(cells: pd.Series, column: ColumnFormat, is_target: bool) -> ColumnSummary:
    if column.kind == "number" and not is_target and np.isfinite(cells.to_numpy()).all():
        return ColumnSummary([len(cells)])
    found = ColumnSummary([len(cells)], int(cells.isna().sum()))
    if column.kind == "number":
        found.infinite = int(np.isinf(cells).sum())
    if column.kind in ("text", "code"):
        distinct, counts = pc.value_counts(pa.array(cells, pa.string()).drop_null()).flatten()
        found.levels = distinct.take(pc.bottom_k_unstable(distinct, MAX_LEVELS + 1)).to_pylist()
        found.numberlike = pc.sum(counts.filter(_is_numberlike(distinct)), min_count=0).as_py()
        plain = plain_numbers(distinct, column.decimal, column.thousands)
        misfits = distinct.filter(pc.invert(pc.match_substring_regex(plain, NUMBER)))
        found.misfit = misfits[0].as_py() if len(misfits) else None
    elif column.kind == "date":
        found.earliest, found.latest = (np.datetime64(end.to_datetime64(), "us") for end in (cells.min(), cells.max()))
    elif is_target:
        values = cells.dropna().to_numpy(float)
        found.levels = np.unique(values)[: MAX_LEVELS + 1].tolist()
        if len(values) and not found.infinite:  # Summary.of would wake the BLAS threads, which then spin.
            found.moments = Summary(len(values), values.mean(keepdims=True), len(values) * values.var(keepdims=True))
    return found


def _is_numberlike(text: pa.Array) -> pa.Array:
    if not pc.any(has_digit := pc.match_substring_regex(text, r"[0-9\x{FF10}-\x{FF19}]")).as_py():
        return has_digit  # The patterns below take milliseconds to compile.
    amounts = pc.and_not(pc.match_substring_regex(text, _AMOUNT), pc.match_substring_regex(text, _RANK_OR_DECADE))
    return pc.or_(amounts, pc.match_substring_regex(text, _DATE))
