"""The engine for XGBoost and LightGBM on training rows that fit in a worker's memory."""

import numpy as np

from daskconform.fitting.engines.boosting.fitter import BoosterFitter
from daskconform.fitting.engines.boosting.planning import BoosterCandidates
from daskconform.fitting.engines.refit.engine import RefitEngine, kept_fitter
from daskconform.fitting.engines.refit.sharing import Unit
from daskconform.fitting.results import FitJob, FitResults
from daskconform.runtime.executor import Ref


class BoostingEngine(RefitEngine):
    """It runs as the refit engine does, but bins each fold once and cuts smaller ensembles from the largest."""

    name = "boosting"
    takes_fit_params = follows_routing = False

    def covers(self) -> np.ndarray:
        covered = np.zeros(len(self.spec.candidates), dtype=bool)
        for candidate, own in BoosterCandidates(self.spec):
            if reason := own.objection():
                self.decline(candidate, reason)
            covered[candidate] = not reason
        return np.zeros_like(covered) if covered.any() and not self.can_gather() else covered

    def can_gather(self) -> bool:
        """Whether a worker can hold the training rows, as far as is known when planning."""
        resources = self.job.resources
        return not resources.known or self.requirement(resources).nbytes <= resources.memory

    def plan_units(self, candidates: np.ndarray) -> list[Unit]:
        return BoosterCandidates(self.spec).merge(super().plan_units(candidates))

    def unit_fitter(self, fitted: FitResults) -> Ref:
        return kept_fitter(fitted, BoosterFitter, models_are_unseen(self.job))


def models_are_unseen(job: FitJob) -> bool:
    """Whether no one will look at a fitted model, and find in it the columns that were left out."""
    return job.spec.complexity is None and not job.keep_models
