"""Real workers and clients are killed mid-run. The answer must be that of an undisturbed run."""

import importlib
import os
import re
import resource
import signal
import site
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import dask
import numpy as np
import pytest
import xarray as xr

import daskconform as dc
from daskconform.runtime import preflight, submission, watchdog
from daskconform.store.attempts import latest
from daskconform.store.location import Location
from tests.store.processes import client_process, cluster
from tests.store.watched import Watch, assert_same, candidates, large_table, linear, small_table, table, until

# Each run, how much of its work has started when it is disturbed, and the most that two workers may repeat.
RUNS = {"small table": (small_table, 20, 2), "large table": (large_table, 20, 6), "linear": (linear, 32 + 8, 32 + 4)}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """For each run, its result and how much work it takes."""
    found = {}
    with dask.config.set(scheduler="synchronous"):
        for call, *_ in RUNS.values():
            aside = Watch(tmp_path_factory.mktemp("aside"))
            found[call] = call(aside), len(aside.started)
    return found


@pytest.fixture
def two_workers():
    with cluster(2) as client:
        yield client


@pytest.fixture
def background(watch):
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit
        watch.release()


def is_idle(client):
    return not any(client.processing().values())


def submit(call, watch, store):
    call(watch, store=store, compute=False).submit()
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("name", RUNS)
def test_a_killed_client_and_cluster_resume_on_another_size(watch, store, undisturbed, name):
    call, when, most = RUNS[name]
    watch.after(when, "hold")
    with cluster(2) as client, client_process(client.scheduler.address, call, watch, store=store) as process:
        until(lambda: len(watch.held) == 2)
        process.kill()
        for pid in watch.held:
            os.kill(pid, signal.SIGKILL)
    watch.release()
    assert dc.status(store).state == "interrupted"
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(store)
    expected, work = undisturbed[call]
    with cluster(1):
        assert_same(call(watch, store=store), expected)
    assert 2 <= len(watch.started) - work <= most


@pytest.mark.parametrize(("name", "stored"), [*((name, True) for name in RUNS), ("small table", False)])
def test_a_lost_worker_changes_nothing(two_workers, background, watch, store, undisturbed, name, stored):
    call, when, _ = RUNS[name]
    watch.after(when, "hold")
    run = background(call, watch, store=store if stored else None)
    os.kill(until(lambda: watch.held)[0], signal.SIGKILL)
    watch.release()
    assert_same(run.result(), undisturbed[call][0])
    if stored:  # even fits that had finished on the lost worker are not repeated
        assert len(watch.started) - undisturbed[call][1] <= {small_table: 1, large_table: 5, linear: 9}[call]


def test_a_cluster_that_scales_up_and_down_changes_nothing(background, watch, undisturbed):
    watch.after(10, "hold")
    with cluster(1) as client:
        (first,) = client.cluster.workers.values()
        run = background(small_table, watch)
        until(lambda: watch.held)
        client.cluster.scale(3)
        client.wait_for_workers(3)
        retiring = client.sync(client.scheduler.retire_workers, workers=[first.worker_address], close_workers=True)
        assert retiring
        watch.release()
        assert_same(run.result(), undisturbed[small_table][0])


def test_a_cluster_that_starts_with_no_workers(watch, store, undisturbed, tmp_path):
    with cluster(0) as client:
        client.cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=3)
        assert_same(small_table(watch), undisturbed[small_table][0])
        until(lambda: not client.nthreads())
        small_table(watch, store=store, compute=False).submit()
        until(lambda: dc.status(store).complete)
    assert_same(dc.open_result(store), undisturbed[small_table][0])


def test_a_cluster_that_never_gets_a_worker_is_mentioned(watch, monkeypatch):
    monkeypatch.setattr(preflight, "WARNING_SECONDS", 0.1)
    with cluster(0), pytest.raises(dc.DaskconformWarning, match="no worker"), warnings.catch_warnings(action="error"):
        small_table(watch)


@pytest.mark.filterwarnings("ignore::daskconform.errors.DaskconformWarning")
def test_a_fit_that_keeps_killing_its_worker(two_workers, watch, aside, store):
    def call(watch, penalties, **options):
        return dc.cvc(candidates(watch, penalties), table(), "y", cv=2, random_state=0, **options)

    with pytest.raises(dc.FitError, match=r"p-9.*fold \d of 2.*worker died"):
        call(watch, [1, 2, -9, 3, 4])
    result = call(watch, [1, 2, -9, 3, 4], on_error="exclude", store=store)
    assert [bool(error) for error in result.error.values] == [False, False, True, False, False]
    np.testing.assert_allclose(result.p_value.drop_sel(model="p-9"), call(aside, [1, 2, 3, 4]).p_value)


def slow_fits(watch, **options):
    """1,000 fits of 50 ms, in batches of about 20."""
    return dc.cvc(candidates(watch, range(200), 0.05), table(), "y", random_state=0, **options)


def outlive_ctrl_c(watch, store):
    with pytest.raises(KeyboardInterrupt):
        slow_fits(watch, store=store)
    time.sleep(60)  # as a notebook's kernel does, so that it is not the client's end that stops the work


@pytest.mark.parametrize("on_cluster", [True, False])
def test_ctrl_c_stops_the_work(two_workers, watch, store, on_cluster):
    with client_process(on_cluster and two_workers.scheduler.address, outlive_ctrl_c, watch, store) as process:
        until(lambda: len(watch.started) > 3)
        os.kill(process.pid, signal.SIGINT)
        until(lambda: dc.status(store).state == "interrupted" and is_idle(two_workers))
        stopped_at = len(watch.started)
        time.sleep(0.7)
        assert process.is_alive()
        assert len(watch.started) <= stopped_at + 4


def driver_of(store):
    return latest(Location(store))[1]["pid"]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_submitted_run_outlives_its_client_and_its_drivers(watch, store, undisturbed, workers):
    watch.after(0, "dawdle")
    with cluster(workers) as client:
        with client_process(client.scheduler.address, submit, small_table, watch, store) as process:
            process.join()
        assert process.exitcode == -signal.SIGKILL
        killed = {process.pid}
        for _ in range(3):  # more than Dask allows one task
            until(lambda: dc.status(store).state == "running" and driver_of(store) not in killed)
            enough = len(watch.started) + workers + 1  # so one has been saved
            until(lambda enough=enough: len(watch.started) >= enough)
            killed.add(driver := driver_of(store))
            os.kill(driver, signal.SIGKILL)
        watch.release()
        until(lambda: dc.status(store).complete)
    assert_same(dc.open_result(store), undisturbed[small_table][0])
    assert watch.repeated <= 3 * 2 * workers


def test_a_submitted_run_outlives_a_driver_that_is_retired(two_workers, watch, store):
    dc.cvc(candidates(watch, range(8), 0.1), table(), "y", store=store, compute=False).submit()
    until(lambda: len(watch.started) > 3)
    (driver,) = [worker for worker, pid in two_workers.run(os.getpid).items() if pid == driver_of(store)]
    two_workers.retire_workers([driver], close_workers=True)
    until(lambda: dc.status(store).state in ("complete", "failed"))
    assert dc.status(store).complete


def test_a_submitted_run_shows_progress_and_can_be_cancelled(two_workers, watch, store):
    assert slow_fits(watch, store=store, compute=False).submit().state in ("submitted", "running")
    until(lambda: dc.status(store).done and dc.status(store).stage == "fitting")
    with pytest.raises(dc.StoreError, match="Another run is writing"):
        slow_fits(watch, store=store, compute=False).submit()
    dc.cancel(store)
    until(lambda: is_idle(two_workers))
    assert dc.status(store).state == "cancelled"
    assert len(watch.started) < 500


@pytest.mark.parametrize(("penalty", "cause"), [(-1, "p-1.*no such penalty"), (-9, r"p-9.*fold \d of 2.*worker died")])
def test_a_submitted_run_shows_its_failure(watch, store, penalty, cause):
    with cluster(1):
        dc.cvc(candidates(watch, [1, penalty]), table(), "y", cv=2, store=store, compute=False).submit()
        until(lambda: dc.status(store).state == "failed")
    with pytest.raises(dc.StoreError, match=cause):
        dc.open_result(store)


def test_a_failure_stands_when_dask_runs_its_driver_again(watch, store):
    with cluster(1) as client:
        dc.cvc(candidates(watch, [1, -1]), table(), "y", cv=2, store=store, compute=False).submit()
        until(lambda: dc.status(store).state == "failed")
        failed = latest(Location(store))
        client.submit(submission._drive, b"", Location(store), failed[1]["submission"]).result()
        assert latest(Location(store)) == failed


@pytest.mark.filterwarnings("ignore::daskconform.errors.DaskconformWarning")
def test_a_submitted_run_excludes_the_fit_that_kills_it(watch, store):
    with cluster(1):
        plan = dc.cvc(candidates(watch, [1, -9, 2]), table(), "y", cv=2, on_error="exclude", store=store, compute=False)
        plan.submit()
        until(lambda: dc.status(store).state in ("complete", "failed"), 120)
    assert [bool(error) for error in dc.open_result(store).error.values] == [False, True, False]


def test_a_frozen_worker_is_named_and_its_work_moves(background, watch, store, undisturbed, monkeypatch):
    monkeypatch.setattr(watchdog, "LONG_SECONDS", 1.5)
    watch.after(10, "hold")
    with dask.config.set({"distributed.scheduler.worker-ttl": "8s"}), cluster(2):
        run = background(small_table, watch, store=store)
        frozen = until(lambda: watch.held)[0]
        os.kill(frozen, signal.SIGSTOP)
        try:
            watch.release()
            until(lambda: "which is silent" in dc.status(store).waiting_for)
            assert_same(run.result(60), undisturbed[small_table][0])
        finally:
            with suppress(ProcessLookupError):
                os.kill(frozen, signal.SIGKILL)


def test_the_status_names_a_fit_that_does_not_return(two_workers, background, watch, store, monkeypatch):
    monkeypatch.setattr(watchdog, "LONG_SECONDS", 1.5)
    watch.after(39, "hold")
    run = background(small_table, watch, store=store)
    until(lambda: watch.held)
    until(lambda: re.search(r"waiting for the fit of .*p\d.*fold \d of 5.* has run for", repr(dc.status(store))))
    watch.release()
    run.result()


def test_a_store_that_workers_do_not_share_is_reported_before_any_fit(two_workers, watch):
    for start in (dc.Plan.compute, dc.Plan.submit):  # each process has a memory:// of its own
        with pytest.raises(dc.StoreError, match="not the same place"):
            start(small_table(watch, store="memory://unshared.zarr", compute=False))
    assert not watch.started


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_workers_that_cannot_write_are_reported_and_the_run_resumes(two_workers, watch, store, undisturbed):
    two_workers.run(limit_files, 0)
    with pytest.raises(dc.StoreError, match=r"On worker .* could not be written"):
        small_table(watch, store=store)
    assert not watch.started
    two_workers.run(limit_files, 1500)  # room for the check, but not for a fit's predictions
    with pytest.raises(dc.StoreError, match=r"File too large.*repeat the call"):
        small_table(watch, store=store)
    assert dc.status(store).state == "failed"
    two_workers.run(limit_files, resource.RLIM_INFINITY)
    assert_same(small_table(watch, store=store), undisturbed[small_table][0])


def set_version(version):
    sys.modules["sklearn"].__version__ = version


def test_missing_modules_and_other_versions_on_workers(two_workers, watch, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("def loss(y, prediction): return abs(y - prediction)")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(dc.ClusterError, match="'only_here' is not installed on worker"):
        small_table(watch, loss=importlib.import_module("only_here").loss)
    lock = threading.Lock()
    with pytest.raises(dc.InputError, match="cannot be pickled"):
        small_table(watch, loss=lambda y, prediction: lock and y)
    two_workers.run(set_version, "0.24.2", workers=list(two_workers.nthreads())[1:])
    with pytest.raises(dc.ClusterError, match=r"scikit-learn is .* here but 0.24.2 on worker"):
        small_table(watch)
    assert not watch.started


def test_workers_that_hold_a_module_from_before_an_edit(two_workers, watch, tmp_path, monkeypatch):
    file = tmp_path / "edited.py"
    file.write_text("def loss(y, prediction): return abs(y - prediction)")
    monkeypatch.syspath_prepend(tmp_path)
    two_workers.run(site.addsitedir, str(tmp_path))
    module = importlib.import_module("edited")
    small_table(watch, loss=module.loss)
    file.write_text("def loss(y, prediction): return (y - prediction) ** 2")
    with pytest.raises(dc.ClusterError, match="'edited' is not the same here as on worker"):
        small_table(watch, loss=importlib.reload(module).loss)
    two_workers.upload_file(str(file))
    assert np.allclose(small_table(watch, loss=module.loss).mean_loss, small_table(watch).mean_loss)


def test_another_python_is_refused_before_any_code_is_sent(two_workers, watch, monkeypatch):
    versions = two_workers.get_versions()
    versions["scheduler"]["host"]["python"] = "2.7.18.final.0"
    monkeypatch.setattr(two_workers, "get_versions", lambda: versions)
    monkeypatch.setattr(two_workers, "run_on_scheduler", None)
    with pytest.raises(dc.ClusterError, match=r"Python is .* here but 2\.7\.18 on the scheduler"):
        small_table(watch)


def test_a_notebooks_class_is_the_same_code_after_a_trip_to_the_workers(two_workers, store):
    cell = """
from sklearn.linear_model import Ridge
SCALE = 2
class Mine(Ridge):
    def fit(self, X, y):
        return super().fit(X, y * SCALE)
"""
    exec(cell, notebook := {"__name__": "__main__"})
    first = dc.loco(notebook["Mine"](), table(), "y", store=store)
    assert_same(dc.loco(notebook["Mine"](), table(), "y", store=store), first)
    notebook["SCALE"] = 3
    with pytest.raises(dc.StoreError, match=r"the code of Mine\.fit"):
        dc.loco(notebook["Mine"](), table(), "y", store=store)
