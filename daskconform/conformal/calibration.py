"""What calibrating returns: an object that turns the fitted models' predictions into intervals.

It holds arrays, and no rows or fitted regressors. The functions, local LOCO and `ConformalRegressor` all use it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from daskconform.analysis.checks import warn
from daskconform.conformal.bounds import UNBOUNDED, Bounds
from daskconform.conformal.scoring import Band, Scorer
from daskconform.conformal.shift import DensityRatio, shift_weights
from daskconform.data.block import Block
from daskconform.data.columns import level_codes
from daskconform.fitting.predictions import PredictionReader
from daskconform.stats.cv_plus import cv_plus_ends, cv_plus_needs
from daskconform.stats.ranks import conformal_ranks, rows_needed, tail_rates
from daskconform.stats.score_bins import ScoreRanges
from daskconform.stats.sorted_scores import SelectedScores, SortedScores

BandsByRows = Iterator[tuple[np.ndarray | slice, Band]]

_LOOK_UPS_AT_ONCE = 2**18


@dataclass
class Calibration(ABC):
    """The scores of held-out rows, in the form that one conformal method needs.

    ``scores`` is None where thresholds will do. Within a run, each task is given all of them or its own excerpt.
    """

    scorer: Scorer
    bounds: Bounds = field(default=UNBOUNDED, kw_only=True)
    scores: SortedScores | None = field(default=None, kw_only=True)

    def predict(self, block: Block, reader: PredictionReader, alphas: np.ndarray) -> Band:
        """The band at each row of a block. ``reader`` gives the predictions of the fits that were calibrated."""
        shape = len(block), self.scorer.n_bands(reader)
        whole = Band(np.empty(shape), np.empty((*shape, alphas.size)), np.empty((*shape, alphas.size)))
        for rows, band in self._bands(block, reader, alphas.ravel()):
            whole.prediction[rows] = band.prediction
            whole.lower[rows], whole.upper[rows] = self.bounds.clip(band.lower), self.bounds.clip(band.upper)
        return whole

    def needs(self, block: Block, reader: PredictionReader, alphas: np.ndarray) -> Iterator[ScoreRanges]:
        """The ranges of scores that decide the band at these rows, given ``scores`` that are rounded up."""
        return iter(())

    @property
    def _sorted(self) -> SortedScores:
        assert self.scores is not None
        return self.scores

    @abstractmethod
    def _bands(self, block: Block, reader: PredictionReader, alphas: np.ndarray) -> BandsByRows:
        """Batches of the block's rows, each with its band."""


@dataclass
class SplitCalibration(Calibration):
    """For split conformal. The scores have a series for each side and model, and a stratum for each of ``levels``.

    ``levels`` are the values of ``by``; without them there is one stratum. With ``shift`` the scores are weighted.
    ``selected`` has the thresholds, if the error rates were known when calibrating. With signed scores of one model,
    it also gives predictive distributions.
    """

    levels: pd.Index | None = None
    shift: DensityRatio | None = None
    delta: float | None = None
    selected: SelectedScores | None = None

    @property
    def delta_of_a_side(self) -> float | None:
        return None if self.delta is None else self.delta / self.scorer.sides

    def needs(self, block: Block, reader: PredictionReader, alphas: np.ndarray) -> Iterator[ScoreRanges]:
        strata = stratum_codes(block, self.levels)
        for rows, _, thresholds in self._thresholds(block, reader, alphas.ravel() / self.scorer.sides):
            yield ScoreRanges(self._segments(strata[rows])[..., None], thresholds, thresholds)

    def quantiles(self, block: Block, reader: PredictionReader, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The point predictions (rows), and the predictive quantiles (rows x levels): the ends of one-sided bands."""
        (rates, which), upper = tail_rates(levels), levels >= 0.5
        prediction, quantiles = np.empty(len(block)), np.empty((len(block), len(levels)))
        for rows, values, thresholds in self._thresholds(block, reader, rates):
            band = self.scorer.band(values, thresholds)
            prediction[rows] = band.prediction[:, 0]
            quantiles[rows] = np.hstack([band.lower[:, 0], band.upper[:, 0]])[:, which + upper * len(rates)]
        return prediction, self.bounds.clip(quantiles)

    def cdf(self, block: Block, reader: PredictionReader, values: np.ndarray) -> np.ndarray:
        """The predictive probability of a y up to each value: rows x values. Ties and the new row count half."""
        scores, found = self._sorted, np.empty((len(block), len(values)))
        for rows, segments, residuals in self._residuals(block, reader, values):
            below, up_to = (scores.count_below(segments, residuals, inclusive) for inclusive in (False, True))
            found[rows] = (below + up_to + 1) / (2 * (scores.total_of(segments) + 1))
        found[:, values < self.bounds.low], found[:, values >= self.bounds.high] = 0, 1
        return found

    def cdf_needs(self, block: Block, reader: PredictionReader, values: np.ndarray) -> Iterator[ScoreRanges]:
        """As `needs`, for `cdf`."""
        return (ScoreRanges(segments, own, own) for _, segments, own in self._residuals(block, reader, values))

    def _bands(self, block: Block, reader: PredictionReader, alphas: np.ndarray) -> BandsByRows:
        for rows, values, thresholds in self._thresholds(block, reader, alphas / self.scorer.sides):
            yield rows, self.scorer.band(values, thresholds)

    def _thresholds(
        self, block: Block, reader: PredictionReader, rates: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Runs of rows, with their predictions and thresholds as `Scorer.band` takes them. ``rates`` are for a side."""
        strata = stratum_codes(block, self.levels)
        if self.selected is not None:
            by_stratum = self.selected.thresholds(rates)
        elif self.shift is None:
            by_stratum = self._sorted.thresholds(rates, self.delta_of_a_side)
        for rows, values in reader.every(block):
            if self.shift is not None:
                weights = shift_weights(self.shift, block, rows, "X_new")
                yield rows, values[0], self._sorted.weighted_thresholds(rates, strata[rows], weights)
            elif self.levels is not None:
                yield rows, values[0], np.where(strata[rows, None] < 0, np.inf, by_stratum[:, strata[rows]])
            else:
                yield rows, values[0], by_stratum

    def _segments(self, strata: np.ndarray) -> np.ndarray:
        return np.where(strata < 0, -1, self._sorted.segments[:, strata])

    def _residuals(
        self, block: Block, reader: PredictionReader, values: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Runs of rows, with their segments (rows x 1) and the signed score of each value of y (rows x values)."""
        segments = self._segments(stratum_codes(block, self.levels))[1, :, None]
        for batch, predictions in reader.every(block):
            for own in gen_batches(batch.stop - batch.start, max(_LOOK_UPS_AT_ONCE // len(values), 1)):
                rows = slice(batch.start + own.start, batch.start + own.stop)
                yield rows, segments[rows], self.scorer.residuals(predictions[0, :, own], values)


@dataclass
class InSampleCalibration(Calibration):
    """For the rows that calibrate, each against the others of its part, at the error rates that were asked for.

    Both arrays are parts x alphas: a part's score at the conformal rank for one row less, and at the next rank.
    """

    at_rank: np.ndarray
    at_next_rank: np.ndarray

    def _bands(self, block: Block, reader: PredictionReader, alphas: np.ndarray) -> BandsByRows:
        for batch in reader.held_out(block):
            at_rank, at_next = self.at_rank[batch.folds], self.at_next_rank[batch.folds]
            # Leaving out a row at or below the rank moves the next score down to it. The midpoint ignores rounding.
            below = at_rank / 2 + at_next / 2 > self.scorer.scores(batch).T
            yield batch.rows, self.scorer.band(batch.values, np.where(below, at_next, at_rank)[None], batch.folds)


@dataclass
class CVPlusCalibration(Calibration):
    """For CV+. The scores have a stratum for each fold. The last fit, on all rows, gives the point prediction."""

    def needs(self, block: Block, reader: PredictionReader, alphas: np.ndarray) -> Iterator[ScoreRanges]:
        rounded = self._sorted.rounded_down(), self._sorted
        for _, _, arguments in self._terms(block, reader, alphas):
            yield from cv_plus_needs(rounded, *arguments)

    def _bands(self, block: Block, reader: PredictionReader, alphas: np.ndarray) -> BandsByRows:
        for rows, prediction, arguments in self._terms(block, reader, alphas):
            lower, upper = cv_plus_ends(self._sorted, *arguments)
            yield rows, Band(prediction[:, None], lower[:, None], upper[:, None])

    def _terms(
        self, block: Block, reader: PredictionReader, alphas: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray, tuple]]:
        """Runs of rows, with their point predictions and the arguments of `cv_plus_ends` after the scores."""
        ranks = np.array(conformal_ranks(alphas, self._sorted.counts.sum()))
        transforms = self.scorer.scales.transforms.get(0, [])
        for rows, values in reader.every(block):
            predictions, _, _, spreads = self.scorer.score.terms(values[:, 0])
            yield (
                rows,
                predictions[-1],
                (predictions[:-1], None if spreads is None else spreads[:-1], ranks, transforms),
            )


def stratum_codes(block: Block, levels: pd.Index | None) -> np.ndarray:
    """The position of each row's ``by`` among the levels, or -1. Without levels, all rows are in stratum 0."""
    if levels is None:
        return np.zeros(len(block), dtype=np.int8)
    return level_codes(levels, block.columns["by"]).astype(np.min_scalar_type(-1 - len(levels)))  # sorted by counting


def warn_if_infinite(
    count: int,
    alphas: np.ndarray,
    subject: str = "The band is infinite",
    sides: int = 1,
    *,
    delta: float | None = None,
    units: str = "rows",
) -> None:
    """Warn if ``count`` calibration rows, or other ``units`` such as groups, are too few for the least error rate."""
    alpha = float(alphas.min())
    if count < (needed := rows_needed(alpha / sides, None if delta is None else delta / sides)):
        asked = f"alpha={alpha:g}" + ("" if delta is None else f" with delta={delta:g}")
        warn(f"{subject}: {asked} needs at least {needed:,} calibration {units}, and there are {count:,}.")
