"""The steps from out-of-fold losses to the confidence set, and its labels."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from daskconform.analysis import checks
from daskconform.analysis.group_sums import group_sums_cost
from daskconform.analysis.labelling import dataset
from daskconform.data.bins import Bins
from daskconform.data.table import Table
from daskconform.errors import FitError, InputError
from daskconform.fitting.spec import PANEL
from daskconform.runtime.costs import Cost, Requirement
from daskconform.runtime.resources import Resources
from daskconform.runtime.run import Run, Step
from daskconform.selection.early_contrasts import EarlyContrasts
from daskconform.selection.p_values import Bootstrap, PValues, draws_from_covariance
from daskconform.selection.products import defers_third_moments
from daskconform.selection.terms import LossMatrix, keeps_group_sums, reduce_terms
from daskconform.selection.totals import LossTotals, loss_totals

MAX_DRAWS = 100_000
_FEW_ROWS = 5


@dataclass
class BootstrapOptions:
    """The error rate, and the number and seed of the bootstrap's draws."""

    alpha: float
    draws: int
    seed: int
    share: float = 1.0  # of alpha that is left for the bootstrap, by which its p-values are divided

    def __post_init__(self) -> None:
        self.alpha = checks.error_rate(self.alpha)
        self.draws = checks.whole_number("n_bootstrap", self.draws, 1, MAX_DRAWS)


@dataclass
class ConfidenceSet:
    """The outcome for the models in ``totals.models``: all but those that failed or that a race dropped."""

    totals: LossTotals
    test: PValues
    in_set: np.ndarray

    def for_all_models(self, values: np.ndarray, missing: float = np.nan) -> np.ndarray:
        """``values``, whose last axis runs over the compared models, with ``missing`` for those left out."""
        full = np.full((*values.shape[:-1], self.totals.losses.predictions.count), missing)
        full[..., self.totals.models] = values
        return full

    def labelled(self, coordinates: Mapping[str, tuple[Any, Any, str]]) -> xr.Dataset:
        """``coordinates`` are those along "model", each as its dimensions, values and long name."""
        labels, totals, loss = coordinates["model"][1], self.totals, self.totals.losses.loss
        mean = "mean held-out loss" if loss.is_("given") else f"mean held-out {loss.phrase}"
        variables = {
            "mean_loss": ("model", self.for_all_models(totals.mean), mean),
            "standard_error": ("model", self.for_all_models(totals.standard_error), "standard error of the mean loss"),
            "p_value": ("model", self.for_all_models(self.test.p_values), "p-value that the model is the best"),
            "in_set": ("model", self.for_all_models(self.in_set, False), "whether the model is in the confidence set"),
        }
        if self.totals.losses.errors is not None:
            messages = np.array([self.totals.errors.get(model, "") for model in range(len(labels))], dtype=object)
            variables["error"] = ("model", messages, "why the model was left out")
        best = ((), labels[self.totals.models[self.test.best], ...], "model with the least mean loss")
        return dataset(variables, {**coordinates, "best": best})


def confidence_set_steps(
    losses: Callable[[Run], LossMatrix],
    table: Table,
    rows: int,
    groups: Bins | None,
    models: int,
    options: BootstrapOptions,
    by_fold: bool = False,
    squared_errors: Callable[[Run], Mapping[int, np.ndarray]] | None = None,
) -> tuple[Step[tuple[LossTotals, EarlyContrasts | None]], Step[Bootstrap], Step[ConfidenceSet]]:
    """The steps that compare ``losses`` on ``rows`` held-out rows. ``by_fold`` keeps each fold's sums apart.

    ``squared_errors`` gives those of `FitResults`, which may save the second pass.
    """
    terms = rows if groups is None else min(rows, len(groups))
    _require_two(terms, groups)

    def add_losses(run: Run) -> tuple[LossTotals, EarlyContrasts | None]:
        matrix = losses(run)
        early = EarlyContrasts.of(matrix, squared_errors(run)) if squared_errors and by_covariance else None
        return _usable_totals(run, matrix, by_fold, early), early

    def contrast(run: Run) -> Bootstrap:
        totals, early = run.result(means)
        return Bootstrap(run, totals, options.draws, options.seed).contrast_with_best(early)

    def decide(run: Run) -> ConfidenceSet:
        test = run.result(contrasts).p_values()
        test.p_values = np.minimum(test.p_values / options.share, 1)
        found = ConfidenceSet(run.result(means)[0], test, (test.p_values > options.alpha) | test.tied_with_best)
        _warn_of_heavy_tails(found)
        return found

    by_covariance = draws_from_covariance(terms, models)
    costs = _Costs(table, groups, models, options.draws, by_covariance, squared_errors is not None)
    means = Step("mean losses", add_losses, costs.of_means)
    contrasts = Step("loss covariances" if by_covariance else "bootstrap draws", contrast, costs.of_contrasts)
    return means, contrasts, Step("bootstrap", decide, costs.of_bootstrap)


def _require_two(terms: int, groups: Bins | None) -> None:
    if terms < 2:
        what = "rows" if groups is None else "groups or runs of times"
        raise InputError(f"Comparing models needs at least 2 held-out {what}, leaving aside any of no weight.")


@dataclass
class _Costs:
    table: Table
    groups: Bins | None
    models: int
    draws: int
    by_covariance: bool
    may_be_early: bool  # whether the pass for the means may take the contrasts too

    @property
    def _needed(self) -> int:
        width = min(self.models, PANEL)
        return 8 * (6 * width**2 + 3 * self.draws * (width + (0 if self.by_covariance else 512)))

    def of_means(self, resources: Resources) -> Cost:
        table, panels = self.table, math.ceil(self.models / PANEL)
        if self.groups is not None:
            return group_sums_cost(table, self.groups, min(self.models, PANEL) + 2, resources).times(panels)
        return replace(Cost.of_passes(table, panels), passes=panels if table.lazy else 1)

    def of_contrasts(self, resources: Resources) -> Cost:
        if self.models == 1:
            return Cost()
        what = f"The bootstrap compares {min(self.models, PANEL):,} models at a time over {self.draws:,} draws"
        room = Requirement(self._needed, what, "Use a smaller n_bootstrap, or larger workers.")
        kept = keeps_group_sums(self.groups, self.models, resources)
        reading = Cost(tasks=1) if kept else self.of_means(resources)
        return reading + Cost(task_bytes=reading.task_bytes + self._needed, requires=room, estimate=self.may_be_early)

    def of_bootstrap(self, resources: Resources) -> Cost:
        if self.by_covariance and self.models > 1 and not defers_third_moments(self.models):
            return Cost(tasks=2, task_bytes=self._needed)
        return replace(self.of_contrasts(resources), estimate=True)


def all_failed(errors: Mapping[int, str]) -> FitError:
    return FitError(f"Every candidate failed. {errors[min(errors)]}")


def _usable_totals(run: Run, losses: LossMatrix, by_fold: bool, early: EarlyContrasts | None) -> LossTotals:
    totals = loss_totals(run, losses, by_fold, early.reduce if early else reduce_terms)
    if not isinstance(totals, LossTotals):
        raise all_failed(totals)
    _require_two(totals.count, losses.groups)
    if failed := totals.errors:
        checks.warn(
            f"{len(failed):,} of {losses.predictions.count:,} candidates were left out; see the variable 'error'. "
            f"{failed[min(failed)]}"
        )
    return totals


def _warn_of_heavy_tails(found: ConfidenceSet) -> None:
    # Close models that differ on a few rows decide nothing, unless one is evicted or those rows are outliers.
    few, losses = found.test.carrying < min(_FEW_ROWS, found.totals.count / 50), found.totals.losses
    if len(fragile := found.totals.models[few & (found.test.dominant | ~found.in_set)]):
        others = f" and {len(fragile) - 1:,} more" * (len(fragile) > 1)
        lighter = {"squared": "loss='absolute'", "log": "loss='brier'"}.get(losses.loss.kind, "a bounded loss")
        checks.warn(
            f"A few {'rows' if losses.groups is None else 'groups of rows'} carry most of the variance of the loss "
            f"difference between the best model and {losses.describe(int(fragile[0]))}{others}, so p-values may be "
            f"unreliable. Look for outliers, or use {lighter}, which has lighter tails."
        )
