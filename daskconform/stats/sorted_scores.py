"""Calibration scores in order, and the conformal thresholds that follow from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from daskconform.stats.compiled import kernel
from daskconform.stats.ranks import as_fraction, conformal_ranks
from daskconform.stats.rounding import tolerance

ExactWeights = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From segments and a score for each, to the weight of that segment's scores up to it, as fractions."""

_WORTH_AN_INDEX = 32  # scores for each one that is searched for
_SAMPLE, _SAMPLING_MARGIN = 4096, 0.04  # the quantiles of that many scores are seldom further off in level


@dataclass
class SortedScores:
    """One or more series of scores of the same rows, sorted within strata of those rows, such as folds or classes.

    One series within one stratum is a segment, number ``series * n_strata + stratum``. Segment s is
    ``values[bounds[s]:bounds[s + 1]]``, and segment -1 stands for a stratum without scores. Each score weighs 1, unless
    ``weight_up_to`` holds the running sums of other weights within each segment, in units of ``unit``. For rows in
    dependent groups, ``group_sizes`` has the size of each score's group, and its weight is the reciprocal.
    """

    values: np.ndarray
    bounds: np.ndarray
    n_strata: int
    weight_up_to: np.ndarray | None = None
    unit: float = 1.0
    group_sizes: np.ndarray | None = None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

    def __sizeof__(self) -> int:
        return sum(own.nbytes for own in vars(self).values() if isinstance(own, np.ndarray))

    @classmethod
    def of(
        cls,
        scores: np.ndarray,
        strata: np.ndarray,
        n_strata: int,
        weights: np.ndarray | None = None,
        level: float = 0.0,
    ) -> Self:
        """``scores`` is series x rows. ``strata`` numbers each row's stratum from 0.

        If no quantile below ``level`` will be asked for, low weighted scores may be rounded up instead of sorted.
        """
        if weights is None:
            return cls(*_sorted(scores, strata, n_strata), n_strata)
        unit = float(weights.max(initial=0)) or 1.0  # so that their sum cannot overflow
        values, bounds, rows = _sorted_with_rows(scores, strata, n_strata, weights := weights / unit, level)
        return cls(values, bounds, n_strata, running_sums(weights.take(rows), bounds), unit)

    @classmethod
    def of_groups(
        cls, scores: np.ndarray, strata: np.ndarray, n_strata: int, group_sizes: np.ndarray, level: float = 0.0
    ) -> Self:
        """As `of`, for rows in dependent groups, each with the size of its whole group."""
        values, bounds, rows = _sorted_with_rows(scores, strata, n_strata, weights := 1 / group_sizes, level)
        sums = running_sums(weights.take(rows), bounds)
        return cls(values, bounds, n_strata, sums, group_sizes=group_sizes.take(rows))

    @property
    def segments(self) -> np.ndarray:
        """Their numbers, as series x strata."""
        return np.arange(len(self.bounds) - 1).reshape(-1, self.n_strata)

    @property
    def totals(self) -> np.ndarray:
        """The weight of each stratum, which is its number of rows if each weighs 1."""
        return self.total_of(self.segments[0])

    def total_of(self, segments: np.ndarray) -> np.ndarray:
        """The weight of all scores in each of these segments, infinite ones included."""
        return self.count_below(segments, np.inf, inclusive=True)

    @property
    def counts(self) -> np.ndarray:
        """The `totals` as whole numbers: the rows in each stratum, or its dependent groups."""
        return (self.totals * (1 + tolerance())).astype(np.int64)

    def span(self, segment: int) -> slice:
        return slice(self.bounds[segment], self.bounds[segment + 1])

    def search(self, segments: ArrayLike, scores: ArrayLike, inclusive: bool = False) -> np.ndarray:
        """The position in ``values`` after a segment's scores below each of these (or up to it). Both broadcast."""
        if np.size(scores) * _WORTH_AN_INDEX < len(self.values):
            return _searched(self.values, self.bounds, segments, scores, inclusive)
        return _searched(self.values, self.bounds, segments, scores, inclusive, self._index)

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        return _index_of(self.values, self.bounds)

    def count_below(self, segments: ArrayLike, scores: ArrayLike, inclusive: bool = False) -> np.ndarray:
        """The weight of a segment's scores below each of these (or up to it). Both broadcast."""
        return self.weight_before(segments, self.search(segments, scores, inclusive))

    def weight_before(self, segments: ArrayLike, positions: np.ndarray) -> np.ndarray:
        """The weight of a segment's scores before each position in ``values``."""
        counts = positions - self.bounds[np.asarray(segments)]
        return counts if self.weight_up_to is None else np.where(counts > 0, self.weight_up_to[positions - 1], 0.0)

    def value_at(self, segments: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The least score of a segment up to which it has each weight (or rank), else infinity. Both broadcast."""
        if self.weight_up_to is None:
            positions = self.bounds[segments] + weights - 1
        else:
            positions = _searched(self.weight_up_to, self.bounds, segments, weights, False)
        return np.where(positions < self.bounds[segments + 1], self.values.take(positions, mode="clip"), np.inf)

    def ranks(self, alphas: np.ndarray, delta: float | None = None) -> np.ndarray:
        """Strata x alphas: the conformal rank, counted from 1."""
        counts, which = np.unique(self.counts, return_inverse=True)
        return np.array([conformal_ranks(alphas, count, delta) for count in counts.tolist()])[which]

    def thresholds(self, alphas: np.ndarray, delta: float | None = None) -> np.ndarray:
        """Series x strata x alphas: the conformal threshold, or infinity where a stratum is too small."""
        if self.group_sizes is not None:
            return self.hierarchical_thresholds(alphas, self.exact_weights)
        return self.value_at(self.segments[..., None], self.ranks(alphas, delta))

    def weighted_thresholds(self, alphas: np.ndarray, strata: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Series x new rows x alphas: the 1 - alpha quantile, with each new row's own weight placed on infinity.

        ``strata`` and ``weights`` are those of the new rows.
        """
        totals = np.append(self.totals, 0)[strata]
        segments = np.where(totals > 0, self.segments[:, strata], -1)
        # A sum of weights that equals the level must not be lost to rounding.
        levels = _levels(alphas) * (1 - tolerance() / 16)
        with np.errstate(over="ignore"):
            return self.value_at(segments[..., None], (totals + weights / self.unit)[:, None] * levels)

    def hierarchical_range(self, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest that `hierarchical_thresholds` can be, given the rounding of the weights."""
        wanted, segments = (self.totals[:, None] + 1) * _levels(alphas), self.segments[..., None]
        return self.value_at(segments, wanted * (1 - tolerance())), self.value_at(segments, wanted * (1 + tolerance()))

    def hierarchical_thresholds(self, alphas: np.ndarray, exact_weights: ExactWeights) -> np.ndarray:
        """Series x strata x alphas: the 1 - alpha quantile, with the weight of one whole group placed on infinity.

        Where a running sum of weights is within rounding of the level, rational arithmetic decides.
        """
        low, high = (own.reshape(-1, len(alphas)) for own in self.hierarchical_range(alphas))
        levels = np.array([1 - as_fraction(alpha) for alpha in alphas.tolist()], dtype=object)
        while (unsure := low < high).any():
            (segments, slots), scores = np.nonzero(unsure), low[unsure]
            with_totals = np.append(scores, np.full(len(scores), np.inf))
            reached, totals = exact_weights(np.tile(segments, 2), with_totals).reshape(2, -1)
            after = self.search(segments, scores, inclusive=True)
            following = np.where(after < self.bounds[segments + 1], self.values.take(after, mode="clip"), np.inf)
            enough = reached >= levels[slots] * (totals + 1)
            low[unsure], high[unsure] = np.where(enough, scores, following), np.where(enough, scores, high[unsure])
        return high.reshape(-1, self.n_strata, len(alphas))

    def exact_weights(self, segments: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """For rows in groups, `count_below` with ``inclusive``, as fractions."""
        assert self.group_sizes is not None
        spans = list(zip(self.bounds[segments].tolist(), self.search(segments, scores, True).tolist(), strict=True))
        sums = {span: _sum_of_reciprocals(self.group_sizes[slice(*span)]) for span in set(spans)}
        return np.array([sums[span] for span in spans], dtype=object)

    def rounded_down(self) -> Self:
        """With each weight moved to the score before it in its segment."""
        before = np.maximum(np.arange(len(self.values)) - 1, np.repeat(self.bounds[:-1], np.diff(self.bounds)))
        return replace(self, values=self.values[before])


@dataclass
class SelectedScores:
    """The thresholds at a few error rates, as series x strata x alphas, and the ``counts`` of `SortedScores`."""

    alphas: np.ndarray
    values: np.ndarray
    counts: np.ndarray

    def thresholds(self, alphas: np.ndarray) -> np.ndarray:
        """Series x strata x alphas, for error rates among those that were selected."""
        if np.array_equal(alphas, self.alphas):
            return self.values
        return self.values[..., (alphas[:, None] == self.alphas).argmax(axis=1)]


def _levels(alphas: np.ndarray) -> np.ndarray:
    return np.array([float(1 - as_fraction(alpha)) for alpha in alphas.tolist()])


def _sum_of_reciprocals(sizes: np.ndarray) -> Fraction:
    distinct, counts = np.unique(sizes, return_counts=True)
    return sum(map(Fraction, counts.tolist(), distinct.tolist()), Fraction())


def _by_stratum(scores: np.ndarray, strata: np.ndarray, n_strata: int) -> tuple[np.ndarray | slice, np.ndarray]:
    """The rows in order of stratum, and the ``bounds`` of `SortedScores`."""
    if n_strata == 1:
        return slice(None), np.arange(len(scores) + 1) * scores.shape[1]
    order = np.argsort(strata.astype(np.min_scalar_type(n_strata)), kind="stable")  # a narrow type sorts by counting
    return order, np.append(0, np.tile(np.bincount(strata, minlength=n_strata), len(scores)).cumsum())


def _sorted(scores: np.ndarray, strata: np.ndarray, n_strata: int) -> tuple[np.ndarray, np.ndarray]:
    """The ``values`` and ``bounds`` of `SortedScores`."""
    order, bounds = _by_stratum(scores, strata, n_strata)
    values = scores[:, order].flatten()
    for segment in np.flatnonzero(np.diff(bounds) > 1).tolist():
        values[bounds[segment] : bounds[segment + 1]].sort()
    return values, bounds


def _sorted_with_rows(
    scores: np.ndarray, strata: np.ndarray, n_strata: int, weights: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `_sorted`, and the row of each value. For ``level``, see `SortedScores.of`."""
    order, bounds = _by_stratum(scores, strata, n_strata)
    values, rows, weights = scores[:, order].flatten(), np.empty(bounds[-1], np.intp), weights[order]
    for segment in np.flatnonzero(np.diff(bounds)).tolist():
        span, first = slice(bounds[segment], bounds[segment + 1]), bounds[segment % n_strata]
        own = values[span]
        rows[span] = _sort_above(own, _below_quantile(own, weights[first : first + len(own)], level))
        if not isinstance(order, slice):
            rows[span] = order[first:][rows[span]]
    return values, bounds, rows


def _sort_above(scores: np.ndarray, floor: float) -> np.ndarray:
    """In place, raise the scores to at least ``floor`` and sort them. Returns where each was."""
    if floor == -np.inf:
        places = scores.argsort()
        scores[:] = scores[places]
        return places
    is_low = scores <= floor
    low, high = np.flatnonzero(is_low), np.flatnonzero(~is_low)
    high = high[scores[high].argsort()]
    scores[len(low) :], scores[: len(low)] = scores[high], floor
    return np.concatenate([low, high])


def _below_quantile(scores: np.ndarray, weights: np.ndarray, level: float) -> float:
    """A number under the weighted quantile at ``level``: a little under, unless a sample of the scores misleads."""
    if level <= _SAMPLING_MARGIN or len(scores) < 2 * _SAMPLE:
        return -np.inf
    sample = slice(None, None, len(scores) // _SAMPLE)
    order = scores[sample].argsort()
    running = weights[sample][order].cumsum()
    guess = scores[sample][order[running.searchsorted((level - _SAMPLING_MARGIN) * running[-1])]]
    is_under = weights @ (scores <= guess) < (level - 1e-6) * weights.sum()  # by more than any rounding
    return guess if is_under else -np.inf


@kernel()
def running_sums(weights: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The cumulative sums within each ``weights[bounds[s]:bounds[s + 1]]``, each with only its last rounding error."""
    sums = np.empty(len(weights))
    for segment in range(len(bounds) - 1):
        total = lost = 0.0
        for i in range(bounds[segment], bounds[segment + 1]):
            more = total + weights[i]
            lost += min(total, weights[i]) - (more - max(total, weights[i]))
            total, sums[i] = more, more + lost
    return sums


def _searched(
    ordered: np.ndarray,
    bounds: np.ndarray,
    segments: ArrayLike,
    queries: ArrayLike,
    inclusive: bool,
    index: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    shape = np.broadcast_shapes(np.shape(segments), np.shape(queries))
    segments, queries = np.full(shape, segments, np.int64).ravel(), np.full(shape, queries, np.float64).ravel()
    if index is None:
        return _search(ordered, bounds, segments, queries, inclusive).reshape(shape)
    return _search_by_index(ordered, bounds, segments, queries, inclusive, *index).reshape(shape)


@kernel()
def _bucket(score: float, least: float, scale: float, count: int) -> int:
    """Where the score would be among ``count`` values if they were evenly spaced, 1 / ``scale`` apart.

    It never falls as the score rises, whatever the rounding, and is 0 where the arithmetic gives NaN.
    """
    place = (score - least) * scale
    return int(min(place, count - 1.0)) if place > 0 else 0


@kernel()
def _index_of(ordered: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``firsts``, and each segment's scale. Segment s has its `_bucket` b from ``firsts[bounds[s] + b]`` on."""
    counts, scales = np.zeros(len(ordered) + 1, np.int64), np.zeros(len(bounds) - 1)
    for segment in np.flatnonzero(np.diff(bounds)):
        start, stop = bounds[segment], bounds[segment + 1]
        scales[segment] = scale = (stop - start) / (ordered[stop - 1] - ordered[start])
        for i in range(start, stop):
            counts[start + _bucket(ordered[i], ordered[start], scale, stop - start) + 1] += 1
    return counts.cumsum(), scales


@kernel()
def _search_by_index(
    ordered: np.ndarray,
    bounds: np.ndarray,
    segments: np.ndarray,
    queries: np.ndarray,
    inclusive: bool,
    firsts: np.ndarray,
    scales: np.ndarray,
) -> np.ndarray:
    """As `_search`, but each query bisects only the values of its own bucket."""
    found, lengths = np.empty(len(queries), np.int64), np.zeros(len(queries), np.int64)
    for i in range(len(queries)):
        start, stop = bounds[segments[i]], bounds[segments[i] + 1]
        found[i] = start
        if start < stop:
            bucket = start + _bucket(queries[i], ordered[start], scales[segments[i]], stop - start)
            found[i], lengths[i] = firsts[bucket], firsts[bucket + 1] - firsts[bucket]
    return _bisect(ordered, found, lengths, queries, inclusive)


@kernel()
def _search(
    ordered: np.ndarray, bounds: np.ndarray, segments: np.ndarray, queries: np.ndarray, inclusive: bool
) -> np.ndarray:
    """Segment -1 gives the array's length."""
    starts = bounds[segments]
    return _bisect(ordered, starts, np.maximum(bounds[segments + 1] - starts, 0), queries, inclusive)


@kernel()
def _bisect(
    ordered: np.ndarray, found: np.ndarray, lengths: np.ndarray, queries: np.ndarray, inclusive: bool
) -> np.ndarray:
    """Moves each of ``found`` on, past those of the next ``lengths`` values that come before its query.

    Many queries go in step and without branches, so that their reads of memory overlap.
    """
    unsettled = np.empty(256, np.uint64)
    for start in range(0, len(queries), len(unsettled)):
        count = 0
        for i in range(start, min(start + len(unsettled), len(queries))):
            unsettled[count] = i
            count += lengths[i] > 0
        while count:
            before, count = count, 0
            for slot in range(before):
                j = unsettled[slot]
                half = lengths[j] >> 1
                value = ordered[np.uint64(found[j] + half)]
                found[j] += (lengths[j] - half) * ((value < queries[j]) | (inclusive & (value == queries[j])))
                lengths[j], unsettled[count] = half, j
                count += half > 0
    return found
