"""How a table in memory, or one partition of a Dask table, becomes a block."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from daskconform.data.block import Block, Features, Vector, column_values
from daskconform.data.columns import RULES, as_column
from daskconform.data.matching import (
    check_dask_gaps,
    match_columns,
    match_missing_text,
    match_types,
    select_columns,
    undo_dask_text,
    with_plain_text,
)
from daskconform.data.row_keys import as_times
from daskconform.data.schema import Dtype, Schema
from daskconform.data.target import as_targets, as_vector


@dataclass(frozen=True)
class Conversion:
    """``split`` gives the features and vectors that a store's digests describe, and ``block`` finishes them.

    Vectors are keyed by their arguments' names, "y" among them.
    """

    from_dask: bool = False
    classes: bool = False  # whether y holds class labels
    targets: tuple[Hashable, ...] = ()  # the names of y's columns, if it has several
    array_names: tuple[Hashable, ...] | None = None  # the column names that came with an array
    frame_names: tuple[Hashable, ...] | None = None  # a Dask frame's, which its partitions may have in any order
    # The column that holds each of these vectors; for several targets, a list of columns.
    taken_out: Mapping[str, Hashable | list[Hashable]] = field(default_factory=dict)
    kept: Mapping[str, int] = field(default_factory=dict)  # the position of the feature that is each of these
    like: Schema | None = None  # for new rows, the training rows' columns
    dtypes: Mapping[Hashable, Dtype] = field(default_factory=dict)  # the types to give these features

    def vector(self, name: str, values: Any) -> Vector:
        if name == "y":
            return as_targets(values, self.targets) if self.targets else as_vector(values, self.classes)
        column = as_column(name, values, RULES[name].numeric)
        if name == "sample_weight":
            return np.asarray(column, dtype=np.float64)
        return as_times(column) if name == "time" else column

    def split(self, X: Any) -> tuple[Features, dict[str, Vector]]:
        if sparse.issparse(X):
            X = X.tocsr()
        elif self.array_names is not None:
            X = pd.DataFrame(X, columns=list(self.array_names), copy=False)
        if self.frame_names is not None:
            X = select_columns(X, self.frame_names, "A partition of the Dask frame", "its first partition")
        vectors = {name: self.vector(name, X[column]) for name, column in self.taken_out.items()}
        if vectors:
            X = X.drop(columns=columns_in(self.taken_out.values()))
        if self.like is not None:
            X = match_columns(X, self.like)
            if self.from_dask and self.like.is_frame:
                check_dask_gaps(X, self.like)
                X = undo_dask_text(X, self.like)
        return with_plain_text(X) if self.from_dask else X, vectors

    def block(self, X: Features, vectors: Mapping[str, Vector], start: int) -> Block:
        X = match_types(X, self.dtypes)
        if self.like is not None:
            X = match_missing_text(X, self.like)
        columns = {name: self.vector(name, column_values(X, position)) for name, position in self.kept.items()}
        columns |= vectors
        return Block(X, columns.pop("y", None), start, columns)


def columns_in(named: Iterable[Hashable | list[Hashable]]) -> list[Hashable]:
    """Names, and lists of names, as one list."""
    return [column for own in named for column in (own if isinstance(own, list) else [own])]
