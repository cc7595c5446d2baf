"""All that a linear fit needs to know of a set of rows, in a form that merges across blocks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from daskconform.fitting.engines.linear.factoring import WIDE, centred_factor, products_factor, qr_factor
from daskconform.fitting.engines.linear.tiles import ShiftedRows


@dataclass(frozen=True, eq=False)
class Moments:
    """The count, means and centred cross-products of the columns of ``[X, y]``.

    ``factor.T @ factor`` gives the cross-products. The factor has at most ``min(n - 1, p + 1)`` rows, need
    not be triangular, and is exactly zero in constant columns. The means are ``mean + mean_error``: the
    second part keeps the digits that a column near 1e9 would lose in merging. Means and cross-products are
    weighted; ``weight`` is the rows' total, which is ``n`` without weights. Rows of weight 0 are not counted.
    """

    n: int
    weight: float
    mean: np.ndarray
    mean_error: np.ndarray
    factor: np.ndarray

    def __sizeof__(self) -> int:
        return self.factor.nbytes + 2 * self.mean.nbytes

    @property
    def x_mean(self) -> np.ndarray:
        return self.mean[:-1]

    @property
    def y_mean(self) -> float:
        return float(self.mean[-1])

    @property
    def x_variance(self) -> np.ndarray:
        centred = self.factor[:, :-1]
        return np.einsum("ij,ij->j", centred, centred) / self.weight

    @property
    def finite(self) -> bool:
        """Whether every value in the rows was finite."""
        return bool(np.isfinite(self.mean).all() and np.isfinite(self.factor).all())

    @classmethod
    def of(
        cls, X: np.ndarray, y: np.ndarray, rows: np.ndarray | None = None, weights: np.ndarray | None = None
    ) -> "Moments":
        """The moments of these rows of X, y and the weights, computed in float64 without a copy of them."""
        if weights is not None:
            rows = np.flatnonzero(weights) if rows is None else rows[weights[rows] > 0]
            weights = weights[rows]
        n, width = len(X) if rows is None else len(rows), X.shape[1] + 1
        if n == 0:
            return cls(0, 0, np.zeros(width), np.zeros(width), np.zeros((0, width)))
        with np.errstate(all="ignore"):
            data = ShiftedRows(X, y, rows, weights)
            offset, factor = centred_factor(data)
            return cls(n, data.weight, *_exact_sum(data.origin, offset), factor)

    @classmethod
    def merge(cls, parts: Iterable["Moments"]) -> "Moments":
        """The moments of the rows of one or more parts together."""
        parts = list(parts)
        filled = [part for part in parts if part.n] or parts[:1]
        if len(filled) == 1:
            return filled[0]
        origin, weight, offset = filled[0].mean, filled[0].weight, filled[0].mean_error
        pieces = [filled[0].factor]
        with np.errstate(all="ignore"):
            for part in filled[1:]:
                gap = (part.mean - origin) + (part.mean_error - offset)
                share = part.weight / (weight + part.weight)
                pieces += [part.factor, np.sqrt(weight * share) * gap[None]]
                weight, offset = weight + part.weight, offset + share * gap
            factor = np.concatenate(pieces)
            if len(factor) > len(origin):
                quick = products_factor(factor.T @ factor) if len(origin) >= WIDE else None
                factor = qr_factor(factor) if quick is None else quick
            return cls(sum(part.n for part in filled), weight, *_exact_sum(origin, offset), factor)

    def squared_errors(self, coef: np.ndarray, at_mean: np.ndarray) -> np.ndarray:
        """Their sum over the rows, for each of k linear fits: ``coef`` is k x p, and they predict ``at_mean`` there."""
        centred = self.factor[:, -1] - coef @ self.factor[:, :-1].T
        return np.vecdot(centred, centred) + self.weight * (self.y_mean - at_mean) ** 2

    def gap_to(self, other: "Moments") -> np.ndarray:
        """The other's means less these."""
        return (other.mean - self.mean) + (other.mean_error - self.mean_error)


def without_each(parts: Sequence[Moments]) -> list[Moments]:
    """For each part, the merge of all the others."""

    def join(first: Moments, second: Moments) -> Moments:
        return Moments.merge([first, second])

    if len(parts) > 2 and (quick := _without_each_by_sums(parts)) is not None:
        return quick
    nothing = Moments.of(np.empty((0, len(parts[0].x_mean))), np.empty(0))
    before = accumulate(parts[:-1], join, initial=nothing)
    after = list(accumulate(parts[:0:-1], join, initial=nothing))
    return [join(earlier, after.pop()) for earlier in before]


def _without_each_by_sums(parts: Sequence[Moments]) -> list[Moments] | None:
    """For many well-conditioned columns: add cross-products, which costs p² where a merge costs p³."""
    origin, counts = parts[0].mean, np.array([part.n for part in parts])
    if not WIDE <= len(origin) < (counts.sum() - counts.max()) / 1.5 or not counts.all():
        return None
    with np.errstate(all="ignore"):
        weights, gaps = np.array([part.weight for part in parts]), np.array([parts[0].gap_to(part) for part in parts])
        own = [
            part.factor.T @ part.factor + np.outer(gap, part.weight * gap)
            for part, gap in zip(parts, gaps, strict=True)
        ]
        total, found = sum(own[1:], own[0]), []
        for others in ~np.eye(len(parts), dtype=bool):  # each part's products are freed once they are used
            weight = float(weights[others].sum())
            shift = weights[others] @ gaps[others] / weight
            factor = products_factor(total - own.pop(0) - np.outer(shift, weight * shift), total.diagonal())
            if factor is None:
                return None
            means = _exact_sum(origin, parts[0].mean_error + shift)
            found.append(Moments(int(counts[others].sum()), weight, *means, factor))
    return found


def _exact_sum(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rounded sum, and what the rounding lost (Knuth's two-sum)."""
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)
