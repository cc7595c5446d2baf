"""Arrays as labelled datasets, with labels that Zarr can hold."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from daskconform.data.lazy import LazyTable
from daskconform.data.table import MemoryTable, Table
from daskconform.fitting.labels import made_unique
from daskconform.runtime.rows import index_key, plain_labels
from daskconform.store.encoding import row_levels, zone_name

Entries: TypeAlias = Mapping[str, tuple[Any, Any, str]]
"""Variables or coordinates by name: for each, its dimensions, its values and its long name."""

BAND_NAMES = {
    "prediction": "point prediction",
    "lower": "lower end of the prediction interval",
    "upper": "upper end of the prediction interval",
}
_RESERVED = {"row", "model", "alpha", "label", "variable", "trial", "trial_value", "in_set", "p_value", "loss"}
_RESERVED |= {"level", "value", "quantiles", "cdf"}
_RESERVED |= {*BAND_NAMES, "share_positive", "best", "simplest", "complexity", "mean_loss", "standard_error", "error"}


def as_labels(names: Sequence[Any]) -> np.ndarray:
    """Unique names as whole numbers if they all are, else as text."""
    if len(names) and all(isinstance(name, int | np.integer) and not isinstance(name, bool) for name in names):
        return np.array(names, dtype=np.int64)
    return np.array(made_unique([str(name) for name in names]), dtype=object)


def dataset(variables: Entries, coordinates: Entries | None = None) -> xr.Dataset:
    return xr.Dataset(_with_long_names(variables), _with_long_names(coordinates or {}))


def _with_long_names(entries: Entries) -> dict[str, Any]:
    return {name: (dims, values, {"long_name": text}) for name, (dims, values, text) in entries.items()}


def along_rows(
    table: Table,
    arrays: Mapping[str, Any],
    described: Mapping[str, tuple[Sequence[str], str]],
    coordinates: Entries | None = None,
) -> xr.Dataset:
    """A dataset from ``map_rows``' arrays, each described by its dimensions after "row" and its long name."""
    result = dataset({n: (("row", *dims), arrays[n], text) for n, (dims, text) in described.items()}, coordinates)
    if isinstance(table, LazyTable) and table.index_like is not None and table.blocks:
        return result.assign_coords(_lazy_row_labels(table.index_like, arrays, result.dims))
    if isinstance(table, MemoryTable) and table.index is not None:
        return result.assign_coords(_row_labels(table.index, result.dims))
    return result


def _row_labels(index: pd.Index, taken: Iterable[Hashable]) -> xr.Coordinates:
    described = _describe_levels(index, taken)
    if not isinstance(index, pd.MultiIndex):
        return xr.Coordinates({"row": ("row", _storable(index), described["row"])})
    levels = {name: _storable(index.get_level_values(level)) for level, name in enumerate(described)}
    return row_levels({name: xr.Variable("row", values, described[name]) for name, values in levels.items()})


def _lazy_row_labels(index: pd.Index, arrays: Mapping[str, Any], taken: Iterable[Hashable]) -> xr.Coordinates:
    """A Dask array has no time zone, so zoned times are in UTC, and an attribute names their zone."""
    coordinates = {}
    for level, (name, about) in enumerate(_describe_levels(index, taken).items()):
        zone = getattr(index.get_level_values(level), "tz", None)
        coordinates[name] = ("row", arrays[index_key(level)], about | ({"time_zone": zone_name(zone)} if zone else {}))
    return xr.Coordinates(coordinates, indexes={})


def _describe_levels(index: pd.Index, taken: Iterable[Hashable]) -> dict[str, dict[str, str]]:
    """For each level of the index, the name and the attributes of its coordinate. Some names are ``taken``."""
    if not isinstance(index, pd.MultiIndex):
        return {"row": {"long_name": "row label"}}
    described: dict[str, dict[str, str]] = {}
    for level, name in enumerate(index.names):
        usable = isinstance(name, str) and name.isidentifier() and name[0] != "_" and not name.startswith("param_")
        key = str(name) if usable and name not in {*_RESERVED, *taken, *described} else f"row_level_{level}"
        described[key] = {"long_name": f"row label ({name})"}
    return described


def _storable(index: pd.Index) -> pd.Index | np.ndarray:
    if isinstance(index, pd.CategoricalIndex) and index.categories.dtype.kind == "M":
        index = index.astype(index.categories.dtype)
    if isinstance(index, pd.DatetimeIndex):
        return index.rename(None)
    values = plain_labels(pd.Index(np.asarray(index)).infer_objects() if index.dtype in (object, "category") else index)
    return values.astype(object) if values.dtype.kind == "T" else values


def alpha_axis(alphas: np.ndarray) -> tuple[tuple[str, ...], dict[str, tuple[Any, Any, str]]]:
    """The dimensions that ``alpha`` adds, and their coordinates."""
    return (("alpha",), {"alpha": ("alpha", alphas, "error rate")}) if alphas.ndim else ((), {})


def target_axis(names: Sequence[Hashable]) -> Entries:
    """The coordinate of several targets. Numbers and times stay such, since they place the points of a curve."""
    return {"target": ("target", _storable(pd.Index(names, tupleize_cols=False)), "target")}


def band_dataset(
    table: Table,
    arrays: Mapping[str, Any],
    alphas: np.ndarray,
    models: Entries | None = None,
) -> xr.Dataset:
    """``prediction`` along (row[, model]), and ``lower`` and ``upper`` along (row[, model][, alpha]).

    ``models`` has the coordinates along "model", or those of `target_axis`, whose dimension then takes its place.
    """
    dims = () if not models else ("target",) if "target" in models else ("model",)
    alpha_dims, coordinates = alpha_axis(alphas)
    described = {n: (dims if n == "prediction" else (*dims, *alpha_dims), text) for n, text in BAND_NAMES.items()}
    result = along_rows(table, arrays, described, {**coordinates, **(models or {})})
    result.attrs |= {} if alphas.ndim else {"alpha": float(alphas)}
    return result


def band_outputs(alphas: np.ndarray, models: tuple[int, ...] = ()) -> dict[str, tuple[tuple[int, ...], Any]]:
    """The shape and type of one row's ``prediction``, ``lower`` and ``upper``, as ``map_rows`` takes them."""
    return {name: (models if name == "prediction" else (*models, *alphas.shape), np.float64) for name in BAND_NAMES}
