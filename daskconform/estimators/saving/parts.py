"""What a saved model holds: JSON, arrays of numbers and ordinary estimators, and none of this package's classes.

The names here are the stored format. docs/estimators.md describes it, and its version is in `files`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import Pipeline

from daskconform.analysis.call import package_versions
from daskconform.conformal.bounds import Bounds
from daskconform.conformal.scores import Absolute, Normalized, Quantiles, Score, Signed
from daskconform.conformal.scoring import JointScorer, Scorer
from daskconform.conformal.set_calibration import SetCalibration
from daskconform.conformal.set_scores import APS, LAC, RAPS
from daskconform.data.block import Features
from daskconform.data.schema import Schema
from daskconform.estimators.kept_scores import FoldScores, KeptScores, SplitScores
from daskconform.estimators.ordinary_fits import OrdinaryFits
from daskconform.estimators.saving import labels
from daskconform.estimators.saving.files import StoredModel
from daskconform.estimators.saving.models import dump_models
from daskconform.estimators.tracked_scores import TrackedScores
from daskconform.fitting.models.encoded_labels import EncodedLabels
from daskconform.fitting.target_scale import TargetScales
from daskconform.stats.monotone import MonotoneTransform
from daskconform.stats.sorted_scores import SortedScores
from daskconform.stats.tracking import QuantileTracker

_SCORES: dict[str, type] = {"default": Score, "absolute": Absolute, "signed": Signed, "normalized": Normalized}
_SCORES |= {"quantiles": Quantiles, "lac": LAC, "aps": APS, "raps": RAPS}
_SCORE_ARGUMENTS = {
    Normalized: ("spread_estimator", "cv"),
    Quantiles: ("lower_estimator", "upper_estimator"),
    RAPS: ("penalty", "free_ranks"),
}
_TRACKER_ARRAYS = ("alphas", "series", "steps", "scores", "thresholds", "log_scales")


@dataclass
class ModelParts:
    """Each ``put_`` method has an inverse without that prefix. ``models`` go into skops's format together."""

    about: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    models: dict[str, Any] = field(default_factory=dict)

    def stored(self) -> StoredModel:
        models = np.frombuffer(dump_models(self.models), dtype=np.uint8)
        versions = package_versions() | {"skops": version("skops")}
        return StoredModel(self.about | {"versions": versions}, self.arrays | {"models": models})

    def put_parameters(self, parameters: Mapping[str, Any], seed: int) -> None:
        """A ``split`` or ``cv`` that says where each training row goes means nothing without them, and becomes None."""
        plain = dict(parameters)
        self.models["estimator"] = plain.pop("estimator")
        if not isinstance(plain.get("conformity_score"), str | None):
            self._put_score("conformity_score", plain.pop("conformity_score"))
        plain |= {name: None for name in ("split", "cv") if name in plain and not np.isscalar(plain[name])}
        plain["random_state"] = None if plain["random_state"] is None else seed
        plain = {name: tuple(v) if np.iterable(v) and not isinstance(v, str) else v for name, v in plain.items()}
        self.about["parameters"] = {name: labels.label_to_json(value) for name, value in plain.items()}

    def parameters(self) -> dict[str, Any]:
        found = {name: labels.label_from_json(value) for name, value in self.about["parameters"].items()}
        if "conformity_score" in self.about:
            found["conformity_score"] = self._score("conformity_score")
        return found | {"estimator": self.models["estimator"]}

    def _put_score(self, key: str, score: Any) -> None:
        self.about[key] = next((name for name, kind in _SCORES.items() if type(score) is kind), "function")
        arguments = [getattr(score, name) for name in _SCORE_ARGUMENTS.get(type(score), ())]
        self.models[key] = score if self.about[key] == "function" else arguments

    def _score(self, key: str) -> Any:
        return self.models[key] if self.about[key] == "function" else _SCORES[self.about[key]](*self.models[key])

    def put_schema(self, schema: Schema) -> None:
        columns = [
            {"name": labels.label_to_json(name), "kind": kind, "numeric": numeric}
            | ({"dtype": labels.dtype_to_json(schema.dtypes[name])} if name in schema.dtypes else {})
            | ({"missing_text": schema.missing_text[name]} if name in schema.missing_text else {})
            for name, kind, numeric in zip(schema.names, schema.kinds, schema.numeric.tolist(), strict=True)
        ]
        target = labels.label_to_json(schema.target)
        self.about |= {"columns": columns, "is_frame": schema.is_frame, "target": target, "row_shape": schema.row_shape}
        self.about["targets"] = list(map(labels.label_to_json, schema.targets))

    def schema(self) -> Schema:
        columns = {labels.label_from_json(own["name"]): own for own in self.about["columns"]}
        return Schema(
            tuple(columns),
            np.array([own["numeric"] for own in columns.values()], dtype=bool),
            self.about["is_frame"],
            tuple(own["kind"] for own in columns.values()),
            labels.label_from_json(self.about["target"]),
            {name: labels.dtype_from_json(own["dtype"]) for name, own in columns.items() if "dtype" in own},
            None if self.about["row_shape"] is None else tuple(self.about["row_shape"]),
            tuple(map(labels.label_from_json, self.about.get("targets", ()))),  # format 1 has none
            {name: own["missing_text"] for name, own in columns.items() if "missing_text" in own},
        )

    def put_fits(self, fits: OrdinaryFits) -> None:
        """A classifier that was fitted on its labels' positions, as XGBoost is, has those labels beside it."""
        first, classes = _without_labels(fits.models[0][0])
        self.about["encoded_labels"] = None if classes is None else labels.vector_to_json(classes)
        self.models |= {"fits": fits.models if classes is None else [[first]], "spreads": fits.spreads}
        self.arrays["spread_floors"] = np.array(fits.floors, dtype=np.float64)

    def fits(self) -> OrdinaryFits:
        models = self.models["fits"]
        if (classes := self.about["encoded_labels"]) is not None:
            models = [[_with_labels(models[0][0], labels.array_from_json(classes))]]
        return OrdinaryFits(models, self.models["spreads"], self.arrays["spread_floors"].tolist())

    def put_index(self, key: str, values: pd.Index | None) -> None:
        self.about[key] = None if values is None else labels.vector_to_json(values)

    def index(self, key: str) -> pd.Index | None:
        return None if self.about[key] is None else labels.index_from_json(self.about[key])

    def put_sorted_scores(self, scores: SortedScores) -> None:
        """One series of them."""
        self._put_strata(scores.values, np.diff(scores.bounds), scores.group_sizes)

    def sorted_scores(self) -> SortedScores:
        values, sizes, groups = self._strata()
        strata = np.repeat(np.arange(len(sizes)), sizes), len(sizes)
        if groups is None:
            return SortedScores.of(values[None], *strata)
        return SortedScores.of_groups(values[None], *strata, groups)

    def _put_strata(self, values: np.ndarray, sizes: np.ndarray, group_sizes: np.ndarray | None) -> None:
        self.arrays |= {"scores": values, "stratum_sizes": sizes}
        if group_sizes is not None:
            self.arrays["group_sizes"] = group_sizes

    def _strata(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        return self.arrays["scores"], self.arrays["stratum_sizes"], self.arrays.get("group_sizes")

    def put_kept_scores(self, kept: KeptScores) -> None:
        self._put_score("score", kept.scorer.score)
        self.put_index("levels", kept.levels)
        transforms = kept.scorer.scales.transforms.get(0, [])
        self.models["transformers"] = [own.transformer for own in transforms]
        self.arrays["transforms"] = np.reshape([(own.sign, *own.domain, *own.limits) for own in transforms], (-1, 5))
        self.arrays["bounds"] = np.array([kept.bounds.low, kept.bounds.high])
        if isinstance(kept.scorer, JointScorer):
            self.arrays["target_sizes"] = kept.scorer.sizes
        match kept:
            case SplitScores():
                self._put_strata(kept.values, kept.sizes, kept.group_sizes)
            case FoldScores():
                self.put_sorted_scores(kept.scores)
            case TrackedScores():
                self.put_index("times_like", kept.like)
                self.about |= {"alphas": kept.alphas.tolist(), "n_steps": kept.n_steps, "last_time": kept.last_time}
                self.arrays |= {f"tracker_{name}": getattr(kept.tracker, name) for name in _TRACKER_ARRAYS}

    def kept_scores(self) -> KeptScores:
        numbers = zip(self.models["transformers"], self.arrays["transforms"].tolist(), strict=True)
        transforms = [MonotoneTransform(own, sign, (a, b), (low, high)) for own, (sign, a, b, low, high) in numbers]
        score, result = self._score("score"), self.about["result"]
        scorer = Scorer(score, TargetScales({0: transforms} if transforms else {}), score.sides)
        if "target_sizes" in self.arrays:
            scorer = JointScorer(score, scorer.scales, sizes=self.arrays["target_sizes"])
        shared = scorer, Bounds(*self.arrays["bounds"].tolist()), self.index("levels")
        if result["method"] == "split_conformal":
            return SplitScores(*shared, *self._strata(), result["delta"])
        if result["method"] == "cv_plus":
            return FoldScores(*shared, self.sorted_scores())
        state = {name: self.arrays[f"tracker_{name}"] for name in _TRACKER_ARRAYS}
        history = self.about["n_steps"], self.index("times_like"), self.about["last_time"]
        tracker = QuantileTracker(horizon=result["horizon"], **state)
        return TrackedScores(*shared, np.array(self.about["alphas"]), tracker, *history)

    def put_set_calibration(self, calibration: SetCalibration) -> None:
        assert calibration.scores is not None
        self._put_score("score", calibration.score)
        self.put_index("levels", calibration.levels)
        self.put_sorted_scores(calibration.scores)
        self.about["classes"] = labels.vector_to_json(calibration.classes)

    def set_calibration(self) -> SetCalibration:
        classes, result = labels.array_from_json(self.about["classes"]), self.about["result"]
        by_class, levels = result["by_class"], self.index("levels")
        score, seed, grouped = self._score("score"), int(self.about["seed"]), "group_sizes" in self.arrays
        return SetCalibration(score, classes, seed, by_class, levels, result["delta"], grouped, self.sorted_scores())

    def put_rows(self, X: Features, y: np.ndarray) -> None:
        """Training rows, whose schema is put too. What is not numbers goes into the JSON."""
        if sparse.issparse(X):
            pieces = {"X_data": X.data, "X_indices": X.indices, "X_indptr": X.indptr}
        elif isinstance(X, pd.DataFrame):
            pieces = {f"X_{position}": column for position, (_, column) in enumerate(X.items())}
        else:
            pieces = {"X": np.asarray(X).ravel()}
        plain = [name for name, v in pieces.items() if isinstance(v.dtype, np.dtype) and v.dtype.kind in "biuf"]
        self.arrays |= {"y": y} | {name: np.asarray(pieces[name]) for name in plain}
        self.about["rows"] = {name: labels.vector_to_json(v) for name, v in pieces.items() if name not in plain}

    def rows(self) -> tuple[Features, np.ndarray]:
        schema, arrays, others, y = self.schema(), self.arrays, self.about["rows"], self.arrays["y"]
        if "X_data" in arrays:
            cells = arrays["X_data"], arrays["X_indices"], arrays["X_indptr"]
            return sparse.csr_array(cells, shape=(len(y), schema.width)), y
        if not schema.is_frame:
            X = arrays["X"] if "X" in arrays else labels.array_from_json(others["X"])
            return X.reshape(len(y), *((schema.width,) if schema.row_shape is None else schema.row_shape)), y
        columns = arrays | {name: pd.Series(labels.index_from_json(own)) for name, own in others.items()}
        return pd.DataFrame({name: columns[f"X_{position}"] for position, name in enumerate(schema.names)}), y


def _without_labels(model: Any) -> tuple[Any, np.ndarray | None]:
    if isinstance(model, EncodedLabels):
        return model.estimator_, model.classes_
    if type(model) is not Pipeline:
        return model, None
    last, classes = _without_labels(model.steps[-1][1])
    return model if classes is None else _ending_in(model, last), classes


def _with_labels(model: Any, classes: np.ndarray) -> Any:
    if type(model) is Pipeline:
        return _ending_in(model, _with_labels(model.steps[-1][1], classes))
    labelled = EncodedLabels(model)
    labelled.estimator_, labelled.classes_ = model, classes
    return labelled


def _ending_in(pipeline: Pipeline, last: Any) -> Pipeline:
    return Pipeline([*pipeline.steps[:-1], (pipeline.steps[-1][0], last)])
