"""The distinct values of a column, its levels, and how often each occurs."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from daskconform.fitting.preprocessing.short_texts import factorize_short_texts

MOST_LEVELS = 250_000


class Gap(Enum):
    """The missing values, which scikit-learn tells apart. Unlike NaN, each is equal to itself."""

    NAN, NONE, NA = range(3)


_GAP_VALUES = {Gap.NAN: np.nan, Gap.NONE: None, Gap.NA: pd.NA}


def level_of(value: object) -> object:
    """The value in a form that can be looked up in a dict."""
    return Gap.NONE if value is None else Gap.NA if value is pd.NA else value if value == value else Gap.NAN


def factorize(values: pd.Series | np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Each row's position among the column's levels, and those levels."""
    codes, distinct = factorize_short_texts(values) or pd.factorize(values)
    levels, missing = distinct.tolist(), np.flatnonzero(codes < 0)
    if len(missing) and values.dtype == object:
        kinds = np.array([level_of(gap).value for gap in np.asarray(values)[missing]])  # type: ignore[attr-defined]
        found, which = np.unique(kinds, return_inverse=True)
        codes[missing] = len(levels) + which
        levels += map(Gap, found.tolist())
    elif len(missing):
        codes[missing] = len(levels)
        is_na = values.dtype.kind not in "biuf" and getattr(values.dtype, "na_value", None) is pd.NA
        levels.append(Gap.NA if is_na else Gap.NAN)
    return codes, levels


@dataclass
class Levels:
    """A column's levels. A level's position in ``index`` is its code."""

    index: dict[Any, int]

    @classmethod
    def of(cls, levels: Sequence[Any]) -> "Levels":
        return cls({level: code for code, level in enumerate(levels)})

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def values(self) -> np.ndarray:
        """The levels as the column holds them, in an array of objects."""
        return np.fromiter((_GAP_VALUES.get(level, level) for level in self.index), dtype=object, count=len(self))

    def codes(self, values: pd.Series | np.ndarray) -> np.ndarray:
        """Each row's code, or -1 for a level that is not among these."""
        codes, levels = factorize(values)
        return np.array([self.index.get(level, -1) for level in levels], dtype=np.intp).take(codes)


@dataclass
class LevelCounts:
    """How many rows have each level, in each of some sets of rows: ``counts`` is levels x sets."""

    levels: Levels
    counts: np.ndarray

    @classmethod
    def of(cls, values: pd.Series | np.ndarray, sets: Sequence[np.ndarray]) -> "LevelCounts | None":
        """``sets`` has each set's positions among the values. None stands for more than `MOST_LEVELS` levels."""
        codes, levels = factorize(values)
        if len(levels) > MOST_LEVELS:
            return None
        return cls(Levels.of(levels), np.column_stack([np.bincount(codes[own], minlength=len(levels)) for own in sets]))

    @staticmethod
    def merge(*parts: "LevelCounts | None") -> "LevelCounts | None":
        """The counts over all the parts' rows."""
        counted = [part for part in parts if part is not None]
        found = dict.fromkeys(level for part in counted for level in part.levels.index)
        if len(counted) < len(parts) or len(found) > MOST_LEVELS:
            return None
        # As in one block, the gaps come last. Saved moments rely on codes that do not depend on the blocks.
        levels = Levels.of([*(own for own in found if type(own) is not Gap), *(own for own in Gap if own in found)])
        total = np.zeros((len(levels), counted[0].counts.shape[1]), dtype=np.int64)
        for part in counted:
            total[[levels.index[level] for level in part.levels.index]] += part.counts
        return LevelCounts(levels, total)
