"""A hash of an argument's meaning: its parameters, its arrays, and any code that the user wrote."""

import dis
import functools
import hashlib
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from daskconform.data.digest import Digest

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, np.dtype)
_MUTATORS = {"append", "add", "extend", "update", "setdefault", "pop", "clear", "write", "set"}
_CLASS_BOOKKEEPING = (
    "__doc__",
    "__module__",
    "__dict__",
    "__weakref__",
    "_abc_impl",
    "__annot",
    "__slotnames__",
)
_CLASS_BOOKKEEPING += ("__firstlineno__", "__static_attributes__", "__dataclass_", "__abstractmethods__")


@functools.cache
def is_library(module_name: str | None) -> bool:
    """Whether a module is installed, and so known by its name and version, or the user's own."""
    if module_name is None or module_name.partition(".")[0] in {"daskconform", "builtins"}:
        return True
    module = sys.modules.get(module_name)
    if module is None or module_name in {"__main__", "__mp_main__"}:
        return False
    file = Path(getattr(module, "__file__", None) or sysconfig.get_path("stdlib"))
    return bool({"site-packages", "dist-packages"} & set(file.parts)) or file.is_relative_to(
        sysconfig.get_path("stdlib")
    )


class Fingerprints:
    """Hashes values. ``code`` gathers, by name, the hash of each of the user's functions and classes met."""

    def __init__(self) -> None:
        self.code: dict[str, str] = {}
        self._known: dict[int, tuple[Any, str]] = {}  # holds the value too, so that its id is not reused

    def of(self, value: Any) -> str:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, "cycle"
            self._known[id(value)] = value, _hash(self._parts(value))
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> list[str]:
        of = self.of
        if type(value) in (list, tuple):
            return [of(item) for item in value]
        if type(value) in (set, frozenset):
            return sorted(of(item) for item in value)
        if isinstance(value, Mapping):
            return [f"{of(key)}:{of(item)}" for key, item in value.items()]
        if isinstance(value, np.ndarray):
            if value.dtype.names:  # the padding between fields is not initialised
                return [of(value[name]) for name in value.dtype.names]
            content = (
                of(value.tolist())
                if value.dtype.kind in "OT"
                else hashlib.sha256(value.tobytes()).hexdigest()
            )
            return [str(value.dtype), str(value.shape), content]
        if isinstance(value, pd.Series | pd.DataFrame):
            return [str(Digest.of(pd.DataFrame(value).reset_index())), of(list(pd.DataFrame(value).columns))]
        if isinstance(value, types.ModuleType):
            return [value.__name__]
        if isinstance(value, types.CodeType):
            return [value.co_code.hex(), of(value.co_consts), of(value.co_names)]
        if isinstance(value, type | types.FunctionType):
            return self._named(value)
        if isinstance(value, property | functools.cached_property | staticmethod | classmethod):
            return [of(getattr(value, name, None)) for name in ("fget", "func", "__func__")]
        if hasattr(value, "__wrapped__"):
            return [of(value.__wrapped__)]
        if type(value).__name__ == "FrozenEstimator":
            return ["frozen", _Fitted(self).of(value.estimator)]
        return [of(type(value)), of(self._state(value))]

    def _state(self, value: Any) -> Any:
        if hasattr(value, "get_params"):  # all that a clone keeps
            return value.get_params(deep=False), getattr(value, "_sklearn_output_config", None)
        return _pickled_state(value)

    def _named(self, value: Any) -> list[str]:
        name = value.__qualname__
        if is_library(value.__module__):
            made_at_run_time = "<locals>" in name and isinstance(value, types.FunctionType)
            return [f"{value.__module__}.{name}", self.of(_closure(value)) if made_at_run_time else ""]
        if isinstance(value, type):
            members = {
                key: item for key, item in vars(value).items() if not key.startswith(_CLASS_BOOKKEEPING)
            }
            scratch = {
                n for item in members.values() if hasattr(item, "__code__") for n in _written(item.__code__)
            }
            content = self.of((value.__bases__, {k: members[k] for k in sorted(members) if k not in scratch}))
        else:
            content = self.of((value.__code__, value.__defaults__, value.__kwdefaults__, _references(value)))
        self.code[name] = _hash([self.code.get(name, ""), content])
        return [name, content]


class _Fitted(Fingerprints):
    """For a model fitted beforehand, whose fitted state is the argument."""

    def __init__(self, outer: Fingerprints) -> None:
        super().__init__()
        self.code = outer.code

    def _state(self, value: Any) -> Any:
        return _pickled_state(value)


def _pickled_state(value: Any) -> Any:
    try:
        reduced = value.__reduce_ex__(4)
    except TypeError:  # a lock, an open file or the like: nothing that a result can depend on
        return None
    if isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]


def _closure(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def _references(function: Any) -> dict[str, Any]:
    """The outside values that a function reads, less those that it uses as a log, counter or cache."""
    steps = list(_instructions(function.__code__))
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    found = {name: function.__globals__[name] for name in names & function.__globals__.keys()} | _closure(
        function
    )
    attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    for name, module in list(found.items()):
        if isinstance(module, types.ModuleType) and not is_library(module.__name__):
            found |= {f"{name}.{key}": vars(module)[key] for key in attributes & vars(module).keys()}
    scratch = _written(function.__code__)
    return {name: found[name] for name in sorted(found) if name not in scratch}


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _written(code: types.CodeType) -> set[str]:
    steps = list(_instructions(code))
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_ATTR")}
    for load, following, then in zip(steps, steps[1:], steps[2:], strict=False):
        called = following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in _MUTATORS
        assigned = following.opname.startswith("LOAD") and then.opname in ("STORE_SUBSCR", "COPY")
        if load.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR") and (called or assigned):
            written.add(load.argval)
    return written


def _hash(parts: list[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()[:32]
