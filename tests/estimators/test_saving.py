import datetime
import json
import pickle
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
import zarr
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, TargetEncoder
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

import daskconform as dc
from daskconform import learners
from daskconform.estimators.saving import labels
from daskconform.store.location import Location

FIXTURES = Path(__file__).parents[1] / "fixtures/models"
RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=200), "z": RNG.normal(size=200), "city": RNG.choice(["Bern", "Zürich"], 200)})
NUMBERS, CATEGORIES = X[["x", "z"]], X.astype({"city": "category"})
Y = np.exp(X.x / 3 + (X.city == "Bern") + RNG.normal(size=200) / 5)
CLASSES = np.where(Y > 1.5, "dear", "cheap")


def encoded(model):
    return make_pipeline(make_column_transformer((OneHotEncoder(), X.columns[2:]), remainder="passthrough"), model)


def regressor(model, X=NUMBERS, method="split", **settings):
    return dc.ConformalRegressor(model, method, random_state=0, **settings).fit(X, Y), X


def answer(model, X):
    return model.predict_set(X) if hasattr(model, "classes_") else model.predict_interval(X)


@pytest.fixture
def saved(tmp_path):
    regressor(Ridge())[0].save(tmp_path / "model")
    return tmp_path / "model"


def test_models_of_every_kind_answer_alike_in_a_fresh_process(tmp_path):
    tree, logged = DecisionTreeRegressor(max_depth=2), TransformedTargetRegressor(func=np.log, inverse_func=np.exp)
    own = [learners.ForwardStepwise(1), learners.OneSELasso(), learners.SmoothingSpline(), learners.SparseAdditive()]
    cases = [
        regressor(encoded(Ridge()), X, by="city", bounds=(0, None), conformity_score=dc.Normalized(encoded(tree))),
        regressor(logged.set_params(regressor=Ridge()), NUMBERS, "cv+", cv=3, conformity_score=dc.Normalized(Ridge())),
        regressor(XGBRegressor(n_estimators=3, enable_categorical=True), CATEGORIES, delta=0.2),
        regressor(LGBMRegressor(n_estimators=3, verbose=-1), CATEGORIES, split=range(100)),
        regressor(dc.Streamed(SGDRegressor()), NUMBERS.to_numpy(), conformity_score=dc.Quantiles(tree, Ridge())),
        regressor(FrozenEstimator(Ridge().fit(X[["z", "x"]], Y)), X),
        regressor(Ridge(), NUMBERS, "rolling"),
        regressor(Ridge(), NUMBERS, "full"),
        *map(regressor, own),
        (dc.ConformalClassifier(encoded(XGBClassifier(n_estimators=3)), by_class=True).fit(X, CLASSES), X),
        (
            dc.ConformalClassifier(LogisticRegression(), conformity_score=dc.RAPS(0.1, 1)).fit(
                NUMBERS, CLASSES, groups=np.arange(200) // 2
            ),
            NUMBERS,
        ),
    ]
    for number, (model, _) in enumerate(cases):
        model.save(tmp_path / str(number))
    (tmp_path / "cases").write_bytes(pickle.dumps([(rows[:5], answer(model, rows[:5])) for model, rows in cases]))
    program = """
import pickle, numpy, daskconform as dc
for number, (rows, expected) in enumerate(pickle.load(open("cases", "rb"))):
    try:
        model = dc.load(str(number))
    except dc.UntrustedTypesError as error:
        assert not any(name.startswith("daskconform") for name in error.types)
        model = dc.load(str(number), trusted=error.types)
    found = model.predict_set(rows) if hasattr(model, "classes_") else model.predict_interval(rows)
    numpy.testing.assert_array_equal(found, expected, str(number))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_loaded_rolling_model_goes_on_as_the_saved_one(tmp_path):
    rows = NUMBERS.assign(day=pd.date_range("2024-01-01", periods=200, tz="Europe/Zurich"), y=Y)
    model = dc.ConformalRegressor(Ridge(), "rolling", alphas=0.1).fit(rows[:150], "y", time="day")
    model.save(tmp_path / "model")
    bands = [own.update(rows[150:199], "y").predict_dataset(rows[199:]) for own in (model, dc.load(tmp_path / "model"))]
    assert bands[0].identical(bands[1])


def test_the_first_format_still_loads(recwarn):
    model = dc.load(FIXTURES / "version_1.zarr")  # x misses by 1, ..., 19 at site "a", and twice those at "b"
    ends = model.predict_interval(pd.DataFrame({"x": [1.0, 1.0], "site": ["a", "b"]}))
    assert_allclose(ends, [[-17, 19], [-20, 37]], atol=1e-9)


def test_the_second_format_still_loads(recwarn):
    # An imputer of 10, then u = x and v = 2 x. Its sizes were set to 1 and 3, and its scores to 1, ..., 19.
    band = dc.load(FIXTURES / "version_2.zarr").predict_dataset(pd.DataFrame({"x": [1.0, np.nan]}))
    assert band.target.values.tolist() == ["u", "v"]
    assert_allclose(band.prediction, [[1, 2], [10, 20]], atol=1e-9)
    assert_allclose(band.upper - band.prediction, [[18, 54]] * 2, atol=1e-9)


def test_an_ordinary_pipeline_needs_no_trust(tmp_path):
    text = make_pipeline(SimpleImputer(strategy="most_frequent"), TargetEncoder())
    numbers = SimpleImputer(), make_column_selector(dtype_include="number")
    front = make_column_transformer((text, ["city"]), numbers)
    model, gaps = regressor(make_pipeline(front, SelectKBest(f_regression, k=2), Ridge()), X)[0], X.shift(1)
    before = answer(model, gaps)
    model.save(tmp_path / "model")
    assert_array_equal(answer(dc.load(tmp_path / "model"), gaps), before)
    assert_array_equal(answer(model, gaps), before)


def test_boosting_with_categories_needs_only_its_trees_trusted(tmp_path):
    model, _ = regressor(HistGradientBoostingRegressor(max_iter=2), CATEGORIES)
    model.save(tmp_path / "model")
    loaded = dc.load(tmp_path / "model", ["sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"])
    assert_array_equal(answer(loaded, CATEGORIES.shift(1)), answer(model, CATEGORIES.shift(1)))


def test_a_partial_and_a_dtype_are_never_trusted_unasked(tmp_path):
    step = FunctionTransformer(partial(np.add, 1), kw_args={"dtype": np.dtype(float)})
    regressor(make_pipeline(step, Ridge()))[0].save(tmp_path / "model")
    with pytest.raises(dc.UntrustedTypesError) as refusal:
        dc.load(tmp_path / "model")
    assert refusal.value.types == ["functools.partial", "numpy.dtype"]


def test_it_is_zarr_without_training_rows(saved):
    ((_, arrays),) = zarr.open_group(saved, mode="r").groups()
    assert arrays["scores"].shape == (100,)
    content = b"".join(array[...].tobytes() for _, array in arrays.arrays()) + (saved / "zarr.json").read_bytes()
    assert not any(value.tobytes() in content for value in np.append(NUMBERS, Y))


class Noisy(Ridge):
    built = 0

    def __setstate__(self, state):
        Noisy.built += 1
        super().__setstate__(state)


def test_an_untrusted_type_is_listed_and_not_built_until_it_is_named(tmp_path):
    regressor(Noisy())[0].save(tmp_path / "model")
    Noisy.built = 0
    with pytest.raises(dc.UntrustedTypesError, match=r"trusted=\['.*Noisy'\]"):
        dc.load(tmp_path / "model")
    assert Noisy.built == 0
    assert isinstance(dc.load(tmp_path / "model", trusted=[Noisy]).estimator_, Noisy)


def test_a_model_that_would_not_load_is_not_saved(tmp_path):
    with pytest.raises(dc.InputError, match="lambda"):
        regressor(make_pipeline(FunctionTransformer(lambda X: X), Ridge()))[0].save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("*/scores/c/0", lambda content: content[:-1], "scores/c/0 is changed"),
        ("*/models/c/0", None, "models/c/0 is missing"),
        ("zarr.json", lambda content: content[:99], "zarr.json is damaged"),
        ("zarr.json", lambda content: content.replace(b'"x"', b'"u"'), "checksum"),
        ("zarr.json", lambda content: content.replace(b'"format_version": 2', b'"format_version": 3'), "Upgrade"),
        ("zarr.json", None, "did not finish"),
    ],
)
def test_damage_is_named(saved, pattern, change, message):
    (file,) = saved.glob(pattern)
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    with pytest.raises(dc.StoreError, match=message):
        dc.load(saved)


def test_only_a_saved_model_is_replaced_and_only_whole(saved, monkeypatch):
    other, before = regressor(Ridge(1e6))[0], answer(dc.load(saved), NUMBERS)
    with pytest.raises(dc.StoreError, match="never replaced"):
        other.save(saved.parent, overwrite=True)
    with pytest.raises(dc.StoreError, match="no saved daskconform model"):
        dc.load(saved.parent)
    with pytest.raises(dc.StoreError, match="overwrite=True"):
        other.save(saved)
    write = Location.write

    def fill_the_disk(location, name, content, **options):
        if "scores" in name:
            raise dc.StoreError("full")
        write(location, name, content, **options)

    with monkeypatch.context() as patch, pytest.raises(dc.StoreError, match="full"):
        patch.setattr(Location, "write", fill_the_disk)
        other.save(saved, overwrite=True)
    assert_array_equal(answer(dc.load(saved), NUMBERS), before)
    other.save(saved, overwrite=True)
    assert_array_equal(answer(dc.load(saved), NUMBERS), answer(other, NUMBERS))
    assert len(list(saved.iterdir())) == 2


def test_the_next_save_removes_what_a_killed_one_left(saved, tmp_path, monkeypatch):
    other, write = regressor(Ridge(1e6))[0], Location.write

    def copy_half_way(location, name, content, **options):
        write(location, name, content, **options)
        if name.endswith("scores/c/0"):
            shutil.copytree(saved, tmp_path / "killed")

    with monkeypatch.context() as patch:
        patch.setattr(Location, "write", copy_half_way)
        other.save(saved, overwrite=True)
    assert len(list((tmp_path / "killed").iterdir())) == 4
    assert dc.load(tmp_path / "killed").estimator.alpha == 1
    other.save(tmp_path / "killed", overwrite=True)
    assert len(list((tmp_path / "killed").iterdir())) == 2


@pytest.mark.parametrize("method", ["write", "read"])
def test_a_save_during_another_or_during_a_load_leaves_its_whole_model(saved, monkeypatch, method):
    original, later = getattr(Location, method), [regressor(Ridge(3))[0]]

    def save_half_way(location, name, *content, **options):
        if name.endswith("scores/c/0") and later:
            later.pop().save(saved, overwrite=True)
        return original(location, name, *content, **options)

    monkeypatch.setattr(Location, method, save_half_way)
    if method == "write":
        with pytest.raises(dc.StoreError, match="Another save"):
            regressor(Ridge(2))[0].save(saved, overwrite=True)
    assert dc.load(saved).estimator.alpha == 3
    assert len(list(saved.iterdir())) == 2


def test_another_version_of_scikit_learn_is_named(saved, monkeypatch):
    monkeypatch.setattr(sklearn, "__version__", "9.9")
    with pytest.warns(dc.DaskconformWarning, match=r"saved with scikit-learn 1\..*this is 9\.9"):
        dc.load(saved)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([1, "1", np.nan, -np.inf, (1, "a"), datetime.date(2020, 1, 2), True], dtype=object),
        pd.CategoricalIndex(pd.cut([1, 5, 9], 2)),
        pd.DatetimeIndex(["2024-03-30", "2024-04-01"], tz="Europe/Zurich"),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.to_timedelta([1, None], "h"),
        pd.Index(["a", None], dtype="string"),
    ],
)
def test_labels_come_back_from_json(index):
    text = json.dumps(labels.vector_to_json(index), allow_nan=False)
    pd.testing.assert_index_equal(labels.index_from_json(json.loads(text)), index)
