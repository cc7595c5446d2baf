"""Prediction intervals and sets, beside MAPIE and crepes."""

from functools import partial

import numpy as np
import xarray as xr
from scipy.stats import binom
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, LeaveOneOut, train_test_split

import daskconform as dc
from benchmarks.harness import Row, agree, fastest, linear_data, measure, no_slower, workload


def halves(X, y):
    """Training X, training y, calibration X and calibration y, drawn at random."""
    X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=0.5, random_state=0)
    return X_train, y_train, X_test, y_test


def first_half(X, y):
    half = len(y) // 2
    return X[:half], y[:half], X[half:], y[half:]


def repeats_for(rows):
    """A call of a few milliseconds needs more timings."""
    return 30 if len(rows) < 10_000 else 3


def ends(result):
    return np.column_stack([result.lower, result.upper])


def mapie_split(model, parts, new, **options):
    from mapie.regression import SplitConformalRegressor

    band = SplitConformalRegressor(clone(model), prefit=False, **options).fit(*parts[:2]).conformalize(*parts[2:])
    return band.predict_interval(new)[1][..., 0]


def crepes_split(model, parts, new, bounds=(-np.inf, np.inf), **options):
    from crepes import WrapRegressor

    band = WrapRegressor(clone(model))
    band.fit(*parts[:2])
    band.calibrate(*parts[2:], **options)
    return band.predict_int(new, confidence=0.9, y_min=bounds[0], y_max=bounds[1])


def mapie_cross(model, X, y, new, cv):
    from mapie.regression import CrossConformalRegressor

    return CrossConformalRegressor(model, cv=cv).fit_conformalize(X, y).predict_interval(new)[1][..., 0]


@workload("4", "split conformal, ridge, 1,000,000 x 50, 100,000 new rows")
def split_ridge():
    (X, y), (new, _) = linear_data(1_000_000, 50), linear_data(100_000, 50, 1)
    ours = measure(lambda: dc.split_conformal(Ridge(), X, y, new))
    peer = fastest(
        {
            "MAPIE": lambda: mapie_split(Ridge(), halves(X, y), new),
            "crepes": lambda: crepes_split(Ridge(), halves(X, y), new),
        }
    )
    agree(
        ends(dc.split_conformal(Ridge(), X, y, new, split=np.arange(500_000))),
        crepes_split(Ridge(), first_half(X, y), new),
    )
    yield Row(ours, peer, 2)


@workload("5", "CV+, ridge, 20,000 x 20, 10,000 new rows")
def cv_plus_ridge():
    (X, y), (new, _), folds = linear_data(20_000, 20), linear_data(10_000, 20, 1), KFold(10)
    ours = measure(lambda: dc.cv_plus(Ridge(), X, y, new, cv=folds))
    peer = measure(lambda: mapie_cross(Ridge(), X, y, new, folds), "MAPIE")
    agree(ends(ours.result), peer.result, atol=5e-3)  # MAPIE's rank can be one off
    yield Row(ours, peer, 50, most_bytes=0.5e9)


@workload("cv-plus-large", "CV+, ridge, 1,000,000 x 20, 1,000,000 new rows")
def cv_plus_large():
    (X, y), (new, y_new) = linear_data(1_000_000, 20), linear_data(1_000_000, 20, 1)
    ours = measure(lambda: dc.cv_plus(Ridge(), X, y, new))
    agree(dc.evaluate(ours.result, y_new).coverage, 0.9, atol=0.002)
    sample = measure(lambda: mapie_cross(Ridge(), X, y, new[:100], KFold(10)), "MAPIE, from 100 new rows")
    fitting = measure(lambda: mapie_cross(Ridge(), X, y, new[:1], KFold(10)), "MAPIE")
    sample.seconds = fitting.seconds + (sample.seconds - fitting.seconds) * len(new) / 99
    yield Row(ours, sample, 50, most_bytes=2e9)


@workload("features", "200,000 x 20, 50,000 new rows")
def features():
    from crepes import WrapClassifier
    from mapie.classification import SplitConformalClassifier
    from mapie.conformity_scores import AbsoluteConformityScore
    from mapie.regression import ConformalizedQuantileRegressor

    (X, y), (new, _) = linear_data(200_000, 20), linear_data(50_000, 20, 1)
    X[:, -1], new[:, -1] = np.arange(len(X)) % 7, np.arange(len(new)) % 7
    train, parts = np.arange(len(X)) < len(X) // 2, first_half(X, y)

    def compare(case, ours, peers, atol=2e-3):
        found, peer = measure(ours), fastest(peers)
        agree(found.result, peer.result, atol=atol)
        return no_slower(found, peer, case)

    def split(model=None, **options):
        return ends(dc.split_conformal(model or Ridge(), X, y, new, split=train, **options))

    signed = AbsoluteConformityScore(sym=False)
    yield compare(
        "signed",
        lambda: split(score=dc.Signed()),
        {"MAPIE": lambda: mapie_split(Ridge(), parts, new, conformity_score=signed)},
    )
    low, high, middle = (
        HistGradientBoostingRegressor(loss="quantile", quantile=q, max_iter=30, random_state=0)
        for q in (0.05, 0.95, 0.5)
    )

    def mapie_quantiles():
        band = ConformalizedQuantileRegressor(
            [clone(model).fit(*parts[:2]) for model in (low, high, middle)], prefit=True
        )
        return band.conformalize(*parts[2:]).predict_interval(new, symmetric_correction=True)[1][..., 0]

    yield compare("quantiles", lambda: split(middle, score=dc.Quantiles(low, high)), {"MAPIE": mapie_quantiles})
    yield compare(
        "jackknife+ on 2,000 rows",
        lambda: ends(dc.cv_plus(Ridge(), X[:2000], y[:2000], new[:2000], cv="loo")),
        {"MAPIE": lambda: mapie_cross(Ridge(), X[:2000], y[:2000], new[:2000], LeaveOneOut())},
        atol=0.02,
    )
    yield compare(
        "ConformalRegressor",
        lambda: np.asarray(dc.ConformalRegressor(Ridge()).fit(X, y).predict(new)),
        {"MAPIE": lambda: mapie_split(Ridge(), halves(X, y), new).mean(axis=1)},
        atol=0.2,  # on different random splits
    )

    labels = np.digitize(y, [-2, 0, 2])
    labelled = first_half(X, labels)

    def sets(**options):
        return dc.conformal_sets(LogisticRegression(), X, labels, new, split=train, **options).in_set.values.mean(
            axis=0
        )

    def mapie_sets():
        found = (
            SplitConformalClassifier(LogisticRegression(), prefit=False).fit(*labelled[:2]).conformalize(*labelled[2:])
        )
        return found.predict_set(new)[1][..., 0].mean(axis=0)

    def crepes_sets():
        found = WrapClassifier(LogisticRegression())
        found.fit(*labelled[:2])
        found.calibrate(*labelled[2:], class_cond=True)
        return found.predict_set(new, labels=False, confidence=0.9, smoothing=False).mean(axis=0)

    yield compare("class sets", sets, {"MAPIE": mapie_sets})
    yield compare("class sets by class", lambda: sets(by_class=True), {"crepes": crepes_sets})


@workload("prefitted", "a model fitted beforehand, 20 columns")
def prefitted():
    from mapie.regression import SplitConformalRegressor

    def both(model, X, y, new):
        ours = measure(lambda: ends(dc.split_conformal(FrozenEstimator(model), X, y, new)))
        peer = measure(
            lambda: SplitConformalRegressor(model).conformalize(X, y).predict_interval(new)[1][..., 0], "MAPIE"
        )
        agree(ours.result, peer.result, atol=2e-3)
        return ours, peer

    (X, y), (new, _) = linear_data(1_000_000, 20), linear_data(100_000, 20, 1)
    yield Row(*both(Ridge().fit(X[:1000], y[:1000]), X, y, new), 1, case="ridge, 1,000,000 rows")
    booster = HistGradientBoostingRegressor(max_iter=10).fit(*linear_data(1000, 20, 2))
    ours, peer = both(booster, X, y, new)
    own = measure(lambda: (booster.predict(X), booster.predict(new)), "its own predict, which is the limit")
    yield no_slower(ours, peer, "boosting, 1,000,000 rows")
    yield no_slower(ours, own, "boosting, 1,000,000 rows")


@workload("delta-bounds", "split conformal, ridge, 20 columns")
def delta_and_bounds():
    for rows in (2000, 1_000_000):
        yield from _delta_and_bounds(*linear_data(rows, 20), linear_data(rows // 10, 20, 1)[0])


def _delta_and_bounds(X, y, new):
    bounds = y.min(), y.max()

    def ours(**options):
        return ends(dc.split_conformal(Ridge(), X, y, new, **options))

    def mapie(parts):
        # It has no delta, so it is asked for the level whose rank is the binomial one.
        count = len(parts[3])
        return mapie_split(Ridge(), parts, new, confidence_level=(binom.ppf(0.95, count, 0.9) + 0.5) / (count + 1))

    def crepes(parts):
        return crepes_split(Ridge(), parts, new, bounds)

    cases = [("delta", 0.05, "MAPIE", mapie), ("bounds", bounds, "crepes", crepes)]
    for name, value, library, theirs in cases:  # as in workload 4, each side draws its own random split
        agree(ours(split=np.arange(len(y) // 2), **{name: value}), theirs(first_half(X, y)), atol=20 / len(y))
        peer = measure(lambda theirs=theirs: theirs(halves(X, y)), library, repeats=repeats_for(y))
        found = measure(partial(ours, **{name: value}), repeats=repeats_for(y))
        yield Row(found, peer, 2, case=f"{name}, {len(y):,} rows")


@workload("split-options", "1,000,000 x 20, 100,000 new rows")
def split_options():
    (X, y), (new, _) = linear_data(1_000_000, 20), linear_data(100_000, 20, 1)
    X[:, -1], new[:, -1] = np.arange(len(X)) % 7, np.arange(len(new)) % 7
    train = np.arange(len(X)) < len(X) // 2

    def split(**options):
        return ends(dc.split_conformal(Ridge(), X, y, new, **options))

    def column(rows):
        return rows[:, -1]

    def flat(rows):
        return np.ones(len(rows))

    # The split is given, so crepes copies no rows. It has no shift, so there it also does less work.
    for case, options, theirs in [("by", {"by": 19}, {"mc": column}), ("shift", {"shift": flat}, {})]:
        ours = measure(partial(split, split=train, **options))
        peer = measure(partial(crepes_split, Ridge(), first_half(X, y), new, **theirs), "crepes")
        agree(ours.result, peer.result, atol=2e-3)
        yield Row(ours, peer, 1, case=case)

    groups = np.random.default_rng(0).integers(50_000, size=len(X))
    yield Row(measure(lambda: split(groups=groups)), measure(split, "no groups"), 0.5, case="50,000 groups")


@workload("distributions", "5 quantiles and one probability, ridge, 20 columns")
def distributions():
    from crepes import WrapRegressor

    for rows in (2000, 1_000_000):
        (X, y), (new, _) = linear_data(rows, 20), linear_data(max(rows // 10, 1000), 20, 1)

        def ours(X=X, y=y, new=new, **options):
            found = dc.conformal_distribution(Ridge(), X, y, new, values=[1], **options)
            return np.column_stack([found.cdf, found.quantiles])

        def crepes(parts, new):
            system = WrapRegressor(Ridge())
            system.fit(*parts[:2])
            system.calibrate(*parts[2:], cps=True)
            return system.predict_cps(new, y=1, lower_percentiles=[5, 25], higher_percentiles=[50, 75, 95])

        sample = new[:1000]
        agree(ours(split=np.arange(rows // 2))[:1000], crepes(first_half(X, y), sample), atol=1.01 / rows)
        peer = measure(
            lambda X=X, y=y, sample=sample, crepes=crepes: crepes(halves(X, y), sample), "crepes", repeats_for(y)
        )
        if len(new) > len(sample):
            fitting = measure(lambda X=X, y=y, new=new, crepes=crepes: crepes(halves(X, y), new[:2]), "crepes").seconds
            peer.seconds = fitting + (peer.seconds - fitting) * len(new) / len(sample)
            peer.name = "crepes, from 1,000 new rows"
        yield Row(measure(ours, repeats=repeats_for(y)), peer, 2, case=f"{rows:,} rows, {len(new):,} new")


@workload("evaluate", "coverage within 1,000 groups, 1,000,000 rows")
def evaluate_by_group():
    X, y = linear_data(1_000_000, 2)
    band, groups = dc.split_conformal(Ridge(), X, y, X), np.arange(len(y)) % 1000

    def with_xarray():
        width, miss = band.upper - band.lower, np.maximum(np.maximum(band.lower - y, y - band.upper), 0)
        measures = xr.Dataset({"coverage": miss == 0, "width": width, "score": width + 20 * miss})
        return measures.groupby(xr.DataArray(groups, dims="row", name="group")).mean()

    ours, peer = measure(lambda: dc.evaluate(band, y, by=groups)), fastest({"xarray's groupby": with_xarray})
    agree(ours.result.coverage, peer.result.coverage)
    yield Row(ours, peer, 2)
