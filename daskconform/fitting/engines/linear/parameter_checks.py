"""Tests of one parameter's value, from which the linear and GLM engines list the estimators that they cover."""

from collections.abc import Callable
from typing import Any

import numpy as np

Check = Callable[[Any], bool]
HUGE = float(np.finfo(float).max)


def flag(value: object) -> bool:
    return isinstance(value, bool | np.bool_)


def number(least: float, most: float = HUGE) -> Check:
    return lambda value: isinstance(value, float | int | np.floating | np.integer) and least <= float(value) <= most


def integer(least: float = -HUGE, most: float = HUGE) -> Check:
    return lambda value: isinstance(value, int | np.integer) and not flag(value) and least <= int(value) <= most


def among(*options: str | None) -> Check:
    return lambda value: isinstance(value, str | None) and value in options


def optional(check: Check) -> Check:
    return lambda value: value is None or check(value)


def seed(value: object) -> bool:
    return value is None or isinstance(value, np.random.RandomState) or integer(0, 2**32 - 1)(value)
