"""Conformal p-values for how unusual new rows are."""

import math
from collections.abc import Iterator
from typing import Any, Literal, Unpack

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
from dask.core import flatten
from dask.task_spec import TaskRef
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from daskconform._compat.collections import meta_of
from daskconform.analysis import checks
from daskconform.analysis.call import Call, Options, Result, analysis
from daskconform.analysis.labelling import along_rows
from daskconform.analysis.splitting import check_split
from daskconform.conformal.calibration import warn_if_infinite
from daskconform.conformal.sorted_parts import SortedParts
from daskconform.data.block import Block
from daskconform.data.types import SplitLike, TableLike
from daskconform.errors import InputError
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.fit import plan_fits
from daskconform.fitting.introspection import final_step
from daskconform.fitting.predictions import PredictionReader
from daskconform.fitting.responses import Response
from daskconform.runtime.costs import Cost
from daskconform.runtime.order_statistics import Series
from daskconform.runtime.rows import Outputs, rows_cost
from daskconform.runtime.run import Run, Step
from daskconform.stats.ranks import as_fraction
from daskconform.stats.rounding import tolerance
from daskconform.stats.score_bins import ScoreRanges
from daskconform.stats.sorted_scores import SortedScores

_OUTPUTS: Outputs = {"rank": ((), np.int64)}


@analysis
def conformal_outliers(
    detector: BaseEstimator,
    X: TableLike,
    X_new: TableLike,
    *,
    alpha: float = 0.1,
    split: SplitLike = 0.5,
    correction: Literal["fdr", "bonferroni"] | None = "fdr",
    **options: Unpack[Options],
) -> Result:
    """Which new rows are unlike those of ``X``, with a bound on false alarms.

    The detector is fitted on some rows of ``X`` and scores the n others. A new row's p-value is (1 + the number of
    those that are at least as unusual) / (n + 1). It is valid for a row that is exchangeable with those of ``X``.

    Parameters
    ----------
    detector : estimator with score_samples or decision_function
        Larger values must mean more usual rows, as in scikit-learn. It is cloned. A ``FrozenEstimator`` is used as it
        is, and calibrated on all rows.
    X, X_new
        The usual rows, and those to test.
    alpha : float, default 0.1
        The error rate.
    split : float, positions, mask or splitter, default 0.5
        The training share, or the training rows.
    correction : "fdr", "bonferroni" or None
        With "fdr" (Benjamini and Hochberg), the expected share of usual rows among those flagged is at most alpha.
        With "bonferroni", so is the chance of flagging any. With None, each usual row is flagged with probability at
        most alpha, so the rows that are not flagged lie in a tolerance region.

    Returns
    -------
    xarray.Dataset
        ``p_value`` and ``is_outlier`` along ``row``.

    Examples
    --------
    >>> import daskconform as dc
    >>> import numpy as np
    >>> from sklearn.covariance import EllipticEnvelope
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> dc.conformal_outliers(EllipticEnvelope(), X, [[0, 1], [6, 6]], random_state=0).is_outlier.values
    array([False,  True])
    """
    call = Call("conformal_outliers", locals())
    alpha = checks.error_rate(alpha)
    checks.one_of("correction", correction, ("fdr", "bonferroni", None))
    check_split(split)
    response = Unusualness(detector)
    table, new = call.table(X, _zeros_beside(X)), call.new_rows(X_new)
    parts = call.split(split, prefitted=isinstance(detector, FrozenEstimator))
    spec = call.spec(Candidates.of(detector, role="the detector"), parts, response=response)
    fits, count = plan_fits(spec, table, call.resources, new), parts.n_test

    def sort(run: Run) -> SortedParts:
        warn_if_infinite(count, np.array(alpha), "No row can be flagged")
        if correction == "bonferroni" and 1 <= as_fraction(alpha) * (count + 1) < new.rows:
            checks.warn(
                f"No row can be flagged: with correction='bonferroni' and alpha={alpha:g}, {new.rows:,} new rows need "
                f"at least {math.ceil(new.rows / as_fraction(alpha)) - 1:,} calibration rows, and there are {count:,}."
            )
        return SortedParts.of(run, Series(table, _held_out_scores, [fits.results(run).held_out.reader()], count))

    def flag(run: Run) -> xr.Dataset:
        fitted = fits.results(run)
        arrays = run.result(sorting).map_rows(run, new, _ranks, _needs, [fitted.new.reader(), count], _OUTPUTS)
        last = _last_flagged_rank(run, arrays["rank"], count, alpha, correction)
        arrays |= {"p_value": arrays["rank"] / (count + 1), "is_outlier": arrays["rank"] <= last}
        described = {
            "p_value": ((), "conformal p-value that the row is usual"),
            "is_outlier": ((), "whether it is flagged"),
        }
        return along_rows(new, arrays, described).assign_attrs(engine=fitted.engine, p_cutoff=last / (count + 1))

    sorting = Step("calibrating", sort, Cost.of_passes(table))
    return call.finish(
        fits.engine,
        [*fits.steps, sorting, Step("flagging", flag, rows_cost(new, _OUTPUTS))],
        estimator=detector,
        alpha=alpha,
        correction=correction or "none",
        n_training_rows=int(spec.split.train_sizes[0]),
        n_calibration_rows=count,
    )


class Unusualness(Response):
    """A detector's score of each row, with its sign such that larger values are more unusual."""

    def __init__(self, detector: BaseEstimator) -> None:
        methods = [name for name in ("score_samples", "decision_function") if hasattr(detector, name)]
        if isinstance(detector, type) or not hasattr(detector, "fit") or not methods:
            raise InputError(
                "detector must be an estimator instance with fit, and score_samples or decision_function. "
                "LocalOutlierFactor has those only with novelty=True."
            )
        last = final_step(detector.estimator if isinstance(detector, FrozenEstimator) else detector)
        # PyOD's scores run the other way from scikit-learn's.
        self._method, self._sign = methods[0], 1 if type(last).__module__.startswith("pyod.") else -1

    def read(self, model: Any, X: Any, y: Any) -> np.ndarray:
        scores = self._sign * np.asarray(getattr(model, self._method)(X), dtype=np.float64)
        return scores.reshape(X.shape[0]).clip(-1e300, 1e300)  # a density of 0 has the logarithm -inf


def _zeros_beside(X: Any) -> Any:
    """A y for fits that ignore it."""
    X = X.data if isinstance(X, xr.DataArray) else X
    if isinstance(X, dd.DataFrame | dd.Series):
        return X.map_partitions(_zero_series, meta=_zero_series(meta_of(X)))
    if isinstance(X, da.Array):
        rows = X.chunks[0]
        return da.zeros(sum(rows), chunks=(rows,)) if not np.isnan(sum(rows)) else da.zeros_like(X[:, 0], dtype=float)
    return np.zeros(X.shape[0] if hasattr(X, "shape") else len(X) if hasattr(X, "__len__") else 0)


def _zero_series(partition: pd.DataFrame | pd.Series) -> pd.Series:
    return pd.Series(0.0, index=partition.index)


def _held_out_scores(block: Block, reader: PredictionReader) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return ((batch.values, np.zeros(len(batch.rows), dtype=np.int8)) for batch in reader.held_out(block))


def _least_tied(block: Block, reader: PredictionReader) -> np.ndarray:
    """For each row, the least score that equals its own up to rounding."""
    scores = np.concatenate([values[0, 0] for _, values in reader.every(block)])
    return scores - tolerance() * np.abs(scores)


def _needs(block: Block, edges: SortedScores, reader: PredictionReader, count: int) -> Iterator[ScoreRanges]:
    scores = _least_tied(block, reader)
    yield ScoreRanges(0, scores, scores)


def _ranks(block: Block, scores: SortedScores, reader: PredictionReader, count: int) -> dict[str, np.ndarray]:
    """1 + the number of calibration rows that are at least as unusual as each row."""
    return {"rank": count + 1 - np.rint(scores.count_below(0, _least_tied(block, reader))).astype(np.int64)}


def _last_flagged_rank(run: Run, ranks: np.ndarray | da.Array, count: int, alpha: float, correction: str | None) -> int:
    """The greatest rank that is flagged, or 0. Benjamini and Hochberg's rule needs only how often each rank occurs."""
    level = as_fraction(alpha) * (count + 1)
    if correction != "fdr" or len(ranks) == 0:
        return int(level / (max(len(ranks), 1) if correction else 1))
    if isinstance(ranks, da.Array):
        stage = run.stage()
        stage.include(ranks.__dask_graph__())
        tallies = [stage.add(_tally, TaskRef(key), int(level)) for key in flatten(ranks.__dask_keys__())]
        (tally,) = stage.gather([stage.reduce(_add_tallies, tallies)])
    else:
        tally = _tally(ranks, int(level))
    found, counts = tally
    passing = found[found * float(len(ranks)) <= float(level) * (1 + 1e-15) * counts.cumsum()]
    if not len(passing) and len(found) and found[0] == 1:
        checks.warn(
            f"No row is flagged, though {counts[0]:,} of the {len(ranks):,} new rows are more unusual than all "
            f"{count:,} calibration rows (by chance, about {len(ranks) / (count + 1):,.1f} would be). With so few "
            f"calibration rows, correction='fdr' flags either none or at least {math.ceil(len(ranks) / level):,}. "
            "To find fewer outliers than that, calibrate on more rows."
        )
    return int(passing[-1]) if len(passing) else 0


def _tally(ranks: np.ndarray, most: int) -> np.ndarray:
    """The distinct ranks up to ``most`` in order, and below them how often each occurs."""
    return np.array(np.unique(ranks[ranks <= most], return_counts=True))


def _add_tallies(*tallies: np.ndarray) -> np.ndarray:
    ranks, counts = np.hstack(tallies)
    found, which = np.unique(ranks, return_inverse=True)
    return np.array([found, np.bincount(which, counts, len(found))], dtype=np.int64)
