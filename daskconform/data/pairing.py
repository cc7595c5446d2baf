"""Users' values for the rows of a table are paired with them by position. Their labels must not say otherwise."""

from typing import Any

import pandas as pd
import xarray as xr

from daskconform.data.digest import Digest
from daskconform.errors import InputError


def check_order(name: str, values: Any, index: pd.Index | None, owner: str) -> None:
    """Refuse labelled values that have the labels of ``owner``, which are ``index``, in another order."""
    own = _row_labels(values)
    if own is None or index is None or index.equals(own):
        return
    if Digest.of(own).is_reordering_of(Digest.of(index)):
        raise reordered(name, owner)


def _row_labels(values: Any) -> pd.Index | None:
    if isinstance(values, xr.DataArray):
        return values.indexes.get(values.dims[0]) if values.ndim else None
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def reordered(name: str, owner: str) -> InputError:
    return InputError(
        f"{name} has the row labels of {owner} in another order, so rows would be paired wrongly. "
        "Reorder it, as with .loc, or pass its values to pair by position."
    )
