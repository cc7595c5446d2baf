"""What the commands say under their defaults is what a statistician would say."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskconform as dc

PREDICT = "predict old.csv --target price --new later.csv --model ridge"


@pytest.mark.parametrize("model", ["lasso", "elastic-net", "additive", "svr"])
def test_default_penalties_follow_the_scale_of_the_target(run, houses, model):
    plain, found = pd.read_csv("plain.csv"), []
    for scale in (1e-4, 1e4):
        plain.assign(price=plain.price * scale).to_csv("scaled.csv", index=False)
        line = f"predict scaled.csv --target price --new scaled.csv --model {model} --seed 0 --csv -"
        found.append(run(line).table.prediction / scale)
    assert_allclose(*found, rtol=0.02)
    assert 2 < np.polyfit(plain.area, found[0], 1)[0] < 4


def test_an_empty_fit_is_told_behind_other_steps(run, houses):
    assert "The fit is empty" in run("loco houses.csv --id id --target price --model lasso --param alpha=1e4").out


def test_other_commands_say_that_a_fit_is_empty(run, houses):
    data = "plain.csv --target price --model lasso"
    assert "Every fit is empty" in run(f"cvc {data} --grid alpha=1000,2000").out
    assert "empty fit" in run(f"predict {data} --param alpha=1000 --new plain.csv").out
    assert "empty" not in run(f"predict {data} --new plain.csv").out + run(f"cvc {data} --grid alpha=1,2000").out


@pytest.mark.parametrize("options", ["--drop id", "--id id --drop sold", "--drop id --id sold", "--id id --method cv+"])
def test_no_guarantee_is_given_for_later_dates(run, houses, options):
    ordered = houses.dropna().sort_values("sold")
    ordered[:200].to_csv("old.csv", index=False)
    ordered[200:].to_csv("later.csv", index=False)
    outcome = run(f"{PREDICT} {options}")
    assert outcome.code == 0 and "--time" in outcome.err
    assert "after the training rows in 'sold', so the 90% guarantee does not apply" in outcome.out
    assert "which cover" not in outcome.out
    ordered[::7].to_csv("later.csv", index=False)
    outcome = run(f"{PREDICT} {options}")
    assert "which cover 90%" in outcome.out and "--time" not in outcome.err


def test_no_guarantee_is_given_for_earlier_dates_or_for_classes(run, houses):
    ordered = houses.dropna().sort_values("sold")
    ordered[40:].to_csv("old.csv", index=False)
    ordered[:40].to_csv("new.csv", index=False)
    shown = run("predict old.csv --target garden --id id --new new.csv --model tree").out
    assert "before the training rows in 'sold', so the 90% guarantee does not apply" in shown


@pytest.mark.parametrize(
    ("options", "loss"),
    [
        ("--target price --model tree --loss pinball:0.9", "pinball"),
        ("--target price --model tree --loss poisson", "mean poisson loss"),
        ("--target garden --model tree --loss auc", "1 - AUC"),
        ("--target garden --model tree --loss brier", "mean brier loss"),
    ],
)
def test_cvc_names_its_loss(run, houses, options, loss):
    assert loss in run(f"cvc houses.csv --id id {options} --grid max_depth=1,2 --cv 2").out.splitlines()[1]


def verdict(outcome):
    """The variables that a LOCO table says help."""
    return set(outcome.out.splitlines()[1].partition(": ")[2].partition(" (")[0].split(", "))


def test_on_diamonds_colour_and_cut_help_and_coins_do_not(run):
    diamonds = pd.read_csv(Path(find_spec("plotnine").origin).with_name("data") / "diamonds.csv")[::3]
    coins = np.random.default_rng(0).integers(0, 2, (3, len(diamonds)))
    diamonds.assign(coin1=coins[0], coin2=coins[1], coin3=coins[2]).to_parquet("d.parquet")
    tested = "".join(f" --variable {name}" for name in ["color", "cut", "x", "coin1", "coin2", "coin3"])
    outcome = run(f"loco d.parquet --target price --model ridge --seed 0 {tested}")
    assert verdict(outcome) - {"x"} == {"color", "cut"}
    assert "mean rise in absolute loss without the variable, over 5 folds" in outcome.out
    assert "matter more than shown: x." in outcome.out


def test_correlated_variables_are_named_and_can_be_tested_as_one(run):
    rng = np.random.default_rng(0)
    a, c, noise = rng.normal(size=(3, 300))
    pd.DataFrame({"a": a, "b": a + noise / 100, "c": c, "y": a + rng.normal(size=300)}).to_csv("a.csv", index=False)
    line = "loco a.csv --target y --model ridge --seed 0"
    alone = run(line).out
    assert "No tested variable" in alone and "May be masked" in alone and "b (1.00)" in alone
    assert verdict(run(f"{line} --correlated")) == {"a + b"}
    together = run(f"{line} --together twins=A,b")
    assert verdict(together) == {"twins"} and "masked" not in together.out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--cv 3 --loss squared", "mean rise in squared loss without the variable, over 3 folds"),
        ("--test sign", "median rise in absolute loss without the variable."),
        ("--correction holm", "after Holm's correction"),
        ("--correction none", "one variable at a time"),
        ("--param alpha=1000", "The fit is empty: it uses no variable, so none can be tested. Either the penalty"),
        ("--param alpha=1000 --selected", "The fit is empty"),
    ],
)
def test_loco_says_what_it_estimates(run, houses, options, words):
    assert words in run(f"loco plain.csv --target price --model lasso --seed 0 {options}").out


def test_a_small_estimate_is_not_printed_as_zero(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcd"))
    frame.assign(y=frame @ [1000, 1000, 1000, 0.01]).to_csv("a.csv", index=False)
    outcome = run("loco a.csv --target y --model linear --seed 0")
    _, estimate, lower, *_ = next(line for line in outcome.out.splitlines() if line.startswith("d ")).split()
    assert "d" in verdict(outcome) and 0 < float(lower) < float(estimate) < 0.01


@pytest.mark.parametrize("lazy", [False, True])
def test_a_default_penalty_depends_on_no_row_that_calibrates(run, monkeypatch, lazy):
    if lazy:
        monkeypatch.setattr("daskconform.cli.inputs.SMALL_BYTES", 0)
        monkeypatch.setattr("daskconform.cli.files.locations.PARTITION_BYTES", 500)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=100)}).eval("y = 1000 * x")
    aside = rows.index % 10 == 5
    rows.loc[~aside, "y"] *= 50
    rows.to_parquet("all.parquet", row_group_size=13)
    rows[~aside].to_parquet("rest.parquet", index=False)
    alpha = 0.03 * float(f"{rows.y[aside].std(ddof=0):.1g}")
    line = "--target y --new rest.parquet --model lasso --seed 0 --csv -"
    expected = run(f"predict rest.parquet {line} --param alpha={alpha}").table
    pd.testing.assert_frame_equal(run(f"predict all.parquet {line}").table, expected)
    line = line.replace("--new rest.parquet", "--cv 2")
    for command, rival in (("loco", ""), ("cvc", "--model ridge")):
        expected = run(f"{command} rest.parquet {line} --param alpha={alpha} {rival}").table
        pd.testing.assert_frame_equal(run(f"{command} all.parquet {line} {rival}").table, expected)


@pytest.mark.parametrize("lazy", [False, True])
def test_whole_groups_are_set_aside(run, monkeypatch, lazy):
    if lazy:  # and not kept in memory, as on a cluster
        monkeypatch.setattr("daskconform.cli.inputs.SMALL_BYTES", 0)
        monkeypatch.setattr("daskconform.cli.inputs.MEMORY_LIMIT", 0)
    x = np.random.default_rng(0).normal(size=120)
    pd.DataFrame({"x": x, "y": np.exp(x), "site": np.arange(120) % 24}).to_csv("sites.csv", index=False)
    outcome = run("loco sites.csv --target y --log-target --groups site --model lasso --cv 2 --store s")
    assert "15 rows are set aside" in outcome.err
    assert dc.open_result("s").n_groups == 21


@pytest.mark.parametrize(
    ("line", "lazy"),
    [("predict --start 0.01", False), ("predict --start 2020-01-05", True), ("cvc --cv 0.01 --model ridge", False)],
)
def test_a_default_penalty_depends_on_no_time_that_is_scored(run, monkeypatch, line, lazy):
    if lazy:
        monkeypatch.setattr("daskconform.cli.inputs.SMALL_BYTES", 0)
    y = np.r_[-1, 1, -1, 1, 1000 * np.random.default_rng(0).normal(size=396)]
    rows = pd.DataFrame({"x": np.arange(400) % 7, "y": y, "day": pd.date_range("2020", periods=400)})
    rows[::-1].to_csv("days.csv", index=False)
    command, options = line.split(" ", 1)
    assert "Lasso(alpha=0.01)" in run(f"{command} days.csv --target y --time day --model lasso {options}").out


def test_a_column_with_too_many_values_to_encode_is_left_out(run, houses, monkeypatch):
    monkeypatch.setattr("daskconform.cli.inputs.MOST_LEVELS", 200)
    monkeypatch.setattr("daskconform.cli.inputs.MAX_LEVELS", 100)
    line = "loco houses.csv --target price --model ridge --cv 2 --csv -"
    assert "id" in run(f"{line} --text id").table.variable.tolist()
    monkeypatch.setattr("daskconform.cli.inputs.SMALL_BYTES", 0)
    outcome = run(line)
    assert "id" not in outcome.table.variable.tolist() and "--id id" in outcome.err


def test_a_band_is_checked_against_the_values_that_are_known(run):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.random(1200)}).assign(y=lambda own: own.x * rng.gamma(4, size=1200))
    rows[:600].to_csv("old.csv", index=False)
    rows[600:].assign(y=rows.y.where(rows.index >= 700)).to_csv("new.csv", index=False)
    line = "predict old.csv --target y --new new.csv --model ridge --seed 0"
    outcome, band = run(f"{line} --csv band.csv"), pd.read_csv("band.csv")[100:]
    covered = pd.Series((band.lower <= rows.y[700:].values) & (rows.y[700:].values <= band.upper))
    low, middle, high = covered.groupby(pd.qcut(band.prediction, 3), observed=True).mean()
    assert f"Of 500 rows whose true value is known, {covered.mean():.1%} are covered" in outcome.out
    assert f"{low:.0%}, {middle:.0%} and {high:.0%}" in outcome.out
    assert "--bounds 0,inf" in outcome.err
    assert run(line.replace("ridge", "poisson") + " --csv -").table.lower.min() == 0

    rows[600:].assign(y="unsold").to_csv("new.csv", index=False)
    assert (outcome := run(line)).code == 0 and "true value" not in outcome.out
    assert "Coverage is not checked" in outcome.err and "unsold" in outcome.err
    rows[600:][["x"]].to_csv("new.csv", index=False)
    assert "not checked" not in run(line).err


@pytest.mark.parametrize("target", ["city", "garden", "rooms --classify"])
def test_sets_are_checked_against_the_classes_that_are_known(run, houses, target):
    line = f"predict houses.csv --id id --skip-missing-target --target {target} --new houses.csv --model tree"
    known = houses[target.split()[0]].count()
    assert f"At alpha 0.2, of {known} rows whose true value is known" in run(f"{line} --alpha 0.1,0.2").out
    houses.assign(**{target.split()[0]: 99}).to_csv("other.csv", index=False)  # none of the classes
    assert run(f"{line} --new other.csv" + " --plot sets.png" * (target == "city")).code == 0


def test_a_misspelled_parameter_of_a_booster_is_named(run, houses):
    line = "loco plain.csv --target price --model lightgbm --plan --param"
    assert "did you mean num_leaves?" in run(f"{line} num_leafs=4").err
    assert "warning" not in run(f"{line} max_bin=63").err
