"""Rows' weights in sums. They are divided by the largest, so that their powers stay in range."""

import numpy as np

from daskconform.data.table import Table
from daskconform.fitting.predictions import PredictionBatch


def largest_weight(table: Table) -> float:
    return table.counts["sample_weight"].high if "sample_weight" in table.counts else 1.0


def relative_weights(batch: PredictionBatch, largest: float) -> np.ndarray:
    return np.divide(batch.block.columns["sample_weight"][batch.rows], largest, dtype=np.float64)


def weighted(values: np.ndarray, batch: PredictionBatch, largest: float) -> np.ndarray:
    """``values`` (columns, rows), multiplied in place by the batch's weights if it has any."""
    if "sample_weight" in batch.block.columns:
        values *= relative_weights(batch, largest)
    return values
