import numpy as np
import pytest
from sklearn.linear_model import Lasso, LassoCV
from sklearn.model_selection import KFold, PredefinedSplit, ShuffleSplit, TimeSeriesSplit

from daskconform.errors import InputError
from daskconform.learners import OneSELasso


def sparse_signal(n, p, strength=1.0):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, p)) + 3
    return X, strength * X[:, :3] @ [2, -2, 1] + rng.normal(size=n)


@pytest.mark.parametrize(("n", "p", "cv"), [(103, 10, 5), (30, 45, 5), (80, 6, KFold(3)), (120, 6, TimeSeriesSplit(3))])
def test_agrees_with_the_rule_applied_to_lasso_cv(n, p, cv):
    X, y = sparse_signal(n, p)
    folds = PredefinedSplit(np.arange(n) % 5) if cv == 5 else cv
    search = LassoCV(cv=folds, tol=1e-12, max_iter=10**6).fit(X, y)
    errors = search.mse_path_.mean(axis=1)
    spread = search.mse_path_[errors.argmin()].std(ddof=1) / np.sqrt(folds.get_n_splits())
    alpha = search.alphas_[errors <= errors.min() + spread].max()
    lasso, model = Lasso(alpha, tol=1e-14).fit(X, y), OneSELasso(cv).fit(X, y)
    assert model.alpha_ == pytest.approx(alpha)
    assert model.alpha_ > search.alpha_
    np.testing.assert_allclose(model.mse_path_, search.mse_path_, rtol=1e-5)
    np.testing.assert_array_equal(model.support_, lasso.coef_ != 0)
    np.testing.assert_allclose(model.predict(X), lasso.predict(X), atol=1e-8)


def test_noise_gives_an_exactly_empty_model():
    model = OneSELasso().fit(*sparse_signal(100, 20, strength=0))
    assert model.alpha_ == model.alphas_[0]
    assert not model.coef_.any()


def test_rows_sorted_by_y_do_no_harm():
    X, y = sparse_signal(300, 10, strength=0.4)
    order = np.argsort(y)
    assert list(np.flatnonzero(OneSELasso().fit(X[order], y[order]).support_)) == [0, 1, 2]


def test_a_single_split_is_refused():
    with pytest.raises(InputError, match="at least 2 folds"):
        OneSELasso(ShuffleSplit(1)).fit(*sparse_signal(30, 3))
