"""Solving the fits on one design: within tasks if its rows are few, and else by passes over its blocks."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeVar

import numpy as np

from daskconform.data.block import Block
from daskconform.data.table import HeldTable
from daskconform.fitting.engines.glm.features import PlainFeatures, encode, values_in_row
from daskconform.fitting.engines.glm.fold import FoldDescent, FoldProblems
from daskconform.fitting.engines.glm.overview import Overview
from daskconform.fitting.engines.glm.shape import GlmShape
from daskconform.fitting.engines.glm.sums import GlmRows, block_sums
from daskconform.fitting.preprocessing.design import Design
from daskconform.fitting.results import FitResults
from daskconform.fitting.spec import FitSpec
from daskconform.runtime.context import stop_if_cancelled
from daskconform.runtime.reduction import Reduction, Saving, reduce_all, reduce_table
from daskconform.store.checkpoints import Checkpoint, Checkpoints

_VALUES_AT_ONCE = 2**21  # that a task encodes
T = TypeVar("T")


class GlmSolver:
    """One design's encoded rows, and their ``overview`` for these folds. Making it costs a pass."""

    def __init__(
        self, fitted: FitResults, design: Design | PlainFeatures, labels: np.ndarray, folds: list[int], shape: GlmShape
    ) -> None:
        self.run, self.spec, self.shape = fitted.run, fitted.shared_spec, shape
        run, table = fitted.run, fitted.table
        self.table, self._encoding = table, [run.share(design), labels]
        nbytes = 8 * table.rows * (shape.values + 3)
        if not shape.is_small and nbytes <= run.resources.total_memory // 4:  # then read and encode only once
            stage = run.stage()
            held = stage.keep([stage.add(encode, stage.block(table, i), *self._encoding) for i in range(table.blocks)])
            self.table = HeldTable(
                schema=table.schema, bounds=table.bounds, nbytes=nbytes, target=table.target, held=held
            )
            self._encoding = []
        job = Reduction(Overview.of, [self.spec, folds, len(labels), shape.sample_rows / shape.rows], Overview.merge)
        (self._overview,) = reduce_all(run, self.table, [self._on_encoded(job)])
        stage = run.stage()
        self.overview: Overview = stage.gather([stage.add(_without_sample, self._overview, weight=0)])[0]

    def solve(self, folds: Sequence[FoldProblems], store: Checkpoints | None) -> list[np.ndarray]:
        """For each fold, the `FoldDescent.solutions` of the same candidates."""
        found: Sequence[np.ndarray | None] = [None] * len(folds)
        if self.shape.is_small or (self.shape.sample_rows and not folds[0].patience):
            found = self._solve_gathered(folds, store)
            if self.shape.is_small:
                return found
        return list(self._solve_by_passes(folds, found, store))

    def _on_encoded(self, job: Reduction) -> Reduction:
        """A reduction of encoded blocks, as one of the blocks of ``table``."""
        if not self._encoding:
            return job
        arguments = [*self._encoding, job.function, job.combine, *job.arguments]
        return replace(job, function=_encode_and_reduce, arguments=arguments)

    def _solve_gathered(self, folds: Sequence[FoldProblems], store: Checkpoints | None) -> list[np.ndarray]:
        stage, count, tasks = self.run.stage(unit="fits"), len(folds[0].penalties), []
        for own in self.shape.fold_runs(len(folds), count):
            arguments = self._overview, self.spec, self.run.share(folds[own]), not self.shape.is_small
            weight, nbytes = count * len(folds[own]), self.shape.gathered_bytes(count)
            tasks.append(stage.add(_solve_folds, *arguments, store, str(own.start), weight=weight, nbytes=nbytes))
        return [solutions for part in stage.gather(tasks) for solutions in part]

    def _solve_by_passes(
        self, folds: Sequence[FoldProblems], starts: Sequence[np.ndarray | None], store: Checkpoints | None
    ) -> Iterator[np.ndarray]:
        step = self.shape.folds_at_once(len(folds[0].penalties), self.run.resources)
        for first in range(0, len(folds), step):
            together = zip(folds[first : first + step], starts[first : first + step], strict=True)
            descents = [FoldDescent(problems, self.shape.rows, start) for problems, start in together]
            while self._one_pass(descents, store):
                pass
            yield from (descent.solutions() for descent in descents)

    def _one_pass(self, descents: Sequence[FoldDescent], store: Checkpoints | None) -> bool:
        """Advance every running fit. False if there is none."""
        running = {descent: query for descent in descents if (query := descent.query()) is not None}
        if not running:
            return False
        queries = list(running.values())
        # A resumed run retraces its steps from the saved sums, as far as it asks for the same ones.
        name = hashlib.sha256(repr([descent.progress for descent in running]).encode()).hexdigest()[:16]
        job = Reduction(
            block_sums,
            [self.spec, self.run.share(queries)],
            _add_each,
            width=sum(query.coef.size for query in queries) // 16,
            result_bytes=sum(query.coef.nbytes + len(query.anchors) * self.shape.hessian_bytes for query in queries),
            saving=Saving(store and store.within(name), _as_arrays, _as_list),
        )
        sums = reduce_table(self.run, self.table, self._on_encoded(job))
        with np.errstate(all="ignore"):
            for descent, gradients, grams in zip(running, sums[::2], sums[1::2], strict=True):
                descent.advance(gradients, grams)
        return True


def _encode_and_reduce(
    block: Block,
    design: Design | PlainFeatures,
    labels: np.ndarray,
    function: Callable[..., T],
    combine: Callable[[T, T], T],
    *arguments: object,
) -> T:
    """A run of rows at a time, since an encoded block can be several times as large as the block."""
    length = max(_VALUES_AT_ONCE // max(values_in_row(design), 1), 1)
    runs = (block.take(slice(first, first + length)) for first in range(0, len(block), length))
    return reduce(combine, (function(encode(rows, design, labels), *arguments) for rows in runs))


def _without_sample(overview: Overview) -> Overview:
    return replace(overview, sample=None)


def _solve_folds(
    overview: Overview,
    spec: FitSpec,
    folds: Sequence[FoldProblems],
    is_sample: bool,
    store: Checkpoints | None,
    name: str,
) -> list[np.ndarray]:
    if store is not None and (saved := store.named(name)) is not None:
        return _as_list(store.load(saved.files[0]))
    assert overview.sample is not None
    solutions = []
    for problems in folds:
        stop_if_cancelled()
        rows = spec.split.train_rows(overview.sample, problems.loss.fold)
        solutions.append(problems.solve(GlmRows(overview.sample, spec, problems.loss, rows), is_sample))
    if store is not None:
        store.commit(Checkpoint([store.write(_as_arrays(solutions), 0, 0)]), name)
    return solutions


def _add_each(*parts: list[np.ndarray]) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        return [sum(same[1:], same[0]) for same in zip(*parts, strict=True)]


def _as_arrays(arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
    return {str(at): array for at, array in enumerate(arrays)}


def _as_list(arrays: dict[str, np.ndarray]) -> list[np.ndarray]:
    return [arrays[str(at)] for at in range(len(arrays))]
