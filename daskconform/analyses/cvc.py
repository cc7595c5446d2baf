"""Cross-validation with confidence."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
import xarray as xr

from daskconform.analyses.bootstrap.confidence_set import Question, centring_sizes
from daskconform.analyses.bootstrap.passes import Losses
from daskconform.analyses.candidates import Candidates, model_coordinates
from daskconform.analyses.common import checks
from daskconform.analyses.common.call import Call, Options, Result, analysis
from daskconform.analyses.common.labelling import along_rows
from daskconform.analyses.common.losses import Loss
from daskconform.analyses.common.splitting import check_cv, check_split, is_share, split_rows
from daskconform.data.block import Block
from daskconform.engines.fits import Fits
from daskconform.engines.fitter import Fitter
from daskconform.engines.reader import Reader
from daskconform.engines.variants import Variants
from daskconform.graph.rows import map_rows
from daskconform.graph.run import Run
from daskconform.graph.steps import Step


@analysis
def cvc(
    candidates: Any,
    X: Any,
    y: Any,
    *,
    alpha: float = 0.05,
    cv: Any = 5,
    loss: Any = None,
    n_bootstrap: int = 1000,
    complexity: Callable[[Any], float] | None = None,
    keep_losses: bool = False,
    on_error: str = "raise",
    **options: Unpack[Options],
) -> Result:
    """The candidates that could be the best, at confidence 1 - alpha.

    For each candidate m, T_m is the largest over its rivals j of the t statistic of their out-of-fold loss
    differences. Its p-value comes from a Gaussian multiplier bootstrap of that maximum. The guarantee is
    asymptotic, for independent rows and light-tailed loss differences.

    Parameters
    ----------
    candidates : list or dict of estimators, `grid` or `subsets`
    X, y
        The data. ``y`` may be the name of a column of ``X``.
    alpha : float, default 0.05
        The error rate.
    cv : int, "loo", fold labels, splitter or float, default 5
        A float is a single split with that training share.
    loss : {"squared", "absolute", "log", "zero_one"} or function, optional
        A function takes ``(y, prediction)`` and gives a loss for each row. By default squared for regressors, and
        log for classifiers with ``predict_proba``, else zero-one.
    n_bootstrap : int, default 1000
    complexity : function, optional
        Of a fitted model, which is then always fitted by its own ``fit``. By default the number of variables that
        the model uses, where that can be told.
    keep_losses : bool, default False
        Also return ``loss(row, model)``; it is NaN on the training rows of a single split.
    on_error : {"raise", "exclude"}
        "exclude" leaves a failing candidate out of the comparison, with its message in ``error``.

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
    question, candidates = Question.of(alpha, n_bootstrap, call.seed), Candidates.of(candidates)
    measure = Loss.choose(
        loss, [checks.estimator("Each of the candidates", own) for own in candidates.estimators()], "squared"
    )
    exclude = checks.one_of("on_error", on_error, ("raise", "exclude")) == "exclude"
    checks.flag("keep_losses", keep_losses)
    checks.function_or_none("complexity", complexity)
    if is_share(cv):
        check_split(cv, "cv")
    else:
        check_cv(cv)
    table = call.table(X, y, classes=measure.classifying)
    measure.learn_classes(table.target.classes)
    folds = split_rows(cv, table, call.seed, "cv") if is_share(cv) else call.folds(cv)
    sizes, variants = centring_sizes(folds), Variants(*candidates.for_schema(table.schema))
    recipe = call.recipe(
        variants, folds, response=measure.response, measure=True, complexity=complexity, exclude=exclude
    )
    fitter = Fitter(Fits(recipe, table))
    steps = [*fitter.steps(call.resources), *question.steps(table, folds.held_out, len(variants), call.resources)]
    steps += [Step.reading("losses", table)] * keep_losses

    def work(run: Run) -> xr.Dataset:
        fitted = fitter.fit(run)
        notes, losses = fitted.notes, Losses(table, fitted.held_out, measure, sizes)
        checks.warn_if_coarse(notes.precision, table.target)
        errors = notes.errors if exclude else None
        result = question.answer(
            run, losses, list(notes.single), model_coordinates(variants), errors, variants.describe
        )
        result = _with_complexity(result, np.where(result.p_value.isnull(), np.nan, notes.complexity / folds.count))
        if not keep_losses:
            return result
        arguments = [fitted.held_out.reader(np.flatnonzero(result.p_value.notnull())), measure]
        arrays = map_rows(run, "losses", table, _row_losses, arguments, {"loss": ((len(variants),), np.float64)})
        rows = along_rows(table, arrays, {"loss": (("model",), "held-out loss")})
        return result.assign_coords(rows.coords).assign(loss=rows["loss"].variable)

    return call.finish(
        fitter.engine,
        steps,
        work,
        estimator=repr(candidates),
        alpha=question.alpha,
        loss=measure.name,
        n_bootstrap=question.draws,
        n_folds=folds.count,
        n_test_rows=folds.held_out,
    )


def _with_complexity(result: xr.Dataset, complexity: np.ndarray) -> xr.Dataset:
    members = np.flatnonzero(result.in_set)
    not_best = result["model"].values[members] != result["best"].item()
    order = np.lexsort([result.mean_loss.values[members], not_best, complexity[members]])  # NaN sorts last
    simplest = members[order[0]]
    result["complexity"] = ("model", complexity, {"long_name": "complexity, averaged over the folds"})
    about = {"long_name": "least complex model in the confidence set"}
    return result.assign_coords(simplest=((), np.array(result["model"].values[simplest], dtype=object), about))


def _row_losses(block: Block, reader: Reader, loss: Loss) -> dict[str, np.ndarray]:
    losses = np.full((len(block), len(reader.recipe.variants)), np.nan)
    for slab in reader.held_out(block):
        losses[np.ix_(slab.rows, reader.variants)] = loss.of(slab, reader).T
    return {"loss": losses}
