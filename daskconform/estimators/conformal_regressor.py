"""Conformal prediction as a scikit-learn regressor."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from daskconform.analysis import checks
from daskconform.analysis.call import Result
from daskconform.analysis.splitting import check_cv, check_split
from daskconform.conformal.bounds import Bounds, BoundsLike
from daskconform.conformal.conformal_distribution import check_levels
from daskconform.conformal.planning import warn_of_infinite_quantiles
from daskconform.conformal.rolling.schedule import Start, Window, count_steps_after
from daskconform.conformal.scores import Quantiles, Score
from daskconform.data.block import Block
from daskconform.data.columns import unique_levels
from daskconform.data.reading import in_memory, is_column_name
from daskconform.data.table import MemoryTable
from daskconform.data.types import CVLike, ErrorRates, Estimator, SplitLike, TableLike, VectorLike, VectorOrColumn
from daskconform.errors import InputError
from daskconform.estimators.base import scikit_learn_errors
from daskconform.estimators.conformal_estimator import ConformalEstimator
from daskconform.estimators.kept_rows import KeptRows
from daskconform.estimators.kept_scores import KeptScores, SplitScores
from daskconform.estimators.regressor_bands import banding, interval_ends, point_predictions, quantiles, target_shape
from daskconform.estimators.regressor_methods import Methods, check_method, check_method_score
from daskconform.estimators.saving.labels import label_from_json, label_to_json
from daskconform.estimators.saving.parts import ModelParts
from daskconform.estimators.tracked_scores import TrackedScores
from daskconform.fitting.targets import regression_response
from daskconform.stats.ranks import rows_needed, tail_rates
from daskconform.store.location import StoreLike


class ConformalRegressor(RegressorMixin, ConformalEstimator):
    """A regressor that also gives prediction intervals, at any error rate, without fitting again.

    With the same ``random_state``, its intervals are those of `split_conformal`, `cv_plus`, `full_conformal` and
    `rolling_conformal`.

    Parameters
    ----------
    estimator : regressor
        It is cloned. With "split", a ``FrozenEstimator`` is used as it is, and calibrated on all rows.
        If ``split`` gives its training rows, only the others calibrate.
    method : {"split", "cv+", "full", "rolling"}
        "split" keeps one model and its sorted scores; "cv+" a model for each fold, one for all rows, and the
        scores. "full" keeps the training rows, and does its fits in `predict_interval`. "rolling" is for time series:
        it keeps the latest fit and scores, and `update` takes in later rows.
    split : float, positions or mask, default 0.5
        For "split": the training share, or the training rows.
    cv : int, "loo", fold labels or splitter, default 10
        For "cv+".
    conformity_score : optional
        The ``score`` of the method's function. By default, absolute residuals: for a
        ``TransformedTargetRegressor``, on its transformed scale.
    by : column of X, optional
        For "split": calibrate each value apart. For "rolling": the series of each row.
    bounds : (low, high), optional
        The values that y can take. The ends are clipped to them.
    delta : float, optional
        For "split": cover 1 - alpha given these calibration rows, with probability at least 1 - delta.
    alphas : float or sequence, default (0.05, 0.1, 0.2)
        For "rolling": the error rates to track, which are all that it can later give.
    start, refits, horizon, train_window
        For "rolling", as for `rolling_conformal`. The bands are for rows up to ``horizon`` steps after the last known.
    random_state, max_train_rows, engine, progress
        As for every analysis.

    Attributes
    ----------
    estimator_ : regressor
        The ordinary fitted estimator that `predict` uses.
    random_state_ : int
        The seed that was used.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> import daskconform as dc
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, scaled=False)
    >>> model = dc.ConformalRegressor(Ridge(alpha=10), split=range(0, 402, 2)).fit(X[:402], y[:402])
    >>> model.predict_interval(X[402:403], alpha=0.1).round()
    array([[ 74., 251.]])
    """

    _kept: KeptScores | KeptRows

    def __init__(
        self,
        estimator: Estimator,
        method: str = "split",
        *,
        split: SplitLike = 0.5,
        cv: CVLike = 10,
        conformity_score: Score | Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
        by: Hashable | None = None,
        bounds: BoundsLike = None,
        delta: float | None = None,
        alphas: ErrorRates = (0.05, 0.1, 0.2),
        start: Start = 0.5,
        refits: int = 10,
        horizon: int = 1,
        train_window: Window = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        max_train_rows: int | None = None,
        engine: str = "auto",
        progress: bool | None = None,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.split = split
        self.cv = cv
        self.conformity_score = conformity_score
        self.by = by
        self.bounds = bounds
        self.delta = delta
        self.alphas = alphas
        self.start = start
        self.refits = refits
        self.horizon = horizon
        self.train_window = train_window
        self.random_state = random_state
        self.max_train_rows = max_train_rows
        self.engine = engine
        self.progress = progress

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.method == "split"
        return tags

    @scikit_learn_errors()
    def fit(
        self,
        X: TableLike,
        y: VectorOrColumn,
        *,
        groups: VectorOrColumn = None,
        time: VectorOrColumn = None,
        **params: Any,
    ) -> Self:
        """Fit and calibrate.

        ``y``, ``groups`` (for "split"), ``time`` (for "rolling") and ``sample_weight`` are each a vector, or the name
        of a column of ``X``. Any other keyword goes to every call of the estimator's ``fit``.

        For "split", ``y`` may be several targets: a list of names, a frame or a 2-D array. Their intervals then cover
        them all at once.
        """
        X, y = self._training_data(X, y)
        facts = {"groups": groups, "time": time, "sample_weight": params.pop("sample_weight", None)}
        options = {"fit_params": params or None, "by": self.by, "delta": self.delta}
        method = check_method(self.method, facts | options | {"max_train_rows": self.max_train_rows})
        call = self._fitting_call({"score": self.conformity_score, **facts}, params)
        if method == "split":  # before any data is read
            check_split(self.split)
        elif method == "cv+":
            check_cv(self.cv)
        score, bounds = check_method_score(method, self.conformity_score), Bounds.of(self.bounds)
        checks.regressor("estimator", self.estimator, frozen=method in ("split", "rolling"))
        table = self._training_table(call, X, y, several_targets=method == "split")
        methods = Methods(call, table, self.estimator, score, bounds)
        if method == "split":
            fit = methods.split(self.split, self.delta)
        elif method == "rolling":
            fit = methods.rolling(self.alphas, self.start, self.refits, self.horizon, self.train_window)
        else:
            fit = methods.cv_plus(self.cv) if method == "cv+" else methods.full()
        self._fitted(call, X, table, fit.reader, regression_response(table.schema), groups, **fit.attributes)
        self._kept = fit.scores or self._kept_rows(X, y)
        self._time_column = time if is_column_name(time, X) else None
        return self

    def _kept_rows(self, X: TableLike, y: VectorOrColumn) -> KeptRows:
        options = {"random_state": self.random_state_, "engine": self.engine, "progress": self.progress}
        return KeptRows(self.estimator, X, y, score=self.conformity_score, bounds=self.bounds, **options)

    @available_if(lambda self: self.method == "rolling")
    @scikit_learn_errors()
    def update(self, X: TableLike, y: VectorOrColumn, *, time: VectorOrColumn = None) -> Self:
        """For "rolling": take in rows whose y has become known, so that the next bands follow their errors.

        They must be later than all rows so far, and have all the rows of their times. The model is not fitted again.
        ``time`` is by default the column that `fit` was given.
        """
        self._check_fitted()
        if not isinstance(kept := self._kept, TrackedScores):
            raise InputError('update is for a model that was fitted with method="rolling".')
        if y is None:
            raise InputError("y must be a vector or the name of a column of X, not None.")
        call, new = self._later_rows(in_memory(X), None, {}, y=y, time=self._times(time))
        assert isinstance(new, MemoryTable)
        if count_steps_after(call, new, kept.like, kept.last_time):
            kept.bounds.check(new)
            self._kept, self._known_as = kept.advanced(new.whole, self._reader), None
            n_times = None if kept.like is None else self._kept.n_steps
            self._attributes = self._attributes | {"n_rows": self._attributes["n_rows"] + new.rows, "n_times": n_times}
        return self

    def _times(self, time: VectorOrColumn) -> VectorOrColumn:
        """The ``time`` of later rows."""
        time, needed = self._time_column if time is None else time, getattr(self._kept, "like", None) is not None
        if needed != (time is not None):
            raise InputError(f"The model was fitted {'with' if needed else 'without'} time, so later rows must be too.")
        return time

    def predict(self, X: TableLike) -> np.ndarray | da.Array:
        """The point predictions of ``estimator_``: of shape (rows,), or (rows, targets) for several."""
        X = self._new_data(X)
        score = Score() if isinstance(self._kept, KeptRows) else self._kept.scorer.score
        return self._map_blocks(partial(point_predictions, self._reader, score), X, target_shape(self._reader))

    def predict_interval(self, X: TableLike, alpha: ErrorRates = 0.1) -> np.ndarray | da.Array:
        """The intervals that miss a share ``alpha`` of new rows.

        Returns
        -------
        array of shape (rows, 2), or (rows, 2, len(alpha)) for a sequence
            The lower and upper ends. Several targets add an axis after the second. For Dask input it is a lazy Dask
            array.
        """
        X, alphas = self._new_data(X), checks.error_rates(alpha)
        if isinstance(kept := self._kept, KeptRows):
            band = kept.band(X, alpha=alpha)
            return np.stack([band.lower.data, band.upper.data], axis=1)
        ends = partial(interval_ends, kept.calibration(alphas), self._reader, alphas)
        return self._map_warning(ends, partial(kept.warn, alphas), X, (2, *target_shape(self._reader), *alphas.shape))

    def predict_quantiles(
        self, X: TableLike, levels: ArrayLike = (0.05, 0.25, 0.5, 0.75, 0.95)
    ) -> np.ndarray | da.Array:
        """For "split": the predictive quantiles of `conformal_distribution`, to which ``delta`` does not apply.

        Returns
        -------
        array of shape (rows, len(levels))
            For Dask input it is a lazy Dask array.
        """
        X, wanted = self._new_data(X), check_levels(levels)
        if not isinstance(kept := self._kept, SplitScores) or isinstance(kept.scorer.score, Quantiles):
            raise InputError('predict_quantiles needs method="split", with any score but dc.Quantiles.')
        if self._schema.targets:
            raise InputError("predict_quantiles is for one target. Fit a model to each.")
        rates, _ = tail_rates(wanted)
        calibration = kept.distribution(rates)

        def warn(strata: pd.Index | None) -> None:
            if found := kept.too_few(calibration, rows_needed(rates[0]), strata):
                warn_of_infinite_quantiles(wanted, *found, bounds=kept.bounds)

        return self._map_warning(partial(quantiles, calibration, self._reader, wanted), warn, X, wanted.shape)

    def _map_warning(
        self,
        ends: Callable[[Block], np.ndarray],
        warn: Callable[[pd.Index | None], None],
        X: Any,
        shape: tuple[int, ...],
    ) -> np.ndarray | da.Array:
        """`_map_blocks`. ``warn`` is given the rows' values of ``by``, if they are at hand and it may have cause."""
        assert isinstance(self._kept, KeptScores)
        if self._by_position is None or dask.is_dask_collection(X):
            warn(None)
            return self._map_blocks(ends, X, shape)
        bounds = self._kept.bounds

        def checked(block: Block) -> np.ndarray:
            found = ends(block)
            if ((found <= bounds.low) | (found >= bounds.high)).any():
                warn(unique_levels([block.columns["by"]]))
            return found

        return self._map_blocks(checked, X, shape)

    def predict_dataset(
        self,
        X: TableLike,
        alpha: ErrorRates = 0.1,
        store: StoreLike | None = None,
        *,
        time: VectorOrColumn = None,
        **options: Any,
    ) -> Result:
        """The dataset that the method's function returns for ``X`` as its new rows, which is lazy for Dask input.

        ``store``, and the options ``overwrite``, ``progress`` and ``compute``, are as for every analysis. ``time`` is
        as for `update`.
        """
        self._check_fitted()
        alphas, kept, time = checks.error_rates(alpha), self._kept, self._times(time)
        if isinstance(kept, KeptRows):
            return kept.band(X, alpha=alpha, store=store, **options)
        calibration = kept.calibration(alphas)
        call, new = self._later_rows(X, alphas.tolist(), {"store": store, **options}, time=time)
        labels = kept.labels(call, new) if isinstance(kept, TrackedScores) else None
        kept.warn(alphas, new.distinct.get("by"))
        return self._finish(call, banding(new, calibration, self._reader, alphas, labels))

    def score(self, X: TableLike, y: VectorOrColumn, sample_weight: VectorLike | None = None) -> float:
        """The R² of `predict`. For several targets it is their mean, and a frame's columns are matched by name."""
        return self._score_of(r2_score, X, y, sample_weight)

    def _parts(self) -> ModelParts:
        parts = super()._parts()
        parts.about["time_column"] = label_to_json(self._time_column)
        if isinstance(self._kept, KeptRows):
            rows = self._kept.in_memory()
            parts.put_rows(rows.X, rows.y)
        else:
            parts.put_kept_scores(self._kept)
        return parts

    @classmethod
    def _from_parts(cls, parts: ModelParts) -> Self:
        model, is_full = cls(**parts.parameters()), parts.about["result"]["method"] == "full_conformal"
        model._restore(parts, regression_response(parts.schema()))
        model._time_column = label_from_json(parts.about["time_column"])
        model._kept = model._kept_rows(*parts.rows()) if is_full else parts.kept_scores()
        return model
