"""The spread model of a normalised score: a second fit, to the absolute residuals of the first.

Each fit of each candidate gets a spread model of its own, on the same training rows. To the engines these are plain
fits of one estimator, on a table whose y has a column of residuals for each.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from dask.task_spec import Task
from sklearn.frozen import FrozenEstimator

from daskconform.data.block import Block
from daskconform.data.splits import Split
from daskconform.data.splits.base import OtherTrainingSets
from daskconform.data.table import Broadcast, Table
from daskconform.data.types import Estimator
from daskconform.errors import InputError
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.dispatch import FitPlan
from daskconform.fitting.models.arguments import weight_keyword
from daskconform.fitting.predictions import Index, PredictionReader, Predictor
from daskconform.fitting.refusals import has_kernel, is_pairwise
from daskconform.fitting.responses import Response
from daskconform.fitting.results import FitJob, FitResults, Predictions
from daskconform.fitting.spec import HELD_OUT, NEW, TRAINING, FitSpec
from daskconform.fitting.target_scale import TargetScales
from daskconform.runtime.context import TaskContext, call_within
from daskconform.runtime.costs import Cost
from daskconform.runtime.executor import Ref
from daskconform.runtime.reduction import Reduction, add_up, reduce_table
from daskconform.runtime.resources import Resources
from daskconform.runtime.run import Run, Step, checked_costs
from daskconform.runtime.stage import Stage
from daskconform.stats.spread import floored, spread_floor

_RESIDUALS_AT_ONCE = 2**23
_ROWS_AT_ONCE = 2**14


@dataclass(frozen=True)
class Spread:
    """A spread ``estimator``. It learns residuals that are out of fold in ``cv`` folds; with None, in sample."""

    estimator: Estimator
    cv: int | None


def plan_with_spread(job: FitJob, spread: Spread, scales: Step[TargetScales] | None) -> FitPlan:
    """The plan of a job whose predictions have the outputs "prediction" and "spread"."""
    if has_kernel(job.spec.candidates, job.table.rows, job.spec.schema.width) and not is_pairwise(spread.estimator):
        raise InputError(
            "X is a precomputed kernel or matrix of distances, so the spread estimator must take one too, as "
            'KernelRidge(kernel="precomputed") does.'
        )
    if job.spec.weighted:
        weight_keyword(spread.estimator)
    fits = _SpreadFits(job, spread)
    plan = FitPlan(job if fits.cv else replace(job, targets={**job.targets, TRAINING: job.table}))

    def work(run: Run) -> None:
        fits.add_to(plan.results(run), TargetScales() if scales is None else run.result(scales))

    plan.steps.append(Step("fitting the spread", work, fits.cost))
    plan.engines += fits.plans[-1].engines
    return plan


class FitList(Split):
    """Fit i is fit ``fits[i][1]`` of the split ``fits[i][0]``. All train within the training rows of ``outer``."""

    def __init__(self, outer: Split, fits: Sequence[tuple[Split, int]]) -> None:
        self.rows, self.bins, self._outer, self._fits = outer.rows, outer.bins, outer, fits

    @cached_property
    def test_sizes(self) -> np.ndarray:
        return np.array([split.test_sizes[fit] if fit < split.n_folds else 0 for split, fit in self._fits])

    @cached_property
    def train_sizes(self) -> np.ndarray:
        return np.array([split.train_sizes[fit] for split, fit in self._fits])

    @cached_property
    def n_used(self) -> int:
        return self._outer.n_used

    def fold_of(self, block: Block) -> np.ndarray:
        raise TypeError("Several of these fits may score one row. Ask for the test_rows of each.")

    def trains(self, block: Block, fit: int) -> np.ndarray:
        split, own = self._fits[fit]
        return split.trains(block, own)

    def test_rows(self, block: Block, fit: int) -> np.ndarray:
        split, own = self._fits[fit]
        return split.test_rows(block, own)

    def used_rows(self, block: Block) -> np.ndarray:
        return self._outer.used_rows(block)


class _FirstRow(OtherTrainingSets):
    """For a frozen model, which is given one row, only to be matched to its columns."""

    @property
    def train_sizes(self) -> np.ndarray:
        return np.ones_like(self.base.train_sizes)

    def trains(self, block: Block, fit: int) -> np.ndarray:
        return block.positions == 0


@dataclass(frozen=True)
class _Group:
    """The spread models that are fitted together: one for each fold and, within it, each candidate."""

    folds: range
    candidates: range


class _Residuals(NamedTuple):
    """Where a group's residuals come from: the inner fits' held-out predictions or, if ``cv`` is 0, in-sample ones."""

    context: TaskContext
    predictions: Predictions
    group: _Group
    cv: int
    scales: Ref


class _SpreadFits:
    """The jobs that fit the spread models of one job's fits."""

    def __init__(self, job: FitJob, spread: Spread) -> None:
        self.job, self.estimator = job, spread.estimator
        self.frozen = isinstance(spread.estimator, FrozenEstimator)
        fewest = int(job.spec.split.train_sizes.min())
        self.cv = min(spread.cv, fewest) if spread.cv and fewest > 1 else 0
        # Groups bound the residuals that a block holds. They key the saved work, so only the data's shape sets them.
        size = max(16, min(job.spec.schema.width, 128), min(_RESIDUALS_AT_ONCE // job.table.rows, 256))
        self._candidates = _runs(len(job.spec.candidates), size)
        self._folds = _runs(job.spec.split.n_fits, max(1, size // len(job.spec.candidates)))

    @cached_property
    def plans(self) -> list[FitPlan]:
        """The plans of all jobs, for their costs and engines."""
        jobs = [self._inner_job(folds) for folds in self._folds] if self.cv else []
        jobs += [self._spread_job(_Group(folds, own), None) for folds in self._folds for own in self._candidates]
        return [FitPlan(job) for job in jobs]

    def cost(self, resources: Resources) -> Cost:
        floors = Cost.of_passes(self.job.table, self.frozen * len(self._folds) * len(self._candidates))
        return sum((cost for plan in self.plans for cost in checked_costs(plan.steps, resources)), floors)

    def add_to(self, fitted: FitResults, scales: TargetScales) -> None:
        """Fit the spread models, and make them the second output of ``fitted``'s predictions."""
        run, models = fitted.run, []
        shared, context = run.share(scales), TaskContext(run.settings, cores=1)
        for folds in self._folds:
            first = FitPlan.fit_now(run, self._inner_job(folds)) if self.cv else fitted
            for candidates in self._candidates:
                group, source = _Group(folds, candidates), first.by_target[HELD_OUT if self.cv else TRAINING]
                residuals = _Residuals(context, source.reader(candidates), group, self.cv, shared)
                second = FitPlan.fit_now(run, self._spread_job(group, residuals))
                models.append((group, self._floors(fitted, group, second, scales), second.by_target))
                for name in (*first.engines, *second.engines):
                    fitted.engines[name] += first.engines.get(name, 0) + second.engines.get(name, 0)
        for target in (HELD_OUT, NEW):
            spreads = [(group, floors, predictions[target]) for group, floors, predictions in models]
            fitted.by_target[target] = _PredictionsWithSpread(**vars(fitted.by_target[target]), spreads=spreads)
            fitted.by_target[target].costly |= any(own.costly for *_, own in spreads)

    def _plain_spec(self, split: Split, fold_names: Iterable[str]) -> FitSpec:
        """The job's candidates on other training sets, with nothing recorded but their predictions."""
        spec = self.job.spec
        return FitSpec(
            spec.candidates,
            split,
            spec.schema,
            spec.seed,
            spec.shortcuts,
            weighted=spec.weighted,
            fit_params=spec.fit_params,
            fold_names=list(fold_names),
        )

    def _inner_job(self, folds: range) -> FitJob:
        """The candidates' fits on all but one of ``cv`` parts of each of these folds' training rows."""
        spec = self.job.spec
        nested = [spec.split.nested(fold, self.cv, spec.seed) for fold in folds]
        names = [f"inner fold {k + 1} of {self.cv} of {spec.fold_name(fold)}" for fold in folds for k in range(self.cv)]
        split = FitList(spec.split, [(own, k) for own in nested for k in range(self.cv)])
        inner = self._plain_spec(split, names)
        return replace(self.job, spec=inner, targets={HELD_OUT: self.job.table}, keep_models=False)

    def _spread_job(self, group: _Group, residuals: _Residuals | None) -> FitJob:
        spec, table = self.job.spec, self.job.table
        folds = [fold for fold in group.folds for _ in group.candidates]
        split = _FirstRow(spec.split) if self.frozen else spec.split
        own = replace(
            self._plain_spec(FitList(split, [(split, fold) for fold in folds]), map(spec.fold_name, folds)),
            candidates=Candidates.of(self.estimator, role="the spread estimator"),
            fit_params={},  # they are the model's
            y_per_fold=True,
        )
        like = {name: getattr(table, name) for name in ("schema", "bounds", "target", "graph", "lazy")}
        nbytes = table.nbytes + 8 * table.rows * (len(folds) - 1)
        with_residuals = _ResidualTable(**like, nbytes=nbytes, source=table, residuals=residuals)
        return replace(self.job, spec=own, table=with_residuals, subject="fit of the spread model")

    def _floors(self, fitted: FitResults, group: _Group, second: FitResults, scales: TargetScales) -> np.ndarray:
        """The least spread of each of the group's models: folds x candidates."""
        shape = len(group.folds), len(group.candidates)
        if self.frozen:
            totals = reduce_table(fitted.run, second.table, Reduction(_sum_of_y, [], add_up))
            means = totals.reshape(shape) / fitted.spec.split.train_sizes[group.folds, None]
        else:
            means = np.reshape([second.info(fit, 0).y_mean for fit in range(second.spec.split.n_fits)], shape)
        sizes = np.array([scales.size(fitted.table.target, candidate) for candidate in group.candidates])
        floor = partial(spread_floor, means, sizes)
        single = [candidate in fitted.single_precision for candidate in group.candidates]
        return np.where(single, floor(np.float32), floor(np.float64))


def _runs(count: int, length: int) -> list[range]:
    return [range(first, min(first + length, count)) for first in range(0, count, length)]


def _sum_of_y(block: Block) -> np.ndarray:
    return block.y.sum(axis=0)


@dataclass(kw_only=True)
class _ResidualTable(Table):
    """The rows of ``source``, with a group's absolute residuals as y."""

    source: Table
    residuals: _Residuals | None  # None while only planning
    lazy: bool = False

    def node(self, index: int, broadcast: Broadcast) -> Task:
        assert self.residuals is not None
        context, predictions, *arguments = self.residuals
        block, reader = self.source.node(index, broadcast), predictions.for_block(None, index)
        return Task(None, call_within, context, _with_residuals, block, reader, *arguments)


def _with_residuals(block: Block, reader: PredictionReader, group: _Group, cv: int, scales: TargetScales) -> Block:
    """The block with a column of y for each of the group's spread models, which is 0 outside its training rows."""
    residuals = np.zeros((len(group.folds), len(group.candidates), len(block)))
    for slot, fold in enumerate(group.folds):
        for fit, rows in _residual_rows(reader.spec, block, range(slot * cv, (slot + 1) * cv) if cv else [fold], cv):
            predictions = reader.predict(block, rows, range(fit, fit + 1))[0]
            residuals[slot][:, rows] = scales.absolute_residuals(block.y[rows], predictions, fold, group.candidates)
    return block.with_values(y=residuals.reshape(-1, len(block)).T)


def _residual_rows(spec: FitSpec, block: Block, fits: Sequence[int], cv: int) -> Iterator[tuple[int, np.ndarray]]:
    for fit in fits:
        rows = spec.split.test_rows(block, fit) if cv else spec.split.train_rows(block, fit)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            yield fit, rows[first : first + _ROWS_AT_ONCE]


class _PredictionAndSpread(Response):
    outputs = ("prediction", "spread")


@dataclass
class _PredictionsWithSpread(Predictions):
    """``spreads`` has each group, its floors, and its spread models' predictions."""

    spreads: Sequence[tuple[_Group, np.ndarray, Predictions]] = field(default_factory=list)

    def for_block(self, stage: Stage | None, index: int) -> Ref:
        groups = [(group, floors) for group, floors, _ in self.spreads]
        readers = [own.for_block(stage, index) for *_, own in self.spreads]
        return Task(None, ReaderWithSpread, super().for_block(stage, index), groups, *readers)


class ReaderWithSpread(PredictionReader):
    """Reads the predictions of ``models`` and their spreads. Each group, with its floors, has one of ``spreads``."""

    def __init__(
        self, models: PredictionReader, groups: Sequence[tuple[_Group, np.ndarray]], *spreads: PredictionReader
    ) -> None:
        self._spreads = [(*group, spread) for group, spread in zip(groups, spreads, strict=True)]
        both = _ModelsWithSpread(models, self._spreads)
        super().__init__(replace(models.spec, response=_PredictionAndSpread()), models.candidates, [both])

    @classmethod
    def of_one_model(cls, models: PredictionReader, spreads: PredictionReader, floors: np.ndarray) -> Self:
        """For one candidate, with a spread model and a floor for each of its fits."""
        return cls(models, [(_Group(range(len(floors)), range(1)), floors[:, None])], spreads)

    def spread_models(self) -> list[tuple[Any, float]]:
        """For each fit of its only candidate: the spread model as an ordinary fitted estimator, and its floor."""
        return [
            (reader.estimator(fit), floor)
            for _, floors, reader in self._spreads
            for fit, floor in enumerate(floors[:, 0].tolist())
        ]


class _ModelsWithSpread(Predictor):
    fold = table = None

    def __init__(
        self, models: PredictionReader, spreads: Sequence[tuple[_Group, np.ndarray, PredictionReader]]
    ) -> None:
        self._models, self._spreads, self.candidates = models, spreads, models.candidates
        self.costly = models.costly or any(reader.costly for *_, reader in spreads)

    def only(self, wanted: np.ndarray) -> Predictor:
        return _ModelsWithSpread(self._models.only(self.candidates[wanted]), self._spreads)

    def fill(self, spec: FitSpec, block: Block, rows: Index, folds: range, where: Index, out: np.ndarray) -> None:
        predictions = self._models.predict(block, rows, folds)
        spreads = np.empty_like(predictions)
        for group, floors, reader in self._spreads:
            first, last = max(folds.start, group.folds.start), min(folds.stop, group.folds.stop)
            if first >= last:
                continue
            own, count = slice(first - group.folds.start, last - group.folds.start), len(group.candidates)
            raw = reader.predict(block, rows, range(own.start * count, own.stop * count))
            values = floored(raw.reshape(last - first, count, -1), floors[own, :, None])
            slots = slice(*np.searchsorted(self.candidates, [group.candidates.start, group.candidates.stop]))
            wanted = self.candidates[slots] - group.candidates.start
            spreads[first - folds.start : last - folds.start, slots] = values[:, wanted]
        out[..., 0][:, where], out[..., 1][:, where] = predictions, spreads

    def estimator(self, spec: FitSpec, candidate: int, fold: int) -> Any:
        models = self._models if len(self.candidates) == 1 else self._models.only(np.array([candidate]))
        return models.estimator(fold)
