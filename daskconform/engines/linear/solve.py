"""Fit families of linear models from moments, sharing the work that they have in common."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from daskconform.engines.linear.moments import Moments
from daskconform.engines.linear.ridge import inverse_gram_root, ridge_path
from daskconform.engines.linear.spec import LinearSpec
from daskconform.engines.linear.subsets import ridge_subsets
from daskconform.learners.stepwise import forward_steps
from daskconform.stats.grouping import equal_runs
from daskconform.stats.lasso import elastic_net

_EPSILON = float(np.finfo(np.float64).eps)
CUTOFF_MARGIN = 4.0  # how far one row is trusted not to move the singular values towards the cut-off


def solve(
    moments: Moments, specs: Sequence[LinearSpec], kept: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Fit each spec on the columns that its row of `kept` marks (by default, all).

    Returns `coef` (variants x p), in the columns' own units and exactly zero where a column is not used, and
    `level`. Variant v predicts ``(x - moments.x_mean) @ coef[v] + level[v]``.
    """
    coef, level = np.zeros((len(specs), len(moments.x_mean))), np.zeros(len(specs))
    families: dict[tuple, list[int]] = defaultdict(list)
    previous, members = None, []
    for variant, spec in enumerate(specs):
        if spec is not previous:
            method = spec.l1 > 0, spec.n_steps is None, spec.cutoff
            previous, members = spec, families[method, spec.fit_intercept, spec.with_mean, spec.with_std]
        members.append(variant)
    for members in families.values():
        spec = specs[members[0]]
        variants = slice(None) if len(families) == 1 else np.array(members)
        family = specs if len(families) == 1 else [specs[variant] for variant in members]
        A, b, scales = design_of(moments, spec)
        if A.size:
            fitted = _fit_family(A, b, moments.n, family, None if kept is None else kept[variants])
            coef[variants] = fitted if scales is None else fitted / scales
        if spec.fit_intercept or spec.with_mean:
            level[variants] = spec.fit_intercept * moments.y_mean - coef[variants] @ moments.mean_error[:-1]
        else:
            level[variants] = coef[variants] @ moments.x_mean
    return coef, level


def inverse_root(moments: Moments, spec: LinearSpec) -> np.ndarray | None:
    """W (p x p) with ``W @ W.T`` the inverse of the fit's penalised Gram matrix.

    The hat value between rows a and b is ``((a - c) @ W) @ ((b - c) @ W)``, plus 1/n with an intercept; c is
    `x_mean` with an intercept and 0 without. None if one row more or less is no rank-one update of this fit.
    Moments cannot show a row with a hat value of 1, whose removal is no such update either.
    """
    if spec.sparse or spec.l2 or spec.with_std or (spec.with_mean and not spec.fit_intercept):
        return None
    A, b, _ = design_of(moments, spec)
    if not spec.ridge and moments.n - spec.fit_intercept <= A.shape[1]:
        return None
    return inverse_gram_root(A, b, spec.ridge, CUTOFF_MARGIN * spec.cutoff)


def design_of(moments: Moments, spec: LinearSpec) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """A and b with the cross-products of the data that the model sees, and what the scaler divided by."""
    factor, n = moments.factor, moments.n
    if not (spec.fit_intercept or spec.with_mean):
        factor = np.concatenate([np.sqrt(n) * moments.mean[None], factor])
    if not spec.with_std:
        return factor[:, :-1], factor[:, -1], None
    variance = moments.x_variance
    constant = variance <= n * _EPSILON * variance + (n * _EPSILON * moments.x_mean) ** 2  # the scaler's rule
    scales = np.where(constant, 1.0, np.sqrt(variance))
    return factor[:, :-1] / scales, factor[:, -1], scales


def _fit_family(
    A: np.ndarray, b: np.ndarray, n: int, specs: Sequence[LinearSpec], kept: np.ndarray | None
) -> np.ndarray:
    """Fit specs that differ only in their penalties or numbers of steps."""
    if kept is not None and kept.all():
        kept = None
    if specs[0].n_steps is not None:
        return _stepwise_family(A, b, [spec.n_steps or 0 for spec in specs], kept)
    l2 = np.array([n * spec.l2 + spec.ridge for spec in specs])
    if specs[0].l1 > 0:
        return _lasso_family(A, b, np.array([n * spec.l1 for spec in specs]), l2, kept)
    return _ridge_family(A, b, l2, specs[0].cutoff, kept)


def _mask_keys(kept: np.ndarray) -> np.ndarray:
    packed = np.ascontiguousarray(np.packbits(kept, axis=1))
    return packed.view(f"S{packed.shape[1]}")[:, 0]


def _ridge_family(
    A: np.ndarray, b: np.ndarray, penalties: np.ndarray, cutoff: float, kept: np.ndarray | None
) -> np.ndarray:
    if kept is None:
        return ridge_path(A, b, penalties, cutoff)
    coef = np.empty(kept.shape)
    by_penalty = equal_runs(penalties)
    if len(by_penalty) > 1 or len(kept) == 1:
        by_mask = equal_runs(_mask_keys(kept))
        if len(by_mask) <= len(by_penalty):
            for variants in by_mask:
                coef[variants] = ridge_path(A * kept[variants[0]], b, penalties[variants], cutoff)
            return coef
    for variants in by_penalty:
        coef[variants] = ridge_subsets(A, b, penalties[variants[0]], cutoff, kept[variants])
    return coef


def _lasso_family(A: np.ndarray, b: np.ndarray, l1: np.ndarray, l2: np.ndarray, kept: np.ndarray | None) -> np.ndarray:
    if kept is None and len(l1) == 1:
        return elastic_net(A, b, l1, l2)
    # Complex numbers sort by their real part first, so this lists the distinct pairs by falling L1 penalty.
    pairs, which = np.unique(-l1 - 1j * l2, return_inverse=True)
    path = elastic_net(A, b, -pairs.real, -pairs.imag)
    coef = path[which]
    if kept is not None:
        changed = _needing_refit(coef, kept)
        changed = changed[np.argsort(which[changed], kind="stable")]
        if len(changed):
            start = coef[changed[0]]
            coef[changed] = elastic_net(A, b, l1[changed], l2[changed], kept=kept[changed], start=start)
    return coef


def _stepwise_family(A: np.ndarray, b: np.ndarray, steps: list[int], kept: np.ndarray | None) -> np.ndarray:
    with_all = {n_steps: forward_steps(A, b, n_steps) for n_steps in set(steps)}
    coef = np.array([with_all[n_steps] for n_steps in steps])
    if kept is not None:
        for variant in _needing_refit(coef, kept):
            coef[variant] = forward_steps(A * kept[variant], b, steps[variant])
    return coef


def _needing_refit(coef: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Dropping columns that a selecting fit does not use leaves it as it is, to the last bit."""
    return np.flatnonzero(((coef != 0) & ~kept).any(axis=1))
