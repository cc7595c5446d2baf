"""Reading the files that a command names, and checking what they hold."""

import argparse
import dataclasses
import math
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed.system import MEMORY_LIMIT

from daskconform.cli.files.cells import ColumnFormat
from daskconform.cli.files.options import ReadOptions, listed, matches, option, quoted
from daskconform.cli.files.summary import MAX_LEVELS, ColumnSummary, check_text_columns, summarise
from daskconform.cli.files.table import FileTable, TableColumns, read_files
from daskconform.cli.loaded import Frame, LoadedData
from daskconform.cli.training_files import Summaries, TrainingFiles
from daskconform.data.reading import in_memory
from daskconform.errors import DaskconformWarning, InputError
from daskconform.fitting.preprocessing.levels import MOST_LEVELS

SMALL_BYTES = 32 * 2**20
"""A table up to this size is read by the client, so workers need not reach its files."""


class NewRows(NamedTuple):
    """The rows of `--new`. `other_period` is as in `LoadedData`."""

    frame: Frame
    has_missing: bool
    has_target: bool
    other_period: str


def load(args: argparse.Namespace, *, on_cluster: bool, encodes: bool) -> LoadedData:
    """Read DATA and `--new` once through, so that a bad cell is found before any fit.

    `encodes` says that text will be turned into indicator columns.
    """
    options = read_options(args, ReadOptions())
    if args.groups:  # as numbers, long labels would lose their last digits
        options = replace(options, text=(*options.text, args.groups))
    new_url = getattr(args, "new", None)
    table = read_files(args.data, options, target=args.target, needs_id=not new_url and args.command != "fit")
    target = next(column for column in table.columns if column.name == table.target)
    # Carrying millions of labels doubles a run's time. Only a backtest shows them, and a store knows its data by them.
    if options.id and not (getattr(args, "store", None) or (args.command == "predict" and not new_url)):
        table = replace(table, frame=table.frame.reset_index(drop=True))
    frame = _held(table, on_cluster)
    if args.skip_missing_target:
        frame = frame.dropna(subset=[target.name])
    found = _checked_summaries(table, frame)
    check_text_columns(table, found)
    _check_target(target, found[target.name], table.label)
    facts = _fact_columns(args, table)
    others = [target.name, *facts.values()]
    others += _labels_of_rows(table, frame, found, others) if encodes else []
    features = _usable_features(table, found, others)
    has_missing = any(found[column.name].missing for column in features)
    rows, squares = found[target.name].rows, found[target.name].moments.squares[0]
    spread = _spread_of_logarithms(frame[target.name]) if args.log_target else math.sqrt(squares / rows)
    times = [column for column in table.columns if column.name == facts.get("time")]
    like = TableColumns([*features, *times], table.names, table.target)
    training: TrainingFiles = TrainingFiles(
        options, like, found, facts.get("time"), table.unused_dates, lambda: _dates(args.data, options, training)
    )
    data = LoadedData(
        frame, None, target, features, found, has_missing, "", rows, spread, facts, args.log_target, training
    )
    if not new_url:
        return data
    new = read_new(args, training, on_cluster=on_cluster)
    data = replace(data, new=new.frame, new_has_target=new.has_target, other_period=new.other_period)
    return replace(data, has_missing=has_missing or new.has_missing)


def read_options(args: argparse.Namespace, otherwise: ReadOptions) -> ReadOptions:
    """The options for reading that the command was given, in place of those of `otherwise`."""
    given: dict[str, Any] = {field.name: getattr(args, field.name, None) for field in dataclasses.fields(ReadOptions)}
    given = {name: value for name, value in given.items() if value not in (None, []) and value is not False}
    given |= {name: (*getattr(otherwise, name), *value) for name, value in given.items() if isinstance(value, list)}
    options = replace(otherwise, **given)
    if options.thousands and options.thousands == options.decimal:
        raise InputError("--thousands and --decimal must differ.")
    return options


def options_of_new(args: argparse.Namespace, training: TrainingFiles) -> ReadOptions:
    own = {"skip_rows": args.new_skip_rows, "skip_footer": args.new_skip_footer, "sheet": args.new_sheet}
    return replace(training.options, **own)


def read_new(
    args: argparse.Namespace, training: TrainingFiles, *, on_cluster: bool, has_no_data: bool = False
) -> NewRows:
    """Read `--new` once through, as the training files were read. If the command `has_no_data`, say how they differ."""
    options = options_of_new(args, training)
    try:
        table = read_files(args.new, options, like=training.table)
        frame = _held(table, on_cluster)
        found = _checked_summaries(table, frame)
    except InputError as error:
        message = re.sub("--(skip-rows|skip-footer|sheet)", r"--new-\1", str(error))
        raise InputError(message.replace(", unless given to --drop", "") if has_no_data else message) from None
    known = {name: column for name, column in found.items() if name in training.summaries}
    _warn_of_unseen_values(training.summaries, known, table.label)
    if has_no_data:
        names = [*training.table.names, *(column.name for column in table.columns), options.id or ""]
        if others := [name for name in table.names if not matches(name, names)]:
            _warn(f"{table.label} has columns that training had not, which the model ignores: {listed(others)}.")
        if gaps := [name for name, column in known.items() if column.missing and not training.summaries[name].missing]:
            _warn(f"{table.label} has missing values in {listed(gaps)}, where training had none.")
    period = "" if training.time else _other_period(training.summaries, known)
    if training.unused_dates and not (period or training.time):  # Rows drift whether or not the model sees the date.
        period = _other_period(training.unused_summaries(), _dates(args.new, options, training))
    has_target = bool(training.table.target and matches(training.table.target, table.layout.sample))
    return NewRows(frame, any(column.missing for column in found.values()), has_target, period)


def _dates(url: str, options: ReadOptions, training: TrainingFiles) -> Summaries:
    """Summarise the `unused_dates` in these files. They need not be there, or be readable."""
    with suppress(InputError):
        dates = replace(training.table, columns=training.unused_dates)
        return summarise(read_files(url, replace(options, id=None), like=dates).frame, dates.columns)
    return {}


def _held(table: FileTable, on_cluster: bool) -> Frame:
    """Keep in memory what easily fits, so that it is parsed once."""
    if table.nbytes <= SMALL_BYTES:
        frame = table.frame.compute(scheduler="threads")
        return frame if frame.index.name else frame.reset_index(drop=True)
    if not on_cluster and table.nbytes <= min(2**30, MEMORY_LIMIT / 16):
        return table.frame.persist()
    return table.frame


def _checked_summaries(table: FileTable, frame: Frame) -> Summaries:
    found = summarise(frame, table.columns, table.target)
    for name, column in found.items():
        if not column.rows:
            raise InputError(f"{table.label} has no rows.")
        if column.infinite:
            raise InputError(
                f"{table.label}, column {quoted(name)}: {column.infinite:,} of the values are infinite. "
                "To treat them as missing, pass --na inf --na=-inf"
            )
    return found


def _check_target(target: ColumnFormat, found: ColumnSummary, label: str) -> None:
    if target.kind == "date":
        raise InputError(f"The target {quoted(target.name)} holds dates. It must hold numbers or classes.")
    if found.missing:
        raise InputError(
            f"{label}: the target {quoted(target.name)} is missing in {found.missing:,} of {found.rows:,} rows. "
            "Fill it in, or pass --skip-missing-target to leave those rows out."
        )


def _fact_columns(args: argparse.Namespace, table: FileTable) -> dict[str, str]:
    names, facts = [column.name for column in table.columns if column.name != table.target], dict[str, str]()
    for argument, flag in {"groups": "groups", "time": "time", "sample_weight": "weight"}.items():
        if name := getattr(args, flag):
            if len(found := [own for own in matches(name, names) if own not in facts.values()]) != 1:
                raise InputError(f"--{flag} {quoted(name)} must be a column that has no other role: {listed(names)}.")
            facts[argument] = found[0]
    return facts


def _spread_of_logarithms(target: pd.Series | dd.Series) -> float:
    if target.dtype.kind != "f" or not in_memory(target.min()) > 0:
        raise InputError(
            f"--log-target needs a target of numbers above 0, which {quoted(str(target.name))} is not. "
            "For counts, there is --model poisson."
        )
    return float(in_memory(np.log(target).std(ddof=0)))


def _labels_of_rows(table: FileTable, frame: Frame, found: Summaries, others: list[str]) -> list[str]:
    """Name the text columns that have too many values to encode. `others` are no features."""
    names = [own.name for own in table.columns if own.kind == "text" and own.name not in others]
    names = [name for name in names if len(found[name].levels) > MAX_LEVELS and found[name].rows > MOST_LEVELS]
    if names := [name for name in names if _count_of_values(frame[name]) > MOST_LEVELS]:
        _warn(
            f"Left out, having about {MOST_LEVELS:,} different values or more, as labels of rows do: {listed(names)}. "
            f"To label the results, pass {option('--id', names[0])}; to encode it anyway, {option('--text', names[0])}"
        )
    return names


def _count_of_values(column: pd.Series | dd.Series) -> float:
    """Of a lazy column it is an estimate, which is raised by five of its standard errors."""
    return column.nunique() if isinstance(column, pd.Series) else 1.02 * column.nunique_approx().compute()


def _usable_features(table: FileTable, found: Summaries, others: list[str]) -> list[ColumnFormat]:
    empty = [name for name, column in found.items() if column.missing == column.rows]
    if empty:
        _warn(f"Left out, having no values: {listed(empty)}.")
    features = [column for column in table.columns if column.name not in (*empty, *others)]
    if not features:
        raise InputError(f"{table.label} has no feature beside the target.")
    for name in (column.name for column in features if column.kind == "text"):
        if (levels := len(found[name].levels)) > max(20, min(MAX_LEVELS, 0.9 * found[name].rows)):
            _warn(
                f"Column {quoted(name)} has {f'over {MAX_LEVELS:,}' if levels > MAX_LEVELS else levels} different "
                f"values. If they label the rows, pass {option('--id', name)} or {option('--drop', name)}"
            )
    return features


def _warn_of_unseen_values(old: Summaries, new: Summaries, label: str) -> None:
    for name, column in new.items():
        if column.missing == column.rows and not old[name].missing:
            _warn(f"{label} has no values in column {quoted(name)}.")
        if len(old[name].levels) <= MAX_LEVELS and (unseen := sorted({*column.levels} - {*old[name].levels})):
            _warn(f"{label}, column {quoted(name)}: the model has never seen {listed(unseen, 3)}.")


def _other_period(old: Summaries, new: Summaries) -> str:
    """Name a column of dates in which the new rows lie wholly to one side. The two may share the day between them."""
    for name, column in new.items():
        if name not in old:
            continue
        if column.earliest >= old[name].latest < column.latest:
            return f"The new rows come after the training rows in {quoted(name)}"
        if column.latest <= old[name].earliest > column.earliest:
            return f"The new rows come before the training rows in {quoted(name)}"
    return ""


def _warn(message: str) -> None:
    warnings.warn(message, DaskconformWarning, stacklevel=2)
