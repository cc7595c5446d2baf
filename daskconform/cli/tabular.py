"""Any result as a flat table, a slice of rows at a time."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

SLICE_ROWS = 2**20


def main_part(result: xr.Dataset) -> xr.Dataset:
    """Keep what varies along the dimensions of the intervals or the set, and so not p-value curves or losses."""
    dims = set(next(result[name] for name in ("lower", "in_set") if name in result).dims)
    return result.drop_vars(
        [name for name, v in result.variables.items() if not v.dims or set(v.dims) - dims]
    )


def table_length(result: xr.Dataset) -> int:
    return math.prod(main_part(result).sizes.values())


def slices(result: xr.Dataset, limit: int | None = None) -> Iterator[pd.DataFrame]:
    """Yield the table, or its first `limit` rows: the labels first, then the values."""
    part = main_part(result)
    first, *others = dims = sorted(
        map(str, part.sizes), key=["row", "repeat", "variable", "model"].__contains__, reverse=True
    )
    if "row" in dims:
        first, others = "row", [dim for dim in dims if dim != "row"]
    width = max(1, math.prod(part.sizes[dim] for dim in others))
    length = part.sizes[first] if limit is None else min(part.sizes[first], math.ceil(limit / width))
    step = max(1, SLICE_ROWS // width)
    for start in range(0, max(length, 1), step):
        stop = min(start + step, length)
        piece = part.isel({first: slice(start, stop)}).compute()
        if first not in piece.coords:
            piece = piece.assign_coords({first: np.arange(start, stop)})
        frame = piece.to_dataframe([first, *others])
        labels = frame.index.to_frame(index=False)
        names = [name for name in [*piece.coords, *piece.data_vars] if name in frame and name not in labels]
        yield pd.concat([labels, frame[names].reset_index(drop=True)], axis=1)[:limit]
