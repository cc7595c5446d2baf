"""Computing Dask graphs on a cluster or a local scheduler."""

import time
import uuid
import warnings
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import dask.threaded
import sklearn
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task
from distributed import Client, Future, KilledWorker, as_completed

from daskconform._compat.cluster import clear_suspicion, is_on_worker, queued
from daskconform.errors import ClusterError
from daskconform.runtime.context import TaskContext, limit_threads
from daskconform.runtime.progress import Progress
from daskconform.runtime.resources import Resources, configured_memory
from daskconform.store.markers import FitMarkers

Ref = Any
"""Stands for a value in a task's arguments: a key of the same graph, a future, or (locally) the value itself."""

Uploads = dict[Hashable, Future]
"""The parts of a call's inputs that have been sent to a cluster. The call's runs share them."""

_UPLOAD = "shared-"
_FRESH_SECONDS = 1.0
_FEW_TASKS = 8  # whose order hardly matters for memory


@dataclass(eq=False)
class TaskGraph:
    """Tasks to compute together, and how to run and report them."""

    label: str
    unit: str  # what the weights count
    context: TaskContext
    detail: str = ""  # follows the label in the progress bar
    in_turn: bool = False  # on a local scheduler, run one task at a time, with all the cores
    held: int = 0  # the bytes that each worker holds once for all the tasks, such as the training rows
    tasks: dict[Any, Task] = field(default_factory=dict)
    weights: dict[Any, int] = field(default_factory=dict)  # each task's share of the progress, by key
    nbytes: dict[Any, int] = field(default_factory=dict)  # the memory that a task reserves, by key
    movable: set[Any] = field(default_factory=set)  # the keys of tasks that are worth moving their inputs for
    _sources: dict[int, Any] = field(default_factory=dict)

    def include(self, graph: Mapping[Any, Any]) -> None:
        """Let tasks refer to the keys of another graph, such as that of a Dask input."""
        self._sources[id(graph)] = graph

    def spread_out(self) -> None:
        """For a cluster: let any worker take a task, unless it has an input of its own on some worker."""
        users = Counter(key for task in self.tasks.values() for key in task.dependencies)
        own = {key for key, count in users.items() if count == 1 and not str(key).startswith(_UPLOAD)}
        for key in self.movable.union(key for key in self.weights if own.isdisjoint(self.tasks[key].dependencies)):
            self.tasks[key] = queued(self.tasks[key])

    def graph(self) -> dict[Any, Any]:
        """The tasks, with those of the included graphs that they need."""
        graph: dict[Any, Any] = dict(self.tasks)
        sources = ChainMap[Any, Any](*self._sources.values())
        pending = list(graph.values())
        while pending:
            for key in pending.pop().dependencies:
                if key not in graph and key in sources:
                    graph[key] = sources[key]
                    pending.append(graph[key])
        return graph


class Executor:
    """Runs graphs on a ``Client`` or through a local ``get`` function, and turns Dask's errors into clear ones."""

    def __init__(
        self,
        scheduler: Any,
        progress: Progress,
        settings: dict[str, Any] | None = None,
        uploads: Uploads | None = None,
        memory_limit: int | None = None,
    ) -> None:
        self.scheduler, self.progress = scheduler, progress
        self.client: Client | None = scheduler if isinstance(scheduler, Client) else None
        self.name = uuid.uuid4().hex
        self._memory_limit = configured_memory() if memory_limit is None else memory_limit
        self.resources = Resources.of(scheduler, self._memory_limit)  # as at the start, so that all steps agree
        self._looked_up = time.monotonic(), self.resources
        self.markers: FitMarkers | None = None
        self.is_computing = False
        self.settings = sklearn.get_config() if settings is None else settings
        self._uploads = {} if uploads is None else uploads
        self._sent: list[Future] = []
        self._kept: list[Any] = []  # keys
        self._pending: list[Future] = []
        self._abort: BaseException | None = None

    def current_resources(self) -> Resources:
        """The workers as they are now, for dividing work on a cluster that grows or shrinks."""
        when, found = self._looked_up
        if self.client is not None and time.monotonic() - when > _FRESH_SECONDS:
            fresh = Resources.of(self.client, self._memory_limit)
            self._looked_up = time.monotonic(), fresh if fresh.known else found
        return self._looked_up[1]

    def task_context(self) -> TaskContext:
        return TaskContext(self.settings, run=self.name, memory_limit=self._memory_limit, markers=self.markers)

    def share(self, value: Any) -> Ref:
        """Send a value to the cluster once, for any number of tasks and stages."""
        if self.client is None:
            return value
        # A task, not a scatter: the scheduler can then restore it after the loss of any worker.
        key = f"{_UPLOAD}{uuid.uuid4().hex}"
        self._sent += self._submit({key: DataNode(key, value)}, [key])
        return self._sent[-1]

    def share_once(self, name: Hashable, make: Callable[[], Any]) -> Ref:
        """Like `share` for ``make()``, unless a value has been shared under this name before."""
        if self.client is None:
            return make()
        sent = self._uploads.get(name)
        if sent is None or sent.client is not self.client or sent.cancelled():
            self._uploads[name] = self.share(make())
        return self._uploads[name]

    def fetch(self, refs: Sequence[Ref]) -> list[Any]:
        """The values of kept refs."""
        if self.client is None:
            return list(refs)
        with self._awaiting([ref for ref in refs if isinstance(ref, Future)], self.progress.stage):
            # Through the scheduler, which stops waiting for a worker that it has dropped.
            return self.client.gather(list(refs), direct=False if is_on_worker() else None)

    def abort(self, error: BaseException) -> None:
        """From another thread: make the run raise ``error``."""
        self._abort = error
        _release(self._pending)

    def _raise_if_aborted(self, *_: Any) -> None:
        if self._abort is not None:
            raise self._abort

    def execute(self, stage: TaskGraph, keys: list[Any], survive_kills: bool) -> list[Ref]:
        """Compute these keys of a graph, and leave their values on the workers."""
        self._raise_if_aborted()
        self.progress.begin(stage.label + stage.detail, sum(stage.weights.values()), stage.unit)
        if self.client is None:
            return self._execute_locally(stage, keys)
        return self._on_cluster(stage, keys, survive_kills)

    def _execute_locally(self, stage: TaskGraph, keys: list[Any]) -> list[Any]:
        def count(key: Any, *_: Any) -> None:
            self.progress.advance(stage.weights.get(key, 0))

        least_bytes = min((stage.nbytes.get(key, 1) for key in stage.weights), default=1)
        room = (self.resources.memory - stage.held) // least_bytes
        at_once = 1 if stage.in_turn else min(self.resources.threads, len(stage.weights), room)
        stage.context.cores = max(1, CPU_COUNT // at_once) if at_once > 1 else None
        # A task that has all the cores runs in this thread: a second OpenMP pool would slow the user's own fits.
        get = dask.get if at_once <= 1 and self.scheduler is dask.threaded.get else self.scheduler
        self.is_computing = True
        try:
            with limit_threads("blas", stage.context.cores):
                if get is dask.get and len(stage.tasks) <= _FEW_TASKS and len(stage.graph()) == len(stage.tasks):
                    return self._in_order(stage, keys)
                callbacks = [(None, None, self._raise_if_aborted, count, None)]
                return list(get(stage.graph(), keys, callbacks=callbacks))
        finally:
            stage.context.stopped, self.is_computing = True, False

    def _in_order(self, stage: TaskGraph, keys: list[Any]) -> list[Any]:
        """Run the tasks here, as they were added. Dask takes longer to order a few small tasks than to run them."""
        users = Counter([*keys, *(key for task in stage.tasks.values() for key in task.dependencies)])
        values: dict[Any, Any] = {}
        for key, task in stage.tasks.items():
            self._raise_if_aborted()
            values[key] = task(values)
            self.progress.advance(stage.weights.get(key, 0))
            users.subtract(task.dependencies)
            values = {own: value for own, value in values.items() if users[own]}
        return [values[key] for key in keys]

    def _submit(self, graph: dict[Any, Any], keys: list[Any]) -> list[Future]:
        assert self.client is not None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Sending large graph")  # in-memory inputs, on purpose
            return self.client.get(graph, keys, sync=False)

    def _on_cluster(self, stage: TaskGraph, keys: list[Any], survive_kills: bool) -> list[Ref]:
        assert self.client is not None
        stage.context.cores = self.resources.threads // self.resources.workers if len(stage.weights) == 1 else 1
        wanted: dict[Any, Future | None] = dict.fromkeys(keys)
        stage.spread_out()
        with self._awaiting(self._submit(stage.graph(), list(wanted | stage.weights)), stage.label):
            for future in as_completed(self._pending, loop=self.client.loop):
                self._raise_if_aborted()
                if future.status in ("error", "cancelled"):
                    killer = future.status == "error" and isinstance(future.exception(), KilledWorker)
                    if not (survive_kills and killer):
                        future.result()
                elif future.key in wanted:
                    wanted[future.key] = future
                else:
                    future.release()  # it was watched only for the progress bar
                self.progress.advance(stage.weights.get(future.key, 0))
        self._kept += [key for key, future in wanted.items() if future is not None]
        if None in wanted.values():
            clear_suspicion(self.client, self._kept)
        return [wanted[key] for key in keys]

    @contextmanager
    def _awaiting(self, futures: list[Future], label: str) -> Iterator[None]:
        """Around a wait for these futures, which `abort` can end. An error releases them."""
        assert self.client is not None
        self._pending, self.is_computing = futures, True
        try:
            self._raise_if_aborted()
            yield
        except BaseException as error:
            _release(futures)
            if self._abort is not None:
                raise self._abort from None
            if (explanation := self._explain(error, label)) is not None:
                raise ClusterError(explanation) from error
            raise
        finally:
            self._pending, self.is_computing = [], False

    def _explain(self, error: BaseException, label: str) -> str | None:
        """Dask's own errors, in the user's terms."""
        if isinstance(error, KilledWorker):
            return (
                f"A task of the stage '{label}' was running each time {error.allowed_failures + 1} workers "
                "died, most likely of too little memory. Use larger workers or smaller partitions."
            )
        if not isinstance(error, CancelledError):
            return None
        for future in self._sent:
            if future.status == "error":
                return f"The cluster could not load what was sent to it. Use one image everywhere. {future.exception()}"
        return (
            f"The cluster dropped the stage '{label}' ({getattr(error, 'reason', None) or 'cancelled'}), as "
            "when its scheduler is lost. With a store, the same call resumes the run."
        )


def _release(futures: list[Future]) -> None:
    """Stop their tasks, and end any wait for them.

    ``client.cancel`` would fail on the scheduler, and cut the client off, at a dependent task that has no future.
    """
    for future in futures:
        future.release()
