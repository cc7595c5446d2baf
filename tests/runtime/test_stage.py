import dask

from daskconform.runtime.executor import Executor
from daskconform.runtime.progress import Progress
from daskconform.runtime.stage import Stage


def test_independent_tasks_start_in_the_order_in_which_they_were_added():
    started = []

    def note(number):
        started.append(number)

    stage = Stage(Executor(dask.get, Progress("", False)), "", "")
    stage.gather([stage.add(note, number) for number in range(120)])
    assert started == list(range(120))
