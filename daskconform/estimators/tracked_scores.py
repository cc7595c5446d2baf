"""What a rolling regressor keeps: the latest scores of each series, which later rows advance."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from daskconform.analysis.call import Call
from daskconform.analysis.checks import warn
from daskconform.conformal.calibration import BandsByRows, Calibration, stratum_codes
from daskconform.conformal.rolling.labels import TimeAndSeries
from daskconform.conformal.rolling.planning import forecast_band, warn_of_short_history
from daskconform.conformal.rolling.schedule import count_steps_after
from daskconform.data.block import Block
from daskconform.data.columns import unique_levels
from daskconform.data.row_keys import times_of
from daskconform.data.table import Table
from daskconform.errors import InputError
from daskconform.estimators.kept_scores import KeptScores
from daskconform.fitting.predictions import PredictionBatch, PredictionReader
from daskconform.stats.ranks import as_fraction
from daskconform.stats.tracking import QuantileTracker


@dataclass
class TrackedScores(KeptScores):
    """A ``tracker`` of the error rates ``alphas``, after ``n_steps`` steps. Its series are the ``levels``.

    ``like`` is an empty index of the times' type, and ``last_time`` the latest as a number. Without ``like``, each row
    is a step.
    """

    alphas: np.ndarray
    tracker: QuantileTracker
    n_steps: int
    like: pd.Index | None
    last_time: float

    @cached_property
    def _thresholds(self) -> np.ndarray:
        """Sides x series x alphas, with a last series for any unseen one. NaN where the scores are too few."""
        return self.tracker.forecast(1 if self.levels is None else len(self.levels) + 1)

    def calibration(self, alphas: np.ndarray) -> Calibration:
        thresholds = self._thresholds[..., self._slots(alphas)]
        known = np.where(np.isnan(thresholds), np.inf, thresholds)
        return _ForecastCalibration(self.scorer, known, self.levels, bounds=self.bounds)

    def warn(self, alphas: np.ndarray, wanted: pd.Index | None) -> None:
        warn_of_short_history(self._thresholds[..., self._slots(alphas)], alphas)

    def labels(self, call: Call, new: Table) -> TimeAndSeries:
        """The times and series of rows to predict, with a warning if they go past the horizon."""
        if (ahead := count_steps_after(call, new, self.like, self.last_time)) > self.tracker.horizon:
            warn(
                f"The new rows have {ahead:,} steps, but the model's horizon is {self.tracker.horizon:,}, so the "
                "later ones' bands may be too narrow. Fit it with a longer horizon."
            )
        return TimeAndSeries(new, self.like, self.n_steps)

    def advanced(self, block: Block, reader: PredictionReader) -> Self:
        """After these rows, which are whole steps that are later than all so far."""
        scores = np.empty((self.scorer.sides, len(block)))
        for span, values in reader.every(block):
            rows = np.arange(span.start, span.stop)
            scores[:, span] = self.scorer.scores(PredictionBatch(block, rows, np.zeros_like(rows), values[0]))
        times, steps = np.unique(block.positions if self.like is None else times_of(block), return_inverse=True)
        levels = None if self.levels is None else unique_levels([self.levels, block.columns["by"]])
        series = stratum_codes(block, levels).astype(np.int64)
        tracker, _ = self.tracker.advance(series, self.n_steps + steps, scores)
        n_steps = self.n_steps + len(times)
        return replace(self, levels=levels, tracker=tracker, n_steps=n_steps, last_time=float(times[-1]))

    def _slots(self, alphas: np.ndarray) -> list[int]:
        tracked = [as_fraction(alpha) for alpha in self.alphas.tolist()]
        if others := [alpha for alpha in alphas.ravel().tolist() if as_fraction(alpha) not in tracked]:
            raise InputError(
                f"This model tracks the error rates {', '.join(f'{alpha:g}' for alpha in self.alphas)}, and not "
                f"{others[0]:g}. Fit it with that among its alphas."
            )
        return [tracked.index(as_fraction(alpha)) for alpha in alphas.ravel().tolist()]


@dataclass
class _ForecastCalibration(Calibration):
    """For rows after the history. ``thresholds`` are sides x series x alphas."""

    thresholds: np.ndarray
    levels: pd.Index | None

    def _bands(self, block: Block, reader: PredictionReader, alphas: np.ndarray) -> BandsByRows:
        yield slice(None), forecast_band(block, self.scorer, reader, self.thresholds, self.levels)
