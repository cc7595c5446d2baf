"""Class sets, beside MAPIE."""

from functools import partial

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import daskconform as dc
from benchmarks.bands import halves, repeats_for
from benchmarks.harness import Row, agree, measure, no_slower, workload

CLASSES = 20


def labelled_rows(rows, seed):
    centres, rng = np.random.default_rng(0).normal(size=(CLASSES, 10)) * 0.7, np.random.default_rng(seed)
    y = rng.integers(CLASSES, size=rows)
    return centres[y] + rng.normal(size=(rows, 10)), y


def our_sets(model, X, y, new, score):
    return dc.conformal_sets(FrozenEstimator(model), X, y, new, score=score, random_state=0).in_set.values


def mapie_sets(model, X, y, new, score):
    from mapie.classification import SplitConformalClassifier

    found = SplitConformalClassifier(model, conformity_score=score, random_state=0).conformalize(X, y)
    return found.predict_set(new, conformity_score_params={"include_last_label": "randomized"})[1][..., 0]


@workload("adaptive-sets", f"a fitted logistic regression, {CLASSES} classes")
def adaptive_sets():
    model = LogisticRegression().fit(*labelled_rows(5000, 1))
    for rows in (2000, 200_000):
        (X, y), (new, y_new) = labelled_rows(rows, 2), labelled_rows(rows // 2, 3)
        for score in ("aps", "raps"):
            ours = measure(partial(our_sets, model, X, y, new, score), repeats=repeats_for(y))
            peer = measure(partial(mapie_sets, model, X, y, new, score), "MAPIE", repeats_for(y))
            # Each draws its own random numbers, and MAPIE also tunes the constants of RAPS.
            agree(ours.result[np.arange(len(new)), y_new].mean(), 0.9, atol=2 / np.sqrt(rows))
            if score == "aps":
                agree(ours.result.mean(axis=0), peer.result.mean(axis=0), atol=2 / np.sqrt(rows))
            yield Row(ours, peer, 2, case=f"{score.upper()}, {rows:,} rows, {len(new):,} new")


@workload("classifier", f"ConformalClassifier, logistic regression, {CLASSES} classes")
def classifier():
    for rows in (2000, 100_000):
        yield from _fit_and_predict(*labelled_rows(rows, 2))


def _fit_and_predict(X, y):
    from mapie.classification import SplitConformalClassifier

    def mapie():
        parts = halves(X, y)
        return SplitConformalClassifier(LogisticRegression(), prefit=False).fit(*parts[:2]).conformalize(*parts[2:])

    fitted = measure(lambda: dc.ConformalClassifier(LogisticRegression(), random_state=0).fit(X, y))
    peer = measure(mapie, "MAPIE")
    # The model's fit is nearly all of either time. Ours is solved to its optimum, where scikit-learn's stops early.
    yield no_slower(fitted, peer, f"fit, which is the model's, {len(y):,} rows")
    ours = measure(lambda: fitted.result.predict_set(X), repeats=repeats_for(y))
    theirs = measure(lambda: peer.result.predict_set(X)[1][..., 0], "MAPIE", repeats_for(y))
    agree(ours.result.mean(), theirs.result.mean(), rtol=0.15)  # their splits differ
    yield Row(ours, theirs, 2, case=f"predict_set, {len(y):,} rows")
