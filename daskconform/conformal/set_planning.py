"""The steps that fit and calibrate a classifier, and the step that then gives a table its sets of labels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from sklearn.frozen import FrozenEstimator

from daskconform.analysis import checks
from daskconform.analysis.call import Call
from daskconform.analysis.group_sums import share_sizes, with_sizes
from daskconform.analysis.labelling import along_rows, alpha_axis
from daskconform.conformal.planning import sorting_cost
from daskconform.conformal.set_calibration import SetCalibration
from daskconform.conformal.set_scores import SetScore
from daskconform.conformal.sorted_parts import SortedParts, sorting_bytes
from daskconform.data.bins import SizeLookup
from daskconform.data.block import Block
from daskconform.data.table import Table
from daskconform.data.target import Target
from daskconform.data.types import Estimator, SplitLike
from daskconform.errors import InputError
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.fit import FitPlan, plan_fits
from daskconform.fitting.introspection import offers
from daskconform.fitting.predictions import PredictionReader
from daskconform.fitting.responses import Probabilities
from daskconform.runtime.costs import Cost
from daskconform.runtime.order_statistics import Series
from daskconform.runtime.resources import Resources
from daskconform.runtime.rows import Outputs, rows_cost
from daskconform.runtime.run import Run, Step
from daskconform.stats.score_bins import ScoreRanges
from daskconform.stats.sorted_scores import SortedScores

_BATCH_VALUES = 2**22  # the most probabilities that a reader gives at once
_COPIES_OF_A_BATCH = 5  # the classifier's own, those in the order of the classes, and the batch before


@dataclass
class SetPlan:
    """``steps`` fit the classifier and sort its scores. ``calibration`` is still without them."""

    fits: FitPlan
    calibration: SetCalibration
    sorting: Step[SortedParts]

    @property
    def steps(self) -> list[Step]:
        return [*self.fits.steps, self.sorting]

    @property
    def classes(self) -> np.ndarray:
        return self.calibration.classes

    def detach(self, run: Run) -> tuple[SetCalibration, PredictionReader]:
        """The calibration and the kept classifier, which together give the sets at any rows, without the cluster."""
        (scores,) = run.fetch(run.result(self.sorting).parts)
        return replace(self.calibration, scores=scores), self.fits.results(run).detach()

    def predicting(self, new: Table, alphas: np.ndarray) -> Step[xr.Dataset]:
        """The step that gives the new rows their sets."""
        outputs = set_outputs(new, self.classes, alphas)

        def work(run: Run) -> xr.Dataset:
            fitted, width = self.fits.results(run), work_per_row(self.classes)
            arguments = [run.share(self.calibration), fitted.new.reader(), alphas, outputs]
            arrays = run.result(self.sorting).map_rows(run, new, _sets_from, _needs, arguments, outputs, width)
            return sets_dataset(new, arrays, self.classes, alphas).assign_attrs(engine=fitted.engine)

        def cost(resources: Resources) -> Cost:
            scores = sorting_bytes(self.fits.spec.split.n_test, resources)
            return _with_more_memory(rows_cost(new, outputs), _batch_bytes(new, self.classes) + scores)

        return Step("sets", work, cost)


def plan_sets(
    call: Call,
    classifier: Estimator,
    table: Table,
    new: Table | None,
    split: SplitLike,
    score: SetScore,
    alphas: np.ndarray | None,
    by_class: bool = False,
    delta: float | None = None,
) -> SetPlan:
    """Without ``new`` the classifier is kept, and the scores must fit in one place. ``alphas`` serve only to warn."""
    check_classifier(classifier)
    if delta is not None and call.groups is not None:
        raise InputError("groups and delta cannot be used together: no guarantee here holds for both at once.")
    prefitted = isinstance(classifier, FrozenEstimator)
    labels = table.target + Target.of(np.asarray(getattr(classifier, "classes_", []) if prefitted else []), True)
    labels.check()
    classes, parts, grouped = labels.classes, call.split(split, prefitted=prefitted), call.groups is not None
    spec = call.spec(Candidates.of(classifier, role="the classifier"), parts, response=Probabilities(classes))
    fits = plan_fits(spec, table, call.resources, new, keep_models=new is None)
    calibration = SetCalibration(score, classes, call.seed, by_class, table.distinct.get("by"), delta, grouped)

    def sort(run: Run) -> SortedParts:
        arguments = [run.share(calibration), fits.results(run).held_out.reader(), share_sizes(run, call.groups)]
        series = Series(table, _held_out_scores, arguments, parts.n_test, groups=calibration.n_strata)
        found = SortedParts.of(run, series, SortedScores.of_groups if grouped else SortedScores.of, whole=new is None)
        if alphas is not None:
            totals = found.totals(run) if grouped or calibration.n_strata > 1 else np.array([parts.n_test])
            calibration.warn_if_too_few(alphas, None if new is None else new.distinct.get("by"), totals)
        return found

    def cost(resources: Resources) -> Cost:
        reading = sorting_cost(table, parts.n_test, call.method) if new is None else Cost.of_passes(table)
        nbytes = _batch_bytes(table, classes) + sorting_bytes(parts.n_test, resources)
        return with_sizes(_with_more_memory(reading, nbytes), table, call.groups, resources)

    return SetPlan(fits, calibration, Step("calibrating", sort, cost))


def check_classifier(classifier: Estimator) -> None:
    """The ``classifier`` argument."""
    if not offers(checks.estimator("classifier", classifier, frozen=True), "predict_proba"):
        raise InputError("classifier must have predict_proba. Wrap it in CalibratedClassifierCV if it has none.")


def work_per_row(classes: np.ndarray) -> int:
    """The ``width`` of `sets_of_block`, for `map_rows`."""
    return 16 * len(classes)  # a bisection for each class


def _batch_bytes(table: Table, classes: np.ndarray) -> int:
    return 8 * _COPIES_OF_A_BATCH * min(table.block_rows * (len(classes) + 1), _BATCH_VALUES)


def _with_more_memory(cost: Cost, nbytes: int) -> Cost:
    return replace(cost, task_bytes=cost.task_bytes + nbytes)


def set_outputs(new: Table, classes: np.ndarray, alphas: np.ndarray) -> Outputs:
    return {
        "prediction": ((), np.dtypes.StringDType() if new.lazy and classes.dtype == object else classes.dtype),
        "in_set": ((len(classes), *alphas.shape), bool),
        "p_value": ((len(classes),), np.float64),
    }


def sets_dataset(new: Table, arrays: dict[str, np.ndarray], classes: np.ndarray, alphas: np.ndarray) -> xr.Dataset:
    alpha_dims, coordinates = alpha_axis(alphas)
    described = {
        "prediction": ((), "predicted label"),
        "in_set": (("label", *alpha_dims), "whether the label is in the prediction set"),
        "p_value": (("label",), "conformal p-value of the label"),
    }
    return along_rows(new, arrays, described, {"label": ("label", classes, "class label"), **coordinates})


def _held_out_scores(
    block: Block, calibration: SetCalibration, reader: PredictionReader, groups: SizeLookup | None
) -> Iterator[tuple]:
    return calibration.held_out_scores(block, reader, groups)


def sets_of_block(
    block: Block, calibration: SetCalibration, reader: PredictionReader, alphas: np.ndarray, outputs: Outputs
) -> dict[str, np.ndarray]:
    """A block's part of the `set_outputs`, by a calibration that has its scores."""
    predicted, in_set, p_value = calibration.predict(block, reader, alphas)
    labels = calibration.classes.astype(outputs["prediction"][1])[predicted]
    return {"prediction": labels, "in_set": in_set if alphas.ndim else in_set[..., 0], "p_value": p_value}


def _sets_from(
    block: Block,
    scores: SortedScores,
    calibration: SetCalibration,
    reader: PredictionReader,
    alphas: np.ndarray,
    outputs: Outputs,
) -> dict[str, np.ndarray]:
    return sets_of_block(block, replace(calibration, scores=scores), reader, alphas, outputs)


def _needs(
    block: Block, edges: SortedScores, calibration: SetCalibration, reader: PredictionReader, *_: object
) -> Iterator[ScoreRanges]:
    return calibration.needs(block, reader)
