"""The fits of the candidates that share their features, from the overview to what the analysis is given."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from daskconform.fitting.engines.glm.features import PlainFeatures, values_in_row
from daskconform.fitting.engines.glm.fold import Coordinates, FoldProblems, fold_loss
from daskconform.fitting.engines.glm.predictor import GlmPredictor
from daskconform.fitting.engines.glm.problem import GlmModel
from daskconform.fitting.engines.glm.shape import GlmShape
from daskconform.fitting.engines.glm.solving import GlmSolver
from daskconform.fitting.engines.glm.sums import FoldLoss
from daskconform.fitting.engines.linear.engine import missing_error
from daskconform.fitting.predictions import FitOutput
from daskconform.fitting.preprocessing.design import Design
from daskconform.fitting.preprocessing.features import FoldFeatures
from daskconform.fitting.preprocessing.front import Uncovered
from daskconform.fitting.results import FitResults, by_panel
from daskconform.fitting.spec import PANEL, FitInfo, cause_of
from daskconform.store.checkpoints import Checkpoints

_NO_OPTIMUM = "a fit has no single optimum, as with separated classes or collinear columns and too weak a penalty"


@dataclass
class GlmFits:
    """Call `solve` for each design, and then `hand_over`."""

    fitted: FitResults
    candidates: Mapping[GlmModel, np.ndarray]
    penalties: np.ndarray  # (all the spec's candidates, 2): l1 and l2
    labels: np.ndarray  # the table's classes; a quantity has none
    store: Checkpoints | None
    _predictors: list[GlmPredictor] = field(default_factory=list)
    _unsolved: dict[int, str] = field(default_factory=dict)  # the reason, by candidate
    _y_means: list[FitInfo] = field(default_factory=list)

    def solve(self, design: Design | PlainFeatures, features: Mapping[int, FoldFeatures | PlainFeatures]) -> None:
        """Fit every candidate on the folds that have these features. Raises `Uncovered` if none can be."""
        fitted, spec = self.fitted, self.fitted.spec
        shape = GlmShape.of(spec, len(self.labels), values_in_row(design), design.width)
        if shape.too_wide and not isinstance(design, PlainFeatures):  # which was checked while planning
            raise Uncovered(shape.too_wide)
        solver = GlmSolver(fitted, design, self.labels, list(features), shape)
        if not (np.isfinite(solver.overview.low) & np.isfinite(solver.overview.high)).all():
            if spec.exclude or not isinstance(design, PlainFeatures):
                raise Uncovered("a training row has a missing or infinite value")
            raise missing_error(fitted.run, fitted.table, design.columns)
        if spec.y_per_fold:
            for fold, totals in zip(features, solver.overview.totals, strict=True):
                self._y_means.append(FitInfo(fold, 0, y_mean=float(totals[2] / spec.split.train_sizes[fold])))
        for model, candidates in self.candidates.items():
            try:
                losses = list(self._losses(model, features, solver))
            except Uncovered as error:
                self._unsolved |= dict.fromkeys(candidates.tolist(), str(error))
            else:
                self._solve_model(model, losses, features, solver)

    def _losses(self, model: GlmModel, folds: Mapping[int, object], solver: GlmSolver) -> Iterator[FoldLoss]:
        spec, overview = self.fitted.spec, solver.overview
        for fold, totals in zip(folds, overview.totals, strict=True):
            try:
                yield fold_loss(model, fold, totals, overview.centre, self.labels)
            except ValueError as error:  # the estimator's own fit would raise one too
                if spec.exclude:
                    raise Uncovered(f"a fit fails with {cause_of(error)}") from error
                raise spec.failure("The fit", int(self.candidates[model][0]), fold, cause_of(error)) from error

    def _solve_model(
        self,
        model: GlmModel,
        losses: list[FoldLoss],
        features: Mapping[int, FoldFeatures | PlainFeatures],
        solver: GlmSolver,
    ) -> None:
        spec, distinct = self.fitted.spec, {id(own): own for own in features.values()}
        coordinates = {
            key: Coordinates(model, solver.overview, own.matrix, own.offset) for key, own in distinct.items()
        }
        for _, members in by_panel(self.candidates[model]):
            for run in np.array_split(members, math.ceil(len(members) / solver.shape.candidates_at_once)):
                kept, penalties = spec.candidates.kept(run, spec.schema.width), self.penalties[run]
                patience = solver.shape.patience(len(run)) if penalties[:, 1].all() else 0
                folds = [
                    FoldProblems(model, loss, coordinates[id(own)], penalties, own.kept(kept), patience)
                    for loss, own in zip(losses, features.values(), strict=True)
                ]
                solutions = solver.solve(folds, self.store and self.store.within(f"{run[0]}-{losses[0].fold}"))
                for problems, found in zip(folds, solutions, strict=True):
                    fold, classes = problems.loss.fold, problems.loss.classes
                    fit = *problems.coordinates.unscaled(found), None if classes is None else self.labels[classes]
                    self._predictors.append(GlmPredictor(run, fold, features[fold], *fit, bool(model.power)))
                    self._unsolved |= dict.fromkeys(run[np.isnan(found).any(axis=(1, 2))].tolist(), _NO_OPTIMUM)

    def hand_over(self, engine: str) -> None:
        """Add the candidates that are solved on every fold to the results, and hand back the others."""
        fitted, solved = self.fitted, np.ones(len(self.penalties), dtype=bool)
        solved[list(self._unsolved)] = False
        for reason in set(self._unsolved.values()):
            fitted.hand_back(engine, np.array([own for own, why in self._unsolved.items() if why == reason]), reason)
        panels = defaultdict(list)
        for predictor in self._predictors:
            if (wanted := solved[predictor.candidates]).any():
                panels[int(predictor.candidates[0]) // PANEL].append(predictor.only(wanted))
        for panel, predictors in panels.items():
            fitted.add(panel, fitted.run.share(FitOutput(predictors)))
            fitted.record([*(info for own in predictors for info in own.infos(fitted.spec)), *self._y_means])
