"""A hash of an argument's meaning: its parameters, its arrays, and any code that the user wrote.

Values that could give different results must never hash alike. Equal values should hash alike in any process.
"""

import copyreg
import functools
import hashlib
import io
import os
import threading
import types
import uuid
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from daskconform._compat.cloning import settings_kept_by_clone
from daskconform.store import code

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, np.dtype)
_INERT = (
    *(type(lock) for lock in (threading.Lock(), threading.RLock(), os.environ)),
    *(threading.local, io.TextIOBase, weakref.WeakKeyDictionary, weakref.WeakSet),
    *(types.GetSetDescriptorType, types.MemberDescriptorType),
)
_CLASS_BOOKKEEPING = (
    *("__doc__", "__module__", "__dict__", "__weakref__", "_abc_impl", "__annot", "__slotnames__"),
    *("__firstlineno__", "__static_attributes__", "__dataclass_", "__abstractmethods__"),
)
# In scikit-learn's fitted models: timings, thread counts and an address.
_FIT_BOOKKEEPING = {"_sklearn_version", "cv_results_", "refit_time_", "n_threads", "max_n_threads", "_stop_words_id"}
_SEARCH_TREES = ("sklearn.neighbors._kd_tree", "sklearn.neighbors._ball_tree")
# Stores hold hashes of this package's own classes: these are the module names and fields that they are hashed by.
_HASHED_MODULES = {
    "Candidates": "daskconform.analyses.candidates",
    **dict.fromkeys(["Listed", "Grid", "Subsets"], "daskconform.engines.variants"),
    **dict.fromkeys(["Normalized", "Signed", "Quantiles"], "daskconform.analyses.scores"),
}
_UNHASHED_AT_DEFAULT = {("Normalized", "cv")}
_THIS_PROCESS = uuid.uuid4().hex


class Fingerprints:
    """Hashes values. ``code`` gathers, by name, the hashes of the user's functions, classes and packages met."""

    def __init__(self) -> None:
        self.code: dict[str, set[str]] = defaultdict(set)
        self._known: dict[tuple[int, bool], tuple[Any, str]] = {}  # holds the value, so that its id is not reused
        self._open: dict[tuple[int, bool], int] = {}  # the depth of each value whose hash is being worked out
        self._partial: dict[tuple[int, bool], int] = {}  # known only within the open value at that depth
        self._reached = 0  # the least depth that the value in hand refers back to

    def of(self, value: Any, cloned: bool = True) -> str:
        """An estimator that will be ``cloned`` is known by its parameters; any other by its fitted state too."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, _PLAIN):
            return repr(value)
        key = id(value), cloned and not isinstance(value, type | types.FunctionType)
        if key in self._open:
            self._reached = min(self._reached, self._open[key])
            return f"{len(self._open) - self._open[key]} up"
        if key in self._known:
            self._reached = min(self._reached, self._partial.get(key, self._reached))
            return self._known[key][1]
        return self._work_out(value, key)

    def _work_out(self, value: Any, key: tuple[int, bool]) -> str:
        """A value that refers back to one that holds it lacks that one's content, so its hash is not kept."""
        outer, earlier = self._reached, len(self._partial)
        depth = self._reached = self._open[key] = len(self._open)
        self._known[key] = value, digest(*self._parts(value, key[1]))
        del self._open[key]
        if self._reached < depth:
            self._partial[key] = self._reached
        else:
            while len(self._partial) > earlier:
                del self._known[self._partial.popitem()[0]]
        self._reached = min(outer, self._reached)
        return self._known[key][1]

    def _parts(self, value: Any, cloned: bool) -> list[str]:
        kind, of = type(value), self.of
        if kind in (list, tuple):
            return [kind.__name__, *(of(item, cloned) for item in value)]
        if kind in (set, frozenset):
            return ["set", *sorted(of(item, cloned) for item in value)]
        if kind in (dict, types.MappingProxyType):
            return ["dict", *(f"{of(key, cloned)}:{of(item, cloned)}" for key, item in value.items())]
        if isinstance(value, np.ndarray):
            return self._array(value, cloned)
        if isinstance(value, type | types.FunctionType):
            return self._named(value)
        if isinstance(value, _INERT):
            return [kind.__name__]
        if _is_cloned_from_parameters(value) and cloned:
            return [of(kind), of(value.get_params(deep=False)), of(settings_kept_by_clone(value))]
        # This package's own objects, such as a grid, hold estimators only to clone them.
        return [of(kind), of(_state(value), cloned and str(kind.__module__).startswith("daskconform."))]

    def _array(self, value: np.ndarray, cloned: bool) -> list[str]:
        if value.dtype.names:  # the padding between fields is not initialised
            return [self.of({name: value[name] for name in value.dtype.names})]
        if value.dtype.kind in "OT" or np.ma.isMaskedArray(value):
            return [str(value.dtype), str(value.shape), self.of(value.tolist(), cloned)]
        return [str(value.dtype), str(value.shape), hashlib.sha256(value.tobytes()).hexdigest()]

    def _named(self, value: Any) -> list[str]:
        name, module = value.__qualname__, value.__module__
        if code.is_named_by_library(value):
            if not code.is_core(module):
                self.code[f"the package {module.partition('.')[0]}"].add(code.release_of(module))
            return [f"{_HASHED_MODULES.get(name, module) if module.startswith('daskconform.') else module}.{name}"]
        content: Any
        if isinstance(value, type):
            members = {key: item for key, item in vars(value).items() if not key.startswith(_CLASS_BOOKKEEPING)}
            methods = [item for item in members.values() if isinstance(item, types.FunctionType)]
            content = value.__bases__, code.without_logs(members, methods)
        else:
            content = value.__code__, value.__defaults__, value.__kwdefaults__, code.references(value)
        hashed = self.of(content, False)
        if not code.is_library(module):
            self.code[name].add(hashed)
        return [name, hashed]


def _is_cloned_from_parameters(value: Any) -> bool:
    usual = BaseEstimator.__sklearn_clone__
    return hasattr(value, "get_params") and getattr(type(value), "__sklearn_clone__", usual) is usual


def _state(value: Any) -> Any:
    """What an object holds, apart from its class."""
    if isinstance(value, types.CodeType):
        arguments = value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
        return value.co_code, value.co_consts, value.co_names, value.co_freevars, value.co_exceptiontable, arguments
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property | functools.cached_property | staticmethod | classmethod):
        return [getattr(value, name, None) for name in ("fget", "fset", "func", "__func__")]
    if isinstance(value, pd.DataFrame):
        return value.columns, value.index, [column.array for _, column in value.items()]
    if isinstance(value, pd.Series):
        return value.name, value.index, value.array
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):  # without their caches and Arrow chunks
        levels = getattr(value.dtype, "categories", None), getattr(value.dtype, "ordered", None)
        return str(value.dtype), levels, getattr(value, "names", None), np.asarray(value)
    if type(value).__module__ in _SEARCH_TREES:  # without their counts of queries
        return [part for part in value.__getstate__() if not isinstance(part, int)]
    if any(base.__module__ == "catboost.core" for base in type(value).__mro__) and hasattr(value, "is_fitted"):
        value = _without_training_log(value) if value.is_fitted() else value
    if sparse.issparse(value):
        cells = value.tocsr().sorted_indices()
        return value.shape, cells.indptr, cells.indices, cells.data
    if code.is_library(type(value).__module__) and "__wrapped__" in getattr(value, "__dict__", ()):
        # A cache or a compiler, whose own state changes with use.
        return value.__wrapped__, getattr(value, "otypes", None)
    return _pickled_state(value)


def _without_training_log(catboost_model: Any) -> Any:
    """A copy without the time and the random id of its training, which differ between equal models."""
    copy = catboost_model.copy()
    metadata = copy.get_metadata()
    for key in {"train_finish_time", "model_guid", "training", "output_options", "params"} & set(metadata):
        del metadata[key]
    return copy


def _pickled_state(value: Any) -> Any:
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # its content cannot be told, so it equals only itself
        return _THIS_PROCESS, id(value)
    if isinstance(reduced, str):
        return getattr(value, "__module__", None), reduced
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
    if len(parts) > 2 and type(parts[2]) is dict:
        kind = type(value)
        skipped = _FIT_BOOKKEEPING if kind.__module__.startswith("sklearn.") else {"_sklearn_version"}
        if str(kind.__module__).startswith("daskconform."):
            added = {name for owner, name in _UNHASHED_AT_DEFAULT if owner == kind.__name__}
            skipped = skipped | {name for name in added if parts[2][name] == getattr(kind, name)}
        parts[2] = {
            name: item
            for name, item in sorted(parts[2].items(), key=lambda entry: str(entry[0]))
            if name not in skipped and not isinstance(getattr(kind, str(name), None), functools.cached_property)
        }
    return parts


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()[:32]
