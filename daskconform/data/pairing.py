"""Users' values for the rows of a table are paired with them by position. Their labels must not say otherwise."""

import re
from typing import Any

import dask.array as da
import dask.dataframe as dd
import pandas as pd
import xarray as xr
from dask.dataframe.dask_expr._expr import are_co_aligned
from dask.utils import key_split

from daskconform.data.digest import Digest
from daskconform.errors import InputError

JOINED = "__daskconform_y__"


def check_order(name: str, values: Any, index: pd.Index | None, owner: str) -> None:
    """Refuse labelled values that have the labels of ``owner``, which are ``index``, in another order."""
    own = _row_labels(values)
    if own is None or index is None or index.equals(own):
        return
    if Digest.of(own).is_reordering_of(Digest.of(index)):
        raise reordered(name, owner)


def check_repeatable(name: str, values: Any) -> None:
    """Refuse Dask rows that come through a shuffle, which may order them otherwise than what they are paired with."""
    if isinstance(values, dd.Series | dd.DataFrame):
        steps = {type(step).__name__ for step in values.expr.lower_completely().walk()}
        shuffled = any(word in step for step in steps for word in ("Shuffle", "Join"))
    elif isinstance(values, da.Array):  # made from a frame, it keeps the names of the frame's tasks
        steps = {key_split(key).lower() for key in values.__dask_graph__()}
        shuffled = any(re.search("(task|simple|disk|p2p|rearrange).?shuffle|shuffle.?p2p|join", step) for step in steps)
    else:
        return
    if shuffled:
        raise InputError(
            f"{name} comes from a Dask frame that was merged, sorted or shuffled, so its rows may be in another "
            "order than those it is paired with. Persist the frame, or write it to Parquet and read that back."
        )


def _row_labels(values: Any) -> pd.Index | None:
    if isinstance(values, xr.DataArray):
        return values.indexes.get(values.dims[0]) if values.ndim else None
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def reordered(name: str, owner: str) -> InputError:
    return InputError(
        f"{name} has the row labels of {owner} in another order, so rows would be paired wrongly. "
        "Reorder it, as with .loc, or make it a column of the same frame."
    )


def joined_to_its_frame(X: Any, y: Any) -> Any:
    """If X and y come from one Dask frame, X with y as its column JOINED; else None.

    Optimised apart, the two could come out of a merge or shuffle in different orders.
    """
    if not (isinstance(X, dd.DataFrame) and isinstance(y, dd.Series | dd.DataFrame)):
        return None
    if y._meta.shape[1:] not in ((), (1,)) or X.npartitions != y.npartitions or not are_co_aligned(X.expr, y.expr):
        return None
    return dd.map_partitions(_join, X, y, meta=_join(X._meta, y._meta), align_dataframes=False, enforce_metadata=False)


def _join(X: pd.DataFrame, y: Any) -> pd.DataFrame:
    if len(X) != len(y):
        raise InputError(f"X has {len(X):,} rows in a partition where y has {len(y):,}. Filter them alike.")
    check_order("y", y, X.index, "X")
    joined = X.copy(deep=False)
    joined[JOINED] = (y if y.ndim == 1 else y.iloc[:, 0]).array
    return joined
