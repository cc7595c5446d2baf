"""Adaptive scores, ``by``, ``delta`` and ``groups`` for class sets: against their formulas, and by simulation."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from mapie.classification import SplitConformalClassifier
from scipy.stats import kstest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import daskconform as dc
from daskconform.conformal.set_scores import APS, RAPS
from tests.helpers import assert_same_numbers
from tests.samples import classification, first, room_to_sort

pytestmark = [pytest.mark.strict, pytest.mark.usefixtures("synchronous")]

CLASSES = 8


class Given(ClassifierMixin, BaseEstimator):
    """Its features are its probabilities."""

    def fit(self, X, y):
        self.classes_ = np.arange(CLASSES)
        return self

    def predict_proba(self, X):
        return np.asarray(X)

    def predict(self, X):
        return np.argmax(X, axis=1)


GIVEN = FrozenEstimator(Given().fit(None, None))


def draw(rows, seed, evenness=0.4):
    """Probabilities, and labels that follow them."""
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(np.full(CLASSES, evenness), rows)
    return probabilities, rng.multinomial(1, probabilities).argmax(axis=1)


def covered(result, y):
    return result.in_set.values[np.arange(len(y)), y]


def literal_scores(probabilities, shares, penalty, free_ranks):
    scores = np.empty(probabilities.shape)
    for row, own in enumerate(probabilities):
        order = sorted(range(CLASSES), key=lambda label: -own[label])
        for rank, label in enumerate(order):
            mass = own[order[:rank]].sum() + shares[row] * own[label]
            scores[row, label] = mass + penalty * max(rank + 1 - free_ranks, 0)
    return scores


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(("score", "constants"), [("aps", (0, 0)), ("raps", (0.01, 5)), (RAPS(0.3, 1), (0.3, 1))])
def test_adaptive_scores_follow_their_formula(score, constants, ties):
    (X, y), (new, _) = draw(99, 0), draw(30, 1)
    X, new = ((own * 4).round() / 4 if ties else own for own in (X, new))
    result = dc.conformal_sets(GIVEN, X, y, new, score=score, random_state=3)
    held = literal_scores(X, APS().shares(X, 3), *constants)[np.arange(99), y]
    own = literal_scores(new, APS().shares(new, 3), *constants)
    expected = (1 + (held >= own[..., None] - 1e-14).sum(axis=-1)) / 100
    np.testing.assert_allclose(result.p_value, expected)
    np.testing.assert_array_equal(result.in_set, expected > 0.1)
    assert dc.evaluate(result, new.argmax(axis=1)).accuracy == 1


def test_draws_are_uniform_and_unrelated_to_the_rows_and_to_those_of_another_seed():
    X = np.arange(5000)[:, None]
    shares = APS().shares(X, 0)
    assert kstest(shares, "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef([shares, np.roll(shares, 1), APS().shares(X, 1), X[:, 0]]) - np.eye(4)).max() < 0.05


def test_draws_follow_values_whatever_their_types_and_stay_as_saved_models_know_them():
    numbers = pd.DataFrame({"n": [1, 2, 0], "x": [0.5, np.nan, 2]})
    for same in (numbers.to_numpy(), numbers.astype(np.float32), numbers.convert_dtypes()):
        np.testing.assert_array_equal(APS().shares(same, 0), APS().shares(numbers, 0))
    for kind in (object, "string", "category", pd.CategoricalDtype(["z", "b", "a"])):
        shares = APS().shares(numbers.assign(text=pd.Series(["a", None, "b"], dtype=kind)), 0)
        assert shares == pytest.approx([0.965011, 0.26497, 0.868761], abs=1e-6)


def test_few_distinct_rows_are_covered_at_every_seed():
    # If new rows drew by content and calibration rows did not, coverage would hang on these three draws.
    X = np.tile(draw(3, 0)[0], (2000, 1))
    y, y_new = (np.random.default_rng(seed).multinomial(1, X).argmax(axis=1) for seed in (0, 1))
    for seed in range(10):
        assert (
            covered(dc.conformal_sets(GIVEN, X, y, X, alpha=0.3, score="aps", random_state=seed), y_new).mean() > 0.68
        )


def test_aps_agrees_with_mapie_up_to_the_draws():
    (X, y), (new, _) = draw(20_000, 0), draw(4000, 1)
    peer = SplitConformalClassifier(GIVEN.estimator, conformity_score="aps", random_state=0).conformalize(X, y)
    theirs = peer.predict_set(new, conformity_score_params={"include_last_label": "randomized"})[1][..., 0]
    ours = dc.conformal_sets(GIVEN, X, y, new, score="aps", random_state=0).in_set.values
    # Only the label whose probability straddles the threshold, which is near 0.9, is left to the draw.
    surely_in, surely_out = (literal_scores(new, np.full(4000, u), 0, 0) for u in (1, 0))
    decided = (surely_in < 0.89) | (surely_out > 0.91)
    assert decided.mean() > 0.8
    np.testing.assert_array_equal(ours[decided], theirs[decided])
    chance = (0.9 - surely_out) / new
    for cells in (~decided & (chance < 0.5), ~decided & (chance >= 0.5)):  # each side's draws also move its threshold
        assert ours[cells].mean() == pytest.approx(theirs[cells].mean(), abs=0.05)
        assert 0.1 < ours[cells].mean() < 0.9


def test_adaptive_sets_cover_hard_rows_too_and_the_penalty_shrinks_the_largest():
    (X, y), (new, y_new) = draw(10_000, 0), draw(10_000, 1)
    scores = {"lac": "lac", "aps": "aps", "raps": RAPS(0.2, 2)}
    found = {name: dc.conformal_sets(GIVEN, X, y, new, score=own, random_state=0) for name, own in scores.items()}
    for result in found.values():
        assert covered(result, y_new).mean() == pytest.approx(0.9, abs=0.013)
    easy = new.max(axis=1) > 0.7
    for rows in (easy, ~easy):
        assert covered(found["aps"], y_new)[rows].mean() == pytest.approx(0.9, abs=0.025)
    assert found["raps"].in_set.sum("label").max() < found["aps"].in_set.sum("label").max()
    assert found["raps"].attrs.items() >= {"score": "raps", "penalty": 0.2, "free_ranks": 2}.items()


@pytest.mark.parametrize("by_class", [False, True])
def test_by_calibrates_each_value_apart(by_class):
    (X, y), (new, _) = draw(900, 0), draw(30, 1)
    sites, new_sites = np.array(["a", "b"])[np.arange(900) % 2], np.array(["b", "a", "c"] * 10)
    with pytest.warns(dc.DaskconformWarning, match="where by is 'c'"):
        result = dc.conformal_sets(GIVEN, X, y, new, by=(sites, new_sites), by_class=by_class)
    for site in "ab":
        alone = dc.conformal_sets(GIVEN, X[sites == site], y[sites == site], new[new_sites == site], by_class=by_class)
        for name in ("in_set", "p_value"):
            np.testing.assert_array_equal(result[name][new_sites == site], alone[name])
    assert result.in_set[2::3].all()
    assert (result.p_value[2::3] == 1).all()


def test_by_covers_a_site_where_the_classifier_is_wrong():
    (X, y), (new, y_new), sites = draw(8000, 0), draw(8000, 1), np.arange(8000) % 4 == 0
    y, y_new = (np.where(sites, np.roll(own, 1), own) for own in (y, y_new))
    assert covered(dc.conformal_sets(GIVEN, X, y, new), y_new)[sites].mean() < 0.75
    apart = covered(dc.conformal_sets(GIVEN, X, y, new, by=(sites, sites)), y_new)
    assert [apart[sites].mean(), apart[~sites].mean()] == pytest.approx([0.9, 0.9], abs=0.025)


def test_delta_bounds_the_chance_of_a_poor_calibration():
    # Each value of by is a trial with 100 calibration rows and 1,000 new ones.
    (X, y), (new, y_new) = draw(10_000, 0), draw(100_000, 1)
    trials = np.arange(10_000) // 100, np.arange(100_000) // 1000

    def share_short(**options):
        result = dc.conformal_sets(GIVEN, X, y, new, by=trials, score="aps", random_state=0, **options)
        return (covered(result, y_new).reshape(100, -1).mean(axis=1) < 0.9).mean()

    assert share_short(delta=0.05) <= 0.08 < 0.3 < share_short()


def test_delta_takes_the_binomial_rank():
    (X, y), (new, _) = draw(100, 0), draw(200, 1)
    threshold = np.sort(1 - X[np.arange(100), y])[96 - 1]
    np.testing.assert_array_equal(dc.conformal_sets(GIVEN, X, y, new, delta=0.05).in_set, 1 - new <= threshold)
    with pytest.warns(dc.DaskconformWarning, match="delta=0.05 needs at least 29"):
        assert dc.conformal_sets(GIVEN, X[:28], y[:28], new, delta=0.05).in_set.all()


@pytest.mark.parametrize("by_class", [False, True])
def test_groups_have_hierarchical_weights(by_class):
    sizes, alphas = np.resize([3, 3, 1, 6], 39), [0.5, 0.6, 0.7]
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(39), sizes))
    (X, y), (new, _) = draw(len(groups), 0), draw(60, 1)
    result = dc.conformal_sets(GIVEN, X, y, new, groups=groups, alpha=alphas, by_class=by_class)
    weights, held = np.array([Fraction(1, int(size)) for size in sizes[groups]]), X[np.arange(len(y)), y]
    expected = np.empty(new.shape, dtype=object)
    for (row, label), own in np.ndenumerate(new):
        compared = (y == label) | (not by_class)
        expected[row, label] = (1 + weights[compared & (held <= own)].sum()) / (1 + weights[compared].sum())
    np.testing.assert_allclose(result.p_value, expected.astype(float))
    for alpha in alphas:
        np.testing.assert_array_equal(result.in_set.sel(alpha=alpha), expected > Fraction(str(alpha)))
        np.testing.assert_array_equal(result.in_set.sel(alpha=alpha), result.p_value > alpha)


def test_groups_of_one_row_change_nothing():
    (X, y), (new, _), alphas = draw(99, 0), draw(200, 1), [1 - 0.9, 0.25, 1 - 0.7]
    found, plain = (dc.conformal_sets(GIVEN, X, y, new, alpha=alphas, groups=own) for own in (np.arange(99), None))
    np.testing.assert_array_equal(found.in_set, plain.in_set)
    np.testing.assert_allclose(found.p_value, plain.p_value)


def test_groups_cover_a_row_of_a_new_group():
    # The classifier is right about the large groups, and knows nothing of the small ones.
    large = np.arange(2000) % 2 == 0
    groups = np.repeat(np.arange(2000), np.where(large, 15, 1))
    (X, y), (new, y_new) = draw(len(groups), 0), draw(6000, 1)
    y, y_new = np.where(large[groups], y, np.roll(y, 1)), np.where(np.resize(large, 6000), y_new, np.roll(y_new, 1))
    assert covered(dc.conformal_sets(GIVEN, X, y, new), y_new).mean() < 0.8
    assert covered(dc.conformal_sets(GIVEN, X, y, new, groups=groups), y_new).mean() == pytest.approx(0.9, abs=0.025)


def test_weights_go_to_the_fit_alone():
    (X, y), new, train = classification(), classification(20, seed=1)[0], first(51, 150)
    weights = np.arange(150) % 5 + 0.5
    model = FrozenEstimator(GaussianNB().fit(X[train], y[train], weights[train]))
    found = dc.conformal_sets(GaussianNB(), X, y, new, split=train, sample_weight=weights)
    np.testing.assert_allclose(found.p_value, dc.conformal_sets(model, X[~train], y[~train], new).p_value)


@pytest.mark.parametrize(
    "options",
    [
        {"score": "aps", "delta": 0.1, "by": (np.arange(3000) % 2, np.arange(40) % 2)},
        {"score": "raps", "groups": np.arange(3000) % 701, "by_class": True},
    ],
    ids=["delta", "groups"],
)
def test_scores_in_parts_give_the_same_sets_and_the_result_is_stored(options, tmp_path):
    (X, y), (new, _) = draw(3000, 0), draw(40, 1)
    expected = dc.conformal_sets(LogisticRegression(), X, y, new, random_state=0, **options)
    assert expected.attrs["engine"] == "glm"
    lazy = da.from_array(X, chunks=(1100, -1)), y, da.from_array(new, chunks=(25, -1))
    with room_to_sort(1000):
        found = dc.conformal_sets(LogisticRegression(), *lazy, random_state=0, store=tmp_path / "run", **options)
    assert_same_numbers(found.compute(), expected)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"groups": np.arange(50) // 2, "delta": 0.1}, "groups and delta"),
        ({"score": "top"}, "'lac', 'aps', 'raps'"),
        ({"score": dc.Signed()}, "'lac', 'aps', 'raps'"),
        ({"delta": 1}, "delta is"),
        ({"time": np.arange(50)}, "cannot honour time"),
    ],
)
def test_refusals(options, words):
    X, y = draw(50, 0)
    with pytest.raises(dc.InputError, match=words):
        dc.conformal_sets(GIVEN, X, y, X, **options)


@pytest.mark.parametrize("constants", [{"penalty": -1}, {"penalty": np.nan}, {"free_ranks": 1.5}])
def test_bad_constants(constants):
    with pytest.raises(dc.InputError, match=next(iter(constants))):
        RAPS(**constants)
