import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import Lasso, Ridge

import daskconform as dc


def names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize("analysis", [dc.loco, dc.variance_importance])
def test_each_interval_lies_beside_its_name(analysis, rows, segments):
    result = analysis(Ridge(), rows[0].iloc[:, ::-1], rows[1], random_state=0)
    (ax,) = dc.plot(result).axes
    assert names(ax)[:2] == ["a", "b"] and len(segments(ax)) == 4
    for (lower, place), (upper, _) in segments(ax):
        own = result.sel(variable=names(ax)[round(place)])
        assert (lower, upper) == (own.lower, own.upper)


def test_repeats_are_drawn_only_where_the_variable_was_selected(rows, segments):
    result = dc.loco(Lasso(0.05), *rows, variables="selected", repeats=6, random_state=0)
    (ax,) = dc.plot(result).axes
    assert len(segments(ax)) == result.estimate.count() < result.estimate.size
    assert "combined p" in [text.get_text() for text in ax.texts]
    assert len(segments(dc.plot(result.isel(repeat=0)).axes[0])) == result.estimate[0].count()


@pytest.mark.parametrize("analysis", [dc.loco, dc.local_loco])
def test_an_empty_result_says_so(analysis, rows):
    (ax,) = dc.plot(analysis(Lasso(100), *rows, variables="selected", random_state=0)).axes
    assert ax.texts[0].get_text() == "No variable was selected"


def test_of_hundreds_of_variables_the_top_are_shown(rows, legend):
    X = np.column_stack([np.random.default_rng(1).normal(size=(200, 299)), rows[0].a])
    result = dc.loco(Lasso(0.5), X, rows[1], random_state=0)
    figure = dc.plot(result, top=5)
    assert names(figure.axes[0])[0] == "299" and len(names(figure.axes[0])) == 5
    assert legend(figure)[0].startswith("The top 5 of 300 variables; 1 in all")


@pytest.mark.filterwarnings("ignore::daskconform.DaskconformWarning")
def test_infinite_intervals_have_arrowheads(rows, points):
    (ax,) = dc.plot(dc.loco(Ridge(), *rows, split=range(197), test="sign")).axes
    assert points(ax, "<")[:, 0].tolist() == [ax.get_xlim()[0]] * 4
    assert points(ax, ">")[:, 0].tolist() == [ax.get_xlim()[1]] * 4


@pytest.mark.parametrize("analysis", [dc.loco, dc.variance_importance, dc.local_loco])
def test_a_variable_that_may_be_masked_is_marked_with_its_partner(analysis, rows, legend):
    X = rows[0].assign(**{"$a$": rows[0].a + rows[0].d / 10})
    result = analysis(Ridge(), X, rows[1], random_state=0)
    figure = dc.plot(result)
    (ax,) = figure.axes
    marks = {names(ax)[text.xy[1]]: text for text in ax.texts if "†" in text.get_text()}
    assert marks.keys() == {"a", "$a$"} and marks["a"].get_text().endswith("† $a$") and not marks["a"].get_parse_math()
    assert "† May be masked" in legend(figure)[0]
    assert "†" not in legend(dc.plot(result.drop_vars("may_be_masked")))[0]


@pytest.mark.parametrize(
    ("options", "label"),
    [({}, "Mean rise in absolute loss"), ({"test": "sign", "loss": "squared"}, "Median rise in squared loss")],
)
def test_the_axis_names_the_statistic_and_the_loss(options, label, rows):
    assert dc.plot(dc.loco(Ridge(), *rows, **options)).axes[0].get_xlabel().startswith(label)


def test_local_intervals_stand_at_their_own_column(rows, segments):
    X, y = rows
    result = dc.local_loco(Ridge(), X, y, random_state=0)
    for ax, column in zip(dc.plot(result, x=X.iloc[:, ::-1], top=2).axes, "ab", strict=True):
        own = result.sel(variable=column)
        drawn = {(low[0], low[1], high[1]) for low, high in segments(ax)}
        assert drawn == set(zip(X[column], own.lower.values, own.upper.values, strict=True))
    (ax,) = dc.plot(result).axes
    assert names(ax)[0] == "a" and len(segments(ax)) == 800
    with pytest.raises(dc.InputError, match="no column 'a'"):
        dc.plot(result, x=X[["c", "d"]])


@pytest.mark.parametrize("own_axes", [False, True])
def test_a_hundred_variables_fit_on_a_page_without_colliding(own_axes, rows, collide):
    X = np.column_stack([np.random.default_rng(1).normal(size=(200, 99)), rows[0].a])
    ax = Figure(figsize=(6, 8)).subplots() if own_axes else None
    figure = dc.plot(dc.loco(Ridge(), X, rows[1], random_state=0), top=100, ax=ax)
    assert figure.get_figheight() < 12 and len(names(figure.axes[0])) == 100
    assert not collide(figure, figure.axes[0].get_yticklabels)
