"""Choose a table's columns, and read its files as the partitions of a Dask DataFrame."""

import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from uuid import uuid4

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskconform.cli.files.arrays import open_zarr
from daskconform.cli.files.cells import BadCellError, ColumnFormat, ColumnKind, convert
from daskconform.cli.files.delimited import open_csv
from daskconform.cli.files.excel import open_excel
from daskconform.cli.files.inference import column_formats
from daskconform.cli.files.locations import FileLayout, FilePartition, locate, reading
from daskconform.cli.files.options import ReadOptions, listed, matches, option, quoted, tidy
from daskconform.cli.files.parquet import open_delta, open_parquet
from daskconform.data.urls import redact
from daskconform.errors import DaskconformWarning, InputError

_KIND_OPTIONS: dict[ColumnKind, str] = {"code": "text", "number": "number", "date": "date"}
_PANDAS_TYPES = {pa.bool_(): pd.BooleanDtype(), pa.string(): pd.StringDtype("pyarrow", na_value=np.nan)}


@dataclass(frozen=True)
class TableColumns:
    """How each of a table's `columns` is read, all the `names` that its files store, and theirs for the target."""

    columns: list[ColumnFormat]
    names: list[str]
    target: str | None


@dataclass(frozen=True)
class FileTable(TableColumns):
    """A lazy table. In `frame`, numbers are floats, dates are times in UTC, and the `id` column is the index.

    `unused_dates` are the columns of dates that were given to `drop` or `id`.
    """

    label: str
    frame: dd.DataFrame
    layout: FileLayout
    unused_dates: list[ColumnFormat]

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes

    def place_of(self, value: str, column: str) -> str:
        """Say in which row a column holds some text, if that is among the first cells; else name just the table."""
        cells = [self.layout.sample[name] for name in self.names if tidy(name) == column and self.layout.delimiter]
        row = pc.index(pc.utf8_trim_whitespace(cells[0]), value).as_py() if cells else -1
        return self.label if row < 0 else self.layout.partitions[0].place(row)


def read_files(
    url: str,
    options: ReadOptions,
    *,
    target: str | None = None,
    like: TableColumns | None = None,
    needs_id: bool = True,
) -> FileTable:
    """Open a file, folder, glob or URL. Its rows come in the same order on every pass.

    With `like`, read just the columns of that table, under their names and as their kinds. Names match whatever
    their padding and case. The `id` column may be absent unless the table `needs_id`.
    """
    label = redact(url, globs=True)
    wanted = [column.name for column in (like.columns if like else [])] + [n for n in (target, options.id) if n]
    if like and options.no_header:
        options = replace(options, headers=(like.names, [name for name in like.names if name != like.target]))
    with reading(label):
        layout = _open(url, label, options, wanted)
    find = partial(_find, layout, label)
    target = target and find(target, "--target")
    ids = [find(options.id, "--id")] if options.id and (needs_id or matches(options.id, layout.sample)) else []
    index = {name: ColumnFormat(tidy(name), "id") for name in ids}
    unused: list[ColumnFormat] = []
    if like:
        asked = {find(column.name, "a feature of the model, unless given to --drop"): column for column in like.columns}
        if len(asked) < len(like.columns):
            raise InputError(f"{label} lacks a feature whose name differs from another's only in case.")
    else:
        dropped = {*index, *(find(name, "--drop") for name in options.drop)}
        asked = _all_but(dropped, target, layout, options, find)
        for name in sorted(dropped):
            with suppress(InputError):  # These columns need not be readable.
                unused += column_formats({name: ColumnFormat(name, "text")}, layout, options, label).values()
    chosen = column_formats(asked, layout, options, label, keep_kinds=like is not None)
    counts = Counter(map(tidy, layout.names))
    if twice := next((name for name in chosen | index if counts[tidy(name)] > 1), None):
        advice = f"Rename them, or leave them out with {option('--drop', twice)}"
        raise InputError(f"{label} has {counts[tidy(twice)]} columns named {quoted(twice)}. {advice}")
    columns = [*chosen.items(), *index.items()]
    meta = _frame([convert(pa.chunked_array([[]], pa.string()), c, options) for _, c in columns], columns)
    # Task keys made from the paths alone would outlive an edit to the files, and a cluster could serve old rows.
    read = partial(_read, formats=columns, stored={*layout.names}, options=options, token=uuid4().hex)
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(read, layout.partitions, meta=meta, label="read", enforce_metadata=False)
    dates = [column for column in unused if column.kind == "date"]
    return FileTable([*chosen.values()], layout.names, target and tidy(target), label, frame, layout, dates)


def _open(url: str, label: str, options: ReadOptions, wanted: list[str]) -> FileLayout:
    """Open the files in their format, and add the keys of their folders to the sample."""
    form, files = locate(url, label)
    if options.sheet and form != "excel":
        raise InputError(f"--sheet is for workbooks, and {label} is none.")
    if form in ("csv", "excel"):
        layout = (open_csv if form == "csv" else open_excel)(files, options, wanted)
    else:
        layout = open_parquet(files) if form == "parquet" else (open_delta if form == "delta" else open_zarr)(files[0])
    if not layout.partitions:
        raise InputError(f"{label} has no rows.")
    keys = pd.DataFrame([partition.file.keys for partition in layout.partitions], dtype=object)
    keys = {key: pa.chunked_array([pa.array(keys[key], pa.string())]) for key in keys if not matches(key, layout.names)}
    return replace(layout, sample=layout.sample | keys)


def _find(layout: FileLayout, label: str, name: str, needed_for: str) -> str:
    """Return the files' spelling of a name that the user gave."""
    found = [name] if name in layout.sample else matches(name, layout.sample)
    if len(found) > 1:
        raise InputError(f"In {label}, {quoted(name)} could be any of {listed(found)}. Spell it exactly.")
    if not found:
        hint = " If its header was misread, pass --delimiter, --skip-rows N or --no-header." * bool(layout.delimiter)
        raise InputError(
            f"{label} has no column {quoted(name)} ({needed_for}). Its columns are {listed(layout.sample)}.{hint}"
        )
    return found[0]


def _all_but(
    dropped: set[str], target: str | None, layout: FileLayout, options: ReadOptions, find: Callable[[str, str], str]
) -> dict[str, ColumnFormat]:
    """Return the columns to read. The kind "text" stands for one that the user has not declared."""
    if target in dropped:
        raise InputError(f"The target {quoted(target or '')} is also given to --drop or --id.")
    declared: dict[str, ColumnKind] = {}
    for kind, flag in _KIND_OPTIONS.items():
        for name in getattr(options, flag):
            if declared.setdefault(find(name, f"--{flag}"), kind) != kind:
                raise InputError(f"{quoted(name)} is given to more than one of --text, --number and --date.")
    labels, first = layout.row_labels - declared.keys() - dropped - {target}, layout.names[0]
    if first in labels and layout.sample[first].drop_null():
        message = "The first column has no name, and is left out as row labels."
        warnings.warn(f"{message} To use it, pass --id, --number or --text {first}", DaskconformWarning, stacklevel=3)
    kept = [name for name in layout.sample if name not in dropped and name not in labels]
    return {name: ColumnFormat(tidy(name), declared.get(name, "text")) for name in kept}


def _read(
    partition: FilePartition,
    formats: list[tuple[str, ColumnFormat]],
    stored: set[str],
    options: ReadOptions,
    token: str,
) -> pd.DataFrame:
    """Read the columns in `formats`, each under its name in the files. One that is not `stored` is a folders' key.

    `token` serves only to name the task. No parameter may be called "columns": Dask would pass a selection to it.
    """
    file = partition.file
    with reading(file.label, partition.landmark):
        table = partition.read([name for name in dict(formats) if name in stored])
    present, cells = set(table.column_names), []
    for name, column in formats:
        raw = table[name] if name in present else pa.chunked_array([pa.repeat(file.keys.get(name), len(table))])
        try:
            with reading(f"{file.label}, column {quoted(column.name)}"):
                cells.append(convert(raw, column, options))
        except BadCellError as error:
            row, problem = error.args
            raise InputError(f"{partition.place(row)}, column {quoted(column.name)}: {problem}") from None
    frame = _frame(cells, formats)
    # Arrow keeps what it frees, and a Dask worker that is near its limit would pause for good.
    del table, raw, cells
    pa.default_memory_pool().release_unused()
    return frame


def _frame(cells: list[pa.ChunkedArray], columns: list[tuple[str, ColumnFormat]]) -> pd.DataFrame:
    table = pa.table(cells, names=[column.name for _, column in columns])
    frame = table.to_pandas(types_mapper=_PANDAS_TYPES.get, use_threads=False)
    return frame.set_index(frame.columns[-1]) if columns[-1][1].kind == "id" else frame
