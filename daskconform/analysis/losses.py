"""Losses of predictions, and the size of the rounding error in them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from daskconform.analysis import checks
from daskconform.analysis.auc import both_classes_step, held_out_auc_losses, ranking_cost, sample_auc_losses
from daskconform.data.splits import Split
from daskconform.data.table import Table
from daskconform.data.target import Target
from daskconform.data.types import Estimator
from daskconform.errors import InputError
from daskconform.fitting.introspection import classifies, offers
from daskconform.fitting.labels import estimator_text
from daskconform.fitting.predictions import PredictionBatch, PredictionReader
from daskconform.fitting.responses import (
    DecisionScore,
    Labels,
    LossFunction,
    ProbabilityLoss,
    Response,
    TrueProbability,
    call_loss,
)
from daskconform.fitting.results import Predictions
from daskconform.fitting.spec import cause_of
from daskconform.runtime.costs import Cost
from daskconform.runtime.run import Run, Step
from daskconform.stats.rounding import tolerance

FOR_REGRESSORS = ("squared", "absolute", "poisson", "gamma")
FOR_CLASSIFIERS = ("log", "brier", "zero_one", "auc")
NAMES = (*FOR_REGRESSORS, *FOR_CLASSIFIERS)
LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Pinball:
    """The loss whose best prediction is the ``q`` quantile: q for each unit too low, and 1 - q for each too high.

    Examples
    --------
    >>> import daskconform as dc
    >>> dc.Pinball(0.75)([10, 10], [6, 14])
    array([3., 1.])
    """

    q: float

    def __post_init__(self) -> None:
        if not isinstance(self.q, Real) or not 0 < self.q < 1:
            raise InputError(f"dc.Pinball needs a quantile level between 0 and 1, such as 0.9, not {self.q!r}.")

    def __call__(self, y: ArrayLike, prediction: ArrayLike) -> np.ndarray:
        residuals = np.subtract(y, prediction, dtype=np.float64)
        return np.maximum(self.q * residuals, (self.q - 1) * residuals)


@dataclass(frozen=True)
class Loss:
    """A loss function of your own, with what it is a function of.

    Parameters
    ----------
    function : callable
        Takes ``y`` and the model's output for some rows, and returns one loss for each row.
    needs : {"predictions", "probabilities"}
        Predictions are those of ``predict``, as a bare function gets. Probabilities are rows x classes, with a column
        for each class of ``y`` in sorted order, also where there are two.

    Examples
    --------
    >>> import daskconform as dc
    >>> def cost(y, probabilities):  # a miss costs ten false alarms
    ...     alarm = probabilities[:, 1] > 0.1
    ...     return 10 * (~alarm & (y == 1)) + (alarm & (y == 0))
    >>> loss = dc.Loss(cost, needs="probabilities")
    """

    function: LossFunction
    needs: Literal["predictions", "probabilities"] = "predictions"

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"dc.Loss needs a function of y and the model's output, not {self.function!r}.")
        checks.one_of("needs", self.needs, ("predictions", "probabilities"))


LossLike: TypeAlias = str | Pinball | Loss | LossFunction
"""One of ``NAMES``, `Pinball`, `Loss`, or a function of y and the predictions."""


@dataclass
class RowLoss:
    """An analysis's loss: what to read from each fitted model, and how that becomes a loss for each row."""

    kind: str  # one of NAMES; "pinball"; a Loss's ``needs``; or "given", where the values are losses already
    classifying: bool = False
    function: LossFunction | None = None
    response: Response = field(default_factory=Response)

    @classmethod
    def choose(cls, loss: LossLike | None, estimators: Sequence[Estimator], for_regressors: str) -> "RowLoss":
        """From the user's argument, checked against what these estimators can give."""
        kinds = {classifies(estimator) for estimator in estimators}
        if len(kinds) > 1:
            raise InputError("candidates mixes classifiers and regressors, whose losses cannot be compared.")
        classifying = kinds.pop()
        if loss is None:
            loss = _default_for_classifiers(estimators) if classifying else for_regressors
        if isinstance(loss, Pinball):
            chosen = cls("pinball", classifying, loss)
        elif isinstance(loss, Loss):
            chosen = cls(loss.needs, classifying, loss.function)
        elif callable(loss):
            chosen = cls("predictions", classifying, loss)
        else:
            checks.one_of("loss", loss, NAMES)
            chosen = cls("brier" if classifying and loss == "squared" else loss, classifying)
        chosen._check_against(estimators)
        return chosen

    def _check_against(self, estimators: Sequence[Estimator]) -> None:
        if self.classifying and self.is_(*FOR_REGRESSORS, "pinball"):
            raise InputError(
                f"{self.name} loss is for regressors. "
                "A classifier takes 'log', 'brier', 'zero_one', 'auc' or a function."
            )
        if not self.classifying and self.is_(*FOR_CLASSIFIERS, "probabilities"):
            raise InputError(
                f"{self.name} loss is for classifiers. A regressor takes 'squared', 'absolute', 'poisson', 'gamma', "
                "dc.Pinball(q) or a function of its predictions."
            )
        if self.is_("log", "brier", "probabilities", "auc"):
            methods = ["predict_proba", *["decision_function"] * self.is_("auc")]
            for estimator in estimators:
                if not any(offers(estimator, method) for method in methods):
                    raise InputError(
                        f"{self.name} loss needs {' or '.join(methods)}, which {estimator_text(estimator)} lacks. "
                        "Wrap it in CalibratedClassifierCV, or use loss='zero_one'."
                    )

    @property
    def name(self) -> str:
        """As results, tables and plots give it."""
        if isinstance(self.function, Pinball):
            return f"pinball({self.function.q:g})"
        return self.kind if self.function is None else getattr(self.function, "__name__", "custom")

    @property
    def phrase(self) -> str:
        """The loss in a sentence or on an axis, such as "squared loss" or "Brier score"."""
        usual = {"brier": "Brier score", "auc": "(1 - AUC)", "poisson": "Poisson deviance", "gamma": "gamma deviance"}
        return usual.get(self.kind, "zero-one loss" if self.is_("zero_one") else f"{self.name} loss")

    def is_(self, *kinds: str) -> bool:
        return self.kind in kinds

    def check_target(self, target: Target) -> None:
        """Refuse a y on which the loss is undefined, and settle ``response``."""
        if (self.is_("poisson") and target.low < 0) or (self.is_("gamma") and target.low <= 0):
            sign = ">=" if self.is_("poisson") else ">"
            raise InputError(f"loss={self.kind!r} needs y {sign} 0, but its least value is {target.low:g}.")
        classes = target.classes
        if self.is_("auc") and len(classes) != 2:
            raise InputError(f"loss='auc' needs two classes, and y has {len(classes):,}. Use 'log' or 'brier'.")
        if self.is_("brier", "probabilities"):
            self.response = ProbabilityLoss(classes, self.function)
        elif self.classifying:
            self.response = {"log": TrueProbability, "auc": DecisionScore}.get(self.kind, Labels)(classes)

    def checking_steps(self, table: Table, split: Split) -> list[Step[None]]:
        """Steps to go before the fits, which refuse folds on which the loss is undefined."""
        if not isinstance(self.response, DecisionScore):
            return []
        return [both_classes_step(table, split, self.response.positive)]

    def preparation_cost(self, table: Table, fold_sizes: np.ndarray, candidates: int) -> Cost:
        return ranking_cost(table, fold_sizes, candidates) if self.is_("auc") else Cost()

    def prepare(
        self,
        run: Run,
        table: Table,
        held_out: Predictions,
        fold_sizes: np.ndarray,
        candidates: np.ndarray,
        errors: dict[int, str] | None = None,
    ) -> Predictions:
        """The predictions whose batches `of` takes: ``held_out`` itself, unless the loss is AUC."""
        if not isinstance(self.response, DecisionScore):
            return held_out
        return held_out_auc_losses(run, table, held_out, candidates, fold_sizes, self.response.positive, errors)

    def of_sample(self, batch: PredictionBatch, reader: PredictionReader) -> np.ndarray:
        """As `of`, for unprepared predictions of rows that stand alone. AUC ranks them among themselves."""
        if not isinstance(self.response, DecisionScore):
            return self.of(batch, reader)
        return sample_auc_losses(batch, self.response.positive)

    def of(self, batch: PredictionBatch, reader: PredictionReader, errors: dict[int, str] | None = None) -> np.ndarray:
        """The losses (candidates x rows) of a batch of prepared predictions, whose values may be overwritten.

        Given ``errors``, a candidate's failure is noted there instead of raised, and its losses are 0.
        """
        values = batch.values
        if self.is_("given", "auc", "brier", "probabilities"):
            return values
        if self.is_("log"):
            return np.negative(np.log(values.clip(LEAST_PROBABILITY, 1, out=values), out=values), out=values)
        if isinstance(self.response, Labels):
            if self.is_("zero_one"):
                return (values != self.response.codes(batch.y)).astype(np.float64)
            values = self.response.classes[values.astype(np.intp)]
        with np.errstate(over="ignore"):
            if self.is_("pinball") and isinstance(self.function, Pinball):
                return self.function(batch.y, values)
            if self.function is not None:
                return _of_function(self.function, values, batch, reader, errors)
            if self.is_("poisson", "gamma"):
                return self._deviances(batch, reader, errors)
            values = values.astype(np.float64, copy=False)
            values -= batch.y
            return np.square(values, out=values) if self.is_("squared") else np.abs(values, out=values)

    def _deviances(self, batch: PredictionBatch, reader: PredictionReader, errors: dict[int, str] | None) -> np.ndarray:
        y, poisson = batch.y.astype(np.float64), self.is_("poisson")
        with np.errstate(all="ignore"):  # kl_div(a, b) is a log(a/b) - a + b
            losses = 2 * (special.kl_div(y, batch.values) if poisson else special.kl_div(1, y / batch.values))
        for i in np.flatnonzero(~np.isfinite(losses).all(axis=1)):
            row = np.isfinite(losses[i]).argmin()
            found = f"{batch.values[i, row]:g} at row {batch.positions[row]:,}"
            cause = f"{self.kind} loss needs positive predictions, not {found}. Use a log link or another loss."
            _fail(reader, int(reader.candidates[i]), int(batch.folds[row]), ValueError(cause), errors)
            losses[i] = 0
        return losses

    def noise(self, size: np.ndarray, y_size: np.ndarray | float, precision: type) -> np.ndarray:
        """How far rounding may move a loss of this size, where y and its prediction are about ``y_size``."""
        share = tolerance(precision)
        if self.is_("squared", "brier"):
            step = share * (1.0 if self.classifying else y_size)
            return share * size + step * (2 * np.sqrt(size) + step)
        if self.is_("poisson", "gamma"):
            # A deviance is about (y - prediction)² / y or / y², and is what is left of terms of this size.
            terms = y_size if self.is_("poisson") else 1.0
            return share * (size + 2 * np.sqrt(size * terms) + share * terms) + tolerance() * terms
        if self.is_("auc"):  # ranks are exact in any precision
            return tolerance() * (size + 1)
        return share * (size + (y_size if self.is_("absolute", "pinball") else self.is_("log")))


def _default_for_classifiers(estimators: Sequence[Estimator]) -> str:
    lacking = [estimator for estimator in estimators if not offers(estimator, "predict_proba")]
    if 0 < len(lacking) < len(estimators):
        raise InputError(
            f"{estimator_text(lacking[0])} has no predict_proba, so it cannot be compared by log loss as the other "
            "candidates would be. Pass loss='zero_one' or loss='auc', or wrap it in CalibratedClassifierCV."
        )
    return "zero_one" if lacking else "log"


def _of_function(
    function: LossFunction,
    values: np.ndarray,
    batch: PredictionBatch,
    reader: PredictionReader,
    errors: dict[int, str] | None,
) -> np.ndarray:
    losses = np.zeros(values.shape)
    for i, candidate in enumerate(reader.candidates.tolist()):
        for fold, rows in batch.segments.items():
            try:
                losses[i, rows] = call_loss(function, batch.y[rows], values[i, rows].copy())
                if not (finite := np.isfinite(losses[i, rows])).all():
                    raise ValueError(f"it is non-finite at row {batch.positions[rows][finite.argmin()]:,}")
            except Exception as error:
                _fail(reader, candidate, fold, error, errors)
                losses[i, rows] = 0
    return losses


def _fail(reader: PredictionReader, candidate: int, fold: int, error: Exception, errors: dict[int, str] | None) -> None:
    failure = reader.spec.failure("The loss", candidate, fold, cause_of(error))
    if errors is None:
        raise failure from error
    errors.setdefault(candidate, str(failure))
