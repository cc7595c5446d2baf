"""What the conformal regressor and classifier share: their fits, results as datasets, and saving."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from daskconform.analysis.call import Call, package_versions
from daskconform.conformal.split_conformal import by_name
from daskconform.data.block import Block, Features, column_values
from daskconform.data.columns import as_column
from daskconform.data.reading import is_column_name, read_new_rows
from daskconform.data.schema import Schema
from daskconform.data.table import Table
from daskconform.data.types import RowColumns, TableLike, VectorOrColumn
from daskconform.errors import InputError
from daskconform.estimators.base import Wrapper
from daskconform.estimators.ordinary_fits import OrdinaryFits
from daskconform.estimators.saving.files import write_model
from daskconform.estimators.saving.parts import ModelParts
from daskconform.fitting.predictions import PredictionReader
from daskconform.fitting.refusals import is_pairwise
from daskconform.fitting.responses import Response
from daskconform.runtime.plan import Destination
from daskconform.store.fingerprint import Fingerprints
from daskconform.store.identity import identify
from daskconform.store.location import Location, StoreLike
from daskconform.store.runs import Manifest

_SHARED_OPTIONS = ("random_state", "max_train_rows", "engine", "progress")
_MOST_ORDINARY_FITS = 128  # more, as for jackknife+, are quicker left as their engine holds them


class ConformalEstimator(Wrapper):
    """A subclass fits and calibrates, and says what a saved model holds of its calibration."""

    by: Hashable | None
    progress: bool | None
    _known_as: str | None  # the `_identity`, once it is known
    _command_line: dict[str, Any] | None  # how `daskconform fit` read the training files

    def save(self, store: StoreLike, *, overwrite: bool = False) -> None:
        """Keep the fitted model at a path or URL, from which `load` reads it.

        It appears whole or not at all. ``overwrite`` allows replacing a saved model, and never anything else.
        """
        self._check_fitted()
        if is_pairwise(self.estimator):
            raise InputError("A model of a precomputed kernel cannot be saved. Let the estimator compute the kernel.")
        parts = self._parts()
        parts.about |= {"identity": self._identity(), "command_line": self._command_line}
        write_model(Location(store), parts.stored(), overwrite)

    def _parts(self) -> ModelParts:
        """All that the fitted model is, as a saved one holds it."""
        parts = ModelParts()
        parts.about |= {"class": type(self).__name__, "seed": str(self.random_state_), "result": self._attributes}
        parts.about["by_position"] = self._by_position
        parts.put_parameters(self.get_params(deep=False), self.random_state_)
        parts.put_schema(self._schema)
        parts.put_fits(OrdinaryFits.of(self._reader))
        return parts

    def _restore(self, parts: ModelParts, response: Response) -> None:
        """The inverse of `_parts`."""
        about, schema = parts.about, parts.schema()
        self._keep(parts.fits().reader(schema, response), schema, int(about["seed"]), about["result"])
        self._by_position, self._known_as = about["by_position"], about["identity"]
        self._command_line = about["command_line"]

    def _fitting_call(self, arguments: Mapping[str, Any], fit_params: Mapping[str, Any]) -> Call:
        options = {name: getattr(self, name) for name in _SHARED_OPTIONS} | {"fit_params": fit_params or None}
        return Call(type(self).__name__, {"estimator": self.estimator, **arguments, "options": options})

    def _training_table(
        self, call: Call, X: TableLike, y: VectorOrColumn, *, classes: bool = False, several_targets: bool = False
    ) -> Table:
        if not is_column_name(self.by, X) and self.by is not None:
            raise InputError("by must name one column of X, since new rows need it too.")
        table = call.table(X, y, classes=classes, several_targets=several_targets, columns={"by": self.by})
        if self.by is not None:
            table.schema.position(self.by, "by")  # it may have been taken out as the groups
        return table

    def _fitted(
        self,
        call: Call,
        X: TableLike,
        table: Table,
        reader: PredictionReader,
        response: Response,
        groups: VectorOrColumn,
        **about: Any,
    ) -> None:
        """Keep what a fit found. ``about`` has those attributes of its results that depend on the method."""
        schema = table.schema
        if reader.spec.split.n_fits <= _MOST_ORDINARY_FITS and not is_pairwise(self.estimator):
            # So that it computes just as it will once it has been saved and loaded.
            reader = OrdinaryFits.of(reader).reader(schema, response)
        about |= {
            "n_rows": table.rows,
            "n_groups": len(call.groups) if call.groups else None,
            "n_times": len(call.times) if call.times else None,
            "weighted": call.weighted or None,
            "max_train_rows": call.max_train_rows,
            "target": None if schema.target is None else str(schema.target),
            "by": by_name(self.by, X),
            "groups": by_name(groups, X),
        }
        self._keep(reader, schema, call.seed, about)
        self._by_position = None if self.by is None else schema.position(self.by, "by")

    def _keep(self, reader: PredictionReader, schema: Schema, seed: int, attributes: dict[str, Any]) -> None:
        self._reader, self._attributes, self.random_state_ = reader, attributes, seed
        self.estimator_ = reader.only(np.array([0])).estimator(reader.spec.split.n_fits - 1)
        self._known_as = self._command_line = None
        self._remember(schema)

    def _identity(self) -> str:
        """A hash of the fitted model, which a saved one keeps."""
        if self._known_as is None:
            parts = self._parts()
            self._known_as = Fingerprints().of([parts.about, parts.arrays, parts.models], cloned=False)
        return self._known_as

    def _map_blocks(
        self, function: Callable[[Block], np.ndarray], X: Any, shape: tuple[int, ...] = (), dtype: DTypeLike = float
    ) -> Any:
        """As `_map_rows`, for a function of rows with their ``by``."""
        return self._map_rows(partial(_on_block, function, self._by_position), X, shape, dtype)

    def _later_rows(
        self, X: TableLike, alpha: Any, options: Mapping[str, Any], **columns: VectorOrColumn
    ) -> tuple[Call, Table]:
        """The call that gives rows their result, and those rows, with ``by`` and these further row columns."""
        self._check_fitted()
        if fixed := sorted(options.keys() - {"store", "overwrite", "progress", "compute"}):
            raise TypeError(f"predict_dataset() got an unexpected keyword argument {fixed[0]!r}")
        options = {"progress": self.progress, **options, "random_state": self.random_state_}
        models = [self.estimator_, getattr(self, "conformity_score", None)]  # whose code workers may lack
        call = _PredictingCall(self._attributes["method"], {"estimator": models, "options": options})
        call.deciding = lambda: {"alpha": alpha, "the fitted model": self._identity()}
        by = None if self._by_position is None else self._schema.names[self._by_position]
        return call, call.rows_like(X, self._schema, {"by": by, **columns})

    def _finish(self, call: Call, *steps: Any, **attributes: Any) -> Any:
        about = self._attributes | attributes
        return call.finish(about.pop("engine"), steps, estimator=self.estimator, **about)


class _PredictingCall(Call):
    """The call of an analysis whose fits are done. ``deciding`` gives what, beside the rows, decides its result."""

    deciding: Callable[[], Mapping[str, Any]]
    groups = times = None

    def rows_like(self, X: TableLike, schema: Schema, columns: RowColumns) -> Table:
        digests = self._location is not None
        self._tables["X_new"] = read_new_rows(X, schema, self._survey, columns=columns, digests=digests)
        return self._tables["X_new"]

    def _destination(self, attributes: Mapping[str, Any]) -> Destination | None:
        if self._location is None:
            return None
        identity = identify({"method": self.method, **self.deciding()}, self._tables, {})
        manifest = Manifest(self.method, str(self.seed), identity, package_versions())
        return Destination(self._location, manifest, self._overwrite)


def _on_block(function: Callable[[Block], np.ndarray], by: int | None, X: Features) -> np.ndarray:
    return function(Block(X, None, 0, {} if by is None else {"by": as_column("by", column_values(X, by), False)}))
