"""A Pipeline's front as fitted on each fold: the ordinary fitted steps, and the affine map that stands for them."""

import copy
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from daskconform.data.block import Features, own_copy, take_columns, take_rows
from daskconform.fitting.models.leaving_out import Held
from daskconform.fitting.predictions import Index, PredictionBatch
from daskconform.fitting.preprocessing.columns import Number, Output, columns_behind, row_runs
from daskconform.fitting.preprocessing.design import Design, DesignRows
from daskconform.fitting.spec import FitSpec, cause_of
from daskconform.fitting.transformers import is_placeholder

_DESIGNS_IN_A_BATCH = 4


@dataclass(eq=False)
class FoldFeatures:
    """One fold's features. They are ``steps.transform`` of the table's ``columns``, or ``design @ matrix + offset``."""

    columns: np.ndarray
    steps: Pipeline
    design: Design
    matrix: sparse.csr_array  # design's width x features
    offset: np.ndarray
    reads: sparse.csr_array  # features x the table's columns: which it is made from
    names: list[Hashable]  # equal across folds for the same feature
    sample: Features  # a few of its training rows

    @classmethod
    def of(
        cls,
        columns: np.ndarray,
        width: int,
        steps: Pipeline,
        design: Design,
        features: Sequence[Number],
        sample: Features,
    ) -> "FoldFeatures":
        """``width`` is the table's."""
        behind = [sorted(columns_behind(feature.source)) for feature in features]
        starts, read = np.cumsum([0, *map(len, behind)]), [column for own in behind for column in own]
        reads = sparse.csr_array((np.ones(len(read)), np.array(read, dtype=int), starts), (len(features), width))
        names: list[Hashable] = []
        repeats: Counter[Hashable] = Counter()
        for feature in features:
            source = feature.source
            name = (source.reads, source.index) if isinstance(source, Output) else source
            repeats[name] += 1
            names.append((name, repeats[name]))
        return cls(columns, steps, design, *design.affine_map(features), reads, names, sample)

    @property
    def width(self) -> int:
        return len(self.offset)

    def __sizeof__(self) -> int:
        return 500 * self.width + 150 * sum(map(len, self.design.levels.values()))

    def kept(self, columns: np.ndarray | None) -> np.ndarray | None:
        """From a mask of candidates x the table's columns, one of candidates x the features made from those alone."""
        return None if columns is None else (self.reads @ ~columns.T == 0).T

    def used(self, coef: np.ndarray) -> list[int]:
        """The table's columns behind the features whose coefficients are not 0."""
        return np.flatnonzero((coef != 0) @ self.reads).tolist()

    def held_out_rows(self, batch: PredictionBatch, fold: int) -> DesignRows | None:
        """The design of this fold's rows of a batch; None if they are better read on their own.

        Reading a run of a frame once, for all folds, is quicker than picking each fold's rows from it.
        """
        design, span, X = self.design, batch.span, batch.block.X
        if design not in batch.shared:
            is_compact = span.stop - span.start <= 2.5 * len(batch.rows) and design.n_numbers <= 4 * X.shape[1]
            if not (design.is_of_all_folds and is_compact and len(batch.shared) < _DESIGNS_IN_A_BATCH):
                return None
            batch.shared[design] = design.rows(take_rows(X, span))
        rows: DesignRows = batch.shared.pop(design) if fold == batch.folds[-1] else batch.shared[design]
        return rows.take(batch.rows[batch.segments[fold]] - span.start)

    def scores(
        self, X: Features, at: Index, rows: DesignRows, coef: np.ndarray, intercept: np.ndarray, kept: np.ndarray | None
    ) -> np.ndarray:
        """``coef @ features.T + intercept`` for the rows of X ``at`` these positions, whose design is ``rows``.

        The result is k x rows, with ``coef`` k x features; ``kept`` (k x the table's columns) marks what each of the k
        reads. Irregular rows go through the steps themselves, which may raise an error or leave a value missing.
        """
        with np.errstate(invalid="ignore", over="ignore"):
            values = rows.scores(self.matrix @ coef.T)
            values += (intercept + coef @ self.offset)[:, None]
            irregular = np.flatnonzero(rows.irregular)
            for run in row_runs(len(irregular), self.width) if len(irregular) else ():
                own = take_rows(X, np.r_[at][irregular[run]])
                if kept is not None and not kept.any(axis=0).all():  # what none of them reads must do no harm
                    own = Held.of(self.sample, np.flatnonzero(~kept.any(axis=0)))(own)
                features = self.transform(own)
                features = features if sparse.issparse(features) else np.asarray(features, dtype=np.float64)
                values[:, irregular[run]] = (features @ coef.T + intercept).T
        return values

    def transform(self, X: Features) -> Features:
        """What the steps themselves make of rows of the table."""
        features = own_copy(take_columns(X, self.columns))
        for _, step in self.steps.steps:
            features = features if is_placeholder(step) else step.transform(features)
        return features

    def pipeline(self, estimator: Pipeline) -> Pipeline:
        """A candidate's unfitted Pipeline, with these steps in place. Its last step still lacks its coefficients."""
        estimator.steps = [*copy.deepcopy(self.steps.steps), estimator.steps[-1]]
        last, features = estimator.steps[-1][1], self.transform(self.sample)
        last.n_features_in_ = self.width
        if all(isinstance(name, str) for name in getattr(features, "columns", [None])):
            last.feature_names_in_ = np.array(features.columns, dtype=object)
        return estimator


@contextmanager
def naming_failures(spec: FitSpec, candidate: int, fold: int, X: Features, at: Index) -> Iterator[None]:
    """Around a prediction of these rows of X, which a step in front may refuse, as for a level that it has not seen."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise spec.failure("The prediction", int(candidate), fold, cause_of(error), take_rows(X, at)) from error


@dataclass
class FittedFront:
    """The features of each fit."""

    folds: list[FoldFeatures]

    def __sizeof__(self) -> int:
        return sum(fold.__sizeof__() for fold in self.folds)

    def by_design(self) -> list[tuple[Design, list[int]]]:
        """Each design, with the folds that share it."""
        folds = defaultdict(list)
        for number, fold in enumerate(self.folds):
            folds[fold.design].append(number)
        return list(folds.items())
