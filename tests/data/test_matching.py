"""New rows whose types differ from the training rows' are converted, or their column is named."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from xgboost import XGBRegressor

import daskconform as dc
from daskconform.data.digest import Digest
from daskconform.data.reading import prepare_new_rows
from daskconform.data.schema import Schema
from tests.helpers import ANALYSES, assert_same_numbers, frame, in_chunks, regression, without_correlations

pytestmark = pytest.mark.filterwarnings("ignore::daskconform.DaskconformWarning")

X, Y = regression()
KINDS = pd.Categorical(np.tile(["z", "m", "a"], 40), categories=["z", "m", "a"])
ROWS, Y = frame(X).assign(kind=KINDS), Y + 5 * KINDS.codes
TOKYO = pd.Series(pd.date_range("2024-01-02", periods=2, tz="Asia/Tokyo", unit="s"))


def with_codes(rows):
    return rows.assign(kind=rows.kind.cat.codes)


READS_CODES = make_pipeline(FunctionTransformer(with_codes), Ridge())


RETYPED = {
    "text": lambda rows: rows.astype({"kind": object}),
    "sorted": lambda rows: rows.assign(kind=rows.kind.cat.reorder_categories(["a", "m", "z"])),
    "lazy": lambda rows: in_chunks(rows.astype({"kind": object}), (1, len(rows) - 1)).astype({"kind": "category"}),
}


@pytest.mark.parametrize("retyped", RETYPED)
@pytest.mark.parametrize("name", ["split", "cv_plus", "local_loco_new"])
def test_categories_keep_their_training_codes(name, retyped):
    results = [
        ANALYSES[name](READS_CODES, ROWS, Y, new, random_state=0) for new in (RETYPED[retyped](ROWS[1:3]), ROWS[1:3])
    ]
    assert_same_numbers(*results)


def test_full_conformal_fits_on_new_rows_with_their_training_codes():
    new = RETYPED["text"](ROWS[2:3]), ROWS[2:3]
    assert_same_numbers(*(dc.full_conformal(READS_CODES, ROWS, Y, n, tol=0.5, random_state=0) for n in new))


@pytest.mark.parametrize("retyped", RETYPED)
@pytest.mark.parametrize(
    "model",
    [READS_CODES, XGBRegressor(n_estimators=3, enable_categorical=True), LGBMRegressor(n_estimators=3, verbose=-1)],
    ids=["codes", "xgboost", "lightgbm"],
)
def test_an_estimator_converts_new_rows(model, retyped):
    fitted = dc.ConformalRegressor(model, random_state=0).fit(in_chunks(ROWS, (60, 60)), Y)
    found = fitted.predict_interval(RETYPED[retyped](ROWS[1:9]))
    np.testing.assert_allclose(np.asarray(found), fitted.predict_interval(ROWS[1:9]))


def test_unseen_categories_get_the_same_codes_in_any_chunks():
    new = ROWS[:4].assign(kind=["y", "m", None, "b"])
    results = [dc.split_conformal(READS_CODES, ROWS, Y, n, random_state=0) for n in (in_chunks(new, (1, 1, 2)), new)]
    assert_same_numbers(*results)
    assert prepare_new_rows(new, Schema.of(ROWS, "X")).kind.cat.codes.tolist() == [4, 1, -1, 3]


def test_a_model_that_refuses_an_unseen_category_has_its_column_named():
    model = make_pipeline(make_column_transformer((OneHotEncoder(), ["kind"])), Ridge())
    with pytest.raises(dc.InputError, match="Column 'kind' of X_new has categories that X has not: 'new'"):
        dc.split_conformal(model, ROWS, Y, ROWS[:2].assign(kind=["a", "new"]))


def converted(training, new):
    return prepare_new_rows(pd.DataFrame({"v": new}), Schema.of(pd.DataFrame({"v": training}), "X")).v


@pytest.mark.parametrize(
    ("training", "new"),
    [
        (pd.Categorical([2, 1]), ["2", "1"]),
        (pd.Categorical([2, 1]), [2.0, 1.0]),
        (pd.Categorical([True, False, None]), [True, False, None]),
        (pd.Categorical([None, None], categories=["a"]), [np.nan, np.nan]),
        (pd.Categorical(["b", "a"], categories=["b", "a"], ordered=True), ["b", "a"]),
        (pd.Categorical(TOKYO), TOKYO.dt.tz_convert("UTC")),
        (["a", np.nan], pd.Categorical(["a", None])),
        (["a", np.nan], pd.array(["a", None], dtype="string")),
        (pd.Series(["a", np.nan], dtype=object), pd.array(["a", None], dtype="string")),
        (TOKYO, TOKYO.dt.tz_convert("UTC").dt.as_unit("ns")),
        (TOKYO.dt.tz_localize(None), ["2024-01-02", "2024-01-03"]),
        (pd.to_timedelta([1, 2], unit="D").as_unit("s"), pd.to_timedelta([1, 2], unit="D").as_unit("ns")),
    ],
)
def test_the_same_values_in_another_type_are_converted(training, new):
    pd.testing.assert_series_equal(converted(training, new), pd.Series(training, name="v"))


def held(rows, lazy):
    """``lazy`` is False, or says how Dask holds their columns of objects."""
    with dask.config.set({"dataframe.convert-string": lazy == "as Dask's text"}):
        return dd.from_pandas(rows, npartitions=3).optimize() if lazy else rows


def encoding_ridge():
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["kind"]), remainder="passthrough")
    return make_pipeline(encoder, Ridge())


def with_gaps(marker, lazy):
    """A table whose rows without text have a y that is 20 higher."""
    rows = ROWS.assign(kind=pd.Series(["u", "v", marker] * 40, ROWS.index, dtype=object))
    return held(rows, lazy), Y + 20 * rows.kind.isna().to_numpy()


@pytest.mark.parametrize("engine", ["auto", "refit"])
@pytest.mark.parametrize(
    ("training", "new"),
    [
        ((None, False), (np.nan, False)),
        ((np.nan, False), (None, False)),
        ((None, False), (None, "as Dask's text")),
        ((None, "as Dask's text"), (None, False)),
        ((None, "as objects"), (np.nan, False)),
    ],
)
def test_missing_text_is_marked_as_in_the_training_rows(training, new, engine, tmp_path):
    model, (rows, y), (new_rows, _) = encoding_ridge(), with_gaps(*training), with_gaps(*new)
    expected = dc.split_conformal(model, rows, y, rows, random_state=0, engine=engine)
    found = dc.split_conformal(model, rows, y, new_rows, random_state=0, engine=engine)
    np.testing.assert_allclose(found.upper, expected.upper)
    dc.ConformalRegressor(model, random_state=0).fit(rows, y).save(tmp_path / "model")
    np.testing.assert_allclose(dc.load(tmp_path / "model").predict_dataset(new_rows).upper, expected.upper)


def band_of_kinds(values, training, new):
    rows, y = ROWS.assign(kind=pd.Series(values * 40, ROWS.index, dtype=object)), Y + np.tile([0, 10, 20], 40)
    return dc.split_conformal(encoding_ridge(), held(rows, training), y, held(rows, new), random_state=0).upper


@pytest.mark.parametrize("values", [[True, False, None], [True, False, np.nan], [1, 2, None], [0.1 + 0.2, 2.5, np.nan]])
@pytest.mark.parametrize(
    ("training", "new"), [(False, "as Dask's text"), ("as Dask's text", False), ("as objects", "as Dask's text")]
)
def test_objects_that_dask_turns_into_text_give_the_same_band(values, training, new):
    np.testing.assert_allclose(band_of_kinds(values, training, new), band_of_kinds(values, False, False))


def test_two_markers_of_missing_text_are_refused_where_dask_has_lost_the_difference():
    np.testing.assert_allclose(*(band_of_kinds(["u", None, np.nan], False, new) for new in (False, "as objects")))
    with pytest.raises(dc.InputError, match="'kind' of X marks missing values in several ways"):
        band_of_kinds(["u", None, np.nan], False, "as Dask's text")


@pytest.mark.parametrize(
    ("training", "new", "cause"),
    [
        (pd.Categorical(["01", "02"]), [1, 2], "not text"),
        (pd.Categorical([1, 2]), ["one", "two"], "one"),
        (pd.Categorical(["a"], ordered=True), ["b"], "'b' has no place in the order"),
        (pd.Categorical(["a"]), [["a"]], "list"),
        (["01", "02"], [1, 2], "not text"),
        (TOKYO, TOKYO.dt.tz_localize(None), "time zone"),
        (TOKYO, [1, 2], "numbers"),
        (TOKYO.dt.tz_localize(None), ["01/02/2024"], "ISO8601"),
    ],
)
def test_other_values_have_their_column_named(training, new, cause):
    with pytest.raises(dc.InputError, match=f"Column 'v' of X_new.*{cause}"):
        converted(training, new)


def with_lengths(rows):
    return rows.assign(tags=rows.tags.map(len))


LISTS = frame(X).assign(tags=[["t"] * (i % 3) for i in range(120)])


@pytest.mark.parametrize("name", ["split", "cv_plus", "loco", "local_loco", "variance", "in_sample"])
def test_a_column_of_lists_works_with_a_store(name, tmp_path):
    model = make_pipeline(FunctionTransformer(with_lengths), Ridge())
    result = ANALYSES[name](model, LISTS, Y, LISTS[:3], random_state=0, store=tmp_path / "run")
    expected = ANALYSES[name](Ridge(), with_lengths(LISTS), Y, with_lengths(LISTS[:3]), random_state=0)
    assert_same_numbers(without_correlations(result), without_correlations(expected), 1e-6, 1e-6)


def test_a_column_of_lists_is_named_where_it_will_not_do():
    with pytest.raises(dc.DaskconformError, match="'tags'"):
        dc.loco(Ridge(), LISTS, Y)
    with pytest.raises(dc.InputError, match="by must hold one label"):
        dc.split_conformal(Ridge(), LISTS, Y, LISTS, by="tags")


def test_the_digest_of_lists_sees_every_item_and_no_chunks():
    def digest(*cells):
        return Digest.of(pd.DataFrame({"v": pd.Series(cells, dtype=object)}))

    cells = [np.arange(2000), {"k": {"b", "a"}}, None, "text", (1, [2])]
    assert digest(*cells) == digest(*cells[:2]) + digest(*cells[2:4]) + digest(*cells[4:])
    assert digest(cells[0]) != digest(np.where(cells[0] == 1000, 0, cells[0]))
