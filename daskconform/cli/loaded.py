"""The rows that a command has read, and how they are prepared for a model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import dask.dataframe as dd
import numpy as np
import pandas as pd

from daskconform._compat.collections import meta_of
from daskconform.cli.files.cells import ColumnFormat
from daskconform.cli.files.options import listed, matches, option, quoted
from daskconform.cli.files.summary import MAX_LEVELS
from daskconform.cli.training_files import Summaries, TrainingFiles
from daskconform.conformal.rolling.schedule import Start, Timeline
from daskconform.data.bins import Bins
from daskconform.data.reading import in_memory
from daskconform.data.row_keys import as_times, time_numbers
from daskconform.errors import InputError

Frame: TypeAlias = pd.DataFrame | dd.DataFrame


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


def as_features(frame: Frame, columns: list[ColumnFormat], time: str | None, as_numbers: bool) -> Frame:
    """Keep these columns of new rows, as `LoadedData.prepared` does."""
    recast = [own.name for own in columns if as_numbers and own.kind in ("date", "boolean") and own.name != time]
    return _map(frame, _prepare, [column.name for column in columns], recast, {})


def _class_type(target: ColumnFormat, levels: list) -> str:
    if len(levels) > MAX_LEVELS or (target.kind == "number" and any(level % 1 for level in levels)):
        raise InputError(
            f"The target {quoted(target.name)} has fractions or over {MAX_LEVELS:,} different values, "
            "so it does not hold classes. Choose a regression model."
        )
    return {"number": "int64", "boolean": "bool"}.get(target.kind, "str")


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
