"""Calls that real users make, and that could silently go wrong."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import StackingRegressor
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import GroupKFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import daskconform as dc
from tests.helpers import assert_same_numbers, frame, regression

pytestmark = pytest.mark.filterwarnings("ignore::daskconform.DaskconformWarning")

X, Y = regression()
TABLE = frame(X).assign(y=Y)


def band(new, rows=TABLE, y="y", estimator=None, **options):
    return dc.split_conformal(estimator or Ridge(), rows, y, new, random_state=0, **options)


def test_files_with_their_columns_in_different_orders(tmp_path):
    TABLE[:60].to_csv(tmp_path / "0.csv", index=False)
    TABLE[60:][list("ydcba")].to_csv(tmp_path / "1.csv", index=False)
    lazy = dd.read_csv(tmp_path / "*.csv")
    assert_same_numbers(band(lazy, lazy), band(TABLE))
    assert_same_numbers(band(lazy.drop(columns="y"), X, Y), band(TABLE))


def test_a_column_of_a_sorted_dask_frame_is_not_paired_by_position():
    lazy = dd.from_pandas(TABLE.round(), 3).sort_values("a")
    with pytest.raises(dc.InputError, match="y_true comes from a Dask frame that was merged, sorted or shuffled"):
        dc.evaluate(band(TABLE), lazy["y"])
    kept = lazy.persist()
    assert dc.evaluate(band(kept), kept["y"]).coverage > 0.7


def test_a_plan_is_not_reached_by_later_changes_to_the_estimator():
    model = KNeighborsRegressor()
    plans = [band(TABLE, estimator=model.set_params(n_neighbors=k), compute=False) for k in (1, 50)]
    assert_same_numbers(plans[0].compute(), band(TABLE, estimator=KNeighborsRegressor(1)))


@pytest.mark.parametrize("value", [pd.Timestamp("2020"), "n/a"])
def test_new_rows_without_numbers_where_training_had_them(value):
    with pytest.raises(dc.InputError, match="Column 'b' holds numbers in X but not in X_new"):
        band(TABLE.assign(b=value))


@pytest.mark.parametrize(
    "new", [X.astype(object), sparse.csr_array(X), dd.from_pandas(frame(X).rename_axis("id"), 2)], ids=type
)
def test_new_rows_of_another_kind_than_the_training_rows(new):
    assert_same_numbers(band(new, X, Y), band(X, X, Y))


def test_a_text_column_is_named():
    with pytest.raises(dc.FitError, match="Column 'town' does not hold numbers"):
        band(TABLE.assign(town="u"), TABLE.assign(town="u"))


def test_index_labels_are_not_read_as_positions():
    shuffled = TABLE.sample(frac=1, random_state=0)
    with pytest.raises(dc.InputError, match="positions, not index labels"):
        band(TABLE, shuffled, split=shuffled.index[:60])


def test_cv_as_an_iterator_of_splits(tmp_path):
    groups = np.arange(120) % 3
    result = dc.cv_plus(Ridge(), X, Y, X, cv=GroupKFold(3).split(X, Y, groups), store=tmp_path / "band.zarr")
    assert_same_numbers(result, dc.cv_plus(Ridge(), X, Y, X, cv=groups))


def test_a_stack_with_its_default_last_step():
    assert np.isfinite(band(TABLE, estimator=StackingRegressor([("ridge", Ridge())], cv=2)).upper).all()


def test_no_selected_variable_of_a_dask_frame_into_a_store(tmp_path):
    result = dc.local_loco(Lasso(99), dd.from_pandas(TABLE, 3), "y", variables="selected", store=tmp_path / "s.zarr")
    assert result.lower.shape == (120, 0)


class Single(Ridge):
    def predict(self, X):
        return super().predict(X).astype(np.float32)


def test_a_single_precision_candidate_does_not_blunt_the_others():
    with pytest.warns(dc.DaskconformWarning, match="predicts in float32"):
        result = dc.cvc([Ridge(), Ridge(100), Single(1e4)], X, Y + 1e6, random_state=0)
    assert result.in_set.values.tolist()[:2] == [True, False]


@pytest.mark.parametrize("method", ["tasks", "disk"])
@pytest.mark.parametrize("case", ["y as an array", "both as arrays", "y in memory"])
def test_a_sorted_dask_frame_is_not_paired_with_a_separate_y(case, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        lazy = dd.from_pandas(TABLE.round(), 3).sort_values("a")
        rows = lazy[list("abcd")].values if case == "both as arrays" else lazy[list("abcd")]
        with pytest.raises(dc.InputError, match="merged, sorted or shuffled"):
            band(X, rows, Y if case == "y in memory" else lazy["y"].values)


def test_an_array_from_a_sorted_frame_on_a_cluster_is_refused(client):
    lazy = dd.from_pandas(TABLE.round(), 3).sort_values("a")
    with pytest.raises(dc.InputError, match="merged, sorted or shuffled"):
        band(X, X, lazy["y"].values)


def test_y_as_the_name_of_a_column_with_two_levels():
    table = pd.concat({"measured": frame(X), "wanted": pd.DataFrame({"y": Y})}, axis=1)
    assert_same_numbers(band(table, table, ("wanted", "y")), band(TABLE))


def test_text_is_blamed_and_not_the_gaps_that_the_model_takes():
    rows = pd.DataFrame({"age": [np.nan, *range(39)], "sector": "finance", "y": np.arange(40.0)})
    with pytest.raises(dc.FitError, match="Column 'sector' does not hold numbers"):
        dc.cvc([DecisionTreeRegressor()], rows, "y")
