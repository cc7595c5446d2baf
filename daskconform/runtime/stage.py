"""The graph builder. A stage is one Dask graph; a run computes its stages one after another.

Passes over the data are separate stages, because a block that two tasks of one graph use stays in memory
between them.
"""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from dask.task_spec import Task, TaskRef

from daskconform.data.table import Table
from daskconform.runtime.context import call_with_memory, call_within, is_within_task
from daskconform.runtime.executor import Executor, Ref, TaskGraph

_TASKS_IN_A_PASS = 512  # about a second of the scheduler's time
# Of tasks that are otherwise alike, Dask starts the one whose key sorts last as text. So keys count down, and tasks
# start in the order in which they were added, which lets neighbours share what a worker has just computed.
_FIRST_NUMBER = 999_999_999
_SMALL_SHARE = 1 / 256  # of a worker's memory: not worth reserving


def named(refs: Mapping[str, Ref]) -> Ref:
    """One argument that becomes the dict of the values."""
    return Task(None, _as_dict, list(refs), *refs.values())


def _as_dict(names: Sequence[str], *values: Any) -> dict[str, Any]:
    return dict(zip(names, values, strict=True))


def deferred(task: Task) -> Ref:
    """An argument that becomes a function of no arguments, which runs ``task``.

    Dask evaluates a task's arguments before its body, and a block among them would be read too soon.
    """
    keys = tuple(task.dependencies)
    return Task(None, _bound, (task,), keys, *map(TaskRef, keys))


def _bound(hidden: tuple[Task], keys: Sequence[Any], *values: Any) -> Callable[[], Any]:
    return partial(hidden[0], dict(zip(keys, values, strict=True)))


class Stage(TaskGraph):
    """Builds one graph: add tasks, then ``gather`` or ``keep`` the ones whose values are wanted."""

    def __init__(self, executor: Executor, label: str, unit: str) -> None:
        super().__init__(label, unit, executor.task_context())
        self.executor = executor
        self.memo: dict[Any, Ref] = {}  # for builders that would otherwise add one task twice
        self._token = uuid.uuid4().hex  # a key reused while an old future lives would return the old result

    def add(
        self, function: Callable[..., Any], *arguments: Any, weight: int = 1, nbytes: float = 0, movable: bool = False
    ) -> Ref:
        """Arguments may be refs. A ref inside a list or another object is not resolved: see ``named``.

        ``weight`` is the task's share of the progress, and 0 for a quick one that should run where its inputs are.
        The task starts only when its worker has ``nbytes`` free, beside the stage's ``held`` bytes. A ``movable``
        task goes to any free worker, even if it has no weight or has inputs that no other task uses.
        """
        key = (f"{function.__name__.strip('_<>')}-{self._token}", _FIRST_NUMBER - len(self.tasks))
        # A run within a task is covered by what that task has reserved.
        if nbytes > max(_SMALL_SHARE * (self.executor.resources.memory - self.held), 0) and not is_within_task():
            self.nbytes[key] = math.ceil(nbytes)
            call = deferred(Task(None, function, *arguments))
            function, arguments = call_with_memory, (self.nbytes[key], self.held, call)
        self.tasks[key] = Task(key, call_within, self.context, function, *arguments)
        if movable:
            self.movable.add(key)
        if weight:
            self.weights[key] = weight
        return TaskRef(key)

    def fused_length(self, count: int) -> int:
        """How many of a pass's ``count`` partitions one task should take, so that the scheduler is not the limit."""
        if self.executor.client is None or count <= _TASKS_IN_A_PASS:
            return 1
        threads = self.executor.current_resources().threads
        return math.ceil(count / (threads * math.ceil(_TASKS_IN_A_PASS / threads)))

    def block(self, table: Table, index: int) -> Ref:
        """The task argument that becomes one block of a table."""
        self.include(table.graph)
        return table.node(index, self.executor.share_once)

    def resolve(self, arguments: Sequence[Any], index: int) -> list[Any]:
        """An argument that depends on which block a task reads has a method ``for_block(stage, index)``."""
        return [a.for_block(self, index) if hasattr(type(a), "for_block") else a for a in arguments]

    def reduce(self, combine: Callable[..., Any], refs: Sequence[Ref], fan_in: int = 8) -> Ref:
        """``combine(*values)`` over a tree, in order."""
        while len(refs) > 1:
            groups = [refs[i : i + fan_in] for i in range(0, len(refs), fan_in)]
            refs = [self.add(combine, *group, weight=0) if len(group) > 1 else group[0] for group in groups]
        return refs[0]

    def gather(self, refs: Sequence[Ref]) -> list[Any]:
        """Compute, and bring the values to the client."""
        return self.executor.fetch(self.keep(refs))

    def keep(self, refs: Sequence[Ref], *, survive_kills: bool = False) -> list[Ref]:
        """Compute, and leave the values on the workers for later stages.

        With ``survive_kills``, a task that keeps killing its worker gives None instead of an error.
        """
        return self.executor.execute(self, [ref.key for ref in refs], survive_kills) if refs else []
