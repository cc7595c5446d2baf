"""Monotone transforms of y, and the way back from an interval on their scale."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

_FAR = 1e30  # in units of the largest y: past this an end counts as infinite, and under its reciprocal as zero
_HUGE = 1e150  # larger transformed values could overflow in a score
_NOISE = 1e-9  # a step backwards of this relative size is rounding
_PRECISION = 1e-12  # of an end that is mapped back


class Transformer(Protocol):
    """A scikit-learn transformer of one column. Its arrays are rows x 1."""

    def fit(self, y: np.ndarray, /) -> Self: ...

    def transform(self, y: np.ndarray, /) -> np.ndarray: ...

    def inverse_transform(self, y: np.ndarray, /) -> np.ndarray: ...


@dataclass
class MonotoneTransform:
    """A fitted transformer as a non-decreasing function g of y. A decreasing one is negated.

    ``domain`` is the interval of y on which g is finite and monotone. ``limits`` are the ends to report for an interval
    that reaches past g's range, such as 0 and infinity for a square root.
    """

    transformer: Transformer
    sign: float
    domain: tuple[float, float]
    limits: tuple[float, float]

    @classmethod
    def of(cls, transformer: Transformer, low: float, high: float) -> Self | None:
        """None unless the transformer is finite, monotone and not constant for y from ``low`` to ``high``."""
        first, last = _positions(np.array([low, high], dtype=np.float64))
        of_every_size = _floats(np.linspace(first, last, 256).astype(np.int64)).clip(low, high)
        values = apply_to_column(transformer.transform, np.union1d(np.linspace(low, high, 256), of_every_size))
        if not (np.abs(values) < _HUGE).all() or values[0] == values[-1]:
            return None
        sign = float(np.sign(values[-1] - values[0]))
        if (sign * np.diff(values) < -_NOISE * np.ptp(values)).any():
            return None
        size = max(abs(low), abs(high))
        below, lower = _edge(transformer, -sign, low, -_FAR * size)
        above, upper = _edge(transformer, sign, high, _FAR * size)
        return cls(transformer, sign, (below, above), (lower, upper))

    def __call__(self, y: np.ndarray) -> np.ndarray:
        """g(y), in y's shape. Outside the domain it is g at the nearest edge."""
        return self.sign * apply_to_column(self.transformer.transform, np.clip(y, *self.domain, dtype=np.float64))

    def lower(self, bounds: np.ndarray) -> np.ndarray:
        """The least y with g(y) >= each bound, rounded down."""
        return self._end(bounds, -1)

    def upper(self, bounds: np.ndarray) -> np.ndarray:
        """The greatest y with g(y) <= each bound, rounded up."""
        return self._end(bounds, 1)

    @cached_property
    def _reach(self) -> np.ndarray:
        return self(np.array(self.domain))

    def _end(self, bounds: np.ndarray, side: int) -> np.ndarray:
        """The transformer's own inverse is only a guess: it may clip, fold back, or correct for bias."""
        targets, outer = np.clip(bounds, *self._reach), int(side > 0)
        guess = np.nan_to_num(apply_to_column(self.transformer.inverse_transform, self.sign * targets)).clip(
            *self.domain
        )
        step = side * _PRECISION * np.abs(guess)
        ends, beyond = guess + step, targets == self._reach[outer]
        outside, inside = side * self(np.stack([ends, guess - step]))
        wrong = ~beyond & ((outside <= side * targets) | (inside > side * targets))
        if wrong.any():
            start, stop = (np.full(wrong.sum(), edge) for edge in self.domain[::side])
            ends[wrong] = bisect(lambda y: side * self(y) <= side * targets[wrong], start, stop)[1]
        return np.where(np.isfinite(bounds), np.where(beyond, self.limits[outer], ends), bounds)


def bisect(
    holds: Callable[[np.ndarray], np.ndarray], inside: np.ndarray, outside: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Elementwise, the last float from ``inside`` to ``outside`` at which a condition holds, and the next."""
    good, bad = _positions(inside), _positions(outside)
    for _ in range(64):
        middle = (good >> 1) + (bad >> 1) + (good & bad & 1)
        held = holds(_floats(middle))
        good, bad = np.where(held, middle, good), np.where(held, bad, middle)
    return _floats(good), _floats(bad)


def _edge(transformer: Transformer, sign: float, start: float, far: float) -> tuple[float, float]:
    """From ``start`` towards ``far``: the last y up to which ``sign`` times the transform rises, and its limit."""
    highest = -np.inf

    def rises(y: np.ndarray) -> np.ndarray:
        nonlocal highest
        value = sign * apply_to_column(transformer.transform, y)
        held = (np.abs(value) < _HUGE) & (value >= highest - _NOISE * abs(highest))
        highest = max(highest, value[0]) if held[0] else highest
        return held

    rises(np.array([start]))
    if rises(np.array([far]))[0]:
        return far, np.sign(far) * np.inf
    edge, past = (float(y[0]) for y in bisect(rises, np.array([start]), np.array([far])))
    if abs(past) < abs(far) / _FAR**2:
        return edge, 0.0
    return edge, np.sign(far) * np.inf if highest > _HUGE / 2 else past


def apply_to_column(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    """A transformer's method on an array of any shape. All NaN if it refuses them, as Box-Cox does below zero."""
    try:
        with np.errstate(all="ignore"):
            return np.array(function(values.reshape(-1, 1).copy()), dtype=np.float64).reshape(values.shape)
    except (ValueError, ArithmeticError):
        return np.full(values.shape, np.nan)


def _positions(floats: np.ndarray) -> np.ndarray:
    """Each float's place among all floats, counted from zero."""
    return np.abs(floats, dtype=np.float64).view(np.int64) * np.where(floats < 0, -1, 1)


def _floats(positions: np.ndarray) -> np.ndarray:
    return np.abs(positions).view(np.float64) * np.sign(positions)
