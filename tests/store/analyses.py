"""A small call of each analysis, given a regressor and the shared options."""

import time

import dask.dataframe as dd
from sklearn.base import clone
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, SGDRegressor

import daskconform as dc
from tests.store.watched import table


def _read(part):
    time.sleep(0.02)
    return part


def lazy(frame):
    """In six partitions, each of which takes a moment to read."""
    return dd.from_map(_read, [frame.iloc[i * 40 : i * 40 + 40] for i in range(6)], meta=frame.iloc[:0])


def with_penalties(model):
    """Named, since a grid's labels would show the folder of the test."""
    return {str(penalty): clone(model).set_params(penalty=penalty) for penalty in (1, 10, 100, 1000)}


ROWS, NEW = table(), table()[[*"abc"]] + 0.1
ANALYSES = {
    "split_conformal": lambda model, **o: dc.split_conformal(model, lazy(ROWS), "y", lazy(NEW), **o),
    "normalized": lambda model, **o: dc.split_conformal(model, ROWS, "y", NEW, score=dc.Normalized(model), **o),
    "streamed": lambda _, **o: dc.split_conformal(dc.Streamed(SGDRegressor()), lazy(ROWS), "y", NEW, **o),
    "in_sample_conformal": lambda model, **o: dc.in_sample_conformal(model, lazy(ROWS), "y", **o),
    "cv_plus": lambda model, **o: dc.cv_plus(model, lazy(ROWS), "y", NEW, cv=5, **o),
    "conformal_sets": lambda _, **o: dc.conformal_sets(LogisticRegression(), lazy(NEW), ROWS.y > 0, lazy(NEW), **o),
    "full_conformal": lambda model, **o: dc.full_conformal(model, ROWS[:30], "y", NEW[:1], **o),
    "full_conformal, ridge": lambda _, **o: dc.full_conformal(Ridge(), lazy(ROWS), "y", NEW[:5], **o),
    "conformal_distribution": lambda model, **o: dc.conformal_distribution(model, lazy(ROWS), "y", NEW, **o),
    "conformal_outliers": lambda _, **o: dc.conformal_outliers(IsolationForest(n_estimators=5), lazy(NEW), NEW, **o),
    "rolling_conformal": lambda model, **o: dc.rolling_conformal(model, lazy(ROWS), "y", **o),
    "loco": lambda model, **o: dc.loco(model, ROWS, "y", **o),
    "loco, lasso": lambda _, **o: dc.loco(Lasso(0.05), lazy(ROWS), "y", test="sign", **o),
    "local_loco": lambda model, **o: dc.local_loco(model, lazy(ROWS), "y", NEW, **o),
    "variance_importance": lambda model, **o: dc.variance_importance(model, ROWS, "y", cv=3, **o),
    "cvc": lambda model, **o: dc.cvc(with_penalties(model), lazy(ROWS), "y", **o),
    "cvc, groups": lambda model, **o: dc.cvc(with_penalties(model), lazy(ROWS), "y", groups=ROWS.index % 40, **o),
    "cvc_from_losses": lambda _, **o: dc.cvc_from_losses(lazy(ROWS**2), **o),
}
