"""Inside a task: the predictions of chosen variants on a block, a slab of rows at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from daskconform.data.block import Block, take_rows
from daskconform.data.folds import TRAINING
from daskconform.engines.fits import Note, Recipe

MODELS = "models"
_CACHED_VALUES = 2**17
_COSTLY_VALUES = 2**22


@dataclass
class Slab:
    """Held-out rows of a block, sorted by fold, with each one's out-of-fold ``values``: variants x rows."""

    block: Block
    rows: np.ndarray
    folds: np.ndarray
    values: np.ndarray

    @cached_property
    def segments(self) -> dict[int, slice]:
        """Where each fold's rows are."""
        edges = [0, *(np.flatnonzero(np.diff(self.folds)) + 1).tolist(), len(self.folds)]
        return {int(self.folds[edges[i]]): slice(edges[i], edges[i + 1]) for i in range(len(edges) - 1)}

    @cached_property
    def y(self) -> np.ndarray:
        return self.block.y[self.rows]

    @property
    def positions(self) -> np.ndarray:
        return self.block.start + self.rows


class Part(Protocol):
    """The predictions of some variants for some folds, stored or computed on demand."""

    variants: np.ndarray
    costly: bool  # each call has a large fixed cost
    checked: bool  # its values are known to be finite

    def only(self, wanted: np.ndarray) -> "Part":
        """With just the variants that the mask marks."""

    def fill_held_out(self, recipe: Recipe, slab: Slab, where: Any) -> None:
        """Write ``slab.values[where, segment]`` for each of its folds."""

    def fill_every(self, recipe: Recipe, block: Block, rows: slice, where: Any, out: np.ndarray) -> None:
        """Write ``out[fold, where]`` for each of its folds."""


@dataclass
class Outcome:
    """What a fitting task returns: parts under the name of their target table, or under MODELS for any table."""

    parts: Mapping[str, Sequence[Part]]
    notes: Sequence[Note] = field(default_factory=list)

    def __sizeof__(self) -> int:
        return 100 * len(self.notes) + sum(part.__sizeof__() for parts in self.parts.values() for part in parts)

    def for_target(self, target: str, variants: np.ndarray) -> Iterator[Part]:
        for part in self.parts.get(target, self.parts.get(MODELS, ())):
            wanted = variants[np.searchsorted(variants, part.variants).clip(max=len(variants) - 1)] == part.variants
            if wanted.any():
                yield part if wanted.all() else part.only(wanted)


def narrowed(target: str, variants: np.ndarray, *outcomes: Outcome) -> Outcome:
    return Outcome({target: [part for outcome in outcomes for part in outcome.for_target(target, variants)]})


class Reader:
    """``variants`` is sorted, and numbers the first axis of a slab's values."""

    def __init__(self, recipe: Recipe, target: str, variants: np.ndarray, *outcomes: Outcome) -> None:
        self.recipe, self.variants = recipe, variants
        self._parts = [(part, self._where(part)) for part in narrowed(target, variants, *outcomes).parts[target]]
        self._checked = all(part.checked for part, _ in self._parts)

    def _where(self, part: Part) -> Any:
        where = np.searchsorted(self.variants, part.variants)
        return slice(where[0], where[-1] + 1) if (np.diff(where) == 1).all() else where

    def _rows_at_once(self, values_per_row: int, least: int) -> int:
        values_per_row *= int(np.prod(self.recipe.channels))
        if len(self._parts) > 8 or any(part.costly for part, _ in self._parts):
            return max(least, _COSTLY_VALUES // (values_per_row + 4 * self.recipe.schema.width))  # with copies of X
        return max(least, _CACHED_VALUES // max(values_per_row, self.recipe.schema.width))

    def held_out(self, block: Block, least_rows: int = 256) -> Iterator[Slab]:
        """Each held-out row's prediction by the fits that did not train on it."""
        labels = self.recipe.training.folds.labels(block.start, block.stop)
        held = np.flatnonzero(labels != TRAINING)
        narrow = np.min_scalar_type(self.recipe.training.count)  # which NumPy sorts by counting
        step = self._rows_at_once(len(self.variants), min(least_rows, max(1, _COSTLY_VALUES // len(self.variants))))
        for first in range(0, len(held), step):
            rows = held[first : first + step]
            if self.recipe.training.folds.count > 1:
                rows = rows[np.argsort(labels[rows].astype(narrow), kind="stable")]
            slab = Slab(block, rows, labels[rows], np.empty((len(self.variants), len(rows), *self.recipe.channels)))
            for part, where in self._parts:
                part.fill_held_out(self.recipe, slab, where)
            if (found := self._non_finite(slab.values)) is not None:
                raise self._failure(block, found[0], slab.folds[found[1]], rows[found[1]])
            yield slab

    def every(self, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        """Every fit's prediction of every row: runs of rows, each with an array of folds x variants x rows."""
        fits = self.recipe.training.count
        step = self._rows_at_once(fits * len(self.variants), 16)
        for first in range(0, len(block), step):
            rows = slice(first, min(first + step, len(block)))
            values = np.empty((fits, len(self.variants), rows.stop - first, *self.recipe.channels))
            for part, where in self._parts:
                part.fill_every(self.recipe, block, rows, where, values)
            if (found := self._non_finite(values)) is not None:
                raise self._failure(block, found[1], found[0], first + found[2])
            yield rows, values

    def _non_finite(self, values: np.ndarray) -> np.ndarray | None:
        return None if self._checked or np.isfinite(values).all() else np.argwhere(~np.isfinite(values))[0]

    def _failure(self, block: Block, variant: int, fold: int, row: int) -> Exception:
        cause = f"it is non-finite at row {block.start + row:,}"
        X = take_rows(block.X, slice(row, row + 1))
        return self.recipe.failure("The prediction", int(self.variants[variant]), int(fold), cause, X)
