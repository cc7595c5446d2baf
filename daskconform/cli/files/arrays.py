"""A Zarr array, or the one- and two-dimensional arrays of a group, as the columns of a table."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import xarray as xr
import zarr

from daskconform.cli.files import locations
from daskconform.cli.files.locations import FileLayout, FilePartition, TableFile
from daskconform.cli.files.options import quoted
from daskconform.errors import InputError


def open_zarr(store: TableFile) -> FileLayout:
    """Columns are named after their arrays, the labels of a second dimension, or positions: `X_0`, or `0`."""
    arrays = {name: array for name, array in sorted(_arrays(store.url).items()) if array.ndim}
    dims: dict[str, Sequence[str]] = {name: getattr(array, "dims", ()) for name, array in arrays.items()}
    labels = {dim: np.asarray(arrays.pop(dim)) for dim in {d[1] for d in dims.values() if len(d) == 2} & arrays.keys()}
    lengths = {array.shape[0] for array in arrays.values()}
    if len(lengths) != 1 or any(array.ndim > 2 for array in arrays.values()):
        shapes = ", ".join(f"{quoted(name)} {array.shape}" for name, array in arrays.items())
        raise InputError(
            f"{store.label} is not a table: it needs arrays of one or two dimensions with the same number of rows, "
            f"and has {shapes or 'none'}."
        )
    columns: list[tuple[str, str, int]] = []  # a column's name, its array, and its position in that array
    for name, array in arrays.items():
        numbered = [f"{name}_{n}" if name else n for n in range(array.shape[1])] if array.ndim == 2 else [name]
        titles = labels.get(dims[name][1], numbered) if dims[name][1:] else numbered
        columns += [(str(title), name, n) for n, title in enumerate(titles)]
    (rows,), row_bytes = lengths, sum(max(8, arrays[name].dtype.itemsize) for _, name, _ in columns)
    step = max(1, locations.PARTITION_BYTES // row_bytes)
    chunk = max((a.encoding.get("chunks", [1]) if isinstance(a, xr.Variable) else a.chunks)[0] for a in arrays.values())
    if chunk <= 2 * step:  # Then no chunk is decoded twice.
        step = max(1, step // chunk) * chunk
    read = partial(_read, store.url, columns)
    parts = [FilePartition(store, partial(read, slice(n, n + step)), n) for n in range(0, rows, step)]
    sample = {title: _cells(np.empty(0, arrays[name].dtype)) for title, name, _ in columns}
    row_labels = {name for name in arrays if dims[name] == (name,)}
    return FileLayout([title for title, *_ in columns], sample, row_labels, parts, rows * row_bytes)


def _read(url: str, columns: list[tuple[str, str, int]], rows: slice, names: list[str]) -> pa.Table:
    arrays, titles = _arrays(url), set(names)
    wanted = [column for column in columns if column[0] in titles]
    blocks = {name: np.atleast_2d(np.asarray(arrays[name][rows]).T) for name in {name for _, name, _ in wanted}}
    return pa.table({title: _cells(blocks[name][n]) for title, name, n in wanted})


def _arrays(url: str) -> dict[str, zarr.Array | xr.Variable]:
    """Open the arrays lazily; through xarray if it wrote them, so that dates and fill values are decoded."""
    web = locations.WEB_OPTIONS if url.startswith(("http://", "https://")) else None
    root = zarr.open(url, mode="r", storage_options=web)
    if isinstance(root, zarr.Array):
        return {"": root}
    arrays = [array for array in root.array_values() if array.ndim]
    if not all(getattr(a.metadata, "dimension_names", None) or "_ARRAY_DIMENSIONS" in a.attrs for a in arrays):
        return dict(root.arrays())
    dataset = xr.open_zarr(
        root.store,
        chunks=None,
        consolidated=root.metadata.consolidated_metadata is not None,
        decode_times=xr.coders.CFDatetimeCoder(time_unit="us"),
        create_default_indexes=False,
    )
    return {str(name): variable for name, variable in dataset.variables.items()}


def _cells(column: np.ndarray) -> pa.ChunkedArray:
    if column.dtype.kind in "OUTS":
        return pa.chunked_array([pa.array(column.astype(object), pa.string(), from_pandas=True)])
    if column.dtype.kind not in "iufbM":  # A type that no model takes, which is refused unless it is dropped.
        return pa.chunked_array([], pa.struct([(str(column.dtype), pa.null())]))
    return pa.chunked_array([pa.array(column.astype(column.dtype.newbyteorder("="), order="C", copy=False))])
