"""An external shuffle. One pass sorts each fold's training rows into buckets of consecutive batches, on disk.

A bucket is read back whole if it fits in memory. There are never more than ``MOST_BUCKETS``, or the pieces
(blocks x buckets) would grow with the square of the rows; a larger bucket is split into loads by its reader.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task

from daskconform.data.block import Block, Features, stack_rows, take_rows
from daskconform.data.table import Table
from daskconform.fitting.engines.incremental.scratch import Scratch, ScratchFile, read_pieces, write_pieces
from daskconform.fitting.engines.incremental.summary import TrainingSummary
from daskconform.fitting.results import FitResults
from daskconform.fitting.spec import FitSpec
from daskconform.learners.streamed import Batching
from daskconform.runtime.reduction import add_up
from daskconform.runtime.resources import Resources
from daskconform.stats.grouping import grouped

MOST_BUCKETS = 256
LARGEST_LOAD = 64 * 2**20

Summarise = Callable[[Features, np.ndarray, np.ndarray | None, np.ndarray], TrainingSummary]


def load_bytes(resources: Resources) -> int:
    """How much a task takes into memory at a time. It has a few copies of that at its peak."""
    return min(resources.task_memory // 8, LARGEST_LOAD)


class BatchedRows(NamedTuple):
    """Rows in the order of their positions, each with the number of its batch."""

    X: Features
    y: np.ndarray
    weights: np.ndarray | None
    numbers: np.ndarray

    @classmethod
    def join(cls, pieces: Sequence["BatchedRows"]) -> "BatchedRows":
        X, y, weights, numbers = zip(*pieces, strict=True)
        return cls(
            stack_rows(X),
            np.concatenate(y),
            None if weights[0] is None else np.concatenate(weights),
            np.concatenate(numbers),
        )

    def take(self, rows: np.ndarray) -> "BatchedRows":
        weights = None if self.weights is None else self.weights[rows]
        return BatchedRows(take_rows(self.X, rows), self.y[rows], weights, self.numbers[rows])


@dataclass(frozen=True)
class BucketLayout:
    """How one fold's ``rows`` lie on disk: ``batches`` make a load, which fits in memory, and ``loads`` a bucket."""

    batching: Batching
    rows: int
    batches: int
    loads: int

    @classmethod
    def of(cls, batching: Batching, rows: int, row_bytes: float, resources: Resources) -> "BucketLayout":
        count = batching.count(rows)
        batches = min(count, max(1, int(load_bytes(resources) / (batching.size * row_bytes))))
        return cls(batching, rows, batches, math.ceil(count / batches / MOST_BUCKETS))

    @property
    def buckets(self) -> int:
        return math.ceil(self.batching.count(self.rows) / (self.batches * self.loads))


@dataclass
class ShuffledFold:
    """One fold's shuffled rows, as a task reads them."""

    scratch: Scratch
    layout: BucketLayout
    files: Sequence[ScratchFile]
    first_row: tuple[Features, np.ndarray]

    def batches(self, bucket: int) -> Iterator[tuple[int, BatchedRows]]:
        for pieces in self._loads(bucket):
            if pieces:
                load = BatchedRows.join(pieces)
                pieces.clear()
                for number, rows in grouped(load.numbers):
                    yield number, load.take(rows)
                del load

    def _loads(self, bucket: int) -> Iterator[list[BatchedRows]]:
        loads = self.layout.loads
        if loads == 1:
            yield self.scratch.read(self.files, bucket)
            return
        with tempfile.TemporaryDirectory(dir=self.scratch.here(), ignore_cleanup_errors=True) as folder:
            paths, step = [], max(1, len(self.files) // loads)
            for first in range(0, len(self.files), step):
                if pieces := self.scratch.read(self.files[first : first + step], bucket):
                    paths.append(Path(folder) / str(first))
                    self._split_bucket(BatchedRows.join(pieces), paths[-1])
            for load in range(loads):
                yield read_pieces(paths, load)

    def _split_bucket(self, piece: BatchedRows, path: Path) -> None:
        places = grouped(piece.numbers // self.layout.batches % self.layout.loads)
        write_pieces(path, self.layout.loads, ((load, piece.take(rows)) for load, rows in places))


def _count_training_rows(spec: FitSpec, folds: Sequence[int], *blocks: Block) -> list[int]:
    return [sum(len(spec.split.train_rows(block, fold)) for block in blocks) for fold in folds]


def _write_buckets(
    spec: FitSpec, scratch: Scratch, summarise: Summarise, places: dict[int, tuple[BucketLayout, int]], *blocks: Block
) -> dict[int, tuple[ScratchFile, TrainingSummary]]:
    """``places`` has each fold's layout, and how many of its training rows come before these blocks."""
    block, written = Block.join(blocks), {}
    weights = spec.weights(block)
    for fold, (layout, before) in places.items():
        rows, y = spec.split.train_rows(block, fold), spec.y_for(block, fold)
        if len(rows):
            drawn = layout.batching.numbers(layout.rows, before, before + len(rows))
            batched = BatchedRows(block.X, y, weights, np.zeros(len(block), drawn.dtype))
            batched.numbers[rows] = drawn
            buckets = grouped(drawn // (layout.batches * layout.loads))
            pieces = ((bucket, batched.take(rows[own])) for bucket, own in buckets)
            written[fold] = scratch.write(layout.buckets, pieces), summarise(block.X, y, weights, rows)
    return written


def block_runs(table: Table, resources: Resources) -> list[range]:
    """The blocks that each task shuffles: small ones go together, so that their pieces are not tiny."""
    edges, most = [0], load_bytes(resources) / table.row_bytes
    for block in range(1, table.blocks):
        if table.bounds[block + 1] - table.bounds[edges[-1]] > most:
            edges.append(block)
    return [range(*ends) for ends in pairwise([*edges, table.blocks])]


class Shuffle:
    """The client's record of some folds' shuffled rows, which it writes at once, and again where files are lost."""

    def __init__(
        self, fitted: FitResults, scratch: Scratch, batchings: Mapping[int, Batching], summarise: Summarise
    ) -> None:
        self._fitted, self._scratch, self._summarise = fitted, scratch, summarise
        run, table, sizes, folds = fitted.run, fitted.table, fitted.spec.split.train_sizes, list(batchings)
        self.layouts = {f: BucketLayout.of(batchings[f], int(sizes[f]), table.row_bytes, run.resources) for f in folds}
        self._block_runs = block_runs(table, run.resources)
        counts = self._count(folds)
        self._before = np.cumsum(counts, axis=0) - counts
        self._files: dict[int, dict[int, ScratchFile]] = {}
        written = self._write(range(len(self._block_runs)))
        self.summaries: dict[int, TrainingSummary] = {
            fold: add_up(*(own[fold][1] for own in written if fold in own)) for fold in folds
        }

    def _count(self, folds: Sequence[int]) -> list[list[int]]:
        """Each fold's training rows in each run of blocks. Only a split by groups or time needs the rows for this."""
        stage, table, tasks = self._fitted.run.stage(), self._fitted.table, []
        for own in self._block_runs:
            if self._fitted.spec.split.bins is None:
                blocks = [Task(None, Block.without_data, *table.bounds[[own.start, own.stop]].tolist())]
            else:
                blocks = [stage.block(table, block) for block in own]
            tasks.append(stage.add(_count_training_rows, self._fitted.shared_spec, folds, *blocks))
        return stage.gather(tasks)

    def _write(self, chosen: Sequence[int]) -> list[dict[int, tuple[ScratchFile, TrainingSummary]]]:
        stage, tasks = self._fitted.run.stage(), []
        common = self._fitted.shared_spec, self._scratch, self._summarise
        for index in chosen:
            before = self._before[index].tolist()
            places = {fold: (self.layouts[fold], rows) for fold, rows in zip(self.layouts, before, strict=True)}
            blocks = [stage.block(self._fitted.table, block) for block in self._block_runs[index]]
            tasks.append(stage.add(_write_buckets, *common, places, *blocks))
        written = stage.gather(tasks)
        for index, own in zip(chosen, written, strict=True):
            self._files[index] = {fold: file for fold, (file, _) in own.items()}
        return written

    def restore(self, unreadable: set[str]) -> None:
        """Write again what was on these workers, or on any that has left."""
        client, lost = self._fitted.run.client, self._kept_on(unreadable)
        while client is not None:
            threads = client.nthreads()
            lost |= self._kept_on({file.home for own in self._files.values() for file in own.values()} - set(threads))
            if not lost:
                return
            # Many tasks at once would make an adaptive cluster add workers, and then drop them with their files.
            chosen = sorted(lost)[: max(1, sum(threads.values()))]
            self._write(chosen)
            lost -= set(chosen)

    def _kept_on(self, workers: set[Any]) -> set[int]:
        return {index for index, own in self._files.items() if any(file.home in workers for file in own.values())}

    def of_fold(self, fold: int) -> ShuffledFold:
        files = [own[fold] for own in self._files.values() if fold in own]
        return ShuffledFold(self._scratch, self.layouts[fold], files, self.summaries[fold].first_row)
