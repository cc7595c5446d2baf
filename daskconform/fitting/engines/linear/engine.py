"""The linear engine: one pass for moments, then every fold, penalty and subset without the data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from daskconform.data.block import Block, columns_with_missing
from daskconform.data.table import Table
from daskconform.errors import InputError
from daskconform.fitting.engines.base import Engine
from daskconform.fitting.engines.linear.leave_one_out import scaling_without_each_row, solve_without_each_row
from daskconform.fitting.engines.linear.moments import Moments
from daskconform.fitting.engines.linear.passes import (
    fold_moments,
    moments_pass,
    pass_bytes,
    record_y_means,
    training_moments,
)
from daskconform.fitting.engines.linear.predictor import LinearFits, LinearPredictor
from daskconform.fitting.engines.linear.problem import LinearProblem, why_not_linear
from daskconform.fitting.engines.linear.solve import SOLVE_COPIES, solve
from daskconform.fitting.predictions import FitOutput
from daskconform.fitting.results import FitJob, FitResults, by_panel
from daskconform.fitting.spec import PANEL, FitInfo, FitSpec
from daskconform.runtime.costs import Cost, Requirement
from daskconform.runtime.executor import Ref
from daskconform.runtime.reduction import Reduction, add_up, reduce_table, whole_table
from daskconform.runtime.resources import Resources
from daskconform.runtime.run import Run, Step

_WORTH_A_TASK = 2**21  # in candidates x columns², a rough measure of a solve

Source = list[Moments] | Block
"""What the fits are solved from: each fold's moments or, for leave-one-out, all the rows."""


def why_not_from_moments(spec: FitSpec) -> str | None:
    """What keeps every candidate of a job from being solved from moments, as a phrase."""
    if spec.complexity is not None:
        return "the function given as complexity needs the estimator's own fit"
    if not spec.split.train_sizes.min():
        return "a training set is empty"
    if spec.split.is_leave_one_out and (spec.split.is_sampled or spec.weighted):
        return "its leave-one-out shortcut takes neither sample_weight nor max_train_rows"
    return None


def takes_weights(problem: LinearProblem) -> bool:
    return problem.n_steps is None and not (problem.with_mean or problem.with_std)


class LinearEngine(Engine):
    """It covers the least-squares models that `linear_problems` knows, on numeric columns."""

    name = "linear"
    takes_weights = True

    def __init__(self, job: FitJob, results: Callable[[Run], FitResults]) -> None:
        super().__init__(job, results)
        spec, obstacle = job.spec, why_not_from_moments(job.spec)
        self._problems: list[LinearProblem | None] = []
        used = np.zeros(spec.schema.width, dtype=bool)
        for family, span in spec.candidates.spans():
            columns, problems = family.columns(spec.schema.width), family.problems() if spec.shortcuts else []
            numeric = len(columns) and spec.schema.numeric[columns].all()
            if reason := obstacle or (not numeric and "X is not all dense numbers"):
                self.decline(span.start + np.flatnonzero([own is not None for own in problems]), reason)
            if spec.shortcuts and None in problems:  # the first stands for the family, which may be vast
                first = problems.index(None)
                self.decline(span.start + first, why_not_linear(family.template(first), family.params(first)))
            if reason or not problems:
                problems = [None] * len(family)
            elif spec.weighted:  # they go to the last step alone, so a scaler needs statistics of its own
                problems = [own if own and takes_weights(own) else None for own in problems]
            used[columns] |= any(problem is not None for problem in problems)
            self._problems += problems
        self._columns = None if used.all() else np.flatnonzero(used)
        self._width = int(used.sum())

    def covers(self) -> np.ndarray:
        return np.array([problem is not None for problem in self._problems])

    def steps(self, candidates: np.ndarray) -> list[Step[object]]:
        label = "gathering rows" if self.spec.split.is_leave_one_out else "moments"
        return [
            Step(label, self._prepare, self._reading_cost()),
            Step("solving", partial(self._fit, candidates), partial(self._solving_cost, candidates)),
        ]

    @property
    def _moments_bytes(self) -> np.ndarray:
        """For each fit."""
        return 8 * (self._width + 1) * np.minimum(self.spec.split.train_sizes, self._width + 1)

    @property
    def _solve_bytes(self) -> int:
        return SOLVE_COPIES * int(self._moments_bytes.max())

    def _requirement(self, nbytes: int) -> Requirement:
        what = f"The linear engine keeps {self.spec.split.n_fits:,} fits of each model, on {self._width:,} columns"
        return Requirement(nbytes, what, "Use fewer folds or columns, or larger workers.")

    def _reading_cost(self) -> Cost:
        cost = Cost.of_passes(self.job.table)
        if self.spec.split.is_leave_one_out:
            return cost
        nbytes = pass_bytes(self.job.table, int(self._moments_bytes.sum()), int(self._moments_bytes.max()))
        # A table whose partitions alone are too large is refused for that, with its own advice.
        is_cause = nbytes > 2 * cost.task_bytes or cost.requires is None
        return replace(cost, task_bytes=nbytes, requires=self._requirement(nbytes) if is_cause else cost.requires)

    def _fold_runs(self, candidates: np.ndarray, resources: Resources) -> list[range]:
        """The folds that each task of one panel solves."""
        count = self.spec.split.n_fits
        work = count * (len(candidates) + self._width) * self._width**2
        tasks = min(count, 4 * resources.threads, math.ceil(work / _WORTH_A_TASK))
        return [range(a, b) for a, b in pairwise(np.linspace(0, count, tasks + 1).astype(int).tolist())]

    def _solving_cost(self, candidates: np.ndarray, resources: Resources) -> Cost:
        count = self.spec.split.n_fits
        held = 2 * self.job.table.nbytes if self.spec.split.is_leave_one_out else int(self._moments_bytes.sum())
        nbytes = held + self._solve_bytes + 16 * count * min(len(candidates), PANEL) * self._width
        return Cost(
            tasks=sum(len(self._fold_runs(own, resources)) for _, own in by_panel(candidates)),
            task_bytes=nbytes,
            fits=count * len(candidates),
            requires=self._requirement(nbytes),
        )

    def _prepare(self, run: Run) -> None:
        self._source(self.results(run))  # not returned: a step's result is held until the run ends

    def _source(self, fitted: FitResults) -> Ref:
        run, table, spec = fitted.run, self.job.table, fitted.shared_spec
        if self.spec.split.is_leave_one_out:
            return fitted.once("all rows", partial(whole_table, run, table))
        reading = fold_moments, [spec, self._columns], int(self._moments_bytes.sum()), [training_moments, spec]
        return fitted.once("moments", partial(moments_pass, run, table, *reading))

    def _fit(self, candidates: np.ndarray, run: Run) -> None:
        fitted = self.results(run)
        source, spec, panels = self._source(fitted), fitted.shared_spec, by_panel(fitted.take(self.name, candidates))
        stage, outputs = run.stage(unit="fits"), []
        scaling = stage.add(_scaling, source, self._columns, weight=0) if self.job.keep_models and panels else None
        for _, own in panels:
            common = source, spec, self._columns, own, run.share([self._problems[v] for v in own.tolist()])
            runs = self._fold_runs(own, run.resources)
            solved = [
                stage.add(_solve, *common, folds, weight=len(folds) * len(own), nbytes=self._solve_bytes)
                for folds in runs
            ]
            outputs.append(stage.add(_assemble, own, self._columns, scaling, *solved, weight=0))
        sparse = self._problems[0] is not None and self._problems[0].sparse
        kept = stage.keep([*outputs, *(stage.add(_describe, spec, source, own, sparse, weight=0) for own in outputs)])
        for (panel, own), output, found in zip(panels, kept, run.fetch(kept[len(panels) :]), strict=False):
            if found is not None:
                fitted.record(found[1])
                fitted.complexity[own] = fitted.size[own] = found[0]
                fitted.add(panel, output)
                folds = self.spec.split.n_folds
                if (
                    self.job.wants_squared_errors and folds**2 * self._width <= self.job.table.rows
                ):  # cheaper than a pass
                    fitted.foresee(own, _squared_errors, source, output, folds)
                if self.spec.y_per_fold and self.spec.weighted:
                    fitted.once("means of y", partial(record_y_means, fitted))
            elif self.spec.exclude:
                # Refits find out, one by one, whom the missing values affect.
                fitted.hand_back(self.name, own, "some training rows have missing values")
            else:
                raise missing_error(run, self.job.table, self._columns)


def require_weight(spec: FitSpec, counts: Sequence[int], first: int = 0) -> None:
    """``counts`` has the number of training rows with a positive weight, for each fold from ``first`` on."""
    if 0 in counts:
        raise InputError(
            f"sample_weight is 0 for every training row of the fit on {spec.fold_name(first + counts.index(0))}."
        )


def missing_error(run: Run, table: Table, columns: np.ndarray | None = None) -> InputError:
    """The error for moments that are not finite, naming the columns at fault."""
    found = set(reduce_table(run, table, Reduction(lambda block: columns_with_missing(block.X), [], add_up)))
    message = table.schema.name_missing(found if columns is None else found & set(columns.tolist()))
    return InputError(message or "X or y holds values so large that their squares overflow. Rescale them.")


def _solve(
    source: Source,
    spec: FitSpec,
    columns: np.ndarray | None,
    candidates: np.ndarray,
    problems: Sequence[LinearProblem],
    folds: range,
) -> LinearFits | None:
    """None if some training row is not finite."""
    kept = spec.candidates.kept(candidates, spec.schema.width)
    if kept is not None and columns is not None:
        kept = kept[:, columns]
    if isinstance(source, Block):
        finite = np.isfinite(source.matrix(columns)).all()
        return solve_without_each_row(source, columns, folds, problems, kept) if finite else None
    if not all(moments.finite for moments in source):
        return None
    require_weight(spec, [moments.n for moments in source])
    centre = source[0].x_mean
    return LinearFits.join(*(LinearFits.of(centre, source[f].x_mean, *solve(source[f], problems, kept)) for f in folds))


def _scaling(source: Source, columns: np.ndarray | None) -> np.ndarray:
    if isinstance(source, Block):
        return scaling_without_each_row(source.matrix(columns))
    return np.array([(moments.x_mean, moments.x_variance) for moments in source])


def _assemble(
    candidates: np.ndarray, columns: np.ndarray | None, scaling: np.ndarray | None, *folds: LinearFits | None
) -> FitOutput | None:
    solved = [fits for fits in folds if fits is not None]
    return FitOutput([LinearPredictor(candidates, columns, LinearFits.join(*solved), scaling)]) if solved else None


def _squared_errors(training: list[Moments], output: FitOutput, folds: int) -> np.ndarray:
    """Folds x candidates, on the held-out rows. Each row is in all the training sets but one."""
    (predictor,) = output.predictors
    assert isinstance(predictor, LinearPredictor)
    fits, found = predictor.fits, []
    with np.errstate(all="ignore"):
        for fold, (coef, level) in enumerate(zip(fits.coef[:folds], fits.level, strict=False)):
            sums = [own.squared_errors(coef, level + coef @ (own.x_mean - fits.centre)) for own in training[:folds]]
            found.append(sum(sums) / (folds - 1) - sums[fold])
    return np.array(found)


def _describe(
    spec: FitSpec, source: Source, output: FitOutput | None, sparse: bool
) -> tuple[np.ndarray, list[FitInfo]] | None:
    """Each candidate's count of variables, summed over the folds, and what the spec asks about candidate 0."""
    if output is None:
        return None
    (predictor,) = output.predictors
    assert isinstance(predictor, LinearPredictor)
    infos = []
    if spec.y_per_fold and not spec.weighted and isinstance(source, list):
        infos = [FitInfo(fold, 0, y_mean=moments.y_mean) for fold, moments in enumerate(source)]
    elif spec.inspect and predictor.candidates[0] == 0:
        columns = np.arange(spec.schema.width) if predictor.columns is None else predictor.columns
        used = [columns[coef != 0].tolist() for coef in predictor.fits.coef[:, 0]]
        infos = [FitInfo(fold, 0, used=own, exact_zeros=sparse) for fold, own in enumerate(used)]
    return np.count_nonzero(predictor.fits.coef, axis=(0, 2)), infos
