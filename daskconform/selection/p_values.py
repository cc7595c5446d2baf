"""The multiplier bootstrap of cross-validation with confidence, with one set of draws shared by all models.

It works in levels. The first contrasts every model with the best. Models that are near each other there are contrasted
again, each group with its own best, until no pair is left whose difference would be lost to cancellation.
"""

import math
import operator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from daskconform.data.seeds import generator
from daskconform.fitting.spec import PANEL
from daskconform.runtime.executor import Ref
from daskconform.runtime.run import Run
from daskconform.selection.early_contrasts import EarlyContrasts
from daskconform.selection.products import (
    NamedSums,
    contrasts_from,
    cross_products,
    defers_third_moments,
    own_products,
    third_moments,
)
from daskconform.selection.terms import TermJob, reduce_terms
from daskconform.selection.totals import LossTotals
from daskconform.stats import pairs
from daskconform.stats.grouping import equal_runs
from daskconform.stats.pairs import Contrasts, Maxima, PairSums

_WORTH_A_TASK = 2**25  # models x rivals x draws


class _Level(NamedTuple):
    """Places among the contrasts of all levels."""

    own: np.ndarray  # those that need a p-value
    rivals: slice  # all those of this level


def draws_from_covariance(terms: int, models: int) -> bool:
    """Whether the root of the covariance is the cheaper way to the draws. The answer depends on nothing else."""
    return models <= PANEL and terms >= 2 * models


@dataclass
class PValues:
    """What the bootstrap finds. Arrays have shape (models,)."""

    p_values: np.ndarray
    best: int
    tied_with_best: np.ndarray
    carrying: np.ndarray  # in effect, how many rows or groups carry the variance of each model's contrast with the best
    dominant: np.ndarray  # whether that variance exceeds that of the best model's own losses


class Bootstrap:
    """One run of the bootstrap: call `contrast_with_best`, then `p_values`.

    Within it, models are numbered by their place in ``totals.models``.
    """

    def __init__(self, run: Run, totals: LossTotals, draws: int, seed: int) -> None:
        self._run, self._totals, self._draws, self._seed = run, totals, draws, seed
        self._count, self._shape = len(totals.models), (totals.count, totals.freedom)
        self._by_covariance = draws_from_covariance(totals.count, self._count)
        self._best = totals.best_of(np.arange(self._count))
        self._p_values = np.ones(self._count)
        self._open: dict[int, Maxima] = {}  # models with near rivals still to meet

    def contrast_with_best(self, early: EarlyContrasts | None = None) -> Self:
        """The pass over the rows for the first level, unless the one for the totals has done its work."""
        if early is not None and (found := early.confirmed(self._run, self._totals)):
            self._run.next_checkpoints("products")  # so that later folders have the same numbers either way
            self._first, self._held = found
        elif self._count > 1:
            self._first, self._held = self._measure(np.arange(self._count), np.full(self._count, self._best))
        return self

    def p_values(self) -> PValues:
        if self._count == 1:
            return PValues(self._p_values, 0, np.ones(1, dtype=bool), np.full(1, np.inf), np.zeros(1, dtype=bool))
        first = self._first
        plain, statistic = first.against_anchor(*self._shape)
        self._p_values = pairs.union_bound(self._totals.allowing_for_few(statistic), self._count)
        survives = self._p_values >= 0.1 / self._draws
        finish = self._finish_by_covariance if self._by_covariance else self._finish_by_tiles
        finish(first, np.flatnonzero(survives), self._held)
        with np.errstate(all="ignore"):
            carrying = (first.squares / first.units**2) ** 2 / first.fourth_powers
        carrying[~(self._is_real(first) & survives)] = np.inf
        dominant = first.squares > self._totals.count * self._totals.deviation[self._best] ** 2
        return PValues(self._p_values, self._best, plain <= 0, carrying, dominant)

    def _is_real(self, contrasts: Contrasts) -> np.ndarray:
        return contrasts.squares > self._totals.freedom * contrasts.noise**2

    def _measure(self, models: np.ndarray, anchors: np.ndarray) -> tuple[Contrasts, list[Ref]]:
        """One pass. The contrasts' sums, and kept on the workers their products with each other or with the draws."""
        run, totals, step = self._run, self._totals, len(models) if self._by_covariance else PANEL
        panels = [slice(first, first + step) for first in range(0, len(models), step)]
        draws = None if self._by_covariance else (self._seed, self._draws)
        jobs = [own_products(run, totals, models[panel], anchors[panel], draws) for panel in panels]
        return self._sum(jobs, models, anchors)

    def _sum(self, jobs: list[TermJob], models: np.ndarray, anchors: np.ndarray) -> tuple[Contrasts, list[Ref]]:
        held, stage = reduce_terms(self._run, self._totals.losses, jobs), self._run.stage()
        powers = stage.gather([stage.add(operator.getitem, ref, "powers") for ref in held])
        return contrasts_from(self._totals, models, anchors, powers), held

    def _measure_skew(self, joint: Contrasts, levels: list[_Level]) -> tuple[Contrasts, Ref, np.ndarray]:
        """One pass, for the third moments of the contrasts that the returned mask marks: all whose skew can matter."""
        skewed = np.zeros(len(joint.models), dtype=bool)
        for own, rivals in levels:
            skewed[rivals] = pairs.contenders(joint.take(own), joint.take(rivals), *self._shape)
            skewed[own] = True
        models, anchors = joint.models[skewed], joint.anchors[skewed]
        again, (third,) = self._sum([third_moments(self._run, self._totals, models, anchors)], models, anchors)
        # Cubes and third moments cancel, so both must come from the same centres and units.
        units, cubes = joint.units.copy(), joint.cubes.copy()
        units[skewed], cubes[skewed] = again.units, again.cubes
        return joint._replace(units=units, cubes=cubes), third, skewed

    def _next_level(self, near: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The models that links connect, group by group, and each one's anchor."""
        models = np.unique(near)
        groups = pairs.group_near(near, self._count)[models]
        members = [models[own] for own in equal_runs(groups)]
        return np.concatenate(members), np.concatenate(
            [np.full(len(own), self._totals.best_of(own)) for own in members]
        )

    def _settle(self, models: np.ndarray, found: Maxima) -> None:
        """Add a level's maxima to those of earlier levels. A model with no near rival is then finished."""
        for place, model in enumerate(models.tolist()):
            if (earlier := self._open.pop(model, None)) is not None:
                found.statistic[place] = max(found.statistic[place], earlier.statistic[0])
                np.maximum(found.draws[place], earlier.draws[0], out=found.draws[place])
        self._p_values[models] = found.p_values(self._totals.allowing_for_few(found.statistic))
        for place in np.flatnonzero(np.isin(models, found.near)).tolist():
            self._open[int(models[place])] = Maxima(found.statistic[[place]], found.draws[[place]], found.near[:, :0])

    def _finish_by_covariance(self, joint: Contrasts, survivors: np.ndarray, held: list[Ref]) -> None:
        """All levels must be known first, since their draws are made together."""
        levels = [_Level(survivors, slice(0, len(joint.models)))]
        while True:
            stage = self._run.stage()
            near = stage.gather([stage.add(_near_pairs, held[0], joint, levels[-1], *self._shape)])[0]
            if near.size == 0:
                break
            models, anchors = self._next_level(near)
            known = len(joint.models)
            waiting = known + np.flatnonzero(np.isin(models, joint.models[levels[-1].own]))
            levels.append(_Level(waiting, slice(known, known + len(models))))
            joint, held = self._measure(np.append(joint.models, models), np.append(joint.anchors, anchors))
        third, skewed = held[0], np.ones(len(joint.models), dtype=bool)
        if defers_third_moments(len(joint.models)):
            joint, third, skewed = self._measure_skew(joint, levels)
        stage = self._run.stage()
        draws = stage.keep([stage.add(_draw, held[0], self._is_real(joint), self._seed, self._draws)])[0]
        stage, scans = self._run.stage(), []
        for own, rivals in levels:
            tasks = min(
                self._run.resources.threads,
                math.ceil(len(own) * (rivals.stop - rivals.start) * self._draws / _WORTH_A_TASK),
            )
            for some in np.array_split(own, min(tasks, len(own))):
                arguments = held[0], third, skewed, draws, joint, _Level(some, rivals)
                scans.append((some, stage.add(_scan_covariance, *arguments, *self._shape)))
        for (some, _), found in zip(scans, stage.gather([scan for _, scan in scans]), strict=True):
            self._settle(joint.models[some], found)

    def _finish_by_tiles(self, level: Contrasts, waiting: np.ndarray, held: list[Ref]) -> None:
        while True:
            found = [self._scan_tiles(level, waiting[i : i + PANEL], held) for i in range(0, len(waiting), PANEL)]
            near = np.concatenate(found, axis=1)
            if near.size == 0:
                return
            level, held = self._measure(*self._next_level(near))
            waiting = np.flatnonzero(np.isin(level.models, list(self._open)))

    def _scan_tiles(self, level: Contrasts, places: np.ndarray, held: list[Ref]) -> np.ndarray:
        """Compare some contrasts with each panel of their level. Returns the near pairs."""
        run, own = self._run, level.take(places)
        stage, panels = run.stage(), places // PANEL
        rows = [stage.add(_draws_of, held[panel], places[panels == panel] % PANEL) for panel in np.unique(panels)]
        own_draws = stage.keep([stage.add(_stacked, *rows)])[0]
        jobs = []
        for panel, draws in enumerate(held):
            rivals = level.take(slice(panel * PANEL, (panel + 1) * PANEL))
            if np.isin(rivals.anchors, own.anchors).any():
                contenders = pairs.contenders(own, rivals, *self._shape)
                finish = [_scan_tile, own, rivals, contenders, own_draws, draws, *self._shape]
                jobs.append(cross_products(self._totals, own, rivals, contenders, finish))
        tiles = reduce_terms(run, self._totals.losses, jobs)
        stage = run.stage()
        found = stage.gather([stage.add(Maxima.merge, stage.reduce(Maxima.merge, tiles, 4))])[0]
        self._settle(own.models, found)
        return found.near


def _draw(held: NamedSums, real: np.ndarray, seed: int, draws: int) -> np.ndarray:
    return pairs.normal_draws(held["products"], real, generator(seed, "bootstrap").standard_normal((len(real), draws)))


def _near_pairs(held: NamedSums, joint: Contrasts, level: _Level, *shape: int) -> np.ndarray:
    own, rivals = level
    none, nobody = np.empty((len(own), 0)), np.zeros(rivals.stop - rivals.start, dtype=bool)
    sums = PairSums(held["products"][own, rivals], none, none, nobody)
    return pairs.scan(joint.take(own), joint.take(rivals), sums, None, *shape).near


def _scan_covariance(
    held: NamedSums,
    third: NamedSums,
    skewed: np.ndarray,
    draws: np.ndarray,
    joint: Contrasts,
    level: _Level,
    *shape: int,
) -> Maxima:
    """``third`` has the third moments of the contrasts that the mask ``skewed`` marks, among them the level's own."""
    (own, rivals), moments, places = level, third["a_squared_b"], np.cumsum(skewed) - 1
    a, b = places[own], places[rivals][skewed[rivals]]
    sums = PairSums(held["products"][own, rivals], moments[np.ix_(a, b)], moments[np.ix_(b, a)].T, skewed[rivals])
    return pairs.scan(joint.take(own), joint.take(rivals), sums, (draws[own], draws[rivals]), *shape)


def _draws_of(held: NamedSums, places: np.ndarray) -> np.ndarray:
    return held["products"][places]


def _stacked(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts)


def _scan_tile(
    cross: NamedSums,
    own: Contrasts,
    rivals: Contrasts,
    contenders: np.ndarray,
    own_draws: np.ndarray,
    held: NamedSums,
    *shape: int,
) -> Maxima:
    sums = PairSums(cross["a_b"], cross["a_squared_b"], cross["a_b_squared"], contenders)
    return pairs.scan(own, rivals, sums, (own_draws, held["products"]), *shape)
