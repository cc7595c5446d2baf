"""The linear engine for several targets, which share one pass and one factor of X."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from daskconform.data.block import Block
from daskconform.data.splits.nested import NestedBins, NestedRows
from daskconform.fitting.engines.base import Engine
from daskconform.fitting.engines.linear.engine import missing_error, require_weight, takes_weights
from daskconform.fitting.engines.linear.moments import Moments
from daskconform.fitting.engines.linear.passes import from_arrays, pass_bytes, to_arrays
from daskconform.fitting.engines.linear.problem import LinearProblem, linear_problems, why_not_linear
from daskconform.fitting.engines.linear.ridge import gains, inverse_gram_root, svd
from daskconform.fitting.engines.linear.solve import SOLVE_COPIES, design_of, solve
from daskconform.fitting.predictions import FitOutput, Index, Predictor
from daskconform.fitting.results import FitJob, FitResults
from daskconform.fitting.spec import FitSpec
from daskconform.runtime.costs import Cost, Requirement
from daskconform.runtime.executor import Ref
from daskconform.runtime.reduction import Reduction, Saving, reduce_all
from daskconform.runtime.run import Run, Step


@dataclass(frozen=True, eq=False)
class TargetMoments:
    """The `Moments` of X, each target's ``mean``, and its centred cross-``products`` with X: features x targets.

    The targets' products with each other decide no fit, and for a curve would cost far more than all the rest.
    """

    features: Moments  # its y is the first target
    mean: np.ndarray
    products: np.ndarray

    def __sizeof__(self) -> int:
        return self.features.__sizeof__() + self.products.nbytes

    @classmethod
    def of(cls, X: np.ndarray, y: np.ndarray, rows: np.ndarray, weights: np.ndarray | None) -> Self:
        """Of these ``rows`` of X, y (rows x targets) and the weights."""
        features = Moments.of(X, y[:, 0], rows, weights)
        if not features.n:
            return cls(features, np.zeros(y.shape[1]), np.zeros((X.shape[1], y.shape[1])))
        rows = rows if weights is None else rows[weights[rows] > 0]
        own = np.ones(len(rows)) if weights is None else weights[rows]
        X, y = X[rows].astype(np.float64, copy=False), y[rows].astype(np.float64, copy=False)
        with np.errstate(all="ignore"):
            mean = own @ y / features.weight
            X -= features.x_mean
            y -= mean
            return cls(features, mean, (X if weights is None else X * own[:, None]).T @ y)

    @classmethod
    def merge(cls, parts: list[Self]) -> Self:
        if len(filled := [part for part in parts if part.features.n]) < 2:
            return (filled or parts)[0]
        features = Moments.merge(part.features for part in filled)
        weights, means = np.array([part.features.weight for part in filled]), np.array([part.mean for part in filled])
        with np.errstate(all="ignore"):
            mean = means[0] + weights @ (means - means[0]) / features.weight
            gaps = np.array([features.gap_to(part.features)[:-1] for part in filled])
            return cls(features, mean, sum((part.products for part in filled), (gaps.T * weights) @ (means - mean)))

    def factor_columns(self) -> np.ndarray:
        """Each target's column in the factor of ``features``: the factor's rows x targets."""
        factor = self.features.factor[:, :-1]
        lengths = np.linalg.norm(factor, axis=0)
        lengths[lengths == 0] = 1.0
        return np.linalg.lstsq((factor / lengths).T, self.products / lengths[:, None], rcond=1e-12)[0]


def solve_targets(moments: TargetMoments, problem: LinearProblem) -> tuple[np.ndarray, np.ndarray]:
    """As `solve`, for one problem and each target: ``coef`` (targets x features) and ``level`` (targets)."""
    features, columns = moments.features, moments.factor_columns()
    if problem.sparse:
        fits = [solve(_with_y(features, *target), [problem]) for target in zip(moments.mean, columns.T, strict=True)]
        return np.concatenate([coef for coef, _ in fits]), np.concatenate([level for _, level in fits])
    A, _, scales = design_of(features, problem)
    centred = problem.fit_intercept or problem.with_mean
    B = columns if centred else np.vstack([np.sqrt(features.weight) * moments.mean, columns])
    coef = np.zeros(moments.products.shape[::-1])
    if (live := A.any(axis=0)).any():
        penalty, cutoff = features.weight * problem.l2 + problem.ridge, problem.cutoff_for(features.n, len(live))
        coef[:, live] = B.T @ _ridge_map(A[:, live], penalty, cutoff)
    coef = coef if scales is None else coef / scales
    if centred:
        return coef, problem.fit_intercept * moments.mean - coef @ features.mean_error[:-1]
    return coef, coef @ features.x_mean


def _with_y(moments: Moments, mean: float, column: np.ndarray) -> Moments:
    factor = np.column_stack([moments.factor[:, :-1], column])
    return replace(moments, mean=np.append(moments.x_mean, mean), factor=factor)


def _ridge_map(A: np.ndarray, penalty: float, cutoff: float) -> np.ndarray:
    """The matrix, of A's shape, that turns any b into the coefficients of its ridge regression on A."""
    if (root := inverse_gram_root(A, np.zeros(len(A)), penalty, cutoff)) is not None:
        return (A @ root) @ root.T
    U, values, Vt = svd(A)
    return (U * gains(values, penalty, cutoff)) @ Vt


class LinearTargetsEngine(Engine):
    """It covers the one candidate of a job with several targets, if `linear_problems` knows it and X is numbers."""

    name = "linear"
    takes_weights = True

    def __init__(self, job: FitJob, results: Callable[[Run], FitResults]) -> None:
        super().__init__(job, results)
        (estimator,) = job.spec.candidates.templates()
        (self._problem,) = linear_problems(estimator) if job.spec.shortcuts else [None]
        if self._problem is None:
            self.decline(0, why_not_linear(estimator, {}))
        elif not job.spec.schema.numeric.all():
            self.decline(0, "X is not all dense numbers")
        elif job.spec.weighted and not takes_weights(self._problem):
            self.decline(0, "its scaler would not be given the weights")
        width = job.spec.schema.width + 1
        self._fit_bytes = 8 * width * (min(width, job.table.rows) + len(job.spec.outputs))

    def covers(self) -> np.ndarray:
        return np.array([self._problem is not None and not self.reasons[0]])

    def steps(self, candidates: np.ndarray) -> list[Step[object]]:
        table, fits = self.job.table, self.spec.split.n_fits
        nbytes = (fits + SOLVE_COPIES) * self._fit_bytes
        what = f"The linear engine fits {len(self.spec.outputs):,} targets on {self.spec.schema.width:,} columns"
        needed = Requirement(nbytes, what, "Use fewer targets or columns, or larger workers.")
        reading = replace(Cost.of_passes(table), task_bytes=pass_bytes(table, fits * self._fit_bytes, self._fit_bytes))
        moments = Step("moments", self._prepare, reading)
        return [
            moments,
            Step("solving", partial(self._fit, candidates), Cost(fits, nbytes, fits=fits, requires=needed)),
        ]

    def _prepare(self, run: Run) -> None:
        self._moments(self.results(run))

    def _moments(self, fitted: FitResults) -> Ref:
        def read() -> Ref:
            saving = Saving(fitted.run.next_checkpoints("moments"), _pack, _unpack)
            width, nbytes = self.spec.schema.width + len(self.spec.outputs), self.spec.split.n_fits * self._fit_bytes
            job = Reduction(_block_moments, [fitted.shared_spec], _merge, (), width, nbytes, saving)
            return reduce_all(fitted.run, fitted.table, [job])[0]

        return fitted.once("moments", read)

    def _fit(self, candidates: np.ndarray, run: Run) -> None:
        fitted = self.results(run)
        common, stage = (self._moments(fitted), fitted.shared_spec, self._problem), run.stage(unit="fits")
        fitted.take(self.name, candidates)
        solved = [stage.add(_solve_fold, *common, fold) for fold in range(self.spec.split.n_fits)]
        *outputs, finite = stage.keep([*solved, stage.add(_all_solved, *solved, weight=0)])
        if not run.fetch([finite])[0]:
            raise missing_error(run, fitted.table)
        for output in outputs:
            fitted.add(0, output)


def _trains_on_other_folds(spec: FitSpec) -> bool:
    """If so, moments are taken of each test set, so that each row is read once. If not, of each training set."""
    return isinstance(spec.split, NestedRows | NestedBins)


def _block_moments(block: Block, spec: FitSpec) -> list[TargetMoments]:
    rows_of = spec.split.test_rows if _trains_on_other_folds(spec) else spec.split.train_rows
    sets = (rows_of(block, fold) for fold in range(spec.split.n_fits))
    return [TargetMoments.of(block.matrix(), block.y, rows, spec.weights(block)) for rows in sets]


def _merge(*parts: list[TargetMoments]) -> list[TargetMoments]:
    return [TargetMoments.merge(list(same)) for same in zip(*parts, strict=True)]


def _pack(sets: list[TargetMoments]) -> dict[str, np.ndarray]:
    targets = {"means": np.array([own.mean for own in sets]), "products": np.array([own.products for own in sets])}
    return to_arrays([own.features for own in sets]) | targets


def _unpack(arrays: dict[str, np.ndarray]) -> list[TargetMoments]:
    return list(map(TargetMoments, from_arrays(arrays), arrays["means"], arrays["products"]))


def _solve_fold(sets: list[TargetMoments], spec: FitSpec, problem: LinearProblem, fold: int) -> FitOutput | None:
    """None if some training row is not finite."""
    moments = TargetMoments.merge(sets[:fold] + sets[fold + 1 :]) if _trains_on_other_folds(spec) else sets[fold]
    if not (moments.features.finite and np.isfinite(moments.products).all()):
        return None
    require_weight(spec, [moments.features.n], fold)
    return FitOutput([_LinearTargets(fold, moments.features.x_mean, *solve_targets(moments, problem))])


def _all_solved(*outputs: FitOutput | None) -> bool:
    return None not in outputs


@dataclass
class _LinearTargets(Predictor):
    """One fold's fit, which predicts target t as ``(x - centre) @ coef[t] + level[t]``."""

    fold: int
    centre: np.ndarray
    coef: np.ndarray
    level: np.ndarray

    candidates = np.array([0])
    table = None
    checked = False

    def __sizeof__(self) -> int:
        return self.coef.nbytes

    def only(self, wanted: np.ndarray) -> Predictor:
        return self

    def fill(self, spec: FitSpec, block: Block, rows: Index, folds: range, where: Index, out: np.ndarray) -> None:
        with np.errstate(invalid="ignore", over="ignore"):  # the reader names the row and column
            values = np.matmul(block.matrix()[rows] - self.centre, self.coef.T, out=out[self.fold - folds.start, 0])
            values += self.level
