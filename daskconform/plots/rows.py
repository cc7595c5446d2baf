"""The rows that a picture shows: a sample of a long result, with the user's values for the same rows."""

from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from scipy import sparse

from daskconform.data.pairing import check_order
from daskconform.errors import InputError
from daskconform.plots.model_names import short_names
from daskconform.plots.text import date_ticks, inches_along, name, name_ticks, share_shown, whole_ticks

MOST_NAMED = 30
MOST_PANELS = 6


def along(result: xr.Dataset, dimension: str) -> xr.Dataset:
    """The result with this dimension, which selecting a single label removes."""
    return result if dimension in result.dims else result.expand_dims(dimension)


def labels_of(result: xr.Dataset, dimension: str) -> list[Any]:
    """The labels along a dimension, as Python values."""
    return pd.Index(result[dimension].values).tolist()


def names_of(result: xr.Dataset, dimension: str) -> list[Any]:
    """The labels along a dimension as a picture shows them, which for models is shortened."""
    labels = labels_of(result, dimension)
    return short_names(labels) if dimension == "model" else labels


def evenly(total: int, most: int) -> np.ndarray:
    """At most ``most`` of ``total`` positions, evenly spaced from the first to the last."""
    return np.linspace(0, total - 1, min(most, total)).round().astype(int)


def at_random(total: int, most: int) -> np.ndarray:
    """At most ``most`` of ``total`` positions, in order, and always the same ones.

    Every k-th would be simpler, but would hide whole groups of a periodic table.
    """
    return np.sort(np.random.default_rng(0).choice(total, min(most, total), replace=False))


def facets(result: xr.Dataset, dimension: str) -> tuple[dict[str, xr.Dataset], str]:
    """Titled parts of a result, evenly spaced along a dimension that it may have, and a note on the rest."""
    if dimension not in result.dims:
        return {"": result}, ""
    total, labels = result.sizes[dimension], names_of(result, dimension)
    places = evenly(total, MOST_PANELS)
    parts = {str(labels[place]): result.isel({dimension: place}) for place in places}
    return parts, share_shown(len(places), total, f"{dimension}s")


def rows_of_lazy_frame(frame: Any, positions: np.ndarray) -> tuple[int, pd.DataFrame]:
    """The length of a Dask frame, and its rows at these positions."""
    parts = frame.to_delayed()
    bounds = np.cumsum([0, *dask.compute(*map(dask.delayed(len), parts))])
    cuts = np.searchsorted(positions, bounds)
    picks = [part.take(positions[cuts[k] : cuts[k + 1]] - bounds[k]) for k, part in enumerate(parts)]
    return int(bounds[-1]), pd.DataFrame(pd.concat(dask.compute(*picks)))


class Sample:
    """At most ``most`` rows of a result, drawn at random and always the same. Only they are gathered.

    ``among`` has the positions to draw from, if not all.
    """

    def __init__(self, result: xr.Dataset, most: int, among: np.ndarray | None = None) -> None:
        result = along(result, "row")
        self.total, self.index = result.sizes["row"], result.indexes.get("row")
        count = self.total if among is None else len(among)
        drawn = at_random(count, most)
        self.positions = drawn if among is None else among[drawn]
        self.note = share_shown(len(drawn), count, "rows, drawn at random")
        self.result = (result.isel(row=self.positions) if len(drawn) < self.total else result).compute()

    def table(self, values: Any, argument: str) -> pd.DataFrame:
        """These rows of the user's values, in whichever container they came."""
        check_order(argument, values, self.index, "the result")
        if isinstance(values, xr.DataArray):
            names = labels_of(values.to_dataset(name=0), str(values.dims[1])) if values.ndim == 2 else [values.name]
            return self.table(values.data, argument).set_axis(names, axis=1)
        if hasattr(values, "npartitions") and hasattr(values, "index"):
            length, picked = rows_of_lazy_frame(values, self.positions)
            self._check_length(length, argument)
            return picked
        if not hasattr(values, "shape"):
            values = np.asarray(values)
        if len(values.shape) not in (1, 2):
            raise InputError(f"{argument} must hold a value for each row of the result, not {name(values)!r}.")
        if np.isnan(values.shape).any():
            values = values.copy().compute_chunk_sizes()
        self._check_length(values.shape[0], argument)
        if isinstance(values, pd.Series | pd.DataFrame):
            return pd.DataFrame(values.iloc[self.positions])
        picked = values.tocsr()[self.positions].toarray() if sparse.issparse(values) else values[self.positions]
        return pd.DataFrame(np.asarray(picked))

    def column(self, values: Any, argument: str) -> pd.Series | None:
        """These rows of one column of the user's values, if it was given."""
        if values is None:
            return None
        table = self.table(values, argument)
        if table.shape[1] != 1:
            raise InputError(f"{argument} must be one column, but it has {table.shape[1]}.")
        return table.iloc[:, 0]

    def _check_length(self, length: int, argument: str) -> None:
        if length != self.total:
            raise InputError(f"The result has {self.total:,} rows, but {argument} has {length:,}.")


def title_of(column: pd.Series | None, otherwise: str) -> str:
    """A column's name, if it has one."""
    return name(column.name) if column is not None and isinstance(column.name, str) else otherwise


def place_rows(ax: Axes, x: pd.Series | None, key: np.ndarray, key_name: str) -> np.ndarray:
    """Each row's place on the horizontal axis: its ``x``, or else its rank by ``key``."""
    rank = pd.Series(key).rank(method="first", na_option="bottom")
    if x is None:
        ax.set_xlabel(f"Rows, in order of {key_name}")
        ax.set_xticks([])
        return rank.to_numpy()
    ax.set_xlabel(title_of(x, "x"))
    if x.dtype.kind in "iuf":
        if (x.dropna() % 1 == 0).all():
            whole_ticks(ax.xaxis)
        return x.to_numpy(dtype=float, na_value=np.nan)
    if x.dtype.kind == "M":
        date_ticks(ax.xaxis)
        return x.dt.tz_localize(None).to_numpy()
    codes, levels = pd.factorize(x, sort=True, use_na_sentinel=False)
    named = np.arange(0, len(levels), len(levels) // max(round(10 * inches_along(ax.xaxis)), 1) + 1)
    name_ticks(ax.xaxis, named, levels[named])
    groups = rank.groupby(codes)
    return codes + 0.8 * ((groups.rank() - 0.5) / groups.transform("size") - 0.5).to_numpy()
