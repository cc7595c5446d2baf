"""Building many candidates of one estimator. For small fits, cloning and validating cost as much as fitting."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import sklearn

from daskconform.fitting.seeding import seeded_clone
from daskconform.fitting.spec import FitSpec

_PLAIN = {type(None), bool, int, float, str}


def build(spec: FitSpec, candidate: int) -> Any:
    """A candidate as a fresh, seeded estimator."""
    return spec.candidates.estimator(candidate, spec.seed)


class Builder:
    """Builds the candidates of one fold within one task.

    A scikit-learn estimator whose parameters are all plain values is cloned once, then copied, and each value is
    validated once. A grid of small trees takes a third longer without this.
    """

    def __init__(self, spec: FitSpec) -> None:
        self._spec = spec
        self._template: Any = None
        self._prototype: Any = None
        self._valid: set[tuple[Any, ...]] = set()  # settings with which the template has been fitted

    def _plain_prototype(self, template: Any) -> Any:
        if template is not self._template:
            self._template, self._prototype, self._valid = template, None, set()
            if self._spec.shortcuts and type(template).__module__.startswith("sklearn."):
                prototype = seeded_clone(template, self._spec.seed)
                self._prototype = prototype if set(map(type, vars(prototype).values())) <= _PLAIN else None
        return self._prototype

    @contextmanager
    def fitting(self, candidate: int) -> Iterator[Any]:
        """Gives the unfitted estimator, to be fitted within the block."""
        family, member = self._spec.candidates.locate(candidate)
        params = family.params(member)
        plain = set(map(type, params.values())) <= _PLAIN and params.get("random_state", 0) is not None
        prototype = self._plain_prototype(family.template(member)) if plain and len(family.templates()) == 1 else None
        if prototype is None:
            yield build(self._spec, candidate)
            return
        estimator = copy.copy(prototype)
        vars(estimator).update(params)
        # scikit-learn validates each parameter on its own, so a value that has passed once passes again.
        settings = {(), *((name, type(value), value) for name, value in params.items())}
        with sklearn.config_context(skip_parameter_validation=True) if settings <= self._valid else nullcontext():
            yield estimator
        if hasattr(estimator, "n_features_in_"):  # and not replaced by a constant model
            self._valid |= settings
