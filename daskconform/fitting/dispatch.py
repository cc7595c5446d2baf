"""Giving each candidate to the fastest engine that fits it exactly."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from daskconform.errors import TooLargeError
from daskconform.fitting.engines.base import Engine
from daskconform.fitting.engines.boosting.engine import BoostingEngine
from daskconform.fitting.engines.boosting.from_disk import DiskBoostingEngine
from daskconform.fitting.engines.frozen_linear import FrozenLinearEngine
from daskconform.fitting.engines.glm.engine import GlmEngine
from daskconform.fitting.engines.incremental.engine import IncrementalEngine, InMemoryEngine
from daskconform.fitting.engines.linear.engine import LinearEngine
from daskconform.fitting.engines.linear.pipelines import LinearPipelineEngine
from daskconform.fitting.engines.linear_targets import LinearTargetsEngine
from daskconform.fitting.engines.refit.engine import RefitEngine
from daskconform.fitting.engines.transformed import TransformedTargetEngine
from daskconform.fitting.results import FitJob, FitResults
from daskconform.fitting.saved import resume
from daskconform.runtime.run import Run, Step, checked_costs, estimated_cost

ENGINES: list[type[Engine]] = [
    FrozenLinearEngine,
    LinearEngine,
    LinearPipelineEngine,
    GlmEngine,
    InMemoryEngine,
    IncrementalEngine,
    TransformedTargetEngine,
    DiskBoostingEngine,
    BoostingEngine,
    RefitEngine,
]
SEVERAL_TARGETS_ENGINES: list[type[Engine]] = [LinearTargetsEngine, RefitEngine]

SecondRound = Callable[[FitResults], np.ndarray]


class FitPlan:
    """The ``steps`` that do a job's fits, and the names of the ``engines`` that are expected to do them."""

    def __init__(self, job: FitJob, second_round: SecondRound | None = None) -> None:
        self.job, self.spec = job, job.spec
        self._shares = self._share_out()
        self.engines = [engine.name for engine, _ in self._shares]
        everyone = np.arange(len(job.spec.candidates))
        first, second = np.split(everyone, [1 if second_round else len(everyone)])
        self._start = Step("loading saved work", partial(self._begin, first))
        self._nested: FitResults | None = None
        self.steps: list[Step[object]] = [self._start, *self._round(first)]
        if second_round is not None:
            self.steps.append(Step("choosing the fits", partial(self._choose, second_round)))
            self.steps += [replace(step, cost=partial(estimated_cost, step)) for step in self._round(second)]
        self.steps.append(Step("freeing memory", lambda run: self.results(run).prepared.clear()))

    @property
    def engine(self) -> str:
        return "+".join(dict.fromkeys(self.engines))

    def results(self, run: Run) -> FitResults:
        """For any step after these."""
        return self._nested or run.result(self._start)

    @classmethod
    def fit_now(cls, run: Run, job: FitJob) -> FitResults:
        """Do a job within a running step, whose own cost must count this job's."""
        plan = cls(job)
        plan._nested = plan._start.work(run)
        for step in plan.steps[1:]:
            step.work(run)
        return plan._nested

    def _begin(self, wanted: np.ndarray, run: Run) -> FitResults:
        fitted = FitResults(run, self.job)
        fitted.waiting[wanted] = True
        resume(fitted)
        return fitted

    def _choose(self, second_round: SecondRound, run: Run) -> None:
        fitted = self.results(run)
        fitted.waiting[second_round(fitted)] = True

    def _share_out(self) -> list[tuple[Engine, np.ndarray]]:
        shares, left = [], np.ones(len(self.spec.candidates), dtype=bool)
        asked: list[Engine] = []
        for kind in SEVERAL_TARGETS_ENGINES if self.spec.several_targets else ENGINES:
            asked.append(engine := kind(self.job, self.results))
            if kind is RefitEngine and self.spec.shortcuts:
                engine.notes = tuple(note for own in asked for note in _why_refitted(own, left))
            if (share := left & engine.accepted()).any():
                shares.append((engine, share))
                left &= ~share
            if not left.any():
                break
        return shares

    def _round(self, candidates: np.ndarray) -> list[Step[object]]:
        """The steps that fit those of these candidates that are then waiting."""
        steps: list[Step[object]] = []
        for engine, share in self._shares:
            if len(own := candidates[share[candidates]]):
                prepared = share[: candidates[0]].any()  # by an earlier round
                steps += engine.steps(own)[-1 if prepared else 0 :]
        return [*steps, Step("refitting", self._refit_handed_back)]

    def _refit_handed_back(self, run: Run) -> None:
        if len(left := np.flatnonzero(self.results(run).waiting)):
            step = RefitEngine(self.job, self.results).steps(left)[-1]
            try:
                checked_costs([step], run.resources)
            except TooLargeError as error:
                raise TooLargeError(" ".join([str(error), *sorted(self.results(run).handed_back)])) from None
            step.work(run)


def _why_refitted(engine: Engine, refitted: np.ndarray) -> list[str]:
    """A sentence for each reason that this engine gave for the candidates that the mask marks."""
    reasons, notes = np.where(refitted, engine.reasons, "").tolist(), []
    for reason, count in Counter(filter(None, reasons)).items():
        first = engine.spec.candidates.describe(reasons.index(reason))
        who = first if count == 1 else f"{first} and {count - 1:,} more"
        notes.append(f"The {engine.name} engine cannot fit {who}, because {reason}.")
    return notes
