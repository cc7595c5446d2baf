"""`predict`, `loco` and `cvc`: read the data, build the models, run the analysis and present it."""

import argparse
import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import dask
import pandas as pd
from sklearn.base import clone

import daskconform as dc
from daskconform.cli import cluster, export, inputs, messages, models
from daskconform.cli.candidates import candidates
from daskconform.cli.show import present
from daskconform.errors import InputError

Analysis = Callable[..., Any]
"""A call that lacks only the options that every analysis takes."""

_PREDICT_OPTIONS = {
    "split": ("split", "score", "by"),
    "full": ("score",),
    "cv+": ("cv", "score"),
    "classes": ("split", "by_class"),
}


def predict(args: argparse.Namespace) -> int:
    return _run(args, _predict)


def loco(args: argparse.Namespace) -> int:
    return _run(args, _loco)


def cvc(args: argparse.Namespace) -> int:
    return _run(args, _cvc)


def _predict(args: argparse.Namespace, data: inputs.Data, chosen: list[models.Model]) -> Analysis:
    (model,) = chosen
    if model.classifies and args.method != "split":
        raise InputError(f"--method {args.method} is for numbers. Sets of classes use split.")
    method = "classes" if model.classifies else args.method
    options = _given(args, "split", "cv", "score", "by", "by_class")
    if stray := [name for name in options if name not in _PREDICT_OPTIONS[method]]:
        subject = "classes" if model.classifies else f"--method {method}"
        raise InputError(f"--{stray[0].replace('_', '-')} does not apply to {subject}.")
    estimator = model.for_data(data.text, data.has_missing)
    if args.score == "signed" and method != "split":
        raise InputError("--score signed is only for --method split.")
    if args.score == "normalized":
        options["score"] = dc.Normalized(clone(estimator, safe=False))
    elif args.score:
        options["score"] = dc.Signed() if args.score == "signed" else None
    if args.by:
        options["by"] = data.feature(args.by, "--by")
    name = {"split": "split_conformal", "full": "full_conformal", "cv+": "cv_plus", "classes": "conformal_sets"}
    analysis = getattr(dc, name[method])
    return functools.partial(analysis, estimator, data.frame, data.target.name, data.new, **options)


def _loco(args: argparse.Namespace, data: inputs.Data, chosen: list[models.Model]) -> Analysis:
    options = _given(args, "split", "test", "loss", "repeats")
    if args.variable:
        options["variables"] = [data.feature(name, "--variable") for name in args.variable]
    elif args.selected:
        options["variables"] = "selected"
    estimator = chosen[0].for_data(data.text, data.has_missing)
    return functools.partial(dc.loco, estimator, data.frame, data.target.name, **options)


def _cvc(args: argparse.Namespace, data: inputs.Data, chosen: list[models.Model]) -> Analysis:
    if len(chosen) == 1 and not chosen[0].grid:
        raise InputError("cvc compares models: add --grid NAME=VALUES, or a second --model.")
    options = _given(args, "cv", "loss", "n_bootstrap", "on_error")
    compared = candidates(chosen, data.text, data.has_missing)
    return functools.partial(dc.cvc, compared, data.frame, data.target.name, **options)


def _run(args: argparse.Namespace, build: Callable[..., Analysis]) -> int:
    if len(args.models) > 1 and args.command != "cvc":
        raise InputError(f"{args.command} takes one --model. To compare models, use cvc.")
    for request in args.models:  # Mistakes in the options come out before the data are read.
        models.resolve(request, classes=args.classify)
    export.check_destinations(args.csv, args.plot, overwrite=args.overwrite)
    with ExitStack() as stack:
        client = None
        if args.workers:
            client = stack.enter_context(cluster.local_cluster(args.workers))
        elif args.workers is None and (args.scheduler or dask.config.get("scheduler-address", None)):
            client = stack.enter_context(cluster.connected(args.scheduler))
        data = inputs.load(args, on_cluster=client is not None)
        if not args.quiet:
            messages.note(data.summary())
        chosen = _models_for(args, data)
        data = data.prepared(as_numbers=not all(model.ready for model in chosen), classes=chosen[0].classifies)
        plan_for = functools.partial(
            build(args, data, chosen),
            **_given(args, "alpha", "store", "max_train_rows", "engine"),
            random_state=args.seed,
            overwrite=args.overwrite and args.store is not None,
            progress=False if args.quiet else None,
            compute=False,
        )
        plan = plan_for()
        if args.plan:
            print("\n".join(map(messages.printable, repr(plan).splitlines())))
            return 0
        is_free_to_choose = client is None and args.workers is None and not dask.config.get("scheduler", None)
        if is_free_to_choose and isinstance(data.frame, pd.DataFrame) and "refit" in plan.engine:
            estimators = [model.for_data(data.text, data.has_missing) for model in chosen]
            if workers := cluster.workers_that_pay(plan.fits, estimators):
                stack.enter_context(cluster.local_cluster(workers))
                plan = plan_for()
        present(plan.compute(), args)
    return 0


def _models_for(args: argparse.Namespace, data: inputs.Data) -> list[models.Model]:
    classes = args.classify or data.target.kind != "number"
    chosen = [models.resolve(request, classes=classes) for request in args.models]
    if not classes and any(model.classifies for model in chosen):
        return [models.resolve(request, classes=True) for request in args.models]
    return chosen


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Pass on only what the user gave, so that the defaults are the library's."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}
