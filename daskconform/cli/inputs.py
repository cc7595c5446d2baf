"""From the DATA options to the frames that an analysis takes."""

import argparse
import dataclasses
import math
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed.system import MEMORY_LIMIT

from daskconform._compat.collections import meta_of
from daskconform.cli.files.cells import ColumnFormat
from daskconform.cli.files.options import ReadOptions, listed, matches, option, quoted
from daskconform.cli.files.summary import MAX_LEVELS, ColumnSummary, check_text_columns, summarise
from daskconform.cli.files.table import FileTable, TableColumns, read_files
from daskconform.conformal.rolling.schedule import Start, Timeline
from daskconform.data.bins import Bins
from daskconform.data.reading import in_memory
from daskconform.data.row_keys import as_times, time_numbers
from daskconform.errors import DaskconformWarning, InputError
from daskconform.fitting.preprocessing.levels import MOST_LEVELS

SMALL_BYTES = 32 * 2**20
"""A table up to this size is read by the client, so workers need not reach its files."""

_SAVED_OPTIONS = ("id", "na", "decimal", "thousands", "date_format", "delimiter", "encoding", "no_header")
_SAVED_FORMAT = ("name", "kind", "date_format", "decimal", "thousands")

Frame: TypeAlias = pd.DataFrame | dd.DataFrame
Summaries: TypeAlias = dict[str, ColumnSummary]


@dataclass(frozen=True)
class TrainingFiles:
    """What new files are read by and compared with. `table` has the features, and the column `time` if there is one.

    `unused_dates` are dates that are no features, which `unused_summaries` reads when it is called.
    """

    options: ReadOptions
    table: TableColumns
    summaries: Summaries
    time: str | None
    unused_dates: list[ColumnFormat]
    unused_summaries: Callable[[], Summaries]

    def to_json(self) -> dict[str, Any]:
        """As a saved model holds it: the names here are a stored format."""

        def described(columns: list[ColumnFormat], summaries: Summaries) -> list[dict[str, Any]]:
            return [_column_to_json(own, summaries[own.name]) for own in columns if own.name in summaries]

        return {
            "options": {name: getattr(self.options, name) for name in _SAVED_OPTIONS},
            "columns": described(self.table.columns, self.summaries),
            "unused_dates": described(self.unused_dates, self.unused_summaries() if self.unused_dates else {}),
            "names": self.table.names,
            "target": self.table.target,
            "time": self.time,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        columns, dates = (
            [ColumnFormat(**{name: own[name] for name in _SAVED_FORMAT}) for own in saved[key]]
            for key in ("columns", "unused_dates")
        )
        summaries = {own["name"]: _summary_from_json(own) for own in saved["columns"] + saved["unused_dates"]}
        options = ReadOptions(**saved["options"] | {"na": tuple(saved["options"]["na"])})
        table = TableColumns(columns, saved["names"], saved["target"])
        return cls(options, table, summaries, saved["time"], dates, lambda: summaries)


def _column_to_json(column: ColumnFormat, found: ColumnSummary) -> dict[str, Any]:
    """So many values that they may label the rows are left out."""
    levels = found.levels if len(found.levels) <= MAX_LEVELS else None
    summary = {"missing": found.missing, "levels": levels, "dates": [str(found.earliest), str(found.latest)]}
    return {name: getattr(column, name) for name in _SAVED_FORMAT} | summary


def _summary_from_json(saved: dict[str, Any]) -> ColumnSummary:
    earliest, latest = np.array(saved["dates"], dtype="datetime64[us]")
    levels = [""] * (MAX_LEVELS + 1) if saved["levels"] is None else saved["levels"]
    return ColumnSummary([], saved["missing"], levels=levels, earliest=earliest, latest=latest)


class NewRows(NamedTuple):
    """The rows of `--new`. `other_period` is as in `LoadedData`."""

    frame: Frame
    has_missing: bool
    has_target: bool
    other_period: str


@dataclass(frozen=True)
class LoadedData:
    """The rows to learn from, the `new` ones to predict, and what they hold.

    `other_period` says whether the new rows' dates all lie after or before the training rows', or is empty.
    `spread` is the standard deviation of the target or, with `log_target`, of its logarithm. `facts` names the columns
    that are no features, by the argument of an analysis that takes them: groups, time or sample_weight.
    """

    frame: Frame
    new: Frame | None
    target: ColumnFormat
    features: list[ColumnFormat]
    summaries: Summaries
    has_missing: bool
    other_period: str
    rows: int
    spread: float
    facts: dict[str, str]
    log_target: bool
    training: TrainingFiles
    new_has_target: bool = False

    @property
    def text(self) -> list[str]:
        return [column.name for column in self.features if column.kind in ("text", "code")]

    def feature(self, name: str, flag: str) -> str:
        """Return the file's spelling of a feature's name."""
        names = [column.name for column in self.features]
        if len(found := matches(name, names)) != 1:
            raise InputError(f"{flag} {quoted(name)} is not one of the features: {listed(names)}.")
        return found[0]

    def summary(self) -> str:
        kinds = {"categories": ("text", "code"), "dates": ("date",), "true or false": ("boolean",)}
        parts = [f"{self.rows:,} rows, {len(self.features):,} features"]
        for word, members in kinds.items():
            if names := [column.name for column in self.features if column.kind in members]:
                parts.append(f"{word}: {listed(names, 6)}")
        return "; ".join(parts) + "."

    def with_spread_set_aside(self, start: Start) -> "LoadedData":
        """Take `spread` from about √rows rows, and leave those out of `frame`: whole groups, or evenly spaced rows.

        A model that depends on `spread` then depends on no row that is held out, so each guarantee stays exact.
        With a time, they are the earliest rows before `start`, the first time to be scored or the share before it.
        """
        name, step = self.target.name, max(2, math.isqrt(self.rows))
        starts = np.cumsum([0, *self.summaries[name].partition_rows])
        if time := self.facts.get("time"):  # These only ever train, so they can stay.
            aside, rest = _earliest_rows(self.frame[[time, name]], time, start, self.rows // step), self.frame
        elif groups := self.facts.get("groups"):
            labels = _first_groups(self.frame[groups], self.rows // step)
            aside, rest = (_map(self.frame, _in_groups, groups, labels, keep) for keep in (True, False))
        else:
            aside, rest = (_map(self.frame, _every_nth, starts, step, keep) for keep in (True, False))
        aside = np.log(in_memory(aside[name])) if self.log_target else in_memory(aside[name])
        spread = float(aside.std(ddof=0) or aside.abs().max()) if len(aside) else 0.0
        return replace(self, frame=rest, rows=self.rows - len(aside) * (rest is not self.frame), spread=spread)

    def on_log_scale(self) -> "LoadedData":
        """Put the target's logarithm in its place, under a name that says so."""
        name = f"log({self.target.name})"
        if name in self.frame.columns:
            raise InputError(f"The column {quoted(name)} would give the target away. Pass {option('--drop', name)}")
        frame = _map(self.frame, _with_logarithm, self.target.name, name)
        return replace(self, frame=frame, target=replace(self.target, name=name), log_target=False)

    def prepared(self, *, as_numbers: bool, classes: bool) -> "LoadedData":
        """Keep the features and the target, with dates and truth values `as_numbers` if the model needs that."""
        recast = [column.name for column in self.features if as_numbers and column.kind in ("date", "boolean")]
        names = [column.name for column in self.features]
        target_type = _class_type(self.target, self.summaries[self.target.name].levels) if classes else "float64"
        others = [*self.facts.values(), self.target.name]
        frame = _map(self.frame, _prepare, [*names, *others], recast, {self.target.name: target_type})
        columns, time = self.training.table.columns, self.training.time
        new = None if self.new is None else as_features(self.new, columns, time, as_numbers)
        return replace(self, frame=frame, new=new)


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


def as_features(frame: Frame, columns: list[ColumnFormat], time: str | None, as_numbers: bool) -> Frame:
    """Keep these columns of new rows, as `LoadedData.prepared` does."""
    recast = [own.name for own in columns if as_numbers and own.kind in ("date", "boolean") and own.name != time]
    return _map(frame, _prepare, [column.name for column in columns], recast, {})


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


def _class_type(target: ColumnFormat, levels: list) -> str:
    if len(levels) > MAX_LEVELS or (target.kind == "number" and any(level % 1 for level in levels)):
        raise InputError(
            f"The target {quoted(target.name)} has fractions or over {MAX_LEVELS:,} different values, "
            "so it does not hold classes. Choose a regression model."
        )
    return {"number": "int64", "boolean": "bool"}.get(target.kind, "str")


def _warn(message: str) -> None:
    warnings.warn(message, DaskconformWarning, stacklevel=2)


def _map(frame: Frame, function: Callable[..., pd.DataFrame], *arguments: object) -> Frame:
    if isinstance(frame, pd.DataFrame):
        return frame.pipe(function, *arguments)
    return frame.map_partitions(
        function, *arguments, meta=meta_of(frame).pipe(function, *arguments), enforce_metadata=False
    )


def _every_nth(
    block: pd.DataFrame, starts: np.ndarray, step: int, keep: bool, partition_info: dict[str, int] | None = None
) -> pd.DataFrame:
    """Keep, or else drop, one row in `step`. `starts` has the position in the table of each partition."""
    positions = starts[partition_info["number"] if partition_info else 0] + np.arange(len(block))
    return block[(positions % step == step // 2) == keep]


def _earliest_rows(frame: Frame, time: str, start: Start, most: int) -> pd.DataFrame:
    """Return at most `most` rows, the earliest of those before `start`."""
    times = as_times(in_memory(frame[time].drop_duplicates()))
    steps = np.unique(time_numbers(times))
    first = Timeline(Bins("time", steps, np.ones(len(steps)), len(steps)), pd.Index(times)[:0]).step_at(start)
    rows = in_memory(_map(frame, _with_time_numbers, time).nsmallest(most, time))
    return rows[np.searchsorted(steps, rows[time]) < first]


def _with_time_numbers(block: pd.DataFrame, time: str) -> pd.DataFrame:
    return block.assign(**{time: time_numbers(block[time])})


def _first_groups(labels: pd.Series | dd.Series, rows: int) -> list[str]:
    """Return just enough groups to hold `rows` rows, in an order that their labels alone shuffle."""
    sizes = in_memory(labels.value_counts())
    sizes = sizes.iloc[np.argsort(pd.util.hash_array(sizes.index.to_numpy(object)), kind="stable")]
    return list(sizes.index[: np.searchsorted(sizes.to_numpy().cumsum(), rows) + 1])


def _in_groups(block: pd.DataFrame, column: str, labels: list[str], keep: bool) -> pd.DataFrame:
    return block[block[column].isin(labels) == keep]


def _with_logarithm(block: pd.DataFrame, column: str, name: str) -> pd.DataFrame:
    return block.assign(**{name: np.log(block[column])}).drop(columns=column)


def _prepare(block: pd.DataFrame, names: list[str], recast: list[str], types: dict[str, str]) -> pd.DataFrame:
    block = block[names].copy(deep=False)
    for name in recast:
        if block[name].dtype.kind == "M":  # pandas would subtract in nanoseconds, which end in the year 2262.
            block[name] = (block[name].to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        else:
            block[name] = block[name].astype(float)
    for name, dtype in types.items():
        block[name] = block[name].astype(dtype)
    return block
