"""Groups, time, weights, and the options that shape a band: each gives what the same call gives in Python."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import daskconform as dc

RIDGE = make_pipeline(StandardScaler(), Ridge())
FACTS = {"groups": "patient", "time": "day", "weight": "hours"}


@pytest.fixture
def visits(run):
    rng, rows = np.random.default_rng(0), 600
    frame = pd.DataFrame({"dose [mg]": rng.normal(size=rows).round(3), "age": rng.normal(size=rows).round(3)})
    frame["patient"] = 2**60 + rng.integers(60, size=rows)  # too long for floats to tell apart
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(rows), "D")
    frame["hours"] = rng.integers(1, 5, rows)
    frame["cost"] = np.exp(frame["dose [mg]"] + 0.3 * rng.normal(size=rows)).round(4)
    frame.to_csv("visits.csv", index=False)
    new = frame[:5].assign(day=pd.date_range("2026-01-01", periods=5))
    new.drop(columns=["cost", "patient", "hours"]).to_csv("new.csv", index=False)
    return frame, new[["dose [mg]", "age", "day"]]


def line(command, flag=None, model="ridge"):
    roles = [f"--{own if own == flag else 'drop'} {column}" for own, column in FACTS.items()]
    return f"{command} visits.csv --target cost --model {model} {' '.join(roles)} --seed 0 --workers 0 --csv -"


def only(frame, flag=None):
    return frame.drop(columns=[column for own, column in FACTS.items() if own != flag], errors="ignore")


@pytest.mark.parametrize("flag", FACTS)
def test_each_command_honours_each_fact(run, visits, flag):
    frame, new = (only(table, flag) for table in visits)
    given = {"sample_weight" if flag == "weight" else flag: FACTS[flag], "random_state": 0}
    importance = dc.loco(RIDGE, frame, "cost", **given)
    np.testing.assert_allclose(run(line("loco", flag)).table.upper, importance.upper)
    choice = dc.cvc(dc.grid(RIDGE, ridge__alpha=[1, 1000]), frame, "cost", **given)
    np.testing.assert_allclose(
        run(f"{line('cvc', flag)} --grid alpha=1,1000").table.standard_error, choice.standard_error
    )
    band = (dc.rolling_conformal if flag == "time" else dc.split_conformal)(RIDGE, frame, "cost", new, **given)
    outcome = run(f"{line('predict', flag)} --new new.csv")
    np.testing.assert_allclose(outcome.table.upper, band.upper)
    assert ("does not apply" in outcome.err) == (flag != "time")


def test_a_backtest_needs_no_new_rows(run, visits):
    backtest = f"{line('predict', 'time', 'lasso')} --start 2024-07-01 --refits 3 --horizon 2"
    table = run(backtest).table
    assert table.prediction.notna().tolist() == (visits[0].day >= "2024-07-01").tolist()
    out = run(backtest.replace("--csv -", "--plot band.png")).out
    covered = visits[0].cost.between(table.lower, table.upper)[table.lower.notna()]
    assert "2 steps ahead" in out and f"Of {len(covered)} rows whose true value is known, {covered.mean():.1%}" in out
    assert "needs --new" in run(line("predict")).err


def test_a_log_target_and_bounds(run, visits):
    frame, new = map(only, visits)
    model = TransformedTargetRegressor(RIDGE, func=np.log, inverse_func=np.exp)
    band = dc.split_conformal(model, frame, "cost", new, score=dc.Normalized(RIDGE), bounds=(0, 90), random_state=0)
    table = run(f"{line('predict')} --new new.csv --log-target --score normalized --bounds 0,90").table
    np.testing.assert_allclose(table[["lower", "upper"]].T, [band.lower, band.upper])
    assert run(f"{line('cvc')} --log-target --grid alpha=2,3").table.model.tolist() == [
        "Ridge(alpha=2)",
        "Ridge(alpha=3)",
    ]
    importance = dc.loco(RIDGE, frame.assign(cost=np.log(frame.cost)), "cost", random_state=0)
    outcome = run(f"{line('loco')} --log-target --csv loco.csv")
    np.testing.assert_allclose(pd.read_csv("loco.csv").upper, importance.upper)
    assert "on the scale of log(cost)" in outcome.out
    assert "above 0" in run(line("loco").replace("cost", "age") + " --log-target").err


@pytest.mark.parametrize("model", ["xgboost --param n_estimators=20", "lightgbm --param n_estimators=20", "poisson"])
def test_quantile_bands_widen_with_the_noise(run, visits, model):
    table = run(f"{line('predict', model=model)} --new visits.csv --score quantiles").table
    large = visits[0]["dose [mg]"] > 0
    assert (table.upper - table.lower)[large].mean() > 1.5 * (table.upper - table.lower)[~large].mean()


def test_racing_drops_a_hopeless_model(run, visits):
    table = run(f"{line('cvc')} --log-target --grid alpha=1,1e6 --loss absolute --race").table
    assert table.folds_fitted.tolist()[0] == 5 > table.folds_fitted.tolist()[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method full --groups age", "--groups does not apply"),
        ("--weight cost", "no other role"),
        ("--refits 2", "--refits"),
    ],
)
def test_an_option_that_does_not_apply_is_named(run, visits, options, message):
    outcome = run(f"{line('predict')} --new visits.csv {options}")
    assert outcome.code == 2
    assert message in outcome.err
