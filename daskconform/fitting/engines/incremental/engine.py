"""The engines for `Streamed` estimators: shuffle a few folds' rows to disk, train on them, then predict."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from dask.utils import format_bytes

from daskconform.errors import TooLargeError
from daskconform.fitting.engines.base import Engine
from daskconform.fitting.engines.incremental.scratch import MORE_DISK, free_disk, scratch_space
from daskconform.fitting.engines.incremental.shuffle import Shuffle, block_runs, load_bytes
from daskconform.fitting.engines.incremental.summary import TrainingSummary
from daskconform.fitting.engines.incremental.training import train
from daskconform.fitting.engines.refit.builder import build
from daskconform.fitting.engines.refit.engine import RefitEngine
from daskconform.fitting.engines.refit.finished import as_output, failed
from daskconform.fitting.engines.refit.predicting import add_models, predicting_cost
from daskconform.fitting.introspection import classifies
from daskconform.fitting.models.removal import can_drop
from daskconform.fitting.results import FitResults, by_panel
from daskconform.fitting.spec import FitInfo, FitSpec
from daskconform.learners.streamed import Batching, Streamed, StreamedFit
from daskconform.runtime.costs import Cost, Requirement
from daskconform.runtime.resources import Resources
from daskconform.runtime.run import Run, Step

SMALL_BYTES = 128 * 2**20
WAVE = 32  # candidates of each fold whose models are held at one time
_COPIES = 4  # of a load or a batch, at a task's peak


def _streamed_candidates(spec: FitSpec) -> np.ndarray:
    mask = np.zeros(len(spec.candidates), dtype=bool)
    for family, span in spec.candidates.spans() if spec.shortcuts else ():
        mask[span] = [type(template) is Streamed for template in family.templates()]
    return mask


class InMemoryEngine(RefitEngine):
    """For training rows that are few, or in this process already: ``Streamed.fit`` gives the same models."""

    name = "streamed"

    def covers(self) -> np.ndarray:
        table, resources = self.job.table, self.job.resources
        large = self.spec.split.n_used * table.row_bytes > min(resources.task_memory // 8, SMALL_BYTES)
        too_large = resources.known and self.requirement(resources).nbytes > resources.memory
        return _streamed_candidates(self.spec) & (not (too_large or (large and (table.lazy or resources.cluster))))


@dataclass
class _Schedule:
    """How some candidates are trained, as far as can be told without the data."""

    by_batching: dict[Batching, list[int]] = field(default_factory=lambda: defaultdict(list))  # as of fold 0
    failures: list[FitInfo] = field(default_factory=list)  # of the candidates that cannot be streamed
    held: set[int] = field(default_factory=set)  # the columns that some candidate may hold constant
    classes: bool = False  # whether y holds labels

    @classmethod
    def of(cls, spec: FitSpec, candidates: np.ndarray) -> "_Schedule":
        schedule = cls()
        for candidate in candidates.tolist():
            try:
                estimator = build(spec.for_fold(0), candidate)
                batching = StreamedFit(estimator).batching
            except Exception as error:
                schedule.failures.append(failed(spec, "The fit", candidate, 0, error).info)
                continue
            schedule.by_batching[batching].append(candidate)
            schedule.classes |= classifies(estimator)
            if not can_drop(estimator):
                schedule.held.update(np.flatnonzero(~spec.sees(candidate)).tolist())
        return schedule


def _waves(candidates: Sequence[int]) -> list[tuple[int, list[int]]]:
    """Runs of candidates that are trained together, each with its panel."""
    panels = by_panel(np.array(candidates))
    return [(panel, own[first : first + WAVE].tolist()) for panel, own in panels for first in range(0, len(own), WAVE)]


class IncrementalEngine(Engine):
    """It covers `Streamed` estimators, on any number of rows."""

    name = "streamed"
    takes_weights = takes_fit_params = True

    def covers(self) -> np.ndarray:
        return _streamed_candidates(self.spec)

    def steps(self, candidates: np.ndarray) -> list[Step[object]]:
        schedule = _Schedule.of(self.spec, candidates)
        return [Step("shuffling and training", partial(self._fit, candidates), partial(self._cost, schedule))]

    def _folds_at_once(self, resources: Resources) -> int:
        """Each has its own copy of the rows on disk, so no more than there are threads to train them."""
        return min(self.spec.split.n_fits, resources.threads)

    def _cost(self, schedule: _Schedule, resources: Resources) -> Cost:
        table, split, alike = self.job.table, self.spec.split, schedule.by_batching
        rows = int(min(max((batching.size for batching in alike), default=1), split.train_sizes.max()))
        nbytes = int(_COPIES * max(load_bytes(resources), rows * table.row_bytes))
        what = f"Each batch has about {rows:,} rows ({format_bytes(int(rows * table.row_bytes))})"
        need = Requirement(nbytes, what, "Give dc.Streamed a smaller batch_size, or use larger workers.")
        fold_groups = math.ceil(split.n_fits / self._folds_at_once(resources))
        shuffles, waves = fold_groups * len(alike), fold_groups * sum(len(_waves(own)) for own in alike.values())
        fits = split.n_fits * sum(map(len, alike.values()))
        shuffling = Cost(
            tasks=shuffles * len(block_runs(table, resources)),
            task_bytes=3 * max(table.block_bytes, load_bytes(resources)),
            passes=shuffles * (1 if split.bins is None else 2),  # such a split's training rows are counted first
        )
        training = Cost(tasks=min(fits, waves * resources.threads), task_bytes=nbytes, fits=fits, requires=need)
        return shuffling + training + predicting_cost(self.job, waves) + Cost(estimate=True)

    def _fit(self, candidates: np.ndarray, run: Run) -> None:
        fitted = self.results(run)
        schedule = _Schedule.of(self.spec, fitted.take(self.name, candidates))
        fitted.record(schedule.failures)
        for alike in schedule.by_batching.values():
            left = [f for f in range(self.spec.split.n_fits) if any((f, c) not in fitted.resumed for c in alike)]
            at_once = min(self._folds_at_once(run.resources), self._folds_on_disk(run)) if left else 1
            for first in range(0, len(left), at_once):
                self._fit_folds(fitted, schedule, alike, left[first : first + at_once])

    def _fit_folds(self, fitted: FitResults, schedule: _Schedule, alike: list[int], folds: list[int]) -> None:
        """Fit candidates that have the same batches, from one shuffle of these folds' rows."""
        batchings = {fold: StreamedFit(build(self.spec.for_fold(fold), alike[0])).batching for fold in folds}
        summarise = partial(TrainingSummary.of, classes=schedule.classes, held=np.array(sorted(schedule.held), int))
        with scratch_space(fitted.run.client) as scratch:
            shuffle = Shuffle(fitted, scratch, batchings, summarise)
            for panel, wave in _waves(alike):
                if wanted := [(fold, c) for fold in folds for c in wave if (fold, c) not in fitted.resumed]:
                    output = as_output(train(fitted, shuffle, wanted))
                    add_models(fitted, panel, [fitted.run.share(output)], list(output.infos))

    def _folds_on_disk(self, run: Run) -> int:
        needed = int(self.spec.split.train_sizes.max() * self.job.table.row_bytes)
        free = free_disk(run.client)
        if free is not None and needed > free:
            raise TooLargeError(
                f"Streamed shuffles {format_bytes(needed)} of training rows through scratch files, but there is "
                f"only {format_bytes(free)} of free disk for them. {MORE_DISK}"
            )
        return 1 if free is None else max(1, free // (2 * needed))
