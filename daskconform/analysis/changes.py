"""The calls that an earlier release answered otherwise, so that its stored result is never passed off as today's."""

from collections.abc import Iterator, Mapping
from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from daskconform.fitting.boosters import booster_library
from daskconform.fitting.candidates import Candidates, Subsets
from daskconform.fitting.introspection import classifies, components

_IMPORTANCE = ("loco", "local_loco", "variance_importance")
_ADDED_SINCE = ("conformal_distribution", "conformal_outliers", "rolling_conformal")


def changes_since(method: str, arguments: Mapping[str, Any], attributes: Mapping[str, Any]) -> dict[str, list[str]]:
    """For each earlier release, the ways in which this call's answer may differ from the one that it gave."""
    return {"0.1.0": list(_since_first_release(method, arguments, attributes))}


def _since_first_release(method: str, arguments: Mapping[str, Any], attributes: Mapping[str, Any]) -> Iterator[str]:
    if method in ("cvc", "cvc_from_losses"):
        yield "p-values allow for skewed losses"
        return
    if method in _ADDED_SINCE:
        return
    given, score = arguments.get("estimator", arguments.get("classifier")), arguments.get("score")
    candidates = Candidates.of(given) if hasattr(given, "fit") else Candidates.from_argument(given)
    models = [*candidates.templates(), *getattr(score, "__dict__", {}).values()]
    frozen = [model.estimator for model in models if isinstance(model, FrozenEstimator)]
    parts = [part for _, part in components([*models, *frozen]) if hasattr(part, "fit")]
    leaves_out = method in _IMPORTANCE or any(isinstance(family, Subsets) for family in candidates.families)
    is_band = method not in ("loco", "variance_importance", "conformal_sets")

    if method == "loco" and arguments["test"] is None and not classifies(given):
        yield "the default test is of the mean, not the median"
    if method == "loco" and arguments["loss"] == "squared" and classifies(given):
        yield "a classifier's squared loss is the Brier score"
    if method == "variance_importance":
        yield "each fold's fits have their own seed, and the intervals allow for their luck"
    if leaves_out and any(map(_was_held_constant, parts)):
        yield "variables are taken out where they were held constant"
    if method != "full_conformal" and getattr(score, "cv", None) is not None:
        yield "the spread model learns from out-of-fold residuals"
    if is_band and any(isinstance(part, TransformedTargetRegressor) for part in parts):
        yield "a transformed target is scored on its own scale"
    if method == "full_conformal" and attributes["engine"] == "refit":
        yield "the search looks further for accepted values"
    pipelines = [part for part in parts if type(part) is Pipeline]
    if "linear" in attributes["engine"] and not all(map(_only_scales, pipelines)):
        yield "linear models behind preprocessing steps are solved exactly"
    if "glm" in attributes["engine"]:
        yield "generalised linear models are solved to their optimum, not to scikit-learn's default tolerance"
    if any(booster_library(model) for model in frozen):
        yield "a frozen booster's columns are matched by name"
    if any(booster_library(part) == "catboost" for part in parts):
        yield "CatBoost is seeded by the run"


def _only_scales(pipeline: Pipeline) -> bool:
    return [type(step) for _, step in pipeline.steps[:-1]] in ([], [StandardScaler])


def _was_held_constant(part: Any) -> bool:
    """Whether a step may address columns by name or position."""
    per_column = ("transformers", "categorical_features", "monotonic_cst", "interaction_cst", "categories", "func")
    foreign = type(part).__module__.partition(".")[0] not in ("sklearn", "daskconform")
    return foreign or any(not isinstance(getattr(part, name, None), str | None) for name in per_column)
