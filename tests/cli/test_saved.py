import os

import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import daskconform as dc


@pytest.mark.parametrize(
    "options",
    [
        "--target price --model ridge --log-target --score normalized --by city --delta 0.3 --alpha 0.3",
        "--target price --model boosting --param max_iter=3 --method cv+ --cv 2",
        "--target garden --model forest --param n_estimators=2 --score aps",
        "--target garden --model xgboost --param n_estimators=2 --score raps",
        "--target price --model lightgbm --param n_estimators=2",
        "--target price --model knn",
    ],
)
def test_a_saved_model_predicts_as_predict_does(run, houses, options):
    houses[10:20].to_csv("new.csv", index=False)
    common = f"houses.csv --id id --seed 0 --workers 0 {options}"
    expected = run(f"predict {common} --new new.csv --csv -").table
    assert (fitted := run(f"fit {common} --save model.zarr")).code == 0, fitted.err
    assert "predict --from" in run("show model.zarr").err
    os.remove("houses.csv")
    pd.testing.assert_frame_equal(run("predict --from model.zarr --new new.csv --csv -").table, expected)


def test_differences_from_training_are_named(run, houses):
    assert run("fit houses.csv --target price --model ridge --id id --drop sold --save model.zarr").code == 0
    assert "--overwrite" in run("fit houses.csv --target price --model ridge --save model.zarr").err
    later = houses[10:13].assign(sold="2030-01-01", city="Genf", floor=1, area=[None, 1, 2])
    later.to_csv("later.csv", index=False)
    done = run("predict --from model.zarr --new later.csv --csv -")
    assert done.table.upper.notna().all()
    for words in ("never seen 'Genf'", "ignores: 'floor'", "missing values in 'area'", "after the training rows"):
        assert words in done.err
    assert "engine linear" in run("predict --from model.zarr --new later.csv").out
    for changed in (later.drop(columns="area"), later.assign(area="large")):
        changed.to_csv("later.csv", index=False)
        assert (done := run("predict --from model.zarr --new later.csv")).code == 2
        assert "'area'" in done.err
    assert "--by cannot be given with --from" in run("predict --from model.zarr --new new.csv --by city").err


def test_a_rolling_model_predicts_later_rows(run, houses):
    houses.dropna().to_csv("houses.csv", index=False)
    houses[10:13].assign(sold="2030-01-01").to_csv("new.csv", index=False)
    common = "houses.csv --target price --model ridge --id id --time sold --seed 0"
    assert run(f"fit {common} --save model.zarr").code == 0
    expected = run(f"predict {common} --new new.csv --csv -").table
    pd.testing.assert_frame_equal(run("predict --from model.zarr --new new.csv --csv -").table, expected)


@pytest.mark.parametrize(
    "times", [range(240), *(pd.date_range("2024-01-01", periods=240, tz=zone) for zone in (None, "Europe/Zurich"))]
)
def test_a_rolling_model_from_python_reads_its_times(run, houses, times):
    rows = houses[["area", "price"]].assign(day=times)
    model = dc.ConformalRegressor(Ridge(), "rolling", horizon=2).fit(rows[:238], "price", time="day")
    model.save("model.zarr")
    rows[238:].to_csv("new.csv", index=False)
    found = run("predict --from model.zarr --new new.csv --csv -").table
    assert found.upper.tolist() == pytest.approx(model.predict_dataset(rows[238:]).upper.values)
    rows[237:238].to_csv("new.csv", index=False)
    assert "not after the last time" in run("predict --from model.zarr --new new.csv").err


def test_models_that_only_python_can_use_are_refused(run, houses):
    model = dc.ConformalRegressor(Ridge(), "rolling").fit(houses[["area"]], houses.price, time=houses.index)
    model.save("times.zarr")
    model.set_params(method="split").fit(houses[["garden"]], houses[["area", "price"]]).save("targets.zarr")
    assert "not a named column" in run("predict --from times.zarr --new new.csv").err
    assert "several targets" in run("predict --from targets.zarr --new new.csv").err


class OwnRidge(Ridge):
    pass


def test_a_model_from_python_is_used_once_its_type_is_trusted(run, houses):
    model = dc.ConformalRegressor(OwnRidge()).fit(houses[["area", "garden"]], houses.price)
    model.save("model.zarr")
    line, flag = "predict --from model.zarr --new new.csv --csv -", f"--trust {__name__}.OwnRidge"
    assert flag in run(line).err
    assert run(f"{line} {flag}").table.upper.tolist() == pytest.approx(model.predict_interval(houses[:10])[:, 1])
