"""The gradients and Hessians of generalised linear models, summed over a block of rows.

An *encoded* block has a matrix of numbers as X, each row's levels of the categorical columns in the row column
`CODES`, and a class's number as y. Its *design* has a column of ones, the numbers, and an indicator for each level.
The indicators are never built.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from daskconform.data.block import Block
from daskconform.fitting.engines.glm.distributions import Distribution
from daskconform.fitting.preprocessing.design import add_levels
from daskconform.fitting.preprocessing.training_sets import row_sets, sets_of_fits
from daskconform.fitting.spec import FitSpec
from daskconform.runtime.context import stop_if_cancelled
from daskconform.stats.compiled import kernel

CODES = "level codes"
"""An array of (rows, categorical columns), holding the position of a level among all levels."""

_CACHED_VALUES = 2**16
_WORTH_SHARING = 256  # rows in a test set
_MANY_GRAMS, _NARROW = 8, 64  # so many Gram matrices of so few columns are quickest from the columns' products
_lower_triangle = cache(np.tril_indices)


@dataclass
class FoldLoss:
    """One fold's weighted loss."""

    fold: int
    distribution: Distribution
    centre: np.ndarray  # (numbers,)
    weight: float  # of all its training rows
    classes: np.ndarray | None = None  # the numbers of those in its training rows
    class_weights: np.ndarray | None = None  # one for each of ``classes``


class Query(NamedTuple):
    """The points at which a pass is to take the derivatives of a loss."""

    loss: FoldLoss
    coef: np.ndarray  # (fits, outputs, design columns)
    anchors: np.ndarray  # the positions of the fits whose Hessians are wanted too

    def zeros(self) -> list[np.ndarray]:
        """The gradients, shaped as ``coef``, and Gram matrices, (anchors, terms, columns, columns), of no rows."""
        width = self.coef.shape[2]
        return [np.zeros(self.coef.shape), np.zeros((len(self.anchors), self.loss.distribution.n_terms, width, width))]


class GlmRows:
    """Some ``rows`` of an encoded block, with the y that they have in ``loss``."""

    def __init__(self, block: Block, spec: FitSpec, loss: FoldLoss, rows: np.ndarray) -> None:
        if (weights := spec.weights(block)) is not None:
            rows = rows[weights[rows] > 0]
            weights = weights[rows]
        y = spec.y_for(block, loss.fold)[rows]
        if loss.classes is not None and loss.classes[-1] >= len(loss.classes):
            y = np.searchsorted(loss.classes, y)
        self.loss, self.rows, self._y, self._weights = loss, rows, y.astype(np.float64), weights
        self._X, self._codes = block.X.view(), block.columns.get(CODES)
        self._X.flags.writeable = False  # numba would compile once for writable blocks and again for the others

    @property
    def weight(self) -> float:
        weights = self._weights_of(slice(None), self.loss.class_weights)
        return float(len(self.rows) if weights is None else weights.sum())

    def _weights_of(self, run: slice, class_weights: np.ndarray | None) -> np.ndarray | None:
        """(..., rows), from ``class_weights`` of (..., classes)."""
        weights = None if self._weights is None else self._weights[run]
        if class_weights is None:
            return weights
        return class_weights.take(self._y[run].astype(np.intp), axis=-1) * (1.0 if weights is None else weights)

    def add_sums(self, queries: Sequence[Query], totals: Sequence[list[np.ndarray]]) -> None:
        """Add to each query's `Query.zeros`. Only the lower triangles of the Gram matrices are complete.

        The queries' losses must have the same y, so that their fits can be stacked in one matrix product.
        """
        loss, counts = self.loss, [len(query.coef) for query in queries]
        starts, (_, outputs, width) = np.cumsum([0, *counts]), queries[0].coef.shape
        coef, dense = np.concatenate([query.coef for query in queries]).reshape(-1, width), 1 + len(loss.centre)
        anchors = np.concatenate([start + query.anchors for start, query in zip(starts, queries, strict=False)])
        grams = [gram for _, own in totals for gram in own.reshape(-1, width, width)]
        class_weights = None
        if loss.class_weights is not None:
            class_weights = np.repeat(np.array([query.loss.class_weights for query in queries]), counts, axis=0)
        by_level, level_sums = np.ascontiguousarray(coef[:, dense:].T), np.zeros((width - dense, len(coef)))
        sums, dense_grams = np.zeros((len(coef), dense)), np.zeros((len(grams), dense, dense))
        least = 1024 if grams and dense > _NARROW else 256  # BLAS needs so many rows to repay a wide Gram matrix
        # An odd number of cache lines, so that the fits' rows of scores do not evict each other.
        height = 8 * (max(_CACHED_VALUES // (len(coef) + len(grams) + dense), least) // 8 | 1)
        tile = np.ones((min(height, len(self.rows)), dense))
        for first in range(0, len(self.rows), height):
            run = slice(first, first + height)
            rows = self.rows[run]
            numbers, codes = tile[: len(rows)], None if self._codes is None else self._codes.take(rows, axis=0)
            _gather(self._X, rows, loss.centre, numbers)
            flat = coef[:, :dense] @ numbers.T
            if codes is not None:
                add_levels(codes, by_level, flat)
            scores = flat.reshape(-1, outputs, len(rows))
            curvatures = loss.distribution.derivatives(scores, self._y[run], anchors)
            if (weights := self._weights_of(run, class_weights)) is not None:
                scores *= weights[..., None, :]
                curvatures *= weights if class_weights is None else weights[anchors, None]
            sums += flat @ numbers
            curvatures = curvatures.reshape(-1, len(rows))
            if grams:
                _add_grams(numbers, curvatures, dense_grams)
            if codes is not None:
                _sum_by_level(codes, flat, level_sums)
                for gram, own in zip(grams, curvatures, strict=True):
                    _add_level_products(codes, numbers, own, gram[dense:])
        for gram, own in zip(grams, dense_grams, strict=True):
            gram[:dense, :dense] += own
        stacked = np.hstack([sums, level_sums.T]).reshape(-1, outputs, width)
        for start, (gradients, _) in zip(starts, totals, strict=False):
            gradients += stacked[start : start + len(gradients)]


def block_sums(block: Block, spec: FitSpec, queries: Sequence[Query]) -> list[np.ndarray]:
    """The gradients and then the Gram matrices of each query in turn, as `GlmRows.add_sums` gives them."""
    totals = [query.zeros() for query in queries]
    with np.errstate(all="ignore"):  # a trial that overflows is rejected by its gradient
        for rows, members in _shared_rows(block, spec, [query.loss for query in queries]):
            stop_if_cancelled()
            training = GlmRows(block, spec, queries[members[0]].loss, rows)
            training.add_sums([queries[own] for own in members], [totals[own] for own in members])
    return [array for total in totals for array in total]


def _shared_rows(block: Block, spec: FitSpec, losses: Sequence[FoldLoss]) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Sets of rows, each with the positions of losses in which they count with the same y."""
    split = spec.split
    if len(losses) == 1 or spec.y_per_fold or not split.is_partition or len(block) < _WORTH_SHARING * split.n_folds:
        yield from ((split.train_rows(block, loss.fold), [at]) for at, loss in enumerate(losses))
        return
    alike = defaultdict(list)
    for at, loss in enumerate(losses):
        alike[None if loss.classes is None else loss.classes.tobytes()].append(at)
    for rows, trains in zip(row_sets(split, block), sets_of_fits(split).T, strict=True):
        for positions in alike.values():
            if members := [at for at in positions if trains[losses[at].fold]]:
                yield rows, members


def _add_grams(numbers: np.ndarray, weights: np.ndarray, grams: np.ndarray) -> None:
    """Add ``numbers.T @ diag(own) @ numbers`` for each row of ``weights`` to ``grams``, at least up to the diagonal."""
    dense = numbers.shape[1]
    if weights[0, 0] == weights[0, -1] and (weights == weights[:, :1]).all():  # as at the fit that uses no feature
        grams += weights[:, :1, None] * (numbers.T @ numbers)
    elif len(grams) >= _MANY_GRAMS and dense <= _NARROW:
        below, beside = _lower_triangle(dense)
        grams[:, below, beside] += weights @ _products(np.ascontiguousarray(numbers.T)).T
    else:
        for gram, roots in zip(grams, np.sqrt(weights), strict=True):
            weighted = numbers * roots[:, None]
            gram += weighted.T @ weighted


@kernel()
def _products(columns: np.ndarray) -> np.ndarray:
    """The product of each of ``columns`` (columns, rows) with each up to itself, in the order of a lower triangle."""
    products = np.empty((len(columns) * (len(columns) + 1) // 2, columns.shape[1]))
    for j in range(len(columns)):
        for k in range(j + 1):
            own, first, second = products[j * (j + 1) // 2 + k], columns[j], columns[k]
            for row in range(len(own)):
                own[row] = first[row] * second[row]
    return products


@kernel()
def _gather(X: np.ndarray, rows: np.ndarray, centre: np.ndarray, out: np.ndarray) -> None:
    """``out[:, 1:] = X[rows] - centre``."""
    for i in range(len(rows)):
        source, target = X[np.uint64(rows[i])], out[i, 1:]
        for j in range(len(centre)):
            target[j] = source[j] - centre[j]


@kernel()
def _sum_by_level(codes: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """``out += (values @ indicators).T``."""
    own = np.empty(len(values))
    for row in range(len(codes)):
        for k in range(len(own)):
            own[k] = values[k, row]
        for column in range(codes.shape[1]):
            level = np.uint64(codes[row, column])
            for k in range(len(own)):
                out[level, k] += own[k]


@kernel()
def _add_level_products(codes: np.ndarray, numbers: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """``out += indicators.T @ diag(weights) @ [numbers, indicators]``, up to the diagonal: a row's codes ascend."""
    dense = numbers.shape[1]
    for row in range(len(codes)):
        weight = weights[row]
        for column in range(codes.shape[1]):
            level = np.uint64(codes[row, column])
            for j in range(dense):
                out[level, j] += weight * numbers[row, j]
            for other in range(column + 1):
                out[level, np.uint64(dense + codes[row, other])] += weight
