"""Conformal sets of classes as a scikit-learn classifier."""

from collections.abc import Hashable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import xarray as xr
from sklearn.base import ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score

from daskconform.analysis import checks
from daskconform.analysis.call import Result
from daskconform.analysis.splitting import check_split
from daskconform.conformal.set_calibration import SetCalibration
from daskconform.conformal.set_planning import (
    check_classifier,
    plan_sets,
    set_outputs,
    sets_dataset,
    sets_of_block,
    work_per_row,
)
from daskconform.conformal.set_scores import SetScore, check_set_score
from daskconform.conformal.split_conformal import check_delta
from daskconform.data.block import Block
from daskconform.data.columns import unique_levels
from daskconform.data.types import ErrorRates, Estimator, SplitLike, TableLike, VectorLike, VectorOrColumn
from daskconform.errors import InputError
from daskconform.estimators.base import require_two_rows, scikit_learn_errors
from daskconform.estimators.conformal_estimator import ConformalEstimator
from daskconform.estimators.resuming import map_unfinished_rows
from daskconform.estimators.saving.parts import ModelParts
from daskconform.fitting.predictions import PredictionReader
from daskconform.fitting.responses import Probabilities
from daskconform.runtime.rows import rows_cost
from daskconform.runtime.run import Run, Step
from daskconform.store.location import StoreLike


class ConformalClassifier(ClassifierMixin, ConformalEstimator):
    """A classifier that also gives sets of labels, at any error rate, without fitting again.

    With the same ``random_state``, its sets are those of `conformal_sets`.

    Parameters
    ----------
    estimator : classifier with predict_proba
        It is cloned. A ``FrozenEstimator`` is used as it is, and calibrated on all rows.
    split : float, positions or mask, default 0.5
        The training share, or the training rows.
    conformity_score : "lac", "aps", "raps" or `RAPS`, default "lac"
        The ``score`` of `conformal_sets`.
    by : column of X, optional
        Calibrate each value apart, for coverage within each.
    by_class : bool, default False
        Calibrate each class apart.
    delta : float, optional
        Cover 1 - alpha given these calibration rows, with probability at least 1 - delta.
    random_state, max_train_rows, engine, progress
        As for every analysis.

    Attributes
    ----------
    estimator_ : classifier
        The fit on the training rows.
    classes_, random_state_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import daskconform as dc
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> dc.ConformalClassifier(GaussianNB(), random_state=0).fit(X[1:], y[1:]).predict_set(X[:1])
    array([[ True, False, False]])
    """

    def __init__(
        self,
        estimator: Estimator,
        *,
        split: SplitLike = 0.5,
        conformity_score: str | SetScore = "lac",
        by: Hashable | None = None,
        by_class: bool = False,
        delta: float | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        max_train_rows: int | None = None,
        engine: str = "auto",
        progress: bool | None = None,
    ) -> None:
        self.estimator = estimator
        self.split = split
        self.conformity_score = conformity_score
        self.by = by
        self.by_class = by_class
        self.delta = delta
        self.random_state = random_state
        self.max_train_rows = max_train_rows
        self.engine = engine
        self.progress = progress

    @scikit_learn_errors()
    def fit(self, X: TableLike, y: VectorOrColumn, *, groups: VectorOrColumn = None, **params: Any) -> Self:
        """Fit and calibrate.

        ``y``, ``groups`` and ``sample_weight`` are each a vector, or the name of a column of ``X``. Any other keyword
        goes to every call of the estimator's ``fit``.
        """
        X, y = self._training_data(X, y)
        if params.pop("time", None) is not None:
            raise InputError("ConformalClassifier cannot honour time: its guarantee is for rows in no order.")
        call = self._fitting_call({"groups": groups, "sample_weight": params.pop("sample_weight", None)}, params)
        score, by_class = check_set_score(self.conformity_score), checks.flag("by_class", self.by_class)
        delta = check_delta(self.delta)
        check_split(self.split)
        check_classifier(self.estimator)
        table = self._training_table(call, X, y, classes=True)
        if not isinstance(self.estimator, FrozenEstimator):
            require_two_rows(table.rows)
        plan = plan_sets(call, self.estimator, table, None, self.split, score, None, by_class, delta)
        collecting = Step("collecting", lambda run: (*plan.detach(run), plan.fits.results(run).engine))
        calibration, reader, engine = call.perform(*plan.steps, collecting)
        split = plan.fits.spec.split
        about = {"method": "conformal_sets", "engine": engine, "score": score.name, **vars(score), "delta": delta}
        about |= {"n_training_rows": int(split.train_sizes[0]), "n_calibration_rows": int(split.n_test)}
        self._fitted(call, X, table, reader, Probabilities(plan.classes), groups, by_class=by_class, **about)
        self._calibration, self.classes_ = calibration, plan.classes
        return self

    def predict(self, X: TableLike) -> np.ndarray | da.Array:
        """The labels that ``estimator_`` predicts."""
        X = self._new_data(X)
        return self._map_blocks(partial(_labels, self._reader, self.classes_), X, (), self.classes_.dtype)

    def predict_proba(self, X: TableLike) -> np.ndarray | da.Array:
        """The probabilities of ``estimator_``, as rows x ``classes_``. They have no guarantee."""
        X = self._new_data(X)
        return self._map_blocks(partial(_probabilities, self._unlabelled()), X, self.classes_.shape)

    def predict_set(self, X: TableLike, alpha: ErrorRates = 0.1) -> np.ndarray | da.Array:
        """The sets that miss the label of a share ``alpha`` of new rows.

        Returns
        -------
        array of shape (rows, classes), or (rows, classes, len(alpha)) for a sequence
            Whether each of ``classes_`` is in the set. For Dask input it is a lazy Dask array.
        """
        X, alphas = self._new_data(X), checks.error_rates(alpha)
        calibration, thresholds = self._calibration, self._calibration.thresholds(alphas)
        warns_by_rows = self._by_position is not None and not dask.is_dask_collection(X)
        if not warns_by_rows and np.isinf(thresholds[:-1]).any():
            calibration.warn_if_too_few(alphas)
        sets = partial(_in_set, calibration, self._unlabelled(), alphas, thresholds, warns_by_rows)
        return self._map_blocks(sets, X, (len(self.classes_), *alphas.shape), bool)

    def predict_dataset(
        self, X: TableLike, alpha: ErrorRates = 0.1, store: StoreLike | None = None, **options: Any
    ) -> Result:
        """The dataset that `conformal_sets` returns for ``X`` as its new rows, which is lazy for Dask input.

        ``store``, and the options ``overwrite``, ``progress`` and ``compute``, are as for every analysis.
        """
        alphas = checks.error_rates(alpha)
        call, new = self._later_rows(X, alphas.tolist(), {"store": store, **options})
        classes, outputs = self.classes_, set_outputs(new, self.classes_, alphas)
        calibration, reader = self._calibration, self._reader
        calibration.warn_if_too_few(alphas, new.distinct.get("by"))

        def sets(run: Run) -> xr.Dataset:
            shared = [run.share(calibration), run.share(reader), alphas, outputs]
            arrays = map_unfinished_rows(run, new, sets_of_block, shared, outputs, work_per_row(classes))
            return sets_dataset(new, arrays, classes, alphas)

        step = Step("sets", sets, rows_cost(new, outputs))
        return self._finish(call, step, alpha=None if alphas.ndim else float(alphas))

    def score(self, X: TableLike, y: VectorOrColumn, sample_weight: VectorLike | None = None) -> float:
        """The accuracy of `predict`."""
        return self._score_of(accuracy_score, X, y, sample_weight)

    def _unlabelled(self) -> PredictionReader:
        """A reader that calls only the estimator's ``predict_proba``."""
        reader = copy(self._reader)
        reader.spec = replace(reader.spec, response=Probabilities(self.classes_, labelled=False))
        return reader

    def _parts(self) -> ModelParts:
        parts = super()._parts()
        parts.put_set_calibration(self._calibration)
        return parts

    @classmethod
    def _from_parts(cls, parts: ModelParts) -> Self:
        model, calibration = cls(**parts.parameters()), parts.set_calibration()
        model._restore(parts, Probabilities(calibration.classes))
        model._calibration, model.classes_ = calibration, calibration.classes
        return model


def _labels(reader: PredictionReader, classes: np.ndarray, block: Block) -> np.ndarray:
    return np.concatenate([classes[values[0, 0, :, -1].astype(int)] for _, values in reader.every(block)])


def _probabilities(reader: PredictionReader, block: Block) -> np.ndarray:
    return np.concatenate([values[0, 0, :, :-1] for _, values in reader.every(block)])


def _in_set(
    calibration: SetCalibration,
    reader: PredictionReader,
    alphas: np.ndarray,
    thresholds: np.ndarray,
    warns_by_rows: bool,
    block: Block,
) -> np.ndarray:
    if warns_by_rows:
        calibration.warn_if_too_few(alphas, unique_levels([block.columns["by"]]))
    in_set = calibration.sets(block, reader, thresholds)
    return in_set if alphas.ndim else in_set[..., 0]
