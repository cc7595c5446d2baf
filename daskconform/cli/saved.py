"""`fit`, which saves a calibrated model, and `predict --from`, which uses one without its training data."""

import argparse
import shlex
from dataclasses import replace

import pandas as pd

import daskconform as dc
from daskconform.cli import analyse, checking, export, inputs, messages
from daskconform.cli.files.cells import ColumnFormat, ColumnKind
from daskconform.cli.files.options import ReadOptions, quoted
from daskconform.cli.files.summary import ColumnSummary
from daskconform.cli.files.table import TableColumns
from daskconform.cli.loaded import as_features
from daskconform.cli.show import present
from daskconform.cli.training_files import TrainingFiles
from daskconform.data.schema import holds_text
from daskconform.errors import InputError, UntrustedTypesError
from daskconform.estimators.conformal_estimator import ConformalEstimator
from daskconform.estimators.saving.files import check_destination
from daskconform.store.location import Location

# What the models with short names are made of, beyond the types that skops trusts.
_OF_SHORT_NAMES = [
    "collections.OrderedDict",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.tree._tree.Tree",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
    "xgboost.sklearn.XGBRegressor",
]
_KINDS: dict[str, ColumnKind] = {"text": "code", "category": "code", "M": "date", "bool": "boolean"}


def fit(args: argparse.Namespace) -> int:
    encodes = analyse.check_models(args)
    check_destination(Location(args.save), args.overwrite)
    with analyse.clusters(args) as (_, on_cluster):
        # Tomorrow's rows may have gaps where today's have none.
        read = replace(inputs.load(args, on_cluster=on_cluster, encodes=encodes), has_missing=True)
        data, chosen = analyse.data_and_models(args, read)
        function, options = analyse.prediction_method(args, data, chosen[0])
        options |= analyse.given(args, "max_train_rows", "engine")
        options |= {"random_state": args.seed, "progress": False if args.quiet else None}
        if "score" in options:
            options["conformity_score"] = options.pop("score")
        if function == "rolling_conformal":
            options |= {"method": "rolling", **({"alphas": args.alpha} if args.alpha else {})}
        elif function != "conformal_sets":
            options["method"] = args.method
        kind = dc.ConformalClassifier if function == "conformal_sets" else dc.ConformalRegressor
        model = kind(chosen[0].for_data(data), **options).fit(data.frame, data.target.name, **data.facts)
        as_numbers = not chosen[0].ready
        model._command_line = {"alpha": args.alpha, "as_numbers": as_numbers, "files": data.training.to_json()}
    model.save(args.save, overwrite=args.overwrite)
    command = f"daskconform predict --from {shlex.quote(args.save)} --new DATA"
    print(messages.printable(f"Saved the model, with seed {model.random_state_}. To use it: {command}"))
    return 0


def predict_from(args: argparse.Namespace) -> int:
    export.check_destinations(args.csv, args.plot, overwrite=args.overwrite)
    model = _loaded(args)
    if (saved := model._command_line) is None:
        training, as_numbers, alpha = _columns_of(model), False, None
    else:
        training, as_numbers, alpha = (
            TrainingFiles.from_json(saved["files"]),
            saved["as_numbers"],
            saved["alpha"],
        )
    with analyse.clusters(args) as (_, on_cluster):
        training = replace(training, options=inputs.read_options(args, training.options))
        new = inputs.read_new(args, training, on_cluster=on_cluster, has_no_data=True)
        analyse.warn_of_other_period(new.other_period)
        rows = as_features(new.frame, training.table.columns, training.time, as_numbers)
        if (zone := getattr(_times_of(model), "tz", None)) is not None:  # files are read in UTC, without a zone
            rows[training.time] = rows[training.time].dt.tz_localize("UTC").dt.tz_convert(zone)
        plan = model.predict_dataset(
            rows,
            args.alpha or alpha or 0.1,
            args.store,
            overwrite=args.overwrite and args.store is not None,
            progress=False if args.quiet else None,
            compute=False,
        )
        if args.plan:
            analyse.print_plan(plan)
        else:
            result = plan.compute()
            truth = checking.true_values(result, args, training) if new.has_target else None
            present(result, args, new.other_period, truth)
    return 0


def _loaded(args: argparse.Namespace) -> ConformalEstimator:
    try:
        return dc.load(args.saved, trusted=[*_OF_SHORT_NAMES, *args.trust])
    except UntrustedTypesError as error:
        flags = " ".join(f"--trust {shlex.quote(name)}" for name in error.types)
        raise UntrustedTypesError(
            f"The model holds types that are not trusted by default. If you trust these and its source, pass {flags}"
        ) from None


def _times_of(model: ConformalEstimator) -> pd.Index | None:
    """For a rolling model with times, an empty index of their type."""
    return getattr(getattr(model, "_kept", None), "like", None)


def _columns_of(model: ConformalEstimator) -> TrainingFiles:
    """How to read the columns of a model that was saved from Python. Of their values it knows only categories."""
    schema, time = model._schema, getattr(model, "_time_column", None)
    if schema.targets:
        raise InputError("The model has several targets, and the command line takes one. Use Python.")
    if schema.feature_names is None:
        raise InputError("The model was fitted without column names, so a file's columns cannot be matched to it.")
    columns, summaries = [], {}
    for name, kind, numeric in zip(schema.feature_names, schema.kinds, schema.numeric, strict=True):
        if not numeric and kind not in _KINDS:
            raise InputError(f"The model's column {quoted(name)} has a type that no file is read as. Use Python.")
        columns.append(ColumnFormat(name, _KINDS.get(kind, "number")))
        if isinstance(dtype := schema.dtypes.get(name), pd.CategoricalDtype) and holds_text(dtype.categories):
            summaries[name] = ColumnSummary([], missing=1, levels=list(dtype.categories))  # it may have had gaps
    if (times := _times_of(model)) is not None:
        if not isinstance(time, str) or times.dtype.kind == "m":
            raise InputError("The model's times are not a named column of dates or numbers. Use Python.")
        columns.append(ColumnFormat(time, "date" if times.dtype.kind == "M" else "number"))
    names = [*(column.name for column in columns), *([] if schema.target is None else [str(schema.target)])]
    table = TableColumns(columns, names, None if schema.target is None else str(schema.target))
    return TrainingFiles(ReadOptions(), table, summaries, time, [], dict)
