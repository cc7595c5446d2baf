"""One pass over a table: a function of each block, and a reduction of what it returns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from dask.task_spec import Task

from daskconform.data.block import Block, join_blocks
from daskconform.data.table import HeldTable, MemoryTable, Table
from daskconform.graph.run import Run
from daskconform.graph.stage import Ref, Stage

_WORTH_A_TASK = 2**19  # values computed
_COMBINE_BYTES = 64 * 2**20


@dataclass
class Sweep:
    """``finish(combine(*[function(block, *arguments) for each block]))``, with the blocks in order.

    ``function`` may be given any run of a block's rows, and ``combine`` is applied as a tree.
    """

    function: Callable[..., Any]
    arguments: Sequence[Any]
    combine: Callable[..., Any]
    finish: Callable[..., Any] | None = None
    finish_arguments: Sequence[Any] = ()
    width: int = 1  # values computed for a row: tells whether a block is worth dividing among threads
    result_bytes: int = 0


def add_up(*parts: Any) -> Any:
    """A ``combine`` for anything with ``+``."""
    return sum(parts[1:], parts[0])


def sweep(run: Run, label: str, table: Table, job: Sweep) -> Any:
    return run.fetch(sweep_all(run, label, table, [job]))[0]


def sweep_all(run: Run, label: str, table: Table, jobs: Sequence[Sweep]) -> list[Ref]:
    """The jobs' results, kept on the workers. Jobs share a stage unless that would pile up lazy blocks."""
    results = []
    for together in [[job] for job in jobs] if table.lazy and table.blocks > 1 else [jobs]:
        stage = run.stage(label)
        results += stage.keep([_add_sweep(stage, table, job, len(together)) for job in together])
    return results


def _add_sweep(stage: Stage, table: Table, job: Sweep, jobs: int) -> Ref:
    wanted = 1 if table.lazy else math.ceil(stage.run.resources.threads / (table.blocks * jobs))
    parts = []
    for index, rows in enumerate(np.diff(table.bounds).tolist()):
        block, arguments = stage.block(table, index), stage.resolve(job.arguments, index)
        spans = max(1, min(wanted, rows * job.width // _WORTH_A_TASK, rows // 256))
        for first, last in pairwise(np.linspace(0, rows, spans + 1).astype(int).tolist()):
            span = block if spans == 1 else Task(None, Block.span, block, first, last)
            parts.append(stage.add(job.function, span, *arguments))
    total = stage.reduce(job.combine, parts, min(16, max(2, _COMBINE_BYTES // max(job.result_bytes, 1))))
    return total if job.finish is None else stage.add(job.finish, total, *job.finish_arguments, weight=0)


def whole_table(run: Run, table: Table) -> Ref:
    """All rows as one block, kept. The caller has checked that they fit."""
    if isinstance(table, MemoryTable) and (run.client is None or table.blocks <= 1):
        return run.share_once((table.name, 0), lambda: table.whole)
    stage = run.stage("gathering rows")
    return stage.keep([stage.add(join_blocks, *(stage.block(table, i) for i in range(table.blocks)))])[0]


def targets_only(run: Run, table: Table) -> Table:
    """For several passes that need only y: a table that reads nothing, if y is small enough to keep."""
    if not table.lazy or 8 * table.rows > min(run.resources.total_memory // 4, 2**27 * run.resources.workers):
        return table
    stage = run.stage("reading y")
    held = stage.keep([stage.add(_without_features, stage.block(table, i)) for i in range(table.blocks)])
    return HeldTable(schema=table.schema, bounds=table.bounds, nbytes=8 * table.rows, target=table.target, held=held)


def _without_features(block: Block) -> Block:
    return Block(np.empty((len(block), 0)), block.y.copy(), block.start)
