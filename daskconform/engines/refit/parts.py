"""One fold's refitted variants: as predictions already made, or as models that make them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskconform.data.block import Block, Features, take_rows
from daskconform.engines.fits import Recipe, cause_of
from daskconform.engines.reader import Slab
from daskconform.engines.refit.model import Model
from daskconform.errors import DaskconformError


@dataclass
class Rows:
    """The rows that one fold's models must predict, taken once for them all."""

    X: Features
    y: Any
    positions: np.ndarray

    @classmethod
    def of(cls, block: Block, rows: np.ndarray | slice) -> "Rows":
        y = None if block.y is None else block.y[rows]
        positions = np.arange(*rows.indices(len(block))) if isinstance(rows, slice) else rows
        return cls(take_rows(block.X, rows), y, block.start + positions)

    @classmethod
    def of_target(cls, recipe: Recipe, target: str, block: Block, fold: int) -> "Rows":
        if target == "new":
            return cls.of(block, slice(None))
        return cls.of(block, np.flatnonzero(recipe.training.folds.labels(block.start, block.stop) == fold))

    def __post_init__(self) -> None:
        self._transformed: dict[int, Features] = {}

    def predict(self, recipe: Recipe, model: Model, variant: int, fold: int) -> np.ndarray:
        if len(self.positions) == 0:
            return np.empty((0, *recipe.channels))
        try:
            values = model.read(recipe.response, self.X, self.y, self._transformed)
        except Exception as error:
            raise recipe.failure("The prediction", variant, fold, cause_of(error), self.X) from error
        if not np.isfinite(values).all():
            row = int(np.argwhere(~np.isfinite(values))[0, 0])
            cause = f"it is non-finite at row {self.positions[row]:,}"
            raise recipe.failure("The prediction", variant, fold, cause, take_rows(self.X, slice(row, row + 1)))
        return values


@dataclass
class Tile:
    """``values`` is variants x rows, for the rows at ``positions``."""

    fold: int
    variants: np.ndarray
    positions: np.ndarray
    values: np.ndarray

    costly = False
    checked = True

    def __sizeof__(self) -> int:
        return self.values.nbytes + self.positions.nbytes

    def only(self, wanted: np.ndarray) -> "Tile":
        return replace(self, variants=self.variants[wanted], values=self.values[wanted])

    def _overlap(self, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions and values that it has from row ``first`` to row ``last``, both included."""
        inside = slice(*np.searchsorted(self.positions, [first, last + 1]))
        return self.positions[inside], self.values[:, inside]

    def fill_held_out(self, recipe: Recipe, slab: Slab, where: Any) -> None:
        if (segment := slab.segments.get(self.fold)) is not None:
            wanted = slab.block.start + slab.rows[segment]
            positions, values = self._overlap(wanted[0], wanted[-1])
            if len(positions):
                first = segment.start + np.searchsorted(wanted, positions[0])
                slab.values[where, first : first + len(positions)] = values

    def fill_every(self, recipe: Recipe, block: Block, rows: slice, where: Any, out: np.ndarray) -> None:
        positions, values = self._overlap(block.start + rows.start, block.start + rows.stop - 1)
        if len(positions):
            first = positions[0] - block.start - rows.start
            out[self.fold, where, first : first + len(positions)] = values


@dataclass
class Models:
    fold: int
    variants: np.ndarray
    models: Sequence[Model]

    costly = True
    checked = True

    def only(self, wanted: np.ndarray) -> "Models":
        return Models(self.fold, self.variants[wanted], [self.models[i] for i in np.flatnonzero(wanted).tolist()])

    def predict(self, recipe: Recipe, rows: Rows, errors: dict[int, str] | None = None) -> np.ndarray:
        """With ``errors``, a failure is noted there and gives zeros."""
        values = np.zeros((len(self.models), len(rows.positions), *recipe.channels))
        for i, (variant, model) in enumerate(zip(self.variants.tolist(), self.models, strict=True)):
            try:
                values[i] = rows.predict(recipe, model, variant, self.fold)
            except DaskconformError as error:
                if errors is None:
                    raise
                errors[variant] = str(error)
        return values

    def fill_held_out(self, recipe: Recipe, slab: Slab, where: Any) -> None:
        if (segment := slab.segments.get(self.fold)) is not None:
            slab.values[where, segment] = self.predict(recipe, Rows.of(slab.block, slab.rows[segment]))

    def fill_every(self, recipe: Recipe, block: Block, rows: slice, where: Any, out: np.ndarray) -> None:
        out[self.fold, where] = self.predict(recipe, Rows.of(block, rows))
