"""What makes two calls the same run."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from daskconform.data.table import Table
from daskconform.store.fingerprint import Fingerprints
from daskconform.store.location import redact

Identity = dict[str, dict[str, str]]
"""For each thing that decides the answer, a ``hash`` to compare and a short ``text`` to show."""


def identify(arguments: Mapping[str, Any], tables: Mapping[str, Table]) -> Identity:
    identity: Identity = {}
    for name, table in tables.items():
        for part, digest in table.digests.items():
            label = {"X": f"the content of {name}", "y": "the content of y"}.get(part, f"the index of {name}")
            identity[label] = {"hash": f"{digest.rows}-{digest.ordered}", "text": f"{digest.rows:,} rows"}
        identity[f"the columns of {name}"] = {
            "hash": Fingerprints().of(list(map(str, table.schema.names))),
            "text": "",
        }
    prints = Fingerprints()
    for name, value in arguments.items():
        identity[name] = {"hash": _short(prints.of(value)), "text": _text(value)}
    identity |= {f"the code of {name}": {"hash": code, "text": ""} for name, code in prints.code.items()}
    return identity


def _short(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def _text(value: Any) -> str:
    if isinstance(value, list | tuple | dict) and len(value) > 10:
        return f"{len(value):,} items"
    text = redact(" ".join(getattr(value, "__qualname__", "").split()) or " ".join(repr(value).split()))
    return text if len(text) <= 160 else text[:157] + "..."


def key(identity: Identity) -> str:
    return _short(json.dumps({name: entry["hash"] for name, entry in identity.items()}, sort_keys=True))[:16]


def differences(stored: Identity, given: Identity) -> list[str]:
    found = []
    for name in [name for name in given if name in stored]:
        old, new = stored[name], given[name]
        if old["hash"] != new["hash"]:
            found.append(
                name if old["text"] == new["text"] else f"{name} (was {old['text']}, is {new['text']})"
            )
    return found or sorted(stored.keys() ^ given.keys())
