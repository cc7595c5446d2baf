"""Histogram boosting without some columns, started from the trees of the fit that has them all.

Until that fit first splits on one of those columns, the fit without them grows the very same trees. So the answer does
not depend on whether it is at hand: it is used where this process happens to have made it.
"""

from collections import deque
from collections.abc import Hashable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from daskconform._compat.fitted_models import HistogramBoosting, start_histogram_boosting
from daskconform.data.block import Features
from daskconform.fitting.engines.refit.builder import Builder
from daskconform.fitting.engines.refit.model import Prefix, TrainingRows, fit_unit
from daskconform.fitting.engines.refit.sharing import Unit
from daskconform.fitting.models.arguments import FitArguments
from daskconform.fitting.models.model import Model
from daskconform.fitting.spec import FitSpec
from daskconform.store.fingerprint import Fingerprints

_FULL_FITS_KEPT = 5


def can_start_warm(spec: FitSpec) -> bool:
    """Whether some candidates are histogram boosting on fewer than all columns."""
    return (spec.shortcuts and not spec.fit_params) and any(
        any(map(_qualifies, family.templates())) and family.kept(np.arange(1), spec.schema.width) is not None
        for family, _ in spec.candidates.spans()
    )


def _qualifies(model: Any) -> bool:
    """Whether each of its trees follows from the rows' bins and the trees before, with no columns drawn."""
    return (
        type(model) in get_args(HistogramBoosting)
        and (model.max_features, model.scoring, model.warm_start) == (1, "loss", False)
        and model.monotonic_cst is None
        and model.interaction_cst is None
    )


class WarmStartFitter:
    """Fits units as ``fit_unit`` does, and keeps its latest fits on all columns from one call to the next."""

    def __init__(self) -> None:
        self._full_fits = deque[tuple[Hashable, HistogramBoosting]](maxlen=_FULL_FITS_KEPT)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def __call__(
        self, spec: FitSpec, builder: Builder, unit: Unit, rows: TrainingRows, known: dict[int, Prefix]
    ) -> list[Model]:
        seen = spec.sees(unit.candidates[0])
        arguments = _StartingWarm(**vars(rows.arguments), full_fits=self._full_fits, fold=rows.fold, seen=seen)
        return fit_unit(spec, builder, unit, replace(rows, arguments=arguments), known)


@dataclass(frozen=True, kw_only=True)
class _StartingWarm(FitArguments):
    full_fits: deque[tuple[Hashable, HistogramBoosting]]
    fold: int
    seen: np.ndarray  # a mask of the table's columns

    def fit(self, estimator: Any, X: Features, y: np.ndarray) -> None:
        if not _qualifies(estimator) or X.shape[1] != self.seen.sum():  # columns may be held, and not dropped
            super().fit(estimator, X, y)
            return
        key = self.fold, Fingerprints().of([type(estimator), estimator.get_params()])
        if not self.seen.all() and (full := dict(self.full_fits.copy()).get(key)) is not None:
            estimator.warm_start = start_histogram_boosting(estimator, full, self.seen) > 0
        super().fit(estimator, X, y)
        estimator.warm_start = False
        if self.seen.all():
            self.full_fits.append((key, copy(estimator)))
