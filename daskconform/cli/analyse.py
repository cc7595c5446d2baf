"""`predict`, `loco` and `cvc`: read the data, build the models, run the analysis and present it."""

import argparse
import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
from sklearn.linear_model import PoissonRegressor

import daskconform as dc
from daskconform.analysis.call import Result
from daskconform.cli import checking, cluster, export, inputs, messages, models
from daskconform.cli.candidates import candidates
from daskconform.cli.loaded import LoadedData
from daskconform.cli.show import present
from daskconform.conformal.scores import Score
from daskconform.errors import DaskconformWarning, InputError
from daskconform.fitting.seeding import clone

Analysis = Callable[..., Result]
"""A call that lacks only the options that every analysis takes."""

_PREDICT_METHODS = {  # each one's function, and the options that apply to it
    "--method split": ("split_conformal", "split score by bounds delta groups weight"),
    "--method full": ("full_conformal", "score bounds"),
    "--method cv+": ("cv_plus", "cv score bounds weight"),
    "--time": ("rolling_conformal", "score by bounds start refits horizon time weight"),
    "classes": ("conformal_sets", "split score by by_class delta groups weight"),
}


def _predict(args: argparse.Namespace, data: LoadedData, chosen: list[models.ChosenModel]) -> Analysis:
    function, options = prediction_method(args, data, chosen[0])
    warn_of_other_period(data.other_period)
    estimator = chosen[0].for_data(data)
    return functools.partial(getattr(dc, function), estimator, data.frame, data.target.name, data.new, **options)


def prediction_method(
    args: argparse.Namespace, data: LoadedData, model: models.ChosenModel
) -> tuple[str, dict[str, Any]]:
    """Return the name of the function that the options ask for, and its keywords."""
    method = "classes" if model.classifies else "--time" if args.time else f"--method {args.method}"
    if args.method != "split" and not method.startswith("--method"):
        raise InputError(f"--method {args.method} is for numbers in no order of time. It does not apply to {method}.")
    function, applicable = _PREDICT_METHODS[method]
    options = given(args, "split", "cv", "score", "by", "by_class", "bounds", "delta", "start", "refits", "horizon")
    if stray := [name for name in options | given(args, "groups", "time", "weight") if name not in applicable.split()]:
        hint = " To name the series, pass --by." * (stray[0] == "groups" and method == "--time")
        raise InputError(f"--{stray[0].replace('_', '-')} does not apply to {method}.{hint}")
    if isinstance(model.estimator, PoissonRegressor):  # It takes no target below zero.
        options.setdefault("bounds", (0.0, None))
    if args.score:
        options["score"] = _score(args, data, model)
    if args.by:
        options["by"] = data.feature(args.by, "--by")
    return function, options


def warn_of_other_period(period: str) -> None:
    if period:
        warnings.warn(
            f"{period}, so the guarantee does not apply: it is for rows drawn as the training rows were. "
            "For bands that follow the data through time, pass --time COLUMN.",
            DaskconformWarning,
            stacklevel=2,
        )


def _score(args: argparse.Namespace, data: LoadedData, model: models.ChosenModel) -> Score | str | None:
    if model.classifies != (args.score in ("lac", "aps", "raps")):
        raise InputError(f"--score {args.score} does not apply to {'classes' if model.classifies else 'numbers'}.")
    if model.classifies:
        return args.score
    if args.score in ("signed", "quantiles") and args.method != "split":
        raise InputError(f"--score {args.score} is only for --method split.")
    if args.score == "quantiles":
        tail = float(np.min(args.alpha or 0.1)) / 2
        return dc.Quantiles(model.for_quantile(data, tail), model.for_quantile(data, 1 - tail))
    if args.score == "normalized":
        return dc.Normalized(clone(model.with_steps(data)))
    return dc.Signed() if args.score == "signed" else None


def _loco(args: argparse.Namespace, data: LoadedData, chosen: list[models.ChosenModel]) -> Analysis:
    options = given(args, "cv", "split", "test", "repeats") | _loss(args)
    if args.correction:
        options["correction"] = None if args.correction == "none" else args.correction
    if args.variables:
        options["variables"] = args.variables
    elif args.variable or args.together:
        options["variables"] = _variables(args, data)
    estimator = chosen[0].for_data(data)
    return functools.partial(dc.loco, estimator, data.frame, data.target.name, **options)


def _variables(args: argparse.Namespace, data: LoadedData) -> list[str] | dict[str, list[str]]:
    """Return the groups of `--together`, and beside them each `--variable`, or else every other feature."""
    groups = {
        name: [data.feature(column, "--together") for column in columns.split(",")]
        for name, columns in models.assignments(args.together, "--together").items()
    }
    grouped = {column for columns in groups.values() for column in columns}
    alone = [data.feature(name, "--variable") for name in args.variable]
    alone = alone or [column.name for column in data.features if column.name not in grouped]
    if clash := groups.keys() & alone:
        raise InputError(
            f"--together {clash.pop()}=... has the name of a feature that is tested alone. Rename the group."
        )
    return groups | {name: [name] for name in alone} if groups else alone


def _loss(args: argparse.Namespace) -> dict[str, Any]:
    """A number in `--loss` is the quantile of the pinball loss."""
    if args.log_target and args.loss in ("poisson", "gamma"):
        raise InputError(f"With --log-target the losses are of the logarithm, which --loss {args.loss} does not suit.")
    return {"loss": dc.Pinball(args.loss)} if isinstance(args.loss, float) else given(args, "loss")


def _cvc(args: argparse.Namespace, data: LoadedData, chosen: list[models.ChosenModel]) -> Analysis:
    if len(chosen) == 1 and not chosen[0].grid:
        raise InputError("cvc compares models: add --grid NAME=VALUES, or a second --model.")
    options = given(args, "cv", "n_bootstrap", "on_error", "race") | _loss(args)
    compared = candidates(chosen, data)
    return functools.partial(dc.cvc, compared, data.frame, data.target.name, **options)


def analyse(args: argparse.Namespace) -> int:
    build = {"predict": _predict, "loco": _loco, "cvc": _cvc}[args.command]
    encodes = check_models(args)
    if getattr(args, "variables", None) and (args.variable or args.together):
        raise InputError(f"--{args.variables} chooses the variables, so it takes no --variable or --together.")
    if args.command == "predict" and not (args.new or args.time):
        raise InputError("predict needs --new, the rows to predict.")
    export.check_destinations(args.csv, args.plot, overwrite=args.overwrite)
    with clusters(args) as (stack, on_cluster):
        data, chosen = data_and_models(args, inputs.load(args, on_cluster=on_cluster, encodes=encodes))
        plan_for = functools.partial(
            build(args, data, chosen),
            **data.facts,
            **given(args, "alpha", "store", "max_train_rows", "engine"),
            random_state=args.seed,
            overwrite=args.overwrite and args.store is not None,
            progress=False if args.quiet else None,
            compute=False,
        )
        plan = plan_for()
        if args.plan:
            print_plan(plan)
            return 0
        is_free_to_choose = not on_cluster and args.workers is None and not dask.config.get("scheduler", None)
        if is_free_to_choose and isinstance(data.frame, pd.DataFrame) and "refit" in plan.engine:
            estimators = [model.for_data(data) for model in chosen]
            if workers := cluster.workers_that_pay(plan.fits, estimators):
                stack.enter_context(cluster.local_cluster(workers))
                plan = plan_for()
        result, truth = plan.compute(), None
        if args.command == "predict":
            if data.new_has_target or not args.new:
                truth = checking.true_values(result, args, data.training, None if args.new else data.frame)
            _note_ends_below_zero(result, args, data)
        present(result, args, data.other_period, truth)
    return 0


def _note_ends_below_zero(result: xr.Dataset, args: argparse.Namespace, data: LoadedData) -> None:
    if args.quiet or args.bounds or "lower" not in result or (least := data.summaries[data.target.name].levels[0]) < 0:
        return
    lower = result.lower.isel(row=slice(1000) if args.new else slice(-1000, None))  # a backtest starts with no band
    if ((lower < 0) & np.isfinite(lower)).any():
        scaling = "--log-target" if least > 0 else "--score normalized"
        messages.note(
            f"The target is never below 0, but some intervals are. Pass --bounds 0,inf to clip them, or {scaling} for "
            "widths that follow the prediction."
        )


def check_models(args: argparse.Namespace) -> bool:
    """Find mistakes in the options before the data are read. Return whether any model needs its text encoded."""
    if len(args.models) > 1 and args.command != "cvc":
        raise InputError(f"{args.command} takes one --model. To compare models, use cvc.")
    chosen = [models.resolve(request, classes=args.classify) for request in args.models]
    return not all(model.ready for model in chosen)


@contextmanager
def clusters(args: argparse.Namespace) -> Iterator[tuple[ExitStack, bool]]:
    """Enter the cluster that was asked for. Give the stack that holds it, and whether there is one."""
    with ExitStack() as stack:
        connects = args.workers is None and bool(args.scheduler or dask.config.get("scheduler-address", None))
        if args.workers:
            stack.enter_context(cluster.local_cluster(args.workers))
        elif connects:
            stack.enter_context(cluster.connected(args.scheduler))
        yield stack, bool(args.workers or connects)


def data_and_models(args: argparse.Namespace, data: LoadedData) -> tuple[LoadedData, list[models.ChosenModel]]:
    """Build the models for these data, and prepare the data for them."""
    if not args.quiet:
        messages.note(data.summary())
    chosen = _models_for(args, data)
    if any(model.scaled_penalty for model in chosen):
        rows, data = data.rows, data.with_spread_set_aside(_first_scored(args))
        chosen = _models_for(args, data)
        if rows > data.rows and not args.quiet:
            messages.note(f"{rows - data.rows:,} rows are set aside to scale the default penalty.")
    if args.log_target and chosen[0].classifies:
        raise InputError("--log-target is for numbers, not classes.")
    data = data.prepared(as_numbers=not all(model.ready for model in chosen), classes=chosen[0].classifies)
    # On the target's own scale, the exponential of one wild prediction would outweigh the losses of all other rows.
    return data.on_log_scale() if args.log_target and args.command in ("loco", "cvc") else data, chosen


def _first_scored(args: argparse.Namespace) -> float | str:
    """With `--time`: the first time that is scored, or the share of the times before it."""
    if args.command in ("predict", "fit"):
        return 0.5 if args.start is None else args.start
    cv = getattr(args, "split", None) or args.cv
    return cv if isinstance(cv, float) else 1 / (1 + (cv if isinstance(cv, int) else 5))


def print_plan(plan: Result) -> None:
    print("\n".join(map(messages.printable, repr(plan).splitlines())))


def _models_for(args: argparse.Namespace, data: LoadedData) -> list[models.ChosenModel]:
    classes = args.classify or data.target.kind != "number"
    chosen = [models.resolve(request, data, classes=classes) for request in args.models]
    if not classes and any(model.classifies for model in chosen):
        return [models.resolve(request, classes=True) for request in args.models]
    return chosen


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Pass on only what the user gave, so that the defaults are the library's."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}
