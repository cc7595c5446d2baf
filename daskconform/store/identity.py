"""What makes two calls the same run."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from daskconform.data.schema import Schema
from daskconform.data.table import Table
from daskconform.data.urls import redact
from daskconform.store.fingerprint import Fingerprints, digest

Identity = dict[str, dict[str, str]]
"""For each thing that decides the answer, a ``hash`` to compare and a short ``text`` to show.

One that an earlier release's store may lack, such as an argument that the user left alone, also has the
key ``default``.
"""

_LONGEST_TEXT = 160


def identify(arguments: Mapping[str, Any], tables: Mapping[str, Table], defaults: Mapping[str, Any]) -> Identity:
    identity: Identity = {}
    prints = Fingerprints()
    for name, table in tables.items():
        labels = {"X": f"the content of {name}", "y": "the content of y", "index": f"the index of {name}"}
        for part, rows in table.digests.items():
            label = labels.get(part, f"{part} of {name}")
            identity[label] = {"hash": f"{rows.rows}-{rows.ordered}", "text": f"{rows.rows:,} rows"}
        names = list(map(str, table.schema.names))
        identity[f"the columns of {name}"] = {"hash": prints.of(names), "text": _text(names)}
        identity[f"the column types of {name}"] = {"hash": prints.of(table.schema.kinds), "text": ""}
        if details := _type_details(table.schema):
            identity[f"the categories or zones of {name}"] = {"hash": prints.of(details), "text": "", "default": ""}
    for name, value in arguments.items():
        identity[name] = {"hash": digest(prints.of(value)), "text": _text(value)}
        if name in defaults and prints.of(defaults[name]) == prints.of(value):
            identity[name]["default"] = ""
    for name, hashes in prints.code.items():
        identity[f"the code of {name}"] = {"hash": digest(*sorted(hashes)), "text": ""}
    return identity


def _type_details(schema: Schema) -> list[object]:
    """What a model can see of a column but its values' digest cannot: the order of categories, and a time zone."""
    details: list[object] = []
    for dtype in map(schema.dtypes.get, schema.names):
        if isinstance(dtype, pd.CategoricalDtype):
            details.append((dtype.categories.tolist(), dtype.ordered))
        elif dtype is not None and dtype.kind == "M":
            details.append(str(getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)))
    return details


def _text(value: Any) -> str:
    if isinstance(value, list | tuple | dict) and len(value) > 10:
        return f"{len(value):,} items"
    text = redact(" ".join(str(getattr(value, "__qualname__", "") or repr(value)).split()))
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."


def key(identity: Identity) -> str:
    return digest(*(f"{name}={identity[name]['hash']}" for name in sorted(identity)))[:16]


def differences(stored: Identity, given: Identity) -> list[str]:
    """What differs between two runs, in words."""
    found = []
    for name in [name for name in given if name in stored]:
        old, new = stored[name], given[name]
        if old["hash"] != new["hash"]:
            found.append(name if old["text"] == new["text"] else f"{name} (was {old['text']}, is {new['text']})")
    if stored["method"] != given["method"]:
        return [difference for difference in found if difference.startswith("method")]
    # An option that only one of them has, as after an upgrade, makes no difference until it is used.
    return found or sorted(name for name in stored.keys() ^ given.keys() if "default" not in (stored | given)[name])
