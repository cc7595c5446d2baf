"""Fitting a Pipeline's front on every fold's training rows, without ever holding them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, RobustScaler

from daskconform._compat.encoders import fit_selections
from daskconform.data.block import Block, Features, own_copy, take_columns, take_rows
from daskconform.data.table import Table
from daskconform.errors import DaskconformError
from daskconform.fitting.introspection import components, flat_steps
from daskconform.fitting.models.column_parameters import selected_positions
from daskconform.fitting.preprocessing.columns import Column, Number, Text
from daskconform.fitting.preprocessing.design import Design
from daskconform.fitting.preprocessing.features import FittedFront, FoldFeatures
from daskconform.fitting.preprocessing.front import Front, Uncovered
from daskconform.fitting.preprocessing.statistics import FoldStatistics
from daskconform.fitting.preprocessing.steps import FITTERS, StepInput, as_numbers
from daskconform.fitting.results import FitResults
from daskconform.fitting.seeding import clone
from daskconform.fitting.spec import cause_of
from daskconform.fitting.transformers import is_placeholder
from daskconform.runtime.costs import Cost


def learning_cost(table: Table, front: Front) -> Cost:
    """One pass, and about two more for each step that needs quantiles."""
    parts = [part for _, part in components(front.steps)]
    settings = [getattr(part, name, None) for part in parts for name in ("strategy", "knots")]
    quantiles = sum(isinstance(own, str) and own in ("median", "quantile") for own in settings)
    quantiles += sum(type(part) is RobustScaler for part in parts)
    return Cost.of_passes(table, 1 + 2 * quantiles, estimate=True)


def learn_front(fitted: FitResults, front: Front) -> FittedFront:
    """The front as fitted on each fold, computed once in a run. Raises `Uncovered` if the data rule that out."""
    found = fitted.once(f"front {front.key}", partial(_try_learning, fitted, front))
    if isinstance(found, str):
        raise Uncovered(found)
    return found


def _try_learning(fitted: FitResults, front: Front) -> FittedFront | str:
    try:
        return _learn(fitted, front)
    except Uncovered as error:
        return str(error)
    except DaskconformError:
        raise
    except (
        ValueError,
        TypeError,
        KeyError,
        IndexError,
    ) as error:  # a step cannot take its input
        return f"a step in front fails with {cause_of(error)}"


def _learn(fitted: FitResults, front: Front) -> FittedFront:
    schema, statistics, positions = fitted.spec.schema, FoldStatistics(fitted), np.array(front.columns)
    stage = fitted.run.stage()
    (head,) = stage.gather([stage.add(_first_row, stage.block(fitted.table, 0), weight=0)])
    counted = positions[_to_count(front.steps, take_columns(head, positions))].tolist()
    statistics.summarise(positions[schema.numeric[positions]].tolist(), counted)
    columns: list[Column] = [Number(own) if schema.numeric[own] else Text(own) for own in front.columns]
    inputs = [StepInput(take_columns(sample, positions), columns) for sample in statistics.samples]
    steps, outputs = _fit(front.steps, inputs, statistics)
    features = [as_numbers(own.columns, statistics) for own in outputs]
    if not all(features):
        raise Uncovered("its steps leave no feature")
    designs = Design.of_folds(features, statistics)
    folds = list(map(partial(FoldFeatures.of, positions, schema.width), steps, designs, features, statistics.samples))
    for fold, output in zip(folds, outputs, strict=True):
        _check(fold, output.sample)
    return FittedFront(folds)


def _first_row(block: Block) -> Features:
    return own_copy(take_rows(block.X, slice(1)))


def _to_count(step: Any, X: Features) -> list[int]:
    """The columns whose levels a step is seen to need, so that the first pass can count them."""
    first, *rest = flat_steps(step)
    if type(first) is not ColumnTransformer:
        needed = any(
            type(own) is OneHotEncoder or getattr(own, "strategy", "") == "most_frequent" for own in [first, *rest]
        )
        return list(range(X.shape[1])) if needed else []
    selections = [np.ravel(selected_positions(on, X)) for _, _, on in first.transformers]
    selections.append(np.setdiff1d(range(X.shape[1]), np.concatenate([[], *selections])))
    parts = zip([*(part for _, part, _ in first.transformers), first.remainder], selections, strict=True)
    return [int(own[position]) for part, own in parts for position in _to_count(part, take_columns(X, own))]


def _check(fold: FoldFeatures, expected: Features) -> None:
    """The map must give what the real steps give on the few rows at hand, to within single precision."""
    ours = fold.design.rows(fold.sample).dense() @ fold.matrix + fold.offset
    theirs = np.asarray(expected.toarray() if sparse.issparse(expected) else expected, dtype=np.float64)
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-3, atol=1e-3, equal_nan=True):
        raise Uncovered("its steps round or convert the values in a way of their own")


def _fit(template: Any, inputs: Sequence[StepInput], statistics: FoldStatistics) -> tuple[list[Any], list[StepInput]]:
    """A fitted copy of a step for each fold, and what each hands on."""
    if template is None or template == "passthrough":
        return [template] * len(inputs), list(inputs)
    if is_placeholder(template):
        raise Uncovered(f"{template!r} is no transformer")
    steps = [clone(template) for _ in inputs]
    if type(template) is Pipeline:
        for position, (name, inner) in enumerate(template.steps):
            fitted, inputs = _fit(inner, inputs, statistics)
            for step, own in zip(steps, fitted, strict=True):
                step.steps[position] = name, own
        return steps, list(inputs)
    if type(template) is ColumnTransformer:
        return steps, _fit_column_transformers(steps, inputs, statistics)
    outputs = FITTERS[type(template)](steps, inputs, statistics)
    samples = [step.transform(own_copy(own.sample)) for step, own in zip(steps, inputs, strict=True)]
    return steps, list(map(StepInput, samples, outputs))


def _fit_column_transformers(
    steps: Sequence[ColumnTransformer], inputs: Sequence[StepInput], statistics: FoldStatistics
) -> list[StepInput]:
    """Each part is fitted on all folds at once, and then put in its place."""
    parts = {name: part for name, part, _ in steps[0].transformers} | {"remainder": steps[0].remainder}
    for step, own in zip(steps, inputs, strict=True):
        fit_selections(step, own.sample)
        step.output_indices_ = dict.fromkeys(parts, slice(0, 0))
    outputs: list[list[StepInput]] = [[] for _ in steps]
    for position, (name, part) in enumerate(parts.items()):
        selections: list[Any] = [
            step.transformers_[position][2] if position < len(step.transformers_) else [] for step in steps
        ]
        chosen = [selected_positions(on, own.sample) for on, own in zip(selections, inputs, strict=True)]
        if part == "drop" or not any(own.size for own in chosen):
            continue
        if not all(own.ndim and own.size for own in chosen):
            raise Uncovered(f"the part {name!r} is given a single vector, or in some fold no column")
        if part == "passthrough":
            part = FunctionTransformer(accept_sparse=True, check_inverse=False, feature_names_out="one-to-one")
        selected = [
            StepInput(take_columns(own.sample, on), [own.columns[column] for column in on])
            for own, on in zip(inputs, chosen, strict=True)
        ]
        for step, on, earlier, fitted, output in zip(
            steps, selections, outputs, *_fit(part, selected, statistics), strict=True
        ):
            if (weight := (step.transformer_weights or {}).get(name)) is not None:
                output.columns = [number.scaled(weight) for number in as_numbers(output.columns, statistics)]
            start = sum(len(own.columns) for own in earlier)
            step.transformers_[position] = name, fitted, on
            step.output_indices_[name] = slice(start, start + len(output.columns))
            earlier.append(output)
    for step, own_outputs in zip(steps, outputs, strict=True):
        step.sparse_output_ = _density([own.sample for own in own_outputs]) < step.sparse_threshold
    return [
        StepInput(step.transform(own_copy(own.sample)), [column for output in made for column in output.columns])
        for step, own, made in zip(steps, inputs, outputs, strict=True)
    ]


def _density(samples: Sequence[Features]) -> float:
    """The share of values that are stored, if any sample is sparse."""
    if not any(map(sparse.issparse, samples)):
        return np.inf
    return sum(own.size for own in samples) / sum(own.shape[0] * own.shape[1] for own in samples)
