"""Keeping the finished part of ``predict_dataset`` in its store, so that the same call goes on from there."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daskconform.data.block import Block
from daskconform.data.table import Table
from daskconform.runtime.rows import Outputs, map_rows
from daskconform.runtime.run import Run
from daskconform.store.checkpoints import Checkpoint, Checkpoints

_OfRows = Callable[..., dict[str, np.ndarray]]


def map_unfinished_rows(
    run: Run, table: Table, function: _OfRows, arguments: Sequence[Any], outputs: Outputs, width: int
) -> dict[str, Any]:
    """`map_rows`, with each block's outputs saved. A lazy result needs none of that: it is stored chunk by chunk."""
    if table.lazy or (checkpoints := run.next_checkpoints("rows")) is None:
        return map_rows(run, table, function, arguments, outputs, width)
    return map_rows(run, table, _once, [checkpoints, function, outputs, *arguments], outputs, width)


def _once(
    block: Block, checkpoints: Checkpoints, function: _OfRows, outputs: Outputs, *arguments: Any
) -> dict[str, np.ndarray]:
    name = f"{block.start}-{block.stop}"
    if done := checkpoints.named(name):
        return {key: values.astype(outputs[key][1]) for key, values in checkpoints.load(done.files[0]).items()}
    arrays = function(block, *arguments)
    plain = {key: values.astype(str) if values.dtype == object else values for key, values in arrays.items()}
    checkpoints.commit(Checkpoint([checkpoints.write(plain, block.start, block.stop)]), name)
    return arrays
