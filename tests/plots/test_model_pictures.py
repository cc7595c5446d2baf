import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import same_color
from matplotlib.figure import Figure
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import daskconform as dc
from daskconform.plots.model_names import short_names

PENALTIES = np.geomspace(3, 0.003, 8)


def curves(ax):
    return [line.get_xydata() for line in ax.lines if line.get_linestyle() == "-"]


def test_the_curve_marks_the_set_the_best_and_the_simplest(rows, points):
    result = dc.cvc(dc.grid(Lasso(), alpha=PENALTIES), *rows, random_state=0)
    (ax,) = dc.plot(result).axes
    table = np.column_stack([result.param_alpha, result.mean_loss])
    best, simplest = (table[result.model == result[role]] for role in ("best", "simplest"))
    np.testing.assert_array_equal(curves(ax), [table[::-1]])
    np.testing.assert_array_equal(points(ax, "^"), np.vstack([table[result.in_set], best]))
    np.testing.assert_array_equal(points(ax, "s"), simplest)
    np.testing.assert_array_equal(points(ax, "o"), table[~result.in_set])
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "alpha")
    np.testing.assert_array_equal(points(dc.plot(result, x="complexity").axes[0], "s")[0, 0], 2)
    with pytest.raises(dc.InputError, match="'alpha', 'complexity'"):
        dc.plot(result, x="depth")


@pytest.mark.parametrize(
    ("candidates", "labels"),
    [
        (dc.grid(ElasticNet(), l1_ratio=[0.5, 1], alpha=PENALTIES), ["l1_ratio=0.5", "l1_ratio=1"]),
        (dc.grid(Lasso(), alpha=PENALTIES) + dc.grid(Ridge(), alpha=7 * PENALTIES), ["Lasso()", "Ridge()"]),
    ],
)
def test_models_that_differ_in_more_get_curves_of_their_own(candidates, labels, rows, legend):
    result = dc.cvc(candidates, *rows, random_state=0)
    figure = dc.plot(result)
    assert legend(figure)[1:3] == labels
    np.testing.assert_array_equal(np.array(curves(figure.axes[0]))[:, ::-1, 1].ravel(), result.mean_loss)


@pytest.mark.filterwarnings("ignore::daskconform.DaskconformWarning")
def test_a_few_models_are_listed_with_the_failed_ones_last(rows, legend):
    candidates = {"broken": Ridge(-1), "blunt": Lasso(2), "sharp": Ridge()}
    figure = dc.plot(dc.cvc(candidates, *rows, on_error="exclude", keep_losses=True, random_state=0))
    labels = sorted(figure.axes[0].get_yticklabels(), key=lambda label: label.get_position()[1])
    assert [label.get_text() for label in labels] == ["sharp", "blunt", "broken"]
    assert legend(figure)[0] == "1 of 3 models are in the set; 1 failed"


def test_subsets_stand_at_their_size_with_no_curve(rows, points):
    X = rows[0].assign(e=rows[0].c ** 2)
    (ax,) = dc.plot(dc.cvc(dc.subsets(LinearRegression(), X.columns), X, rows[1], random_state=0)).axes
    assert (ax.get_xlabel(), points(ax, "s")[0, 0], curves(ax)) == ("Number of columns in the subset", 2, [])


def test_a_hundred_thousand_models_take_a_few_artists(points):
    loss = np.random.default_rng(0).uniform(1, 2, size=100_000)
    fields = {"mean_loss": loss, "standard_error": loss / 50, "in_set": loss < 1.01}
    labels = {"model": np.arange(100_000), "best": loss.argmin()}
    (ax,) = dc.plot(xr.Dataset({key: ("model", own) for key, own in fields.items()}, labels)).axes
    assert len(ax.lines) == 3 and ax.lines[0].get_rasterized()
    assert points(ax, "^")[-1].tolist() == [1, loss.min()]


def test_evaluation_against_a_parameter_alpha_and_groups(rows, points, legend):
    X, y = rows
    band = dc.split_conformal(dc.grid(Lasso(), alpha=PENALTIES), X, y, X, alpha=[0.1, 0.3], random_state=0)
    found = dc.evaluate(band, y, by=np.where(X.a > 0, "up", "down"))

    part = found.sel(group="up", alpha=0.1)
    for ax, measure in zip(dc.plot(part).axes, ["coverage", "width", "mean_absolute_error"], strict=True):
        np.testing.assert_array_equal(points(ax, "o")[::-1].T, [PENALTIES, part[measure]])

    part = found.isel(model=5)
    coverage = dc.plot(part, x="alpha").axes[0]
    np.testing.assert_array_equal(points(coverage, "s").T, [[0.1, 0.3], part.coverage.sel(group="up")])
    figure = dc.plot(part)
    np.testing.assert_array_equal(points(figure.axes[1], "s")[:, 0], part.width.sel(alpha=0.3))
    assert {line.get_xdata()[0] for line in figure.axes[0].lines if line.get_linestyle() == "--"} == {
        0.9,
        0.7,
    }
    assert "alpha=0.3" in legend(figure)
    assert "group=up, alpha=0.3" in legend(dc.plot(found))


def test_of_many_groups_the_least_covered_are_shown(rows, points, legend):
    X, y = rows
    found = dc.evaluate(dc.split_conformal(Ridge(), X, y, X, random_state=0), y, by=np.arange(200) // 4)
    figure = dc.plot(found)
    np.testing.assert_array_equal(points(figure.axes[0], "o")[:, 0], np.sort(found.coverage)[:30])
    assert legend(figure)[0] == "Absolute residuals\nThe least covered 30 of 50 groups"


def test_long_labels_that_differ_only_in_the_middle_stay_distinct():
    columns = [f"{'Scale() > ' * 8}Ridge(alpha={alpha}, {'tol=1, ' * 8})" for alpha in (1, 2)]
    losses = pd.DataFrame(np.random.default_rng(0).uniform(size=(50, 2)), columns=columns)
    (ax,) = dc.plot(dc.cvc_from_losses(losses, random_state=0)).axes
    for label, alpha in zip(ax.get_yticklabels(), (1, 2), strict=True):
        assert f"alpha={alpha}" in label.get_text() and len(label.get_text()) <= 64


@pytest.mark.parametrize(
    "names",
    [
        {"Ridge(alpha=1, tol=0.1)": "Ridge(alpha=1, tol=0.1)", "Lasso()": "Lasso()"},
        {
            "Scale() > Boost(rate=0.1, sizes=(8, 8), jobs=1, verbose=-1)": "Boost(sizes=(8, 8))",
            "Scale() > Boost(rate=0.1, sizes=(4,), jobs=1, verbose=-1)": "Boost(sizes=(4,))",
            "Scale() > Spline(degree=2) > Ridge(alpha=1)": "Spline > Ridge",
            "my model (tuned)": "my model (tuned)",
        },
        {
            "Logged(regressor=Ridge(alpha=1), func=log, regressor__tol=1)": "Ridge(tol=1)",
            "Logged(regressor=Ridge(alpha=1), func=log, regressor__tol=2)": "Ridge(tol=2)",
            "Logged(regressor=Lasso(alpha=1), func=log)": "Lasso",
            "Logged(regressor=Lasso(alpha=1), func=log) #2": "Lasso #2",
        },
        {
            "Scale() > Ridge(alpha=2) on [f(x), a=b, area (m2)]": "Ridge on [f(x), a=b, area (m2)]",
            "Scale() > Ridge(alpha=2) on []": "Ridge on []",
        },
        {label: label for label in ("SeasonalAutoregression(1, 0, 0, 12, True)", "SeasonalAutoregression(2, 0)")},
    ],
    ids=["short", "pipelines", "nested", "subsets", "no settings to go by"],
)
def test_long_labels_keep_what_varies(names):
    assert short_names(list(names)) == list(names.values())


def test_listed_subsets_show_every_column(rows, legend):
    X = rows[0].add_prefix("the mean fractal dimension ")
    result = dc.cvc(dc.subsets(make_pipeline(StandardScaler(), Ridge()), X.columns), X, rows[1], random_state=0)
    figure = dc.plot(result)
    shown = [label.get_text().replace("\n", " ") for label in figure.axes[0].get_yticklabels()]
    assert shown == [label.replace("StandardScaler() > Ridge()", "Ridge") for label in result.model.values]
    assert f"simplest: Ridge on [{X.columns[0]}, {X.columns[1]}]" in legend(figure)


def test_families_get_a_panel_each_or_on_one_axes_a_colour_each(rows):
    penalties = np.geomspace(0.01, 10, 16)
    lassos = dc.grid(make_pipeline(StandardScaler(), Lasso()), lasso__alpha=penalties)
    ridges = dc.grid(make_pipeline(StandardScaler(), Ridge()), ridge__alpha=100 * penalties)
    result = dc.cvc(lassos + ridges, *rows, random_state=0)
    losses = dict(zip(["Lasso", "Ridge"], result.mean_loss.values.reshape(2, 16), strict=True))

    panels = dc.plot(result).axes
    assert [(ax.get_title(), ax.get_xlabel()) for ax in panels] == [(own, f"{own.lower()}__alpha") for own in losses]
    for ax in panels:
        np.testing.assert_array_equal(curves(ax)[0][:, 1], losses[ax.get_title()])
        assert ax.get_ylim()[0] < result.mean_loss.min() < result.mean_loss.max() < ax.get_ylim()[1]

    (ax,) = dc.plot(result, ax=Figure().subplots()).axes
    for text, patch in zip(ax.get_legend().texts[:2], ax.get_legend().get_patches(), strict=True):
        own = [line.get_ydata() for line in ax.lines if same_color(line.get_color(), patch.get_facecolor())]
        assert set(np.concatenate(own)) == set(losses[text.get_text()])


def test_many_curves_are_graded_by_their_parameter(rows, legend):
    ratios = np.random.default_rng(0).permutation(np.arange(1, 11) / 10)
    figure = dc.plot(dc.cvc(dc.grid(ElasticNet(), alpha=np.geomspace(1, 9, 11), l1_ratio=ratios), *rows))
    assert len(curves(figure.axes[0])) == 10
    assert legend(figure)[1:5] == ["l1_ratio=0.1", "l1_ratio=0.4", "l1_ratio=0.7", "l1_ratio=1"]
