"""The calibration scores that a fitted regressor keeps, from which it calibrates at any error rate."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from daskconform.conformal.bounds import Bounds
from daskconform.conformal.calibration import Calibration, CVPlusCalibration, SplitCalibration, warn_if_infinite
from daskconform.conformal.scores import Quantiles
from daskconform.conformal.scoring import Scorer
from daskconform.data.schema import list_names
from daskconform.stats.ranks import rows_needed
from daskconform.stats.sorted_scores import SelectedScores, SortedScores

_REMEMBERED = 64  # sets of error rates


@dataclass
class KeptScores(ABC):
    """``levels`` are the values of ``by``, each of which has scores of its own."""

    scorer: Scorer
    bounds: Bounds
    levels: pd.Index | None

    @abstractmethod
    def calibration(self, alphas: np.ndarray) -> Calibration:
        """What gives the band at these error rates."""

    @abstractmethod
    def warn(self, alphas: np.ndarray, wanted: pd.Index | None) -> None:
        """Warn if the scores are too few for a finite band at the ``wanted`` values of ``by``; by default, at any."""


@dataclass
class SplitScores(KeptScores):
    """For split conformal: a score for each calibration row, with ``sizes[s]`` rows of each stratum s in turn.

    They are signed residuals, which serve bands and quantiles alike, unless the score is `Quantiles` or there are
    several targets. For rows in dependent groups, ``group_sizes`` has the size of each one's group.
    """

    values: np.ndarray
    sizes: np.ndarray
    group_sizes: np.ndarray | None
    delta: float | None
    _sorted: dict[int, SortedScores] = field(default_factory=dict, repr=False)  # by the number of sides
    _selected: dict[tuple, SelectedScores] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, found: SplitCalibration) -> Self:
        """From a calibration that has all its scores, of which the last series is kept."""
        assert found.scores is not None
        edges, groups = found.scores.bounds[-found.scores.n_strata - 1 :], found.scores.group_sizes
        values, groups = found.scores.values[edges[0] :].copy(), None if groups is None else groups[edges[0] :].copy()
        scorer = replace(found.scorer, sides=found.scorer.score.sides)
        return cls(scorer, found.bounds, found.levels, values, np.diff(edges), groups, found.delta)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sorted": {}, "_selected": {}}

    def calibration(self, alphas: np.ndarray) -> SplitCalibration:
        sides = self.scorer.sides
        return self._at(alphas.ravel() / sides, sides, None if self.delta is None else self.delta / sides)

    def distribution(self, rates: np.ndarray) -> SplitCalibration:
        """What gives the ends of the one-sided bands with these error rates."""
        return self._at(rates, 2, None)

    def warn(self, alphas: np.ndarray, wanted: pd.Index | None) -> None:
        sides = self.scorer.sides
        needed = rows_needed(float(alphas.min()) / sides, None if self.delta is None else self.delta / sides)
        if found := self.too_few(self.calibration(alphas), needed, wanted):
            count, where, units = found
            subject = f"The band {self.bounds.unlimited}{where}"
            warn_if_infinite(count, alphas, subject, sides, delta=self.delta, units=units)

    def too_few(self, used: SplitCalibration, needed: int, wanted: pd.Index | None) -> tuple[int, str, str] | None:
        """If a wanted stratum has less than is ``needed``: the least count, words for where, and what was counted."""
        assert used.selected is not None
        counts, where = used.selected.counts, ""
        if self.levels is not None:
            wanted = self.levels if wanted is None else wanted
            counts = np.append(counts, 0)[self.levels.get_indexer(wanted)]
            where = f" where by is {list_names(wanted[counts < needed])}"
        units = "rows" if self.group_sizes is None else "groups"
        return (int(counts.min()), where, units) if (counts < needed).any() else None

    def _at(self, rates: np.ndarray, sides: int, delta: float | None) -> SplitCalibration:
        key = rates.tobytes(), sides, delta
        if (selected := self._selected.get(key)) is None:
            if len(self._selected) >= _REMEMBERED:
                self._selected.clear()
            scores = self._scores(sides)
            selected = self._selected[key] = SelectedScores(rates, scores.thresholds(rates, delta), scores.counts)
        scorer = replace(self.scorer, sides=sides)
        return SplitCalibration(scorer, self.levels, delta=self.delta, selected=selected, bounds=self.bounds)

    def _scores(self, sides: int) -> SortedScores:
        if sides not in self._sorted:
            if isinstance(self.scorer.score, Quantiles):
                series = self.values[None]
            else:
                series = np.stack([-self.values, self.values]) if sides == 2 else np.abs(self.values)[None]
            strata = np.repeat(np.arange(len(self.sizes)), self.sizes), len(self.sizes)
            if self.group_sizes is None:
                self._sorted[sides] = SortedScores.of(series, *strata)
            else:
                self._sorted[sides] = SortedScores.of_groups(series, *strata, self.group_sizes)
        return self._sorted[sides]


@dataclass
class FoldScores(KeptScores):
    """For CV+: the scores, with a stratum for each fold."""

    scores: SortedScores

    def calibration(self, alphas: np.ndarray) -> Calibration:
        return CVPlusCalibration(self.scorer, bounds=self.bounds, scores=self.scores)

    def warn(self, alphas: np.ndarray, wanted: pd.Index | None) -> None:
        warn_if_infinite(len(self.scores.values), alphas, f"The band {self.bounds.unlimited}")
