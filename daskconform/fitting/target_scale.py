"""The scale of y that a ``TransformedTargetRegressor`` works on, for each of its fits.

A transformer of y learns from y alone. So it is fitted again here, on each fit's own training rows, and its scale is
known whichever engine fitted the regressor, and after that fit's predictions have been saved and its model dropped.
A fixed function of y is a change of variable: `with_transformed_y` gives the table that the inner regressor learns.
"""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace

import numpy as np
from dask.task_spec import Task
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer

from daskconform.data.block import Block
from daskconform.data.splits import Split
from daskconform.data.table import Broadcast, MemoryTable, Table
from daskconform.data.target import Target
from daskconform.data.types import Estimator
from daskconform.fitting.candidates import Candidates
from daskconform.fitting.introspection import final_step
from daskconform.fitting.seeding import clone, seeded_clone
from daskconform.runtime.costs import Cost
from daskconform.runtime.reduction import Reduction, add_up, reduce_table
from daskconform.runtime.run import Run, Step
from daskconform.stats.monotone import MonotoneTransform, Transformer, apply_to_column
from daskconform.store.fingerprint import Fingerprints


@dataclass
class TargetScales:
    """For each candidate that is scored on a transformed scale: one transform for all its fits, or one for each."""

    transforms: dict[int, list[MonotoneTransform]] = field(default_factory=dict)

    def absolute_residuals(self, y: np.ndarray, predictions: np.ndarray, fit: int, candidates: range) -> np.ndarray:
        """Candidates x rows, like ``predictions``: each candidate's on the scale of one of its fits."""
        residuals = np.abs(y - predictions)
        for slot, candidate in enumerate(candidates):
            if own := self.transforms.get(candidate):
                g = own[fit if len(own) > 1 else 0]
                residuals[slot] = np.abs(g(y) - g(predictions[slot]))
        return residuals

    def size(self, target: Target, candidate: int) -> float:
        """The size of y on a candidate's scale, which rounding errors are relative to."""
        if candidate not in self.transforms:
            return target.size
        at_mean, nearby = self.transforms[candidate][0](target.mean + np.array([0, target.size / 100]))
        return float(abs(at_mean) + 100 * (nearby - at_mean))


def target_transformer(estimator: Estimator) -> tuple[Transformer | None, bool]:
    """The transformer of y of a ``TransformedTargetRegressor``, which may be frozen or last in a Pipeline.

    None for any other estimator. The flag says whether the transformer is unfitted, and learns from each fit's y.
    """
    regressor, frozen = _transforming_regressor(estimator)
    if regressor is None or (regressor.transformer is None and regressor.func is None):
        return None, False
    if regressor.transformer is None:
        return FunctionTransformer(regressor.func, regressor.inverse_func).set_output(transform="default"), False
    if frozen:
        return regressor.transformer_, False
    return regressor.transformer, type(regressor.transformer) is not FunctionTransformer


def _transforming_regressor(estimator: object) -> tuple[TransformedTargetRegressor | None, bool]:
    """With whether it is frozen."""
    last, frozen = final_step(estimator), False
    while isinstance(last, FrozenEstimator):
        last, frozen = final_step(last.estimator), True
    return last if isinstance(last, TransformedTargetRegressor) else None, frozen


def plan_target_scales(candidates: Candidates, table: Table, split: Split, seed: int) -> Step[TargetScales]:
    """The step that finds the scales. It reads the table only if some transformer learns from y."""
    keys, distinct, fingerprints = {}, {}, Fingerprints()
    for candidate, estimator in transforming_candidates(candidates, seed):
        transformer, learns = target_transformer(estimator)
        if transformer is not None:
            keys[candidate] = fingerprints.of(transformer, cloned=learns)
            distinct[keys[candidate]] = transformer, learns

    reads_y = any(learns for _, learns in distinct.values())

    def work(run: Run) -> TargetScales:
        if reads_y:
            shared = run.share(split)
            job = Reduction(_training_y, [shared], add_up, [_transforms, distinct, table.target, shared])
        found = reduce_table(run, table, job) if reads_y else _transforms([], distinct, table.target, split)
        return TargetScales({candidate: found[key] for candidate, key in keys.items() if key in found})

    return Step("transforming y", work, Cost.of_passes(table) if reads_y else Cost())


def transforming_candidates(candidates: Candidates, seed: int) -> Iterator[tuple[int, Estimator]]:
    """By candidate, the seeded members of each family that holds such a regressor. Other families are not built."""
    for family, span in candidates.spans():
        parts = [*family.templates(), *(option for options, _ in family.swept().values() for option in options)]
        if any(_transforming_regressor(part)[0] is not None for part in parts):
            for member in range(len(family)):
                yield span.start + member, seeded_clone(family.template(member), seed, family.params(member))


def with_transformed_y(table: Table, transformer: Transformer) -> Table:
    """The table with a fitted transformer applied to y. Its ``target`` still describes the original y."""
    if isinstance(table, MemoryTable):
        return replace(table, whole=_transformed_block(table.whole, transformer), name=uuid.uuid4().hex)
    like = {own.name: getattr(table, own.name) for own in fields(Table) if own.name != "name"}
    return _TransformedTable(**like, lazy=table.lazy, source=table, transformer=transformer)


def summarise_y(run: Run, table: Table) -> Target:
    """The ``target`` of a table whose y was transformed. Its ``size`` is finite only if every y is."""
    return reduce_table(run, table, Reduction(_summary, [], add_up))


@dataclass(kw_only=True)
class _TransformedTable(Table):
    """The rows of ``source``, whose y is transformed as each block is loaded."""

    source: Table
    transformer: Transformer
    lazy: bool = False

    def node(self, index: int, broadcast: Broadcast) -> Task:
        return Task(None, _transformed_block, self.source.node(index, broadcast), self.transformer)


def _transformed_block(block: Block, transformer: Transformer) -> Block:
    return block.with_values(y=apply_to_column(transformer.transform, block.y.astype(np.float64)))


def _summary(block: Block) -> Target:
    return Target.of(block.y, classes=False)


def _training_y(block: Block, split: Split) -> list[Block]:
    """The block's training rows, without their features."""
    return [block.with_values(X=np.empty((len(block), 0))).take(split.used_rows(block))]


def _transforms(
    blocks: list[Block], transformers: Mapping[str, tuple[Transformer, bool]], target: Target, split: Split
) -> dict[str, list[MonotoneTransform]]:
    """Leaves out a transformer unless, in every fit, it is monotone over the whole range of y."""
    low, high, found = target.low, target.high, {}
    for key, (transformer, learns) in transformers.items():
        fitted = [transformer]
        if learns:
            rows = Block.join(blocks)
            try:
                fitted = [clone(transformer).fit(rows.y[split.trains(rows, fit), None]) for fit in range(split.n_fits)]
            except Exception:  # the regressor's own fit meets the same error, and names the candidate and the fold
                continue
        transforms = [own for own in (MonotoneTransform.of(one, low, high) for one in fitted) if own is not None]
        if len(transforms) == len(fitted):
            found[key] = transforms
    return found
