"""One candidate's fit on one fold, a batch at a time."""

from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier

from daskconform.data.block import Features
from daskconform.errors import InputError
from daskconform.fitting.engines.incremental.summary import TrainingSummary
from daskconform.fitting.engines.refit.builder import build
from daskconform.fitting.introspection import classifies
from daskconform.fitting.models.leaving_out import Dropped, View, leave_out_streamed
from daskconform.fitting.models.model import Model
from daskconform.fitting.spec import FitInfo, FitSpec
from daskconform.learners.streamed import StreamedFit


class FitInProgress:
    """Give it every batch in turn and end the pass, until it is ``done``. Its ``model`` is then fitted."""

    def __init__(self, spec: FitSpec, candidate: int, fold: int, summary: TrainingSummary) -> None:
        self.info = FitInfo(fold, candidate, y_mean=summary.y_mean if spec.y_per_fold else None)
        estimator, seen = build(spec.for_fold(fold), candidate), spec.sees(candidate)
        self._view: View | None = None
        self._fit: StreamedFit | None = None
        if not summary.weight:
            raise InputError("sample_weight is zero for all of its training rows.")
        if len(summary.counts) == 1:
            self.model = _constant(DummyClassifier(), summary)
            return
        if not seen.all():
            constants = summary.held, bool(summary.constants)
            estimator, self._view = leave_out_streamed(estimator, *summary.first_row, seen, *constants)
            if self._view is None:
                self.model = _constant(estimator, summary)
                return
        self.model = Model(estimator) if self._view is None else Model(estimator, self._view)
        self._fit = StreamedFit(estimator, spec.fit_params)
        if classifies(estimator):
            self._fit.set_classes(summary.classes)

    @property
    def done(self) -> bool:
        return self._fit is None or not self._fit.passes

    def learn(self, number: int, X: Features, y: np.ndarray, weights: np.ndarray | None) -> None:
        assert self._fit is not None
        self._fit.learn(number, X if self._view is None else self._view(X), y, weights)

    def end_pass(self) -> None:
        assert self._fit is not None
        self._fit.end_pass()


def _constant(dummy: Any, summary: TrainingSummary) -> Model:
    """A dummy estimator, fitted as if on all the rows."""
    if classifies(dummy):
        classes = summary.classes
        counts = [summary.counts[label] for label in classes.tolist()]
        dummy.fit(np.empty((len(classes), 0)), classes, sample_weight=counts)
    else:
        mean = summary.weighted_total / summary.weight
        dummy.fit(np.empty((1, 0)), np.array([mean], dtype=summary.first_row[1].dtype))
    return Model(dummy, Dropped(np.empty(0, dtype=int)))
