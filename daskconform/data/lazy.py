"""Dask inputs. One survey finds each partition's real length; every later pass checks that it still holds."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from dask._task_spec import convert_legacy_graph
from dask.core import flatten
from dask.task_spec import Alias, DataNode, Task, TaskRef

from daskconform.data.block import Block, Features, column_values, count_bytes
from daskconform.data.digest import Digest, spot_check
from daskconform.data.form import Form, Wants, unique_levels
from daskconform.data.pairing import reordered
from daskconform.data.schema import Schema
from daskconform.data.table import Share, Table
from daskconform.data.target import Target, as_vector
from daskconform.errors import InputError

Compute = Callable[[Sequence[Task], Mapping[Any, Any]], list[Any]]
"""``compute(tasks, graph)`` runs tasks that may refer to the keys of ``graph``."""


@dataclass
class Partitions:
    """A collection optimised once, so that every pass sees the same partitions."""

    graph: dict[Any, Any]
    nodes: list[Any]
    source: Any  # keeps the futures of a persisted collection alive

    @classmethod
    def of(cls, collection: Any) -> "Partitions":
        if isinstance(collection, da.Array):
            if collection.ndim == 2 and collection.numblocks[1] > 1:
                known = not np.isnan(collection.shape[0])
                collection = collection.rechunk({0: "auto", 1: -1} if known else {1: -1})
            tasks = collection.__dask_optimize__(collection.__dask_graph__(), collection.__dask_keys__())
        else:
            collection = collection.optimize()
            tasks = collection.__dask_graph__()
        graph = convert_legacy_graph(dict(tasks))
        # from_delayed leaves aliases that name their target as their own key, which breaks later fusion.
        graph |= {key: Alias(key, node.target) for key, node in graph.items() if isinstance(node, Alias)}
        return cls(graph, [_inline(key, graph) for key in flatten(collection.__dask_keys__())], collection)


def _inline(key: Any, graph: Mapping[Any, Any]) -> Any:
    """A read that needs no other task runs inside its user, so that the block is never stored or moved."""
    node = graph.get(key)
    while isinstance(node, Alias) and node.target in graph and node.target != node.key:
        node = graph[node.target]
    return node if isinstance(node, Task | DataNode) and not node.dependencies else TaskRef(key)


@dataclass
class _Survey:
    """What one partition of X, or of a separate y, holds."""

    rows: int
    check: int
    nbytes: int = 0
    target: Target = field(default_factory=Target)
    digests: dict[str, Digest] = field(default_factory=dict)
    categories: dict[Hashable, pd.CategoricalDtype] = field(default_factory=dict)
    levels: pd.Index | None = None


@dataclass(kw_only=True)
class LazyTable(Table):
    form: Form
    parts: list[Any]
    checks: list[int]
    y_parts: list[list[Any]] | None  # for each block, the nodes of its stretches of a separate Dask y
    y_values: np.ndarray | None
    index_like: pd.Index | None  # an empty index, if the frame's is named
    sources: tuple[Any, ...]

    lazy = True

    def node(self, index: int, share: Share) -> Any:
        start, stop = map(int, self.bounds[index : index + 2])
        y_values, y = self.y_values, [] if self.y_parts is None else self.y_parts[index]
        if y_values is not None:
            y = [share((self.name, index), lambda: y_values[start:stop])]
        form = share((self.name, "form"), lambda: self.form)
        return Task(None, _load, self.parts[index], form, self.checks[index], start, *y)


def _checksum(X: Features, y: np.ndarray | None) -> int:
    return spot_check(X) ^ (0 if y is None else spot_check(y))


def _changed() -> InputError:
    return InputError(
        "The rows of a Dask input, or their order, changed between two passes over it, as they can after a "
        "merge, a shuffle or unseeded sampling. Write it to Parquet first, and read that back."
    )


def _load(partition: Any, form: Form, check: int, start: int, *stretches: np.ndarray) -> Block:
    X, y = form.split(partition)
    if _checksum(X, y) != check:
        raise _changed()
    return Block(form.with_categories(X), np.concatenate(stretches) if stretches else y, start)


def _load_stretch(partition: Any, classes: bool, check: int, first: int, last: int) -> np.ndarray:
    y = as_vector(partition, classes)
    if spot_check(y) != check:
        raise _changed()
    return y[first:last]


def _survey_features(partition: Any, form: Form, wants: Wants, by: int | None, index: bool) -> _Survey:
    X, y = form.split(partition)
    survey = _Survey(X.shape[0], _checksum(X, y), count_bytes(X))
    if y is not None:
        survey.target = Target.of(y, form.classes)
    hashed = {"X": X, "y": y} if wants.digests else {}
    if index:
        hashed["index"] = partition.index
    survey.digests = {name: Digest.of(values) for name, values in hashed.items() if values is not None}
    if isinstance(X, pd.DataFrame):
        survey.categories = {name: dtype for name, dtype in X.dtypes.items() if dtype == "category"}
    if by is not None:
        survey.levels = unique_levels([column_values(X, by)])
    return survey


def _survey_target(partition: Any, classes: bool, wants: Wants, index: bool) -> _Survey:
    y = as_vector(partition, classes)
    digests = {"y": Digest.of(y)} if wants.digests else {}
    if index:
        digests["y index"] = Digest.of(partition.index)
    return _Survey(len(y), spot_check(y), target=Target.of(y, classes), digests=digests)


def lazy_table(X: Any, y: Any, form: Form, schema: Schema, wants: Wants, compute: Compute) -> LazyTable:
    """Survey X and y, which is None, in memory or a Dask collection with partitions of its own."""
    features = Partitions.of(X)
    targets = Partitions.of(y) if hasattr(y, "__dask_graph__") else None
    graph = {**features.graph, **(targets.graph if targets else {})}
    index = X._meta.index if isinstance(X._meta, pd.DataFrame) else None
    named = index is not None and index.name is not None
    paired = index is not None and isinstance(getattr(y, "_meta", y), pd.Series | pd.DataFrame)
    by = None if wants.by is None else schema.position(wants.by, "by")

    hash_index = paired or (named and wants.digests)
    tasks = [Task(None, _survey_features, node, form, wants, by, hash_index) for node in features.nodes]
    if targets:
        tasks += [Task(None, _survey_target, node, form.classes, wants, paired) for node in targets.nodes]
    surveys: list[_Survey] = compute(tasks, graph)
    if y is not None and targets is None:
        surveys.append(_survey_target(y, form.classes, wants, paired))

    digests: dict[str, Digest] = {}
    for survey in surveys:
        digests.update({name: digests.get(name, Digest()) + part for name, part in survey.digests.items()})
    if paired and digests.pop("y index").is_reordering_of(digests["index"]):
        raise reordered("y", "X")
    if not named:
        digests.pop("index", None)
    filled = [i for i in range(len(features.nodes)) if surveys[i].rows]
    bounds = np.cumsum([0, *(surveys[i].rows for i in filled)])
    target = sum((survey.target for survey in surveys), Target())
    if y is not None or form.target is not None:
        target.check(int(bounds[-1]))
    y_surveys = surveys[len(features.nodes) :]
    return LazyTable(
        schema=schema,
        bounds=bounds,
        nbytes=sum(surveys[i].nbytes for i in filled) + 8 * target.rows,
        target=target,
        levels=None if by is None else unique_levels([surveys[i].levels for i in filled]),
        digests=digests,
        graph=graph,
        form=replace(form, categories=_unite_categories([surveys[i].categories for i in filled])),
        parts=[features.nodes[i] for i in filled],
        checks=[surveys[i].check for i in filled],
        y_parts=None if targets is None else _align(bounds, targets.nodes, y_surveys, form.classes),
        y_values=as_vector(y, form.classes) if y is not None and targets is None else None,
        index_like=index[:0] if named and index is not None and schema.is_frame else None,
        sources=(features.source, targets and targets.source),
    )


def _align(bounds: np.ndarray, nodes: list[Any], surveys: list[_Survey], classes: bool) -> list[list[Any]]:
    edges = np.cumsum([0, *(survey.rows for survey in surveys)])
    aligned = []
    for start, stop in pairwise(bounds):
        overlapping = range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop, "left"))
        spans = [(j, int(max(start - edges[j], 0)), int(stop - edges[j])) for j in overlapping if surveys[j].rows]
        aligned.append([Task(None, _load_stretch, nodes[j], classes, surveys[j].check, a, b) for j, a, b in spans])
    return aligned


def _unite_categories(seen: list[dict[Hashable, pd.CategoricalDtype]]) -> dict[Hashable, pd.CategoricalDtype]:
    """One dtype for each column whose partitions disagree, as pandas would give the whole column."""
    united = {}
    for name in {name for dtypes in seen for name in dtypes}:
        dtypes = [found[name] for found in seen if name in found]
        if len(dtypes) < len(seen) or not all(d.categories.equals(dtypes[0].categories) for d in dtypes):
            if any(dtype.ordered for dtype in dtypes):
                raise InputError(
                    f"The partitions of column {name!r} order different categories. "
                    "Give the column one pandas.CategoricalDtype."
                )
            levels = dtypes[0].categories.append([dtype.categories for dtype in dtypes[1:]])
            united[name] = pd.CategoricalDtype(levels.unique().sort_values())
    return united
