"""Sets of candidate models."""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from sklearn.model_selection import ParameterSampler

from daskconform.analysis import checks
from daskconform.data.schema import list_names
from daskconform.data.types import Estimator
from daskconform.errors import InputError
from daskconform.fitting.boosters import booster_library
from daskconform.fitting.candidates import Candidates, Grid, RandomSearch, Subsets, check_count
from daskconform.fitting.labels import estimator_text, value_text
from daskconform.fitting.seeding import clone


@runtime_checkable
class Drawable(Protocol):
    """A SciPy distribution with its parameters, such as ``loguniform(0.001, 10)``."""

    def rvs(self, *, random_state: np.random.RandomState) -> object: ...


def grid(estimator: Estimator, /, **values: Iterable[Any]) -> Candidates:
    """The estimator with every combination of the parameter values, without building each one.

    Name a Pipeline's parameters as for ``set_params``. The last parameter changes fastest.

    Examples
    --------
    >>> import daskconform as dc
    >>> from sklearn.linear_model import ElasticNet
    >>> len(dc.grid(ElasticNet(), alpha=[1, 0.1, 0.01], l1_ratio=[0.5, 1]))
    6
    """
    _check_parameters("dc.grid", estimator, values)
    lists = {name: _listed("dc.grid", name, options) for name, options in values.items()}
    check_count(math.prod(map(len, lists.values())), "This grid")
    return Candidates(Grid(clone(estimator), lists))


def sample(estimator: Estimator, /, n: int, random_state: int = 0, **values: Iterable[Any] | Drawable) -> Candidates:
    """The estimator with ``n`` random settings of its parameters, each from a list or a SciPy distribution.

    The settings are those that ``RandomizedSearchCV`` draws with this ``random_state``. From lists alone none is drawn
    twice, so there are fewer than ``n`` if the lists have fewer combinations.

    Examples
    --------
    >>> import daskconform as dc
    >>> from scipy.stats import loguniform
    >>> from sklearn.linear_model import ElasticNet
    >>> dc.sample(ElasticNet(), 2, alpha=loguniform(0.001, 10), l1_ratio=[0.5, 1])
    <2 candidates: ElasticNet(alpha=0.1568, l1_ratio=1), ElasticNet(alpha=2.383, l1_ratio=1)>
    """
    _check_parameters("dc.sample", estimator, values)
    if not values:
        raise InputError("dc.sample needs a list or a distribution for at least one parameter.")
    count, seed = checks.whole_number("n", n, 1), checks.whole_number("random_state", random_state, 0, 2**32 - 1)
    lists = {name: _listed("dc.sample", name, own) for name, own in values.items() if not isinstance(own, Drawable)}
    if len(lists) == len(values):
        count = min(count, math.prod(map(len, lists.values())))
    check_count(count, "dc.sample")
    try:
        drawn = list(ParameterSampler(values | lists, count, random_state=seed))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"dc.sample could not draw: {error}. Give a distribution its parameters, as in loguniform(0.001, 10)."
        ) from error
    return Candidates(RandomSearch(clone(estimator), {name: [_plain(own[name]) for own in drawn] for name in values}))


def _check_parameters(caller: str, estimator: Estimator, names: Collection[str]) -> None:
    if not hasattr(estimator, "fit") or isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise InputError(f"{caller} needs an estimator instance with get_params, not {estimator!r}.")
    known = estimator.get_params()
    for name in names:
        owner = known.get(name.rpartition("__")[0]) if "__" in name else estimator
        # Boosters take parameters that get_params omits. Where a whole step is swept, its parameters depend on it.
        if not (name in known or booster_library(owner) or any(name.startswith(f"{other}__") for other in names)):
            raise InputError(f"{estimator_text(estimator)} has no parameter {name!r}. It has {list_names(known, 30)}.")


def _listed(caller: str, name: str, options: Iterable[Any]) -> list[Any]:
    if isinstance(options, Drawable):
        raise InputError(f"{caller} needs a list of values for {name}. To draw from a distribution, use dc.sample.")
    if isinstance(options, str | Mapping) or hasattr(options, "fit") or not np.iterable(options):
        raise InputError(f"{caller} needs a list of values for {name}, not {options!r}.")
    check_count(len(options) if isinstance(options, Sequence | np.ndarray) else 0, name)
    if not (listed := list(map(_plain, options))):
        raise InputError(f"{caller} was given no value for {name}.")
    return listed


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def subsets(estimator: Estimator, columns: Iterable[Hashable], max_size: int | None = None) -> Candidates:
    """The estimator on every subset of ``columns`` with at most ``max_size`` members, the empty one included.

    Columns are names, or positions for arrays. No candidate sees any other column.

    Examples
    --------
    >>> import daskconform as dc
    >>> from sklearn.linear_model import LinearRegression
    >>> len(dc.subsets(LinearRegression(), ["age", "bmi", "bp"], max_size=2))
    7
    """
    checks.estimator("estimator", estimator)
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        raise InputError(f"columns must be a list of names or positions, not {columns!r}.")
    names = list(map(_plain, columns))
    if not names or len(set(names)) < len(names):
        raise InputError("columns must name at least one column, and none twice.")
    largest = len(names) if max_size is None else min(checks.whole_number("max_size", max_size, 0), len(names))
    check_count(sum(math.comb(len(names), size) for size in range(min(largest, 64) + 1)), "dc.subsets")
    return Candidates(Subsets(clone(estimator), names, largest))


def model_coordinates(candidates: Candidates) -> dict[str, tuple[Any, Any, str]]:
    """``model``, and ``param_<name>`` for each swept parameter: numbers, or text where its values are mixed."""
    swept: dict[str, list[tuple[slice, Sequence[Any], np.ndarray]]] = {}
    for family, span in candidates.spans():
        for name, (options, which) in family.swept().items():
            swept.setdefault(name, []).append((span, options, which))
    coordinates = {"model": ("model", np.array(candidates.labels(), dtype=object), "candidate model")}
    for name, uses in swept.items():
        kinds = {type(value) for _, options, _ in uses for value in options}
        everywhere = sum(len(which) for *_, which in uses) == len(candidates)
        dtype, absent = _coordinate_type(kinds, everywhere)
        values: np.ndarray = np.full(len(candidates), absent, dtype=dtype)
        for span, options, which in uses:
            texts = (
                options if dtype is not object else [v if isinstance(v, str) else value_text(v, 12) for v in options]
            )
            values[span] = np.array(texts, dtype=dtype)[which]
        coordinates[f"param_{name.replace('/', '_')}"] = ("model", values, name)
    return coordinates


def _coordinate_type(kinds: set[type], everywhere: bool) -> tuple[type, Any]:
    """The type for a parameter's values of these kinds, and what stands for a model that does not have it."""
    if everywhere and kinds in ({int}, {bool}):
        return next(iter(kinds)), 0
    return (float, np.nan) if kinds <= {int, float} else (object, "")
