"""Conformal thresholds under covariate shift."""

from dataclasses import dataclass

import numpy as np

from daskconform.stats.ranks import as_fraction
from daskconform.stats.rounding import tolerance


@dataclass
class WeightedScores:
    """Calibration scores in order, each with the weight of those up to it."""

    scores: np.ndarray  # ends with infinity
    weight_up_to: np.ndarray
    unit: float  # weights are held as shares of the largest, so that their sum cannot overflow

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray) -> "WeightedScores":
        order, unit = np.argsort(scores), float(weights.max(initial=0))
        sums = np.cumsum(weights[order] / (unit or 1), dtype=np.longdouble).astype(np.float64)
        return cls(np.append(scores[order], np.inf), sums, unit)

    def thresholds(self, new_weights: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Rows x alphas: the 1 - alpha quantile, with each new row's own weight placed on infinity."""
        if self.unit == 0:
            return np.full((len(new_weights), len(alphas)), np.inf)
        # A sum of weights that equals the level must not be lost to rounding.
        levels = np.array([float(1 - as_fraction(alpha)) for alpha in alphas]) * (1 - tolerance() / 16)
        with np.errstate(over="ignore"):
            totals = self.weight_up_to[-1] + new_weights / self.unit
        return self.scores[np.searchsorted(self.weight_up_to, totals[:, None] * levels)]
