"""Splits that keep groups whole or go forward in time, and sums by group."""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, KFold, LeaveOneGroupOut, TimeSeriesSplit

import daskconform as dc
from daskconform.analysis import group_sums, splitting
from daskconform.analysis.call import Call
from daskconform.analysis.group_sums import GroupReduction, group_sums_cost, reduce_groups
from daskconform.data import bins
from daskconform.data.block import Block
from daskconform.data.row_keys import group_keys, time_numbers
from daskconform.data.splits import NOT_SCORED, Forward
from daskconform.runtime.run import Step
from tests.helpers import in_chunks, regression

pytestmark = pytest.mark.strict

ROWS = 600
X, Y = regression(ROWS)
LABELS = (np.random.default_rng(0).exponential(size=ROWS) * 8).astype(int)  # scattered, and very unequal
CHUNKS = (0, 250, 1, 349)


def called(features=X, y=Y, options=None, **facts):
    call = Call("test", {**facts, "options": {"random_state": 0, **(options or {})}})
    call.table(features, y)
    return call


def memberships(split, block):
    return np.stack([split.fold_of(block), *(split.trains(block, fit) for fit in range(split.n_fits))])


def keys_of(labels):
    return group_keys(Block(np.empty((len(labels), 0)), None, 0, {"groups": labels})).tolist()


def test_a_label_has_one_key_in_any_type():
    numbers = pd.Series([0, -3, 7, 2**40])
    for dtype in (float, object, "Int64", "category", str, "string[pyarrow]", "int64[pyarrow]"):
        assert keys_of(numbers.astype(dtype).array) == keys_of(numbers.to_numpy())
    assert keys_of(np.array([7.0, "a", 1.5], dtype=object)) == keys_of(np.array(["7", "a", "1.5"]))
    assert keys_of(np.array([7.0, 1.5])) == keys_of(pd.Categorical(["7", "1.5"]))
    assert len(set(keys_of(np.array(["1", "01", "1.0", " 1", "1a", "a", "A"])))) == 7
    days = pd.Series(pd.date_range("2024", periods=3))
    assert keys_of(days.astype("M8[s]").to_numpy()) == keys_of(days.astype("M8[ns]").astype("category").array)


def test_times_of_any_type_have_one_order():
    days = pd.Series(pd.to_datetime(["2024-03-02", "1950-01-01", "2024-03-01"]))
    forms = [days.astype("M8[s]"), days.astype("M8[ns]"), days.astype(str), days.dt.date, days.dt.to_period("D")]
    forms += [days.astype("category"), days.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")]
    forms += [days.astype("timestamp[ms][pyarrow]"), days.astype("date32[pyarrow]"), days - pd.Timestamp(0)]
    for form in forms:
        np.testing.assert_array_equal(time_numbers(form), days.astype("M8[us]").astype("int64"))
    assert time_numbers(np.array(["9999-12-31"], "M8[s]")) > time_numbers(days).max()


def in_two_kinds(first, second):
    parts = [pd.DataFrame({"a": 1.0, "t": own}) for own in (first, second)]
    return dd.from_map(lambda i: parts[i], [0, 1], meta=parts[0].iloc[:0], enforce_metadata=False)


DAYS = pd.date_range("2024", periods=ROWS // 2)


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"groups": [None, *LABELS[1:]]}, "groups has 1 missing"),
        ({"groups": pd.Series([[1]] * ROWS)}, "one label for each row"),
        ({"time": [pd.NaT, *DAYS, *DAYS[1:]]}, "time has 1 missing"),
        ({"time": ["01/02/2024"] * ROWS}, "ISO 8601"),
        ({"time": ["2024-01-01T00:00+01:00", "2024-01-01T00:00+02:00"] * 300}, "utc=True"),
        ({"features": in_two_kinds(DAYS, DAYS.tz_localize("UTC")), "time": "t"}, "times and zoned times"),
        ({"sample_weight": LABELS - 1}, "must not be negative, but it goes down to -1"),
        ({"sample_weight": 0 * LABELS}, "zero for every row"),
        ({"groups": LABELS, "time": LABELS}, "cannot both"),
        ({"options": {"fit_params": [1]}}, "must be a dict"),
        ({"options": {"fit_params": {"ridge__sample_weight": Y}}}, "argument of its own"),
        ({"options": {"fit_params": {"base_margin": Y}}}, "value for each row"),
    ],
)
def test_bad_facts_about_rows_are_refused(facts, cause):
    with pytest.raises(dc.InputError, match=cause):
        called(**facts)


@pytest.mark.parametrize("name", ["groups", "time"])
def test_a_method_refuses_what_it_cannot_honour(name):
    with pytest.raises(dc.InputError, match=f"local_loco cannot honour {name}"):
        dc.local_loco(Ridge(), X, Y, **{name: LABELS})


@pytest.mark.parametrize("count", [5, 7, 20, 600])
@pytest.mark.parametrize("parts", [4096, 8], ids=["each group", "joined groups"])
def test_groups_are_dealt_out_evenly_wherever_they_lie(count, parts, monkeypatch):
    monkeypatch.setattr(splitting, "_PARTS_OF_A_SIDE", parts)
    labels = np.minimum(np.arange(ROWS), count - 1)
    call = called(groups=labels)
    folds = call.folds(5).fold_of(call.rows())
    by_group = pd.Series(folds).groupby(labels)
    assert (by_group.nunique() == 1).all()
    assert np.ptp(np.bincount(by_group.first(), minlength=5)) <= 1
    assert call.split(0.5).n_used == np.isin(labels, labels[call.split(0.5).trains(call.rows(), 0)]).sum()

    order = np.random.default_rng(1).permutation(ROWS)
    moved = called(in_chunks(X, CHUNKS), groups=labels[order].astype(str))
    np.testing.assert_array_equal(moved.folds(5).fold_of(moved.rows()), folds[order])
    np.testing.assert_array_equal(moved.groups.compact_sizes.size_of(moved.rows()), np.bincount(labels)[labels[order]])
    assert count == 5 or (call.folds(5, seed=1).fold_of(call.rows()) != folds).any()


SPLITS = {
    "group folds": ("groups", lambda call: call.folds(4)),
    "group split": ("groups", lambda call: call.split(0.7)),
    "one group out": ("groups", lambda call: call.folds("loo")),
    "given groups": ("groups", lambda call: call.split(GroupShuffleSplit(1, train_size=0.5, test_size=0.2))),
    "forward": ("time", lambda call: call.folds(3)),
    "window": ("time", lambda call: Forward(call.times, np.array([[0, 5], [3, 9]]), np.array([[6, 8], [9, 20]]))),
    "splitter": ("time", lambda call: call.folds(TimeSeriesSplit(3, gap=1), partition=False)),
}
VARIANTS = {
    "plain": lambda split, call: split,
    "sampled": lambda split, call: split.with_full_fit().limited(90, 2, call.rows),
    "nested": lambda split, call: split.nested(0, 3, 2),
    "nested in a full fit": lambda split, call: split.with_full_fit().nested(split.n_fits, 3, 2),
    "nested in a sample": lambda split, call: split.limited(90, 2, call.rows).nested(0, 3, 2),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", SPLITS)
def test_no_fit_trains_on_a_group_or_time_that_it_scores(kind, variant):
    name, make = SPLITS[kind]
    call = called(**{name: LABELS})
    split, whole = pickle.loads(pickle.dumps(VARIANTS[variant](make(call), call))), call.rows()
    expected = memberships(split, whole)
    folds, trains = expected[0], expected[1:].astype(bool)
    assert np.bincount(folds[folds != NOT_SCORED], minlength=split.n_folds).tolist() == split.test_sizes.tolist()
    assert trains.sum(axis=1).tolist() == split.train_sizes.tolist()
    assert np.isin(np.flatnonzero(trains.any(axis=0)), split.used_rows(whole)).all()
    assert split.is_sampled or split.n_used == trains.any(axis=0).sum()
    for fit in range(split.n_folds):
        assert not np.isin(LABELS[trains[fit]], LABELS[folds == fit]).any()
        assert name == "groups" or "nested" in variant or LABELS[trains[fit]].max() < LABELS[folds == fit].min()
    fresh = Block(X, Y, 0, {name: LABELS}).take(np.arange(3, ROWS, 7))
    np.testing.assert_array_equal(memberships(split, fresh), expected[:, 3::7])


def test_a_sample_of_grouped_rows_is_the_same_on_dask():
    calls = [called(features, groups=LABELS) for features in (X, in_chunks(X, CHUNKS))]
    np.testing.assert_array_equal(*(memberships(c.folds(3).limited(50, 0, c.rows), c.rows()) for c in calls))


@pytest.mark.parametrize("features", [X, in_chunks(X, CHUNKS)], ids=["numpy", "dask"])
@pytest.mark.parametrize("splitter", [GroupKFold(3), LeaveOneGroupOut()], ids=repr)
def test_a_splitter_gets_the_groups(splitter, features):
    call = called(features, groups=LABELS)
    split, whole = call.folds(splitter), call.rows()
    found = {tuple(split.test_rows(whole, fit)) for fit in range(split.n_fits)}
    assert found == {tuple(test) for _, test in splitter.split(X, Y, LABELS)}


def test_forward_folds_cut_the_distinct_times_into_periods():
    time = np.random.default_rng(0).permutation(np.arange(ROWS) // 5)
    call = called(in_chunks(X, CHUNKS), time=pd.Timestamp("2024", tz="Asia/Tokyo") + pd.to_timedelta(time, "h"))
    whole, split = call.rows(), call.folds(5)
    np.testing.assert_array_equal(memberships(split, whole), [time // 20 - 1, *(time // 20 <= k for k in range(5))])
    np.testing.assert_array_equal(
        memberships(call.folds(TimeSeriesSplit(5), partition=False), whole), memberships(split, whole)
    )
    np.testing.assert_array_equal(memberships(call.split(0.25), whole), memberships(call.split(time < 30), whole))
    np.testing.assert_array_equal(call.variance_groups(split).of(whole), time // 10)  # 100 times are scored


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("groups", lambda call: call.folds(KFold(3)), r"cv separates rows \d+ and \d+, which have the same group"),
        ("groups", lambda call: call.split(np.arange(300)), "split separates rows"),
        (
            "groups",
            lambda call: call.folds([(np.flatnonzero(LABELS > 1)[1:], np.flatnonzero(LABELS < 1))], partition=False),
            "separates",
        ),
        ("groups", lambda call: call.folds(100), r"at least 100 groups, but X has \d\d"),
        ("groups", lambda call: call.split(0.01), "no training groups"),
        ("time", lambda call: call.split(np.arange(300)), "the same time"),
        ("time", lambda call: call.split(LABELS > 5), "later than"),
        ("time", lambda call: call.folds(KFold(3)), "later than"),
        ("time", lambda call: call.folds("loo"), "future"),
        ("time", lambda call: call.folds(100), "at least 101 distinct times"),
    ],
)
def test_a_split_that_leaks_is_refused(name, make, cause):
    with pytest.raises(dc.InputError, match=cause):
        make(called(**{name: LABELS}))


def test_too_many_groups_are_refused(monkeypatch):
    monkeypatch.setattr(group_sums, "MAX_DISTINCT", 10)
    with pytest.raises(dc.InputError, match="the limit is 10"):
        called(in_chunks(X, CHUNKS), groups=LABELS).folds(2)


def positive_rows(block):
    for rows in np.array_split(np.flatnonzero(block.y > 0), 2):
        yield rows, block.X[rows].T


def listed(numbers, sums, factor):
    return [(numbers, factor * sums)]


def check_sums(labels, passes, lazy=True):
    call = called(in_chunks(X, (100,) * 6) if lazy else X, groups=labels)
    table, groups = call.splitting.table, call.groups
    assert (group_sums_cost(table, groups, 4, call.resources).passes > 1) == passes
    job = GroupReduction(positive_rows, [], 4, listed, [2])
    parts = call.perform(Step("", lambda run: reduce_groups(run, table, groups, job)))
    found = pd.concat(pd.DataFrame(sums.T, numbers) for numbers, sums in parts).sort_index()
    expected = pd.DataFrame(2 * X[Y > 0]).groupby(group_keys(call.rows())[Y > 0]).sum()
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("memory", ["1GB", "8kB"])
@pytest.mark.parametrize(
    "labels", [np.arange(ROWS) % 170, np.arange(ROWS) // 7, np.arange(ROWS)], ids=["scattered", "in runs", "single"]
)
def test_each_group_is_summed_once_in_any_memory(labels, memory):
    with dask.config.set({"daskconform.worker-memory": memory}):
        check_sums(labels, memory == "8kB")


@pytest.mark.parametrize("threads", [1, 3])
def test_local_threads_keep_their_own_sums(threads, monkeypatch):
    monkeypatch.setattr("daskconform.data.table.BLOCK_BYTES", 4000)
    monkeypatch.delattr(group_sums, "exchange")
    with dask.config.set(num_workers=threads):
        check_sums(np.arange(ROWS) % 170, False, lazy=False)


def test_groups_are_summed_on_a_cluster(client, monkeypatch):
    monkeypatch.setattr(group_sums, "_LARGEST_BUCKET", 4000)
    monkeypatch.setattr(bins, "_MOST_LISTED", 10)
    check_sums(np.where(np.arange(ROWS) < 300, np.arange(ROWS) // 3, np.arange(ROWS) % 170), False)


def test_the_sizes_of_many_groups_are_exact_in_three_bytes_each(monkeypatch):
    monkeypatch.setattr(bins, "_MOST_LISTED", 10)
    sizes = np.append(np.random.default_rng(0).integers(1, 30, size=20_000), [255, 256, 70_000])
    labels = np.repeat(np.arange(len(sizes)), sizes)
    call = Call("test", {"groups": labels})
    call.table(np.zeros((len(labels), 1)), labels)
    np.testing.assert_array_equal(call.groups.compact_sizes.size_of(call.rows()), sizes[labels])
    assert len(pickle.dumps(call.groups.compact_sizes)) < 3 * len(sizes)


def test_groups_that_the_workers_cannot_hold_are_refused_at_once(client, monkeypatch):
    monkeypatch.setattr(group_sums, "_NEGLIGIBLE_BYTES", 0)
    with dask.config.set({"daskconform.worker-memory": "4kB"}):
        with pytest.raises(dc.TooLargeError, match="lists each of 300 groups"):
            called(groups=np.arange(ROWS) // 2).folds(GroupKFold(3))
        call = called(groups=np.arange(ROWS) // 2)
        with pytest.raises(dc.TooLargeError, match="the sizes of 300 groups"):
            group_sums_cost(call.splitting.table, call.groups, 4, call.resources).requires.check(call.resources)


@pytest.mark.parametrize("dtype", [object, "U", "T", "string[pyarrow]", "string[python]", "category"])
def test_texts_have_their_own_keys_unless_they_are_whole_numbers(dtype):
    numbers = [0, 7, -7, 2**63 - 1]
    texts = [
        "",
        "-",
        "07",
        "-0",
        "7.5",
        "7 ",
        "é",
        "abcdefgh",
        "abcdefghi",
        "abcdefghj",
        "bbcdefghi",
        *map(str, numbers),
    ]
    given = np.array(texts, dtype) if dtype in (object, "U", "T") else pd.array(texts, dtype)

    def keys(labels):
        return group_keys(Block(np.empty((len(labels), 0)), None, 0, {"groups": labels})).tolist()

    assert len(set(keys(given))) == len(texts)
    assert keys(given)[:-4] == keys(np.array([*texts[:-4], 0.5], object))[:-1]
    assert keys(given[-4:]) == keys(np.array(numbers))
    assert keys(given[:1]) == keys(given)[:1]
