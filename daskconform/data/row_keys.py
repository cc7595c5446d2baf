"""The row columns "groups" and "time" as plain numbers, whatever type a partition has them in."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskconform.data.block import Block, Vector, vector_of
from daskconform.data.seeds import generator
from daskconform.errors import InputError
from daskconform.stats.compiled import kernel

_MINUS, _ZERO, _NINE = b"-09"


def group_keys(block: Block) -> np.ndarray:
    """A 64-bit hash of each row's group label. The labels 7, 7.0 and "7" have the same one."""
    return block.derived("group keys", lambda: _label_keys(block.columns["groups"]))


def times_of(block: Block) -> np.ndarray:
    """Each row's time, as `time_numbers` gives it."""
    return block.derived("times", lambda: time_numbers(block.columns["time"]))


def scrambled(keys: np.ndarray, seed: int) -> np.ndarray:
    """Group keys hashed again with a seed, so that their order is a random one of the groups."""
    return _mixed(keys ^ generator(seed, "groups").integers(2**64, dtype=np.uint64))


@kernel()
def _mix(bits: np.uint64) -> np.uint64:
    """SplitMix64, which gives different integers different hashes."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel()
def _mixed(numbers: np.ndarray) -> np.ndarray:
    keys = np.empty(len(numbers), dtype=np.uint64)
    for row, number in enumerate(numbers):
        keys[row] = _mix(number)
    return keys


def _label_keys(labels: Vector) -> np.ndarray:
    if labels.dtype.kind in "biu" or len(labels) == 0:
        return _mixed(np.asarray(labels).astype(np.uint64))
    if pd.api.types.infer_dtype(labels, skipna=False) == "string":
        return _text_keys(labels)
    try:
        codes, distinct = pd.factorize(pd.Series(labels, copy=False))
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"groups must hold one label for each row ({error}).") from None
    distinct = distinct.astype(distinct.categories.dtype) if isinstance(distinct, pd.CategoricalIndex) else distinct
    distinct = distinct.infer_objects()
    if distinct.dtype.kind in "mM":
        distinct = pd.Index(time_numbers(distinct))
    if distinct.dtype.kind in "biuf" and _are_whole(numbers := np.asarray(distinct)):
        return _mixed(numbers.astype(np.int64).view(np.uint64))[codes]
    if distinct.inferred_type != "string":
        distinct = pd.Index([_as_text(label) for label in distinct.to_numpy()])
    return _text_keys(vector_of(pd.Series(distinct)))[codes]


def _text_keys(texts: Vector) -> np.ndarray:
    column = pa.array(texts.astype(object) if texts.dtype.kind == "T" else texts, pa.large_string())
    column = pa.chunked_array(column).cast(pa.large_string()).combine_chunks()
    _, ends, characters = column.buffers()
    bounds = np.frombuffer(ends, np.int64)[column.offset :][: len(column) + 1]
    return _hash_texts(np.frombuffer(characters or b"", np.uint8), bounds)


@kernel()
def _hash_texts(utf8: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Text i is from ``bounds[i]`` to the next. A whole number, written as Python would, gets that number's hash."""
    keys = np.empty(len(bounds) - 1, dtype=np.uint64)
    for row in range(len(keys)):
        start, stop = bounds[row], bounds[row + 1]
        first = start + (start < stop and utf8[start] == _MINUS)
        is_whole = 0 < stop - first <= 20 and (utf8[first] != _ZERO or stop - start == 1)
        number = np.uint64(0)
        for place in range(first, stop if is_whole else first):
            if not (is_whole := _ZERO <= utf8[place] <= _NINE):
                break
            number = np.uint64(10) * number + np.uint64(utf8[place] - _ZERO)
        if is_whole:
            keys[row] = _mix(number if first == start else np.uint64(0) - number)
            continue
        key = _mix(np.uint64(stop - start))
        for chunk in range(start, stop, 8):
            word = np.uint64(0)
            for place in range(np.uint64(chunk), np.uint64(min(chunk + 8, stop))):
                word = word << np.uint64(8) | np.uint64(utf8[place])
            key = _mix(key ^ word)
        keys[row] = _mix(key)  # else the empty text would have the hash of 0
    return keys


def _are_whole(numbers: np.ndarray) -> bool:
    return numbers.dtype.kind != "f" or bool(((numbers == np.rint(numbers)) & (np.abs(numbers) < 2**63)).all())


def _as_text(label: Any) -> str:
    if isinstance(label, str):
        return label
    is_whole = isinstance(label, bool | np.bool_) or (isinstance(label, float | np.floating) and label.is_integer())
    return str(int(label) if is_whole else label)


def as_times(values: Any) -> Vector:
    """A vector as numbers, times or durations. Text must be ISO 8601, since any other leaves day and month in doubt."""
    column = pd.Series(values, copy=False)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    column = column.infer_objects()
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind in "iufmM":
        return vector_of(column)
    try:
        with warnings.catch_warnings(action="error", category=FutureWarning):  # how pandas 2 objects to mixed zones
            return vector_of(pd.to_datetime(column, format="ISO8601"))
    except (TypeError, ValueError, FutureWarning) as error:
        reason = str(error).splitlines()[0].removesuffix(" You might want to try:")
        raise InputError(
            f"time must hold numbers, times or ISO 8601 text in one time zone: {reason} "
            "Convert it with pandas.to_datetime, giving the format, and utc=True if the zones differ."
        ) from None


def time_kind(times: Vector) -> str:
    """What `as_times` gave: "numbers", "durations", "times" or "zoned times". No two of them can be compared."""
    if times.dtype.kind == "M":
        return "times" if pd.Series(times[:0]).dt.tz is None else "zoned times"
    return "durations" if times.dtype.kind == "m" else "numbers"


def time_numbers(values: Any) -> np.ndarray:
    """Floats in the order of these times: numbers as they are, and others in microseconds, since 1970 in UTC."""
    times = as_times(values)
    if times.dtype.kind not in "mM":
        return np.asarray(times, dtype=np.float64) + 0.0  # which turns -0.0 into 0.0
    index = pd.DatetimeIndex(times) if times.dtype.kind == "M" else pd.TimedeltaIndex(times)
    return index.as_unit("us").asi8.astype(np.float64)
