"""The linear engine's stages: one pass for moments, then every fold, penalty and subset without the data."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from dask.task_spec import Task

from daskconform.data.block import Block, columns_with_gaps
from daskconform.data.folds import LeaveOneOut
from daskconform.data.table import Table
from daskconform.engines.fits import PANEL, Fits, Note, Recipe
from daskconform.engines.fitted import Fitted, by_panel
from daskconform.engines.linear.leave_one_out import solve_without_each_row
from daskconform.engines.linear.moments import Moments
from daskconform.engines.linear.part import LinearPart, Lines
from daskconform.engines.linear.passes import fold_moments, moments_pass, training_moments
from daskconform.engines.linear.solve import solve
from daskconform.engines.linear.spec import LinearSpec, linear_specs
from daskconform.engines.linear.spread import residual_moments, with_spread
from daskconform.engines.reader import MODELS, Outcome
from daskconform.engines.refit.engine import RefitEngine
from daskconform.errors import InputError
from daskconform.graph.resources import Resources
from daskconform.graph.run import Run
from daskconform.graph.stage import Ref
from daskconform.graph.steps import Step, require_room
from daskconform.graph.sweep import Sweep, add_up, sweep, whole_table

_WORTH_A_TASK = 2**21  # in variants x columns², a rough measure of a solve


class LinearEngine:
    name = "linear"

    def __init__(self, fits: Fits) -> None:
        self.fits, recipe = fits, fits.recipe
        self._by_row = isinstance(recipe.training.folds, LeaveOneOut)
        self._spread = None if recipe.spread is None else linear_specs(recipe.spread)[0]
        possible = recipe.shortcuts and recipe.complexity is None  # that function needs the estimator's own fit
        possible &= recipe.spread is None or (self._spread is not None and not self._by_row)
        possible &= bool(recipe.training.sizes.min() > 0) and not (self._by_row and recipe.training.sampled)
        self._specs: list[Any] = []
        used = np.full(recipe.schema.width, recipe.spread is not None)
        for family in recipe.variants.families:
            columns = family.columns(recipe.schema.width)
            numeric = recipe.schema.numeric[columns if recipe.spread is None else slice(None)].all()
            specs = family.specs() if possible and numeric and len(columns) else [None] * len(family)
            used[columns] |= any(spec is not None for spec in specs)
            self._specs += specs
        self._columns = None if used.all() else np.flatnonzero(used)
        self._width = int(used.sum())

    def covers(self) -> np.ndarray:
        return np.array([spec is not None for spec in self._specs])

    @property
    def _moments_bytes(self) -> int:
        return 8 * (self._width + 1) * int(np.minimum(self.fits.recipe.training.sizes, self._width + 1).sum())

    def _fold_runs(self, variants: np.ndarray, resources: Resources) -> list[range]:
        """The folds that each task of one panel solves."""
        count = self.fits.recipe.training.count
        work = count * (len(variants) + self._width) * self._width**2
        tasks = min(count, 4 * resources.threads, math.ceil(work / _WORTH_A_TASK))
        return [range(a, b) for a, b in pairwise(np.linspace(0, count, tasks + 1).astype(int).tolist())]

    def steps(self, variants: np.ndarray, resources: Resources) -> list[Step]:
        table, count = self.fits.table, self.fits.recipe.training.count
        held = 2 * table.nbytes if self._by_row else 2 * self._moments_bytes
        if self._spread is not None:
            held *= min(len(variants), PANEL)
        solving = held + 16 * count * min(len(variants), PANEL) * self._width
        what = f"The linear engine keeps {count:,} fits of each model, on {self._width:,} columns"
        require_room(resources, solving, what, "Use fewer folds or columns, or larger workers.")
        panels = by_panel(variants)
        tasks = sum(len(self._fold_runs(own, resources)) for _, own in panels)
        steps = [Step.reading("gathering rows" if self._by_row else "moments", table)]
        steps.append(Step("solving", tasks, solving, fits=count * len(variants)))
        if self._spread is not None:
            steps.append(Step("spread", len(panels) * table.blocks, held, count * len(variants), len(panels)))
        return steps

    def fit(self, fitted: Fitted, variants: np.ndarray) -> None:
        run, table = fitted.run, self.fits.table
        training = Task(None, getattr, fitted.recipe, "training")
        if self.name not in fitted.memo:
            arguments, finish = [training, self._columns], [training_moments, training]
            fitted.memo[self.name] = (
                whole_table(run, table)
                if self._by_row
                else moments_pass(run, table, fold_moments, arguments, self._moments_bytes, finish)
            )
        stage, panels, parts = run.stage("solving", "fits"), by_panel(variants), []
        for _, own in panels:
            specs = run.share([self._specs[variant] for variant in own.tolist()])
            common = fitted.memo[self.name], fitted.recipe, self._columns, own, specs
            runs = self._fold_runs(own, run.resources)
            lines = [stage.add(_solve, *common, folds, weight=len(folds) * len(own)) for folds in runs]
            parts.append(stage.add(_assemble, own, self._columns, *lines, weight=0))
        summaries = [stage.add(_summarise, fitted.recipe, part, weight=0) for part in parts]
        kept = stage.keep([*parts, *summaries])
        for (panel, own), part, summary in zip(panels, kept, run.fetch(kept[len(parts) :]), strict=False):
            if summary is None:
                self._after_gaps(fitted, own)
                continue
            fitted.notes.complexity[own], used = summary
            for fold, columns in enumerate(used):
                fitted.notes.inspected[fold, 0] = Note(fold, 0, used=columns, exact_zeros=self._specs[0].sparse)
            fitted.add(panel, part if self._spread is None else self._add_spread(fitted, training, part, len(own)))

    def _add_spread(self, fitted: Fitted, training: Ref, outcome: Ref, variants: int) -> Ref:
        part, table = Task(None, _part_of, outcome), self.fits.table
        finish = [_with_spread, part, self._spread, table.target.size]
        return moments_pass(
            fitted.run, table, residual_moments, [training, part], variants * self._moments_bytes, finish
        )

    def _after_gaps(self, fitted: Fitted, variants: np.ndarray) -> None:
        if not self.fits.recipe.exclude:
            raise gaps_error(fitted.run, self.fits.table, self._columns)
        refit = RefitEngine(self.fits)  # which finds out, one by one, the candidates that the gaps affect
        refit.steps(variants, fitted.run.resources)
        refit.fit(fitted, variants)


def gaps_error(run: Run, table: Table, columns: np.ndarray | None = None) -> InputError:
    """The error for moments that are not finite, naming the columns at fault."""
    found = set(sweep(run, "finding missing values", table, Sweep(_gaps, [], add_up)))
    message = table.schema.name_gaps(found if columns is None else found & set(columns.tolist()))
    return InputError(message or "X or y holds values so large that their squares overflow. Rescale them.")


def _gaps(block: Block) -> list[int]:
    return columns_with_gaps(block.X)


def _solve(
    source: list[Moments] | Block,
    recipe: Recipe,
    columns: np.ndarray | None,
    variants: np.ndarray,
    specs: Sequence[LinearSpec],
    folds: range,
) -> Lines | None:
    kept = recipe.variants.kept(variants, recipe.schema.width)
    if kept is not None and columns is not None:
        kept = kept[:, columns]
    if isinstance(source, Block):
        finite = np.isfinite(source.matrix(columns)).all()
        return solve_without_each_row(source, columns, folds, specs, kept) if finite else None
    if not all(moments.finite for moments in source):
        return None
    centre = source[0].x_mean
    return Lines.join(*(Lines.of(centre, source[f].x_mean, *solve(source[f], specs, kept)) for f in folds))


def _assemble(variants: np.ndarray, columns: np.ndarray | None, *folds: Lines | None) -> Outcome | None:
    solved = [lines for lines in folds if lines is not None]
    return Outcome({MODELS: [LinearPart(variants, columns, Lines.join(*solved))]}) if solved else None


def _part_of(outcome: Outcome) -> Any:
    return outcome.parts[MODELS][0]


def _with_spread(moments: list[Moments], part: LinearPart, spec: LinearSpec, y_size: float) -> Outcome:
    return Outcome({MODELS: [with_spread(part, spec, y_size, moments)]})


def _summarise(recipe: Recipe, outcome: Outcome | None) -> tuple[np.ndarray, list[list[int]]] | None:
    """Each variant's count of variables, summed over the folds, and if asked variant 0's on each fold."""
    if outcome is None:
        return None
    part: LinearPart = _part_of(outcome)
    columns = np.arange(recipe.schema.width) if part.columns is None else part.columns
    inspected = part.lines.coef[:, 0] if recipe.inspect and part.variants[0] == 0 else []
    return np.count_nonzero(part.lines.coef, axis=(0, 2)), [columns[coef != 0].tolist() for coef in inspected]
