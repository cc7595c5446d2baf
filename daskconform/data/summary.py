"""What one look at an input finds out: its size, faults in its vectors, and the hashes that a store needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskconform.data.block import Features, Vector, count_bytes
from daskconform.data.columns import RULES, ValueCount, unique_levels
from daskconform.data.digest import Digest
from daskconform.data.target import Target


@dataclass
class InputSummary:
    """Of some rows' features, vectors or both. The mappings are keyed by the vectors' names, such as "y"."""

    nbytes: int
    target: Target
    counts: dict[str, ValueCount]
    distinct: dict[str, pd.Index]
    digests: dict[str, Digest]  # also of "X" and the "index"

    @classmethod
    def of(
        cls,
        X: Features | None,
        vectors: Mapping[str, Vector],
        columns: Mapping[str, Vector],
        classes: bool,
        digests: bool,
    ) -> "InputSummary":
        """``vectors`` are those that are no features. ``columns`` are the row columns, features or not."""
        hashed = {"X": X, **vectors} if digests else {}
        return cls(
            (0 if X is None else count_bytes(X)) + sum(8 * values.size for values in vectors.values()),
            Target.of(np.asarray(vectors["y"]), classes) if "y" in vectors else Target(),
            {name: ValueCount.of(name, values) for name, values in vectors.items()},
            {name: unique_levels([values], name) for name, values in columns.items() if RULES[name].has_levels},
            {name: Digest.of(values) for name, values in hashed.items() if values is not None},
        )

    @classmethod
    def merge(cls, parts: Sequence["InputSummary"]) -> "InputSummary":
        """Of the whole input, given its parts in the order of their rows."""
        return cls(
            sum(part.nbytes for part in parts),
            sum((part.target for part in parts), Target()),
            {name: sum(found, ValueCount()) for name, found in _by_name([part.counts for part in parts]).items()},
            {name: unique_levels(found, name) for name, found in _by_name([part.distinct for part in parts]).items()},
            {name: sum(found, Digest()) for name, found in _by_name([part.digests for part in parts]).items()},
        )

    def check(self, owner: str, rows: int) -> None:
        """Refuse vectors that do not suit the table ``owner``, which has ``rows`` rows."""
        for name, count in self.counts.items():
            count.check(name, owner, rows)
        self.target.check()

    def table_fields(self) -> dict[str, Any]:
        """The fields of a `Table` that come from here."""
        return vars(self)


def _by_name(mappings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    grouped: dict[str, list[Any]] = {}
    for mapping in mappings:
        for name, value in mapping.items():
            grouped.setdefault(name, []).append(value)
    return grouped
