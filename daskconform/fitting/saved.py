"""Fits' predictions in a store, by fit and range of rows, so that any cluster can resume from them."""

from collections.abc import Sequence

import numpy as np
from dask.task_spec import Task

from daskconform.fitting.predictions import FitOutput, Predictor, StoredPredictions
from daskconform.fitting.results import FitResults
from daskconform.fitting.spec import PANEL, FitInfo
from daskconform.store.checkpoints import Checkpoint, Checkpoints, SavedRows

_FIELDS = ("fold", "candidates", "positions", "values")


def save_predictions(
    checkpoints: Checkpoints, predictors: Sequence[Predictor], target: str, start: int, stop: int
) -> SavedRows:
    """Write the `StoredPredictions` of one target, which are of its rows ``start`` to ``stop``."""
    own = [predictor for predictor in predictors if predictor.table == target]
    arrays = {f"{i}-{name}": np.asarray(getattr(stored, name)) for i, stored in enumerate(own) for name in _FIELDS}
    return checkpoints.write(arrays, start, stop, target)


def load_predictions(checkpoints: Checkpoints, saved: SavedRows) -> FitOutput:
    arrays = checkpoints.load(saved)
    fields = ([arrays[f"{i}-{name}"] for name in _FIELDS] for i in range(len(arrays) // len(_FIELDS)))
    return FitOutput([StoredPredictions(saved.table, int(fold), *others) for fold, *others in fields])


def checkpoint_of(files: Sequence[SavedRows], infos: Sequence[FitInfo]) -> Checkpoint:
    """For fits of one panel, whose predictions of every target are in ``files``."""
    return Checkpoint(files, [(info.fold, info.candidate) for info in infos], infos)


def infos_of(checkpoint: Checkpoint) -> list[FitInfo]:
    infos = (FitInfo(*values) for values in checkpoint.info)
    return [info._replace(penalty=tuple(info.penalty)) for info in infos]  # JSON has made it a list


def resume(fitted: FitResults, outer: FitResults | None = None) -> None:
    """With a store, choose where these fits are saved, and add those that are there already.

    An engine's own job is saved within the ``outer`` one's folder. On another cluster the run may take another engine,
    and a folder of the run's own would then shift the numbers of all that follow.
    """
    if outer is None:
        fitted.checkpoints = fitted.run.next_checkpoints("fits")
    elif outer.checkpoints is not None:
        fitted.checkpoints = outer.checkpoints.within("inner")
    if fitted.checkpoints is not None:
        finished = fitted.checkpoints.finished()
        fitted.resumed = {fit for checkpoint in finished for fit in checkpoint.fits}
        add_saved(fitted, finished)


def add_saved(fitted: FitResults, finished: Sequence[Checkpoint]) -> None:
    """Make saved predictions readable. A whole table's are loaded once; a part's by each task that needs them."""
    stage, loads = fitted.run.stage(), []
    for checkpoint in finished:
        panel = checkpoint.fits[0][1] // PANEL
        for saved in checkpoint.files:
            predictions, table = fitted.by_target[saved.table], fitted.job.targets[saved.table]
            if saved.stop - saved.start == table.rows:
                loads.append((predictions, panel, stage.add(load_predictions, fitted.checkpoints, saved)))
                continue
            first, last = np.searchsorted(table.bounds, saved.start, "right"), np.searchsorted(table.bounds, saved.stop)
            for block in range(first - 1, last):
                predictions.add(panel, Task(None, load_predictions, fitted.checkpoints, saved), block)
    for (predictions, panel, _), output in zip(loads, stage.keep([load for *_, load in loads]), strict=True):
        predictions.add(panel, output)
    fitted.record(info for checkpoint in finished for info in infos_of(checkpoint))
