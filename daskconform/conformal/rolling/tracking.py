"""Quantile tracking over a table of any size: its held-out scores pass through a tracker, a span of time at once.

Where one task cannot hold all series' windows, the series are dealt out to shards, each with a tracker of its own.
Those need only one thing of each other, the pooled thresholds, which are found first.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from dask.task_spec import Task

from daskconform.conformal.calibration import stratum_codes
from daskconform.conformal.scoring import Scorer
from daskconform.data.bins import Bins
from daskconform.data.block import Block
from daskconform.data.splits import Split
from daskconform.data.table import Table
from daskconform.fitting.predictions import PredictionReader
from daskconform.runtime.costs import Cost, Requirement, reading_bytes
from daskconform.runtime.executor import Ref
from daskconform.runtime.resources import Resources
from daskconform.runtime.run import Run
from daskconform.runtime.stage import Stage
from daskconform.stats.grouping import grouped
from daskconform.stats.tracking import PooledScores, PooledThresholds, QuantileTracker, window_size

SPAN_ROWS = 2**19
"""About how many scores a span of time has, unless the workers are small."""

SHARD_ROWS = 2**21
"""About how many scores the windows of a shard's series hold at most."""


class ScoredRows(NamedTuple):
    """Held-out rows of one block: their steps, their scores (sides x rows), their positions in it and their series."""

    steps: np.ndarray
    scores: np.ndarray
    rows: np.ndarray
    series: np.ndarray


_BySpan = dict[int, ScoredRows]
_Arrays = TypeVar("_Arrays", ScoredRows, PooledThresholds)


class _Piece(NamedTuple):
    """One block's rows of one shard. ``held`` becomes a `_BySpan`, and ``counts`` has the rows in each span."""

    block: int
    held: Ref
    counts: Mapping[int, int]


@dataclass
class Tracked:
    """What tracking found. As a task argument, it becomes the thresholds of the block that the task reads.

    Those are a list of pairs: positions within the block, and their thresholds as sides x rows x alphas.
    """

    thresholds: dict[int, list[Ref]]
    forecast: np.ndarray  # after the last step, as sides x series x alphas. With ``by``, the last is any unseen series
    tracker: Ref | None  # after the last step, unless there were shards

    def for_block(self, stage: Stage, index: int) -> Ref:
        return Task(None, _listed, *self.thresholds.get(index, ()))


class _Division(NamedTuple):
    shards: int
    span_rows: int
    least_rows: int  # that a tracker takes in at once, since it goes through the rows that it keeps each time
    task_bytes: int


@dataclass
class Tracking:
    """The passes that take a table's held-out scores, in order of time, through a tracker that has seen none."""

    table: Table
    split: Split
    steps: Bins
    tracker: QuantileTracker
    may_shard: bool

    @property
    def _n_series(self) -> int:
        return len(self.table.distinct.get("by", [None]))

    def _division(self, resources: Resources) -> _Division:
        (sides, alphas, _), rows = self.tracker.thresholds.shape, self.split.n_test
        row_bytes, step_rows = 8 * (14 + 3 * sides * (1 + alphas)), int(self.steps.sizes.max())
        unknown = (self.tracker.horizon + 1) * self.table.rows // len(self.steps)
        windows = min(self._n_series * window_size(float(self.tracker.alphas.min())) + unknown, rows)
        room = resources.task_memory // 5 // row_bytes + 1
        shards = min(math.ceil(windows / min(room, SHARD_ROWS)), self._n_series) if self.may_shard else 1
        span_rows = min(room, SPAN_ROWS)
        least_rows = max(windows // shards, span_rows) // 2
        nbytes = row_bytes * min(windows // shards + least_rows + span_rows + step_rows, rows)
        if shards > 1:
            pooling = 8 * (6 + 3 * sides) * min(unknown + 2 * (span_rows + step_rows), rows)
            nbytes = max(nbytes, pooling) + 16 * (1 + sides * alphas) * len(self.steps)
        return _Division(shards, span_rows, least_rows, nbytes)

    def cost(self, resources: Resources) -> Cost:
        division, reading = self._division(resources), Cost.of_passes(self.table)
        times = 2 * self.steps.__sizeof__() * (resources.cluster and self.steps.column is not None)
        what = (
            f"Rolling conformal follows the latest scores of {self._n_series:,} series over {len(self.steps):,} steps"
        )
        ways_out = "Use fewer series or error rates in one call, a shorter horizon, coarser times, or larger workers."
        return reading + Cost(
            tasks=division.shards + self.split.n_test // max(division.least_rows, division.span_rows),
            task_bytes=max(division.task_bytes, reading.task_bytes) + times,
            requires=Requirement(division.task_bytes + times, what, ways_out),
        )

    def run(self, run: Run, reader: Ref, scorer: Ref) -> Tracked:
        """``reader`` and ``scorer`` are task arguments that become a `PredictionReader` and a `Scorer`."""
        division, n_series = self._division(run.resources), self._n_series + ("by" in self.table.distinct)
        shards, pieces = division.shards, self._score(run, reader, scorer, division)
        pooled, last_pooled = self._pool(run, pieces.pop(shards)) if shards > 1 else ({}, None)
        found = Tracked(
            defaultdict(list), np.empty((len(self.tracker.scores), n_series, len(self.tracker.alphas))), None
        )
        # A few shards at a time, so that their scores are let go before the next ones' are read.
        for first in range(0, shards, run.resources.threads):
            stage, own = run.stage(), range(first, min(first + run.resources.threads, shards))
            thresholds, forecasts = list[tuple[int, Ref]](), []
            for shard in own:
                tracker = self._add_shard(stage, pieces.pop(shard), pooled, division.least_rows, thresholds)
                count = len(range(shard, n_series, shards))
                forecasts.append(stage.add(QuantileTracker.forecast, tracker, count, last_pooled))
            kept = iter(stage.keep([*(ref for _, ref in thresholds), *forecasts, *[tracker] * (shards == 1)]))
            for block, _ in thresholds:
                found.thresholds[block].append(next(kept))
            for shard, forecast in zip(own, run.fetch([next(kept) for _ in own]), strict=True):
                found.forecast[:, shard::shards] = forecast
            found.tracker = next(kept, None)
        return found

    def _score(self, run: Run, reader: Ref, scorer: Ref, division: _Division) -> dict[int, list[_Piece]]:
        """One pass, for each shard's pieces. If there are several shards, one more has the rows of all."""
        table, stage, ends = self.table, run.stage(), np.cumsum(self.steps.sizes)
        totals = np.arange(ends[-1] - self.split.n_test + division.span_rows, ends[-1], division.span_rows)
        steps = None if self.steps.column is None else run.share(self.steps)
        shared = scorer, steps, run.share(table.distinct.get("by")), run.share(np.searchsorted(ends, totals) + 1)
        lists, refs = division.shards + (division.shards > 1), []
        for i in range(table.blocks):
            arguments = stage.block(table, i), *stage.resolve([reader], i), *shared, division.shards
            scored = stage.add(_scores_by_shard, *arguments, nbytes=reading_bytes(table))
            refs += [stage.add(_counts, scored, weight=0)]
            refs += [stage.add(operator.getitem, scored, shard, weight=0) for shard in range(lists)]
        kept, pieces = stage.keep(refs), {shard: list[_Piece]() for shard in range(lists)}
        for block, by_shard in enumerate(run.fetch(kept[:: 1 + lists])):
            for shard, counts in enumerate(by_shard):
                pieces[shard].append(_Piece(block, kept[block * (1 + lists) + 1 + shard], counts))
        return pieces

    def _pool(self, run: Run, pieces: Sequence[_Piece]) -> tuple[dict[int, Ref], Ref]:
        """The `PooledThresholds` of each span, and those after the last."""
        stage, pooled, found = run.stage(), self.tracker.pooled(), {}
        for (span,), _, parts in _add_runs_of_spans(stage, pieces, 1):
            advanced = stage.add(_advance_pooled, pooled, *parts)
            pooled, found[span] = (stage.add(operator.getitem, advanced, i, weight=0) for i in range(2))
        *kept, last = stage.keep([*found.values(), stage.add(PooledScores.forecast, pooled)])
        return dict(zip(found, kept, strict=True)), last

    def _add_shard(
        self, stage: Stage, pieces: Sequence[_Piece], pooled: Mapping[int, Ref], rows: int, found: list[tuple[int, Ref]]
    ) -> Ref:
        """The tasks that give a shard's last tracker. ``found`` gains blocks, each with some of its thresholds."""
        tracker = self.tracker
        for spans, blocks, parts in _add_runs_of_spans(stage, pieces, rows):
            borrowed = Task(None, _joined, *(pooled[span] for span in spans)) if pooled else None
            advanced = stage.add(_advance, tracker, borrowed, *parts)
            tracker, *own = (stage.add(operator.getitem, advanced, i, weight=0) for i in range(len(blocks) + 1))
            found += zip(blocks, own, strict=True)
        return tracker


def _add_runs_of_spans(
    stage: Stage, pieces: Sequence[_Piece], least_rows: int
) -> Iterator[tuple[list[int], list[int], list[Ref]]]:
    """Consecutive spans that have ``least_rows``, or are the last; the blocks with rows in them; and those rows."""
    pieces_in, spans, rows = defaultdict(list), list[int](), 0
    for number, piece in enumerate(pieces):
        for span in piece.counts:
            pieces_in[span].append(number)
    last = max(pieces_in, default=0)
    for span in sorted(pieces_in):
        spans, rows = [*spans, span], rows + sum(pieces[number].counts[span] for number in pieces_in[span])
        if rows >= least_rows or span == last:
            own = [pieces[number] for number in sorted({number for each in spans for number in pieces_in[each]})]
            yield spans, [piece.block for piece in own], [stage.add(_within, p.held, spans, weight=0) for p in own]
            spans, rows = [], 0


def _scores_by_shard(
    block: Block,
    reader: PredictionReader,
    scorer: Scorer,
    steps: Bins | None,
    levels: pd.Index | None,
    edges: np.ndarray,
    shards: int,
) -> list[_BySpan]:
    """The block's held-out rows, with series numbered within their shard. ``edges`` are the steps where spans begin.

    Without ``steps``, each row is one. After several shards come all rows again, without positions or series.
    """
    found: list[_BySpan] = [{} for _ in range(shards + (shards > 1))]
    if not (batches := [(batch.rows, scorer.scores(batch)) for batch in reader.held_out(block)]):
        return found
    rows, scores = (np.concatenate(parts, axis=-1) for parts in zip(*batches, strict=True))
    times = block.positions[rows] if steps is None else steps.of(block)[rows].astype(np.int32)
    series, shard_of = np.divmod(stratum_codes(block, levels)[rows].astype(np.int32), shards)
    scored = times, scores, rows.astype(np.min_scalar_type(len(block))), series
    for span, own in grouped(np.searchsorted(edges, times, "right")):
        for shard, some in grouped(shard_of[own].astype(np.min_scalar_type(shards))):
            found[shard][span] = ScoredRows(*(values.take(own[some], axis=-1) for values in scored))
        if shards > 1:
            found[shards][span] = ScoredRows(times[own], scores.take(own, axis=1), *np.empty((2, 0)))
    return found


def _counts(by_shard: list[_BySpan]) -> list[dict[int, int]]:
    return [{span: len(own.steps) for span, own in by_span.items()} for by_span in by_shard]


def _within(by_span: _BySpan, spans: Sequence[int]) -> ScoredRows:
    return _joined(*(by_span[span] for span in spans if span in by_span))


def _joined(*parts: _Arrays) -> _Arrays:
    return type(parts[0])(*(np.concatenate(same, axis=-1) for same in zip(*parts, strict=True)))


def _advance_pooled(pooled: PooledScores, *parts: ScoredRows) -> tuple[PooledScores, PooledThresholds]:
    return pooled.advance(*_joined(*parts)[:2])


def _advance(tracker: QuantileTracker, pooled: PooledThresholds | None, *parts: ScoredRows) -> list[object]:
    """The tracker after some spans of time, and then each part's rows with their thresholds."""
    joined = _joined(*parts)
    tracker, thresholds = tracker.advance(joined.series, joined.steps, joined.scores, pooled)
    by_part = np.split(thresholds, np.cumsum([len(part.rows) for part in parts])[:-1], axis=1)
    return [tracker, *((part.rows, own.copy()) for part, own in zip(parts, by_part, strict=True))]


def _listed(*values: object) -> list[object]:
    return list(values)
