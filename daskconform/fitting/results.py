"""The results of a family of fits, as the client sees them. The predictions themselves stay on the workers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
from dask.task_spec import Task

from daskconform.data.table import Table
from daskconform.fitting.predictions import PredictionReader, narrowed, stacked
from daskconform.fitting.spec import HELD_OUT, NEW, PANEL, TRAINING, FitInfo, FitSpec
from daskconform.runtime.executor import Ref
from daskconform.runtime.resources import Resources
from daskconform.runtime.run import Run
from daskconform.runtime.stage import Stage
from daskconform.stats.grouping import grouped
from daskconform.store.checkpoints import Checkpoints

T = TypeVar("T")

_JOINED_ABOVE = 64  # outputs of one panel
# CVC's products of more candidates cost far more than reading the rows. They keep their own pass, which can resume.
_MOST_FORESEEN = 256


@dataclass
class FitJob:
    """What an engine is given: the fits, their training table, and the table of each target to predict."""

    spec: FitSpec
    table: Table
    targets: Mapping[str, Table]  # under HELD_OUT, TRAINING or NEW
    resources: Resources  # those at the time of planning
    keep_models: bool = False  # so that rows not known yet can be predicted
    subject: str = "fit"  # what a refusal calls one fit

    @property
    def wants_squared_errors(self) -> bool:
        """Whether `FitResults.squared_errors` could save a pass over the data, and follow from the folds' moments."""
        spec = self.spec
        is_plain = spec.split.is_partition and not (spec.split.is_leave_one_out or spec.weighted or spec.y_per_fold)
        return self.table.lazy and spec.measure and is_plain and 1 < len(spec.candidates) <= _MOST_FORESEEN


@dataclass
class Predictions:
    """Where one target's predictions are. As an argument of a pass over blocks, it becomes a `PredictionReader`."""

    spec: Ref
    target: str
    count: int  # of candidates
    outputs: dict[tuple[int, int | None], list[Ref]] = field(default_factory=lambda: defaultdict(list))
    chosen: np.ndarray | None = None
    costly: bool = False  # whether reading them calls users' models, so that a block is worth dividing among threads

    @property
    def candidates(self) -> np.ndarray:
        return np.arange(self.count) if self.chosen is None else self.chosen

    def add(self, panel: int, output: Ref, block: int | None = None) -> None:
        """Add a `FitOutput` of one panel of candidates, which serves one block or all of them."""
        self.outputs[panel, block].append(output)

    def reader(self, candidates: Sequence[int] | np.ndarray | None = None) -> Self:
        """The task argument for these sorted candidates; by default, all."""
        return replace(self, chosen=None if candidates is None else np.asarray(candidates))

    def for_block(self, stage: Stage | None, index: int) -> Ref:
        candidates, outputs = self.candidates, []
        for panel, wanted in by_panel(candidates):
            for place in [(panel, None), (panel, index)]:
                refs = self.outputs.get(place, [])
                # A few candidates of a large panel are cut out first, so that the rest need not travel.
                if stage is not None and refs and self.count > PANEL and len(wanted) < PANEL // 2:
                    name = (id(self.outputs), place, wanted.tobytes())
                    if name not in stage.memo:
                        stage.memo[name] = stage.add(narrowed, self.target, wanted, *refs, weight=0)
                    refs = [stage.memo[name]]
                # Otherwise the graph would have an edge from every batch of fits to every block.
                elif stage is not None and place[1] is None and len(refs) > _JOINED_ABOVE and not self.costly:
                    if (name := (id(self.outputs), place, b"")) not in stage.memo:
                        stage.memo[name] = stage.add(stacked, *refs, weight=0)
                    refs = [stage.memo[name]]
                outputs += refs
        return Task(None, PredictionReader.of, self.spec, self.target, candidates, *outputs)


class FitResults:
    """What has been fitted in one run.

    ``complexity`` and ``size`` have a value for each candidate, summed over its folds, which is NaN if any is
    unknown. ``errors`` has the first error of each candidate that failed under ``FitSpec.exclude``.
    ``squared_errors`` has a candidate's sums over each fold's held-out rows, if its engine could foresee them without a
    pass. They may have lost digits, or miss rows that a Pipeline treats apart, so they must be checked.
    """

    def __init__(self, run: Run, job: FitJob) -> None:
        self.run, self.job, self.spec, self.table = run, job, job.spec, job.table
        count = len(job.spec.candidates)
        self.shared_spec = run.share(job.spec)
        self.by_target = {name: Predictions(self.shared_spec, name, count) for name in (HELD_OUT, TRAINING, NEW)}
        self.complexity, self.size = np.zeros(count), np.zeros(count)
        self.errors: dict[int, str] = {}
        self.squared_errors: dict[int, np.ndarray] = {}
        self.single_precision: set[int] = set()  # of candidates
        self.model_bytes = 0  # the size of the largest model that has been measured
        self.engines: dict[str, int] = defaultdict(int)  # how many candidates each has fitted
        self.checkpoints: Checkpoints | None = None
        self.resumed: set[tuple[int, int]] = set()  # the (fold, candidate) that an earlier attempt finished
        self.waiting = np.zeros(count, dtype=bool)  # the candidates that are wanted, and that no engine has taken
        self.handed_back: set[str] = set()  # sentences that say why
        self.prepared: dict[str, Any] = {}  # what engines keep from one step or round to the next
        self._models = self.by_target[NEW]
        self._infos: dict[tuple[int, int], FitInfo] = {}

    @property
    def held_out(self) -> Predictions:
        return self.by_target[HELD_OUT]

    @property
    def new(self) -> Predictions:
        return self.by_target[NEW]

    @property
    def engine(self) -> str:
        """The names of the engines that did the fits, joined by "+"."""
        return "+".join(name for name, count in self.engines.items() if count)

    @property
    def precision(self) -> type:
        return np.float32 if self.single_precision else np.float64

    def info(self, fold: int, candidate: int) -> FitInfo:
        """One fit's ``used``, ``exact_zeros``, ``penalty`` and ``y_mean``, as far as they were recorded."""
        return self._infos.get((fold, candidate)) or FitInfo(fold, candidate)

    def detach(self) -> PredictionReader:
        """A reader for any new rows, which can be pickled and outlives the cluster. It needs ``keep_models``."""
        return self._fetch(self.new)

    def estimator(self, candidate: int = 0, fold: int = -1) -> Any:
        """One fit as an ordinary fitted estimator of the columns that it saw. It needs ``keep_models``."""
        return self._fetch(self._models.reader([candidate])).estimator(fold % self.spec.split.n_fits)

    def _fetch(self, predictions: Predictions) -> PredictionReader:
        stage = self.run.stage()
        return stage.gather([stage.add(copy, predictions.for_block(stage, 0))])[0]

    # The rest is for engines.

    def take(self, engine: str, candidates: np.ndarray) -> np.ndarray:
        """Those of these candidates that are waiting. The engine must now fit them, or hand them back."""
        taken = candidates[self.waiting[candidates]]
        self.waiting[taken] = False
        self.engines[engine] += len(taken)
        return taken

    def hand_back(self, engine: str, candidates: np.ndarray, reason: str = "") -> None:
        """Leave candidates that an engine has found it cannot fit exactly to the refit engine.

        ``reason`` is as for `Engine.decline`. It is shown if their refits are then refused.
        """
        if reason:
            self.handed_back.add(f"The {engine} engine could not fit them, because {reason}.")
        self.waiting[candidates] = True
        self.engines[engine] -= len(candidates)

    def once(self, name: str, prepare: Callable[[], T]) -> T:
        """``prepare()``, computed at the first call with this name."""
        if name not in self.prepared:
            self.prepared[name] = prepare()
        return self.prepared[name]

    def add(self, panel: int, output: Ref) -> None:
        """Add a `FitOutput` that serves every block of every target."""
        for predictions in self.by_target.values():
            predictions.add(panel, output)

    def foresee(self, candidates: np.ndarray, function: Callable[..., np.ndarray], *arguments: Any) -> None:
        """Enter the ``squared_errors`` (folds x candidates) that a task gives."""
        stage = self.run.stage()
        (sums,) = stage.gather([stage.add(function, *arguments, weight=0)])
        self.squared_errors.update(zip(candidates.tolist(), sums.T, strict=True))

    def record(self, infos: Iterable[FitInfo]) -> None:
        for info in sorted(infos, key=lambda info: info[:2]):
            self.complexity[info.candidate] += np.nan if info.complexity is None else info.complexity
            self.size[info.candidate] += np.nan if info.size is None else info.size
            if info.single:
                self.single_precision.add(info.candidate)
            if info.error is not None:
                self.errors.setdefault(info.candidate, info.error)
            if info.used is not None or info.penalty or info.y_mean is not None:
                self._infos[info.fold, info.candidate] = info


def by_panel(candidates: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Sorted candidates, split at the edges of the panels."""
    return [(panel, candidates[own]) for panel, own in grouped(candidates // PANEL)]
