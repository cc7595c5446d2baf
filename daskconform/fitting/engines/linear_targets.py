"""The linear engine for several targets, which share one pass and one factor of X."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from daskconform.data.block import Block
from daskconform.data.table import Table
from daskconform.fitting.engines.base import Engine
from daskconform.fitting.engines.linear.engine import missing_error, require_weight, takes_weights
from daskconform.fitting.engines.linear.moments import Moments
from daskconform.fitting.engines.linear.passes import from_arrays, pass_bytes, to_arrays
from daskconform.fitting.engines.linear.predictor import LinearFits, LinearPredictor
from daskconform.fitting.engines.linear.problem import LinearProblem, linear_problems, why_not_linear
from daskconform.fitting.engines.linear.ridge import gains, inverse_gram_root, svd
from daskconform.fitting.engines.linear.solve import SOLVE_COPIES, design_of, solve
from daskconform.fitting.introspection import flat_steps
from daskconform.fitting.predictions import FitOutput, Index, Predictor
from daskconform.fitting.results import FitJob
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
        X, y = _copy_of(X, rows), _copy_of(y, rows)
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


def _copy_of(values: np.ndarray, rows: Index) -> np.ndarray:
    """These rows, in double precision."""
    if isinstance(rows, slice):
        return values[rows].astype(np.float64)
    # ``take`` is quicker than indexing, but would first copy all of an array whose columns are contiguous.
    taken = values.T.take(rows, axis=1).T if values.flags.f_contiguous else values.take(rows, axis=0)
    return taken.astype(np.float64, copy=False)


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
        penalty, cutoff = features.weight * problem.l2 + problem.ridge, problem.cutoff_for(features.n, A.shape[1])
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


@dataclass(kw_only=True)
class TargetsJob(FitJob):
    """One candidate's fits to several targets: on some training rows, or on all but one of their folds in turn.

    ``moments`` is the `moments_step` of those folds, which the caller runs first if this engine takes the job.
    """

    moments: Step[Ref]


def moments_step(spec: FitSpec, table: Table) -> Step[Ref]:
    """The pass that gives the `TargetMoments` of each fold's test rows."""
    one, folds = _moments_bytes(spec), spec.split.n_folds

    def work(run: Run) -> Ref:
        saving = Saving(run.next_checkpoints("moments"), _pack, _unpack)
        width = spec.schema.width + len(spec.outputs)
        job = Reduction(_block_moments, [run.share(spec)], _merge, (), width, folds * one, saving)
        return reduce_all(run, table, [job])[0]

    return Step("moments", work, replace(Cost.of_passes(table), task_bytes=pass_bytes(table, folds * one, one)))


def _moments_bytes(spec: FitSpec) -> int:
    width = spec.schema.width + 1
    return 8 * width * (min(width, spec.split.rows) + len(spec.outputs))


class LinearTargetsEngine(Engine):
    """It covers the candidate of a `TargetsJob`, if `linear_problems` knows it and X is numbers."""

    name = "linear"
    takes_weights = True
    job: TargetsJob

    @cached_property
    def _problem(self) -> LinearProblem | None:
        return linear_problems(self.spec.candidates.templates()[0])[0] if self.spec.shortcuts else None

    def covers(self) -> np.ndarray:
        if self._problem is None:
            self.decline(0, why_not_linear(self.spec.candidates.templates()[0], {}))
        elif not self.spec.schema.numeric.all():
            self.decline(0, "X is not all dense numbers")
        else:
            return np.array([takes_weights(self._problem) or not self.spec.weighted])
        return np.array([False])

    def steps(self, candidates: np.ndarray) -> list[Step[object]]:
        fits = self.spec.split.n_fits
        nbytes = (fits + SOLVE_COPIES) * _moments_bytes(self.spec)
        what = f"The linear engine fits {len(self.spec.outputs):,} targets on {self.spec.schema.width:,} columns"
        needed = Requirement(nbytes, what, "Use fewer targets or columns, or larger workers.")
        cost = Cost(tasks=fits, task_bytes=nbytes, fits=fits, requires=needed)
        return [Step("solving", partial(self._fit, candidates), cost)]

    def _fit(self, candidates: np.ndarray, run: Run) -> None:
        fitted, stage = self.results(run), run.stage(unit="fits")
        fitted.take(self.name, candidates)
        common = run.result(self.job.moments), fitted.shared_spec, self._problem
        solved = [stage.add(_solve_fold, *common, fold) for fold in range(self.spec.split.n_fits)]
        *outputs, finite = stage.keep([*solved, stage.add(_all_solved, *solved, weight=0)])
        if not run.fetch([finite])[0]:
            raise missing_error(run, fitted.table)
        for output in outputs:
            fitted.add(0, output)


def _block_moments(block: Block, spec: FitSpec) -> list[TargetMoments]:
    sets = (spec.split.test_rows(block, fold) for fold in range(spec.split.n_folds))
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
    moments = TargetMoments.merge(sets if spec.split.n_fits == 1 else sets[:fold] + sets[fold + 1 :])
    if not (moments.features.finite and np.isfinite(moments.products).all()):
        return None
    require_weight(spec, [moments.features.n], fold)
    features = moments.features
    return FitOutput([_LinearTargets(fold, features.x_mean, features.x_variance, *solve_targets(moments, problem))])


def _all_solved(*outputs: FitOutput | None) -> bool:
    return None not in outputs


@dataclass
class _LinearTargets(Predictor):
    """One fold's fit, which predicts target t as ``(x - centre) @ coef[t] + level[t]``.

    ``centre`` and ``variance`` are those of each column in its training rows.
    """

    fold: int
    centre: np.ndarray
    variance: np.ndarray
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
            X = _copy_of(block.matrix(), rows)
            X -= self.centre
            values = np.matmul(X, self.coef.T, out=out[self.fold - folds.start, 0])
            values += self.level

    def estimator(self, spec: FitSpec, candidate: int, fold: int) -> BaseEstimator:
        """That of the first target, which has any scaler fitted, with the coefficients of them all."""
        first = LinearFits(self.centre, self.coef[None, :1], self.level[None, :1])
        scaling = np.array([[self.centre, self.variance]])
        estimator = LinearPredictor(self.candidates, None, first, scaling).estimator(spec, candidate, fold)
        *scalers, model = flat_steps(estimator)
        shift = scalers[0].mean_ if scalers and scalers[0].with_mean else 0.0
        model.coef_ = self.coef * (scalers[0].scale_ if scalers and scalers[0].with_std else 1.0)
        model.intercept_ = self.level + self.coef @ (shift - self.centre)
        return estimator
