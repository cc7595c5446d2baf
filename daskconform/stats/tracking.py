"""Quantile tracking: conformal thresholds for sequences of scores, corrected by how often they were exceeded.

A step is one distinct time. At step t a series' threshold is exp(l) times the conformal threshold of its latest
scores, among those at least ``horizon`` steps old. When a step becomes known, l rises by a learning rate times
(the share of its rows missed - alpha). This is Angelopoulos, Candès and Tibshirani's (2023) method, on a log scale
and with a floor under l.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskconform.stats.compiled import kernel
from daskconform.stats.ranks import as_fraction

_FEW_CHANGES = 16  # up to this many, scores are inserted into a sorted window; past it, the window is sorted anew

# While predictions are exact, as for a product that sells nothing, no threshold misses. Without a floor l would keep
# falling, and the band would stay empty for hundreds of steps once the errors began.
_LEAST_LOG_SCALE = -3.0


def window_size(alpha: float) -> int:
    """How many of the latest scores set a threshold. A window takes whole steps, so it may hold more."""
    return max(100, math.ceil(10 / as_fraction(alpha)))


class PooledThresholds(NamedTuple):
    """What a series with too few scores of its own borrows: the conformal thresholds of all series' latest scores."""

    steps: np.ndarray  # (steps,), in order
    values: np.ndarray  # (sides, alphas, steps)


@dataclass(frozen=True)
class PooledScores:
    """The recent rows of all series together."""

    alphas: np.ndarray  # the error rates of one side
    horizon: int
    steps: np.ndarray  # (rows,)
    scores: np.ndarray  # (sides, rows)

    def __sizeof__(self) -> int:
        return self.steps.nbytes + self.scores.nbytes

    def advance(self, steps: np.ndarray, scores: np.ndarray) -> tuple["PooledScores", PooledThresholds]:
        """As `QuantileTracker.advance`, with thresholds for each distinct step."""
        steps = np.concatenate([self.steps, steps])
        order, bounds = np.argsort(steps, kind="stable"), np.array([0, len(steps)])
        steps, scores = steps[order], np.concatenate([self.scores, scores], axis=1).take(order, axis=1)
        is_new = order >= len(self.steps)
        firsts = np.flatnonzero(is_new & (np.diff(steps, prepend=-1) > 0))
        values = np.empty((len(scores), len(self.alphas), len(firsts)))
        for side, level, bases in _bases(bounds, steps, scores, is_new, self.alphas, self.horizon):
            values[side, level] = bases[firsts]
        needed = _still_needed(bounds, steps, self.horizon, window_size(float(self.alphas.min())))
        kept = replace(self, steps=steps[needed], scores=scores.compress(needed, axis=1))
        return kept, PooledThresholds(steps[firsts], values)

    def forecast(self) -> PooledThresholds:
        """The thresholds once all steps so far are known."""
        return self.advance(np.array([self.steps.max(initial=0) + self.horizon]), np.zeros((len(self.scores), 1)))[1]


@dataclass(frozen=True)
class QuantileTracker:
    """The state of any number of series: their recent rows, sorted by series and step, and l before those rows.

    Each row has one score for each side of its band, and a threshold for each side and error rate.
    """

    alphas: np.ndarray  # the error rates of one side
    horizon: int
    series: np.ndarray  # (rows,)
    steps: np.ndarray  # (rows,)
    scores: np.ndarray  # (sides, rows)
    thresholds: np.ndarray  # (sides, alphas, rows); NaN where there was no band
    log_scales: np.ndarray  # (sides, alphas, series)

    @classmethod
    def start(cls, alphas: np.ndarray, horizon: int, sides: int = 1) -> "QuantileTracker":
        none, empty = np.empty(0, dtype=np.int64), np.empty((sides, len(alphas), 0))
        return cls(alphas, horizon, none, none, np.empty((sides, 0)), empty, empty)

    def __sizeof__(self) -> int:
        return sum(own.nbytes for own in (self.series, self.steps, self.scores, self.thresholds, self.log_scales))

    @property
    def learning_rate(self) -> float:
        return 0.2 / math.sqrt(self.horizon)

    def advance(
        self, series: np.ndarray, steps: np.ndarray, scores: np.ndarray, pooled: "PooledThresholds | None" = None
    ) -> tuple["QuantileTracker", np.ndarray]:
        """Take in whole steps that are later than all so far, with their rows in any order.

        ``series`` numbers each row's series from 0, and ``scores`` is sides x rows. Returns the new state, and the
        threshold that each row had at its time, as sides x rows x alphas. A tracker that has only some of the series
        is given the ``pooled`` thresholds of all.
        """
        earlier, new = len(self.steps), (steps, scores)
        series, steps = np.concatenate([self.series, series]), np.concatenate([self.steps, steps])
        by_step = np.argsort(steps, kind="stable")
        order = by_step[np.argsort(series[by_step].astype(np.min_scalar_type(series.max(initial=0))), kind="stable")]
        unknown = np.full((*self.thresholds.shape[:2], len(order) - earlier), np.nan)
        unseen = max(series.max(initial=0) + 1 - self.log_scales.shape[2], 0)
        joined = replace(
            self,
            series=series[order],
            steps=steps[order],
            scores=np.concatenate([self.scores, scores], axis=1).take(order, axis=1),
            thresholds=np.concatenate([self.thresholds, unknown], axis=2).take(order, axis=2),
            log_scales=np.pad(self.log_scales, ((0, 0), (0, 0), (0, unseen))),
        )
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        if pooled is None and joined.log_scales.shape[2] > 1:
            pooled = self.pooled().advance(*new)[1]
        needed = joined._track(order >= earlier, pooled)
        trimmed = replace(
            joined,
            series=joined.series[needed],
            steps=joined.steps[needed],
            scores=joined.scores.compress(needed, axis=1),
            thresholds=joined.thresholds.compress(needed, axis=2),
        )
        return trimmed, joined.thresholds.take(place[earlier:], axis=2).swapaxes(1, 2)

    def pooled(self) -> PooledScores:
        return PooledScores(self.alphas, self.horizon, self.steps, self.scores)

    def forecast(self, n_series: int, pooled: PooledThresholds | None = None) -> np.ndarray:
        """The thresholds of the first ``n_series`` series once all steps so far are known: sides x series x alphas.

        A tracker that has only some of the series is given `PooledScores.forecast` of all.
        """
        steps = np.full(n_series, self.steps.max(initial=0) + self.horizon if pooled is None else pooled.steps[0])
        return self.advance(np.arange(n_series), steps, np.zeros((len(self.scores), n_series)), pooled)[1]

    def _track(self, is_new: np.ndarray, pooled: PooledThresholds | None) -> np.ndarray:
        """Fill in the new rows' thresholds. Returns a mask of the rows that later steps need, moving l up to them."""
        bounds = np.searchsorted(self.series, np.arange(self.log_scales.shape[2] + 1))
        needed = _still_needed(bounds, self.steps, self.horizon, window_size(float(self.alphas.min())))
        for side, level, bases in _bases(bounds, self.steps, self.scores, is_new, self.alphas, self.horizon):
            if pooled is not None:
                short = np.flatnonzero(is_new & np.isnan(bases))
                bases[short] = pooled.values[side, level, np.searchsorted(pooled.steps, self.steps[short])]
            state = self.thresholds[side, level], self.log_scales[side, level]
            scores, alpha = self.scores[side], self.alphas[level]
            _correct(bounds, self.steps, scores, bases, is_new, needed, *state, self.horizon, alpha, self.learning_rate)
        return needed


def _bases(
    bounds: np.ndarray, steps: np.ndarray, scores: np.ndarray, is_new: np.ndarray, alphas: np.ndarray, horizon: int
) -> Iterator[tuple[int, int, np.ndarray]]:
    """`_window_thresholds` for each side and error rate, with their numbers."""
    for side, own in enumerate(scores):
        for level, alpha in enumerate(alphas.tolist()):
            rule = horizon, window_size(alpha), *(1 - as_fraction(alpha)).as_integer_ratio()
            yield side, level, _window_thresholds(bounds, steps, own, is_new, *rule)


@kernel()
def _step_end(steps: np.ndarray, first: int, stop: int) -> int:
    """The position after the rows that have the step of row ``first``."""
    last = first + 1
    while last < stop and steps[last] == steps[first]:
        last += 1
    return last


@kernel()
def _window_thresholds(
    bounds: np.ndarray,
    steps: np.ndarray,
    scores: np.ndarray,
    is_new: np.ndarray,
    horizon: int,
    window: int,
    covered: int,
    of: int,
) -> np.ndarray:
    """For each new row, the conformal threshold of its series' window, at coverage ``covered / of``; NaN if infinite.

    Series s has rows ``bounds[s]`` to ``bounds[s + 1]``, in order of step.
    """
    found, ordered = np.full(len(steps), np.nan), np.empty(len(steps) + 1)
    for series in range(len(bounds) - 1):
        oldest = known = row = bounds[series]
        while row < bounds[series + 1] and not is_new[row]:
            row += 1
        while row < bounds[series + 1]:
            was_oldest, was_known, last = oldest, known, _step_end(steps, row, bounds[series + 1])
            while steps[known] <= steps[row] - horizon:
                known += 1
            while known - oldest > window and steps[oldest] != steps[known - window]:
                oldest += 1
            count = known - oldest
            if known - was_known + oldest - was_oldest > _FEW_CHANGES:
                for place, score in enumerate(np.sort(scores[oldest:known])):  # a slice would compile slowly
                    ordered[place] = score
            else:
                _slide(ordered, was_known - was_oldest, scores[was_known:known], scores[was_oldest:oldest])
            rank = ((count + 1) * covered + of - 1) // of
            if rank <= count:
                base, largest = ordered[rank - 1], max(-ordered[0], ordered[count - 1])
                found[row:last] = base if abs(base) > 1e-12 * largest else largest  # no factor could make 0 grow
            row = last
    return found


@kernel()
def _slide(ordered: np.ndarray, count: int, entering: np.ndarray, leaving: np.ndarray) -> None:
    """Keep the first ``count`` values of ``ordered`` sorted, as some enter and some leave."""
    for score in entering:
        place = count
        while place and ordered[place - 1] > score:
            ordered[place] = ordered[place - 1]
            place -= 1
        ordered[place] = score
        count += 1
    for score in leaving:
        count -= 1
        for place in range(np.searchsorted(ordered[:count], score), count):
            ordered[place] = ordered[place + 1]


@kernel()
def _still_needed(bounds: np.ndarray, steps: np.ndarray, horizon: int, window: int) -> np.ndarray:
    """A mask of the rows that are in a window of the next step, or not yet known at it."""
    needed, following = np.ones(len(steps), dtype=np.bool_), steps.max() + 1 if len(steps) else 0
    for series in range(len(bounds) - 1):
        own = steps[bounds[series] : bounds[series + 1]]
        known = np.searchsorted(own, following - horizon, side="right")
        if known > window:
            needed[bounds[series] : bounds[series] + np.searchsorted(own, own[known - window])] = False
    return needed


@kernel()
def _correct(
    bounds: np.ndarray,
    steps: np.ndarray,
    scores: np.ndarray,
    bases: np.ndarray,
    is_new: np.ndarray,
    needed: np.ndarray,
    thresholds: np.ndarray,
    log_scales: np.ndarray,
    horizon: int,
    alpha: float,
    rate: float,
) -> None:
    """Set the new rows' ``thresholds`` from their ``bases``, and ``log_scales`` to l before the ``needed`` rows."""
    for series in range(len(bounds) - 1):
        log_scale, known, stop = log_scales[series], bounds[series], bounds[series + 1]
        for row in range(known, stop + 1):
            while known < row and (steps[known] <= steps[row] - horizon if row < stop else not needed[known]):
                last, missed = _step_end(steps, known, stop), 0
                for own in range(known, last):
                    missed += scores[own] > thresholds[own]
                if not np.isnan(thresholds[known]):
                    log_scale = max(log_scale + rate * (missed / (last - known) - alpha), _LEAST_LOG_SCALE)
                if not needed[known]:
                    log_scales[series] = log_scale
                known = last
            if row < stop and is_new[row]:
                # A signed or quantile score can have a negative threshold, which must rise with l all the same.
                factor = np.exp(log_scale)
                thresholds[row] = bases[row] * (factor if bases[row] >= 0 else 2 - factor)
