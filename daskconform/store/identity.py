"""What makes two calls the same run."""

from collections.abc import Mapping
from typing import Any

from daskconform.data.table import Table
from daskconform.data.urls import redact
from daskconform.store.fingerprint import Fingerprints, digest

Identity = dict[str, dict[str, str]]
"""For each thing that decides the answer, a ``hash`` to compare and a short ``text`` to show."""

_LONGEST_TEXT = 160


def identify(arguments: Mapping[str, Any], tables: Mapping[str, Table]) -> Identity:
    identity: Identity = {}
    prints = Fingerprints()
    for name, table in tables.items():
        for part, rows in table.digests.items():
            label = {"X": f"the content of {name}", "y": "the content of y"}.get(part, f"the index of {name}")
            identity[label] = {"hash": f"{rows.rows}-{rows.ordered}", "text": f"{rows.rows:,} rows"}
        names = list(map(str, table.schema.names))
        identity[f"the columns of {name}"] = {"hash": prints.of(names), "text": _text(names)}
        identity[f"the column types of {name}"] = {"hash": prints.of(table.schema.kinds), "text": ""}
    for name, value in arguments.items():
        identity[name] = {"hash": digest(prints.of(value)), "text": _text(value)}
    for name, hashes in prints.code.items():
        identity[f"the code of {name}"] = {"hash": digest(*sorted(hashes)), "text": ""}
    return identity


def _text(value: Any) -> str:
    if isinstance(value, list | tuple | dict) and len(value) > 10:
        return f"{len(value):,} items"
    text = redact(" ".join(str(getattr(value, "__qualname__", "") or repr(value)).split()))
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."


def key(identity: Identity) -> str:
    return digest(*(f"{name}={identity[name]['hash']}" for name in sorted(identity)))[:16]


def differences(stored: Identity, given: Identity) -> list[str]:
    found = []
    for name in [name for name in given if name in stored]:
        old, new = stored[name], given[name]
        if old["hash"] != new["hash"]:
            found.append(name if old["text"] == new["text"] else f"{name} (was {old['text']}, is {new['text']})")
    if stored["method"] != given["method"]:
        return [difference for difference in found if difference.startswith("method")]
    return found or sorted(stored.keys() ^ given.keys())
