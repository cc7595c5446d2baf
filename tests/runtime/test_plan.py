import io
import sys

import dask
import pytest
from sklearn.linear_model import Ridge

import daskconform as dc
from daskconform.runtime import progress
from daskconform.runtime.costs import Cost
from daskconform.runtime.progress import Progress
from daskconform.runtime.run import Run, Step, running
from daskconform.store.status import Status
from tests.store.watched import Watched, large_table, small_table, table, watched_frame

pytestmark = pytest.mark.usefixtures("synchronous")


def analyses(model, frame):
    new = table(5)
    return {
        "split_conformal": lambda **o: dc.split_conformal(model, frame, "y", new, **o),
        "normalized": lambda **o: dc.split_conformal(model, frame, "y", new, score=dc.Normalized(model), **o),
        "in_sample_conformal": lambda **o: dc.in_sample_conformal(model, frame, "y", **o),
        "cv_plus": lambda **o: dc.cv_plus(model, frame, "y", new, cv=3, **o),
        "loco": lambda **o: dc.loco(model, frame, "y", **o),
        "local_loco": lambda **o: dc.local_loco(model, frame, "y", new, **o),
        "variance_importance": lambda **o: dc.variance_importance(model, frame, "y", cv=2, **o),
        "cvc": lambda **o: dc.cvc({"a": model, "b": model}, frame, "y", **o),
    }


@pytest.mark.parametrize("name", analyses(None, None))
def test_a_plan_counts_the_fits_that_run(watch, name):
    plan = analyses(Watched(str(watch.folder)), table())[name](compute=False)
    assert not watch.started
    plan.compute()
    assert plan.fits == len(watch.started)


@pytest.mark.parametrize("engine", ["auto", "refit"])
@pytest.mark.parametrize("name", analyses(None, None))
def test_a_plan_counts_the_passes_over_the_data(watch, name, engine):
    plan = analyses(Ridge(), watched_frame(watch, table(), 3))[name](compute=False, engine=engine, random_state=0)
    plan.compute().compute()
    passes = len(watch.started) / 3
    assert plan.passes >= passes if any(cost.estimate for cost in plan.costs.values()) else plan.passes == passes


@pytest.mark.parametrize("call", [small_table, large_table])
def test_a_plan_counts_the_fitting_tasks(watch, store, call, monkeypatch):
    execute, tasks = Run.execute, []

    def counting(run, stage, *arguments):
        tasks.append(len(stage.weights) * (stage.label.startswith("fitting")))
        return execute(run, stage, *arguments)

    monkeypatch.setattr(Run, "execute", counting)
    plan = call(watch, compute=False, store=store)
    call(watch, store=store)
    assert [cost.tasks for cost in plan.costs.values() if cost.fits] == [sum(tasks)]


def test_a_plan_as_text_page_and_picture(watch, tmp_path):
    plan = small_table(watch, compute=False)
    summary, _, _, head, *rows = repr(plan).splitlines()
    assert summary.startswith("Plan: cvc on the refit engine:")
    assert "40 fits" in summary
    assert head.split()[:3] == ["stage", "fits", "tasks"]
    assert len(rows) == len(plan.costs) == plan._repr_html_().count("</tr>") - 1
    figure = plan.visualize(tmp_path / "plan.png")
    assert any("40 fits" in text.get_text() for text in figure.axes[0].texts)
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


def test_submit_says_what_it_lacks(watch, store):
    with pytest.raises(dc.InputError, match="needs store="):
        small_table(watch, compute=False).submit()
    with pytest.raises(dc.InputError, match="needs a cluster"):
        small_table(watch, compute=False, store=store).submit()


def test_markup_in_a_status_stays_text():
    assert "<script" not in Status("<script>", "cvc", "failed", "<script>", 1, 2, "<script>")._repr_html_()


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "asked", "shown"),
    [(Terminal, None, True), (Terminal, False, False), (io.StringIO, None, False), (io.StringIO, True, True)],
)
def test_a_bar_is_shown_on_a_terminal_or_on_request(watch, monkeypatch, stream, asked, shown):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    small_table(watch, progress=asked)
    assert "40/40 fits" in sys.stderr.getvalue() if shown else sys.stderr.getvalue() == ""


def test_the_count_of_steps_never_goes_back():
    shown = []

    def step(label, tasks=1):
        return Step(label, lambda run: shown.append((run.progress.step, run.progress.steps)), Cost(tasks=tasks))

    with running(dask.get, Progress("race", False)) as run:
        run.perform([step("fitting"), step("fitting"), step("racing"), step("", 0), step("fitting"), step("racing")])
    assert shown == [(1, 4), (1, 4), (2, 4), (2, 4), (3, 4), (4, 4)]
