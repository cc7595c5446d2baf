"""One fold's fits of some generalised linear models, which predict in one matrix product."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from daskconform.data.block import Block, take_rows
from daskconform.data.types import Estimator
from daskconform.fitting.engines.glm.features import PlainFeatures
from daskconform.fitting.predictions import Index, PredictionBatch, Predictor
from daskconform.fitting.preprocessing.features import FoldFeatures, naming_failures
from daskconform.fitting.responses import Labels, ProbabilityLoss, TrueProbability
from daskconform.fitting.spec import FitInfo, FitSpec, cause_of


@dataclass
class GlmPredictor(Predictor):
    """A candidate's linear predictors are ``features @ coef[candidate].T + intercept[candidate]``."""

    candidates: np.ndarray
    fold: int
    features: FoldFeatures | PlainFeatures
    coef: np.ndarray  # (candidates, outputs, features)
    intercept: np.ndarray  # (candidates, outputs)
    classes: np.ndarray | None  # the labels in the fold's training rows; None for a regressor
    log_link: bool

    table = None
    checked = False

    def __post_init__(self) -> None:
        self.costly = isinstance(self.features, FoldFeatures)

    def __sizeof__(self) -> int:
        return self.coef.nbytes + self.intercept.nbytes + self.features.__sizeof__()

    def only(self, wanted: np.ndarray) -> "GlmPredictor":
        chosen = {name: getattr(self, name)[wanted] for name in ("candidates", "coef", "intercept")}
        return replace(self, **chosen)

    def fill(self, spec: FitSpec, block: Block, rows: Index, folds: range, where: Index, out: np.ndarray) -> None:
        out[self.fold - folds.start, where] = self._predict(spec, block, rows)

    def fill_held_out(self, spec: FitSpec, batch: PredictionBatch, where: Index) -> None:
        if (own := batch.segments.get(self.fold)) is not None:
            batch.values[where, own] = self._predict(spec, batch.block, batch.rows[own], batch)

    def _predict(self, spec: FitSpec, block: Block, rows: Index, batch: PredictionBatch | None = None) -> np.ndarray:
        """``batch`` is given where these are the fold's rows of it."""
        with np.errstate(all="ignore"):  # the reader names a row whose prediction is not finite
            scores = self._scores(spec, block, rows, batch)
            spoilt = None if np.isfinite(scores).all() else ~np.isfinite(scores).all(axis=1)
            if self.classes is None:
                values = np.exp(scores[:, 0]) if self.log_link else scores[:, 0]
            else:
                values = self._read(spec, scores, None if block.y is None else block.y[rows])
        if spoilt is not None:
            values[spoilt] = np.nan
        return values

    def _scores(self, spec: FitSpec, block: Block, rows: Index, batch: PredictionBatch | None) -> np.ndarray:
        """(candidates, outputs, rows)."""
        count, outputs, width = self.coef.shape
        kept = spec.candidates.kept(self.candidates.repeat(outputs), spec.schema.width)
        fits = self.coef.reshape(count * outputs, width), self.intercept.ravel(), kept
        if isinstance(self.features, PlainFeatures):
            return self.features.scores(block.matrix(self.features.columns)[rows], *fits).reshape(count, outputs, -1)
        with naming_failures(spec, self.candidates[0], self.fold, block.X, rows):
            if batch is None or (read := self.features.held_out_rows(batch, self.fold)) is None:
                read = self.features.design.rows(take_rows(block.X, rows))
            return self.features.scores(block.X, rows, read, *fits).reshape(count, outputs, -1)

    def _read(self, spec: FitSpec, scores: np.ndarray, y: np.ndarray | None) -> np.ndarray:
        """What the spec's response reads from each classifier. The commonest are done for all of them at once."""
        response, classes = spec.response, self.classes
        assert classes is not None
        if type(response) is Labels:
            return response.codes(classes).astype(np.float64)[_likeliest(scores)]
        is_brier = type(response) is ProbabilityLoss and response.function is None
        if isinstance(response, Labels) and (is_brier or type(response) is TrueProbability):
            is_own = classes[:, None] == y
            if not is_brier and len(classes) == 2:
                return is_own.any(axis=0) / (1 + np.exp(scores[:, 0] * np.where(is_own[1], -1.0, 1.0)))
            if not is_brier:
                return (_probabilities(scores) * is_own).sum(axis=1)
            squares = np.square(_probabilities(scores) - is_own).sum(axis=1) + ~is_own.any(axis=0)
            return squares / (2 if len(response.classes) == 2 else 1)
        values = []
        for candidate, own in zip(self.candidates.tolist(), scores, strict=True):
            try:
                values.append(response.read(_FromScores(classes), own.T, y))
            except Exception as error:
                raise spec.failure("The prediction", candidate, self.fold, cause_of(error)) from error
        return np.array(values)

    def infos(self, spec: FitSpec) -> list[FitInfo]:
        """What the spec wants to know of each fit."""
        if not (spec.measure or spec.inspect):
            return []
        used, sizes = (
            [self.features.used(coef.any(axis=0)) for coef in self.coef],
            np.count_nonzero(self.coef, axis=(1, 2)),
        )
        described = zip(self.candidates.tolist(), used, sizes.tolist(), strict=True)
        infos = [FitInfo(self.fold, candidate, complexity=len(own), size=size) for candidate, own, size in described]
        if spec.inspect and self.candidates[0] == 0:
            infos[0] = infos[0]._replace(used=used[0], exact_zeros=True)
        return infos

    def estimator(self, spec: FitSpec, candidate: int, fold: int) -> Estimator:
        estimator = spec.candidates.estimator(candidate, spec.for_fold(fold).seed)
        seen, slot = spec.sees(candidate), self.candidates.tolist().index(candidate)
        coef, intercept = self.coef[slot], self.intercept[slot]
        if isinstance(self.features, PlainFeatures):
            own = seen if self.features.columns is None else seen[self.features.columns]
            names = None if spec.schema.feature_names is None else spec.schema.feature_names[seen]
            self._set_fit(estimator, coef[:, own], intercept, names)
        else:
            last = self.features.pipeline(estimator)[-1]
            self._set_fit(last, coef, intercept, getattr(last, "feature_names_in_", None))
        return estimator

    def _set_fit(self, model: Any, coef: np.ndarray, intercept: np.ndarray, names: np.ndarray | None) -> None:
        """A fit to rows of zeros sets every attribute, private ones too. Then the coefficients are replaced."""
        y = np.ones(2) if self.classes is None else self.classes
        zeros = np.zeros((len(y), coef.shape[1]))
        with warnings.catch_warnings(action="ignore"):
            model.fit(zeros if names is None else pd.DataFrame(zeros, columns=names), y)
        if self.classes is None:
            model.coef_, model.intercept_ = coef[0], float(intercept[0])
        else:  # scikit-learn's intercepts of several classes sum to 0
            model.coef_, model.intercept_ = coef, intercept - intercept.mean() * (len(intercept) > 1)


def _likeliest(scores: np.ndarray) -> np.ndarray:
    """The position of the predicted class, from scores of (..., outputs, rows)."""
    return (scores[..., 0, :] > 0).astype(np.intp) if scores.shape[-2] == 1 else scores.argmax(axis=-2)


def _probabilities(scores: np.ndarray) -> np.ndarray:
    """(..., classes, rows), from scores of (..., outputs, rows)."""
    if scores.shape[-2] > 1:
        return softmax(scores, axis=-2)
    return 1 / (1 + np.exp(np.concatenate([scores, -scores], axis=-2)))


@dataclass
class _FromScores:
    """A logistic regression that is given its linear predictors, (rows, outputs), in place of X."""

    classes_: np.ndarray

    def decision_function(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_[_likeliest(scores.T)]

    def predict_proba(self, scores: np.ndarray) -> np.ndarray:
        return _probabilities(scores.T).T
