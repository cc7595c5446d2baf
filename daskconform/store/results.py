"""Results to and from Zarr.

xarray encodes into memory, and the bytes go to the store through the run's attempt. That keeps every write
whole and owned, and lets the root metadata go last. Given a store of its own, Zarr would write the root first.
"""

import json
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import dask.array as da
import google_crc32c
import numpy as np
import xarray as xr
import zarr
from dask.task_spec import Task, TaskRef
from zarr.buffer.cpu import Buffer
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore, StorePath

from daskconform._compat.collections import task_graph
from daskconform.data.lazy import Compute
from daskconform.errors import StoreError
from daskconform.store import identity
from daskconform.store.attempts import Attempt
from daskconform.store.encoding import restored, storable
from daskconform.store.fingerprint import digest
from daskconform.store.layout import DRAFTS, ROOT, WORK
from daskconform.store.location import Location, StoreLike
from daskconform.store.runs import Manifest, check_format, reserve_arrays
from daskconform.store.status import status

CHUNK_VALUES = 2**20
_CODECS = (ZstdCodec(), Crc32cCodec())


def write_result(result: xr.Dataset, attempt: Attempt, manifest: Manifest, compute: Compute) -> None:
    """``compute(tasks, graph)`` runs the tasks that write the lazy variables, one chunk of rows each.

    Chunks that an earlier attempt at this run has written are kept, and so are not computed again.
    """
    result = storable(result).assign_attrs(run_key=identity.key(manifest.identity))
    lazy = [name for name, variable in result.variables.items() if variable.chunks is not None and variable.size]
    if lazy:
        widest = max(int(np.prod(result[name].shape[1:])) for name in lazy)
        chunks = dict.fromkeys(result.dims, -1) | {"row": max(1, CHUNK_VALUES // max(widest, 1))}
        for name in lazy:
            variable = result.variables[name]
            variable.data = variable.data.rechunk([chunks[dim] for dim in variable.dims])
    for variable in result.variables.values():
        variable.encoding["compressors"] = _CODECS
    files: dict[str, Any] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Consolidated metadata is currently not part")
        result.to_zarr(MemoryStore(files), compute=False, consolidated=True, zarr_format=3, write_empty_chunks=True)
    contents = {name: buffer.to_bytes() for name, buffer in files.items()}
    metadata = {f"{name}/{ROOT}": contents[f"{name}/{ROOT}"] for name in lazy}
    # A file here for each chunk that is written in every lazy array, so long as those are laid out as they were.
    # The folder is this run's own, since a write of a run that it replaced may land late.
    folder = f"{WORK}/chunks/{digest(result.attrs['run_key'], repr(metadata))}"
    if not (written := set(attempt.location.names(folder))):
        attempt.remove(f"{WORK}/chunks")
        reserve_arrays(attempt, list(map(str, result.variables)))
    attempt.location.each(lambda name: attempt.publish(name, contents[name]), contents.keys() - {ROOT})
    if lazy:
        compute(*_chunk_tasks(result, lazy, attempt, metadata, folder, written))
    attempt.publish(ROOT, contents[ROOT])
    with suppress(StoreError):  # the result is whole, whatever is left beside it
        attempt.remove(WORK)
        attempt.remove(DRAFTS)


def _chunk_tasks(
    result: xr.Dataset, names: list[Any], attempt: Attempt, metadata: dict[str, bytes], folder: str, written: set[str]
) -> tuple[list[Task], dict[Any, Any]]:
    arrays = [result.variables[name].data for name in names]
    starts = np.cumsum([0, *arrays[0].chunks[0]])
    tasks = []
    for i, start in enumerate(starts[:-1]):
        if str(start) not in written:
            chunks = [TaskRef((array.name, i, *[0] * (array.ndim - 1))) for array in arrays]
            tasks.append(Task(None, _write_rows, attempt, metadata, folder, tuple(names), int(start), *chunks))
    return tasks, task_graph(result.__dask_graph__() or {})


def _write_rows(
    attempt: Attempt, metadata: dict[str, bytes], folder: str, names: tuple[str, ...], start: int, *chunks: np.ndarray
) -> None:
    """Encode and publish the chunk of each array whose first row is ``start``, and note that in ``folder``."""
    files: dict[str, Any] = {}
    for name, chunk in zip(names, chunks, strict=True):
        about, place = json.loads(metadata[f"{name}/{ROOT}"]), StorePath(MemoryStore(files), name)
        array = zarr.Array(zarr.AsyncArray(about, place, config={"write_empty_chunks": True}))
        array[start : start + len(chunk)] = chunk
    attempt.location.each(lambda name: attempt.publish(name, files[name].to_bytes()), files.keys())
    attempt.write(f"{folder}/{start}", b"{}")


@dataclass
class _CheckedFiles:
    """A finished store, for Zarr to read. Left to itself, Zarr reads a missing chunk as 0, False or NaN."""

    location: Location
    root: bytes
    checksummed: bool  # release 0.1.0 wrote no checksums

    def __getitem__(self, name: str) -> Buffer:
        if name == ROOT:
            return Buffer.from_bytes(self.root)
        if name.partition("/")[2].partition("/")[0] != "c":
            raise KeyError(name)  # the root holds all the metadata
        content = self.location.read(name)
        if self.location.read(ROOT) != self.root:
            raise StoreError(
                f"The result in {self.location} was deleted or replaced after it was opened, "
                "or is on a disk that this worker does not share."
            )
        if not content:
            raise StoreError(
                f"The result in {self.location} lacks its file {name}, as after a copy that was cut short. "
                "Copy it again, or delete the store and repeat the call."
            )
        # Zarr checks too, but a lazy result would then fail with an error that names neither store nor file.
        if self.checksummed and google_crc32c.value(content[:-4]) != int.from_bytes(content[-4:], "little"):
            raise StoreError(
                f"The file {name} of the result in {self.location} is damaged: its checksum does not match. "
                "Copy it again, or delete the store and repeat the call."
            )
        return Buffer.from_bytes(content)


def open_result(store: StoreLike) -> xr.Dataset:
    """The result of the finished run in ``store``, a path or URL.

    Per-row results of a Dask input stay lazy; all else is loaded. An unfinished run is refused, with the way
    to resume it, and so is a result with a file missing or damaged. Nothing is unpickled.
    """
    location = Location(store)
    root = location.read(ROOT)
    if root is None:
        if (found := status(store)).complete:  # just now
            return open_result(store)
        raise StoreError(f"The store holds no finished result. {found}")
    try:
        attributes = json.loads(root).get("attributes", {})
        if "run_key" not in attributes:
            raise StoreError(f"There is no daskconform run at {location}.")
        check_format(location, attributes)
        files = MemoryStore(cast(Any, _CheckedFiles(location, root, _has_checksums(json.loads(root)))), read_only=True)
        as_written: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "create_default_indexes": False}
        result = xr.open_zarr(files, consolidated=True, chunks={}, **as_written)
        for name, variable in result.variables.items():
            if not (attributes["lazy_rows"] and "row" in variable.dims):
                variable.load(scheduler="synchronous")  # the store may not be visible from a cluster
            elif variable.dtype.kind == "O":  # xarray before 2026 reads text as objects, in one chunk
                variable.data = da.from_zarr(zarr.open_consolidated(files, mode="r")[str(name)])
    except (KeyError, ValueError, RuntimeError) as error:
        raise StoreError(f"The result in {location} is damaged: {error}") from None
    del result.attrs["run_key"]
    return restored(result)


def _has_checksums(root: dict[str, Any]) -> bool:
    arrays = [node for node in root["consolidated_metadata"]["metadata"].values() if "codecs" in node]
    return all(array["codecs"][-1]["name"] == "crc32c" for array in arrays)
