"""The moments of a base design, whose indicators are counted by code and never built, and those of its features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from daskconform.fitting.engines.linear.moments import Moments
from daskconform.fitting.engines.linear.passes import from_arrays, to_arrays
from daskconform.fitting.preprocessing.design import DesignRows
from daskconform.fitting.preprocessing.features import FoldFeatures
from daskconform.stats.compiled import kernel

_EPSILON = float(np.finfo(np.float64).eps)
_DENSE_LEVELS = 700  # up to here, a square table of counts stays in the processor's cache


@dataclass(frozen=True, eq=False)
class DesignMoments:
    """The moments of a design's numbers and y, and their cross-products with its indicators Z.

    ``pairs`` is Z'WZ (levels x levels), and ``sums`` is Z'W times the centred ``[numbers, y]`` (levels x (d + 1)).
    """

    numbers: Moments
    pairs: sparse.csr_array
    sums: np.ndarray

    def __sizeof__(self) -> int:
        return self.numbers.factor.nbytes + 16 * self.pairs.nnz + self.sums.nbytes

    @classmethod
    def of(cls, design: DesignRows, y: np.ndarray, rows: np.ndarray, weights: np.ndarray | None) -> "DesignMoments":
        """Of these ``rows`` of the design, y and the weights."""
        numbers, levels = Moments.of(design.numbers, y, rows, weights), design.levels
        sums = np.zeros((levels, len(numbers.mean)))
        if not levels:
            return cls(numbers, sparse.csr_array((0, 0)), sums)
        weights = np.ones(len(rows)) if weights is None else weights[rows].astype(np.float64)
        upper = np.zeros((levels, levels) if levels <= _DENSE_LEVELS else (0, 0))
        y = (y[rows] - numbers.mean[-1]) - numbers.mean_error[-1]
        own = design.take(rows)
        _add_by_level(own.numbers, y, own.codes, weights, numbers.mean, sums, upper)
        if len(upper):
            return cls(numbers, sparse.csr_array(upper + np.triu(upper, 1).T), sums)
        indicators = own.indicators
        return cls(numbers, (indicators.T @ (sparse.diags_array(weights) @ indicators)).tocsr(), sums)

    @classmethod
    def merge(cls, parts: Sequence["DesignMoments"]) -> "DesignMoments":
        if len(parts) == 1:
            return parts[0]
        numbers = Moments.merge(part.numbers for part in parts)
        with np.errstate(all="ignore"):
            sums = [part.sums + np.outer(part.pairs.diagonal(), numbers.gap_to(part.numbers)) for part in parts]
            return cls(numbers, sum((part.pairs for part in parts[1:]), parts[0].pairs), sum(sums[1:], sums[0]))

    def feature_means(self, features: FoldFeatures) -> np.ndarray:
        return (
            np.append(self.numbers.x_mean, self.pairs.diagonal() / self.numbers.weight) @ features.matrix
            + features.offset
        )

    def squared_errors(self, features: FoldFeatures, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """Their sum over the rows, for each of k linear fits on these features: ``coef`` is k x features."""
        numbers = self.numbers
        on_numbers, on_levels = np.split(features.matrix @ coef.T, [len(numbers.x_mean)])
        at_mean = intercept + coef @ features.offset + numbers.x_mean @ on_numbers
        # Each level's sum of the errors that the numbers alone would leave.
        left = self.sums[:, -1:] - self.sums[:, :-1] @ on_numbers
        left += np.outer(self.pairs.diagonal(), numbers.y_mean - at_mean)
        by_levels = (on_levels * (self.pairs @ on_levels - 2 * left)).sum(axis=0)
        return numbers.squared_errors(on_numbers.T, at_mean) + by_levels

    def of_features(self, features: FoldFeatures) -> Moments:
        """The moments of one fold's features and y. They are dense: features x features at most."""
        numbers, factor = self.numbers, self._factor()
        mapped = factor[:, :-1] @ features.matrix
        # A constant feature, such as the sum of all a column's indicators, must be 0 rather than rounding.
        terms = np.linalg.norm(factor[:, :-1], axis=0) @ abs(features.matrix)
        mapped[:, np.linalg.norm(mapped, axis=0) <= 1e-12 * terms] = 0
        mean = np.append(self.feature_means(features), numbers.y_mean)
        return Moments(numbers.n, numbers.weight, mean, np.zeros(len(mean)), np.column_stack([mapped, factor[:, -1]]))

    def _factor(self) -> np.ndarray:
        """A factor of the centred cross-products of ``[numbers, indicators, y]``.

        The numbers keep their own factor, which is precise however collinear they are. Only what they leave of the
        indicators goes through a Gram matrix.
        """
        own, counts = self.numbers.factor, self.pairs.diagonal()
        if not len(counts):
            return own
        lengths = np.linalg.norm(own, axis=0)
        lengths[lengths == 0] = 1.0
        left, values, right = np.linalg.svd(own / lengths, full_matrices=False)
        strong = values > 1e-9
        present = np.flatnonzero(counts)
        roots = np.sqrt(counts[present])
        along = right[strong] @ (self.sums[present] / lengths / roots[:, None]).T / values[strong, None]
        explained = np.vstack([along, roots / np.sqrt(self.numbers.weight)])  # by the numbers and by the mean
        rest = self.pairs[present][:, present].toarray() / roots / roots[:, None] - explained.T @ explained
        rounding = max(1e-11, 10 * _EPSILON / values[strong].min(initial=1.0))
        varies = rest.diagonal() + np.einsum("ij,ij->j", along, along) > 1e-11
        triangle, order, rank, _ = lapack.dpstrf(rest, tol=rounding, overwrite_a=True)
        rank *= bool(triangle[0, 0] ** 2 > rounding)  # LAPACK takes the first pivot however small
        d = own.shape[1] - 1
        factor = np.zeros((len(own) + rank, d + len(counts) + 1))
        factor[: len(own), :d], factor[: len(own), -1] = own[:, :-1], own[:, -1]
        factor[: len(own), d + present] = left[:, strong] @ along * (roots * varies)
        factor[len(own) :, d + present[order - 1]] = np.triu(triangle[:rank]) * (roots * varies)[order - 1]
        return factor


@kernel()
def _add_by_level(
    numbers: np.ndarray,
    y: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    mean: np.ndarray,
    sums: np.ndarray,
    upper: np.ndarray,
) -> None:
    """A row's codes ascend, so its pairs fall in ``upper``, unless that is empty."""
    d, encoded = numbers.shape[1], codes.shape[1]
    centred = np.empty(d + 1)
    for row in range(len(codes)):
        weight = weights[row]
        for j in range(d):
            centred[j] = weight * (numbers[row, j] - mean[j])
        centred[d] = weight * y[row]
        for a in range(encoded):
            level = np.uint64(codes[row, a])
            for j in range(d + 1):
                sums[level, j] += centred[j]
            if len(upper):
                for b in range(a, encoded):
                    upper[level, np.uint64(codes[row, b])] += weight


def pack(parts: Sequence[DesignMoments]) -> dict[str, np.ndarray]:
    """As arrays, for a store."""
    arrays = to_arrays([part.numbers for part in parts])
    for i, part in enumerate(parts):
        pairs = part.pairs.tocoo()
        arrays[f"pairs{i}"], arrays[f"sums{i}"] = np.array([pairs.data, *pairs.coords]), part.sums
    return arrays


def unpack(arrays: dict[str, np.ndarray]) -> list[DesignMoments]:
    parts = []
    for i, numbers in enumerate(from_arrays(arrays)):
        pairs, sums = arrays[f"pairs{i}"], arrays[f"sums{i}"]
        matrix = sparse.csr_array((pairs[0], tuple(pairs[1:].astype(int))), (len(sums), len(sums)))
        parts.append(DesignMoments(numbers, matrix, sums))
    return parts
