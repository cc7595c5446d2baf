"""The steps that calibrate the fits of one split, for a band or for a predictive distribution."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskconform.analysis.group_sums import share_sizes, with_sizes
from daskconform.conformal.calibration import SplitCalibration, stratum_codes
from daskconform.conformal.shift import shift_weights
from daskconform.conformal.sorted_parts import SortedParts, sorting_bytes
from daskconform.data.bins import Bins, SizeLookup
from daskconform.data.block import Block
from daskconform.data.schema import list_names
from daskconform.data.table import Table
from daskconform.fitting.fit import FitPlan
from daskconform.fitting.predictions import PredictionReader
from daskconform.runtime.costs import Cost
from daskconform.runtime.order_statistics import Series, select, selection_cost
from daskconform.runtime.resources import Resources
from daskconform.runtime.run import Run, Step
from daskconform.stats.ranks import conformal_ranks
from daskconform.stats.sorted_scores import SelectedScores, SortedScores


@dataclass
class SplitSteps:
    """``blank(run)`` gives the `SplitCalibration` without its scores, which will have ``n_series`` series."""

    fits: FitPlan
    blank: Callable[[Run], SplitCalibration]
    n_series: int
    groups: Bins | None

    def sorting(self, whole: Cost | None, level: float) -> Step[SortedParts]:
        """The step that sorts the scores, for quantiles from ``level`` up.

        ``whole`` is its cost, if they must end up in one part.
        """
        sort = SortedScores.of if self.groups is None else SortedScores.of_groups

        def work(run: Run) -> SortedParts:
            return SortedParts.of(run, self._series(run), sort, whole=whole is not None, level=level)

        def cost(resources: Resources) -> Cost:
            table, scores = self.fits.job.table, self.fits.spec.split.n_test * self.n_series
            in_parts = Cost.of_passes(table) + Cost(task_bytes=sorting_bytes(scores, resources))
            return with_sizes(whole or in_parts, table, self.groups, resources)

        return Step("calibrating", work, cost)

    def selecting(self, rates: np.ndarray, sorting: Step[SortedParts] | None) -> Step[SelectedScores]:
        """The step that finds each side's thresholds at these error rates. Rows in groups need ``sorting``."""
        table = self.fits.job.table

        def work(run: Run) -> SelectedScores:
            delta = self.blank(run).delta_of_a_side
            if sorting is not None:
                return run.result(sorting).thresholds(run, rates, delta, self.groups is not None)
            ranks = partial(conformal_ranks, rates, delta=delta)
            found = select(run, replace(self._series(run), function=_scores_to_select), ranks)
            return SelectedScores(rates, found.values, found.counts)

        values, wanted = self.fits.spec.split.n_test * self.n_series, self.n_series * self._n_strata * len(rates)
        cost = partial(selection_cost, table, values, wanted=wanted)
        return Step("calibrating", work, cost if sorting is None else lambda found: cost(found).times(0))

    @property
    def _n_strata(self) -> int:
        levels = self.fits.job.table.distinct.get("by")
        return 1 if levels is None else len(levels)

    def _series(self, run: Run) -> Series:
        groups = share_sizes(run, self.groups)
        arguments = [self.fits.results(run).held_out.reader(), run.share(self.blank(run)), groups]
        rows = self.fits.spec.split.n_test
        return Series(self.fits.job.table, _scores, arguments, rows, self.n_series, self._n_strata)


def too_few(selected: SelectedScores, table: Table, new: Table | None) -> tuple[int, str] | None:
    """If a new row has an infinite threshold: the least count of its strata, and words such as " where by is 'a'"."""
    counts, infinite = selected.counts, np.isinf(selected.values).any(axis=(0, 2))
    if (levels := table.distinct.get("by")) is None:
        return (int(counts[0]), "") if infinite[0] else None
    wanted = levels if new is None else new.distinct.get("by", levels)
    strata = levels.get_indexer(wanted)
    counts, infinite = np.append(counts, 0)[strata], np.append(infinite, True)[strata]
    return (int(counts.min()), f" where by is {list_names(wanted[infinite])}") if infinite.any() else None


def _scores(
    block: Block, reader: PredictionReader, blank: SplitCalibration, groups: SizeLookup | None
) -> Iterator[tuple]:
    """Batches of scores (series x rows), with the rows' strata and any weights or sizes of their groups."""
    strata = stratum_codes(block, blank.levels)
    for batch in reader.held_out(block):
        found = blank.scorer.scores(batch), strata[batch.rows]
        if blank.shift is not None:
            yield *found, shift_weights(blank.shift, block, batch.rows, "X")
        else:
            yield found if groups is None else (*found, groups.sizes(groups.labels_of(block)[batch.rows]))


def _scores_to_select(
    block: Block, reader: PredictionReader, blank: SplitCalibration, groups: None
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    for scores, strata in _scores(block, reader, blank, groups):
        yield scores, None if blank.levels is None else strata
