"""A plan's steps, and one execution of them. A step holds its work and its cost, so what is printed is what runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Generic, TypeVar, cast

from dask.task_spec import Task
from distributed import Client

from daskconform.runtime.costs import Cost, check_result_size
from daskconform.runtime.executor import Executor, Uploads
from daskconform.runtime.preflight import using_cluster
from daskconform.runtime.progress import Progress
from daskconform.runtime.resources import Resources
from daskconform.runtime.stage import Stage, deferred
from daskconform.runtime.watchdog import configured_patience, watching
from daskconform.store.checkpoints import Checkpoints

T = TypeVar("T", covariant=True)


@dataclass(frozen=True, eq=False)
class Step(Generic[T]):
    """One line of a plan. ``work`` computes Dask graphs and returns a value, which ``run.result(step)`` then gives."""

    label: str
    work: Callable[["Run"], T]
    cost: Cost | Callable[[Resources], Cost] = field(default_factory=Cost)


def costs_by_label(steps: Sequence[Step[object]], resources: Resources) -> dict[str, Cost]:
    """The lines of a printed plan: steps that share a label are added up, and those with no task are left out."""
    lines: dict[str, Cost] = {}
    for step, cost in zip(steps, checked_costs(steps, resources), strict=True):
        if cost.tasks:
            lines[step.label] = lines.get(step.label, Cost()) + cost
    return lines


def checked_costs(steps: Sequence[Step[object]], resources: Resources) -> list[Cost]:
    """Each step's cost on these workers. Raises TooLargeError if they cannot hold one of the steps."""
    costs = [step.cost if isinstance(step.cost, Cost) else step.cost(resources) for step in steps]
    for cost in costs:
        if cost.requires is not None:
            cost.requires.check(resources)
        check_result_size(cost.result_bytes, resources)
    return costs


def estimated_cost(step: Step[Any], resources: Resources) -> Cost:
    """The checked cost of a step that may do less than it plans, marked as an estimate."""
    return replace(checked_costs([step], resources)[0], estimate=True)


class Run(Executor):
    """What a step works with: the scheduler, the values of earlier steps and, with a store, the saved work."""

    def __init__(
        self,
        scheduler: Any,
        progress: Progress,
        settings: dict[str, Any] | None = None,
        uploads: Uploads | None = None,
        memory_limit: int | None = None,
    ) -> None:
        super().__init__(scheduler, progress, settings, uploads, memory_limit)
        self.checkpoints: Checkpoints | None = None
        self._folders = 0
        self._results: dict[Step[Any], Any] = {}
        self._label = "computing"

    def perform(self, steps: Sequence[Step[Any]]) -> Any:
        """Check that the workers can hold these steps, do them in order, and return the value of the last."""
        costs = checked_costs(steps, self.resources)  # the cluster may not be the one that the plan saw
        # Neighbours with one label count as one. A label that comes again, as in each fold of a race, counts again.
        working = (step for step, cost in zip(steps, costs, strict=True) if cost.tasks)
        firsts = {next(same) for _, same in groupby(working, key=lambda step: step.label)}
        if self._results:  # a step of this run is doing earlier ones again
            firsts.clear()
        self.progress.steps += len(firsts)
        for step in steps:
            self._label = step.label or self._label
            self.progress.step += step in firsts
            self._results[step] = step.work(self)
        return self._results[steps[-1]]

    def result(self, step: Step[T]) -> T:
        """The value of a step that is done."""
        return cast(T, self._results[step])

    def forget(self, steps: Sequence[Step[Any]]) -> None:
        """Drop the values of steps that are no longer needed, which frees what they keep on the workers."""
        for step in steps:
            del self._results[step]

    def release(self) -> None:
        """Free what the run kept on the workers. Its values refer back to it, so that would wait for the collector."""
        self._results.clear()
        self._sent.clear()

    def stage(self, *, unit: str = "tasks") -> Stage:
        """A new graph of the step in progress. Its progress is counted in ``unit``."""
        return Stage(self, self._label, unit)

    def next_checkpoints(self, name: str) -> Checkpoints | None:
        """A folder for the next piece of work. The same call must ask for the same names in the same order."""
        self._folders += 1
        return None if self.checkpoints is None else self.checkpoints.within(f"{self._folders}-{name}")

    def compute(self, tasks: Sequence[Task], graph: Mapping[Any, Any]) -> list[Any]:
        """A stage of tasks that a lower layer has built."""
        stage = self.stage()
        stage.include(graph)
        length = stage.fused_length(len(tasks))
        if length == 1 or any(key in graph for task in tasks for key in task.dependencies):
            return stage.gather([stage.add(task.func, *task.args) for task in tasks])
        groups = [tasks[first : first + length] for first in range(0, len(tasks), length)]
        found = stage.gather([stage.add(_each, *map(deferred, group), weight=len(group)) for group in groups])
        return [value for values in found for value in values]


def _each(*calls: Callable[[], T]) -> list[T]:
    return [call() for call in calls]


@contextmanager
def running(
    scheduler: Any,
    progress: Progress,
    user_objects: Any = None,
    settings: dict[str, Any] | None = None,
    uploads: Uploads | None = None,
    stored: bool = False,
) -> Iterator[Run]:
    """A run on a scheduler that has been checked for what ``user_objects`` need. A ``stored`` one has a status."""
    try:
        with using_cluster(scheduler, user_objects) if isinstance(scheduler, Client) else nullcontext():
            run = Run(scheduler, progress, settings, uploads)
            with watching(run, configured_patience()) if run.client or progress.shown or stored else nullcontext():
                try:
                    yield run
                finally:
                    run.release()
    finally:
        progress.close()
