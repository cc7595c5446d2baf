"""A block of rows reduced to a small matrix with the same centred cross-products.

The quick way is one pass for the Gram matrix, then Cholesky. That squares the condition number, so nearly
dependent columns get a second pass, which measures what the other columns leave of them. QR is the last resort.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack, solve_triangular

_TILE_VALUES = 48_000  # fits a core's second-level cache
_WEAK = 1e-4  # a Gram matrix loses too many digits of a column that keeps less of its variance than this
_SQUARES = 1e-280, 1e280  # sums of squares outside this range may have underflowed or overflowed


class _Rows:
    """The chosen rows as ``[1, X - origin, y - origin]``, the origin being a typical value of each column."""

    def __init__(self, X: np.ndarray, y: np.ndarray, rows: np.ndarray | None) -> None:
        self.X, self.y, self.rows = X, y, rows
        self.n, self.width = len(X) if rows is None else len(rows), X.shape[1] + 2
        spaced = slice(None, None, self.n // 8 + 1)
        chosen = spaced if rows is None else rows[spaced]
        self.sample = np.concatenate([X[chosen], y[chosen, None]], axis=1, dtype=np.float64)
        self.sample.sort(axis=0)
        self.origin = self.sample[len(self.sample) // 2]  # one of the values, so constants cancel exactly

    def tiles(self, height: int) -> Iterator[np.ndarray]:
        """Runs of `height` rows, each overwritten by the next."""
        X, height = self.X, min(height, self.n)
        by_column = abs(X.strides[0]) < abs(X.strides[1])
        buffer = np.empty((height, self.width), order="F" if by_column else "C")
        buffer[:, 0] = 1.0
        for start in range(0, self.n, height):
            tile = buffer[: self.n - start]
            run = slice(start, start + height)
            chosen = run if self.rows is None else self.rows[run]
            np.subtract(X[chosen], self.origin[:-1], out=tile[:, 1:-1])
            np.subtract(self.y[chosen], self.origin[-1:], out=tile[:, -1])
            yield tile

    def cached_tiles(self) -> Iterator[np.ndarray]:
        return self.tiles(max(_TILE_VALUES // self.width, min(4 * self.width, 2048)))


def centred_factor(
    X: np.ndarray, y: np.ndarray, rows: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For one or more rows of ``[X, y]``: an origin, the means' offset from it, and the factor."""
    data = _Rows(X, y, rows)
    if data.n <= data.width:
        return data.origin, *_by_reflection(data)
    small = data.n < 2 * data.width or data.n * data.width**2 < 100_000
    return data.origin, *((None if small else _by_gram(data)) or _by_qr(data))


def _by_reflection(data: _Rows) -> tuple[np.ndarray, np.ndarray]:
    """The centred rows themselves, reflected so that the one row which centring makes redundant is gone."""
    values = next(data.tiles(data.n))[:, 1:]
    offset = values.mean(axis=0)
    return offset, values[1:] - (offset + (values[0] - offset) / (1 + np.sqrt(data.n)))


def _by_qr(data: _Rows) -> tuple[np.ndarray, np.ndarray]:
    triangle = None
    for tile in data.tiles(max(_TILE_VALUES // data.width, 8 * data.width)):
        triangle = np.linalg.qr(tile if triangle is None else np.concatenate([triangle, tile]), mode="r")
    assert triangle is not None
    return triangle[0, 1:] / triangle[0, 0], triangle[1:, 1:]


def _by_gram(data: _Rows) -> tuple[np.ndarray, np.ndarray] | None:
    """None where a Gram matrix cannot give the factor precisely."""
    gram = np.zeros((data.width, data.width))
    for tile in data.cached_tiles():
        gram += tile.T @ tile
    offset, squares = gram[0, 1:] / data.n, gram.diagonal().copy()
    if not np.isfinite(offset).all():
        return offset, np.zeros((0, data.width - 1))
    varies = squares > 0
    varies[1:] |= data.sample[0] != data.sample[-1]
    if squares[varies].min() < _SQUARES[0] or squares.max() > _SQUARES[1]:
        return None
    live = np.flatnonzero(varies[1:]) + 1
    factor = np.zeros((len(live), data.width))
    if len(live):
        found = _direct_factor(_correlations(gram, live, data.n), varies[-1])
        found = _second_pass(data, gram, live) if found is None else found * np.sqrt(squares[live])
        if found is None:
            return None
        factor[: len(found), live] = found
    return offset, factor[:, 1:]


def _correlations(gram: np.ndarray, live: np.ndarray, n: int) -> np.ndarray:
    """Centred cross-products of the live columns, over their lengths before centring."""
    lengths = np.sqrt(gram.diagonal()[live])
    sums = gram[0, live] / lengths
    return gram[live][:, live] / lengths / lengths[:, None] - np.outer(sums, sums / n)


def _direct_factor(products: np.ndarray, ends_with_y: bool) -> np.ndarray | None:
    """Cholesky, if X is well conditioned. No fit depends on the last pivot, so X may explain all of y."""
    p = len(products) - int(ends_with_y)
    factor = np.zeros_like(products)
    if p:
        try:
            triangle = factor[:p, :p] = np.linalg.cholesky(products[:p, :p], upper=True)
        except np.linalg.LinAlgError:
            return None
        # With a norm of 1 given, this estimates 1 / |inverse|₁, which is at most the least eigenvalue.
        if not lapack.dpocon(triangle, 1.0)[0] > _WEAK / np.sqrt(p):
            return None
        if ends_with_y:
            factor[:p, p] = lapack.dtrtrs(triangle, products[:p, p], trans=1)[0]
    if ends_with_y:
        factor[p, p] = np.sqrt(max(products[p, p] - factor[:p, p] @ factor[:p, p], 0.0))
    return factor


def _pivoted(products: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a pivoted Cholesky factor whose squared pivots exceed `least`, and its order of columns."""
    triangle, order, rank, _ = lapack.dpstrf(products, tol=least)
    return np.triu(triangle[:rank]), order - 1


def _second_pass(data: _Rows, gram: np.ndarray, live: np.ndarray) -> np.ndarray | None:
    """Replace the weak columns by their residuals on the others, factor that, and undo the replacement."""
    lengths = np.sqrt(gram.diagonal())
    triangle, order = _pivoted(_correlations(gram, live, data.n), 10 * _WEAK)
    rank = len(triangle)
    strong, weak = live[order[:rank]], live[order[rank:]]
    mix = np.zeros((data.width, len(weak)))
    mix[strong] = solve_triangular(triangle[:, :rank], triangle[:, rank:])
    mix[strong] *= lengths[weak] / lengths[strong, None]
    mix[0] = (gram[0, weak] - gram[0] @ mix) / data.n
    if len(weak):
        cross, inner = np.zeros(mix.shape), np.zeros((len(weak), len(weak)))
        for tile in data.cached_tiles():
            left = tile[:, weak] - tile @ mix
            cross += tile.T @ left
            inner += left.T @ left
        cross[weak] = inner
        gram[:, weak], gram[weak] = cross, cross.T
    remaining = np.sqrt(gram.diagonal())
    present = live[remaining[live] > 0]
    triangle, order = _pivoted(_correlations(gram, present, data.n), 1e-14)
    present = present[order]
    # A squared pivot is known to within rounding of the column's new squared length.
    pivots = np.full(len(present), 1e-14)
    pivots[: len(triangle)] = triangle.diagonal() ** 2
    if (pivots < _WEAK * (remaining[present] / lengths[present]) ** 2).any():
        return None
    factor = np.zeros((len(triangle), data.width))
    factor[:, present] = triangle * remaining[present]
    factor[:, weak] += factor @ mix
    return factor[:, live]
