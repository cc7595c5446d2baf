"""Each bad argument fails before any fit, by name."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, ShuffleSplit
from sklearn.tree import DecisionTreeRegressor

import daskconform as dc
from tests.helpers import Counted, frame, regression

pytestmark = pytest.mark.filterwarnings("ignore::daskconform.DaskconformWarning")

X, Y = regression()
GOOD = {"estimator": Counted(), "candidates": [Counted()], "classifier": LogisticRegression(), "losses": X}
GOOD |= {"X": frame(X), "y": Y.round(), "X_new": frame(X)}
BAD = {
    "fit_params": [1, {1: 2}],
    "groups": [[1, 2], "absent"],
    "time": [[1, 2], "absent"],
    "sample_weight": [[1, 2], "absent"],
    "bounds": [1, (2, 1)],
    "delta": [0, 1, "0.1"],
    "race": ["yes"],
    "estimator": [None, Ridge, "ridge"],
    "classifier": [Ridge(), None],
    "candidates": [[], Counted(), "ab", [1], [Counted(), LogisticRegression()]],
    "X": [X[:, 0], X[:0], X[:, :0], "data.csv", None, [[1, 2], [3]], frame(X).set_axis(list("aabc"), axis=1)],
    "y": [Y[:-1], X, X[:, :, None], "nothing", None, np.where(Y > 0, np.nan, 1)],
    "X_new": [X[:, :3], X[0], frame(X).drop(columns="b")],
    "losses": [X[:, 0], frame(X).assign(b="text"), np.where(X > 2, np.inf, X)],
    "alpha": [0, 1, 90, -0.1, "0.1", None, np.nan, [], [0.1, 0.1], True],
    "split": [0, 1, 1.0, 60, 0.001, "half", None, [0, 0, 1], [500], [-1], np.ones(120, bool), np.ones(7, bool), [0.5]],
    "cv": [1, 0, 121, "five", None, True, [0, 1], np.zeros(120), ShuffleSplit(), GroupKFold()],
    "folds": [[0, 1], 3, np.where(Y > 0, np.nan, 1)],
    "score": ["normalized", dc.Signed, Ridge()],
    "by": ["nothing", 17, ["a", "b"]],
    "shift": ["weights", np.ones(120)],
    "by_class": ["yes"],
    "variables": ["a", [], ["nothing"], ["a", "a"], {"group": []}, 3, None],
    "test": ["t", 3],
    "correction": ["sidak", False],
    "loss": ["mse", "log", 2],
    "rescale": ["yes"],
    "repeats": [0, 1.5, 10**9],
    "n_bootstrap": [0, 2.5, 10**9],
    "complexity": ["size"],
    "keep_losses": [None],
    "on_error": ["ignore"],
    "grid": [0, "fine", [np.nan], 10**10],
    "tol": [0, -1, "small"],
    "random_state": [-1, 0.5, "seed"],
    "store": [3, {}, ""],
    "overwrite": ["yes"],
    "max_train_rows": [0, 0.5],
    "engine": ["fast", None],
    "progress": ["bar"],
    "compute": [None],
}
NAMES = ["split_conformal", "full_conformal", "in_sample_conformal", "cv_plus", "conformal_sets", "loco"]
NAMES += ["local_loco", "variance_importance", "cvc", "cvc_from_losses"]


@pytest.mark.parametrize("name", NAMES)
def test_every_bad_argument_is_named(name):
    analyse = getattr(dc, name)
    parameters = inspect.signature(analyse).parameters
    for argument in parameters:
        for value in BAD[argument]:
            if value is None and parameters[argument].default is None:
                continue
            if value is X and (name, argument) == ("split_conformal", "y"):  # it takes several targets
                continue
            with pytest.raises(dc.InputError, match=rf"\b{argument}\b"):
                analyse(**{key: GOOD[key] for key in GOOD if key in parameters} | {argument: value})
                pytest.fail(f"{argument}={value!r} was accepted")
    assert not Counted.fits


def test_a_misspelt_option_is_a_type_error():
    with pytest.raises(TypeError, match="'seed'"):
        dc.loco(Ridge(), X, Y, seed=0)


def test_a_misspelt_column_gets_a_suggestion():
    with pytest.raises(dc.InputError, match="Did you mean 'Price'"):
        dc.loco(Ridge(), frame(X).assign(Price=Y), "price")


def test_methods_that_refit_refuse_a_frozen_model():
    with pytest.raises(dc.InputError, match="FrozenEstimator"):
        dc.cv_plus(FrozenEstimator(Ridge().fit(X, Y)), X, Y, X)


@pytest.mark.parametrize(
    "make",
    [
        lambda: dc.grid(Ridge(), alpha=range(10**12)),
        lambda: dc.grid(Ridge(), alpha=range(2000), tol=range(2000)),
        lambda: dc.subsets(Ridge(), range(5000)),
        lambda: dc.subsets(Ridge(), range(19)) + dc.subsets(Ridge(), range(19)),
    ],
)
def test_too_many_candidates_are_refused_without_being_listed(make):
    with pytest.raises(dc.InputError, match="limit is 1,000,000"):
        make()


@pytest.mark.parametrize("values", [{"alpah": [1]}, {"alpha": 1}, {"alpha": []}, {"solver": "svd"}])
def test_a_bad_grid_names_its_parameter(values):
    with pytest.raises(dc.InputError, match=next(iter(values))):
        dc.grid(Ridge(), **values)


def test_a_failing_candidate_is_named_or_excluded():
    candidates = {"good": Counted(), "bad": Counted(fail=True), "worse": Counted(shift=9), "nan": Counted(np.nan)}
    with pytest.raises(dc.FitError, match=r"candidate 'bad', on fold \d of 5: ArithmeticError: no fit today"):
        dc.cvc(dict(list(candidates.items())[:3]), X, Y)
    with pytest.warns(dc.DaskconformWarning, match="2 of 4 candidates were left out"):
        result = dc.cvc(candidates, X, Y, on_error="exclude")
    assert result.in_set.values.tolist() == [True, False, False, False]
    assert [bool(error) for error in result.error.values] == [False, True, False, True]


def test_gaps_exclude_only_the_subsets_that_have_them():
    rows = frame(X).assign(b=np.where(Y > 2, np.nan, 1), text="unused")
    result = dc.cvc(dc.subsets(Ridge(), ["a", "b"]), rows, Y, on_error="exclude")
    assert ["column 'b'" in error for error in result.error.values] == [False, False, True, True]


def test_a_hundred_thousand_candidates_make_a_small_plan():
    candidates = dc.grid(DecisionTreeRegressor(), ccp_alpha=np.linspace(0, 1, 1000), max_depth=range(1, 101))
    plan = dc.cvc(candidates, X, Y, compute=False)
    assert plan.fits == 500_000
    assert plan.tasks < plan.fits / 100


def test_labels_are_readable_and_parameters_are_coordinates():
    candidates = dc.grid(Ridge(), alpha=[1, 1.00001, 1], solver=["svd"]) + dc.grid(Counted(), shift=[0.5], fail=[None])
    result = dc.cvc(candidates, X, Y)
    assert result["model"].values.tolist() == [
        "Ridge(alpha=1, solver='svd')",
        "Ridge(alpha=1.00001, solver='svd')",
        "Ridge(alpha=1, solver='svd') #2",
        "Counted(shift=0.5, fail=None)",
    ]
    np.testing.assert_array_equal(result.param_alpha, [1, 1.00001, 1, np.nan])
    assert result.param_solver.values.tolist() == ["svd", "svd", "svd", ""]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, daskconform; print({'numpy', 'dask', 'sklearn', 'numba'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"
