"""The methods as their definitions read, in slow loops. Nothing here comes from the package."""

import math
from fractions import Fraction

import numpy as np
from scipy import stats
from sklearn.base import clone

ROUNDING = 256 * np.finfo(float).eps


def fraction(alpha):
    return Fraction(alpha).limit_denominator(100_000)


def threshold(scores, alpha):
    k = math.ceil((len(scores) + 1) * (1 - fraction(alpha)))
    return sorted(scores)[k - 1] if k <= len(scores) else math.inf


def weighted_threshold(scores, weights, new_weight, alpha):
    total, reached = sum(map(Fraction, weights)) + Fraction(new_weight), Fraction(0)
    for score, weight in sorted(zip(scores, weights, strict=True)):
        reached += Fraction(weight)
        if reached > 0 and reached >= (1 - fraction(alpha)) * total:
            return score
    return math.inf


def fit(estimator, X, y):
    return clone(estimator).fit(X, y)


def spread_function(spread, model, X, y):
    residuals = np.abs(y - model.predict(X))
    if spread is None or residuals.mean() <= ROUNDING * np.abs(y).mean():
        return lambda rows: np.ones(len(rows))
    fitted = fit(spread, X, residuals)
    return lambda rows: np.maximum(fitted.predict(rows), residuals.mean() / 10)


def split(estimator, X, y, X_new, train, alpha, spread=None, signed=False, ends=None, by=None, shift=None):
    """Prediction, lower and upper. ``train`` is a mask."""
    model = fit(estimator, X[train], y[train])
    scale = spread_function(spread, model, X[train], y[train])
    low, high = [fit(end, X[train], y[train]) for end in ends] if ends else (model, model)
    X, y = X[~train], y[~train]
    under, over = (low.predict(X) - y) / scale(X), (y - high.predict(X)) / scale(X)
    tails = [under, over] if signed else [np.maximum(under, over)] * 2
    level, bands = alpha / 2 if signed else alpha, []
    for x, a, b, size in zip(X_new, low.predict(X_new), high.predict(X_new), scale(X_new), strict=True):
        peers = np.ones(len(y), dtype=bool) if by is None else X[:, by] == x[by]
        down, up = (
            threshold(scores[peers], level)
            if shift is None
            else weighted_threshold(scores[peers], shift(X)[peers], shift(x[None])[0], level)
            for scores in tails
        )
        a, b = a - down * size, b + up * size
        bands.append((a, b) if a <= b else ((a + b) / 2,) * 2)
    return model.predict(X_new), *np.transpose(bands)


def in_sample(estimator, X, y, first, alpha, spread=None):
    found = np.empty((3, len(y)))
    for train in (first, ~first):
        model, rows = fit(estimator, X[train], y[train]), np.flatnonzero(~train)
        centres = model.predict(X[rows])
        scales = spread_function(spread, model, X[train], y[train])(X[rows])
        scores = np.abs(y[rows] - centres) / scales
        for i, row in enumerate(rows):
            margin = threshold(np.delete(scores, i), alpha) * scales[i]
            found[:, row] = centres[i], centres[i] - margin, centres[i] + margin
    return found


def cv_plus(estimator, X, y, X_new, folds, alpha, spread=None):
    lows, highs = [], []
    for fold in np.unique(folds):
        train, held = folds != fold, folds == fold
        model = fit(estimator, X[train], y[train])
        scale = spread_function(spread, model, X[train], y[train])
        centres, scales = model.predict(X_new), scale(X_new)
        for score in np.abs(y[held] - model.predict(X[held])) / scale(X[held]):
            lows.append(centres - score * scales)
            highs.append(centres + score * scales)
    lower = [-threshold(-column, alpha) for column in np.transpose(lows)]
    upper = [threshold(column, alpha) for column in np.transpose(highs)]
    return fit(estimator, X, y).predict(X_new), np.array(lower), np.array(upper)


def probabilities(model, X, labels):
    """Rows x labels, with 0 for a label that the fit never saw."""
    seen = dict(zip(model.classes_, model.predict_proba(X).T, strict=True))
    return np.column_stack([seen.get(label, np.zeros(len(X))) for label in labels])


def true_probability(model, X, y):
    labels, codes = np.unique(y, return_inverse=True)
    return probabilities(model, X, labels)[np.arange(len(y)), codes]


def class_sets(model, X, y, X_new, labels, alpha, by_class):
    """``in_set`` and ``p_value``, from a fitted model and its calibration rows."""
    scores, new = 1 - true_probability(model, X, y), 1 - probabilities(model, X_new, labels)
    in_set, p_value = np.empty(new.shape, dtype=bool), np.empty(new.shape)
    for (row, column), score in np.ndenumerate(new):
        peers = scores[y == labels[column]] if by_class else scores
        in_set[row, column] = score <= threshold(peers, alpha)
        p_value[row, column] = (1 + np.sum(peers >= score)) / (len(peers) + 1)
    return in_set, p_value


def absolute(model, X, y):
    return np.abs(y - model.predict(X))


def squared(model, X, y):
    return (y - model.predict(X)) ** 2


def log(model, X, y):
    return -np.log(np.maximum(true_probability(model, X, y), 1e-15))


def zero_one(model, X, y):
    return (model.predict(X) != y).astype(float)


def sign_test(D, alpha):
    """Estimate, lower, upper and p-value, as the other tests give."""
    n, D = len(D), np.sort(D)
    below = [Fraction(sum(math.comb(n, i) for i in range(k)), 2**n) for k in range(n + 2)]
    k = max(k for k in range(n + 1) if below[k] <= fraction(alpha) / 2)
    ends = (D[k - 1], D[n - k]) if k else (-math.inf, math.inf)
    return np.median(D), *ends, float(1 - below[np.sum(D > 0)])


def z_test(D, alpha):
    error = np.std(D, ddof=1) / math.sqrt(len(D))
    margin = stats.norm.ppf(1 - alpha / 2) * error
    return D.mean(), D.mean() - margin, D.mean() + margin, stats.norm.sf(D.mean() / error)


def wilcoxon_test(D, alpha):
    D = D[D != 0]
    n, ranks = len(D), stats.rankdata(np.abs(D))
    walsh = np.sort(np.concatenate([(D[i] + D[i:]) / 2 for i in range(n)]))
    statistic = ranks[D > 0].sum()
    if n <= 1000 and len(set(np.abs(D))) == n:
        ways = np.array([1] + [0] * len(walsh), dtype=object)
        for rank in range(1, n + 1):
            ways[rank:] = ways[rank:] + ways[:-rank]
        k = np.sum(np.cumsum(ways) <= math.floor(fraction(alpha) / 2 * 2**n))
        p_value = ways[int(statistic) :].sum() / 2**n
    else:
        law = stats.norm(ranks.sum() / 2, math.sqrt(np.sum(ranks**2) / 4))
        k, p_value = np.sum(law.cdf(np.arange(len(walsh)) + 0.5) <= alpha / 2), law.sf(statistic)
    ends = (walsh[k - 1], walsh[-k]) if k else (-math.inf, math.inf)
    return np.median(walsh), *ends, p_value


TESTS = {"sign": sign_test, "z": z_test, "wilcoxon": wilcoxon_test}


def dropped(X, group, train):
    return np.delete(X, group, axis=1)


def held(X, group, train):
    X = X.copy()
    X[:, group] = X[train][0, group]
    return X


def excess_losses(estimator, X, y, train, groups, loss=absolute, without=dropped):
    """Groups x test rows."""
    full, found = loss(fit(estimator, X[train], y[train]), X[~train], y[~train]), []
    for group in groups:
        fewer = without(X, group, train)
        D = loss(fit(estimator, fewer[train], y[train]), fewer[~train], y[~train]) - full
        found.append(np.where(np.abs(D) > ROUNDING * (full + 1), D, 0))
    return np.array(found)


def loco(excess, test, alpha, bonferroni=True):
    """Estimate, lower, upper, p-value and adjusted p-value, for each variable."""
    s = len(excess) if bonferroni else 1
    found = np.transpose([TESTS[test](D, alpha / s) if D.any() else (0, 0, 0, 1) for D in excess])
    return *found, np.minimum(1, s * found[3])


def cross_fitted_loco(estimator, X, y, folds, groups, alpha, loss=absolute):
    """Estimate, lower, upper, p-value and Bonferroni's p-value, with every row in the sample."""
    n, labels, found = len(y), np.unique(folds), []

    def every_loss(X):
        return np.array([loss(fit(estimator, X[folds != fold], y[folds != fold]), X, y) for fold in labels])

    for group in groups:
        every = every_loss(np.delete(X, group, axis=1)) - every_loss(X)
        D = every[np.searchsorted(labels, folds), np.arange(n)]
        v, d = D.var(ddof=1), every.var(axis=0, ddof=1).mean()
        variance = (v + min(v, (len(labels) - 1) * d)) / n
        between = sum(np.sum(folds == fold) * (D[folds == fold].mean() - D.mean()) ** 2 for fold in labels)
        if between > v * stats.chi2.isf(0.05, len(labels) - 1):
            variance = max(variance, between / (len(labels) - 1) / n)
        error = math.sqrt(variance)
        margin = stats.norm.isf(alpha / len(groups) / 2) * error
        inference = D.mean(), D.mean() - margin, D.mean() + margin
        found.append((*inference, stats.norm.sf(D.mean() / error)) if error > 1e-10 else (0, 0, 0, 1))
    found = np.transpose(found)
    return *found, np.minimum(1, len(groups) * found[3])


def local_range(lower, upper, full, without):
    """The least and most of |y - without| - |y - full|, by trying y throughout [lower, upper]."""
    reach = abs(full - without) + 1
    lower = full - reach if lower == -math.inf else lower
    upper = full + reach if upper == math.inf else upper
    trials = np.append(np.linspace(lower, upper, 21), np.clip([full, without], lower, upper))
    rise = np.abs(trials - without) - np.abs(trials - full)
    return rise.min(), rise.max()


def out_of_fold(estimator, X, y, folds, loss=squared):
    found = np.empty(len(y))
    for fold in np.unique(folds):
        out = folds == fold
        found[out] = loss(fit(estimator, X[~out], y[~out]), X[out], y[out])
    return found


def luck(rises, spreads, folds, terms):
    """The clustered variance of sum(rises)/sum(spreads) with the folds as clusters, less that with ``terms``."""
    influence = (rises - rises.sum() / spreads.sum() * spreads) / spreads.sum()
    by_fold, by_term = (len(set(own)) * np.var(np.bincount(own, influence), ddof=1) for own in (folds, terms))
    return max(by_fold - by_term, 0)


def variance_importance(estimator, X, y, folds, first_half, groups, alpha):
    """Estimate, lower, upper and p-value. The term with all variables comes from ``first_half``."""
    d = (y - y.mean()) ** 2

    def term(e, d):
        u = e.mean() / d.mean()
        return u, np.var((e - u * d) / d.mean(), ddof=1) / len(e)

    errors, found = out_of_fold(estimator, X, y, folds), []
    for group in groups:
        own = out_of_fold(estimator, np.delete(X, group, axis=1), y, folds)
        with_all, without = term(errors[first_half], d[first_half]), term(own[~first_half], d[~first_half])
        of_fits = luck(own - errors, d, folds, np.arange(len(y)))
        phi, error = without[0] - with_all[0], math.sqrt(without[1] + with_all[1] + of_fits)
        law = stats.t((len(set(folds)) - 1) * error**4 / of_fits**2) if of_fits else stats.norm
        margin = law.ppf(1 - alpha / 2) * error
        found.append((phi, phi - margin, phi + margin, law.sf(phi / error)))
    return np.transpose(found)
