"""Results to and from Zarr.

xarray encodes into memory, and the bytes go to the store through the run's attempt. That keeps every write
whole and owned, and lets the root metadata go last.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask._task_spec import convert_legacy_graph
from dask.task_spec import Task, TaskRef
from zarr.core.buffer.cpu import Buffer
from zarr.storage import MemoryStore

from daskconform.errors import StoreError
from daskconform.store.attempts import Attempt
from daskconform.store.layout import ROOT, WORK
from daskconform.store.location import Location, redact
from daskconform.store.runs import Manifest, check_format
from daskconform.store.status import status

CHUNK_VALUES = 2**20


@contextmanager
def _consolidating() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Consolidated metadata is currently not part")
        yield


def write_result(
    result: xr.Dataset,
    attempt: Attempt,
    manifest: Manifest,
    compute: Callable[[Sequence[Task], Mapping[Any, Any]], Any],
) -> None:
    """``compute(tasks, graph)`` runs the tasks that write the lazy variables, one chunk of rows each."""
    result = _storable(result)
    lazy = [name for name, variable in result.variables.items() if variable.chunks is not None]
    if lazy:
        widest = max(int(np.prod(result[name].shape[1:])) for name in lazy)
        chunks = dict.fromkeys(result.dims, -1) | {"row": max(1, CHUNK_VALUES // max(widest, 1))}
        for name in lazy:
            variable = result.variables[name]
            variable.data = variable.data.rechunk([chunks[dim] for dim in variable.dims])
    files: dict[str, Any] = {}
    with _consolidating():
        result.to_zarr(MemoryStore(files), compute=False, consolidated=True, zarr_format=3)
    contents = {name: buffer.to_bytes() for name, buffer in files.items()}
    manifest.arrays = list(map(str, result.variables))
    manifest.save(attempt)
    for name in contents.keys() - {ROOT}:
        attempt.write(name, contents[name])
    if lazy:
        compute(*_chunk_tasks(result, lazy, attempt, {k: v for k, v in contents.items() if k.endswith(ROOT)}))
    attempt.write(ROOT, contents[ROOT])
    attempt.location.remove(WORK)


def _chunk_tasks(
    result: xr.Dataset, names: list[Any], attempt: Attempt, metadata: dict[str, bytes]
) -> tuple[list[Task], dict[Any, Any]]:
    arrays = [result.variables[name].data for name in names]
    dims = {name: result.variables[name].dims for name in names}
    starts = np.cumsum([0, *arrays[0].chunks[0]])
    tasks = []
    for i, start in enumerate(starts[:-1]):
        chunks = [TaskRef((array.name, i, *[0] * (array.ndim - 1))) for array in arrays]
        tasks.append(Task(None, _write_rows, attempt, metadata, dims, int(start), *chunks))
    return tasks, convert_legacy_graph(dict(result.__dask_graph__() or {}))


def _write_rows(
    attempt: Attempt, metadata: dict[str, bytes], dims: dict[str, Any], start: int, *chunks: Any
) -> None:
    files: dict[str, Any] = {name: Buffer.from_bytes(content) for name, content in metadata.items()}
    rows = xr.Dataset(
        coords=xr.Coordinates(dict(zip(dims, zip(dims.values(), chunks, strict=True), strict=True)), {})
    )
    rows.to_zarr(MemoryStore(files), region={"row": slice(start, start + len(chunks[0]))}, consolidated=False)
    for name in files.keys() - metadata.keys():
        attempt.write(name, files[name].to_bytes())


def _storable(result: xr.Dataset) -> xr.Dataset:
    """Zarr has no multi-level index and no time zones, so attributes keep what they need."""
    result = result.copy()
    index = result.indexes.get("row")
    if isinstance(index, pd.MultiIndex):
        result = result.reset_index("row").assign_attrs(row_levels=list(index.names))
    for name, coordinate in list(result.coords.items()):
        if isinstance(coordinate.dtype, pd.DatetimeTZDtype):
            in_utc = pd.DatetimeIndex(coordinate.to_index()).tz_convert(None)
            attributes = coordinate.attrs | {"time_zone": str(coordinate.dtype.tz)}
            result = result.assign_coords({name: (coordinate.dims, in_utc.to_numpy(), attributes)})
    return result


def _restored(result: xr.Dataset) -> xr.Dataset:
    for name, variable in list(result.variables.items()):
        values, attributes = variable.data, dict(variable.attrs)
        if variable.chunks is None and variable.dtype.kind == "T":
            values = values.astype(object)
        if variable.chunks is None and "time_zone" in attributes:
            values = pd.DatetimeIndex(values, tz="UTC").tz_convert(attributes.pop("time_zone"))
        if variable.chunks is None:
            result[name] = (variable.dims, values, attributes)  # also indexes a dimension's coordinate
    levels = result.attrs.pop("row_levels", None)
    return result.drop_encoding().set_xindex(levels) if levels else result.drop_encoding()


def open_result(store: Any) -> xr.Dataset:
    """The result of the finished run in ``store``, a path or URL.

    Per-row results of a Dask input stay lazy; all else is loaded. An unfinished run is refused, with the way
    to resume it. Nothing is unpickled.
    """
    location = Location(store)
    attributes = (location.read_json(ROOT) or {}).get("attributes", {})
    if attributes.get("complete") is not True or "format_version" not in attributes:
        raise StoreError(f"The store holds no finished result. {status(store)}")
    check_format(location, attributes)
    try:
        result = xr.open_zarr(location.url, consolidated=True, create_default_indexes=False, chunks={})
        for variable in result.variables.values():
            if not (attributes["lazy_rows"] and "row" in variable.dims):
                variable.load(scheduler="synchronous")  # the store may not be visible from a cluster
    except (OSError, ValueError) as error:
        raise StoreError(f"The result in {location} could not be read: {redact(str(error))}") from None
    return _restored(result)
