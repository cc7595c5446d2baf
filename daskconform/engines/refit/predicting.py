"""Predicting tables that are too large to go to the fitting tasks: the models go to their blocks instead."""

from collections.abc import Sequence
from typing import Any

from daskconform.data.block import Block
from daskconform.engines.fits import Note, Recipe
from daskconform.engines.fitted import Fitted
from daskconform.engines.reader import MODELS, Outcome
from daskconform.engines.refit.parts import Models, Rows, Tile
from daskconform.engines.refit.saved import add_records, save_tiles
from daskconform.graph.context import fitting, stop_if_cancelled
from daskconform.graph.run import Run
from daskconform.graph.stage import Ref
from daskconform.store.checkpoints import Checkpoints


def predictions_bytes(recipe: Recipe, target: str, rows: int, variants: int) -> int:
    per_variant = recipe.training.folds.held_out if target == "held_out" else rows * recipe.training.count
    return 8 * per_variant * variants * max(recipe.channels, default=1)


def stores_predictions(fitted: Fitted, target: str) -> bool:
    """Whether a target's predictions are made once and kept. If not, the models are kept and each pass predicts."""
    run, fits = fitted.run, fitted.fits
    if run.checkpoints is not None:
        return True
    nbytes = predictions_bytes(fits.recipe, target, 0, len(fits.recipe.variants))
    return target == "held_out" and nbytes <= min(run.resources.total_memory // 4, 2**28 * run.resources.workers)


def predict_blocks(
    fitted: Fitted, panel: int, outcomes: Sequence[Ref], notes: list[Note], checkpoints: Checkpoints | None
) -> None:
    """Add fitted models (outcomes of one panel, with their notes) to ``fitted``, as whatever suits each target."""
    run, files, errors = fitted.run, {}, dict[int, str]()
    for target, table in fitted.fits.targets.items():
        predictions = fitted.predictions(target)
        if not stores_predictions(fitted, target):
            for outcome in outcomes:
                predictions.add(panel, outcome)
            continue
        stage = run.stage("predicting")
        common = fitted.recipe, target, checkpoints, *outcomes
        tiles = [stage.add(_predict, stage.block(table, i), *common) for i in range(table.blocks)]
        kept = stage.keep([*tiles, *(stage.add(getattr, tile, "notes", weight=0) for tile in tiles)])
        errors |= {note.variant: note.error for found in run.fetch(kept[len(tiles) :]) for note in found}
        if checkpoints is None:
            for block in range(table.blocks):
                predictions.add(panel, kept[block], block)
        else:
            names = [saved.file for saved in run.fetch(kept[: len(tiles)])]
            files[target] = list(zip(table.bounds[:-1].tolist(), table.bounds[1:].tolist(), names, strict=True))
    if fitted.fits.keep_models:
        for outcome in outcomes:
            fitted.new.add(panel, outcome)
    notes = [note._replace(error=note.error or errors.get(note.variant)) for note in notes]
    if checkpoints is None:
        fitted.notes.add(notes)
    else:
        checkpoints.save_record(record := {"notes": notes, "files": files})
        add_records(fitted, checkpoints, [record])


class _Saved(Outcome):
    file: str


def _predict(block: Block, recipe: Recipe, target: str, checkpoints: Checkpoints | None, *outcomes: Outcome) -> Outcome:
    tiles, rows = [], dict[int, Rows]()
    errors: dict[int, str] | None = {} if recipe.exclude else None
    parts: list[Any] = [part for outcome in outcomes for part in outcome.parts.get(MODELS, ())]
    with fitting():
        models: Models
        for models in parts:
            stop_if_cancelled()
            if models.fold not in rows:
                rows = {models.fold: Rows.of_target(recipe, target, block, models.fold)}
            own = rows[models.fold]
            tiles.append(Tile(models.fold, models.variants, own.positions, models.predict(recipe, own, errors)))
    notes = [Note(0, variant, error) for variant, error in (errors or {}).items()]
    if checkpoints is None:
        return Outcome({target: tiles}, notes)
    saved = _Saved({}, notes)
    saved.file = save_tiles(checkpoints, tiles)
    return saved


def gather_notes(run: Run, outcomes: Sequence[Ref]) -> list[Note]:
    if run.client is None:
        return [note for outcome in outcomes for note in outcome.notes]
    stage = run.stage("collecting")
    found = stage.gather([stage.add(_notes, *outcomes[i : i + 16]) for i in range(0, len(outcomes), 16)])
    return [note for notes in found for note in notes]


def _notes(*outcomes: Outcome) -> list[Note]:
    return [note for outcome in outcomes for note in outcome.notes]
