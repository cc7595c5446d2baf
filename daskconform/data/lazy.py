"""Dask inputs. A first pass finds each partition's real length; every later pass checks that its rows are the same."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.task_spec import GraphNode, Task, TaskRef

from daskconform._compat.collections import meta_of
from daskconform.data.block import Block, Features, Vector, join_vectors
from daskconform.data.conversion import Conversion
from daskconform.data.digest import Digest, spot_check
from daskconform.data.matching import is_same_type, with_more_categories
from daskconform.data.pairing import reordered
from daskconform.data.partitions import Partitions
from daskconform.data.schema import Dtype, Schema, holds_other_objects, markers_in, object_columns
from daskconform.data.summary import InputSummary
from daskconform.data.table import Broadcast, Table
from daskconform.errors import InputError

Compute = Callable[[Sequence[Task], Mapping[Any, Any]], list[Any]]
"""``compute(tasks, graph)`` runs tasks that may refer to the keys of ``graph``."""


@dataclass(kw_only=True)
class LazyTable(Table):
    """A Dask input. Each partition of X that has rows is a block."""

    conversion: Conversion
    parts: list[GraphNode | TaskRef]  # for each block, its partition of X
    checksums: list[int]
    lazy_vectors: dict[str, list[Task]]  # for each block, the task that cuts its rows from a separate Dask vector
    vectors: dict[str, Vector]  # those given in memory
    index_like: pd.Index | None  # an empty index, if the frame's is named
    sources: list[Any]  # keep the futures of persisted inputs alive

    lazy = True

    def node(self, index: int, broadcast: Broadcast) -> Task:
        start, stop = map(int, self.bounds[index : index + 2])
        conversion = broadcast((self.name, "conversion"), lambda: self.conversion)
        given = {name: values[start:stop] for name, values in self.vectors.items()}
        own = broadcast((self.name, index), lambda: given) if given else {}
        separate = {name: tasks[index] for name, tasks in self.lazy_vectors.items()}
        arguments = self.parts[index], conversion, self.checksums[index], start, own, tuple(separate)
        return Task(None, _load, *arguments, *separate.values())


@dataclass
class _PartitionSummary:
    """What the first pass found in one partition of X, or of a separate vector."""

    rows: int
    checksum: int
    summary: InputSummary
    index: Digest  # empty unless asked for
    categories: dict[Hashable, pd.CategoricalDtype] = field(default_factory=dict)
    markers: set[tuple[Hashable, str]] = field(default_factory=set)  # see `markers_in`
    not_text: set[Hashable] = field(default_factory=set)  # the columns that hold other objects


def read_lazily(
    X: Any,
    vectors: Mapping[str, Any],
    conversion: Conversion,
    schema: Schema,
    compute: Compute,
    digests: bool,
    argument: str,
) -> LazyTable:
    """Make the first pass over a Dask X and its separate vectors, each in memory or with partitions of its own."""
    features = Partitions.of(X)
    lazy = {name: Partitions.of(values) for name, values in vectors.items() if dask.is_dask_collection(values)}
    graph = {key: node for source in (features, *lazy.values()) for key, node in source.graph.items()}
    index = meta_of(X).index[:0] if isinstance(X, dd.DataFrame | dd.Series) else None
    named = index is not None and any(name is not None for name in index.names)
    labelled = pd.Series | pd.DataFrame | dd.Series | dd.DataFrame
    paired = [name for name, values in vectors.items() if index is not None and isinstance(values, labelled)]

    hash_index = bool(paired) or (named and digests)
    tasks = [Task(None, _summarise_features, node, conversion, digests, hash_index) for node in features.nodes]
    for name, source in lazy.items():
        tasks += [Task(None, _summarise_vector, n, name, conversion, digests, name in paired) for n in source.nodes]
    results = iter(compute(tasks, graph))
    found: list[_PartitionSummary] = list(islice(results, len(features.nodes)))
    separate = {name: list(islice(results, len(source.nodes))) for name, source in lazy.items()}
    given = {name: values for name, values in vectors.items() if name not in lazy}
    separate |= {name: [_summarise_vector(v, name, conversion, digests, name in paired)] for name, v in given.items()}

    index_digest = sum((part.index for part in found), Digest())
    for name in paired:
        if sum((part.index for part in separate[name]), Digest()).is_reordering_of(index_digest):
            raise reordered(name, argument)
    summary = InputSummary.merge([part.summary for parts in (found, *separate.values()) for part in parts])
    if named and digests:
        summary.digests["index"] = index_digest
    filled = [i for i, part in enumerate(found) if part.rows]
    bounds = np.cumsum([0, *(found[i].rows for i in filled)])
    summary.check(argument, int(bounds[-1]))
    categories = _unite_categories([found[i].categories for i in filled], conversion.dtypes)
    schema = schema.with_markers(marker for part in found for marker in part.markers)
    not_text = {name for part in found for name in part.not_text}
    dtypes = {name: dtype for name, dtype in schema.dtypes.items() if name not in not_text}
    of_vectors = Conversion(classes=conversion.classes, targets=conversion.targets)
    return LazyTable(
        schema=replace(schema, dtypes={**dtypes, **categories}),
        bounds=bounds,
        graph=graph,
        conversion=replace(conversion, dtypes={**conversion.dtypes, **categories}),
        parts=[features.nodes[i] for i in filled],
        checksums=[found[i].checksum for i in filled],
        lazy_vectors={name: _align(name, lazy[name], separate[name], bounds, of_vectors) for name in lazy},
        vectors={name: conversion.vector(name, values) for name, values in given.items()},
        index_like=index if named and (schema.is_frame or schema.row_shape == ()) else None,
        sources=[source.source for source in (features, *lazy.values())],
        **summary.table_fields(),
    )


def _summarise_features(partition: Any, conversion: Conversion, digests: bool, index: bool) -> _PartitionSummary:
    X, vectors = conversion.split(partition)
    block = conversion.block(X, vectors, 0)
    dtypes = block.X.dtypes.items() if isinstance(X, pd.DataFrame) else ()
    found = _PartitionSummary(
        len(block),
        _checksum(X, vectors),
        InputSummary.of(X, vectors, block.columns, conversion.classes, digests),
        Digest.of(partition.index) if index else Digest(),
        {name: dtype for name, dtype in dtypes if isinstance(dtype, pd.CategoricalDtype)},
    )
    if conversion.like is not None:  # new rows only follow the training rows
        return found
    not_text = {name for name, column in object_columns(block.X).items() if holds_other_objects(column)}
    return replace(found, markers=markers_in(block.X), not_text=not_text)


def _summarise_vector(part: Any, name: str, conversion: Conversion, digests: bool, index: bool) -> _PartitionSummary:
    values = conversion.vector(name, part)
    summary = InputSummary.of(None, {name: values}, {name: values}, conversion.classes, digests)
    return _PartitionSummary(len(values), spot_check(values), summary, Digest.of(part.index) if index else Digest())


def _checksum(X: Features, vectors: Mapping[str, Vector]) -> int:
    return spot_check(X) + sum(map(spot_check, vectors.values()))


def _require_unchanged(checksum: int, expected: int) -> None:
    if checksum != expected:
        raise InputError(
            "The rows of a Dask input, or their order, changed between two passes over it, as they can after a "
            "merge, a shuffle or unseeded sampling. Write it to Parquet first, and read that back."
        )


def _load(
    partition: Any,
    conversion: Conversion,
    checksum: int,
    start: int,
    given: dict[str, Vector],
    names: tuple[str, ...],
    *separate: Vector,
) -> Block:
    X, vectors = conversion.split(partition)
    _require_unchanged(_checksum(X, vectors), checksum)
    return conversion.block(X, vectors | given | dict(zip(names, separate, strict=True)), start)


def _align(
    name: str, source: Partitions, found: list[_PartitionSummary], bounds: np.ndarray, conversion: Conversion
) -> list[Task]:
    """For each block, a task that joins its rows of a vector from the partitions that hold them."""
    edges, tasks = np.cumsum([0, *(part.rows for part in found)]), []
    for start, stop in pairwise(bounds):
        overlapping = range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop, "left"))
        cuts = {j: slice(int(max(start - edges[j], 0)), int(stop - edges[j])) for j in overlapping if found[j].rows}
        expected = [(found[j].checksum, rows) for j, rows in cuts.items()]
        tasks.append(Task(None, _load_vector, name, conversion, expected, *(source.nodes[j] for j in cuts)))
    return tasks


def _load_vector(name: str, conversion: Conversion, cuts: list[tuple[int, slice]], *partitions: Any) -> Vector:
    pieces = []
    for partition, (checksum, rows) in zip(partitions, cuts, strict=True):
        values = conversion.vector(name, partition)
        _require_unchanged(spot_check(values), checksum)
        pieces.append(values[rows].copy())  # a view would keep the whole partition alive
    return join_vectors(pieces)


def _unite_categories(
    seen: list[dict[Hashable, pd.CategoricalDtype]], training: Mapping[Hashable, Dtype]
) -> dict[Hashable, pd.CategoricalDtype]:
    """One dtype for each categorical column, as the whole column would have in memory.

    ``seen`` has each partition's. For new rows, the categories in ``training`` keep their places at the front.
    """
    united = {}
    for name in {name for dtypes in seen for name in dtypes}:
        first, *others = (dtypes[name] for dtypes in seen if name in dtypes)
        if all(is_same_type(first, other) for other in others):
            united[name] = first
            continue
        if any(dtype.ordered for dtype in (first, *others)):
            raise InputError(
                f"The partitions of column {name!r} order different categories. "
                "Give the column one pandas.CategoricalDtype."
            )
        levels = first.categories.append([other.categories for other in others]).unique()
        known = training.get(name, pd.CategoricalDtype(levels[:0]))
        united[name] = with_more_categories(known, levels)
    return united
