"""The steps of rolling conformal: the backtest's fits, the tracking of their scores, and a fit for what follows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from daskconform.analysis.call import Call
from daskconform.analysis.checks import warn
from daskconform.conformal.bounds import Bounds
from daskconform.conformal.calibration import stratum_codes
from daskconform.conformal.planning import CalibrationPlan, plan_scored_fits
from daskconform.conformal.rolling.tracking import Tracked, Tracking
from daskconform.conformal.scores import Score
from daskconform.conformal.scoring import Band, Scorer
from daskconform.data.bins import Bins
from daskconform.data.block import Block
from daskconform.data.splits import Split
from daskconform.data.table import Table
from daskconform.data.types import Estimator
from daskconform.fitting.candidates import Candidates, Listed
from daskconform.fitting.predictions import PredictionReader
from daskconform.runtime.run import Run, Step
from daskconform.stats.ranks import rows_needed
from daskconform.stats.tracking import QuantileTracker


@dataclass
class RollingPlan:
    """Plans the fits of one estimator on spans of a table's time, and the tracking of their scores."""

    call: Call
    estimator: Estimator
    table: Table
    score: Score
    bounds: Bounds

    def fits(self, split: Split, new: Table | None = None, *, backtest: bool = False) -> CalibrationPlan:
        """Fits that predict their own held-out rows in a ``backtest``; else ``new``, or without that any rows later."""
        candidates = Candidates.of(self.estimator)
        fitted = Candidates(*candidates.families, Listed(self.score.estimators, role="the quantile estimator"))
        spec = self.call.spec(fitted, split)
        return plan_scored_fits(
            self.call, spec, candidates, self.table, new, self.score, self.bounds, in_sample=backtest
        )

    def tracking(
        self, backtest: CalibrationPlan, steps: Bins, alphas: np.ndarray, horizon: int, *, may_shard: bool = False
    ) -> Step[Tracked]:
        """The step that follows the backtest's scores through time, at the error rates ``alphas`` of the whole band.

        If it ``may_shard``, it takes any number of series, and may leave no one tracker of them all.
        """
        sides = self.score.sides
        tracker = QuantileTracker.start(alphas.ravel() / sides, horizon, sides)
        tracking = Tracking(self.table, backtest.fits.spec.split, steps, tracker, may_shard)

        def work(run: Run) -> Tracked:
            reader = backtest.fits.results(run).held_out.reader()
            return tracking.run(run, reader, run.share(backtest.scorer(run, sides)))

        return Step("tracking", work, tracking.cost)


def final_thresholds(tracked: Tracked, alphas: np.ndarray) -> np.ndarray:
    """`Tracked.forecast`, infinite where the history is too short."""
    warn_of_short_history(tracked.forecast, alphas)
    return np.where(np.isnan(tracked.forecast), np.inf, tracked.forecast)


def warn_of_short_history(thresholds: np.ndarray, alphas: np.ndarray) -> None:
    """Warn if any of a tracker's forecast thresholds is unknown."""
    if np.isnan(thresholds).any():
        needed = rows_needed(float(alphas.min()) / len(thresholds))
        warn(
            f"There is no finite band: alpha={alphas.min():g} needs at least {needed:,} rows from start on. "
            "Start earlier, or give a longer history."
        )


def backtest_band(
    block: Block, scorer: Scorer, reader: PredictionReader, n_alphas: int, pieces: list[tuple[np.ndarray, np.ndarray]]
) -> Band:
    """The band that each row had at its time, or NaN. ``pieces`` are the block's thresholds, from `Tracked`."""
    thresholds = np.full((scorer.sides, len(block), n_alphas), np.nan)
    for rows, values in pieces:
        thresholds[:, rows] = values
    whole = Band(np.full((len(block), 1), np.nan), *np.full((2, len(block), 1, n_alphas), np.nan))
    for batch in reader.held_out(block):
        for array, part in zip(whole, scorer.band(batch.values, thresholds[:, batch.rows], batch.folds), strict=True):
            array[batch.rows] = part
    return whole


def forecast_band(
    block: Block, scorer: Scorer, reader: PredictionReader, thresholds: np.ndarray, levels: pd.Index | None
) -> Band:
    """The band at rows after the history, from the latest fit and the `final_thresholds`."""
    series = stratum_codes(block, levels)
    bands = [scorer.band(values[0], thresholds[:, series[rows]]) for rows, values in reader.every(block)]
    return Band(*map(np.concatenate, zip(*bands, strict=True)))
