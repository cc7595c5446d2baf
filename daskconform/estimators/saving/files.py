"""A saved model as a Zarr group: a description in the root's attributes, and arrays in a group of their own.

Each save writes a draft of the root, which names a new group and the checksum of each of its files. It then writes
that group, and last moves the draft into place. So a reader finds the earlier model or the new one, whole.
"""

import hashlib
import json
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.buffer.cpu import Buffer
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from daskconform.errors import StoreError
from daskconform.store.layout import ROOT, RUN
from daskconform.store.location import Location

MODEL_FORMAT_VERSION = 2

_KEY = "daskconform_model"
_GROUP = r"arrays-[0-9a-f]{32}"
_LEFT_BY_A_SAVE = re.compile(rf"{_GROUP}|\.[0-9a-f]{{32}}\.partial")
_FILE = re.compile(rf"(\w+/)*({ROOT}|\w+)")
_CHUNK_ROWS = 2**24


class StoredModel(NamedTuple):
    """``about`` is JSON, and ``arrays`` hold numbers."""

    about: dict[str, Any]
    arrays: dict[str, np.ndarray]


def check_destination(location: Location, overwrite: bool) -> None:
    """Refuse a place that a model may not be saved in."""
    if all(map(_LEFT_BY_A_SAVE.fullmatch, location.names())):
        return
    if _record(location) is None:
        raise StoreError(
            f"{location} holds files that are not a saved daskconform model, and those are never replaced, "
            "even with overwrite=True. Give a new or empty path."
        )
    if not overwrite:
        raise StoreError(f"{location} holds a saved model. Use another path, or overwrite=True to replace it.")


def write_model(location: Location, model: StoredModel, overwrite: bool) -> None:
    check_destination(location, overwrite)
    group = f"arrays-{uuid.uuid4().hex}"
    encoded: dict[str, Any] = {}
    arrays = zarr.create_group(MemoryStore(encoded), zarr_format=3)
    for name, values in model.arrays.items():
        chunks = [min(max(size, 1), _CHUNK_ROWS) for size in values.shape]
        arrays.create_array(name, data=values, chunks=tuple(chunks), compressors=ZstdCodec())
    files = {name: content.to_bytes() for name, content in encoded.items()}
    checksums = {name: _checksum(content) for name, content in files.items()}
    record = {"format_version": MODEL_FORMAT_VERSION, "group": group, "files": checksums, "about": model.about}
    attributes = {_KEY: record | {"checksum": _checksum_of_json(record)}}
    root = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}, allow_nan=False)
    _remove_unused(location, location.names())
    location.write(draft := _draft_of(group), root.encode(), durable=True)
    try:
        location.each(lambda name: location.write(f"{group}/{name}", files[name], durable=True), files)
        location.move(draft, ROOT)
    except StoreError:
        if location.read(draft) is None:
            raise StoreError(f"Another save to {location} took over from this one.") from None
        raise
    finally:
        with suppress(StoreError):  # a model is whole, whatever is left beside it
            _remove_unused(location, location.names() if _saved_group(location) == group else [group])


def _draft_of(group: str) -> str:
    return f".{group.removeprefix('arrays-')}.partial"


def _remove_unused(location: Location, names: Sequence[str]) -> None:
    """Of these names, remove what saves have left and the saved model does not use.

    The drafts go first: a save that is still running then fails, rather than name a group that is gone.
    """
    left = list(filter(_LEFT_BY_A_SAVE.fullmatch, names))
    groups = {name for name in left if re.fullmatch(_GROUP, name)}
    for draft in {_draft_of(name) if name in groups else name for name in left}:
        location.remove(draft)
    for group in groups - {_saved_group(location)}:
        location.remove(group)


def _saved_group(location: Location) -> str:
    return str((_record(location) or {}).get("group"))


def read_model(location: Location) -> StoredModel:
    if (record := _record(location)) is None:
        raise StoreError(f"There is no saved daskconform model at {location}.{_what_else(location)}")
    if isinstance(version := record.get("format_version"), int) and version > MODEL_FORMAT_VERSION:
        raise StoreError(
            f"The model in {location} has format version {version}, and this daskconform reads up to "
            f"{MODEL_FORMAT_VERSION}. Upgrade daskconform."
        )
    if record.pop("checksum", None) != _checksum_of_json(record):
        raise damaged(location, f"the checksum of {ROOT} does not match")
    try:
        return StoredModel(record["about"], _arrays(location, record["group"], record["files"]))
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError, StoreError) as error:
        if _saved_group(location) != str(record.get("group")):  # it was replaced meanwhile
            return read_model(location)
        if isinstance(error, StoreError):
            raise
        raise damaged(location, f"{type(error).__name__}: {error}") from None


def damaged(location: Location, cause: str) -> StoreError:
    return StoreError(f"The model in {location} is damaged: {cause}. Copy it again, or save it anew.")


def _arrays(location: Location, group: str, checksums: dict[str, str]) -> dict[str, np.ndarray]:
    if not (re.fullmatch(_GROUP, group) and all(map(_FILE.fullmatch, checksums))):
        raise ValueError("it names a file that no model has")
    files = dict(zip(checksums, location.each(lambda name: location.read(f"{group}/{name}"), checksums), strict=True))
    for name, content in files.items():
        if content is None or _checksum(content) != checksums[name]:
            raise damaged(location, f"its file {group}/{name} is {'missing' if content is None else 'changed'}")
    names = [name.removesuffix(f"/{ROOT}") for name in files if name.endswith(f"/{ROOT}")]
    for name in names:  # a codec is code, which the file would choose
        if [codec["name"] for codec in json.loads(files[f"{name}/{ROOT}"])["codecs"]] != ["bytes", "zstd"]:
            raise ValueError(f"the array {name} is not plain numbers")
    store = MemoryStore({name: Buffer.from_bytes(content) for name, content in files.items()}, read_only=True)
    return {name: np.asarray(zarr.open_array(store, path=name, mode="r", zarr_format=3)[...]) for name in names}


def _record(location: Location) -> dict[str, Any] | None:
    """What the root says of its model, or None if it is no model's."""
    record = location.read_record(ROOT)
    for key in ("attributes", _KEY):
        record = record.get(key) if isinstance(record, dict) else None
    return record if isinstance(record, dict) else None


def _what_else(location: Location) -> str:
    names = location.names()
    if RUN in names:
        return " It holds the run of an analysis, which open_result opens."
    if any(map(_LEFT_BY_A_SAVE.fullmatch, names)):
        return f" Its {ROOT} is damaged." if ROOT in names else " A save there did not finish."
    return ""


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum_of_json(value: object) -> str:
    return _checksum(json.dumps(value, sort_keys=True).encode())
