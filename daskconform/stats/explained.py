"""The share of y's variance that predictions leave unexplained, and its variance by the delta method."""

import operator
from dataclasses import dataclass

import numpy as np

from daskconform.errors import InputError
from daskconform.stats.clustered import GroupSizes
from daskconform.stats.cross_fitting import FoldSummary
from daskconform.stats.location import Inference, normal_inference
from daskconform.stats.rounding import tolerance

_NORMAL_FREEDOM = 1e15  # at which Student's t is the normal, to rounding


@dataclass(frozen=True)
class ErrorProducts:
    """Sums over independent terms, each a row or a group's sum over its rows, with any weights multiplied in.

    A term has z = (1, y, y²), with y about centred, and, for each model, its squared error e.
    Adding two gives the sums over both sets.
    """

    sizes: GroupSizes
    spreads: GroupSizes  # of y², by which a term weighs in a share of the variance
    sums: np.ndarray  # (3 + models,): of z and e
    squares: np.ndarray  # (3 + models,)
    times_z: np.ndarray  # (3 + models, 3): of their products with z

    @classmethod
    def of(cls, terms: np.ndarray) -> "ErrorProducts":
        """``terms`` is (3 + models, terms)."""
        sizes, spreads = GroupSizes.of(terms[0]), GroupSizes.of(terms[2])
        return cls(sizes, spreads, terms.sum(axis=1), np.vecdot(terms, terms), terms @ terms[:3].T)

    def __add__(self, other: "ErrorProducts") -> "ErrorProducts":
        return ErrorProducts(*map(operator.add, vars(self).values(), vars(other).values()))

    def unexplained(self, centre: float) -> tuple[np.ndarray, np.ndarray]:
        """For each model, u = Σ e / Σ d with d = (y - centre)², and the variance of u."""
        if self.sizes.count < 2:
            raise InputError("sample_weight leaves fewer than two rows or groups in a random half of them.")
        to_d = np.array([centre**2, -2 * centre, 1])
        d, times_d = self.sums[:3] @ to_d, self.times_z @ to_d
        if d <= tolerance() ** 2 * self.sums[0] + tolerance() * self.sums[2]:
            raise InputError("y is constant, so it has no variance to explain.")
        share = self.sums[3:] / d
        influence = np.maximum(self.squares[3:] - 2 * share * times_d[3:] + share**2 * (times_d[:3] @ to_d), 0)
        return share, influence / d**2 * self.sizes.count / (self.sizes.count - 1)


def difference_of_shares(
    first: ErrorProducts, second: ErrorProducts, rises: FoldSummary, models: np.ndarray, alpha: float, few_groups: bool
) -> Inference:
    """These models' unexplained shares on the second set of terms, each less that of model 0 on the first.

    ``rises`` has each model's e less model 0's on all terms, with y² for their weights. Where these differ between the
    folds, the fits have luck of their own, whose variance is added. With ``few_groups``, each set's variance gets the
    allowance of `GroupSizes`. The three variances' degrees of freedom are joined as Welch does.
    """
    centre = (first.sums[1] + second.sums[1]) / (first.sums[0] + second.sums[0])
    (base, base_variance), (shares, variances) = first.unexplained(centre), second.unexplained(centre)
    weight, _, squares = first.sums[:3] + second.sums[:3]
    luck = rises.luck[models] * (squares / (squares - weight * centre**2)) ** 2
    parts = np.stack(np.broadcast_arrays(base_variance[0], variances[models], luck))
    freedoms = np.array([np.inf, np.inf, max(np.count_nonzero(rises.weights) - 1, 1)])
    if few_groups:
        parts[:2] *= [[first.spreads.inflation], [second.spreads.inflation]]
        freedoms[:2] = first.spreads.freedom, second.spreads.freedom
    variance = parts.sum(axis=0)
    with np.errstate(divide="ignore"):
        freedom = 1 / (1 / freedoms @ np.square(parts / np.where(variance > 0, variance, 1)))
    return normal_inference(shares[models] - base[0], np.sqrt(variance), alpha, np.minimum(freedom, _NORMAL_FREEDOM))
