"""How well intervals, sets or distributions did, once the true values are known."""

import uuid
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.task_spec import Task

from daskconform._compat.collections import meta_of
from daskconform.conformal.periods import as_period, period_starts
from daskconform.data.columns import level_codes, unique_levels
from daskconform.data.pairing import check_order, check_repeatable
from daskconform.data.partitions import Partitions
from daskconform.data.reading import column_names, with_pandas_names
from daskconform.data.schema import list_names
from daskconform.data.target import as_targets, as_vector
from daskconform.data.types import VectorLike
from daskconform.errors import InputError
from daskconform.runtime.rows import plain_labels

_NAMES = {
    "coverage": "share of rows covered",
    "target_coverage": "share of rows covered for this target",
    "width": "mean width of the intervals",
    "interval_score": "mean interval score (lower is better)",
    "pinball_loss": "mean pinball loss of the quantile (lower is better)",
    "mean_absolute_error": "mean absolute error of the prediction",
    "set_size": "mean number of labels in a set",
    "accuracy": "share of rows whose predicted label is right",
    "power": "share of outliers flagged",
    "false_discovery_proportion": "share of flagged rows that are usual",
    "rows": "number of rows",
}


def evaluate(
    result: xr.Dataset,
    y_true: VectorLike,
    by: VectorLike | str | None = None,
    *,
    time: VectorLike | None = None,
    sample_weight: VectorLike | None = None,
) -> xr.Dataset:
    """Coverage and size of a result's intervals, sets or quantiles, given the true y of its rows.

    The interval score is the width plus 2/alpha times the distance by which y is missed. Rows that have no band yet,
    as at the start of a rolling one, are passed over.

    Parameters
    ----------
    result : xarray.Dataset
        From a conformal method. Lazy results are reduced without being gathered.
    y_true : vector
        For several targets, a table. Its columns are matched by name if it has names, and else by position.
    by : vector or str, optional
        A group for each row, which adds a dimension ``group``. Or the name of a coordinate along the result's rows.
        Or a period: "hour", "day", "week", "month", "quarter", "year", or a pandas frequency such as "6h".
    time : vector, optional
        The times for a period. By default they are those that label the result's rows.
    sample_weight : vector, optional
        Weighs every mean.

    Returns
    -------
    xarray.Dataset
        ``coverage`` and ``rows``; for intervals ``width``, ``interval_score`` and ``mean_absolute_error``; for sets
        ``set_size`` and ``accuracy``. The result's ``model`` and ``alpha`` dimensions are kept. For a distribution,
        ``coverage`` is the share of y up to each ``level``'s quantile, beside its ``pinball_loss``. For outliers,
        where ``y_true`` says which rows are, ``coverage`` is the share of usual rows not flagged, beside ``power`` and
        ``false_discovery_proportion``. For several targets, ``coverage`` is of all at once; ``target_coverage``,
        ``width`` and ``mean_absolute_error`` are along ``target``.

    Examples
    --------
    >>> import daskconform as dc
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, scaled=False)
    >>> band = dc.split_conformal(Ridge(), X[:300], y[:300], X[300:], random_state=0)
    >>> dc.evaluate(band, y[300:], by=X[300:, 1]).rows.values
    array([74, 68])
    """
    if not isinstance(result, xr.Dataset) or not {"prediction", "is_outlier"} & set(result) or "row" not in result.dims:
        raise InputError(
            "result must be the intervals, sets, distribution or flags of a conformal method, along 'row'."
        )
    if result.sizes["row"] == 0:
        raise InputError("result has no rows to evaluate.")
    sets = "in_set" in result
    y = _targets(y_true, result) if "target" in result.dims else _per_row("y_true", y_true, result, sets)
    rows = result.drop_vars([name for name, values in result.coords.items() if "row" in values.dims])
    kinds = {"in_set": _of_sets, "quantiles": _of_quantiles, "is_outlier": _of_flags}
    otherwise = _of_targets if "target" in result.dims else _of_intervals
    measures = next((kinds[name] for name in kinds if name in result), otherwise)(rows, y)
    counted, groups = _has_band(rows), _groups(result, by, time)
    weights = None if sample_weight is None else _per_row("sample_weight", sample_weight, result, False)
    terms = _weighted(measures, counted, weights)
    missing = ~(abs(y) < np.inf) if y.dtype.kind == "f" else y.isnull()
    checked = (
        _first(missing.any(y.dims[1:]) & counted),
        len(y) if weights is None else _first(~((weights < np.inf) & (weights >= 0))),
        _known_labels(rows, y) if sets else len(y),
    )
    if groups is None:
        sums, (gap, bad_weight, known) = dask.compute(terms.sum("row", skipna=False), checked)
    else:
        sums, (gap, bad_weight, known) = _by_group(terms, groups, getattr(by, "dtype", None), checked)
        sums = sums.isel(group=sums["rows"].values > 0)
    if bad_weight < len(y):
        raise InputError(f"sample_weight must be finite and not negative, which it is not at row {int(bad_weight):,}.")
    total = sums["rows" if weights is None else "weight"]
    if not total.sum():
        raise InputError("No row has both a band and a weight above 0, so there is nothing to evaluate.")
    found = (sums[list(measures)] / total.where(total > 0)).assign(rows=sums["rows"].astype(np.int64))
    if gap < result.sizes["row"]:
        raise InputError(f"y_true has a missing or infinite value, the first at row {int(gap):,}.")
    if known == 0:
        raise InputError(f"y_true holds none of the result's labels, which are {list_names(result['label'].values)}.")
    found = _error_rates(found) if "is_outlier" in result else found
    for name, values in found.data_vars.items():
        values.attrs = {"long_name": _NAMES[str(name)]}
    if "quantiles" in result:
        found["coverage"].attrs["long_name"] = "share of rows whose y is at most the quantile"
    found.attrs = {key: value for key, value in result.attrs.items() if key not in ("lazy_rows", "complete")}
    return found.assign_attrs(method="evaluate", evaluated=result.attrs.get("method", "unknown"))


def _of_flags(result: xr.Dataset, y: xr.DataArray) -> xr.Dataset:
    if ((y != 0) & (y != 1)).any():
        raise InputError("y_true must be True or 1 for an outlier, and False or 0 for a usual row.")
    return xr.Dataset({"flagged": result["is_outlier"], "outlier": y == 1, "found": result["is_outlier"] & (y == 1)})


def _error_rates(shares: xr.Dataset) -> xr.Dataset:
    """From the shares of rows that are flagged, that are outliers, and that are both."""
    false_alarms = shares["flagged"] - shares["found"]
    rates = {
        "coverage": 1 - false_alarms / (1 - shares["outlier"]).where(shares["outlier"] < 1),
        "power": shares["found"] / shares["outlier"].where(shares["outlier"] > 0),
        "false_discovery_proportion": false_alarms / shares["flagged"].where(shares["flagged"] > 0, 1),
    }
    return xr.Dataset(rates).assign(rows=shares["rows"])


def _first_output(result: xr.Dataset) -> xr.DataArray:
    return result["prediction" if "prediction" in result else "is_outlier"]


def _has_band(result: xr.Dataset) -> xr.DataArray:
    """For each row, whether none of its ends is NaN."""
    if "lower" not in result:
        return xr.ones_like(_first_output(result), dtype=bool)
    return result["lower"].notnull().all([own for own in result["lower"].dims if own != "row"])


def _weighted(measures: xr.Dataset, counted: xr.DataArray, weights: xr.DataArray | None) -> xr.Dataset:
    """Each row's terms in the sums of the measures, of the rows and, if there are weights, of those."""
    if weights is None:
        return (measures if counted.chunks is None and counted.all() else measures.where(counted, 0)).assign(
            rows=counted
        )
    weights = weights.where(counted, 0)
    return (measures.where(weights > 0, 0) * weights).assign(rows=counted, weight=weights)


def _groups(result: xr.Dataset, by: VectorLike | str | None, time: VectorLike | None) -> xr.DataArray | None:
    """Each row's group, by whichever form of ``by``."""
    labels = {name: values for name, values in result.coords.items() if values.dims == ("row",)}
    if isinstance(by, str) and by in labels:
        by = labels[by].data
    period = as_period(by) if isinstance(by, str) else None
    if period is None:
        if time is not None:
            raise InputError('time is for a by that names a period, such as by="month".')
        return None if by is None else _per_row("by", by, result, True)
    zone = None
    if time is None:
        coordinate = labels[_time_label(labels, str(by))]
        time, zone = coordinate.data, coordinate.attrs.get("time_zone")
    times, options = _per_row("time", time, result, True), {"period": period, "zone": zone}
    return xr.apply_ufunc(period_starts, times, kwargs=options, dask="parallelized", output_dtypes=["M8[us]"])


def _time_label(labels: dict[Hashable, xr.DataArray], by: str) -> Hashable:
    """The coordinate that has the rows' times."""
    times = [name for name, values in labels.items() if values.dtype.kind == "M"]
    if "time" not in times and len(times) != 1:
        raise InputError(
            f"by={by!r} is a period, but the result's rows have {len(times) or 'no'} labels that are times. "
            "Pass time=, with a time for each row."
        )
    return "time" if "time" in times else times[0]


def _per_row(name: str, values: Any, result: xr.Dataset, labels: bool) -> xr.DataArray:
    values = _unlabelled(name, values, result)
    shape = np.shape(meta_of(values) if hasattr(values, "to_dask_array") else values)
    if not shape:
        raise InputError(f"{name} must hold a value for each row, not {values!r}. Pass the column itself.")
    if shape[1:] not in ((), (1,)):
        raise InputError(f"{name} must be one column, but it has {shape[1]:,}.")
    try:
        values = _converted(values, partial(as_vector, classes=labels), labels)
    except InputError:
        reason = ", since the result is of a regressor" if name == "y_true" else ""
        raise InputError(f"{name} must hold numbers{reason}.") from None
    return _along_rows(name, values, result)


def _targets(y: Any, result: xr.Dataset) -> xr.DataArray:
    y = _unlabelled("y_true", in_order_of_targets(y, result, "y_true"), result)
    names = tuple(column_names(y))
    return _along_rows("y_true", _converted(y, partial(as_targets, names=names), shape=(len(names),)), result)


def in_order_of_targets(y: Any, result: xr.Dataset, argument: str) -> Any:
    """A table of true values, with a column for each of the result's targets: by name, if both sides have names."""
    given, targets = {str(name): name for name in column_names(y)}, result.get_index("target")
    named = hasattr(y, "columns") or (isinstance(y, xr.DataArray) and y.ndim == 2 and y.dims[1] in y.indexes)
    absent = [name for name in targets if str(name) not in given]
    if named and not absent:
        wanted, frame = [given[str(name)] for name in targets], with_pandas_names(y)
        if isinstance(y, xr.DataArray):
            return y.sel({y.dims[1]: wanted})
        return y[wanted] if frame is y else frame[wanted].to_numpy()
    positions = list(range(len(targets)))
    if named and positions not in (list(targets), list(given.values())):
        raise InputError(f"{argument} lacks the target {list_names(absent)}.")
    if len(column_names(y)) != len(targets):
        raise InputError(f"{argument} must have a column for each of the {len(targets):,} targets.")
    return y


def _unlabelled(name: str, values: Any, result: xr.Dataset) -> Any:
    """The values without xarray's labels, unless their rows could be in another order than the result's."""
    check_order(name, values, result.indexes.get("row"), "the result")
    check_repeatable(name, values)
    return values.data if isinstance(values, xr.DataArray) else values


def _along_rows(name: str, values: Any, result: xr.Dataset) -> xr.DataArray:
    if len(values) != result.sizes["row"]:
        raise InputError(f"{name} has {len(values):,} values, but the result has {result.sizes['row']:,} rows.")
    values, row_chunks = (
        xr.DataArray(values, dims=("row", "target")[: values.ndim]),
        _first_output(result).chunksizes.get("row"),
    )
    return values.chunk(row=row_chunks) if row_chunks else values


def _converted(
    values: Any, convert: Callable[[Any], np.ndarray], labels: bool = False, shape: tuple[int, ...] = ()
) -> np.ndarray | da.Array:
    """``convert`` of the values, or lazily of each partition. ``shape`` is that of one row.

    Dask's own conversion of a frame can count partitions that its optimiser then fuses.
    """
    if not dask.is_dask_collection(values):
        return convert(values)
    parts, name = Partitions.of(values), f"evaluate-{uuid.uuid4().hex}"
    keys = [(name, i, *[0] * len(shape)) for i in range(len(parts.nodes))]
    tasks = {key: Task(key, convert, node) for key, node in zip(keys, parts.nodes, strict=True)}
    lengths = parts.source.chunks[0] if isinstance(values, da.Array) else (np.nan,) * len(tasks)
    meta = np.empty((0, *shape), np.asarray(meta_of(values)).dtype if labels else float)
    vector = da.Array(parts.graph | tasks, name, (lengths, *((size,) for size in shape)), meta=meta)
    return vector.compute_chunk_sizes() if np.isnan(vector.shape[0]) else vector


def _first(mask: xr.DataArray) -> Any:
    """The first position that is marked, or the length if there is none."""
    return np.where(mask.data.any(), mask.data.argmax(), len(mask))


def _of_quantiles(result: xr.Dataset, y: xr.DataArray) -> xr.Dataset:
    excess, level = y - result.quantiles, result["level"]
    loss, error = np.maximum(excess * level, excess * (level - 1)), abs(result.prediction - y)
    return xr.Dataset({"coverage": excess <= 0, "pinball_loss": loss, "mean_absolute_error": error})


def _of_intervals(result: xr.Dataset, y: xr.DataArray) -> xr.Dataset:
    alpha = result["alpha"] if "alpha" in result.coords else result.attrs["alpha"]
    width, miss = result.upper - result.lower, np.maximum(np.maximum(result.lower - y, y - result.upper), 0)
    error = abs(result.prediction - y)
    return xr.Dataset(
        {
            "coverage": miss == 0,
            "width": width,
            "interval_score": width + 2 * miss / alpha,
            "mean_absolute_error": error,
        }
    )


def _of_targets(result: xr.Dataset, y: xr.DataArray) -> xr.Dataset:
    """Without an interval score, since no one target's interval aims at 1 - alpha."""
    covered, error = (result.lower <= y) & (y <= result.upper), abs(result.prediction - y)
    each = {"target_coverage": covered, "width": result.upper - result.lower, "mean_absolute_error": error}
    return xr.Dataset({"coverage": covered.all("target"), **each})


def _of_sets(result: xr.Dataset, y: xr.DataArray) -> xr.Dataset:
    true, predicted = _label_positions(result, y), _label_positions(result, result.prediction)
    covered = (result.in_set & (xr.DataArray(np.arange(result.sizes["label"]), dims="label") == true)).any("label")
    right = (true == predicted) & (true >= 0)
    return xr.Dataset({"coverage": covered, "set_size": result.in_set.sum("label"), "accuracy": right})


def _known_labels(result: xr.Dataset, y: xr.DataArray) -> Any:
    return (_label_positions(result, y) >= 0).data.sum()


def _label_positions(result: xr.Dataset, values: xr.DataArray) -> xr.DataArray:
    """-1 for a value that is none of the result's labels."""
    labels = pd.Index(result["label"].values, dtype=object)
    return xr.apply_ufunc(_codes, values, kwargs={"levels": labels}, dask="parallelized", output_dtypes=[np.intp])


def _codes(values: np.ndarray, levels: pd.Index) -> np.ndarray:
    return level_codes(levels, values.astype(object) if values.dtype.kind == "T" else values)


def _by_group(measures: xr.Dataset, groups: xr.DataArray, dtype: object, counts: Any) -> tuple[xr.Dataset, Any]:
    """The sum of each measure within each group, and ``counts``, computed in the same pass.

    The groups are sorted: in the order of their categories, if the ``dtype`` that they were given in has one.

    xarray's ``groupby`` loops over the groups, and needs them in memory. It is 8 times slower with 10 groups, and 50
    times with thousands.
    """
    names = list(measures.data_vars)
    arrays = [groups.data, *(measures[name].transpose("row", ...).data for name in names)]
    if dask.is_dask_collection(measures) or groups.chunks:
        chunks = next(array.chunks[0] for array in arrays if isinstance(array, da.Array))
        blocks = [da.asarray(array).rechunk((chunks, *array.shape[1:])).to_delayed().ravel() for array in arrays]
        parts, counts = dask.compute([dask.delayed(_group_sums)(*own) for own in zip(*blocks, strict=True)], counts)
    else:
        parts = [_group_sums(*arrays)]
    levels = unique_levels([pd.Series(own, dtype=object) for own, _ in parts])
    typed = pd.Index(list(levels), tupleize_cols=False)  # so that numbers and bins sort as such, not as text
    levels = levels[np.argsort(plain_labels(typed), kind="stable") if typed.dtype == object else typed.argsort()]
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        ranks = level_codes(unique_levels([dtype.categories]), levels)
        levels = levels[np.argsort(np.where(ranks < 0, len(dtype.categories), ranks), kind="stable")]
    sums = [np.zeros((len(levels), *shape)) for shape in (array.shape[1:] for array in arrays[1:])]
    for own, own_sums in parts:
        for total, more in zip(sums, own_sums, strict=True):
            total[levels.get_indexer(own)] += more
    found = xr.Dataset(coords=measures.coords)
    for name, total in zip(names, sums, strict=True):
        found[name] = (("group", *measures[name].transpose("row", ...).dims[1:]), total)
    shown = plain_labels(levels.infer_objects())
    shown = shown.astype(object) if shown.dtype.kind == "T" else shown
    return found.assign_coords(group=("group", shown, {"long_name": "group"})), counts


def _group_sums(groups: np.ndarray, *arrays: np.ndarray) -> tuple[pd.Index, list[np.ndarray]]:
    levels = unique_levels([groups])
    codes = level_codes(levels, groups)
    sums = [np.zeros((len(levels), *array.shape[1:])) for array in arrays]
    for total, array in zip(sums, arrays, strict=True):
        np.add.at(total, codes, array.astype(np.float64))
    return levels, sums
