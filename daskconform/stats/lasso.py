"""The lasso and the elastic net on bare arrays, solved exactly by an active-set method.

The solver keeps a triangular factor of the columns in use. It adds the columns that break the optimality
conditions most, takes a Newton step, and drops a column where its coefficient would change sign. Steps are
taken from the residual itself, so that precision does not fall with the square of the condition number.
"""

import numpy as np
from numpy.typing import ArrayLike

from daskconform.errors import FitError
from daskconform.stats.compiled import kernel
from daskconform.stats.rounding import tolerance

_ROUNDING = tolerance()
_DEPENDENT = 1e-11  # a column this near to the span of others, relative to its length, lies in it
_TIED = 1e-9  # two ways to give one fit cost the same if their L1 norms differ by this share
_SOLVED, _NEEDS_ROOM, _STUCK = 0, 1, 2
_VECTORISED = {"reassoc", "contract"}


def elastic_net(
    X: np.ndarray,
    y: np.ndarray,
    l1: ArrayLike,
    l2: ArrayLike = 0.0,
    *,
    kept: np.ndarray | None = None,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Minimise ``|y - X b|² / 2 + l1 |b|₁ + l2 |b|² / 2`` for each of a sequence of penalties.

    There is no intercept, and the penalties are totals: for scikit-learn's ``ElasticNet`` on n rows, centre
    the data and pass ``l1 = n alpha l1_ratio`` and ``l2 = n alpha (1 - l1_ratio)``. Any ``X`` and ``y`` with
    the same cross-products give the same answer. Where the minimum is not unique, the answer uses
    independent columns and favours the earlier ones, whatever the start.

    Parameters
    ----------
    X, y : arrays of shape (n, p) and (n,)
        Finite values. They are not changed.
    l1, l2 : numbers or vectors
        Each problem starts from the answer to the one before, so falling penalties are quickest.
    kept : bool array of shape (problems, p), optional
        The columns that each problem may use.
    start : array of shape (p,), optional
        Coefficients near the first answer.

    Returns
    -------
    ndarray of shape (problems, p)
        The coefficients, exactly zero at unused columns; of shape (p,) for scalar penalties without ``kept``.

    Examples
    --------
    >>> elastic_net(np.eye(2), np.array([3.0, 0.5]), 1.0)
    array([2., 0.])
    """
    n, p = X.shape
    shape = np.broadcast(l1, l2, 0 if kept is None else kept[:, 0]).shape
    penalties = np.empty((2, shape[0] if shape else 1))
    penalties[0], penalties[1] = l1, l2
    count = penalties.shape[1]
    if n > 2 * p and count > 1:
        reduced = np.linalg.qr(np.column_stack([X, y]).astype(np.float64, copy=False), mode="r")
        X, y = reduced[:p, :p], reduced[:p, p]
    columns, target = np.array(X.T, dtype=np.float64, order="C"), np.array(y, dtype=np.float64)
    allowed = np.ones((1, p), bool) if kept is None else np.array(kept, dtype=bool, order="C")
    coef = np.zeros(p) if start is None else np.array(start, dtype=np.float64)
    answers = np.zeros((count, p))
    room, done = min(p, 256), 0
    while done < count:
        status, done = _solve_each(
            columns, target, penalties, allowed, coef, answers, done,
            np.empty((room, room)), np.empty(p, np.int64), np.zeros((7, p)), np.empty((2, len(target))),
        )  # fmt: skip
        if status == _STUCK:
            raise FitError(f"The lasso found no solution at the total L1 penalty {penalties[0, done]:g}.")
        room = min(p, 2 * room)
    return answers if shape else answers[0]


# Unsigned counters spare numba the test for negative indices, which would keep these loops scalar.
@kernel(fastmath=_VECTORISED)
def _dot(matrix: np.ndarray, row: int, vector: np.ndarray, start: int, stop: int) -> float:
    total = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        total += matrix[row, i] * vector[i]
    return total


@kernel(fastmath=_VECTORISED)
def _subtract(matrix: np.ndarray, row: int, times: float, vector: np.ndarray, start: int, stop: int) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        vector[i] -= times * matrix[row, i]


@kernel()
def _forward(factor: np.ndarray, size: int, vector: np.ndarray) -> None:
    for i in range(size):
        vector[i] /= factor[i, i]
        _subtract(factor, i, vector[i], vector, i + 1, size)


@kernel()
def _backward(factor: np.ndarray, size: int, vector: np.ndarray) -> None:
    for i in range(size - 1, -1, -1):
        vector[i] = (vector[i] - _dot(factor, i, vector, i + 1, size)) / factor[i, i]


@kernel()
def _remove(factor: np.ndarray, active: np.ndarray, size: int, place: int) -> None:
    """Take the column at `place` out of the factor, and rotate the rest back to a triangle."""
    one, last = np.uint64(1), np.uint64(size - 1)
    for i in range(size):
        for j in range(np.uint64(max(place, i - 1)), last):
            factor[i, j] = factor[i, j + one]
    for i in range(place, size - 1):
        active[i] = active[i + 1]
        length = np.hypot(factor[i, i], factor[i + 1, i])
        cos, sin = factor[i, i] / length, factor[i + 1, i] / length
        for j in range(np.uint64(i), last):
            upper, lower = factor[i, j], factor[i + 1, j]
            factor[i, j], factor[i + 1, j] = cos * upper + sin * lower, cos * lower - sin * upper


@kernel()
def _append(
    columns: np.ndarray, new: int, l2: float, factor: np.ndarray, active: np.ndarray, size: int,
    norms: np.ndarray, mix: np.ndarray, step: np.ndarray, rest: np.ndarray,
) -> bool:  # fmt: skip
    """Extend the factor by column `new`; or return False, with `mix` giving it in terms of the active ones."""
    n, zero = len(rest), np.int64(0)
    for i in range(n):
        rest[i] = columns[new, i]
    for i in range(size):
        mix[i] = 0.0
    whole = norms[new] ** 2 + l2
    left, reach = whole, norms[new]
    for attempt in range(3):
        for i in range(size):
            step[i] = _dot(columns, active[i], rest, zero, n) - l2 * mix[i]
        _forward(factor, size, step)
        for i in range(size):
            left -= step[i] ** 2
            factor[i, size] = step[i] + (factor[i, size] if attempt else 0.0)
        if attempt == 0 and left > 1e-3 * whole:
            break
        # The subtraction cancelled: measure what is left of the column itself.
        _backward(factor, size, step)
        left, reach = l2, norms[new]
        for i in range(size):
            _subtract(columns, active[i], step[i], rest, zero, n)
            mix[i] += step[i]
            left += l2 * mix[i] ** 2
            reach += abs(mix[i]) * norms[active[i]]
        for i in range(n):
            left += rest[i] ** 2
    factor[size, size], active[size] = np.sqrt(left), new
    return left > (_DEPENDENT * reach) ** 2


@kernel()
def _exchange(
    new: int, active: np.ndarray, size: int, mix: np.ndarray, norms: np.ndarray, coef: np.ndarray,
    signs: np.ndarray,
) -> int:  # fmt: skip
    """Move weight to a dependent column if the same fit then costs less. Return the place emptied, or -1.

    Ties are broken as if each column's penalty were higher by a vanishing amount that grows with its position.
    """
    saving, tie_saving = 0.0, 0.0
    for i in range(size):
        if abs(mix[i]) * norms[active[i]] <= _DEPENDENT * norms[new]:
            mix[i] = 0.0
        saving += mix[i] * signs[active[i]]
        tie_saving += mix[i] * signs[active[i]] * np.log(active[i] + np.pi)
    sign = 1.0 if saving > 0 else -1.0
    gain = sign * saving - 1.0
    if gain < -_TIED or (gain <= _TIED and sign * tie_saving <= np.log(new + np.pi) * (1 + _TIED)):
        return -1
    place, amount = -1, np.inf
    for i in range(size):
        if sign * mix[i] * signs[active[i]] > 0 and abs(coef[active[i]] / mix[i]) < amount:
            place, amount = i, abs(coef[active[i]] / mix[i])
    for i in range(size):
        coef[active[i]] -= sign * amount * mix[i]
    coef[active[place]] = signs[active[place]] = 0.0
    coef[new], signs[new] = sign * amount, sign
    return place


@kernel()
def _settle(
    columns: np.ndarray, l1: float, l2: float, factor: np.ndarray, active: np.ndarray, size: int,
    coef: np.ndarray, signs: np.ndarray, step: np.ndarray, residual: np.ndarray,
) -> int:  # fmt: skip
    """Go to the minimum over the active columns, dropping those that reach zero. Return how many are left."""
    n, zero = len(residual), np.int64(0)
    full_steps = 0
    while full_steps < 2:  # the second removes the rounding error of the first
        for i in range(size):
            j = active[i]
            step[i] = _dot(columns, j, residual, zero, n) - l1 * signs[j] - l2 * coef[j]
        _forward(factor, size, step)
        _backward(factor, size, step)
        place, share = -1, 1.0
        for i in range(size):
            j = active[i]
            if step[i] * signs[j] < 0 and -coef[j] / step[i] <= share:
                place, share = i, max(-coef[j] / step[i], 0.0)
        if share > 0:
            for i in range(size):
                coef[active[i]] += share * step[i]
                _subtract(columns, active[i], share * step[i], residual, zero, n)
        full_steps += 1
        if place >= 0:
            coef[active[place]] = signs[active[place]] = 0.0
            _remove(factor, active, size, place)
            size, full_steps = size - 1, 0
    return size


@kernel()
def _solve_each(
    columns: np.ndarray, target: np.ndarray, penalties: np.ndarray, allowed: np.ndarray, coef: np.ndarray,
    answers: np.ndarray, first: int, factor: np.ndarray, active: np.ndarray, by_column: np.ndarray,
    by_row: np.ndarray,
) -> tuple[int, int]:  # fmt: skip
    """Fill `answers` from problem `first` on. Return a status and the number of problems solved."""
    p, n = columns.shape
    norms, signs, gradient, urgency = by_column[0], by_column[1], by_column[2], by_column[3]
    mix, step, tried = by_column[4], by_column[5], by_column[6]
    residual, rest = by_row[0], by_row[1]
    zero = np.int64(0)
    for j in range(p):
        norms[j] = np.sqrt(_dot(columns, j, columns[j], zero, n))
    size, factored_l2, updates = zero, -1.0, 0
    epoch = 0.0  # counts the changes of the solution: a column is tried once in each
    for problem in range(first, len(answers)):
        l1, l2 = penalties[0, problem], penalties[1, problem]
        usable = allowed[min(problem, len(allowed) - 1)]
        if l2 != factored_l2 or updates > 200 + 8 * size:
            size, factored_l2, updates = zero, l2, 0
            for j in range(p):
                signs[j] = 0.0
                if coef[j] != 0 and usable[j]:
                    if size == len(factor):
                        return _NEEDS_ROOM, problem
                    if _append(columns, j, l2, factor, active, size, norms, mix, step, rest):
                        size, signs[j] = size + 1, 1.0 if coef[j] > 0 else -1.0
                coef[j] *= abs(signs[j])
        for i in range(n):
            residual[i] = target[i]
        for i in range(size - 1, -1, -1):
            j = active[i]
            if usable[j]:
                _subtract(columns, j, coef[j], residual, zero, n)
            else:
                coef[j] = signs[j] = 0.0
                _remove(factor, active, size, i)
                size -= 1
        epoch += 1
        newest, rounds = zero, 0
        while True:
            size = _settle(columns, l1, l2, factor, active, size, coef, signs, step, residual)
            if newest and size and tried[active[size - 1]] == epoch:
                epoch += 1
            length = np.sqrt(_dot(by_row, zero, residual, zero, n))
            for j in range(p):
                urgency[j] = -np.inf
                if usable[j] and signs[j] == 0 and tried[j] != epoch and norms[j] > 0:
                    gradient[j] = _dot(columns, j, residual, zero, n)
                    urgency[j] = (abs(gradient[j]) - l1) / norms[j]
            newest = zero
            while newest < 2 + size // 4:
                new, most = -1, -10 * _DEPENDENT * length  # low enough to meet the tied columns
                for j in range(p):
                    if urgency[j] > most:
                        new, most = j, urgency[j]
                if new < 0:
                    break
                if size == len(factor):
                    return _NEEDS_ROOM, problem
                urgency[new], tried[new] = -np.inf, epoch
                if _append(columns, new, l2, factor, active, size, norms, mix, step, rest):
                    if most > _ROUNDING * length:
                        signs[new] = 1.0 if gradient[new] > 0 else -1.0
                        size, newest = size + 1, newest + 1
                elif newest:  # an exchange needs the minimum over the active columns
                    tried[new] = 0.0
                    break
                else:
                    place = _exchange(new, active, size, mix, norms, coef, signs)
                    if place >= 0:
                        _remove(factor, active, size, place)
                        _append(columns, new, l2, factor, active, size - 1, norms, mix, step, rest)
                        newest += 1
                        break
            if not newest:
                break
            updates, rounds = updates + newest, rounds + 1
            if rounds > 1000 + 100 * p:
                return _STUCK, problem
        negligible = 0.0
        for i in range(n):
            negligible += (_ROUNDING * target[i]) ** 2
        for i in range(size):
            j = active[i]
            answers[problem, j] = coef[j] if (coef[j] * norms[j]) ** 2 > negligible else 0.0
    return _SOLVED, len(answers)
