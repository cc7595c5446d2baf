"""The steps that fit and calibrate, for each conformal method, and the step that then gives a table its band."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from daskconform.analysis.call import Call
from daskconform.analysis.checks import warn
from daskconform.analysis.labelling import band_dataset, band_outputs, target_axis
from daskconform.conformal.bounds import UNBOUNDED, Bounds
from daskconform.conformal.calibration import (
    Calibration,
    CVPlusCalibration,
    InSampleCalibration,
    SplitCalibration,
    warn_if_infinite,
)
from daskconform.conformal.scores import Absolute, Score
from daskconform.conformal.scoring import JointScorer, Scorer
from daskconform.conformal.shift import DensityRatio
from daskconform.conformal.sorted_parts import Needs, SortedParts, sorting_bytes
from daskconform.conformal.split_steps import SplitSteps, too_few
from daskconform.data.block import Block
from daskconform.data.splits import BothWays, Split
from daskconform.data.table import Table
from daskconform.data.types import Estimator
from daskconform.errors import InputError
from daskconform.fitting.candidates import Candidates, Listed
from daskconform.fitting.fit import FitPlan, plan_fits
from daskconform.fitting.predictions import PredictionReader
from daskconform.fitting.spec import NEW, FitSpec
from daskconform.fitting.target_scale import TargetScales, plan_target_scales
from daskconform.fitting.targets import plan_targets
from daskconform.runtime.costs import Cost, Requirement
from daskconform.runtime.executor import Ref
from daskconform.runtime.order_statistics import Series, select, selection_cost
from daskconform.runtime.resources import Resources
from daskconform.runtime.rows import Outputs, map_rows, rows_cost
from daskconform.runtime.run import Run, Step
from daskconform.stats.ranks import conformal_ranks, rows_needed, tail_rates
from daskconform.stats.score_bins import ScoreRanges
from daskconform.stats.sorted_scores import SortedScores


@dataclass
class CalibrationPlan:
    """``steps`` fit the models and calibrate them. The last gives a reference to the `Calibration`, less its scores."""

    steps: list[Step]
    fits: FitPlan
    score: Score
    scales: Step[TargetScales]
    n_models: int
    bounds: Bounds
    in_sample: bool = False
    work_per_row: int = 1  # roughly, the values computed for one row's band
    sorting: Step[SortedParts] | None = None  # the step that sorts all scores, if thresholds will not do
    sizing: Step[np.ndarray] | None = None  # with several targets, the step that sizes their residuals

    def scorer(self, run: Run, sides: int = 1) -> Scorer:
        if self.sizing is not None:
            return JointScorer(self.score, run.result(self.scales), sizes=run.result(self.sizing))
        return Scorer(self.score, run.result(self.scales), sides)

    def detach(self, run: Run) -> tuple[Calibration, PredictionReader]:
        """The calibration and the kept models, which together give the band at any rows, without the cluster."""
        calibration, *scores = run.fetch(
            [run.result(self.steps[-1]), *(run.result(self.sorting).parts if self.sorting else [])]
        )
        return replace(calibration, scores=scores[0] if scores else None), self.fits.results(run).detach()

    def arguments(self, run: Run) -> list[Ref]:
        """Task arguments that become the `Calibration` and the reader that its ``predict`` takes."""
        fitted = self.fits.results(run)
        return [run.result(self.steps[-1]), fitted.held_out.reader([0]) if self.in_sample else fitted.new.reader()]

    def attributes(self, run: Run) -> dict[str, str | float]:
        """For a result: the score's name, the scale of y on which it was taken, and any bounds."""
        transformed = len(run.result(self.scales).transforms)
        scale = "transformed" if transformed == self.n_models else "mixed" if transformed else "original"
        return {"score": self.score.name, "scale": scale, **self.bounds.attributes}

    def map_rows(
        self,
        run: Run,
        rows: Table,
        function: Callable[..., dict[str, np.ndarray]],
        needs: Needs,
        arguments: Sequence[Any],
        outputs: Outputs,
        width: int,
    ) -> dict[str, Any]:
        """`SortedParts.map_rows`, with the calibration and its reader before ``arguments``. The scores may be None."""
        arguments = [*self.arguments(run), *arguments]
        if self.sorting is None:
            return map_rows(run, rows, function, [None, *arguments], outputs, width)
        return run.result(self.sorting).map_rows(run, rows, function, needs, arguments, outputs, width)

    def banding(self, rows: Table, alphas: np.ndarray, models: Callable[[], Mapping] | None = None) -> Step[xr.Dataset]:
        """The step that gives these rows their band. ``models`` gives the coordinates of a dimension ``model``."""
        if targets := self.fits.spec.schema.targets:
            models = partial(target_axis, targets)
        outputs = band_outputs(alphas, (len(targets) or self.n_models,) if models else ())

        def work(run: Run) -> xr.Dataset:
            arrays = self.map_rows(run, rows, _band, _band_needs, [alphas, outputs], outputs, self.work_per_row)
            result = band_dataset(rows, arrays, alphas, models() if models else None)
            result.attrs |= {**self.attributes(run), "engine": self.fits.results(run).engine}
            return result

        return Step("banding", work, rows_cost(rows, outputs, counted=self.in_sample))


def plan_split(
    call: Call,
    candidates: Candidates,
    table: Table,
    new: Table | None,
    split: Split,
    score: Score,
    alphas: np.ndarray | None,
    shift: DensityRatio | None = None,
    *,
    delta: float | None = None,
    bounds: Bounds = UNBOUNDED,
    sides: int | None = None,
) -> CalibrationPlan:
    """Split conformal. Without ``new`` the models are kept; without ``alphas``, all the scores, for any error rate.

    Those scores keep their sign if ``sides`` is 2.
    """
    given = {"groups": call.groups, "shift": shift, "delta": delta}
    if len(names := [name for name, value in given.items() if value is not None]) > 1:
        raise InputError(
            f"{names[0]} and {names[1]} cannot be used together: no guarantee here holds for both at once."
        )
    spec = call.spec(Candidates(*candidates.families, Listed(score.estimators, role="the quantile estimator")), split)
    plan = plan_scored_fits(call, spec, candidates, table, new, score, bounds)
    if alphas is None:
        return calibrate_split(call, plan, sides or score.sides, None, shift=shift, delta=delta)

    def warn_of(count: int, where: str, units: str) -> None:
        warn_if_infinite(count, alphas, f"The band {bounds.unlimited}{where}", score.sides, delta=delta, units=units)

    rates = alphas.ravel() / score.sides
    return calibrate_split(call, plan, score.sides, rates, shift=shift, delta=delta, warn_of=warn_of)


def plan_distribution(
    call: Call,
    estimator: Estimator,
    table: Table,
    new: Table,
    split: Split,
    score: Score,
    levels: np.ndarray,
    with_cdf: bool,
    bounds: Bounds,
) -> CalibrationPlan:
    """A predictive distribution: split conformal on signed residuals, with a one-sided band for each quantile."""
    candidates, (rates, _) = Candidates.of(estimator), tail_rates(levels)
    plan = plan_scored_fits(call, call.spec(candidates, split), candidates, table, new, score, bounds)
    warn_of = partial(warn_of_infinite_quantiles, levels, bounds=bounds)
    return calibrate_split(call, plan, 2, rates, keep_scores=with_cdf, warn_of=warn_of)


def warn_of_infinite_quantiles(
    levels: np.ndarray, count: int, where: str, units: str, bounds: Bounds = UNBOUNDED
) -> None:
    """Warn that ``count`` calibration ``units`` are too few for the most extreme of these levels."""
    rates, which = tail_rates(levels)
    need = f"level {levels[which.argmin()]:g} needs at least {rows_needed(rates[0]):,} calibration {units}"
    state = "at the bounds" if bounds.attributes else "infinite"
    warn(f"Some quantiles are {state}{where}: {need}, and there are {count:,}.")


def calibrate_split(
    call: Call,
    plan: CalibrationPlan,
    sides: int,
    rates: np.ndarray | None,
    *,
    shift: DensityRatio | None = None,
    delta: float | None = None,
    keep_scores: bool = False,
    warn_of: Callable[[int, str, str], None] | None = None,
) -> CalibrationPlan:
    """The plan of a split's fits, with further steps that end in a `SplitCalibration`.

    ``rates`` are the error rates of one side. Without them, or with ``keep_scores``, all scores are kept. A ``shift``
    keeps those that a threshold at these rates can reach, and may round up the others. If a new row gets an infinite
    threshold, ``warn_of`` is told the count of its stratum, where that is, and what was counted.
    """
    job = plan.fits.job
    levels, n_series = job.table.distinct.get("by"), plan.n_models * sides

    def blank(run: Run) -> SplitCalibration:
        return SplitCalibration(plan.scorer(run, sides), levels, shift, delta, bounds=plan.bounds)

    least_quantile = 0.0 if keep_scores or rates is None else 1 - float(rates.max())
    rates = rates if shift is None else None  # under a shift, each new row has its own thresholds
    steps, keep_scores = SplitSteps(plan.fits, blank, n_series, call.groups), keep_scores or rates is None
    whole = sorting_cost(job.table, plan.fits.spec.split.n_test * n_series, call.method) if job.keep_models else None
    sorting = steps.sorting(whole, least_quantile) if keep_scores or call.groups is not None else None
    selecting = None if rates is None else steps.selecting(rates, sorting)
    kept = sorting if keep_scores else None

    def finish(run: Run) -> Ref:
        selected = None if selecting is None else run.result(selecting)
        if selected is not None and warn_of and (found := too_few(selected, job.table, job.targets.get(NEW))):
            warn_of(*found, "rows" if call.groups is None else "groups")
        return run.share(replace(blank(run), selected=selected))

    added = [step for step in (sorting, selecting, Step("calibrating", finish)) if step is not None]
    return replace(plan, steps=[*plan.steps, *added], sorting=kept, work_per_row=32 if shift else 1)


def plan_cv_plus(
    call: Call,
    estimator: Estimator,
    table: Table,
    new: Table | None,
    folds: Split,
    score: Score,
    bounds: Bounds = UNBOUNDED,
) -> CalibrationPlan:
    """CV+, for any error rate. Without ``new`` the models are kept, and the scores must fit in one place."""
    candidates = Candidates.of(estimator)
    plan = plan_scored_fits(
        call, call.spec(candidates, folds, also_all_rows=True), candidates, table, new, score, bounds
    )

    def sort(run: Run) -> SortedParts:
        arguments = [plan.fits.results(run).held_out.reader(), run.share(plan.scorer(run))]
        series = Series(table, _scores_by_fold, arguments, table.rows, groups=folds.n_folds)
        return SortedParts.of(run, series, whole=new is None)

    def finish(run: Run) -> Ref:
        return run.share(CVPlusCalibration(plan.scorer(run), bounds=bounds))

    def cost_in_parts(resources: Resources) -> Cost:
        return Cost.of_passes(table) + Cost(task_bytes=sorting_bytes(table.rows, resources))

    cost = sorting_cost(table, table.rows, call.method) if new is None else cost_in_parts
    plan.sorting, plan.work_per_row = Step("calibrating", sort, cost), 64 * folds.n_folds
    plan.steps += [plan.sorting, Step("calibrating", finish)]
    return plan


def plan_in_sample(
    call: Call,
    estimator: Estimator,
    table: Table,
    split: Split,
    score: Score,
    alphas: np.ndarray,
    fits: FitPlan | None = None,
    bounds: Bounds = UNBOUNDED,
) -> CalibrationPlan:
    """In-sample conformal, on ``split`` used both ways.

    ``fits`` are fits on those two parts that the caller runs first, with the estimator as candidate 0. They spare the
    band fits of its own, unless the score needs a spread.
    """
    candidates = Candidates.of(estimator)
    spec = call.spec(candidates, BothWays(split))
    plan = plan_scored_fits(
        call, spec, candidates, table, None, score, bounds, in_sample=True, fits=None if score.spread_fit else fits
    )

    def work(run: Run) -> Ref:
        arguments = [plan.fits.results(run).held_out.reader([0]), run.share(plan.scorer(run))]
        series = Series(table, _scores_by_fold, arguments, table.rows, groups=2)
        found = select(run, series, partial(_ranks_and_next, alphas))
        warn_if_infinite(int(found.counts.min()) - 1, alphas, f"The band {bounds.unlimited}")
        return run.share(InSampleCalibration(plan.scorer(run), *np.hsplit(found.values[0], 2), bounds=bounds))

    plan.steps.append(Step("calibrating", work, partial(selection_cost, table, table.rows)))
    return plan


def sorting_cost(table: Table, values: int, method: str) -> Cost:
    """The cost of a pass that brings ``values`` calibration scores or weights to one worker, and sorts them."""
    what, ways_out = f"{method} sorts {values:,} calibration values", "Use fewer rows to calibrate, or larger workers."
    return Cost.of_passes(table, requires=Requirement(4 * 8 * values, what, ways_out))


def plan_scored_fits(
    call: Call,
    spec: FitSpec,
    candidates: Candidates,
    table: Table,
    new: Table | None,
    score: Score,
    bounds: Bounds,
    *,
    in_sample: bool = False,
    fits: FitPlan | None = None,
) -> CalibrationPlan:
    """The steps that fit what a score needs, to which a method adds its own.

    ``candidates`` are those of ``spec`` that get a band.
    """
    bounds.check(table)
    scales = plan_target_scales(Candidates() if type(score) is Absolute else candidates, table, spec.split, spec.seed)
    steps: list[Step] = [scales]
    sizing = None
    if table.schema.targets:
        before, fits = plan_targets(spec, table, call.resources, new)
        steps, sizing = [scales, *before, *fits.steps], before[-1]
    elif fits is None:
        keep_models = new is None and not in_sample
        fits = plan_fits(
            spec, table, call.resources, new, keep_models=keep_models, spread=score.spread_fit, scales=scales
        )
        steps += fits.steps
    return CalibrationPlan(steps, fits, score, scales, len(candidates), bounds, in_sample, sizing=sizing)


def _ranks_and_next(alphas: np.ndarray, count: int) -> list[int]:
    return [rank + step for step in (0, 1) for rank in conformal_ranks(alphas, count - 1)]


def _scores_by_fold(block: Block, reader: PredictionReader, scorer: Scorer) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return ((scorer.scores(batch), batch.folds) for batch in reader.held_out(block))


def _band(
    block: Block,
    scores: SortedScores | None,
    calibration: Calibration,
    reader: PredictionReader,
    alphas: np.ndarray,
    outputs: Outputs,
) -> dict[str, np.ndarray]:
    band = replace(calibration, scores=scores).predict(block, reader, alphas)._asdict()
    return {name: band[name].reshape(len(block), *shape) for name, (shape, _) in outputs.items()}


def _band_needs(
    block: Block,
    edges: SortedScores,
    calibration: Calibration,
    reader: PredictionReader,
    alphas: np.ndarray,
    _: Outputs,
) -> Iterator[ScoreRanges]:
    return replace(calibration, scores=edges).needs(block, reader, alphas)
