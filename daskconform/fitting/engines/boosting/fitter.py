"""Fitting boosters on one fold's rows, which are binned once for all the candidates that would bin them alike."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from daskconform.data.block import Features, own_copy
from daskconform.data.reading import with_pandas_names
from daskconform.fitting.boosters import booster_seed, fitting_boosters
from daskconform.fitting.engines.boosting.cutting import unit_models
from daskconform.fitting.engines.boosting.library import Binned, LabelledRows, library_of, settings_of
from daskconform.fitting.engines.boosting.planning import BoosterCandidate, BoosterCandidates
from daskconform.fitting.engines.boosting.stored import StoredRows
from daskconform.fitting.engines.refit.builder import Builder, build
from daskconform.fitting.engines.refit.model import Prefix, TrainingRows, fit_unit
from daskconform.fitting.engines.refit.sharing import Unit
from daskconform.fitting.introspection import components
from daskconform.fitting.models.arguments import FitArguments
from daskconform.fitting.models.early_stopping import Keywords, evaluation_rows, fit_around_booster, stops_early
from daskconform.fitting.models.encoded_labels import taking_labels
from daskconform.fitting.models.leaving_out import Chained, Held, View, leave_out
from daskconform.fitting.models.model import Model, fit_model, has_one_class
from daskconform.fitting.models.removal import can_drop, is_traceable, traced
from daskconform.fitting.spec import FitSpec
from daskconform.fitting.transformers import TRACEABLE, is_elementwise
from daskconform.runtime.context import task_cores
from daskconform.store.fingerprint import Fingerprints

T = TypeVar("T")

# Both libraries count every binned column in each split, so a fit on a smaller share of them is quicker binned anew.
_LEAST_SHARE = 0.7


class _Latest(threading.local):
    """The value that this thread last asked for."""

    key: Hashable = None
    value: Any = None

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key != self.key:
            self.clear()  # first, so that two are never held
            self.value, self.key = make(), key
        return self.value

    def clear(self) -> None:
        self.key = self.value = None


@dataclass(frozen=True)
class _OnSharedBins(FitArguments):
    """Fits a booster on bins from ``cache``. ``features`` tells apart the tables that reach boosters."""

    cache: _Latest | None = None
    features: Hashable = None
    seen: np.ndarray | None = None  # a mask of the only columns to split on

    def fit(self, estimator: Any, X: Features, y: np.ndarray) -> None:
        with fitting_boosters(estimator, y, task_cores(), self.classes):
            fit_around_booster(estimator, X, y, self.keywords(estimator), self._fit_booster)

    def _fit_booster(self, booster: Any, X: Features, y: np.ndarray, _: Keywords) -> None:
        library, stops = library_of(booster), stops_early(booster, {})
        assert library is not None and self.cache is not None

        def bin_rows() -> Binned:
            rows = LabelledRows(with_pandas_names(X), y, self.weights)
            if not stops:
                return library.bin(booster, rows, None)
            held = evaluation_rows(booster, y, self.columns)
            return library.bin(booster, rows.take(~held), rows.take(held))

        binning = Fingerprints().of(library.binning(settings_of(booster.get_params(deep=False))))
        key = self.features, type(booster).__name__, binning, (booster_seed(booster),) if stops else None
        library.fit(booster, self.cache.get(key, bin_rows), self.seen)


class BoosterFitter:
    """Fits units as the refit engine's ``fit_unit`` does. Each thread keeps its latest bins from one call to the next.

    With ``may_ignore``, a model without some columns may be one that takes them all and never splits on those.
    """

    def __init__(self, may_ignore: bool) -> None:
        self._may_ignore, self._bins, self._front = may_ignore, _Latest(), _Latest()

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        return type(self), (self._may_ignore,)  # bins cannot be pickled

    def clear(self) -> None:
        """Free this thread's bins."""
        self._bins.clear()
        self._front.clear()

    def __call__(
        self, spec: FitSpec, builder: Builder, unit: Unit, rows: TrainingRows, known: dict[int, Prefix]
    ) -> list[Model]:
        own, seen = BoosterCandidates(spec)[unit.candidates[0]], spec.sees(unit.candidates[0])
        arguments = _OnSharedBins(**vars(rows.arguments), cache=self._bins, features=(rows.fold, own.front))

        def fit(candidate: int) -> Model:
            alone = Unit((candidate,), (), unit.prefixes)
            if seen.all():
                return fit_unit(spec, builder, alone, replace(rows, arguments=arguments), known)[0]
            if self._may_ignore and (model := self._fit_ignoring(spec, candidate, own, rows, arguments)):
                return model
            if isinstance(rows.X, StoredRows):
                return _fit_stored_without(build(spec, candidate), seen, rows, arguments)
            return fit_unit(spec, builder, alone, rows, known)[0]

        return unit_models(unit, fit)

    def _fit_ignoring(
        self, spec: FitSpec, candidate: int, own: BoosterCandidate, rows: TrainingRows, arguments: _OnSharedBins
    ) -> Model | None:
        """Fit on the bins of all columns, unless that could give other trees than a fit on only the candidate's."""
        seen = spec.sees(candidate)
        if seen.mean() < _LEAST_SHARE or not own.library.can_ignore_columns(own.settings):
            return None
        estimator = build(spec, candidate)
        if has_one_class(estimator, rows.y) or (own.front and not _keeps_other_outputs(estimator, rows.X)):
            return None
        booster = taking_labels(estimator.steps[-1][1] if own.front else estimator, rows.y)
        try:
            front = Prefix([], rows.X)
            if own.front and len(estimator) > 1:
                front = self._front.get((rows.fold, own.front), lambda: _fit_front(estimator[:-1], rows))
            kept = ~traced([step for _, step in front.steps], ~seen)
            if kept.mean() < _LEAST_SHARE or own.library.bins_depend_on_other_columns(own.settings, front.X):
                return None
            replace(arguments, seen=kept).fit(booster, front.X, rows.y)
        except Exception:  # perhaps only a left-out column is at fault; if not, the fit without it raises again
            return None
        if not own.front and spec.schema.numeric[~seen].all():
            return Model(booster, _uncopied)
        if own.front:
            estimator.steps = [*front.steps, (estimator.steps[-1][0], booster)]
        # In new rows, those columns may hold values that a step or the booster would refuse.
        held = Held.of(rows.X.first_row if isinstance(rows.X, StoredRows) else rows.X, np.flatnonzero(~seen))
        return Model(estimator if own.front else booster, held)


def _uncopied(X: Features) -> Features:
    return X  # a booster changes no rows, and predicts from any number


def _fit_front(first: Pipeline, rows: TrainingRows) -> Prefix:
    features = first.fit_transform(own_copy(rows.X), rows.y.copy())
    return Prefix(first.steps, with_pandas_names(features))


def _keeps_other_outputs(pipeline: Pipeline, X: Features) -> bool:
    """Whether taking a column out of a Pipeline's first steps only takes away the outputs that are made from it.

    Sparse outputs do not count: they may turn dense, and XGBoost reads a sparse 0 as missing.
    """
    first = [step for _, step in pipeline.steps[:-1]]
    parts = [part for _, part in components(first) if hasattr(part, "fit")]
    known = all(type(part) in (*TRACEABLE, ColumnTransformer, Pipeline) or is_elementwise(part) for part in parts)
    dense = not (sparse.issparse(X) or any(getattr(part, "sparse_output", False) for part in parts))
    return known and dense and all(map(is_traceable, first)) and can_drop(pipeline)


def _fit_stored_without(estimator: Any, seen: np.ndarray, rows: TrainingRows, arguments: _OnSharedBins) -> Model:
    """Fit on the ``seen`` columns of rows on disk, which are binned anew."""
    view: View
    estimator, view, held = leave_out(estimator, rows.X.first_row, rows.y[:1], seen)
    if not seen.any():
        model = fit_model(estimator, np.empty((len(rows.y), 0)), rows.y, arguments=rows.arguments)
        return replace(model, view=view)
    if len(held):
        view = Chained(view, Held.of(view(rows.X.first_row), held))
    arguments = replace(arguments, features=(rows.fold, seen.tobytes()))
    return replace(fit_model(estimator, replace(rows.X, view=view), rows.y, arguments=arguments), view=view)
