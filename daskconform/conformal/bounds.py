"""The range that y is known to lie in. Clipping a band to it loses no coverage."""

from dataclasses import dataclass
from numbers import Real
from typing import Self, TypeAlias

import numpy as np

from daskconform.data.table import Table
from daskconform.errors import InputError

BoundsLike: TypeAlias = tuple[float | None, float | None] | None
"""The least and the greatest value that y can take. None, or infinity, leaves a side open."""


@dataclass(frozen=True)
class Bounds:
    """The ``bounds`` argument, checked."""

    low: float = -np.inf
    high: float = np.inf

    @classmethod
    def of(cls, bounds: BoundsLike) -> Self:
        if bounds is None:
            return cls()
        ends = list(bounds) if isinstance(bounds, tuple | list) or np.ndim(bounds) == 1 else []
        if len(ends) == 2 and all(end is None or (isinstance(end, Real) and type(end) is not bool) for end in ends):
            found = cls(-np.inf if ends[0] is None else float(ends[0]), np.inf if ends[1] is None else float(ends[1]))
            if found.low < found.high:
                return found
        raise InputError(f"bounds must be a pair (low, high) with low < high, such as (0, None), not {bounds!r}.")

    @property
    def attributes(self) -> dict[str, float]:
        """For a result: the bounds that are finite."""
        return {name: end for name, end in [("lower_bound", self.low), ("upper_bound", self.high)] if np.isfinite(end)}

    @property
    def unlimited(self) -> str:
        """What a band with an infinite threshold does, in words that follow "The band"."""
        return "spans the bounds" if self.attributes else "is infinite"

    def check(self, table: Table) -> None:
        """Refuse training rows with a y outside the bounds, which no clipped band could cover."""
        if table.target.low < self.low or table.target.high > self.high:
            raise InputError(
                f"y runs from {table.target.low!r} to {table.target.high!r}, outside bounds=({self.low!r}, "
                f"{self.high!r}). The bounds must hold every value that y can take."
            )

    def clip(self, ends: np.ndarray) -> np.ndarray:
        """Ends of intervals, or quantiles, moved within the bounds. NaN stays NaN."""
        return ends.clip(self.low, self.high) if self.low > -np.inf or self.high < np.inf else ends


UNBOUNDED = Bounds()
