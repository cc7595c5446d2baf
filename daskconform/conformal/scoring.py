"""From predictions to conformity scores, and from thresholds on those scores back to intervals for y."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskconform.conformal.scores import Score, ScoreTerms
from daskconform.fitting.predictions import PredictionBatch, PredictionReader
from daskconform.fitting.target_scale import TargetScales
from daskconform.stats.ends import final_ends
from daskconform.stats.grouping import grouped
from daskconform.stats.monotone import MonotoneTransform


class Band(NamedTuple):
    """``prediction`` is rows x models. ``lower`` and ``upper`` are rows x models x alphas."""

    prediction: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass
class Scorer:
    """A score, and the scale of y on which it is taken for each fit. ``sides`` is 2 if residuals keep their sign."""

    score: Score
    scales: TargetScales
    sides: int = 1

    def n_bands(self, reader: PredictionReader) -> int:
        """The length of a `Band`'s axis of models."""
        return len(reader.candidates) - len(self.score.estimators)

    def scores(self, batch: PredictionBatch) -> np.ndarray:
        """The scores of held-out rows, as (sides x models) x rows."""
        _, low, high, spread = self._terms(batch.values, batch.folds)
        y = self._mapped(MonotoneTransform.__call__, np.broadcast_to(batch.y, low.shape), batch.folds)
        scores = np.concatenate([low - y, y - high]) if self.sides == 2 else np.maximum(low - y, y - high)
        return scores if spread is None else scores / spread

    def residuals(self, values: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Rows x len(y): the signed score that each y would have, at rows of which one fit predicts ``values``."""
        _, _, high, spread = self._terms(values, None)
        residuals = self._mapped(MonotoneTransform.__call__, y[None], None) - high.T
        return residuals if spread is None else residuals / spread.T

    def band(self, values: np.ndarray, thresholds: np.ndarray, folds: np.ndarray | None = None) -> Band:
        """The values of y whose score is within ``thresholds``, which is (sides x models) x rows (or 1) x alphas.

        ``values`` are the rows' predictions. If there are several fits, ``folds`` says which one predicted each row.
        """
        prediction, low, high, spread = self._terms(values, folds)
        margins = thresholds if spread is None else thresholds * spread[..., None]
        lower, upper = final_ends(low[..., None] - margins[: len(low)], high[..., None] + margins[-len(low) :])
        lower = self._mapped(MonotoneTransform.lower, lower, folds)
        upper = self._mapped(MonotoneTransform.upper, upper, folds)
        return Band(prediction.T, lower.swapaxes(0, 1), upper.swapaxes(0, 1))

    def _terms(self, values: np.ndarray, folds: np.ndarray | None) -> ScoreTerms:
        """With ``low`` and ``high`` on the scale of the scores."""
        terms = self.score.terms(values)
        low = self._mapped(MonotoneTransform.__call__, terms.low, folds)
        high = self._mapped(MonotoneTransform.__call__, terms.high, folds)
        return terms._replace(low=low, high=high)

    def _mapped(
        self,
        method: Callable[[MonotoneTransform, np.ndarray], np.ndarray],
        values: np.ndarray,
        folds: np.ndarray | None,
    ) -> np.ndarray:
        """Models x rows [x alphas], with ``method`` of each fit's transform applied to that fit's values."""
        mapped = values.astype(np.float64) if self.scales.transforms else values
        for model, transforms in self.scales.transforms.items():
            for fold, rows in [(0, slice(None))] if folds is None or len(transforms) == 1 else grouped(folds):
                mapped[model, rows] = method(transforms[fold], values[model, rows])
        return mapped


@dataclass(kw_only=True)
class JointScorer(Scorer):
    """For one model of several targets: a row's largest absolute residual, each over its target's entry in ``sizes``.

    Predictions are 1 x rows x targets. In its bands, the targets take the place of the models.
    """

    sizes: np.ndarray

    def n_bands(self, reader: PredictionReader) -> int:
        return len(self.sizes)

    def scores(self, batch: PredictionBatch) -> np.ndarray:
        few = len(self.sizes) < 32  # NumPy is slow along a short axis that is contiguous
        residuals = np.subtract(batch.y, batch.values[0], order="F" if few else "K")
        residuals /= self.sizes
        return np.abs(residuals, out=residuals).max(axis=1)[None]

    def band(self, values: np.ndarray, thresholds: np.ndarray, folds: np.ndarray | None = None) -> Band:
        prediction, margins = values[0, ..., None], thresholds[0, :, None] * self.sizes[:, None]
        return Band(values[0], *final_ends(prediction - margins, prediction + margins))
