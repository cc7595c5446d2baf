"""The options that every analysis takes, and the way from a call to its plan."""

import functools
import inspect
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any, TypeAlias, TypedDict, TypeVar, cast

import dask.array as da
import numpy as np
import sklearn
import xarray as xr

import daskconform
from daskconform.analysis import checks
from daskconform.analysis.changes import changes_since
from daskconform.analysis.group_sums import bins_in_memory, find_bins
from daskconform.analysis.splitting import Splitting, is_share
from daskconform.data.bins import Bins
from daskconform.data.block import Block
from daskconform.data.reading import in_memory, is_column_name, read_new_rows, read_table
from daskconform.data.splits import Split, Unsplit
from daskconform.data.table import MemoryTable, Table
from daskconform.data.types import CVLike, RowColumns, SplitLike, TableLike, VectorOrColumn
from daskconform.errors import InputError
from daskconform.fitting.candidates import Candidates, Subsets
from daskconform.fitting.labels import estimator_text
from daskconform.fitting.seeding import clone
from daskconform.fitting.spec import FitSpec
from daskconform.runtime.costs import Cost
from daskconform.runtime.executor import Uploads
from daskconform.runtime.plan import Destination, Plan
from daskconform.runtime.progress import Progress
from daskconform.runtime.reduction import Reduction, join_blocks, reduce_table
from daskconform.runtime.resources import Resources, current_scheduler
from daskconform.runtime.run import Run, Step, costs_by_label, running
from daskconform.store.identity import identify
from daskconform.store.layout import FORMAT_VERSION
from daskconform.store.location import Location, StoreLike
from daskconform.store.runs import Manifest, read_manifest

Result: TypeAlias = xr.Dataset | Any
"""A dataset or, with ``compute=False``, a plan."""

MAX_FITS = 20_000_000
ROW_FACTS = ("groups", "time", "sample_weight")
"""An analysis honours each of these by having it as an argument."""

_ASSUMED = {"groups": "independent rows", "time": "rows in no order", "sample_weight": "fits that treat all rows alike"}
_BANDS = ("split_conformal", "full_conformal", "cv_plus", "in_sample_conformal")
_DEFAULTS_OF: dict[str, dict[str, Any]] = {}  # for each analysis, those of its arguments
F = TypeVar("F", bound=Callable[..., Any])


class Options(TypedDict, total=False):
    random_state: int | None
    store: StoreLike | None
    overwrite: bool
    max_train_rows: int | None
    fit_params: Mapping[str, Any] | None
    engine: str
    progress: bool | None
    compute: bool


DEFAULTS = Options(
    random_state=None,
    store=None,
    overwrite=False,
    max_train_rows=None,
    fit_params=None,
    engine="auto",
    progress=None,
    compute=True,
)
_OPTIONS_DOC = """
Other Parameters
----------------
random_state : int, optional
    Fixes splits, bootstrap draws and every ``random_state=None`` inside an estimator. By default a seed is
    drawn, or taken from the run in ``store``. It is recorded in the result.
store : path or URL, optional
    Where the result is written as Zarr. The same call resumes an unfinished run there.
overwrite : bool, default False
    Allow replacing a different daskconform run in ``store``.
max_train_rows : int, optional
    Each fit sees at most this many of its training rows, drawn uniformly.
fit_params : dict, optional
    Keyword arguments for every call of the estimator's ``fit``. None of them may have a value for each row.
engine : {"auto", "refit"}
    "refit" forbids shortcuts: the estimator's own ``fit`` runs for every fit.
progress : bool, optional
    By default a bar is shown on a terminal or in a notebook.
compute : bool, default True
    False returns a `Plan`, having fitted nothing.
"""


def analysis(function: F) -> F:
    """Settle an analysis's arguments, and show the shared options in its signature and docstring."""
    signature = inspect.signature(function)
    own = [parameter for parameter in signature.parameters.values() if parameter.name != "options"]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in DEFAULTS.items()
    ]

    _DEFAULTS_OF[function.__name__] = {parameter.name: parameter.default for parameter in [*own, *shared]}

    @functools.wraps(function)
    def analyse(*positional: Any, **keywords: Any) -> Any:
        given = dict(zip(signature.parameters, positional, strict=False))
        if len(positional) > sum(parameter.kind is not parameter.KEYWORD_ONLY for parameter in own):
            raise TypeError(f"{function.__name__}() takes everything after the data as keyword arguments")
        planning = keywords.get("compute") is False
        settled = [{name: _settled(name, value, planning) for name, value in d.items()} for d in (given, keywords)]
        return function(*settled[0].values(), **settled[1])

    vars(analyse)["__signature__"] = signature.replace(parameters=[*own, *shared])
    analyse.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("\nReturns\n", f"{_OPTIONS_DOC}\nReturns\n", 1)
    return cast(F, analyse)


def _settled(name: str, value: Any, planning: bool) -> Any:
    """An argument that can be read twice and, for a plan, that the user's later changes cannot reach."""
    if isinstance(value, Iterator):
        value = list(value)
    return clone(value) if planning and name in ("estimator", "classifier", "candidates", "score") else value


@functools.cache
def package_versions() -> dict[str, str]:
    packages = ("dask", "numpy", "pandas", "scikit-learn", "xarray", "zarr")
    return {"daskconform": daskconform.__version__} | {name: version(name) for name in packages}


class Call:
    """Made from an analysis's ``locals()`` on entry, so that every argument is part of the run's identity."""

    def __init__(self, method: str, arguments: Mapping[str, Any]) -> None:
        self.method = method
        given = arguments.get("options", {})
        if refused := [name for name in ROW_FACTS if given.get(name) is not None]:
            fact = refused[0]
            hint = " For time series, use dc.rolling_conformal." if fact == "time" and method in _BANDS else ""
            raise InputError(f"{method} cannot honour {fact}: its guarantee is for {_ASSUMED[fact]}.{hint}")
        if unknown := given.keys() - {*DEFAULTS, *ROW_FACTS}:
            raise TypeError(f"{method}() got an unexpected keyword argument {min(unknown)!r}")
        options: dict[str, Any] = {**DEFAULTS, **given}
        self._overwrite, self._compute = (checks.flag(name, options[name]) for name in ("overwrite", "compute"))
        self._progress = None if options["progress"] is None else checks.flag("progress", options["progress"])
        self.shortcuts = checks.one_of("engine", options["engine"], ("auto", "refit")) == "auto"
        limit = options["max_train_rows"]
        self.max_train_rows = None if limit is None else checks.whole_number("max_train_rows", limit, 1)
        self._location = None if options["store"] is None else Location(options["store"])
        self.seed = self._choose_seed(options["random_state"])
        self._arguments = {k: v for k, v in arguments.items() if k not in ("X", "y", "X_new", "losses", "options")}
        self._facts = {name: arguments[name] for name in ROW_FACTS if arguments.get(name) is not None}
        if {"groups", "time"} <= self._facts.keys():
            raise InputError(
                "groups and time cannot both be given. Use time to judge predictions of the future, for which rows "
                "with one time stay together, or groups to judge predictions for new groups."
            )
        self.weighted = "sample_weight" in self._facts
        self.fit_params = checks.fit_params(options["fit_params"])
        if self.fit_params:
            self._arguments["fit_params"] = self.fit_params
        self._tables: dict[str, Table] = {}
        self._uploads: Uploads = {}
        self._done: list[Step[Any]] = []

    def _choose_seed(self, given: Any) -> int:
        stored = None if self._location is None else read_manifest(self._location)  # refuses a foreign folder at once
        if given is None:
            return secrets.randbits(31) if stored is None else int(stored.random_state)
        if isinstance(given, np.random.RandomState | np.random.Generator):
            return int.from_bytes(given.bytes(4))
        return checks.whole_number("random_state", given, 0)

    @functools.cached_property
    def resources(self) -> Resources:
        return Resources.of(current_scheduler())

    def perform(self, *steps: Step[Any]) -> Any:
        """Do steps at once, as for what the plan itself depends on. Returns the last one's value."""
        progress = Progress(self.method, self._progress)
        with running(current_scheduler(), progress, self._user_objects, uploads=self._uploads) as run:
            value = run.perform(steps)
        self._done += steps
        return value

    @property
    def _user_objects(self) -> list[Any]:
        return [value for name, value in self._arguments.items() if name not in ("cv", "split", "folds")]

    def _survey(self, tasks: Sequence[Any], graph: Mapping[Any, Any]) -> list[Any]:
        return self.perform(Step("surveying the data", lambda run: run.compute(tasks, graph)))

    def table(
        self,
        X: TableLike,
        y: VectorOrColumn,
        *,
        classes: bool = False,
        several_targets: bool = False,
        columns: RowColumns | None = None,
        name: str = "X",
    ) -> Table:
        """The training rows. They have the call's `ROW_FACTS` as row columns, and ``columns`` such as ``by``."""
        if y is None and name == "X":
            raise InputError("y must be a vector or the name of a column of X, not None.")
        digests, columns = self._location is not None, {**self._facts, **(columns or {})}
        of_y = {"classes": classes, "several_targets": several_targets}
        table = read_table(X, y, self._survey, **of_y, columns=columns, digests=digests, argument=name)
        if table.schema.targets:
            self._arguments["the names of the targets"] = list(map(str, table.schema.targets))
        # The table's digests stand for a vector, which may be too large to load.
        vectors = [key for key, value in columns.items() if not is_column_name(value, X)]
        self._arguments |= dict.fromkeys(vectors, "a vector")
        self._tables[name] = table
        checks.none_for_each_row(self.fit_params, table.rows)
        return table

    def new_rows(self, X_new: TableLike, *, columns: RowColumns | None = None) -> Table:
        """The rows to predict, with the columns and types of the training rows."""
        like, digests = self._tables["X"].schema, self._location is not None
        self._tables["X_new"] = read_new_rows(X_new, like, self._survey, columns=columns, digests=digests)
        return self._tables["X_new"]

    @property
    def _training(self) -> Table:
        return next(iter(self._tables.values()))

    @functools.cached_property
    def splitting(self) -> Splitting:
        """What splits the table. For Dask input with groups or time, making it takes a pass."""
        table, bins = self._training, None
        if column := next((name for name in ("groups", "time") if name in table.counts), None):
            if isinstance(table, MemoryTable):
                bins = bins_in_memory(table, column)
            else:
                label = "finding the groups" if column == "groups" else "finding the times"
                bins = self.perform(Step(label, lambda run: find_bins(run, table, column), Cost.of_passes(table)))
        return Splitting(table, self.rows, bins)

    @property
    def groups(self) -> Bins | None:
        """A bin for each group, if the call has ``groups``."""
        return self.splitting.bins if "groups" in self._training.counts else None

    @property
    def times(self) -> Bins | None:
        """A bin for each distinct time, if the call has ``time``."""
        return self.splitting.bins if "time" in self._training.counts else None

    def variance_groups(self, split: Split) -> Bins | None:
        """The groups or runs of time for variances, given a split that `folds` or `split` made."""
        return self.splitting.variance_groups(split)

    def folds(self, cv: CVLike, *, partition: bool = True, seed: int | None = None) -> Split:
        """The folds of ``cv``. An analysis that can do with rows that no fold scores passes ``partition=False``."""
        return self.splitting.folds(cv, self.seed if seed is None else seed, partition)

    def split(
        self, split: SplitLike, *, name: str = "split", seed: int | None = None, prefitted: bool = False
    ) -> Split:
        """The training and test rows of ``split``; ``seed`` stands in for the call's own.

        A ``prefitted`` model is scored on all rows, unless ``split`` names rows that it was trained on.
        """
        splitting = self.splitting
        if prefitted and is_share(split):
            return Unsplit(splitting.table.rows, hold_out=True)
        return splitting.split(split, self.seed if seed is None else seed, name)

    def rows(self, positions: np.ndarray | None = None, *, features: bool = False) -> Block:
        """The rows at these sorted positions, or all, read now. Those of a Dask table may come without features."""
        table = self._training
        if isinstance(table, MemoryTable):
            return _rows_at(table.whole, positions, features or positions is None)
        taking = Reduction(_rows_at, [positions, features], join_blocks)
        label = "sampling rows" if positions is not None else "reading y"
        return self.perform(Step(label, lambda run: reduce_table(run, table, taking), Cost.of_passes(table)))

    def spec(
        self,
        candidates: Candidates,
        folds: Split,
        *,
        also_all_rows: bool = False,
        seed: int | None = None,
        **fields: Any,
    ) -> FitSpec:
        """``seed`` stands in for the call's own, and ``fields`` are further ones of `FitSpec`."""
        seed = self.seed if seed is None else seed
        if any(isinstance(family, Subsets) for family in candidates.families):
            self._training.schema.require_columns("dc.subsets")
        split = (folds.with_full_fit() if also_all_rows else folds).limited(self.max_train_rows, seed, self.rows)
        if len(candidates) * split.n_fits > MAX_FITS:
            raise InputError(
                f"{len(candidates):,} models on {split.n_fits:,} folds is more than the limit of {MAX_FITS:,} fits."
            )
        fields = {"weighted": self.weighted, "fit_params": self.fit_params, **fields}
        return FitSpec(candidates, split, self._tables["X"].schema, seed, self.shortcuts, **fields)

    def finish(self, engine: str, steps: Sequence[Step[Any]], **attributes: Any) -> Result:
        """The plan of ``steps``, computed unless the user asked for the plan. The last step gives the dataset.

        ``attributes`` describe the result. Those that are None are left out, and those that the last step sets win.
        """
        first = self._training
        about = {
            "method": self.method,
            "engine": engine,
            "random_state": self.seed if self.seed < 2**53 else str(self.seed),
            "n_rows": first.rows,
            "n_new_rows": self._tables["X_new"].rows if "X_new" in self._tables else None,
            "n_groups": len(self.groups) if self.groups else None,
            "n_times": len(self.times) if self.times else None,
            "weighted": self.weighted or None,
            "max_train_rows": self.max_train_rows,
            "target": None if first.schema.target is None else str(first.schema.target),
            **attributes,
            **{f"version_{name.replace('-', '_')}": number for name, number in package_versions().items()},
            "format_version": FORMAT_VERSION,
            "complete": True,
        }
        if hasattr(about.get("estimator"), "fit"):
            about["estimator"] = estimator_text(about["estimator"], digits=12)
        known = {name: value for name, value in about.items() if value is not None}
        labelled = [*steps, Step("writing the result", functools.partial(_with_attributes, steps[-1], known))]
        done = costs_by_label(self._done, self.resources)
        done = {"surveying the data": Cost.of_passes(first)} | done if first.lazy else done
        costs = {f"{label} (done)": cost for label, cost in done.items()} | costs_by_label(steps, self.resources)
        tables, destination = list(self._tables.values()), self._destination(known)
        plan = Plan(
            self.method, engine, costs, labelled, tables, self._user_objects, destination, self._progress, self._uploads
        )
        return plan.compute() if self._compute else plan

    def _destination(self, attributes: Mapping[str, Any]) -> Destination | None:
        if self._location is None:
            return None
        arguments = {name: in_memory(value) for name, value in self._arguments.items()}
        deciding = {
            "method": self.method,
            **arguments,
            "random_state": self.seed,
            "max_train_rows": self.max_train_rows,
            "engine": "auto" if self.shortcuts else "refit",
            "scikit-learn's transform_output": sklearn.get_config()["transform_output"],
        }
        identity = identify(deciding, self._tables, _DEFAULTS_OF[self.method])
        changes = changes_since(self.method, arguments, attributes)
        manifest = Manifest(self.method, str(self.seed), identity, package_versions(), changed_since=changes)
        return Destination(self._location, manifest, self._overwrite)


def _rows_at(block: Block, positions: np.ndarray | None, features: bool) -> Block:
    if not features:
        block = block.with_values(X=np.empty((len(block), 0)))
    if positions is None:
        return block if features else block.take(np.arange(len(block)))  # a view would keep the partition alive
    first, last = np.searchsorted(positions, [block.start, block.stop])
    return block.take(positions[first:last] - block.start)


def _with_attributes(last: Step[xr.Dataset], attributes: dict[str, Any], run: Run) -> xr.Dataset:
    result = run.result(last)
    lazy = any(isinstance(own.data, da.Array) for own in result.variables.values() if type(own) is xr.Variable)
    result.attrs = attributes | result.attrs | {"lazy_rows": lazy}
    return result
