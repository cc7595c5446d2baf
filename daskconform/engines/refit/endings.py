"""How each fit of a user's estimator ended, and the outcome that several make."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskconform.engines.fits import Note, Recipe, cause_of
from daskconform.engines.reader import MODELS, Outcome
from daskconform.engines.refit.model import Model, describe
from daskconform.engines.refit.parts import Models, Rows, Tile
from daskconform.errors import DaskconformError


@dataclass
class Fit:
    note: Note
    values: dict[str, tuple[np.ndarray, np.ndarray]]  # positions and predictions, by target
    model: Model | None = None


def failed(recipe: Recipe, what: str, variant: int, fold: int, error: Exception, X: Any = None) -> Fit:
    """A fit, prediction or complexity that raised. Raises, unless failures are excluded."""
    named = isinstance(error, DaskconformError) and what == "The prediction"
    failure = error if named else recipe.failure(what, variant, fold, cause_of(error), X)
    if not recipe.exclude:
        raise failure from (error.__cause__ if named else error)
    return Fit(Note(fold, variant, error=str(failure)), {})


def died(recipe: Recipe, variant: int, fold: int) -> Fit:
    """A fit that kept killing its worker. Raises, unless failures are excluded."""
    cause = "a worker died each time that it ran, as when a fit crashes or needs more memory than there is"
    failure = recipe.failure("The fit", variant, fold, cause)
    if not recipe.exclude:
        raise failure
    return Fit(Note(fold, variant, error=str(failure)), {})


def use(recipe: Recipe, model: Model, variant: int, fold: int, rows: dict[str, Rows], sample: tuple[Any, Any]) -> Fit:
    """A fitted model's predictions of each target's ``rows`` or, with no target, the model itself."""
    what = "The prediction"
    try:
        values = {name: (own.positions, own.predict(recipe, model, variant, fold)) for name, own in rows.items()}
        seen = [found for _, found in values.values()] or _probe(recipe, model, *sample)
        what = "The complexity"
        note = describe(recipe, model, Note(fold, variant, single=any(v.dtype == np.float32 for v in seen)))
    except Exception as error:
        return failed(recipe, what, variant, fold, error)
    return Fit(note, values, None if rows else model)


def _probe(recipe: Recipe, model: Model, X: Any, y: Any) -> list[np.ndarray]:
    """One prediction, for its precision. Any real failure is met, and named, when rows are predicted."""
    try:
        return [model.read(recipe.response, X, y, {})]
    except Exception:
        return []


def as_outcome(fits: Sequence[Fit]) -> Outcome:
    parts: dict[str, list[Any]] = defaultdict(list)
    for fold, group in itertools.groupby([fit for fit in fits if not fit.note.error], key=lambda fit: fit.note.fold):
        own = list(group)
        variants = np.array([fit.note.variant for fit in own])
        for name, (positions, _) in own[0].values.items():
            parts[name].append(Tile(fold, variants, positions, np.stack([fit.values[name][1] for fit in own])))
        if own[0].model is not None:
            parts[MODELS].append(Models(fold, variants, [fit.model for fit in own if fit.model is not None]))
    return Outcome(dict(parts), [fit.note for fit in fits])
