"""One pass over a table: a function of each block, and a reduction of what it returns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import Any

import numpy as np
from dask.task_spec import Task

from daskconform.data.block import Block
from daskconform.data.table import MemoryTable, Table
from daskconform.runtime.context import stop_if_cancelled
from daskconform.runtime.costs import reading_bytes
from daskconform.runtime.executor import Ref
from daskconform.runtime.run import Run
from daskconform.runtime.stage import Stage, deferred
from daskconform.store.checkpoints import Checkpoints

_WORTH_A_TASK = 2**19  # values computed
_WORTH_SENDING = 2**23  # values computed, for rows that must first travel from the worker that read them
_SAVES = 16  # in one pass
_COMBINE_BYTES = 64 * 2**20


@dataclass
class Saving:
    """Keeps a reduction's partial results in the store, by range of rows, as dicts of arrays."""

    checkpoints: Checkpoints | None
    pack: Callable[[Any], dict[str, np.ndarray]] = dict
    unpack: Callable[[dict[str, np.ndarray]], Any] = dict


@dataclass
class Reduction:
    """``combine(*[function(block, *arguments) for each block])``, with the blocks in order.

    ``function`` may be given any run of a block's rows, and ``combine`` is applied as a tree.
    """

    function: Callable[..., Any]
    arguments: Sequence[Any]
    combine: Callable[..., Any]
    finish: Sequence[Any] = ()  # a function to apply to the total on a worker, and its further arguments
    width: int = 1  # values computed for a row: tells whether a block is worth dividing among threads
    result_bytes: int = 0
    saving: Saving = field(default_factory=lambda: Saving(None))


def add_up(*parts: Any) -> Any:
    """A ``combine`` for anything with ``+``."""
    return sum(parts[1:], parts[0])


def reduce_table(run: Run, table: Table, job: Reduction) -> Any:
    return run.fetch(reduce_all(run, table, [job]))[0]


def reduce_all(run: Run, table: Table, jobs: Sequence[Reduction]) -> list[Ref]:
    """The jobs' results, kept on the workers. Jobs share a stage unless that would pile up lazy blocks."""
    results, passes = [], [[job] for job in jobs] if table.lazy and table.blocks > 1 else [jobs]
    for number, together in enumerate(passes, 1):
        stage = run.stage()
        stage.detail = f" (pass {number} of {len(passes)})" if len(passes) > 1 else ""
        results += stage.keep([_add_reduction(stage, table, job, len(together)) for job in together])
    return results


def _add_reduction(stage: Stage, table: Table, job: Reduction, jobs: int) -> Ref:
    fan_in, checkpoints = _fan_in(stage, job.result_bytes), job.saving.checkpoints
    saved = {(own.start, own.stop): own for own in checkpoints.finished_rows().values()} if checkpoints else {}
    totals, length = [], math.ceil(table.blocks / _SAVES) if checkpoints else table.blocks
    for first, last in pairwise([*range(0, table.blocks, length), table.blocks]):
        rows = int(table.bounds[first]), int(table.bounds[last])
        if rows in saved:
            arrays = Task(None, Checkpoints.load, checkpoints, saved[rows])
            totals.append(stage.add(job.saving.unpack, arrays, weight=last - first))
            continue
        parts = _add_blocks(stage, table, range(first, last), job, jobs)
        total = stage.reduce(job.combine, parts, fan_in)
        totals.append(stage.add(_save, total, job.saving, *rows, weight=0) if checkpoints else total)
    total = stage.reduce(job.combine, totals, fan_in)
    return stage.add(job.finish[0], total, *job.finish[1:], weight=0) if job.finish else total


def _fan_in(stage: Stage, result_bytes: int) -> int:
    """How many results one task merges. A merge in mid-pass costs its worker a turn, which shows on a large cluster."""
    if not result_bytes:  # unknown
        return 16
    most = min(max(16, 4 * stage.executor.current_resources().workers), 128)
    return min(most, max(2, _COMBINE_BYTES // result_bytes))


def _add_blocks(stage: Stage, table: Table, blocks: range, job: Reduction, jobs: int) -> list[Ref]:
    """The tasks for these blocks. Where partitions are very many, each task reads several in turn."""
    length = stage.fused_length(table.blocks) if table.lazy else 1
    # Partitions that tasks of their own compute would all be held until the fused task starts.
    if length == 1 or any(key in table.graph for key in stage.block(table, blocks[0]).dependencies):
        return [
            part for i in blocks for part in add_block(stage, table, i, job.function, job.arguments, job.width, jobs)
        ]
    calls = [
        deferred(Task(None, job.function, stage.block(table, i), *stage.resolve(job.arguments, i))) for i in blocks
    ]
    nbytes = reading_bytes(table) + 2 * job.result_bytes
    groups = [calls[first : first + length] for first in range(0, len(calls), length)]
    return [stage.add(_combine_in_turn, job.combine, *group, weight=len(group), nbytes=nbytes) for group in groups]


def _combine_in_turn(combine: Callable[..., Any], first: Callable[[], Any], *others: Callable[[], Any]) -> Any:
    total = first()
    for call in others:
        stop_if_cancelled()
        total = combine(total, call())
    return total


def add_block(
    stage: Stage,
    table: Table,
    index: int,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    width: int = 1,
    jobs: int = 1,
    *,
    costly: bool = False,
) -> list[Ref]:
    """A task for one block or, where the table has too few blocks for the threads, for each run of its rows.

    ``width`` is the number of values computed for a row, and ``jobs`` that of the passes in this stage. Work is
    ``costly``, whatever its width, if it calls a user's model; an argument can say so by an attribute of that name.
    """
    runs = divide_block(stage, table, index, arguments, width, jobs, costly=costly)
    return add_runs(stage, table, index, function, arguments, runs)


def divide_block(
    stage: Stage, table: Table, index: int, arguments: Sequence[Any], width: int, jobs: int = 1, *, costly: bool = False
) -> int:
    """Into how many runs of rows `add_block` cuts a block."""
    threads, tasks = stage.executor.current_resources().threads, table.blocks * jobs
    rows = int(table.bounds[index + 1] - table.bounds[index])
    if table.lazy and tasks >= threads:
        return 1
    if costly or any(getattr(argument, "costly", False) for argument in arguments):
        # The fewest that keep nearly all threads busy to the end.
        runs = next(n for n in count(1) if n * tasks >= 0.97 * threads * math.ceil(n * tasks / threads))
        return max(1, min(runs, rows // (32 if stage.executor.client else 256)))
    values = rows * (width - table.schema.width) // _WORTH_SENDING if table.lazy else rows * width // _WORTH_A_TASK
    return max(1, min(math.ceil(threads / tasks), values, rows // 256))


def run_edges(table: Table, index: int, runs: int) -> list[int]:
    """Where each of a block's even runs of rows starts within it, and where the last ends."""
    return np.linspace(0, table.bounds[index + 1] - table.bounds[index], runs + 1).astype(int).tolist()


def add_runs(
    stage: Stage, table: Table, index: int, function: Callable[..., Any], arguments: Sequence[Any], runs: int
) -> list[Ref]:
    """The tasks ``function(rows, *arguments)`` for a block cut into this many runs of rows."""
    block, arguments = stage.block(table, index), stage.resolve(arguments, index)
    if runs == 1:
        return [stage.add(function, block, *arguments, nbytes=reading_bytes(table))]
    cuts = [slice(*span) for span in pairwise(run_edges(table, index, runs))]
    if not table.lazy:
        return [stage.add(function, Task(None, Block.take, block, cut), *arguments) for cut in cuts]
    # The partition is read once and cut where it was read, so that only its own rows travel to each task.
    read, idle = _add_read(stage, table, index), table.blocks < stage.executor.current_resources().threads
    return [stage.add(function, stage.add(Block.take, read, cut, weight=0), *arguments, movable=idle) for cut in cuts]


def _add_read(stage: Stage, table: Table, index: int) -> Ref:
    if (name := (table.name, "read", index)) not in stage.memo:
        stage.memo[name] = stage.add(join_blocks, stage.block(table, index), nbytes=reading_bytes(table))
    return stage.memo[name]


def _save(total: Any, saving: Saving, start: int, stop: int) -> Any:
    assert saving.checkpoints is not None
    saving.checkpoints.save(saving.pack(total), start, stop)
    return total


def collect(
    run: Run, table: Table, function: Callable[..., Any], arguments: Sequence[Any], finish: Sequence[Any]
) -> Ref:
    """Join the tuples of arrays that ``function(block, *arguments)`` yields along their last axes, in one place.

    ``finish`` is given the joined arrays first. The caller has checked that they fit.
    """
    job = Reduction(_listed, [function, *arguments], add_up, [_joined, *finish])
    return reduce_all(run, table, [job])[0]


def _listed(block: Block, function: Callable[..., Any], *arguments: Any) -> list[tuple[np.ndarray, ...]]:
    return list(function(block, *arguments))


def _joined(parts: list[tuple[np.ndarray, ...]], finish: Callable[..., Any], *arguments: Any) -> Any:
    return finish(*(np.concatenate(same, axis=-1) for same in zip(*parts, strict=True)), *arguments)


def whole_table(run: Run, table: Table) -> Ref:
    """All rows as one block, kept. The caller has checked that they fit."""
    if isinstance(table, MemoryTable) and (run.client is None or table.blocks <= 1):
        return run.share_once((table.name, 0), lambda: table.whole)
    stage = run.stage()
    blocks = [_add_read(stage, table, i) if table.lazy else stage.block(table, i) for i in range(table.blocks)]
    return stage.keep([stage.add(join_blocks, *blocks, weight=0 if table.lazy else 1)])[0]


def join_blocks(*blocks: Block) -> Block:
    """`Block.join` for a task, whose refs must be separate arguments."""
    return Block.join(blocks)
