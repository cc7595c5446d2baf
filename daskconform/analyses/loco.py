"""Leave-one-covariate-out inference."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import xarray as xr

from daskconform.analyses.common import checks
from daskconform.analyses.common.call import Call, Options, Result, analysis
from daskconform.analyses.common.centres import TESTS, mad_of_training_rows, sign_test, variance_of_training_rows
from daskconform.analyses.common.labelling import INFERENCE_NAMES, as_labels, dataset
from daskconform.analyses.common.left_out import Comparison, LeftOut, check_variables, correction_count
from daskconform.analyses.common.losses import Loss
from daskconform.analyses.common.splitting import check_split, is_share, split_rows
from daskconform.data.block import Block
from daskconform.data.seeds import derived_seed
from daskconform.engines.fitted import Fitted
from daskconform.engines.reader import Reader
from daskconform.errors import InputError
from daskconform.graph.run import Run
from daskconform.graph.selection import Series, selection_step
from daskconform.graph.sweep import targets_only
from daskconform.stats.location import Inference
from daskconform.stats.rounding import tolerance

MAX_REPEATS = 1000
_TARGETS = {"sign": "median", "wilcoxon": "pseudo-median", "z": "mean"}
_SCALAR_NAMES = {
    "mad": "median absolute deviation of y over the training rows",
    "baseline": "median absolute error less mad, as a share of mad",
    "baseline_lower": "lower end of the confidence interval for the baseline",
    "baseline_upper": "upper end of the confidence interval for the baseline",
}


@analysis
def loco(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    alpha: float = 0.1,
    split: Any = 0.5,
    variables: Any = "all",
    test: str | None = None,
    correction: str | None = "bonferroni",
    loss: Any = None,
    rescale: bool = False,
    repeats: int = 1,
    **options: Unpack[Options],
) -> Result:
    """How much worse the model predicts without each variable, with confidence intervals.

    The estimator is fitted on the training rows with all variables, and again without variable j. On the other
    rows, D_j = loss(y, f_without_j(x)) - loss(y, f(x)). The intervals are for the centre of D_j, given the
    training rows.

    Parameters
    ----------
    estimator : regressor or classifier
    X, y
        The data. ``y`` may be the name of a column of ``X``.
    alpha : float, default 0.1
        The error rate.
    split : float, positions or mask, default 0.5
        The training share, or the training rows.
    variables : "all", "selected", list or dict
        "selected" takes those that the fit on the training rows uses. A dict names groups, each left out whole.
    test : {"sign", "wilcoxon", "z"}, optional
        For the median, pseudo-median or mean of D. By default sign for regressors, z for classifiers.
    correction : "bonferroni" or None
        Bonferroni makes the intervals hold for all the variables at once.
    loss : {"absolute", "squared", "log", "zero_one"} or function, optional
        A function takes ``(y, prediction)`` and gives a loss for each row. By default absolute for regressors, and
        log for classifiers with ``predict_proba``, else zero-one.
    rescale : bool, default False
        Divide estimates and ends by ``mad``, or by the training variance for squared loss.
    repeats : int, default 1
        More than one adds a dimension ``repeat`` of independent splits, and ``p_combined``.

    Returns
    -------
    xarray.Dataset
        ``estimate``, ``lower``, ``upper``, ``p_value`` (one-sided) and ``p_adjusted`` along ``variable``; the scalars
        ``mad``, ``baseline``, ``baseline_lower`` and ``baseline_upper``.

    Examples
    --------
    >>> import daskconform as dc
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> result = dc.loco(Ridge(alpha=10), X[:402], y[:402], split=range(0, 402, 2), test="z")
    >>> list(result["variable"].values[result.p_adjusted < 0.05])
    ['sex', 'bmi']
    """
    call = Call("loco", locals())
    measure = Loss.choose(loss, [checks.estimator("estimator", estimator)], "absolute")
    test = checks.one_of("test", ("z" if measure.classifying else "sign") if test is None else test, TESTS)
    question = _Question(checks.error_rate(alpha), str(test), correction, measure, checks.flag("rescale", rescale))
    repeats = checks.whole_number("repeats", repeats, 1, MAX_REPEATS)
    check_split(split)
    check_variables(variables)
    if repeats > 1 and not is_share(split):
        raise InputError("repeats needs random splits: give split as a share, not as rows.")
    table = call.table(X, y, classes=measure.classifying)
    measure.learn_classes(table.target.classes)
    seeds = [call.seed, *(derived_seed(call.seed, "repeat", repeat) for repeat in range(1, repeats))]
    splits = [split_rows(split, table, seed) for seed in seeds]
    rounds = [
        LeftOut(call, estimator, table, folds, variables, response=measure.response, seed=seed)
        for folds, seed in zip(splits, seeds, strict=True)
    ]
    first = rounds[0]
    steps = [
        *first.steps(call.resources),
        selection_step("testing", table, splits[0].held_out * len(first.names), call.resources),
    ]
    if not measure.classifying:
        steps.append(selection_step("spread of y", table, table.rows, call.resources).times(1 if table.lazy else 2))

    def work(run: Run) -> xr.Dataset:
        return _label([question.answer(run, left_out) for left_out in rounds], as_labels(first.names), question)

    return call.finish(
        first.fitter.engine,
        [step.times(repeats) for step in steps],
        work,
        estimator=estimator,
        alpha=question.alpha,
        test=test,
        correction=correction or "none",
        loss=measure.name,
        rescale=question.rescale,
        left_out=first.how,
        n_training_rows=int(first.fitter.fits.recipe.training.sizes[0]),
        n_test_rows=splits[0].held_out,
    )


@dataclass
class _Answer:
    """Of one split. ``columns`` holds the estimate, the ends, the p-value and the adjusted p-value."""

    reported: np.ndarray
    columns: np.ndarray
    scalars: list[float]


@dataclass
class _Question:
    alpha: float
    test: str
    correction: str | None
    loss: Loss
    rescale: bool

    def __post_init__(self) -> None:
        correction_count(self.correction, 1)
        if self.test == "sign" and self.loss.is_("zero_one"):
            raise InputError(
                "test='sign' cannot be used with zero-one loss, whose median change is nearly always 0. Use 'z'."
            )
        if self.rescale and (self.loss.classifying or not self.loss.is_("absolute", "squared")):
            raise InputError(f"rescale needs a regressor with absolute or squared loss, not {self.loss.name!r} loss.")

    def answer(self, run: Run, left_out: LeftOut) -> _Answer:
        fitted, comparison = left_out.fit(run)
        count = correction_count(self.correction, len(comparison.reported))
        columns = np.zeros((5, len(comparison.reported)))
        columns[3] = 1
        found, errors = self._infer(run, fitted, comparison, self.alpha / count)
        columns[:4, comparison.live] = found
        columns[4] = np.minimum(1, count * columns[3])
        if errors is None:
            return _Answer(comparison.reported, columns, [np.nan] * 4)
        light, folds = targets_only(run, fitted.fits.table), fitted.fits.recipe.training.folds
        mad = mad_of_training_rows(run, light, folds)
        if self.rescale:
            divisor = mad if self.loss.is_("absolute") else variance_of_training_rows(run, light, folds)
            if divisor == 0:
                what = "median absolute deviation" if self.loss.is_("absolute") else "variance"
                raise InputError(f"rescale is not possible: the {what} of y over the training rows is 0.")
            columns[:3] /= divisor
        return _Answer(comparison.reported, columns, [mad, *((errors - mad) / mad if mad else [np.nan] * 3)])

    def _infer(self, run: Run, fitted: Fitted, comparison: Comparison, alpha: float) -> tuple[np.ndarray, Any]:
        """The inference for each live variable and, for a regressor, the median absolute error with its interval."""
        table, rows = fitted.fits.table, fitted.fits.recipe.training.folds.held_out
        excess = _Excess(self.loss, table.target.size, fitted.notes.precision)
        live, regressing = len(comparison.variants) - 1, not self.loss.classifying

        def series(slots: np.ndarray, with_error: bool) -> Series:
            own = Comparison(
                comparison.reported[comparison.live][slots], np.ones(len(slots), bool), comparison.unchanged[:, slots]
            )
            arguments = [fitted.held_out.reader(own.variants), own, excess, with_error]
            return Series(table, _excess_losses, arguments, rows, len(slots) + with_error)

        if self.test == "sign" and regressing:  # one set of passes serves both
            both = np.array(sign_test(run, series(np.arange(live), True), [*[alpha] * live, self.alpha]))
            return both[:, :-1], both[:3, -1]
        found = (
            TESTS[self.test](run, lambda slots: series(slots, False), live, alpha)
            if live
            else Inference(*np.empty((4, 0)))
        )
        errors = np.array(sign_test(run, series(np.arange(0), True), [self.alpha]))[:3, 0] if regressing else None
        return np.array(found), errors


@dataclass
class _Excess:
    loss: Loss
    y_size: float
    precision: type


def _excess_losses(
    block: Block, reader: Reader, comparison: Comparison, excess: _Excess, with_error: bool
) -> Iterator[tuple[np.ndarray, None]]:
    """Each variable's D, zero where it is so up to rounding; then, if asked, the absolute error with all variables."""
    loss = excess.loss
    for slab in reader.held_out(block):
        comparison.settle_slab(slab)
        found, size = np.empty((len(slab.values) - 1 + with_error, len(slab.rows))), excess.y_size
        if not loss.classifying:
            size = np.maximum(np.maximum(np.abs(slab.y), np.abs(slab.values[0])), size)
            if with_error:
                found[-1] = np.abs(slab.y - slab.values[0])
            if loss.function is not None:  # nothing is known of how it magnifies rounding errors
                same = np.abs(slab.values - slab.values[0]) <= tolerance(excess.precision) * size
                np.copyto(slab.values, slab.values[0].copy(), where=same)
        losses = loss.of(slab, reader)
        differences = np.subtract(losses[1:], losses[0], out=found[: len(losses) - 1])
        if not np.isfinite(differences).all():
            variant = reader.variants[np.argwhere(~np.isfinite(losses))[0, 0]]
            raise reader.recipe.failure("The loss", int(variant), 0, "it overflows")
        differences *= np.abs(differences, out=losses[1:]) > loss.noise(np.abs(losses[0]), size, excess.precision)
        differences += 0.0  # no negative zeros
        yield found, None


def _label(answers: list[_Answer], names: np.ndarray, question: _Question) -> xr.Dataset:
    reported = np.unique(np.concatenate([answer.reported for answer in answers]))
    columns = np.full((5, len(answers), len(reported)), np.nan)
    for repeat, answer in enumerate(answers):
        columns[:, repeat, np.searchsorted(reported, answer.reported)] = answer.columns
    scale = ", rescaled" * question.rescale
    described = {"estimate": f"{_TARGETS[question.test]} rise in {question.loss.name} loss without the variable{scale}"}
    variables: dict[str, tuple[Any, Any, str]] = {
        name: (("repeat", "variable"), values, text)
        for (name, text), values in zip((described | INFERENCE_NAMES).items(), columns, strict=True)
    }
    scalars = np.array([answer.scalars for answer in answers]).T
    variables |= {
        name: (("repeat",), values, text) for (name, text), values in zip(_SCALAR_NAMES.items(), scalars, strict=True)
    }
    coordinates = {"variable": ("variable", names[reported], "variable left out")}
    if len(answers) == 1:
        return dataset(variables, coordinates).isel(repeat=0)
    combined = np.minimum(1, 2 * np.median(np.nan_to_num(columns[4], nan=1.0), axis=0))
    variables["p_combined"] = (("variable",), combined, "p-value that the variable helps for no training set")
    return dataset(variables, coordinates | {"repeat": ("repeat", np.arange(len(answers)), "split")})
