"""Exact sums by group over a table, in bounded memory, wherever a group's rows lie.

A block finishes the groups that it holds whole. Its partial sums of the others are cut into buckets of groups, and
each bucket is added up by its own tasks. The rows themselves never move.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from dask.task_spec import Task

from daskconform.data.bins import KEYS, Bins, SizeLookup
from daskconform.data.block import Block
from daskconform.data.table import MemoryTable, Table
from daskconform.errors import InputError
from daskconform.runtime.costs import Cost, Requirement, reading_bytes
from daskconform.runtime.executor import Ref
from daskconform.runtime.reduction import Reduction, add_block, add_up, reduce_all
from daskconform.runtime.resources import Resources
from daskconform.runtime.run import Run
from daskconform.stats.clustered import add_by_group

MAX_DISTINCT = 50_000_000
"""Of groups, or of distinct times."""

_GROUPS_AT_ONCE = 4096
_LARGEST_BUCKET = 2**24  # bytes
_FAN_IN = 8
_BYTES_TO_FIND_A_GROUP = 64  # for each row
_NEGLIGIBLE_BYTES = 2**20


@dataclass
class GroupReduction:
    """``combine`` of ``summarise(labels, sums, *summarise_arguments)`` over all groups, a few thousand at a time.

    ``function(block, *arguments)`` yields positions within the block, each set with its values (columns x rows).
    ``labels`` are some of `Bins.labels`, and ``sums`` (columns x groups) are over all the rows yielded for each.
    """

    function: Callable[..., Iterable[tuple[np.ndarray, np.ndarray]]]
    arguments: Sequence[Any]
    columns: int
    summarise: Callable[..., Any]
    summarise_arguments: Sequence[Any] = ()
    combine: Callable[..., Any] = add_up


@dataclass
class PartialSums:
    """Sums by key over some rows."""

    keys: np.ndarray  # (groups,), all different
    sums: np.ndarray  # (groups, columns)

    @classmethod
    def counting(cls, keys: np.ndarray) -> "PartialSums":
        """How often each key occurs, in order."""
        distinct, counts = np.unique(keys, return_counts=True)
        return cls(distinct, counts[:, None].astype(np.float64))

    def divided(self, bucket_of: np.ndarray, buckets: int) -> list["PartialSums"]:
        return [self.take(bucket_of == bucket) for bucket in range(buckets)]

    def __sizeof__(self) -> int:
        return self.keys.nbytes + self.sums.nbytes

    def take(self, which: np.ndarray) -> "PartialSums":
        """The keys at these positions, or under this mask."""
        which = np.flatnonzero(which) if which.dtype == bool else which
        return PartialSums(self.keys[which], self.sums.take(which, axis=0))


def _merge(*parts: PartialSums) -> PartialSums:
    keys, places = np.unique(np.concatenate([part.keys for part in parts]), return_inverse=True)
    sums, seen = np.zeros((len(keys), parts[0].sums.shape[1])), np.zeros(len(keys), dtype=bool)
    for part, own in zip(parts, np.split(places, np.cumsum([len(part.keys) for part in parts])), strict=False):
        add_by_group(sums, seen, own, part.sums.T)
    return PartialSums(keys, sums)


def _count_buckets(nbytes: float, resources: Resources) -> int:
    return max(1, math.ceil(nbytes / min(_LARGEST_BUCKET, resources.task_memory / 48)))


def exchange(
    run: Run,
    table: Table,
    function: Callable[..., list[Any]],
    arguments: Sequence[Any],
    buckets: int,
    nbytes: float,
    combine: Callable[..., Any],
    width: int = 1,
) -> list[Ref]:
    """One pass. ``function`` gives a block's `PartialSums` for each bucket, and then one more value.

    The first are merged bucket by bucket, and the last are combined. Since all the partial sums would take ``nbytes``,
    the blocks come in as many waves as keep them to a share of the workers' memory.
    """
    waves = 1 if buckets == 1 else math.ceil(8 * nbytes / run.resources.total_memory)
    size = max(math.ceil(table.blocks / waves), run.resources.threads)
    totals: list[Ref] = []
    for first in range(0, table.blocks, size):
        stage, blocks = run.stage(), range(first, min(first + size, table.blocks))
        cut = [part for i in blocks for part in add_block(stage, table, i, function, arguments, width)]
        merged = []
        for slot, merge in enumerate([*[_merge] * buckets, combine]):
            parts = [stage.add(operator.getitem, own, slot, weight=0) for own in cut]
            merged.append(stage.reduce(merge, [*totals[slot : slot + 1], *parts], _FAN_IN))
        totals = stage.keep(merged)
    return totals


def bins_in_memory(table: MemoryTable, column: str) -> Bins:
    """A bin for each group, or each distinct time."""
    keys = KEYS[column](table.whole)
    edges, sizes = np.unique(keys, return_counts=True)
    _check_count(len(edges), column)
    changes = int(np.count_nonzero(keys[1:] != keys[:-1]))
    return Bins(column, edges, sizes, min(changes + table.blocks, len(edges) * table.blocks))


def find_bins(run: Run, table: Table, column: str) -> Bins:
    """As `bins_in_memory`, by a pass over any table."""
    nbytes = 16 * table.counts[column].distinct
    buckets = _count_buckets(min(nbytes, 4 * MAX_DISTINCT), run.resources)
    *counts, pieces = exchange(run, table, _count_keys, [column, buckets], buckets, nbytes, add_up)
    stage = run.stage()
    _check_count(sum(stage.gather([stage.add(_count_of, own, weight=0) for own in counts])), column)
    found = run.fetch(counts)
    keys, sizes = np.concatenate([own.keys for own in found]), np.concatenate([own.sums[:, 0] for own in found])
    del found
    order = slice(None) if column == "groups" else np.argsort(keys)
    return Bins(column, keys[order], sizes[order], run.fetch([pieces])[0])


def _count_keys(block: Block, column: str, buckets: int) -> list[Any]:
    """Groups' hashes are spread evenly, so their buckets are ranges, in order."""
    counts = PartialSums.counting(KEYS[column](block))
    hashes = counts.keys if column == "groups" else pd.util.hash_array(counts.keys)
    return [*counts.divided((hashes >> 32) * buckets >> 32, buckets), len(counts.keys)]


def _count_of(counts: PartialSums) -> int:
    return len(counts.keys)


def _check_count(count: int, column: str) -> None:
    if count > MAX_DISTINCT:
        advice = "Round the times" if column == "time" else "Join groups into larger ones"
        raise InputError(f"{column} has {count:,} different values, and the limit is {MAX_DISTINCT:,}. {advice}.")


def _size_lookup(groups: Bins, resources: Resources) -> SizeLookup:
    return groups.compact_sizes if resources.cluster else SizeLookup(groups)


def share_sizes(run: Run, groups: Bins | None) -> Ref:
    """The task argument that becomes the groups' `SizeLookup`, or None."""
    return None if groups is None else run.share_once(groups.name, lambda: _size_lookup(groups, run.resources))


def _sizes_bytes(groups: Bins, resources: Resources) -> int:
    """What `share_sizes` takes on a worker, which keeps the message as well. Local tasks use the caller's bins."""
    return 2 * groups.compact_sizes.__sizeof__() if resources.cluster else 0


def with_sizes(cost: Cost, table: Table, groups: Bins | None, resources: Resources) -> Cost:
    """The cost of a pass whose tasks are also given `share_sizes`."""
    if groups is None or (held := _sizes_bytes(groups, resources)) < _NEGLIGIBLE_BYTES:
        return cost
    what = f"Each worker holds the sizes of {len(groups):,} groups while it reads a partition"
    need = Requirement(held + reading_bytes(table), what, "Use larger workers, smaller partitions or fewer groups.")
    return cost + Cost(task_bytes=cost.task_bytes + held, requires=need)


@dataclass
class _Layout:
    """How sums of ``columns`` values for each group are kept within memory."""

    passes: int  # each for one range of the groups
    buckets: int  # in each pass
    exchanged: float  # bytes, in each pass
    task_bytes: int  # beside those of reading a block

    @classmethod
    def of(cls, table: Table, groups: Bins, columns: int, resources: Resources) -> "_Layout":
        each = 8 * (columns + 1)
        pieces = min(groups.pieces, len(groups) * table.blocks)
        cut = min(len(groups), pieces - len(groups))  # a group that is cut has at least two pieces
        in_a_block = each * min(len(groups), table.block_rows)
        # Each wave of blocks makes new totals while the old ones are still held, and they may gather on a few workers.
        held = resources.workers * _sizes_bytes(groups, resources) + resources.threads * reading_bytes(table)
        room = max(resources.total_memory - held, resources.total_memory / 4)
        passes = min(math.ceil(max(5 * each * cut / room, 4 * in_a_block / resources.task_memory)), len(groups))
        exchanged, buckets = (
            each * (pieces - len(groups) + cut) / passes,
            _count_buckets(each * cut / passes, resources),
        )
        summing = 3 * in_a_block / passes + _BYTES_TO_FIND_A_GROUP * table.block_rows
        merging = 4 * min(exchanged, _FAN_IN * each * cut / passes) / buckets
        return cls(passes, buckets, exchanged, int(max(summing, merging)))


def group_sums_cost(table: Table, groups: Bins | None, columns: int, resources: Resources) -> Cost:
    """Of `reduce_groups`."""
    if groups is None:
        return Cost.of_passes(table)
    layout = _Layout.of(table, groups, columns, resources)
    reading = Cost.of_passes(table, layout.passes)
    in_threads = _suits_threads(table, groups, columns, resources)
    sums = 24 * len(groups) * (columns + 1) if in_threads else layout.task_bytes
    return with_sizes(reading + Cost(task_bytes=reading.task_bytes + sums), table, groups, resources)


def reduce_groups(run: Run, table: Table, groups: Bins | None, job: GroupReduction) -> Any:
    """The job's result, or None if it yields no row. Without ``groups``, each row is one, labelled by its position."""
    return run.fetch([keep_group_reduction(run, table, groups, job)])[0]


def keep_group_reduction(run: Run, table: Table, groups: Bins | None, job: GroupReduction) -> Ref:
    """`reduce_groups`, with the result left on the workers."""
    summary = _Summariser(job.summarise, job.combine)
    arguments = [summary, len(job.summarise_arguments), job.function, *job.summarise_arguments, *job.arguments]
    if groups is None:
        return reduce_all(run, table, [Reduction(_summarise_rows, arguments, summary.combined, width=job.columns)])[0]
    if _suits_threads(table, groups, job.columns, run.resources):
        return _reduce_in_threads(run, table, groups, job, summary)
    layout, sizes = _Layout.of(table, groups, job.columns, run.resources), share_sizes(run, groups)
    total: list[Ref] = []
    for labels in np.array_split(groups.labels, layout.passes):
        firsts = labels[np.arange(layout.buckets) * len(labels) // layout.buckets]
        own = [sizes, firsts, labels[-1], job.columns, *arguments]
        *buckets, whole = exchange(
            run, table, _sum_block, own, layout.buckets, layout.exchanged, summary.combined, job.columns
        )
        stage = run.stage()
        finished = [stage.add(summary.of_sums, sums, *job.summarise_arguments) for sums in buckets]
        total = stage.keep([stage.reduce(summary.combined, [*total, whole, *finished])])
        del buckets, stage  # either would keep these sums on the workers through the next pass
    return total[0]


@dataclass
class _Summariser:
    """A job's ``summarise`` and ``combine``, with None for the summary of no groups."""

    summarise: Callable[..., Any]
    combine: Callable[..., Any]

    def combined(self, *parts: Any) -> Any:
        present = [part for part in parts if part is not None]
        return self.combine(*present) if len(present) > 1 else next(iter(present), None)

    def of(self, batches: Iterable[tuple[np.ndarray, np.ndarray]], *arguments: Any) -> Any:
        total = None
        for labels, sums in batches:
            total = self.combined(total, self.summarise(labels, sums, *arguments))
        return total

    def of_sums(self, found: PartialSums, *arguments: Any) -> Any:
        parts = (slice(first, first + _GROUPS_AT_ONCE) for first in range(0, len(found.keys), _GROUPS_AT_ONCE))
        return self.of(((found.keys[own], np.ascontiguousarray(found.sums[own].T)) for own in parts), *arguments)


def _suits_threads(table: Table, groups: Bins, columns: int, resources: Resources) -> bool:
    """Whether each local thread can keep sums of all groups, and these are fewer than the blocks' partial sums."""
    small = 32 * len(groups) * columns <= resources.task_memory
    local = not (table.lazy or resources.cluster) and table.blocks > resources.threads
    return local and small and resources.threads * len(groups) <= 2 * groups.pieces


def _reduce_in_threads(run: Run, table: Table, groups: Bins, job: GroupReduction, summary: _Summariser) -> Ref:
    stage, threads, shares = run.stage(), run.resources.threads, []
    for blocks in np.array_split(np.arange(table.blocks), threads):
        calls = [
            Task(None, partial, job.function, stage.block(table, i), *stage.resolve(job.arguments, i))
            for i in blocks.tolist()
        ]
        shares.append(stage.add(_sum_blocks, groups, job.columns, *calls, weight=len(calls)))
    ranges = pairwise((np.arange(threads + 1) * len(groups) // threads).tolist())
    sums = [stage.add(_add_shares, groups, slice(*own), *shares, weight=0) for own in ranges]
    finished = [stage.add(summary.of_sums, own, *job.summarise_arguments) for own in sums]
    return stage.keep([stage.reduce(summary.combined, finished)])[0]


def _sum_blocks(groups: Bins, columns: int, *calls: "partial[Any]") -> tuple[np.ndarray, np.ndarray]:
    """Every group's sums, and whether it has any rows here. Each call is a job's function, bound to a block."""
    sums, seen = np.zeros((len(groups), columns)), np.zeros(len(groups), dtype=bool)
    for call in calls:
        numbers = groups.of(call.args[0])
        for rows, values in call():
            add_by_group(sums, seen, numbers[rows], np.ascontiguousarray(values, dtype=np.float64))
    return sums, seen


def _add_shares(groups: Bins, own: slice, *shares: tuple[np.ndarray, np.ndarray]) -> PartialSums:
    sums, seen = (add_up(*(array[own] for array in same)) for same in zip(*shares, strict=True))
    found = PartialSums(groups.labels[own], sums)
    return found if seen.all() else found.take(seen)


def _summarise_rows(block: Block, summary: _Summariser, own: int, function: Any, *arguments: Any) -> Any:
    """The first ``own`` of the arguments are the summary's, and the others the function's."""
    batches = ((block.start + rows, values) for rows, values in function(block, *arguments[own:]))
    return summary.of(batches, *arguments[:own])


def _sum_block(
    block: Block,
    groups: SizeLookup,
    firsts: np.ndarray,
    last: np.integer,
    columns: int,
    summary: _Summariser,
    own: int,
    function: Any,
    *arguments: Any,
) -> list[Any]:
    """For a range of groups: the sums of those that the block cuts, by bucket, and a summary of the rest.

    ``firsts`` are the labels at which the buckets begin, and ``last`` is the one at which the range ends.
    """
    of_rows, places = groups.labels_of(block), np.full(len(block), -1)
    wanted = (firsts[0] <= of_rows) & (of_rows <= last)
    labels, places[wanted], counts = np.unique(of_rows[wanted], return_inverse=True, return_counts=True)
    found, seen = PartialSums(labels, np.zeros((len(labels), columns))), np.zeros(len(labels), dtype=bool)
    for rows, values in function(block, *arguments[own:]):
        add_by_group(found.sums, seen, places[rows], np.ascontiguousarray(values, dtype=np.float64))
    is_whole = counts == groups.sizes(labels)
    cut = np.flatnonzero(seen & ~is_whole)
    by_bucket = np.split(cut, np.searchsorted(labels[cut], firsts[1:]))
    return [*map(found.take, by_bucket), summary.of_sums(found.take(seen & is_whole), *arguments[:own])]
