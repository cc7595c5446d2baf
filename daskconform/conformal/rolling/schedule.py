"""When a rolling forecast is refitted, and on which rows. Times are counted in steps: one for each distinct time."""

import datetime
import math
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pandas as pd

from daskconform.analysis import checks
from daskconform.analysis.call import Call
from daskconform.data.bins import Bins
from daskconform.data.block import Block
from daskconform.data.row_keys import as_times, time_kind, time_numbers, times_of
from daskconform.data.splits import Forward
from daskconform.data.table import MemoryTable, Table
from daskconform.errors import InputError
from daskconform.runtime.costs import Cost
from daskconform.runtime.reduction import Reduction, reduce_table
from daskconform.runtime.run import Run, Step
from daskconform.stats.ranks import as_fraction

Start: TypeAlias = float | str | datetime.date | np.datetime64 | datetime.timedelta | np.timedelta64
"""A share of the steps, or a time."""

Window: TypeAlias = int | str | datetime.timedelta | np.timedelta64 | None
"""A number of steps, or a duration."""


@dataclass
class Timeline:
    """The steps of the training rows. ``like`` is an empty index of their times' type; None if rows are the steps."""

    steps: Bins
    like: pd.Index | None

    @classmethod
    def of(cls, call: Call, table: Table) -> "Timeline":
        if call.times is None:
            index = table.index if isinstance(table, MemoryTable) else None
            if isinstance(index, pd.DatetimeIndex) and not index.is_monotonic_increasing:
                raise InputError("Without time, rows must be in time order, and X's index is not. Pass time=X.index.")
            return cls(Bins.of_positions(table.rows), None)
        if isinstance(table, MemoryTable):
            return cls(call.times, _no_times(table.whole))

        def read(run: Run) -> pd.Index:
            stage = run.stage()
            return stage.gather([stage.add(_no_times, stage.block(table, 0))])[0]

        return cls(call.times, call.perform(Step("reading the times' type", read)))

    @property
    def _has_numbers(self) -> bool:
        return not isinstance(self.like, pd.DatetimeIndex | pd.TimedeltaIndex)

    def count_later_steps(self, call: Call, new: Table) -> int:
        """The number of distinct times among the new rows, which must all be later than the training rows'."""
        return count_steps_after(call, new, self.like, self.steps.edges[-1])

    def step_at(self, start: Start) -> int:
        """The first step that is predicted."""
        if _is_number(start) and 0 < start < 1:
            return math.floor(as_fraction(start) * len(self.steps))
        time: Any = None
        if self._has_numbers:
            time = start if _is_number(start) and math.isfinite(start) else None
        elif isinstance(self.like, pd.DatetimeIndex):
            time = _read(pd.Timestamp, start)
            if time is not None and time.tz is not None and self.like.tz is None:
                raise InputError("start has a time zone, but the times of X have none.")
            time = time.tz_localize(self.like.tz) if time is not None and time.tz is None else time
        else:
            time = _read(pd.Timedelta, start)
        if time is None:
            raise InputError(f"start must be a share between 0 and 1, or a time like those of X, not {start!r}.")
        return math.ceil(time) if self.like is None else int(np.searchsorted(self.steps.edges, time_numbers([time])[0]))

    def window_starts(self, stops: np.ndarray, window: Window) -> np.ndarray:
        """The first training step of fits whose training ends before the steps ``stops``."""
        if window is None:
            return np.zeros_like(stops)
        if _is_number(window):
            return np.maximum(stops - checks.whole_number("train_window", window, 1), 0)
        duration = None if self._has_numbers or str(window).isdigit() else _read(pd.Timedelta, window)
        if duration is None or duration < pd.Timedelta(1, "us"):
            raise InputError(
                f"train_window must be a number of steps or, where time holds times, a duration such as '90D', not "
                f"{window!r}."
            )
        earliest = self.steps.edges[stops - 1] - time_numbers([duration])[0]
        return np.searchsorted(self.steps.edges, earliest, "right")

    def backtest(self, start: Start, refits: int, horizon: int, window: Window) -> Forward:
        """A fold for each period from ``start`` on, trained on the steps at least ``horizon`` before its first."""
        first, count = self.step_at(start), len(self.steps)
        if not horizon <= first < count:
            raise InputError(
                f"start={start!r} leaves {max(first, 0):,} of the {count:,} steps before it. With horizon={horizon:,}, "
                f"at least {horizon:,} must come before it, to train on, and one after it."
            )
        periods = min(refits, count - first)
        edges = first + np.arange(periods + 1) * (count - first) // periods
        stops = edges[:-1] - horizon + 1
        training = np.column_stack([self.window_starts(stops, window), stops])
        return Forward(self.steps, training, np.column_stack([edges[:-1], edges[1:]]))

    def latest(self, window: Window) -> Forward:
        """One fit on all steps, or the last ``window`` of them, which scores none."""
        stop = np.array([len(self.steps)])
        return Forward(
            self.steps, np.column_stack([self.window_starts(stop, window), stop]), np.column_stack([stop, stop])
        )


def count_steps_after(call: Call, new: Table, like: pd.Index | None, last: float) -> int:
    """The steps of new rows, whose times must be ``like`` those of a history, and after its ``last``."""
    if like is None or new.rows == 0:
        return new.rows
    if new.counts["time"].kinds != {kind := time_kind(like)}:
        raise InputError(f"time holds {kind} in X, but {' and '.join(sorted(new.counts['time'].kinds))} in X_new.")
    distinct = Reduction(_distinct_times, [], _union)
    reading = Step(
        "reading new times", lambda run: reduce_table(run, new, distinct), Cost.of_passes(new, counted=False)
    )
    times = call.perform(reading)
    if times[0] <= last:
        raise InputError(
            "X_new has times that are not after the last time of X, so a fit on X would know their future. "
            "For bands along X itself, leave X_new out."
        )
    return len(times)


def _is_number(value: object) -> TypeGuard[float]:
    """NumPy counts its durations among the integers."""
    return isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)


def _read(kind: type[pd.Timestamp] | type[pd.Timedelta], value: Any) -> Any:
    """The value as a time or a duration, or None if it is none. pandas would take a number for nanoseconds."""
    with suppress(TypeError, ValueError):
        if not (_is_number(value) or isinstance(value, bool) or pd.isna(found := kind(value))):
            return found
    return None


def _no_times(block: Block) -> pd.Index:
    return pd.Index(as_times(block.columns["time"][:1]))[:0]


def _distinct_times(block: Block) -> np.ndarray:
    return np.unique(times_of(block))


def _union(*times: np.ndarray) -> np.ndarray:
    return np.unique(np.concatenate(times))
