"""What the fits of a cross-validation leave behind, and the variables that they add to the confidence set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import xarray as xr

from daskconform.analysis.labelling import along_rows
from daskconform.analysis.losses import RowLoss
from daskconform.data.block import Block
from daskconform.fitting.predictions import PredictionReader
from daskconform.fitting.results import FitResults
from daskconform.runtime.rows import Outputs, map_rows
from daskconform.runtime.run import Run
from daskconform.selection.confidence_set import ConfidenceSet
from daskconform.selection.simplest import simplest_member
from daskconform.selection.terms import LossMatrix, without


class DroppedCandidate(NamedTuple):
    """What is known of a candidate that a race dropped, from the folds that it was fitted on."""

    leader: int  # the candidate that it fell behind
    gap: float  # its mean loss less the leader's
    standard_error: float
    p_value: float
    fold_means: np.ndarray


@dataclass
class CrossValidated:
    """The ``losses`` to compare, and the jobs that gave them: one for all folds or, in a race, one for each."""

    losses: LossMatrix
    job_losses: Sequence[LossMatrix]
    jobs: Sequence[FitResults]
    dropped: Mapping[int, DroppedCandidate] = field(default_factory=dict)  # in the order in which they were

    @property
    def engine(self) -> str:
        return "+".join(dict.fromkeys(name for job in self.jobs for name in job.engine.split("+") if name))

    def folds_fitted(self) -> np.ndarray:
        """How many folds each candidate was fitted on without failing."""
        counts = np.zeros(self.losses.predictions.count, dtype=np.int64)
        for own in self.job_losses:
            counts[own.models] += len(own.fold_sizes)
        return counts

    def with_simplest(self, result: xr.Dataset, found: ConfidenceSet) -> xr.Dataset:
        compared, folds = found.totals.models, np.maximum(self.folds_fitted(), 1)
        complexity, size = (sum(getattr(job, name) for job in self.jobs) / folds for name in ("complexity", "size"))
        complexity[list(found.totals.errors)] = np.nan
        order = np.lexsort([found.totals.mean, compared != compared[found.test.best]])
        simplest = simplest_member(compared[order[found.in_set[order]]], self.jobs[0].spec, complexity, size)
        result["complexity"] = ("model", complexity, {"long_name": "complexity, averaged over the folds"})
        about = {"long_name": "least complex model in the confidence set"}
        return result.assign_coords(simplest=((), np.array(result.indexes["model"][simplest], dtype=object), about))

    def with_race(self, result: xr.Dataset) -> xr.Dataset:
        """With ``folds_fitted``, and values for the dropped candidates.

        Folds differ in difficulty, so a mean over some is not comparable with a mean over all. A dropped candidate's
        is its gap plus its leader's mean, which is known by then since later drops come first.
        """
        mean, error, p_value = (result[name].values for name in ("mean_loss", "standard_error", "p_value"))
        for model, own in reversed(list(self.dropped.items())):
            mean[model], error[model], p_value[model] = mean[own.leader] + own.gap, own.standard_error, own.p_value
        return result.assign(folds_fitted=("model", self.folds_fitted(), {"long_name": "folds fitted in the race"}))

    def with_fold_losses(self, result: xr.Dataset, found: ConfidenceSet) -> xr.Dataset:
        means = found.for_all_models(found.totals.folds.means(np.nan))
        for model, own in self.dropped.items():
            means[: len(own.fold_means), model] = own.fold_means
        about = {"long_name": f"mean {self.losses.loss.phrase} in each fold"}
        return result.assign(fold_loss=(("fold", "model"), means, about))

    def with_losses(self, run: Run, result: xr.Dataset, found: ConfidenceSet) -> xr.Dataset:
        table, loss = self.losses.table, self.losses.loss
        readers = [own.predictions.reader(without(own.models, found.totals.errors)) for own in self.job_losses]
        arrays = map_rows(run, table, _row_losses, [loss, *readers], row_loss_outputs(result.sizes["model"]))
        rows = along_rows(table, arrays, {"loss": (("model",), f"held-out {loss.phrase}")})
        return result.assign_coords(rows.coords).assign(loss=rows["loss"].variable)


def row_loss_outputs(models: int) -> Outputs:
    return {"loss": ((models,), np.float64)}


def _row_losses(block: Block, loss: RowLoss, *readers: PredictionReader) -> dict[str, np.ndarray]:
    losses = np.full((len(block), len(readers[0].spec.candidates)), np.nan)
    for reader in readers:
        for batch in reader.held_out(block):
            losses[np.ix_(batch.rows, reader.candidates)] = loss.of(batch, reader).T
    return {"loss": losses}
