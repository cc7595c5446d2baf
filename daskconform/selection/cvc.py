"""Cross-validation with confidence."""

from collections.abc import Callable
from typing import Any, Literal, Unpack, cast

import numpy as np
import xarray as xr

from daskconform.analysis import checks
from daskconform.analysis.call import Call, Options, Result, analysis
from daskconform.analysis.candidates import model_coordinates
from daskconform.analysis.losses import LossLike, RowLoss
from daskconform.analysis.splitting import check_cv, check_split, is_share
from daskconform.data.bins import Bins
from daskconform.data.table import Table
from daskconform.data.types import CVLike, TableLike, VectorOrColumn
from daskconform.errors import InputError
from daskconform.fitting.candidates import Candidates, CandidatesLike
from daskconform.fitting.fit import plan_fits
from daskconform.fitting.spec import FitSpec
from daskconform.runtime.costs import Cost
from daskconform.runtime.resources import Resources
from daskconform.runtime.rows import rows_cost
from daskconform.runtime.run import Run, Step
from daskconform.selection.confidence_set import BootstrapOptions, confidence_set_steps
from daskconform.selection.outcome import CrossValidated, row_loss_outputs
from daskconform.selection.racing import RACE_SHARE, Race, check_race
from daskconform.selection.terms import LossMatrix


@analysis
def cvc(
    candidates: CandidatesLike,
    X: TableLike,
    y: VectorOrColumn,
    *,
    alpha: float = 0.05,
    cv: "CVLike | float" = 5,
    loss: LossLike | None = None,
    n_bootstrap: int = 1000,
    complexity: Callable[[Any], float] | None = None,
    keep_losses: bool | Literal["folds"] = False,
    on_error: Literal["raise", "exclude"] = "raise",
    race: bool = False,
    groups: VectorOrColumn | None = None,
    time: VectorOrColumn | None = None,
    sample_weight: VectorOrColumn | None = None,
    **options: Unpack[Options],
) -> Result:
    """The candidates that could be the best, at confidence 1 - alpha.

    For each candidate m, T_m is the largest over its rivals j of the t statistic of their out-of-fold loss
    differences, each lowered where their skew would inflate it. Its p-value comes from a Gaussian multiplier
    bootstrap of that maximum. The guarantee is asymptotic, for independent rows or ``groups``.

    Parameters
    ----------
    candidates : list or dict of estimators, `grid`, `sample` or `subsets`
    X, y
        The data. ``y`` may be the name of a column of ``X``.
    alpha : float, default 0.05
        The error rate.
    cv : int, "loo", fold labels, splitter or float, default 5
        A float is a single split with that training share.
    loss : str, `Pinball`, `Loss` or function, optional
        For regressors "squared" (the default), "absolute", "poisson" or "gamma". For classifiers "log" (the default),
        "brier", "auc" (1 - AUC) or "zero_one" (the default if no candidate has ``predict_proba``). A function takes
        ``(y, prediction)`` and gives a loss for each row.
    n_bootstrap : int, default 1000
    complexity : function, optional
        Of a fitted model, which is then always fitted by its own ``fit``. By default the number of variables that
        the model uses, where that can be told, and ``simplest`` gives ties to the more regularised model.
    keep_losses : bool or "folds", default False
        True also returns ``loss(row, model)``, which is NaN on rows that no fold holds out. "folds" returns each
        fold's mean instead, as ``fold_loss(fold, model)``.
    on_error : {"raise", "exclude"}
        "exclude" leaves a failing candidate out of the comparison, with its message in ``error``.
    race : bool, default False
        Fit one fold at a time, and stop fitting candidates that are far behind. That spends a tenth of alpha, and
        assumes that one fold's fits speak for the others'. The result gains ``folds_fitted``.
    groups : vector or column name, optional
        Rows with one label depend on each other. Folds keep them together, and variances are of their sums.
    time : vector or column name, optional
        Numbers or times. Each fold is scored on a later period than it trains on, and variances allow for serial
        dependence.
    sample_weight : vector or column name, optional
        Goes to each fit, and weighs the mean losses.

    Returns
    -------
    xarray.Dataset
        ``mean_loss``, ``standard_error``, ``p_value``, ``in_set`` and ``complexity`` along ``model``. The scalar
        coordinates ``best`` and ``simplest`` label the model of least loss, and the least complex one in the set.

    Examples
    --------
    >>> import daskconform as dc
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Lasso
    >>> X, y = load_diabetes(return_X_y=True)
    >>> result = dc.cvc(dc.grid(Lasso(), alpha=[3.0, 1.0, 0.1, 0.01]), X, y, random_state=0)
    >>> result.param_alpha.values[result.in_set]
    array([0.1 , 0.01])
    """
    call = Call("cvc", locals())
    bootstrap, models = BootstrapOptions(alpha, n_bootstrap, call.seed), Candidates.from_argument(candidates)
    estimators = [checks.estimator("Each of the candidates", own) for own in models.representatives()]
    row_loss = RowLoss.choose(loss, estimators, "squared")
    exclude = checks.one_of("on_error", on_error, ("raise", "exclude")) == "exclude"
    by_fold = isinstance(keep_losses, str) and keep_losses == "folds"
    if not (by_fold or isinstance(keep_losses, bool | np.bool_)):
        raise InputError(f"keep_losses must be True, False or 'folds', not {keep_losses!r}.")
    race = checks.flag("race", race)
    checks.function_or_none("complexity", complexity)
    if is_share(cv):
        check_split(cv, "cv")
    else:
        check_cv(cv)
    table = call.table(X, y, classes=row_loss.classifying)
    row_loss.check_target(table.target)
    split = call.split(cv, name="cv") if is_share(cv) else call.folds(cast("CVLike", cv), partition=False)
    models = models.for_schema(table.schema)
    spec = call.spec(models, split, response=row_loss.response, measure=True, complexity=complexity, exclude=exclude)
    dependent = call.variance_groups(split)
    if race:
        check_race(split)
        bootstrap.share = 1 - RACE_SHARE
    fits = (
        Race(spec, table, call.resources, row_loss, dependent, bootstrap.alpha)
        if race
        else _AllFolds(spec, table, call.resources, row_loss, dependent)
    )

    def loss_matrix(run: Run) -> LossMatrix:
        losses = run.result(fits.outcome).losses
        checks.warn_if_coarse(np.float32 if losses.single_precision else np.float64, table.target)
        return losses

    def label(run: Run) -> xr.Dataset:
        found, outcome = run.result(testing[-1]), run.result(fits.outcome)
        result = outcome.with_simplest(found.labelled(model_coordinates(models)), found)
        result = outcome.with_race(result) if race else result
        result.attrs["engine"] = outcome.engine
        if by_fold:
            return outcome.with_fold_losses(result, found)
        return outcome.with_losses(run, result, found) if keep_losses else result

    def squared_errors(run: Run) -> dict[int, np.ndarray]:
        return run.result(fits.outcome).jobs[0].squared_errors

    foreseen = squared_errors if table.lazy and row_loss.is_("squared") and not race else None
    testing = confidence_set_steps(
        loss_matrix, table, split.n_test, dependent, len(models), bootstrap, by_fold, foreseen
    )
    by_row = rows_cost(table, row_loss_outputs(len(models)), counted=True) if keep_losses and not by_fold else Cost()
    labelling = Step("losses", label, by_row)
    return call.finish(
        fits.engine,
        [*row_loss.checking_steps(table, split), *fits.steps, *testing, labelling],
        estimator=repr(models),
        alpha=bootstrap.alpha,
        loss=row_loss.name,
        n_bootstrap=bootstrap.draws,
        n_folds=split.n_folds,
        n_test_rows=split.n_test,
    )


class _AllFolds:
    """The ``steps`` that fit every candidate on every fold. The last is ``outcome``."""

    def __init__(self, spec: FitSpec, table: Table, resources: Resources, loss: RowLoss, groups: Bins | None) -> None:
        fits, count = plan_fits(spec, table, resources), len(spec.candidates)

        def outcome(run: Run) -> CrossValidated:
            losses = LossMatrix.of_fits(fits.results(run), np.arange(count), loss, groups)
            return CrossValidated(losses, [losses], [fits.results(run)])

        self.outcome = Step("ranking scores", outcome, loss.preparation_cost(table, spec.split.test_sizes, count))
        self.steps, self.engine = [*fits.steps, self.outcome], fits.engine
