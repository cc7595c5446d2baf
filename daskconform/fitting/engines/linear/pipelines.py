"""The linear engine behind a Pipeline's imputers, scalers and encoders."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from daskconform.data.block import Block, take_rows
from daskconform.fitting.engines.base import Engine
from daskconform.fitting.engines.linear.design_moments import DesignMoments, pack, unpack
from daskconform.fitting.engines.linear.engine import require_weight, takes_weights, why_not_from_moments
from daskconform.fitting.engines.linear.many_levels import MANY_LEVELS, is_plain_ridge, ridge_by_iteration
from daskconform.fitting.engines.linear.passes import pass_bytes, record_y_means
from daskconform.fitting.engines.linear.problem import LinearProblem, linear_problems, why_not_linear
from daskconform.fitting.engines.linear.solve import SOLVE_COPIES, solve
from daskconform.fitting.predictions import FitOutput, Index, PredictionBatch, Predictor
from daskconform.fitting.preprocessing.columns import row_runs
from daskconform.fitting.preprocessing.design import Design
from daskconform.fitting.preprocessing.features import FittedFront, FoldFeatures, naming_failures
from daskconform.fitting.preprocessing.front import Front, Uncovered, pipeline_groups
from daskconform.fitting.preprocessing.learning import learn_front, learning_cost
from daskconform.fitting.preprocessing.training_sets import row_sets, sets_of_fits
from daskconform.fitting.results import FitJob, FitResults, by_panel
from daskconform.fitting.spec import FitInfo, FitSpec
from daskconform.runtime.costs import Cost
from daskconform.runtime.executor import Ref
from daskconform.runtime.reduction import Reduction, Saving, reduce_all
from daskconform.runtime.run import Run, Step


class _Prepared(NamedTuple):
    front: FittedFront
    shared_front: Ref
    moments: Ref  # a `DesignMoments` for each of the `row_sets`


class _Coefficients(NamedTuple):
    coef: np.ndarray  # candidates x features
    intercept: np.ndarray


class LinearPipelineEngine(Engine):
    """It covers a model that `linear_problems` knows, behind a front that `learn_front` can fit."""

    name = "linear"
    takes_weights = True

    def __init__(self, job: FitJob, results: Callable[[Run], FitResults]) -> None:
        super().__init__(job, results)
        self._problems: dict[int, LinearProblem] = {}
        self._members: dict[Front, list[int]] = defaultdict(list)
        obstacle = why_not_from_moments(job.spec)
        for group in pipeline_groups(job.spec) if job.spec.shortcuts else ():
            problems = linear_problems(group.last, group.settings)
            for candidate, setting, problem in zip(group.candidates, group.settings, problems, strict=True):
                if problem is None or type(group.last) is Pipeline:
                    self.decline(candidate, why_not_linear(group.last, setting))
                elif reason := obstacle or group.declined:
                    self.decline(candidate, reason)
                elif takes_weights(problem) or not job.spec.weighted:
                    self._problems[candidate] = problem
                    self._members[group.front].append(candidate)

    def covers(self) -> np.ndarray:
        return np.isin(np.arange(len(self.spec.candidates)), list(self._problems))

    def _by_front(self, candidates: np.ndarray) -> list[tuple[Front, np.ndarray]]:
        wanted = set(candidates.tolist())
        shares = [(front, sorted(wanted.intersection(own))) for front, own in self._members.items()]
        return [(front, np.array(own)) for front, own in shares if own]

    def steps(self, candidates: np.ndarray) -> list[Step[object]]:
        table, shares, fits = self.job.table, self._by_front(candidates), self.spec.split.n_fits
        learning = sum((learning_cost(table, front) for front, _ in shares), Cost())
        solving = Cost(tasks=fits * sum(len(by_panel(own)) for _, own in shares), fits=fits * len(candidates))
        return [
            Step(
                "preprocessing and moments",
                partial(self._prepare, shares),
                learning + Cost.of_passes(table, len(shares)),
            ),
            Step("solving", partial(self._fit, candidates), solving),
        ]

    def _prepare(self, shares: Sequence[tuple[Front, np.ndarray]], run: Run) -> None:
        for front, _ in shares:
            self._prepared(self.results(run), front)

    def _prepared(self, fitted: FitResults, front: Front) -> _Prepared | str:
        return fitted.once(f"moments behind {front.key}", partial(self._moments, fitted, front))

    def _moments(self, fitted: FitResults, front: Front) -> _Prepared | str:
        """Or why there are none."""
        run, table = fitted.run, self.job.table
        saving = Saving(run.next_checkpoints("moments"), pack, unpack)
        try:
            learned = learn_front(fitted, front)
        except Uncovered as error:
            return str(error)
        widest = max((design for design, _ in learned.by_design()), key=lambda design: design.width)
        nbytes = self.spec.split.n_fits * _moments_bytes(widest, table.rows)
        if run.resources.known and pass_bytes(table, nbytes, nbytes // self.spec.split.n_fits) > run.resources.memory:
            return f"the moments of {widest.width:,} columns and levels do not fit on a worker"
        shared = run.share(learned)
        job = Reduction(_block_moments, [fitted.shared_spec, shared], _merge, (), widest.n_numbers + 8, nbytes, saving)
        return _Prepared(learned, shared, reduce_all(run, table, [job])[0])

    def _fit(self, candidates: np.ndarray, run: Run) -> None:
        fitted = self.results(run)
        for front, own in self._by_front(fitted.take(self.name, candidates)):
            if isinstance(prepared := self._prepared(fitted, front), str):
                fitted.hand_back(self.name, own, prepared)
            else:
                self._solve(fitted, prepared, own)
        if self.spec.y_per_fold:
            fitted.once("means of y", partial(record_y_means, fitted))

    def _solve(self, fitted: FitResults, prepared: _Prepared, candidates: np.ndarray) -> None:
        run, spec, panels = fitted.run, fitted.shared_spec, by_panel(candidates)
        stage, outputs = run.stage(unit="fits"), []
        dense = max(map(_solve_bytes, prepared.front.folds, self.spec.split.train_sizes.tolist()))
        affordable = dense < run.resources.memory or not run.resources.known
        for _, own in panels:
            problems = [self._problems[candidate] for candidate in own.tolist()]
            common = prepared.moments, spec, prepared.shared_front, own, run.share(problems), affordable
            solved = [
                stage.add(_solve_fold, *common, fold, weight=len(own), nbytes=dense * affordable)
                for fold in range(self.spec.split.n_fits)
            ]
            outputs.append(stage.add(_assemble, own, prepared.shared_front, *solved, weight=0))
        sparse = 0 in self._problems and self._problems[0].sparse
        kept = stage.keep([*outputs, *(stage.add(_describe, spec, own, sparse, weight=0) for own in outputs)])
        for (panel, own), output, found in zip(panels, kept, run.fetch(kept[len(panels) :]), strict=False):
            if isinstance(found, str):
                fitted.hand_back(self.name, own, found)
                continue
            fitted.record(found[1])
            fitted.complexity[own] = fitted.size[own] = found[0]
            fitted.add(panel, output)
            if self.job.wants_squared_errors and not _by_fit(self.spec, prepared.front):
                fitted.foresee(own, _squared_errors, prepared.moments, output)


def _moments_bytes(design: Design, rows: int) -> int:
    pairs = min(design.n_levels**2, design.n_levels + rows * len(design.indicator_of) * (len(design.indicator_of) - 1))
    return 8 * (design.n_numbers + 1) * (min(design.n_numbers + 1, rows) + design.n_levels) + 12 * pairs


def _solve_bytes(features: FoldFeatures, rows: int) -> int:
    """The memory of a direct solve."""
    width = max(features.width, features.design.width)
    return 8 * max(SOLVE_COPIES * width * min(width, rows), 4 * features.design.n_levels**2)


def _by_fit(spec: FitSpec, front: FittedFront) -> bool:
    """Whether the fits' moments cannot be merged from those of the test sets."""
    return spec.y_per_fold or len(front.by_design()) > 1


def _block_moments(block: Block, spec: FitSpec, front: FittedFront) -> list[DesignMoments]:
    by_fit, total = _by_fit(spec, front), None
    for run in row_runs(len(block), front.folds[0].design.n_numbers + 8):
        part = block.take(run)
        sets, weights, found = row_sets(spec.split, part, by_fit), spec.weights(part), {}
        for design, folds in front.by_design():
            rows = design.rows(part.X)
            for number in folds if by_fit else range(len(sets)):
                found[number] = DesignMoments.of(rows, spec.y_for(part, number), sets[number], weights)
        moments = [found[number] for number in range(len(sets))]
        total = moments if total is None else _merge(total, moments)
    assert total is not None
    return total


def _merge(*parts: list[DesignMoments]) -> list[DesignMoments]:
    return [DesignMoments.merge(same) for same in zip(*parts, strict=True)]


def _solve_fold(
    sets: Sequence[DesignMoments],
    spec: FitSpec,
    front: FittedFront,
    candidates: np.ndarray,
    problems: Sequence[LinearProblem],
    affordable: bool,
    fold: int,
) -> _Coefficients | str:
    """Or why it cannot. ``affordable`` says whether the worker has the memory for a direct solve."""
    features, own = front.folds[fold], np.flatnonzero(sets_of_fits(spec.split, _by_fit(spec, front))[fold])
    moments = DesignMoments.merge([sets[number] for number in own.tolist()])
    if not (moments.numbers.finite and np.isfinite(features.matrix.data).all() and np.isfinite(features.offset).all()):
        return "the steps in front give missing or infinite values"
    require_weight(spec, [moments.numbers.n], fold)
    kept = features.kept(spec.candidates.kept(candidates, spec.schema.width))
    coef, solved = np.zeros((len(problems), features.width)), np.zeros(len(problems), dtype=bool)
    if features.design.n_levels >= MANY_LEVELS and any(map(is_plain_ridge, problems)):
        coef, solved = ridge_by_iteration(moments, features, problems, kept)
    if len(left := np.flatnonzero(~solved)):
        if not affordable:
            return f"a direct solve on {features.width:,} features does not fit on a worker"
        dense = moments.of_features(features)
        coef[left], _ = solve(dense, [problems[own] for own in left.tolist()], None if kept is None else kept[left])
    intercept = moments.numbers.y_mean - coef @ moments.feature_means(features)
    return _Coefficients(coef, intercept * [problem.fit_intercept for problem in problems])


@dataclass
class PipelinePredictor(Predictor):
    """Every fold's fit of some candidates that have one front."""

    candidates: np.ndarray
    front: FittedFront
    fits: Sequence[_Coefficients]

    fold = table = None
    costly = True  # reading a frame's columns has a fixed cost
    checked = False

    def __sizeof__(self) -> int:
        return sum(own.coef.nbytes for own in self.fits) + self.front.__sizeof__()

    def only(self, wanted: np.ndarray) -> "PipelinePredictor":
        fits = [_Coefficients(own.coef[wanted], own.intercept[wanted]) for own in self.fits]
        return replace(self, candidates=self.candidates[wanted], fits=fits)

    def fill(self, spec: FitSpec, block: Block, rows: Index, folds: range, where: Index, out: np.ndarray) -> None:
        X, kept = take_rows(block.X, rows), spec.candidates.kept(self.candidates, spec.schema.width)
        for run in row_runs(X.shape[0], self.front.folds[0].design.n_numbers):
            own, design = take_rows(X, run), None
            for fold in folds:
                features = self.front.folds[fold]
                with naming_failures(spec, self.candidates[0], fold, X, run):
                    if features.design is not design:
                        design, read = features.design, features.design.rows(own)
                    scores = features.scores(own, slice(0, len(read)), read, *self.fits[fold], kept)
                out[fold - folds.start, where, run] = scores

    def fill_held_out(self, spec: FitSpec, batch: PredictionBatch, where: Index) -> None:
        X, kept = batch.block.X, spec.candidates.kept(self.candidates, spec.schema.width)
        for fold, own in batch.segments.items():
            features, at = self.front.folds[fold], batch.rows[own]
            with naming_failures(spec, self.candidates[0], fold, X, at):
                if (read := features.held_out_rows(batch, fold)) is not None:
                    batch.values[where, own] = features.scores(X, at, read, *self.fits[fold], kept)
                    continue
            self.fill(spec, batch.block, at, range(fold, fold + 1), where, batch.values[None, :, own])

    def estimator(self, spec: FitSpec, candidate: int, fold: int) -> Pipeline:
        """The candidate's Pipeline. It takes all the front's columns, with coefficients of 0 for any left out."""
        pipeline = self.front.folds[fold].pipeline(spec.candidates.estimator(candidate, spec.for_fold(fold).seed))
        slot, model = self.candidates.tolist().index(candidate), pipeline[-1]
        model.coef_, model.intercept_ = self.fits[fold].coef[slot].copy(), float(self.fits[fold].intercept[slot])
        return pipeline


def _assemble(candidates: np.ndarray, front: FittedFront, *folds: _Coefficients | str) -> FitOutput | str:
    solved = [own for own in folds if not isinstance(own, str)]
    return next(
        (own for own in folds if isinstance(own, str)), FitOutput([PipelinePredictor(candidates, front, solved)])
    )


def _squared_errors(sets: Sequence[DesignMoments], output: FitOutput) -> np.ndarray:
    """Folds x candidates, from the moments of each fold's held-out rows."""
    (predictor,) = output.predictors
    assert isinstance(predictor, PipelinePredictor)
    with np.errstate(all="ignore"):
        return np.array(
            [own.squared_errors(predictor.front.folds[fold], *predictor.fits[fold]) for fold, own in enumerate(sets)]
        )


def _describe(spec: FitSpec, output: FitOutput | str, sparse: bool) -> tuple[np.ndarray, list[FitInfo]] | str:
    """Each candidate's count of features, summed over the folds, and what the spec asks about candidate 0."""
    if isinstance(output, str):
        return output
    (predictor,) = output.predictors
    assert isinstance(predictor, PipelinePredictor)
    infos = []
    if spec.inspect and predictor.candidates[0] == 0:
        used = map(FoldFeatures.used, predictor.front.folds, [own.coef[0] for own in predictor.fits])
        infos = [FitInfo(fold, 0, used=own, exact_zeros=sparse) for fold, own in enumerate(used)]
    return np.sum([np.count_nonzero(own.coef, axis=1) for own in predictor.fits], axis=0), infos
