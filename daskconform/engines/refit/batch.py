"""The task that runs a batch of refits."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskconform.data.block import Block, take_rows
from daskconform.engines.fits import Note, Recipe, cause_of
from daskconform.engines.reader import MODELS, Outcome
from daskconform.engines.refit.builder import Builder, build
from daskconform.engines.refit.model import Model, Prefix, describe, fit_prefixes, fit_unit
from daskconform.engines.refit.parts import Models, Rows, Tile
from daskconform.engines.refit.pool import Pool
from daskconform.engines.refit.saved import load_tiles, notes_of, save_tiles
from daskconform.engines.refit.sharing import Unit
from daskconform.errors import DaskconformError
from daskconform.graph.context import fitting, stop_if_cancelled
from daskconform.store.checkpoints import Checkpoints

SAVE_SECONDS = 1.0


@dataclass
class Batch:
    """Units to fit, each with its fold. They are in one panel, and in order of fold."""

    panel: int
    jobs: Sequence[tuple[int, Unit]]

    @property
    def fits(self) -> int:
        return sum(len(unit.variants) for _, unit in self.jobs)


@dataclass
class Fit:
    note: Note
    values: dict[str, tuple[np.ndarray, np.ndarray]]  # positions and predictions, by target
    model: Model | None = None


SharedPrefix = tuple[int, dict[int, Prefix]]


def fit_shared_prefix(
    recipe: Recipe, pool: Pool, fold: int, unit: Unit, depth: int, *shorter: SharedPrefix
) -> SharedPrefix:
    """First steps that several batches need. If they fail, each batch meets the error and names its candidate."""
    known, numbers = (
        {number: prefix for _, found in shorter for number, prefix in found.items()},
        unit.prefixes[:depth],
    )
    try:
        with fitting():
            prefix = fit_prefixes(build(recipe, unit.variants[0]), numbers, *pool.training_rows(recipe, fold), known)
    except Exception:
        return fold, {}
    return fold, {numbers[-1]: prefix}


def fit_batch(
    recipe: Recipe,
    pool: Pool,
    batch: Batch,
    targets: dict[str, Block] | None,
    saving: tuple[Checkpoints, str] | None,
    *prefixes: SharedPrefix,
) -> Outcome:
    """Fit, and predict ``targets``; without targets, return the models. Saves about once a second."""
    outcomes = list(_saved_by_earlier_try(*saving)) if saving else []
    done = {note[:2] for outcome in outcomes for note in outcome.notes}
    jobs = [(fold, unit) for fold, unit in batch.jobs if (fold, unit.variants[0]) not in done]
    fresh: list[Fit] = []

    def put_away() -> None:
        if fresh:
            outcomes.append(as_outcome(fresh))
            fresh.clear()
            if saving and targets:
                _save(saving[0], f"{saving[1]}-{len(outcomes) - 1}", outcomes[-1], targets)

    last_saved = time.monotonic()
    with fitting():
        for fits in _fit_jobs(recipe, pool, jobs, targets, prefixes):
            fresh += fits
            if saving and time.monotonic() - last_saved > SAVE_SECONDS:
                put_away()
                last_saved = time.monotonic()
    put_away()
    return _joined(outcomes)


def _fit_jobs(
    recipe: Recipe,
    pool: Pool,
    jobs: Sequence[tuple[int, Unit]],
    targets: dict[str, Block] | None,
    prefixes: Sequence[SharedPrefix],
) -> Iterator[list[Fit]]:
    builder = Builder(recipe)
    for fold, own in itertools.groupby(jobs, key=lambda job: job[0]):
        X, y = pool.training_rows(recipe, fold)
        rows = {name: Rows.of_target(recipe, name, block, fold) for name, block in (targets or {}).items()}
        given = {number: prefix for at, found in prefixes if at == fold for number, prefix in found.items()}
        known: dict[int, Prefix] = {}
        for _, unit in own:
            stop_if_cancelled()
            known = given | {number: known[number] for number in unit.prefixes if number in known}
            try:
                models = list(fit_unit(recipe, builder, unit, X, y, known))
            except Exception as error:
                yield [failed(recipe, "The fit", variant, fold, error, X) for variant in unit.variants]
            else:
                sample = None if targets else take_rows(pool.X, slice(1)), pool.y[:1]
                yield [use(recipe, m, v, fold, rows, sample) for v, m in zip(unit.variants, models, strict=True)]


def failed(recipe: Recipe, what: str, variant: int, fold: int, error: Exception, X: Any = None) -> Fit:
    named = isinstance(error, DaskconformError) and what == "The prediction"
    failure = error if named else recipe.failure(what, variant, fold, cause_of(error), X)
    if not recipe.exclude:
        raise failure from (error.__cause__ if named else error)
    return Fit(Note(fold, variant, error=str(failure)), {})


def use(recipe: Recipe, model: Model, variant: int, fold: int, rows: dict[str, Rows], sample: tuple[Any, Any]) -> Fit:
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


def _joined(outcomes: Sequence[Outcome]) -> Outcome:
    names = {name for outcome in outcomes for name in outcome.parts}
    parts = {name: [part for outcome in outcomes for part in outcome.parts.get(name, ())] for name in names}
    return Outcome(parts, [note for outcome in outcomes for note in outcome.notes])


def _save(checkpoints: Checkpoints, name: str, outcome: Outcome, targets: dict[str, Block]) -> None:
    files = {t: [(0, len(targets[t]), save_tiles(checkpoints, tiles))] for t, tiles in outcome.parts.items()}
    checkpoints.save_record({"notes": outcome.notes, "files": files}, name)


def _saved_by_earlier_try(checkpoints: Checkpoints, name: str) -> Iterator[Outcome]:
    """Dask reruns a task whose worker was lost, even one that had finished."""
    for number in itertools.count():
        if (record := checkpoints.record(f"{name}-{number}")) is None:
            return
        tiles = [load_tiles(checkpoints, target, files[0][2]) for target, files in record["files"].items()]
        yield Outcome(_joined(tiles).parts, notes_of(record))
