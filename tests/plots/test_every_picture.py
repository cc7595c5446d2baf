import io
import pickle
import warnings
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression, Ridge

import daskconform as dc

# DejaVu Sans lacks the last letter, which another of Matplotlib's own fonts has.
NAMES = [r"$\nosuch$", "_hidden", "<b>&amp;", "цена \N{MATHEMATICAL BOLD CAPITAL A}"]
KINDS = ["band", "candidates", "sets", "loco", "local", "cvc", "evaluation"]


@pytest.fixture(scope="module")
def results(rows):
    X, y = rows[0].set_axis(NAMES, axis=1), rows[1]
    new, labels = X[:4].set_axis(NAMES), np.array(NAMES * 50)
    models = {name: Ridge(10**k) for k, name in enumerate(NAMES)}
    return {
        "band": dc.split_conformal(Ridge(), X, y, new, random_state=0),
        "candidates": dc.split_conformal(models, X, y, X[:3], random_state=0),
        "sets": dc.conformal_sets(LogisticRegression(), X, labels, X[:40], random_state=0),
        "loco": dc.loco(Ridge(), X, y, rescale=True, random_state=0),
        "local": dc.local_loco(Ridge(), X, y, random_state=0),
        "cvc": dc.cvc(models, X, y, random_state=0),
        "evaluation": dc.evaluate(dc.split_conformal(Ridge(), X, y, X, random_state=0), y, by=labels),
    }


@pytest.mark.parametrize("kind", KINDS)
def test_names_stay_text_and_no_global_state_changes(kind, results):
    settings, figures, drawing = dict(mpl.rcParams.copy()), pyplot.get_fignums(), io.StringIO()
    figure = dc.plot(results[kind])
    assert (dict(mpl.rcParams), pyplot.get_fignums()) == (settings, figures)
    with mpl.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="error"):
        figure.savefig(drawing, format="svg")
    assert set(NAMES) <= set(ElementTree.fromstring(drawing.getvalue()).itertext())


@pytest.mark.parametrize(
    ("kind", "choice"),
    [("band", "row"), ("sets", "row"), ("loco", "variable"), ("local", "variable"),
     ("local", "row"), ("cvc", "model"), ("evaluation", "group")],
)  # fmt: skip
def test_one_label_of_a_result_is_drawn_on_the_callers_axes(kind, choice, results):
    figure = Figure()
    ax = figure.subfigures(1, 2)[0].subplots(1, 2 if kind == "evaluation" else 1)
    assert dc.plot(results[kind].isel({choice: 1}), ax=ax) is figure
    assert all(panel.has_data() for panel in figure.axes)


def test_the_wrong_number_of_axes_is_refused(results):
    with pytest.raises(dc.InputError, match="4 panels, but ax has 1"):
        dc.plot(results["candidates"], ax=Figure().subplots())


def test_a_figure_pickles_and_can_be_shown(results, monkeypatch):
    figure, shown = pickle.loads(pickle.dumps(dc.plot(results["cvc"]))), []
    assert figure._repr_png_().startswith(b"\x89PNG")
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.gcf()))
    figure.show()
    pyplot.close(figure)
    assert shown == [figure]


def test_what_is_no_result_is_refused(results):
    band = results["band"]
    for wrong, message in (
        (band.lower, "not DataArray"),
        (band[["lower"]], "No picture"),
        (band.head(0), "no row"),
    ):
        with pytest.raises(dc.InputError, match=message):
            dc.plot(wrong)
