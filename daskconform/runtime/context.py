"""What every task runs within: the caller's scikit-learn settings, shares of cores and memory, and a stop signal."""

import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import joblib
import sklearn
from distributed import Reschedule
from distributed.system import MEMORY_LIMIT
from threadpoolctl import ThreadpoolController

from daskconform._compat.cluster import is_on_worker, share_of_memory_used, task_is_cancelled, worker_memory_limit
from daskconform.runtime.memory import Budget, return_free_memory, spare_memory
from daskconform.store.markers import FitMarkers

KILLS_WORKERS = "a worker died each time that it ran, as when a fit crashes or needs more memory than there is"
_HAND_BACK_SECONDS = 5.0
_DEATHS_OF_A_KILLER = 3  # the first may have been another fit's doing; for the others it ran alone
_ALL_THREADS = 10**6

_current = threading.local()
_memory, _threads = Budget(), Budget()
_running_fits: dict[tuple[str, int], tuple[float, Callable[[], str]]] = {}  # by run and thread: its start and name


@dataclass
class TaskContext:
    """One for each stage. On a local scheduler its tasks see this very object."""

    settings: dict[str, Any]
    cores: int | None = None  # for each task's own thread pools; None leaves them alone
    stopped: bool = False
    run: str = ""  # the name of the run
    memory_limit: int = 0  # if the user has set one in place of the worker's own
    markers: FitMarkers | None = None  # once a submitted run is looking for the fit that kills its workers


def call_within(context: TaskContext, function: Callable[..., Any], *arguments: Any) -> Any:
    """The body of every task: ``function(*arguments)`` under its stage's context."""
    outer, _current.context = getattr(_current, "context", None), context
    try:
        # scikit-learn's settings are local to a thread, and some change what an estimator computes.
        with nullcontext() if context.settings == sklearn.get_config() else sklearn.config_context(**context.settings):
            return function(*arguments)
    finally:
        _current.context = outer
        if is_on_worker() and share_of_memory_used() > 0.65:
            return_free_memory()


def call_with_memory(nbytes: int, held: int, call: Callable[[], Any]) -> Any:
    """``call()``, once this worker has ``nbytes`` free beside its other tasks and their ``held`` bytes."""

    def while_waiting() -> None:
        stop_if_cancelled()
        if is_on_worker() and time.monotonic() > deadline:
            raise Reschedule  # another worker may have room by now

    deadline = time.monotonic() + _HAND_BACK_SECONDS
    limit = _current.context.memory_limit or worker_memory_limit() or MEMORY_LIMIT
    with _memory.share(nbytes, spare_memory(limit) - held, while_waiting):
        return call()


@contextmanager
def running_fit(name: Callable[[], str]) -> Iterator[None]:
    """Around one fit, so that it can be named if it takes long. ``name()`` must differ between fits.

    In a submitted run, this raises instead of starting a fit that keeps killing its worker.
    """
    context: TaskContext | None = getattr(_current, "context", None)
    if context is None or (key := (context.run, threading.get_ident())) in _running_fits:
        yield
        return
    _running_fits[key] = time.monotonic(), name
    try:
        with nullcontext() if context.markers is None else _marked(context.markers, name()):
            yield
    finally:
        del _running_fits[key]


@contextmanager
def _marked(markers: FitMarkers, name: str) -> Iterator[None]:
    deaths = markers.deaths(name)
    if deaths >= _DEATHS_OF_A_KILLER:
        raise RuntimeError(KILLS_WORKERS)
    # A suspect runs alone, so that no other fit shares the blame.
    with _threads.share(_ALL_THREADS if deaths else 1, _ALL_THREADS, stop_if_cancelled), markers.marking(name):
        yield


def longest_fit(run: str) -> tuple[float, str]:
    """The seconds so far and the name of a run's longest fit in this process; 0 and no name if it has none."""
    fits = [fit for (owner, _), fit in _running_fits.copy().items() if owner == run]
    start, name = min(fits, key=lambda fit: fit[0], default=(time.monotonic(), str))
    return time.monotonic() - start, name()


def is_within_task() -> bool:
    return getattr(_current, "context", None) is not None


def stop_if_cancelled() -> None:
    """For long tasks to call between fits: Dask cannot interrupt a thread."""
    if task_is_cancelled() if is_on_worker() else getattr(getattr(_current, "context", None), "stopped", False):
        raise CancelledError


@functools.lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    """Finding them is slow, and only an import can add one."""
    return ThreadpoolController()


def limit_threads(kind: str, cores: int | None) -> AbstractContextManager[Any]:
    """Lower the thread count of ``"blas"`` (for the process) or ``"openmp"`` (for this thread)."""
    if cores is None:
        return nullcontext()
    pools = _thread_pools(len(sys.modules)).select(user_api=kind)
    return pools.limit(limits=cores) if any(p.num_threads > cores for p in pools.lib_controllers) else nullcontext()


def task_cores() -> int | None:
    """How many cores the current task's own thread pools may use; None if it need not share them."""
    return getattr(getattr(_current, "context", None), "cores", None)


@contextmanager
def fitting() -> Iterator[None]:
    """Around users' estimators, whose own thread pools would multiply Dask's."""
    cores = task_cores()
    with limit_threads("openmp", cores), joblib.parallel_config(backend="sequential") if cores == 1 else nullcontext():
        yield
