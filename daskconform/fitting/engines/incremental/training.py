"""Passes over shuffled rows, in rounds of a few seconds.

After each round the models come back to the client. So a lost worker costs one round, and Dask has no long
chain of tasks to load ahead of, or to compute again.
"""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from daskconform.errors import ClusterError
from daskconform.fitting.engines.incremental.in_progress import FitInProgress
from daskconform.fitting.engines.incremental.scratch import ScratchLostError
from daskconform.fitting.engines.incremental.shuffle import BatchedRows, Shuffle, ShuffledFold
from daskconform.fitting.engines.refit.finished import FinishedFit, died, failed, finish
from daskconform.fitting.results import FitResults
from daskconform.fitting.spec import FitSpec
from daskconform.runtime.context import fitting, stop_if_cancelled
from daskconform.runtime.run import Run

ROUND_SECONDS = 10.0
_RUN_ALONE_AFTER, _GIVE_UP_AFTER = 2, 5  # rounds in a row that came to nothing


@dataclass
class FitGroup:
    """Fits of one fold that one task trains, from one reading of each batch."""

    fold: int
    fits: list[FitInProgress]
    buckets: int = 0  # read so far, over all passes
    failed_rounds: int = 0  # rounds in a row that came to nothing
    deaths: int = 0  # those of them in which the cluster lost a worker
    lost: str | None = None  # a worker whose files could not be read
    finished: list[FinishedFit] = field(default_factory=list)

    def learn(self, spec: FitSpec, number: int, batch: BatchedRows) -> None:
        for fit in list(self.fits):
            stop_if_cancelled()
            try:
                fit.learn(number, batch.X, batch.y, batch.weights)
            except Exception as error:
                self.finished.append(failed(spec, "The fit", fit.info.candidate, self.fold, error, batch.X))
                self.fits.remove(fit)

    def finish_those_done(self, spec: FitSpec, rows: ShuffledFold) -> None:
        self.finished += [finish(spec, fit.model, fit.info, {}, rows.first_row) for fit in self.fits if fit.done]
        self.fits = [fit for fit in self.fits if not fit.done]


def _train(spec: FitSpec, group: FitGroup, rows: ShuffledFold, seconds: float) -> FitGroup:
    group, deadline = copy.deepcopy(group), time.monotonic() + seconds  # Dask may run a task twice
    with fitting():
        group.finish_those_done(spec, rows)
        while group.fits:
            try:
                # Whatever can be lost is read before the bucket's first batch is given out.
                for number, batch in rows.batches(group.buckets % rows.layout.buckets):
                    group.learn(spec, number, batch)
            except ScratchLostError as lost:
                group.lost = lost.args[0]
                break
            group.buckets += 1
            if group.buckets % rows.layout.buckets == 0:
                for fit in group.fits:
                    fit.end_pass()
                group.finish_those_done(spec, rows)
            if time.monotonic() > deadline:
                break
    return group


def train(fitted: FitResults, shuffle: Shuffle, wanted: Sequence[tuple[int, int]]) -> list[FinishedFit]:
    """Fit each (fold, candidate) on this shuffle's batches. The fits come back in order."""
    spec, finished, fits = fitted.spec, [], defaultdict(list)
    for fold, candidate in wanted:
        try:
            fit = FitInProgress(spec, candidate, fold, shuffle.summaries[fold])
        except Exception as error:
            finished.append(failed(spec, "The fit", candidate, fold, error))
        else:
            fits[fold].append(fit)
    each = math.ceil(fitted.run.resources.threads / max(len(fits), 1))
    groups = [FitGroup(fold, own[i::each]) for fold, own in fits.items() for i in range(min(each, len(own)))]
    while active := [group for group in groups if group.fits]:
        # A fit that kills its worker sets back all others too. Suspects run alone, halved until one fit is left.
        suspect = next((group for group in active if group.failed_rounds >= _RUN_ALONE_AFTER), None)
        if suspect is not None and len(suspect.fits) > 1:
            groups.append(FitGroup(suspect.fold, suspect.fits[1::2], suspect.buckets, _RUN_ALONE_AFTER))
            suspect.fits, suspect.failed_rounds, suspect.deaths = suspect.fits[::2], _RUN_ALONE_AFTER, 0
        elif suspect is not None and suspect.failed_rounds >= _GIVE_UP_AFTER:
            finished.append(_give_up(spec, suspect))
        else:
            _round(fitted, shuffle, active if suspect is None else [suspect], groups)
    return sorted(finished + [fit for group in groups for fit in group.finished], key=lambda fit: fit.info[:2])


def _round(fitted: FitResults, shuffle: Shuffle, chosen: Sequence[FitGroup], groups: Sequence[FitGroup]) -> None:
    run, first = fitted.run, chosen[0]
    shuffle.restore({group.lost for group in groups if group.lost})
    for group in groups:
        group.lost = None
    passes, share = divmod(first.buckets / shuffle.layouts[first.fold].buckets, 1)
    stage, tasks = run.stage(), []
    stage.detail = f" (pass {passes + 1:.0f}, {share:.0%})"
    for group in chosen:
        arguments = replace(group, finished=[]), shuffle.of_fold(group.fold), ROUND_SECONDS
        tasks.append(stage.add(_train, fitted.shared_spec, *arguments))
    before = _workers(run)
    refs = stage.keep(tasks, survive_kills=True)
    trained = iter(run.fetch([ref for ref in refs if ref is not None]))
    worker_left = bool(before - _workers(run))
    for group, ref in zip(chosen, refs, strict=True):
        after = FitGroup(group.fold, group.fits, group.buckets) if ref is None else next(trained)
        if after.buckets == group.buckets:
            group.failed_rounds += 1
            group.deaths += worker_left or ref is None
        else:
            group.failed_rounds = group.deaths = 0
        group.fits, group.buckets, group.lost = after.fits, after.buckets, after.lost
        group.finished += after.finished


def _workers(run: Run) -> set[str]:
    return set() if run.client is None else set(run.client.nthreads())


def _give_up(spec: FitSpec, group: FitGroup) -> FinishedFit:
    if group.deaths < _GIVE_UP_AFTER - _RUN_ALONE_AFTER:
        raise ClusterError(
            f"Streamed's shuffled rows could not be read back from the worker {group.lost}, {_GIVE_UP_AFTER} times "
            "in a row. Check that the workers can reach each other, and that nothing empties their local directories."
        )
    return died(spec, group.fits.pop().info.candidate, group.fold)
