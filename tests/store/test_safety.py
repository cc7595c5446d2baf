"""Other people's files, other runs, and stores that cannot be written."""

import errno
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import daskconform as dc
from daskconform.store import attempts, location
from daskconform.store.attempts import Attempt, SupersededError
from daskconform.store.location import Location
from daskconform.store.runs import Manifest, claim
from tests.store.watched import assert_same, small_table, table, until


@pytest.fixture(autouse=True)
def _quick_heartbeat(monkeypatch):
    monkeypatch.setattr(attempts, "BEAT_SECONDS", 0.05)


def loco(store, **options):
    return dc.loco(Ridge(), table(), "y", random_state=0, store=store, **options)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


FOREIGN = {
    "folder": lambda path: (path.mkdir(), (path / "thesis.txt").write_text("mine")),
    "hidden file": lambda path: (path.mkdir(), (path / ".git").write_text("mine")),
    "file": lambda path: path.write_text("mine"),
    "empty file": lambda path: path.touch(),
    "other zarr": lambda path: xr.Dataset({"p_value": ("x", [1.0])}).to_zarr(path, consolidated=False),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_foreign_places_are_never_touched(store, kind):
    FOREIGN[kind](store)
    before = contents(store.parent)
    with pytest.raises(dc.StoreError, match="not a daskconform run"):
        loco(store, overwrite=True)
    for function in (dc.open_result, dc.status, dc.cancel):
        with pytest.raises(dc.StoreError, match="no daskconform run"):
            function(store)
    assert contents(store.parent) == before


def test_overwriting_deletes_only_the_runs_own_arrays(store):
    loco(store)
    (store / "notes.txt").write_text("mine")
    (store / "mean_loss").write_text("mine too")
    with pytest.raises(dc.StoreError, match="holds 'mean_loss', which this run did not write"):
        dc.cvc([Ridge(), Lasso()], table(), "y", store=store, overwrite=True)
    (store / "mean_loss").rename(store / "kept")
    result = dc.cvc([Ridge(), Lasso()], table(), "y", store=store)
    others = {path.name for path in store.iterdir()} - set(result.variables)
    assert others == {"notes.txt", "kept", "zarr.json", "_daskconform"}


@pytest.mark.parametrize("name", ["run*", "run[1]", "r?n1", "a::b", "名 #1%20"])
def test_a_path_is_never_a_pattern(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    neighbour = loco("run1")
    loco(name)
    assert loco(name, alpha=0.3, overwrite=True).alpha == 0.3
    assert {path.name for path in tmp_path.iterdir()} == {"run1", name}
    xr.testing.assert_identical(dc.open_result("run1"), neighbour)


def test_a_plan_and_a_refused_call_write_nothing(store):
    loco(store, compute=False)
    with pytest.raises(dc.InputError):
        loco(store, alpha=2)
    assert not store.exists()


@pytest.mark.parametrize("url", ["memory://key:hun/ter2@bucket/run.zarr", "memory://bucket/run.zarr?sig=hunter2"])
def test_a_url_with_credentials_is_refused_without_showing_them(url):
    with pytest.raises(dc.InputError, match="in the environment") as raised:
        loco(url)
    assert "ter2" not in str(raised.value) + location.redact(f"could not open '{url}'")


def test_a_newer_format_is_refused(store):
    loco(store)
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["format_version"] = 2
    (store / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(dc.StoreError, match="Upgrade daskconform"):
        dc.open_result(store)


@pytest.fixture
def live_run(watch, store):
    watch.after(10, "hold")
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(small_table, watch, store=store)
        until(lambda: watch.held and dc.status(store).done == 10)
        yield run
        watch.release()


def test_a_second_live_run_is_refused(live_run, watch, aside, store):
    assert re.search(r": running \(stage 1 of \d, fitting: 10 of 40 fits\)", repr(dc.status(store)))
    for second in (lambda: small_table(watch, store=store), lambda: loco(store, overwrite=True)):
        with pytest.raises(dc.StoreError, match="Another run is writing"):
            second()
    watch.release()
    assert_same(live_run.result(), small_table(aside))
    assert watch.repeated == 0


def test_cancel_stops_a_run_and_keeps_its_work(live_run, watch, aside, store):
    assert (dc.cancel(store).state, dc.status(store).done) == ("cancelled", 10)
    watch.release()
    with pytest.raises(dc.StoreError, match="was cancelled"):
        live_run.result()
    assert len(watch.started) <= 12
    assert_same(small_table(watch, store=store), small_table(aside))
    assert watch.repeated <= 2


def test_a_run_taken_for_dead_cannot_harm_its_successor(live_run, watch, store, monkeypatch):
    monkeypatch.setattr(attempts, "SILENT_SECONDS", 0)
    successor = loco(store, overwrite=True)
    watch.release()
    with pytest.raises(dc.StoreError, match="taken over"):
        live_run.result()
    xr.testing.assert_identical(dc.open_result(store), successor)


def test_a_writer_that_stalls_after_its_check_writes_nothing(store, monkeypatch):
    monkeypatch.setattr(attempts, "SILENT_SECONDS", 0)
    stalled, move = (
        claim(Location(store), Manifest("loco", "0", {"method": {"hash": "", "text": ""}}, {}), False),
        Location.move,
    )

    def move_much_later(*arguments):
        monkeypatch.setattr(Location, "move", move)
        loco(store, overwrite=True)
        move(*arguments)

    monkeypatch.setattr(Location, "move", move_much_later)
    with pytest.raises(SupersededError):
        stalled.publish("p_value/c/0", b"stale")
    xr.testing.assert_identical(dc.open_result(store), loco(None))


def test_one_of_many_simultaneous_calls_gets_the_store(store):
    def begin(_):
        try:
            return Attempt.after(Location(store), -1, "running", None)
        except dc.StoreError:
            return None

    with ThreadPoolExecutor(8) as pool:
        assert sum(attempt is not None for attempt in pool.map(begin, range(8))) == 1


def test_an_unwritable_path_is_reported_before_any_fit(watch, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(dc.StoreError, match="could not be written"):
        small_table(watch, store=tmp_path / "file" / "run.zarr")
    assert not watch.started


def test_a_disk_that_fills_at_any_write_leaves_a_resumable_store(tmp_path, monkeypatch):
    monkeypatch.setattr(attempts, "BEAT_SECONDS", 60)
    write, room = location.whole_file, [10**6]

    def write_if_there_is_room(*arguments):
        room[0] -= 1
        if room[0] < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(*arguments)

    monkeypatch.setattr(location, "whole_file", write_if_there_is_room)
    expected = loco(tmp_path / "whole")
    writes = 10**6 - room[0] - 1  # the last is the report that it has finished
    for allowed in [*range(6), writes // 2, writes - 1]:
        store, room[0] = tmp_path / str(allowed), allowed
        with pytest.raises(dc.StoreError, match=r"No space left on device.*repeat the call"):
            loco(store)
        assert dc.status(store).state == "interrupted"
        with pytest.raises(FileNotFoundError):
            xr.open_zarr(store)
        room[0] = 10**6
        xr.testing.assert_identical(loco(store), expected)


@pytest.mark.parametrize(("closing", "state"), [(False, "failed"), (True, "interrupted")])
def test_a_run_whose_worker_closes_is_never_shown_as_failed(monkeypatch, store, closing, state):
    def dropped(*_):
        raise dc.ClusterError("The cluster dropped the stage.")

    monkeypatch.setattr("daskconform.runtime.heartbeat.worker_is_closing", lambda: closing)
    monkeypatch.setattr("daskconform.runtime.run.Run.execute", dropped)
    with pytest.raises(dc.ClusterError):
        loco(store)
    assert dc.status(store).state == state


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.assign(size=frame["size"].cat.reorder_categories(["small", "large", "medium"])),
        lambda frame: frame.assign(when=frame["when"].dt.tz_convert("Asia/Tokyo")),
    ],
    ids=["order of categories", "time zone"],
)
def test_equal_values_that_a_model_reads_otherwise_are_another_run(store, change):
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["small", "medium", "large"] * 40),
            "when": pd.date_range("2024-01-01", periods=120, freq="h", tz="UTC"),
        }
    )
    y = [1.0, 2.0, 3.0] * 40 + frame["when"].dt.hour.to_numpy()
    model = make_pipeline(FunctionTransformer(codes_and_hours), Ridge())

    def band(X, **options):
        return dc.split_conformal(model, X, y, X[:3], random_state=0, **options)

    assert not band(frame, store=store).upper.equals(band(change(frame)).upper)
    with pytest.raises(dc.StoreError, match="What differs: the categories or zones of X"):
        band(change(frame), store=store)


def codes_and_hours(frame):
    return pd.DataFrame({"code": frame["size"].cat.codes, "hour": frame["when"].dt.hour})
