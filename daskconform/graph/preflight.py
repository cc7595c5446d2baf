"""Checks of a cluster, made before any work so that a fault is one clear error."""

import asyncio
import io
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle
from distributed import Client

from daskconform.errors import ClusterError, InputError, StoreError
from daskconform.store.attempts import Attempt

_SAME_VERSION_PARTS = {"daskconform": 3, "sklearn": 3, "numpy": 1, "pandas": 1}
_passed: "weakref.WeakKeyDictionary[Client, set[Any]]" = weakref.WeakKeyDictionary()


class _ModuleFinder(cloudpickle.Pickler):
    """Notes the modules that unpickling will have to import."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented and isinstance(value, type | types.FunctionType):
            self.modules.add(value.__module__.partition(".")[0])
        elif isinstance(value, types.ModuleType):
            self.modules.add(value.__name__.partition(".")[0])
        return reduced


def _inspector() -> Callable[..., dict[str, Any]]:
    # Nested, so that it is pickled whole and runs where this package is missing.
    def inspect(modules: list[str], distributions: dict[str, str]) -> dict[str, Any]:
        from importlib import metadata, util

        found: dict[str, Any] = {name: "" for name in modules if name in sys.modules or util.find_spec(name)}
        for name in found.keys() & distributions.keys():
            known = list(metadata.distributions(name=distributions[name]))
            found[name] = getattr(sys.modules.get(name), "__version__", known[0].version if known else "")
        return found | {"Python": "{}.{}".format(*sys.version_info)}

    return inspect


def check_cluster(client: Client, user_objects: Any) -> None:
    """Refuse a cluster that lacks a module that the tasks need, or has a version that would break them."""
    finder = _ModuleFinder()
    try:
        finder.dump(user_objects)
    except Exception as error:
        raise InputError(f"An estimator or function cannot be pickled for the cluster: {error}") from error
    modules = sorted((finder.modules | _SAME_VERSION_PARTS.keys()) - sys.stdlib_module_names - {"__main__"})
    seen = (tuple(modules), frozenset(client.nthreads()))
    if seen in _passed.setdefault(client, set()):
        return
    distributions = {name: "scikit-learn" if name == "sklearn" else name for name in _SAME_VERSION_PARTS}
    inspect = _inspector()
    here = inspect(modules, distributions)
    _compare(here, "the scheduler", client.run_on_scheduler(inspect, modules, distributions))
    # A task, unlike client.run, makes an adaptive cluster start a worker.
    first = {} if seen[1] else {"(new)": client.submit(inspect, modules, distributions, pure=False).result()}
    for worker, there in (client.run(inspect, modules, distributions, on_error="ignore") or first).items():
        _compare(here, f"worker {worker}", there)
    _passed[client].add(seen)


def _compare(here: dict[str, str], where: str, there: dict[str, str]) -> None:
    for name, ours in here.items():
        package = "scikit-learn" if name == "sklearn" else name
        if name not in there:
            raise ClusterError(
                f"The module {package!r} is not installed on {where}. Use one image for the notebook, "
                "the scheduler and the workers, or send a module of your own with client.upload_file."
            )
        parts = _SAME_VERSION_PARTS.get(name, 2)
        if ours and there[name] and ours.split(".")[:parts] != there[name].split(".")[:parts]:
            raise ClusterError(
                f"{package} is {ours} here but {there[name]} on {where}, so estimators and data would not "
                "arrive intact. Use one image for the notebook, the scheduler and the workers."
            )


def check_store(client: Client, attempt: Attempt, probe: str) -> None:
    """Every worker must see the attempt's record, and be able to write beside it."""
    for outcome in client.run(_try_store, attempt, probe, on_error="return").values():
        if isinstance(outcome, StoreError):
            raise outcome


async def _try_store(attempt: Attempt, probe: str) -> None:
    await asyncio.to_thread(attempt.write, probe, b"{}")
