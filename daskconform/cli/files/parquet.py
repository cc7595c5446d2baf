"""Parquet files and Delta Lake tables, as runs of row groups, or slices of one that is too large."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskconform.cli.files import locations
from daskconform.cli.files.locations import FileLayout, FilePartition, TableFile
from daskconform.cli.files.options import listed
from daskconform.errors import InputError

# In Arrow's default of nanoseconds, Spark's INT96 time for the year 9999 wraps around to 1816.
_reader = partial(pq.ParquetFile, coerce_int96_timestamp_unit="us")


def open_parquet(files: list[TableFile], schema: pa.Schema | None = None) -> FileLayout:
    """Open Parquet files with the same columns; or, given a `schema`, files that may lack some of its columns."""
    with ThreadPoolExecutor(16) as pool:
        footers = list(zip(files, pool.map(_footer, files), strict=True))
    footers = [(file, footer) for file, footer in footers if footer.metadata.num_rows] or footers[:1]
    if schema is None:
        schemas = [footer.schema_arrow for _, footer in footers]
        for (file, _), other in zip(footers, schemas, strict=True):
            # pandas stores its index, under a name like __index_level_0__, only in files where it is no range.
            if odd := [name for name in {*schemas[0].names} ^ {*other.names} if not name.startswith("__")]:
                raise InputError(
                    f"Only one of {footers[0][0].label} and {file.label} has {listed(sorted(odd))}. "
                    "The files of one table need the same columns; choose them with a glob."
                )
        # A column without values may have no type in some files.
        typed = {field.name: field for other in schemas[::-1] for field in other if field.type != pa.null()}
        schema = pa.schema([typed.get(field.name, field) for field in schemas[0]], schemas[0].metadata)
    partitions: list[FilePartition] = []
    nbytes, step = 0, locations.PARTITION_BYTES
    for file, footer in footers:
        groups = [footer.metadata.row_group(n) for n in range(footer.num_row_groups)]
        # Dictionaries make the encoded size too small a guess, and long text makes 8 bytes a cell one.
        sizes = np.array([max(group.total_byte_size, 8 * group.num_rows * len(schema)) for group in groups], int)
        nbytes, before = nbytes + int(sizes.sum()), 0
        for run in np.split(range(len(groups)), 1 + np.flatnonzero(np.diff(sizes.cumsum() // step))) if groups else []:
            count = sum(groups[n].num_rows for n in run)
            # A slice decodes all that precedes it in its row group, so slices are twice the usual size.
            slices = min(count, math.ceil(sizes[run].sum() / (2 * step)))
            for n in range(slices):
                rows = range(count * n // slices, count * (n + 1) // slices)
                read = partial(_read, file, run.tolist(), rows if slices > 1 else None)
                partitions.append(FilePartition(file, read, before + rows.start))
            before += count
    index = {name for name in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)}
    sample = {field.name: pa.chunked_array([], field.type) for field in schema}
    return FileLayout(schema.names, sample, index, partitions, nbytes)


def open_delta(folder: TableFile) -> FileLayout:
    """Open the Parquet files that make up the current version of a Delta Lake table, oldest first."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(f"{folder.label} is a Delta Lake table. Install daskconform[delta] to read it.") from None
    table = DeltaTable(folder.url)
    # With these, the files alone would give deleted rows or other names.
    features = {*(table.protocol().reader_features or [])} - {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.add("columnMapping")
    if features:
        raise InputError(f"{folder.label} uses Delta Lake's {listed(sorted(features))}. Save a copy as plain Parquet.")
    keys = table.metadata().partition_columns
    files = []
    actions = pa.table(table.get_add_actions(flatten=True))
    for action in actions.sort_by([("modification_time", "ascending"), ("path", "ascending")]).to_pylist():
        path = f"{folder.path}/{unquote(action['path'])}"
        values = {key: None if (value := action[f"partition.{key}"]) is None else str(value) for key in keys}
        files.append(TableFile(folder.url, path, path, keys=values))
    return open_parquet(files, pa.schema(f for f in pa.schema(table.schema().to_arrow()) if f.name not in keys))


def _footer(file: TableFile) -> pq.ParquetFile:
    with file.open() as stream:
        return _reader(stream)


def _read(file: TableFile, groups: list[int], rows: range | None, names: list[str]) -> pa.Table:
    """Read some row groups, whole or just their `rows`."""
    with file.open() as stream:
        reader = _reader(stream, pre_buffer=not rows, buffer_size=2**20 if rows else 0)
        names = sorted({*names} & {*reader.schema_arrow.names}) or reader.schema_arrow.names[:1]
        if not rows:
            return reader.read_row_groups(groups, names, use_threads=False)
        return pa.table({name: _slice(reader, groups, name, rows) for name in names})


def _slice(reader: pq.ParquetFile, groups: list[int], name: str, rows: range) -> pa.ChunkedArray:
    """Read one column in batches, so that little of a large row group is held at once."""
    chunks, seen = [], 0
    for batch in reader.iter_batches(math.ceil(len(rows) / 8), groups, [name], use_threads=False):
        if seen + len(batch) > rows.start:
            chunks.append(batch.column(0).slice(max(0, rows.start - seen)))
        if (seen := seen + len(batch)) >= rows.stop:
            break
    return pa.chunked_array(chunks).slice(0, len(rows))
