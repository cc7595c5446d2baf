"""Fitting single transformers on every fold from statistics.

Each is fitted by its own ``fit`` on a few rows, which checks its parameters and records its inputs, and is then given
the attributes that all the training rows would have given it.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import norm
from sklearn import preprocessing
from sklearn.impute import SimpleImputer
from sklearn.utils import check_array

from daskconform._compat.encoders import set_category_counts
from daskconform.data.block import Features, column_values
from daskconform.fitting.models.lineage import lineage_of
from daskconform.fitting.preprocessing.columns import Column, Computed, Indicator, Number, Output, Text, columns_behind
from daskconform.fitting.preprocessing.front import Uncovered
from daskconform.fitting.preprocessing.levels import Gap, factorize, level_of
from daskconform.fitting.preprocessing.statistics import FoldStatistics, PresentValues
from daskconform.stats.grouping import grouped

_EPSILON = float(np.finfo(np.float64).eps)


@dataclass
class StepInput:
    """What a step is given in one fold: a few rows as they really are, and a description of each column."""

    sample: Features
    columns: list[Column]


StepFitter: TypeAlias = Callable[[Sequence[Any], Sequence[StepInput], FoldStatistics], list[list[Column]]]
"""Fits each fold's copy of a step in place, and returns each fold's output columns."""


def as_numbers(columns: Sequence[Column], statistics: FoldStatistics) -> list[Number]:
    """A column of objects is read as numbers, as scikit-learn does; that fails if it holds text."""
    for column in columns:
        if isinstance(column, Text) and (column.values is not None or statistics.schema.kinds[column.column] in "mM"):
            raise Uncovered(f"column {statistics.schema.names[column.column]!r} does not hold numbers")
    return [Number(column.column) if isinstance(column, Text) else column for column in columns]


def _like(sample: Features, columns: Sequence[np.ndarray] | np.ndarray) -> Features:
    """These columns in the sample's kind of container, with its names."""
    if not isinstance(sample, pd.DataFrame):
        return np.column_stack(list(columns))
    frame = pd.DataFrame({position: pd.Series(own, dtype=own.dtype) for position, own in enumerate(columns)})
    return frame.set_axis(sample.columns, axis=1)


# Scalers


def _fit_scalers(steps: Sequence[Any], inputs: Sequence[StepInput], statistics: FoldStatistics) -> list[list[Column]]:
    for step, own in zip(steps, inputs, strict=True):
        step.fit(own.sample if sparse.issparse(own.sample) else _like(own.sample, np.zeros((len(own.columns), 2))))
    by_fold = [as_numbers(own.columns, statistics) for own in inputs]
    if type(steps[0]) is preprocessing.RobustScaler:
        quantiles = statistics.quantiles(by_fold, [0.5, *np.divide(steps[0].quantile_range, 100)])
        maps = list(map(_set_robust, steps, quantiles))
    else:
        setter = _set_standard if type(steps[0]) is preprocessing.StandardScaler else _set_extremes
        maps = list(map(setter, steps, statistics.summaries(by_fold), statistics.sizes.tolist()))
    found: list[list[Column]] = []
    for step, numbers, (scale, shift) in zip(steps, by_fold, maps, strict=True):
        scale, shift = (np.broadcast_to(own, len(numbers)).tolist() for own in (scale, shift))
        found.append(list(map(Number.scaled, numbers, scale, shift)))
        if getattr(step, "clip", False):
            ends = getattr(step, "feature_range", (-1, 1))
            clip = preprocessing.FunctionTransformer(np.clip, kw_args={"a_min": ends[0], "a_max": ends[1]})
            scaled = as_numbers(found[-1], statistics)
            found[-1] = _outputs(Computed(clip, scaled, len(scaled), True), [[own] for own in range(len(scaled))])
    return found


def _nonzero(scale: np.ndarray) -> np.ndarray:
    return np.where(scale < 10 * _EPSILON, 1.0, scale)


def _or_nan(summary: PresentValues, *fields: np.ndarray) -> np.ndarray:
    return np.where(summary.present > 0, fields, np.nan)


def _set_standard(step: Any, summary: PresentValues, rows: int) -> tuple[np.ndarray | float, np.ndarray | float]:
    """Like the two below, it returns the scale and the shift that the step then applies."""
    n, (mean, variance) = summary.present.astype(np.int64), _or_nan(summary, summary.mean, summary.variance)
    step.n_samples_seen_ = n[0] if n.min() == n.max() else n
    if step.with_mean or step.with_std:
        step.mean_ = mean
    if step.with_std:
        constant = variance <= n * _EPSILON * variance + (n * _EPSILON * mean) ** 2
        step.var_, step.scale_ = variance, np.where(constant, 1.0, np.sqrt(variance))
    scale = 1 / step.scale_ if step.with_std else 1.0
    return scale, -mean * scale if step.with_mean else 0.0


def _set_extremes(step: Any, summary: PresentValues, rows: int) -> tuple[np.ndarray | float, np.ndarray | float]:
    low, high = _or_nan(summary, summary.low, summary.high)
    step.n_samples_seen_ = rows
    if type(step) is preprocessing.MaxAbsScaler:
        step.max_abs_ = np.maximum(np.abs(low), np.abs(high))
        step.scale_ = _nonzero(step.max_abs_)
        return 1 / step.scale_, 0.0
    step.data_min_, step.data_max_, step.data_range_ = low, high, high - low
    step.scale_ = (step.feature_range[1] - step.feature_range[0]) / _nonzero(high - low)
    step.min_ = step.feature_range[0] - low * step.scale_
    return step.scale_, step.min_


def _set_robust(step: Any, quantiles: np.ndarray) -> tuple[np.ndarray | float, np.ndarray | float]:
    median, low, high = quantiles
    if step.with_centering:
        step.center_ = median
    if step.with_scaling:
        normal_range = np.diff(norm.ppf(np.divide(step.quantile_range, 100)))[0] if step.unit_variance else 1.0
        step.scale_ = _nonzero(high - low) / normal_range
    scale = 1 / step.scale_ if step.with_scaling else 1.0
    return scale, -median * scale if step.with_centering else 0.0


# Steps that go by level


def _by_level(column: Column, fold: int, statistics: FoldStatistics) -> tuple[int, np.ndarray, np.ndarray]:
    """The table's column that this one is a function of; and for each of its levels, this one's value and count."""
    if isinstance(column, Text):
        counts = statistics.counts(fold, column.column)
        return (
            column.column,
            statistics.levels[column.column].values if column.values is None else column.values,
            counts,
        )
    source = column.source
    if isinstance(source, Output) or (column.scale, column.shift) not in [(1, 0), (0, 0)]:
        raise Uncovered("it counts the distinct values of a column that an earlier step has computed")
    (position,) = columns_behind(source)
    counts, levels = statistics.counts(fold, position), statistics.levels[position]
    if column == Number(position):
        return position, levels.values, counts
    values = np.isin(range(len(levels)), source.codes) if isinstance(source, Indicator) else levels.values
    return position, column.of(values.astype(np.float64)).astype(object), counts


def _count_first(inputs: Sequence[StepInput], statistics: FoldStatistics) -> None:
    """One pass for all these columns' levels, rather than one for each."""
    sources = [own.column if isinstance(own, Text) else own.source for fold in inputs for own in fold.columns]
    statistics.summarise([], [source for source in sources if isinstance(source, int)])


def _fit_imputers(steps: Sequence[Any], inputs: Sequence[StepInput], statistics: FoldStatistics) -> list[list[Column]]:
    strategy, marker = steps[0].strategy, level_of(steps[0].missing_values)
    for step, own in zip(steps, inputs, strict=True):
        keeps, step.keep_empty_features = step.keep_empty_features, True  # the few rows may all be missing
        step.fit(own.sample).keep_empty_features = keeps
    by_fold: list[Sequence[Column]] = [own.columns for own in inputs]
    if strategy in ("mean", "median"):
        by_fold = [as_numbers(own, statistics) for own in by_fold]
    numbers = [[column for column in own if isinstance(column, Number)] for own in by_fold]
    if any(numbers) and marker not in (Gap.NAN, Gap.NA):
        raise Uncovered(f"missing_values={steps[0].missing_values!r} marks the gaps in numbers")
    if strategy == "most_frequent":
        _count_first(inputs, statistics)
    summaries = statistics.summaries(numbers)
    medians = statistics.quantiles(numbers, [0.5]) if strategy == "median" else []
    found = []
    for fold, (step, columns, summary) in enumerate(zip(steps, by_fold, summaries, strict=True)):
        if strategy in ("mean", "median"):
            step.statistics_ = np.array(medians[fold][0] if medians else summary.mean)
        found.append(_set_imputer(step, columns, summary.present.tolist(), fold, statistics))
    return found


def _set_imputer(
    step: SimpleImputer, columns: Sequence[Column], present: list[float], fold: int, statistics: FoldStatistics
) -> list[Column]:
    """``present`` counts the values of each of the columns that is a `Number`."""
    filled: list[Column] = []
    indicators: dict[int, Column] = {}
    counted, marker = iter(present), level_of(step.missing_values)
    for position, column in enumerate(columns):
        if isinstance(column, Text) or step.strategy == "most_frequent":
            source, values, counts = _by_level(column, fold, statistics)
            gaps = pd.isna(values) if marker is Gap.NA else np.array([level_of(own) == marker for own in values])
            if step.strategy == "most_frequent" and counts[~gaps].any():
                step.statistics_[position] = _most_frequent(values[~gaps], counts[~gaps])
        count = counts[~gaps].sum() if isinstance(column, Text) else next(counted)
        # A scaler that has seen no value of a column makes every later value of it missing too.
        blank = isinstance(column, Number) and np.isnan(column.scale + column.shift)
        if count < statistics.sizes[fold] and isinstance(column, Text):
            indicators[position] = Number(Indicator.of(source, np.flatnonzero(gaps)))
        elif count < statistics.sizes[fold] and isinstance(column, Number):
            indicators[position] = Number(column.source, 0.0, float(blank), 1.0)
        if not count and not _keeps_empty_columns(step):
            step.statistics_[position] = np.nan
            continue
        if not count and step.strategy != "constant":
            step.statistics_[position] = 0
        fill = step.statistics_[position]
        if isinstance(column, Text):
            filled.append(Text(source, np.where(gaps, np.array(fill, dtype=object), values)))
        elif not isinstance(fill, Real):
            raise Uncovered("it imputes a column that does not hold numbers throughout")
        elif blank:
            filled.append(Number(column.source, 0.0, float(fill), float(fill)))
        else:
            filled.append(replace(column, fill=float(fill)) if column.fill is None else column)
    if not step.add_indicator:
        return filled
    step.indicator_.features_ = np.array(list(indicators), dtype=np.intp)
    return [*filled, *indicators.values()]


def _most_frequent(values: np.ndarray, counts: np.ndarray) -> object:
    """The least of the values that tie."""
    codes, _ = factorize(values)
    totals = np.bincount(codes, counts)
    tied = np.unique(codes, return_index=True)[1][totals == totals.max()]
    return min(values[tied])


def _keeps_empty_columns(step: SimpleImputer) -> bool:
    if step.keep_empty_features or step.strategy != "constant":
        return bool(step.keep_empty_features)
    return not pd.isna(SimpleImputer(strategy="constant").fit([[np.nan]]).statistics_[0])  # before version 1.8


def _fit_encoders(steps: Sequence[Any], inputs: Sequence[StepInput], statistics: FoldStatistics) -> list[list[Column]]:
    _count_first(inputs, statistics)
    return [
        _fit_encoder(step, own, fold, statistics) for fold, (step, own) in enumerate(zip(steps, inputs, strict=True))
    ]


def _fit_encoder(step: Any, given: StepInput, fold: int, statistics: FoldStatistics) -> list[Column]:
    tables = []
    for position, column in enumerate(given.columns):
        source, values, counts = _by_level(column, fold, statistics)
        tables.append((source, _as_read(values, column_values(given.sample, position)), counts))
    seen = [values[counts > 0] for _, values, counts in tables]
    drop, step.drop = step.drop, None  # which is checked against the true counts
    step.fit(_like(given.sample, [np.resize(own, max(map(len, seen))) for own in seen])).drop = drop
    # For each level of the table's column, its position among the categories; one past them if it is unknown.
    places, totals = [], []
    for (_, values, counts), categories in zip(tables, step.categories_, strict=True):
        index = {level_of(category): place for place, category in enumerate(categories.tolist())}
        places.append(np.array([index.get(level_of(value), len(index)) for value in values.tolist()]))
        totals.append(np.bincount(places[-1], counts, len(index) + 1)[:-1].astype(np.int64))
    set_category_counts(step, totals, int(statistics.sizes[fold]))
    outputs: list[Column] = []
    for position, ((source, _, _), place) in enumerate(zip(tables, places, strict=True)):
        if step.handle_unknown == "error":
            statistics.refused.append((source, np.flatnonzero(place == len(totals[position]))))
        output_of, order = _encoded_as(step, position)
        members = dict(grouped(output_of[place]))
        codes = np.arange(len(place))
        outputs += [Number(Indicator.of(source, codes[members.get(output, slice(0))])) for output in order]
    return outputs


def _as_read(values: np.ndarray, sample: pd.Series | np.ndarray) -> np.ndarray:
    """Objects in the type that an encoder reads their column as, of which ``sample`` has a few rows."""
    plain = isinstance(sample.dtype, np.dtype)
    read = np.asarray(sample) if plain else check_array(sample, ensure_2d=False, dtype=None, ensure_all_finite=False)
    if (
        read.dtype == object
        and isinstance(read[0], bool)
        and isinstance(values[0], float)
        and not pd.isna(values).any()
    ):
        return values.astype(bool).astype(object)  # an imputer's indicator, beside text
    return values.astype(float if read.dtype.kind in "biu" and pd.isna(values).any() else read.dtype)


def _encoded_as(step: preprocessing.OneHotEncoder, position: int) -> tuple[np.ndarray, list[int]]:
    """A number for each category of one column and then for unknown ones; and the numbers that get an output."""
    categories = step.categories_[position].tolist()
    rare = step.infrequent_categories_[position] if hasattr(step, "infrequent_categories_") else None
    pooled = set() if rare is None else set(map(level_of, rare.tolist()))
    numbers = [len(categories) if level_of(own) in pooled else place for place, own in enumerate(categories)]
    dropped = None if step.drop_idx_ is None or step.drop_idx_[position] is None else numbers[step.drop_idx_[position]]
    unknown = len(categories) if pooled and step.handle_unknown != "ignore" else len(categories) + 1
    return np.array([*numbers, unknown]), sorted(set(numbers) - {dropped})


# Steps that are run on each block


def _outputs(computed: Computed, sources: Sequence[Sequence[int] | np.ndarray]) -> list[Column]:
    """``sources`` has, for each output, the positions of the inputs that it is made from."""
    behind = [columns_behind(number.source) for number in computed.inputs]
    reads = [frozenset().union(*(behind[position] for position in own)) for own in sources]
    return [Number(Output(computed, index, own)) for index, own in enumerate(reads)]


def _computed(step: Any, numbers: Sequence[Number]) -> list[Column]:
    on_arrays = copy.deepcopy(step)
    vars(on_arrays).pop("feature_names_in_", None)
    if is_function := type(step) is preprocessing.FunctionTransformer:
        on_arrays = preprocessing.FunctionTransformer(step.func, feature_names_out="one-to-one")
    lineage = lineage_of([step], len(numbers))
    sources = [np.arange(len(numbers))] * len(numbers) if lineage is None else lineage.sources
    takes_gaps = is_function or getattr(step, "handle_missing", None) == "zeros"
    return _outputs(Computed(on_arrays.set_output(transform="default"), numbers, len(sources), takes_gaps), sources)


def _fit_stateless(steps: Sequence[Any], inputs: Sequence[StepInput], statistics: FoldStatistics) -> list[list[Column]]:
    for step, own in zip(steps, inputs, strict=True):
        step.fit(own.sample)
    if getattr(steps[0], "func", True) is None:
        return [own.columns for own in inputs]
    by_fold = [tuple(as_numbers(own.columns, statistics)) for own in inputs]
    # Folds that give it the same columns share its outputs, and so can share a design.
    outputs = {numbers: _computed(step, numbers) for numbers, step in dict(zip(by_fold, steps, strict=True)).items()}
    return [outputs[numbers] for numbers in by_fold]


def _fit_splines(steps: Sequence[Any], inputs: Sequence[StepInput], statistics: FoldStatistics) -> list[list[Column]]:
    """Each is fitted on rows that have the extremes or quantiles of its fold, and so the same knots."""
    if not isinstance(steps[0].knots, str):
        return _fit_stateless(steps, inputs, statistics)
    by_fold = [as_numbers(own.columns, statistics) for own in inputs]
    if steps[0].knots == "quantile":
        knots = statistics.quantiles(by_fold, np.linspace(0, 1, steps[0].n_knots).tolist())
    else:
        knots = [_or_nan(own, own.low, own.high) for own in statistics.summaries(by_fold)]
    for step, own, rows in zip(steps, inputs, knots, strict=True):
        step.fit(_like(own.sample, rows.T))
    return list(map(_computed, steps, by_fold))


FITTERS: dict[type, StepFitter] = {
    preprocessing.Binarizer: _fit_stateless,
    preprocessing.FunctionTransformer: _fit_stateless,
    preprocessing.MaxAbsScaler: _fit_scalers,
    preprocessing.MinMaxScaler: _fit_scalers,
    preprocessing.Normalizer: _fit_stateless,
    preprocessing.OneHotEncoder: _fit_encoders,
    preprocessing.PolynomialFeatures: _fit_stateless,
    preprocessing.RobustScaler: _fit_scalers,
    preprocessing.SplineTransformer: _fit_splines,
    preprocessing.StandardScaler: _fit_scalers,
    SimpleImputer: _fit_imputers,
}
