"""A family of linear fits, which predicts in one matrix product."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from daskconform.data.block import Block
from daskconform.fitting.introspection import final_step
from daskconform.fitting.predictions import Index, PredictionBatch, Predictor
from daskconform.fitting.spec import FitSpec
from daskconform.stats.compiled import kernel

_WORTH_COMPILING = 2**19


@kernel()
def _take_centred(columns: np.ndarray, rows: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """For frames, whose columns are contiguous: NumPy gathers from those one value at a time."""
    centred = np.empty((len(columns), len(rows)))
    for j in range(len(columns)):
        for i in range(len(rows)):
            centred[j, i] = columns[j, np.uint64(rows[i])] - centre[j]
    return centred


@kernel(fastmath={"reassoc"})
def _one_product(X: np.ndarray, rows: np.ndarray, centre: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """``(X[rows] - centre) @ coef``, where the copy would take three times as long as the product."""
    values = np.empty(len(rows))
    for i in range(len(rows)):
        row, total = np.uint64(rows[i]), 0.0
        for j in range(len(coef)):
            total += (X[row, j] - centre[j]) * coef[j]
        values[i] = total
    return values


@dataclass
class LinearFits:
    """Candidate v of fold f predicts ``(x - centre) @ coef[f, v] + level[f, v]``."""

    centre: np.ndarray
    coef: np.ndarray
    level: np.ndarray

    @classmethod
    def of(cls, centre: np.ndarray, x_mean: np.ndarray, coef: np.ndarray, level: np.ndarray) -> "LinearFits":
        """One fold's fits, given about their own mean."""
        return cls(centre, coef[None], (level + coef @ (centre - x_mean))[None])

    @staticmethod
    def join(*folds: "LinearFits") -> "LinearFits":
        coef, level = np.concatenate([own.coef for own in folds]), np.concatenate([own.level for own in folds])
        return LinearFits(folds[0].centre, coef, level)

    def centred(self, X: np.ndarray, rows: Index) -> np.ndarray:
        """Columns x rows."""
        if isinstance(rows, slice):
            return (X[rows] - self.centre).T
        if X.size >= _WORTH_COMPILING and X.strides[0] == X.itemsize and X.dtype in (np.float32, np.float64):
            return _take_centred(X.T, rows, self.centre)
        taken = X[rows].T
        return np.subtract(taken, self.centre[:, None], out=taken if taken.dtype == np.float64 else None)

    def predict(self, centred: np.ndarray, folds: range, where: Index, out: np.ndarray) -> None:
        """Write ``out[:, where]``: folds x candidates x rows."""
        coef, level = self.coef[folds.start : folds.stop], self.level[folds.start : folds.stop, :, None]
        with np.errstate(invalid="ignore", over="ignore"):  # the reader names the row and column
            if len(folds) == 1 and isinstance(where, slice):
                values = np.matmul(coef[0], centred, out=out[0, where])
                values += level[0]
            else:
                values = (coef.reshape(level.size, len(centred)) @ centred).reshape(*coef.shape[:2], -1)
                values += level
                out[:, where] = values


@dataclass
class LinearPredictor(Predictor):
    """Every fold's fit of some candidates, on the table's ``columns`` (None for all).

    Where models are kept, ``scaling`` has each fold's means and variances of those columns: folds x 2 x columns.
    """

    candidates: np.ndarray
    columns: np.ndarray | None
    fits: LinearFits
    scaling: np.ndarray | None = None

    fold = table = None
    checked = False

    def __sizeof__(self) -> int:
        return self.fits.coef.nbytes

    def only(self, wanted: np.ndarray) -> "LinearPredictor":
        fits = LinearFits(self.fits.centre, self.fits.coef[:, wanted], self.fits.level[:, wanted])
        return replace(self, candidates=self.candidates[wanted], fits=fits)

    def fill(self, spec: FitSpec, block: Block, rows: Index, folds: range, where: Index, out: np.ndarray) -> None:
        self._predict(spec, self.fits.centred(block.matrix(self.columns), rows), folds, where, out)

    def fill_held_out(self, spec: FitSpec, batch: PredictionBatch, where: Index) -> None:
        X, fits = batch.block.matrix(self.columns), self.fits
        is_plain = X.size >= _WORTH_COMPILING and X.flags.c_contiguous and X.dtype in (np.float32, np.float64)
        if is_plain and len(self.candidates) == 1 and not spec.exclude:
            for fold, own in batch.segments.items():
                product = _one_product(X, batch.rows[own], fits.centre, fits.coef[fold, 0])
                batch.values[where, own] = product + fits.level[fold, 0]
            return
        centred = fits.centred(X, batch.rows)  # once for all the folds
        for fold, own in batch.segments.items():
            self._predict(spec, centred[:, own], range(fold, fold + 1), where, batch.values[None, :, own])

    def _predict(self, spec: FitSpec, centred: np.ndarray, folds: range, where: Index, out: np.ndarray) -> None:
        if not spec.exclude or np.isfinite(centred).all():
            self.fits.predict(centred, folds, where, out)
            return
        # A missing value must spoil only the candidates that see its column, though the others multiply it by 0.
        missing, kept = ~np.isfinite(centred), spec.candidates.kept(self.candidates, spec.schema.width)
        self.fits.predict(np.where(missing, 0, centred), folds, where, out)
        if kept is not None and self.columns is not None:
            kept = kept[:, self.columns]
        out[:, where] = np.where(missing.any(axis=0) if kept is None else kept @ missing, np.nan, out[:, where])

    def estimator(self, spec: FitSpec, candidate: int, fold: int) -> Any:
        """The candidate, bare or behind a StandardScaler, with the attributes that its own ``fit`` would set."""
        if self.scaling is None:
            return super().estimator(spec, candidate, fold)
        estimator = spec.candidates.estimator(candidate, spec.for_fold(fold).seed)
        seen, slot = spec.sees(candidate), self.candidates.tolist().index(candidate)
        own = seen if self.columns is None else seen[self.columns]
        coef, (mean, variance) = self.fits.coef[fold, slot, own], self.scaling[fold][:, own]
        steps = [step for _, step in estimator.steps] if isinstance(estimator, Pipeline) else [estimator]
        shift, scale = np.zeros(len(coef)), np.ones(len(coef))
        if len(steps) == 2:
            scaler = steps[0]
            shift = mean if scaler.with_mean else shift
            scale = np.where(variance > 0, np.sqrt(variance), 1.0) if scaler.with_std else scale
            scaler.mean_ = mean if scaler.with_mean or scaler.with_std else None
            scaler.var_, scaler.scale_ = (variance, scale) if scaler.with_std else (None, None)
            scaler.n_samples_seen_ = int(spec.split.train_sizes[fold])
        model = final_step(estimator)
        model.coef_ = coef * scale
        model.intercept_ = float(self.fits.level[fold, slot] + (shift - self.fits.centre[own]) @ coef)
        for step in steps:
            step.n_features_in_ = len(coef)
        if spec.schema.feature_names is not None:
            steps[0].feature_names_in_ = spec.schema.feature_names[seen]
        if len(steps) == 2:  # a scaler that is set to give frames names the model's columns
            row, names = np.zeros((1, len(coef))), getattr(steps[0], "feature_names_in_", None)
            scaled = steps[0].transform(row if names is None else pd.DataFrame(row, columns=names))
            if hasattr(scaled, "columns"):
                model.feature_names_in_ = np.array(scaled.columns, dtype=object)
        return estimator
