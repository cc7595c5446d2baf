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

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray) -> "WeightedScores":
        order = np.argsort(scores)
        sums = np.cumsum(weights[order], dtype=np.longdouble).astype(np.float64)
        return cls(np.append(scores[order], np.inf), sums)

    def thresholds(self, new_weights: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Rows x alphas: the 1 - alpha quantile, with each new row's own weight placed on infinity."""
        total = self.weight_up_to[-1] if len(self.weight_up_to) else 0.0
        if total == 0:
            return np.full((len(new_weights), len(alphas)), np.inf)
        levels = np.array([float(1 - as_fraction(alpha)) for alpha in alphas]) * (1 - tolerance() / 16)
        return self.scores[np.searchsorted(self.weight_up_to, (total + new_weights)[:, None] * levels)]
