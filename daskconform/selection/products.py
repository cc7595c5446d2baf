"""The later passes over the out-of-fold losses: the powers and products of their contrasts.

A contrast is one model's losses less another's, its anchor's, centred within the folds. Weighted terms are scaled to a
mean weight of 1, after which the formulas for independent rows apply to them.
"""

import hashlib
from collections.abc import Sequence
from typing import Self

import numpy as np

from daskconform.data.seeds import generator
from daskconform.fitting.spec import PANEL
from daskconform.runtime.reduction import Saving
from daskconform.runtime.run import Run
from daskconform.selection.terms import TermJob, Terms, TermSum, fold_edges, reduce_terms
from daskconform.selection.totals import LossTotals
from daskconform.stats.grouping import grouped
from daskconform.stats.pairs import Contrasts, contrast, power_sums, weighted_contrast
from daskconform.stats.weighted import jackknife_factors

_ROWS_FOR_PRODUCTS = 1024  # fewer would leave a matrix product waiting on memory
_DRAW_RUN = 256
_FEW_CONTRASTS = 512


class NamedSums(dict[str, np.ndarray]):
    """Sums over terms, which add name by name."""

    def __add__(self, other: "NamedSums") -> "NamedSums":
        return NamedSums({name: own + other[name] for name, own in self.items()})

    def __iadd__(self, other: "NamedSums") -> Self:
        for name, own in self.items():
            own += other[name]
        return self


def centres_of(totals: LossTotals, models: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Folds x contrasts."""
    means = totals.centring.means(0.0)
    return means[:, models] - means[:, anchors]


def _units(totals: LossTotals, models: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """About the contrasts' sizes, which keep higher powers in range."""
    sizes = totals.deviation[models] + totals.deviation[anchors]
    return np.where(sizes > 0, sizes, 1)


class _ContrastSum(TermSum):
    """A sum over the contrasts of the models and anchors at these places in ``totals``."""

    def __init__(self, totals: LossTotals, models: np.ndarray, anchors: np.ndarray, columns: int = 0) -> None:
        read = np.union1d(models, anchors)
        super().__init__(
            models=totals.models[read], least_rows=_ROWS_FOR_PRODUCTS, result_bytes=8 * columns * len(models)
        )
        self._own, self._anchors = np.searchsorted(read, models), np.searchsorted(read, anchors)
        self._centres, self.units = centres_of(totals, models, anchors), _units(totals, models, anchors)
        _, self._fold_weights, self._fold_counts = totals.centring

    def of(self, terms: Terms) -> NamedSums:
        folds = terms.folds if len(self._centres) > 1 else np.zeros_like(terms.folds)
        pairs = np.ascontiguousarray(terms.losses), self._own, self._anchors
        if terms.weights is None:
            edges = fold_edges(folds)
            values = contrast(*pairs, edges, np.ascontiguousarray(self._centres[folds[edges[:-1]]]))
            return NamedSums(powers=power_sums(values, self.units), **self.products(values, terms.numbers))
        scale = self._fold_counts.sum() / self._fold_weights.sum()
        factors = jackknife_factors(terms.weights / self._fold_weights[folds], self._fold_counts[folds])
        values = weighted_contrast(*pairs, folds, self._centres, np.ascontiguousarray(terms.weights), scale * factors)
        powers = power_sums(values, self.units)
        powers[0] = values @ (1 / factors)  # it corrects the mean, which has no such factors
        return NamedSums(powers=powers, **self.products(values, terms.numbers))

    def products(self, values: np.ndarray, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """Sums besides the powers, from contrasts x terms and the terms' numbers."""
        return {}


def _squared(contrasts: np.ndarray, units: np.ndarray) -> np.ndarray:
    scaled = contrasts * (1 / units)[:, None]
    return np.square(scaled, out=scaled)


def defers_third_moments(contrasts: int) -> bool:
    """Whether they are so many that a further pass, for only the third moments that matter, is the cheaper way."""
    return contrasts > _FEW_CONTRASTS


class _ThirdMoments(_ContrastSum):
    """With the products of the contrasts with each other's squares."""

    def products(self, values: np.ndarray, numbers: np.ndarray) -> dict[str, np.ndarray]:
        return {"a_squared_b": _squared(values, self.units) @ values.T}


class SelfProducts(_ThirdMoments):
    """With the products of the contrasts with each other and, unless those are deferred, with each other's squares."""

    def __init__(self, totals: LossTotals, models: np.ndarray, anchors: np.ndarray) -> None:
        self._deferred = defers_third_moments(len(models))
        super().__init__(totals, models, anchors, (1 if self._deferred else 2) * len(models))

    def products(self, values: np.ndarray, numbers: np.ndarray) -> dict[str, np.ndarray]:
        third = {} if self._deferred else super().products(values, numbers)
        return {"products": values @ values.T, **third}


class _DrawnProducts(_ContrastSum):
    def __init__(self, totals: LossTotals, models: np.ndarray, anchors: np.ndarray, seed: int, draws: int) -> None:
        super().__init__(totals, models, anchors, draws)
        self._seed, self._draws = seed, draws
        self._run = _DRAW_RUN if totals.losses.groups is None else 1  # groups come in no order

    def products(self, values: np.ndarray, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """With standard normal values, terms x draws, that depend on the seed and each term's number alone."""
        runs, offsets = np.divmod(numbers, self._run)
        normals = np.empty((len(runs), self._draws))
        for run, at in grouped(runs):
            normals[at] = generator(self._seed, "bootstrap", run).standard_normal((self._run, self._draws))[offsets[at]]
        return {"products": values @ normals}


class _CrossProducts(_ContrastSum):
    def __init__(self, totals: LossTotals, own: Contrasts, rivals: Contrasts, skewed: np.ndarray) -> None:
        super().__init__(totals, np.append(own.models, rivals.models), np.append(own.anchors, rivals.anchors))
        self._first_rival, self._skewed = len(own.models), skewed
        self.result_bytes = 8 * len(own.models) * (len(rivals.models) + 2 * int(skewed.sum()))

    def products(self, values: np.ndarray, numbers: np.ndarray) -> dict[str, np.ndarray]:
        (a, b), (a_units, b_units) = np.split(values, [self._first_rival]), np.split(self.units, [self._first_rival])
        skewed = b[self._skewed]
        return {
            "a_b": a @ b.T,
            "a_squared_b": _squared(a, a_units) @ skewed.T,
            "a_b_squared": a @ _squared(skewed, b_units[self._skewed]).T,
        }


def _saving(run: Run, kind: str, totals: LossTotals, models: np.ndarray, anchors: np.ndarray) -> Saving:
    name = hashlib.sha256(totals.models[models].tobytes() + totals.models[anchors].tobytes()).hexdigest()[:12]
    checkpoints = run.next_checkpoints(f"{kind}-{name}")
    return Saving(checkpoints if totals.losses.table.lazy else None, unpack=NamedSums)


def own_products(
    run: Run, totals: LossTotals, models: np.ndarray, anchors: np.ndarray, draws: tuple[int, int] | None
) -> TermJob:
    """The products of contrasts with each other or, given a seed and a count, with normal draws."""
    saving = _saving(run, "products", totals, models, anchors)
    if draws is None:
        return TermJob(SelfProducts(totals, models, anchors), saving=saving)
    return TermJob(_DrawnProducts(totals, models, anchors, *draws), saving=saving)


def third_moments(run: Run, totals: LossTotals, models: np.ndarray, anchors: np.ndarray) -> TermJob:
    """The products of contrasts with each other's squares."""
    saving = _saving(run, "third-moments", totals, models, anchors)
    return TermJob(_ThirdMoments(totals, models, anchors, len(models)), saving=saving)


def cross_products(
    totals: LossTotals, own: Contrasts, rivals: Contrasts, skewed: np.ndarray, finish: Sequence[object]
) -> TermJob:
    """The products of two sets of contrasts, with third moments for the rivals that the mask ``skewed`` marks."""
    return TermJob(_CrossProducts(totals, own, rivals, skewed), finish)


def contrasts_from(
    totals: LossTotals, models: np.ndarray, anchors: np.ndarray, powers: Sequence[np.ndarray]
) -> Contrasts:
    """From the "powers" of the jobs that between them took these contrasts."""
    left_over, squares, cubes, fourth = np.concatenate(powers, axis=1)
    weights = totals.centring.weights
    # The centres were rounded. What they left over gives each mean difference its last digits.
    mean = weights @ centres_of(totals, models, anchors) / weights.sum() + left_over / totals.count
    noises = totals.noise[models], totals.noise[anchors]
    return Contrasts(models, anchors, *noises, mean, squares, _units(totals, models, anchors), cubes, fourth)


def contrasts_with(run: Run, totals: LossTotals, anchor: int) -> Contrasts:
    """One pass, for every model's contrast with this one and no products."""
    models, anchors = np.arange(len(totals.models)), np.full(len(totals.models), anchor)
    jobs = [TermJob(_ContrastSum(totals, models[i : i + PANEL], anchors[i : i + PANEL])) for i in models[::PANEL]]
    sums = run.fetch(reduce_terms(run, totals.losses, jobs))
    return contrasts_from(totals, models, anchors, [own["powers"] for own in sums])
