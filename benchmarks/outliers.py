"""Conformal outliers, beside crepes's p-values with SciPy's correction. puncc needs NumPy 1, and has no p-values."""

import numpy as np
from scipy.stats import false_discovery_control
from sklearn.covariance import EllipticEnvelope
from sklearn.ensemble import IsolationForest
from sklearn.frozen import FrozenEstimator

import daskconform as dc
from benchmarks.bands import repeats_for
from benchmarks.harness import Row, agree, linear_data, measure, no_slower, workload


@workload("outliers", "a fitted detector, 10 columns")
def outliers():
    train = linear_data(1000, 10, 2)[0]
    envelope, forest = EllipticEnvelope(random_state=0).fit(train), IsolationForest(random_state=0).fit(train)
    for rows in (2000, 50_000):
        X, new = linear_data(rows, 10)[0], linear_data(rows // 2, 10, 1)[0]
        new[::20] *= 3
        yield _beside_crepes(envelope, X, new)
    ours = measure(lambda: dc.conformal_outliers(FrozenEstimator(forest), X, new))
    own = measure(lambda: (forest.score_samples(X), forest.score_samples(new)), "its own scoring, which is the limit")
    yield no_slower(ours, own, f"isolation forest, {len(X):,} rows")


def _beside_crepes(detector, X, new):
    from crepes import ConformalClassifier

    def crepes():
        calibrated = ConformalClassifier().fit(-detector.score_samples(X))
        p_values = calibrated.predict_p(-detector.score_samples(new)[:, None], smoothing=False)[:, 0]
        return p_values, false_discovery_control(p_values) <= 0.1

    ours = measure(lambda: dc.conformal_outliers(FrozenEstimator(detector), X, new), repeats=repeats_for(X))
    peer = measure(crepes, "crepes", repeats_for(X))
    agree(np.array([ours.result.p_value, ours.result.is_outlier]), peer.result)
    return Row(ours, peer, 2, case=f"elliptic envelope, {len(X):,} rows")
