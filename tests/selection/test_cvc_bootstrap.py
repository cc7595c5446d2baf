"""The shared bootstrap against a bootstrap of each pair's own differences."""

import numpy as np
import pytest
from scipy import stats

import daskconform as dc
from daskconform.data.seeds import generator
from tests.selection import literal

pytestmark = [pytest.mark.strict, pytest.mark.usefixtures("synchronous")]

# With fewer than two rows a model, the draws are made row by row and can be repeated exactly.
SHAPES = pytest.mark.parametrize(("rows", "models"), [(60, 36), (300, 18)], ids=["by row", "by covariance"])


def close_models(rows, models, seed=0):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, models)) / 2
    return 10 + rng.exponential(size=(rows, 1)) + shared + rng.normal(size=(rows, models)) / 2


def statistics_against(L, rivals):
    mu = (L - rivals).mean(axis=0)
    return literal.statistics(mu, L - rivals - mu, len(L) - 1)


def assert_literal(L, folds=None, models=None, draws=None, **more):
    """Returns the result."""
    rows, count = L.shape
    by_row = rows < 2 * count or count > 2048
    draws = draws or (500 if by_row else 5000)
    result = dc.cvc_from_losses(L, folds, n_bootstrap=draws, random_state=1)
    runs = [generator(1, "bootstrap", run).standard_normal((256, draws)) for run in range(rows // 256 + 1)]
    expected = literal.cvc_p_values(L, folds, np.concatenate(runs)[:rows], models, **more)
    found = result.p_value.values[slice(None) if models is None else models]
    middle = (found + expected) / 2
    allowed = 1.01 / draws + (0 if by_row else 4 * np.sqrt(2 * middle * (1 - middle) / draws))
    assert np.all(np.abs(found - expected) <= allowed), np.column_stack([found, expected])
    np.testing.assert_array_equal(result.in_set, result.p_value > 0.05)
    return result


@SHAPES
@pytest.mark.parametrize("count", [None, 5, "uneven", "tiny", "just enough"])
def test_p_values(rows, models, count):
    folds = {
        None: None,
        5: np.arange(rows) % 5,
        "uneven": np.log2(1 + np.arange(rows)).astype(int),
        "tiny": np.arange(rows) % (rows // 5 + 1),
        "just enough": np.arange(rows) % (rows // 5),
    }[count]
    L = close_models(rows, models)
    if folds is not None:  # each fold's fits have an error of their own
        L += np.random.default_rng(1).normal(size=(rows, models))[folds] / 4
    result = assert_literal(L, folds)
    assert np.sum((result.p_value > 0.02) & (result.p_value < 0.98)) >= 4
    np.testing.assert_allclose(result.mean_loss, L.mean(axis=0))
    np.testing.assert_allclose(result.standard_error, stats.sem(L))
    assert result.best == L.mean(axis=0).argmin()


def skewed_families(rows, models, gap):
    """Families of three models, each with losses skewed to its own side and degree."""
    rng = np.random.default_rng(6)
    tails = rng.lognormal(size=(rows, models)) - np.exp(0.5)
    return close_models(rows, models // 3).repeat(3, axis=1) + gap * tails * rng.uniform(-1, 2, models)


@SHAPES
@pytest.mark.parametrize("gap", [1, 1e-3, 1e-7])
@pytest.mark.usefixtures("recwarn")  # of heavy tails
def test_skewed_differences(rows, models, gap):
    L = skewed_families(rows, models, gap)
    L[:, -3:] += 3  # rivals too far behind for their skew to be computed
    assert_literal(L, np.arange(rows) % 4, draws=None if rows < 2 * models else 20_000)


@pytest.mark.parametrize("gap", [1, 1e-3, 1e-7])
@pytest.mark.parametrize("dependence", [{}, {"groups": np.arange(600) // 2, "sample_weight": 1 + np.arange(600) % 3}])
@pytest.mark.usefixtures("recwarn")  # of heavy tails
def test_deferred_third_moments_give_the_same_p_values(gap, dependence, monkeypatch):
    L = skewed_families(600, 18, gap)
    L[:, :3] += 3  # too far behind to be in the later pass
    expected = dc.cvc_from_losses(L, random_state=0, **dependence).p_value
    monkeypatch.setattr("daskconform.selection.products._FEW_CONTRASTS", 1)
    np.testing.assert_allclose(dc.cvc_from_losses(L, random_state=0, **dependence).p_value, expected, rtol=1e-9)
    assert np.sum((expected > 0.02) & (expected < 0.98)) >= 4


@pytest.mark.usefixtures("recwarn")  # of heavy tails
def test_deferred_third_moments_include_a_rival_that_is_screened_out(monkeypatch):
    """One row's skew shields the last model from the best, but less from the hopeless one between them."""
    monkeypatch.setattr("daskconform.selection.products._FEW_CONTRASTS", 1)
    noise, outlier = np.random.default_rng(0).normal(size=(200, 3)), np.arange(200) == 0
    steps = [10 + noise[:, 0], 1.4 - 31 * outlier, 1.6 - 37.3 * outlier + 2.6 * noise[:, 2]]
    result = assert_literal(np.cumsum(steps, axis=0).T)
    assert result.p_value[1] < 1e-6
    assert not result.in_set[2]


@pytest.mark.usefixtures("recwarn")  # of heavy tails
def test_a_steady_model_is_kept_beside_an_equal_rival_with_rare_large_losses():
    rng, kept = np.random.default_rng(0), []
    for seed in range(300):
        L = np.column_stack([1 + 0.1 * rng.normal(size=100), rng.lognormal(-2, 2, size=100)])
        kept.append(dc.cvc_from_losses(L, random_state=seed).in_set.values[0])
    assert np.mean(kept) == pytest.approx(0.82, abs=0.05)  # 0.69 with no allowance for skew


def test_two_models_give_the_normal_tail():
    L = close_models(40, 2, seed=2)
    t = statistics_against(L, L[:, ::-1])
    result = dc.cvc_from_losses(L, n_bootstrap=100_000, random_state=0)
    np.testing.assert_allclose(result.p_value, stats.norm.sf(t), atol=0.005)


@SHAPES
@pytest.mark.parametrize("gaps", [(1e-3, 1e-3), (1e-4, 1e-4), (1e-6, 1e-6), (1e-10, 1e-10), (1e-5, 1e-10)])
def test_nearly_identical_models(rows, models, gaps):
    """Families of close models, with closer families inside them."""
    rng, L = np.random.default_rng(3), close_models(rows, 3).repeat(models // 3, axis=1)
    L += gaps[0] * rng.normal(size=(rows, models // 3)).repeat(3, axis=1)
    L += gaps[1] * rng.normal(size=(rows, models))
    assert_literal(L[:, rng.permutation(models)], np.arange(rows) % 4)


@SHAPES
def test_a_path_whose_steps_shrink(rows, models):
    rng = np.random.default_rng(4)
    steps = rng.normal(size=(rows, models)) * np.geomspace(1, 1e-10, models)
    assert_literal(10 + steps.cumsum(axis=1), np.arange(rows) % 4)


@SHAPES
def test_copies_and_constant_differences(rows, models):
    L = close_models(rows, models)
    best, other = np.argsort(L.mean(axis=0))[:2]
    extra = [L[:, best], L[:, other] * 3 / 3 * (1 + 1e-15), L[:, best] + 1e-6, L[:, other] + 1e-9]
    result = assert_literal(np.column_stack([L, *extra]), np.arange(rows) % 5)
    p_value = result.p_value.values
    np.testing.assert_allclose(p_value[-4:], [p_value[best], p_value[other], 0, 0], atol=0.002)
    assert result.best == best
    assert result.in_set[-4:].values.tolist() == [True, True, False, False]


@pytest.mark.parametrize("rows", [4, 100])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_the_same_losses_are_tied(rows, dtype):
    L = (np.random.default_rng(0).exponential(size=rows) * 10).astype(dtype)
    result = dc.cvc_from_losses(np.column_stack([L, L, L + dtype(5)]))
    assert result.p_value.values.tolist() == [1, 1, 0]
    assert result.in_set.values.tolist() == [True, True, False]


@pytest.mark.parametrize("L", [np.ones((9, 1)), np.zeros((9, 3)), np.full((9, 6), 0.1)])
def test_with_no_rival_p_is_one(L):
    result = dc.cvc_from_losses(L)
    assert (result.p_value == 1).all()
    assert result.best == 0


@SHAPES
def test_single_precision(rows, models):
    L = close_models(rows, models).astype(np.float32)
    L[:, -1] = np.nextafter(L[:, L.mean(axis=0).argmin()], np.float32(np.inf))
    assert assert_literal(L, rounding=4 * 2.0**-23).in_set[-1]


@SHAPES
@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e7), (1, -50)])
def test_p_values_have_no_units(rows, models, scale, offset):
    L = close_models(rows, models)
    plain, moved = (dc.cvc_from_losses(own, random_state=0) for own in (L, scale * L + offset))
    np.testing.assert_allclose(moved.p_value, plain.p_value, atol=0.0011)


@SHAPES
@pytest.mark.usefixtures("recwarn")  # of heavy tails
def test_models_of_very_different_scales(rows, models):
    L = close_models(rows, models)
    L[:, :3] = np.random.default_rng(1).normal(size=(rows, 3)) ** 4 * [1e6, 1e20, 1e60]
    L[0, 3] = 1e30
    assert_literal(L)


@SHAPES
@pytest.mark.usefixtures("recwarn")  # of heavy tails
def test_zero_one_losses(rows, models):
    rng = np.random.default_rng(0)
    assert_literal((rng.normal(size=(rows, 1)) + rng.normal(size=(rows, models)) / 8 > 0.5).astype(int))


@SHAPES
def test_a_hopeless_model_takes_the_union_bound_and_is_still_a_rival(rows, models):
    L = close_models(rows, models)
    L[:, ::2] += 2
    result = assert_literal(L)
    t = statistics_against(L[:, ::2], L[:, [result.best.item()]])
    np.testing.assert_allclose(result.p_value[::2], (models - 1) * stats.norm.sf(t), rtol=1e-6)


def test_draws_by_row_over_several_runs_of_rows():
    assert_literal(close_models(300, 151), np.arange(300) % 5, models=np.arange(0, 151, 10))


def test_more_models_than_one_panel():
    rng, L = np.random.default_rng(5), close_models(40, 2200)
    L[:, 20:2040] += 1
    L[:, 2100:2110] = L[:, :10] + 1e-7 * rng.normal(size=(40, 10))  # near pairs and ties, across panels
    L[:, 2110:2115] = L[:, :5]
    L[:, 2115:2120] = L[:, 10:15] + 1e-3
    result = assert_literal(L, np.arange(40) % 2, np.r_[:25, 2040:2055, 2100:2125], draws=200)
    assert result.best == L.mean(axis=0).argmin()


def test_the_best_is_in_the_set_at_any_level():
    result = dc.cvc_from_losses(close_models(100, 5)[:, [0, 1, 2, 3, 4] * 2], alpha=0.9999, random_state=0)
    assert result.in_set.values.nonzero()[0].tolist() == [result.best, result.best + 5]


def test_a_few_rows_that_carry_the_variance_draw_a_warning():
    L = close_models(400, 3)
    L[:, 1] += 1
    L[7, 1] = 1e4
    with pytest.warns(dc.DaskconformWarning, match="few rows.*model 1"):
        assert dc.cvc_from_losses(L, random_state=0).in_set[1]


def test_equally_good_models_are_each_in_the_set_as_often_as_promised():
    rng = np.random.default_rng(0)
    kept = [
        dc.cvc_from_losses(rng.normal(size=(200, 10)), alpha=0.2, n_bootstrap=300, random_state=seed).in_set
        for seed in range(150)
    ]
    assert np.mean(kept) == pytest.approx(0.8, abs=0.04)
