"""Full conformal for a ``TransformedTargetRegressor``, whose residuals are taken on its transformed scale.

A fixed monotone function of y is a change of variable: the inner regressor is run on the transformed y, by any
algorithm, and the ends are mapped back. A transformer that learns from y is refitted with each trial value instead.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline

from daskconform.analysis.call import Call
from daskconform.data.table import MemoryTable, Table
from daskconform.data.target import Target
from daskconform.data.types import Estimator
from daskconform.fitting.introspection import final_step
from daskconform.fitting.target_scale import summarise_y, target_transformer, with_transformed_y
from daskconform.fitting.transformers import ignores_y
from daskconform.runtime.costs import Cost
from daskconform.runtime.run import Step
from daskconform.stats.monotone import MonotoneTransform, apply_to_column


@dataclass
class ChangeOfVariable:
    """The estimator and the table to run full conformal on, and the way back to the user's y."""

    estimator: Estimator
    table: Table
    transform: MonotoneTransform | None = None  # the fixed function that the table's y has been through, if any
    refitted: bool = False  # whether each fit's own transformer gives the scale of its residuals

    @classmethod
    def of(cls, call: Call, estimator: Estimator, table: Table) -> "ChangeOfVariable":
        """The transformed scale, if the estimator has one. A fixed function must be monotone over the table's y."""
        transformer, learns = target_transformer(estimator)
        regressor = _replace_last(estimator, _inner_regressor)
        if transformer is None or regressor is None:
            return cls(estimator, table)
        if learns:
            return cls(estimator, table, refitted=True)
        if (transform := MonotoneTransform.of(transformer, table.target.low, table.target.high)) is None:
            return cls(estimator, table)
        # Earlier steps that look at y must see it untransformed, and a subclass may do anything.
        earlier = estimator[:-1] if isinstance(estimator, Pipeline) and len(estimator) > 1 else None
        last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
        if type(last) is not TransformedTargetRegressor or not ignores_y(earlier):
            return cls(estimator, table, refitted=True)
        transformed = with_transformed_y(table, transformer)
        summarising = Step("transforming y", partial(summarise_y, table=transformed), Cost.of_passes(table))
        target = (
            Target.of(transformed.whole.y, False) if isinstance(transformed, MemoryTable) else call.perform(summarising)
        )
        return cls(regressor, replace(transformed, target=target), transform)


def fitted_on_own_scale(fitted: Estimator, y: np.ndarray) -> tuple[Estimator, np.ndarray]:
    """A fitted estimator as one that predicts on its transformed scale, and y on that scale."""
    regressor = _replace_last(fitted, lambda last: last.regressor_)
    assert regressor is not None
    return regressor, np.asarray(
        final_step(fitted).transformer_.transform(y.astype(np.float64)[:, None]), dtype=np.float64
    ).ravel()


def original_scale(transform: MonotoneTransform, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The ``prediction``, ``lower``, ``upper`` and ``trial_value`` of a transformed y, as values of y."""
    low, high = (arrays[name] * transform.sign for name in ("lower", "upper")[:: int(transform.sign)])
    return {
        "prediction": apply_to_column(transform.transformer.inverse_transform, arrays["prediction"]),
        "lower": transform.lower(low),
        "upper": transform.upper(high),
        "trial_value": transform.upper(transform.sign * arrays["trial_value"]),
    }


def _inner_regressor(outer: TransformedTargetRegressor) -> Estimator:
    return LinearRegression() if outer.regressor is None else outer.regressor


def _replace_last(estimator: Estimator, inner: Callable[[TransformedTargetRegressor], Estimator]) -> Estimator | None:
    """The estimator with ``inner(last)`` in place of its last step; None unless that transforms the target."""
    if not isinstance(estimator, Pipeline):
        return inner(estimator) if isinstance(estimator, TransformedTargetRegressor) else None
    *earlier, (name, last) = estimator.steps
    return None if (last := _replace_last(last, inner)) is None else Pipeline([*earlier, (name, last)])
