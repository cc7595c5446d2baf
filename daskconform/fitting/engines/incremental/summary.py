"""What a fit must know of all its training rows before the first batch."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from daskconform.data.block import Features, take_rows
from daskconform.fitting.models.leaving_out import Held, can_hold_at, constant_columns


@dataclass
class TrainingSummary:
    """A summary of one or more rows. Adding two gives that of one run of rows after the other."""

    first_row: tuple[Features, np.ndarray]  # its X and y
    rows: int
    weight: float  # of all the rows; without weights, each has 1
    total: float = 0.0  # of y
    weighted_total: float = 0.0
    counts: dict[Any, float] = field(default_factory=dict)  # the weight of each label
    held: dict[int, Any] = field(default_factory=dict)  # each held column's first value that is not missing
    constants: dict[int, Any] = field(default_factory=dict)  # the columns that hold one number, which is not 0

    @classmethod
    def of(
        cls, X: Features, y: np.ndarray, weights: np.ndarray | None, rows: np.ndarray, classes: bool, held: np.ndarray
    ) -> "TrainingSummary":
        """``classes`` says whether y holds labels, and ``held`` lists the columns that some fit holds constant."""
        weights = np.ones(len(rows)) if weights is None else weights[rows]
        summary = cls((take_rows(X, rows[:1]), y[rows[:1]]), len(rows), float(weights.sum()))
        if classes:
            summary.counts = pd.Series(weights).groupby(y[rows]).sum().to_dict()
        else:
            summary.total = float(y[rows].sum(dtype=np.float64))
            summary.weighted_total = float((y[rows] * weights).sum())
        if len(held):
            own = take_rows(X, rows)
            summary.held = dict(Held.of(own, held).values)
            summary.constants = dict(Held.of(own, np.array(constant_columns(own), dtype=int)).values)
        return summary

    def __add__(self, later: "TrainingSummary") -> "TrainingSummary":
        return TrainingSummary(
            self.first_row,
            self.rows + later.rows,
            self.weight + later.weight,
            self.total + later.total,
            self.weighted_total + later.weighted_total,
            {label: self.counts.get(label, 0) + later.counts.get(label, 0) for label in self.counts | later.counts},
            {j: own if can_hold_at(own) else later.held[j] for j, own in self.held.items()},
            {j: own for j, own in self.constants.items() if later.constants.get(j) == own},
        )

    @property
    def y_mean(self) -> float:
        return self.total / self.rows

    @property
    def classes(self) -> np.ndarray:
        dtype = self.first_row[1].dtype
        return np.array(sorted(self.counts), dtype=str if dtype.kind == "U" else dtype)
