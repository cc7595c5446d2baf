"""Any number of scores, sorted in parts on the workers, and looked up for each new row in bounded memory.

Scores that fit in one task are one part, which every block of new rows is given whole. For more, each run of new rows
is given an excerpt (see `daskconform.stats.score_bins`).
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from dask.task_spec import Task

from daskconform.data.block import Block
from daskconform.data.table import Table
from daskconform.runtime.costs import reading_bytes
from daskconform.runtime.executor import Ref
from daskconform.runtime.order_statistics import Series
from daskconform.runtime.reduction import Reduction, add_up, collect, reduce_table
from daskconform.runtime.resources import Resources
from daskconform.runtime.rows import Outputs, map_rows
from daskconform.runtime.run import Run
from daskconform.runtime.stage import Stage
from daskconform.stats.score_bins import ScoreBins, ScoreRanges
from daskconform.stats.sorted_scores import SelectedScores, SortedScores

_BYTES_TO_SORT = 96  # for each score, with its weight and stratum, their copies and the order
_MOST_EDGES = 2**19

Needs = Callable[..., Iterable[ScoreRanges]]
"""``needs(block, edges, *arguments)`` yields the ranges of scores that decide the answers at a block's rows.

``edges`` is a `SortedScores` of all the scores rounded up; its ``rounded_down()`` bounds an answer from the other side.
"""


def _room(resources: Resources) -> int:
    """How many scores a task may sort."""
    return max(resources.task_memory // _BYTES_TO_SORT, 64)


def sorting_bytes(count: int, resources: Resources) -> int:
    """The most memory that one task takes to sort or look up some of ``count`` scores."""
    room = _room(resources)
    return (count if count <= room else room // 2) * _BYTES_TO_SORT


@dataclass
class SortedParts:
    """``parts`` refer to `SortedScores` on the workers, and ``bins``, if there are several, to their `ScoreBins`."""

    parts: Sequence[Ref]
    bins: Ref | None = None

    @classmethod
    def of(
        cls,
        run: Run,
        series: Series,
        sort: Callable[..., SortedScores] = SortedScores.of,
        *,
        whole: bool = False,
        level: float = 0.0,
    ) -> "SortedParts":
        """One pass over the table. The series' function yields scores (series x rows) and the rows' strata.

        It may add a third array, a value for each row, which ``sort`` is given last. With ``whole`` there is one
        part however many the scores are, and the caller has checked that they fit. No quantile below ``level`` may
        be asked of the result.
        """
        room, count = _room(run.resources), series.rows * series.columns
        if whole or count <= room:
            finish = partial(_sort, partial(sort, level=level), series.groups)
            return cls([collect(run, series.table, series.function, series.arguments, [finish])])
        parts = _sort_in_parts(run, series, sort, max(room // 2 // series.columns, 1))
        stage, step = run.stage(), math.ceil(count / min(room // 8, _MOST_EDGES))
        edges = stage.add(ScoreBins.choose_edges, *(stage.add(ScoreBins.sample, part, step) for part in parts))
        bins = stage.reduce(add_up, [stage.add(ScoreBins.of, part, edges) for part in parts], fan_in=4)
        return cls(parts, stage.keep([bins])[0])

    def map_rows(
        self,
        run: Run,
        table: Table,
        function: Callable[..., dict[str, np.ndarray]],
        needs: Needs,
        arguments: Sequence[Any],
        outputs: Outputs,
        width: int = 1,
    ) -> dict[str, Any]:
        """`map_rows` of ``function(block, scores, *arguments)``, where ``scores`` is a `SortedScores`.

        With several parts it is an excerpt, which is right only within the ranges that ``needs`` gave for those rows.
        """
        if self.bins is None or table.blocks == 0:
            return map_rows(run, table, function, [self.parts[0], *arguments], outputs, width)
        room, asking = _room(run.resources) // 2, [self.bins, needs, *arguments]
        # Most often all rows need the same few bins, near a threshold.
        job = Reduction(_needed_bins, asking, add_up, [_numbers_within, self.bins, room], width)
        if (needed := reduce_table(run, table, job)) is not None:
            return map_rows(run, table, function, [self._kept_excerpt(run, needed), *arguments], outputs, width)
        stage, blocks = run.stage(), range(table.blocks)
        plans = [stage.add(_runs_of_rows, stage.block(table, i), room, *stage.resolve(asking, i)) for i in blocks]
        kept = stage.keep([*plans, *(stage.add(_spans, plan, weight=0) for plan in plans)])
        answers = _Answers(self, table, function, arguments, kept[: table.blocks], run.fetch(kept[table.blocks :]))
        return map_rows(run, table, _own_rows, [answers], outputs, width=0)

    def thresholds(self, run: Run, alphas: np.ndarray, delta: float | None, grouped: bool) -> SelectedScores:
        """`SortedScores.thresholds`. ``grouped`` says that the scores were sorted by `SortedScores.of_groups`."""
        if self.bins is None:
            stage = run.stage()
            return stage.gather([stage.add(_thresholds, self.parts[0], alphas, delta)])[0]
        (bins,) = run.fetch([self.bins])
        ends = bins.edges.hierarchical_range(alphas) if grouped else 2 * (bins.edges.thresholds(alphas, delta),)
        needed = bins.holding(ScoreRanges(bins.edges.segments[..., None], *ends))
        (scores,) = run.fetch([self._kept_excerpt(run, np.flatnonzero(needed))])
        if not grouped:
            return _thresholds(scores, alphas, delta)
        found = scores.hierarchical_thresholds(alphas, partial(self._exact_weights, run))
        return SelectedScores(alphas, found, scores.counts)

    def totals(self, run: Run) -> np.ndarray:
        """`SortedScores.totals`, of all parts together."""
        stage = run.stage()
        return stage.gather([stage.reduce(add_up, [stage.add(_totals, part, weight=0) for part in self.parts])])[0]

    def add_excerpt(self, stage: Stage, needed: Ref) -> Ref:
        """The tasks that make the excerpt for the bins with these numbers."""
        contents = [stage.add(ScoreBins.contents, self.bins, part, needed, weight=0) for part in self.parts]
        return stage.add(ScoreBins.excerpt, self.bins, *contents)

    def _kept_excerpt(self, run: Run, needed: np.ndarray) -> Ref:
        stage = run.stage()
        return stage.keep([self.add_excerpt(stage, run.share(needed))])[0]

    def _exact_weights(self, run: Run, segments: np.ndarray, scores: np.ndarray) -> np.ndarray:
        stage = run.stage()
        weights = [stage.add(SortedScores.exact_weights, part, segments, scores) for part in self.parts]
        return stage.gather([stage.reduce(add_up, weights)])[0]


def _sort_in_parts(run: Run, series: Series, sort: Callable[..., SortedScores], length: int) -> list[Ref]:
    """A part for each ``length`` rows of the table, unless none of them is scored."""
    stage, table = run.stage(), series.table
    batches: list[list[Ref]] = [[] for _ in range(0, table.rows, length)]
    for index, (start, stop) in enumerate(pairwise(table.bounds.tolist())):
        own = range(start // length, math.ceil(stop / length))
        spans = [slice(max(part * length - start, 0), min((part + 1) * length, stop) - start) for part in own]
        for part, rows in zip(own, _add_runs(stage, table, index, spans), strict=True):
            batches[part].append(stage.add(_scores, rows, series.function, *stage.resolve(series.arguments, index)))
    nbytes = length * series.columns * _BYTES_TO_SORT
    parts = [stage.add(_sorted_part, sort, series.groups, *own, weight=0, nbytes=nbytes) for own in batches]
    kept = stage.keep([*parts, *(stage.add(bool, part, weight=0) for part in parts)])
    return [part for part, has_scores in zip(kept, run.fetch(kept[len(parts) :]), strict=False) if has_scores]


def _add_runs(stage: Stage, table: Table, index: int, spans: Sequence[slice]) -> list[Ref]:
    """Task arguments that become these runs of a block's rows. A partition is read once for them all."""
    block = stage.block(table, index)
    if table.lazy and len(spans) > 1:
        block = stage.add(Block.with_values, block, nbytes=reading_bytes(table))
    return [Task(None, Block.take, block, rows) for rows in spans]


def _scores(block: Block, function: Callable[..., Iterable[tuple]], *arguments: Any) -> list[tuple[np.ndarray, ...]]:
    return list(function(block, *arguments))


def _sorted_part(sort: Callable[..., SortedScores], n_strata: int, *lists: list[tuple]) -> SortedScores | None:
    batches = [batch for own in lists for batch in own]
    arrays = [np.concatenate(same, axis=-1) for same in zip(*batches, strict=True)]
    return _sort(sort, n_strata, *arrays) if batches else None


def _sort(
    sort: Callable[..., SortedScores], n_strata: int, scores: np.ndarray, strata: np.ndarray, *per_row: np.ndarray
) -> SortedScores:
    return sort(scores, strata, n_strata, *per_row)


def _thresholds(scores: SortedScores, alphas: np.ndarray, delta: float | None) -> SelectedScores:
    return SelectedScores(alphas, scores.thresholds(alphas, delta), scores.counts)


def _totals(scores: SortedScores) -> np.ndarray:
    return scores.totals * scores.unit


def _needed_bins(block: Block, bins: ScoreBins, needs: Needs, *arguments: Any) -> np.ndarray:
    needed = np.zeros(len(bins.inside), dtype=bool)
    for ranges in needs(block, bins.edges, *arguments):
        needed |= bins.holding(ranges)
    return needed


def _numbers_within(needed: np.ndarray, bins: ScoreBins, room: int) -> np.ndarray | None:
    return np.flatnonzero(needed) if bins.inside[needed].sum() <= room else None


def _runs_of_rows(block: Block, room: int, bins: ScoreBins, *asking: Any) -> list[tuple[slice, np.ndarray]]:
    """The block cut into runs of rows whose excerpts fit in ``room``, each with its mask of bins, packed as bits."""

    def cut(start: int, stop: int) -> Iterator[tuple[slice, np.ndarray]]:
        needed = _needed_bins(block.take(slice(start, stop)), bins, *asking)
        count = min(math.ceil(bins.inside[needed].sum() / room), stop - start)
        if count <= 1:
            yield slice(start, stop), np.packbits(needed)
            return
        for span in pairwise(np.linspace(start, stop, count + 1).round().astype(int).tolist()):
            yield from cut(*span)

    return list(cut(0, len(block)))


def _spans(runs: list[tuple[slice, np.ndarray]]) -> list[slice]:
    return [rows for rows, _ in runs]


def _bins_of_run(runs: list[tuple[slice, np.ndarray]], number: int) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(runs[number][1]))


@dataclass
class _Answers:
    """As an argument of a pass, it becomes a block's first position and its outputs, made one run of rows at a time."""

    scores: SortedParts
    table: Table
    function: Callable[..., dict[str, np.ndarray]]
    arguments: Sequence[Any]
    runs: Sequence[Ref]  # for each block, from `_runs_of_rows`
    spans: Sequence[list[slice]]

    def for_block(self, stage: Stage, index: int) -> Ref:
        if (key := (id(self), index)) not in stage.memo:
            arguments, outputs = stage.resolve(self.arguments, index), []
            for number, rows in enumerate(_add_runs(stage, self.table, index, self.spans[index])):
                excerpt = self.scores.add_excerpt(stage, stage.add(_bins_of_run, self.runs[index], number, weight=0))
                outputs.append(stage.add(self.function, rows, excerpt, *arguments))
            stage.memo[key] = stage.add(_joined, int(self.table.bounds[index]), *outputs, weight=0)
        return stage.memo[key]


def _joined(start: int, *outputs: dict[str, np.ndarray]) -> tuple[int, dict[str, np.ndarray]]:
    return start, {name: np.concatenate([own[name] for own in outputs]) for name in outputs[0]}


def _own_rows(block: Block, answers: tuple[int, dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    start, outputs = answers
    return {name: values[block.start - start : block.stop - start] for name, values in outputs.items()}
