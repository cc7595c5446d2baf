"""Both passes over the losses in one, where an engine has foreseen their means.

The contrasts need the best model and each fold's mean losses, which the first pass finds. A linear fit's mean squared
losses also follow from its moments, so that pass can sum the contrasts too. They are used only if it finds the same.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskconform.runtime.executor import Ref
from daskconform.runtime.run import Run
from daskconform.selection.products import SelfProducts, centres_of, contrasts_from
from daskconform.selection.terms import LossMatrix, TermJob, Terms, TermSum, reduce_terms
from daskconform.selection.totals import FoldSums, LossTotals
from daskconform.stats.pairs import Contrasts

_SHARE_OF_NOISE = 1 / 16  # by which a centre may be off; small, so that it cannot part tied models


class EarlyContrasts:
    """Every model's contrast with the one that is best by the ``foreseen`` totals."""

    _held: Ref  # their sums, once `reduce` has run

    def __init__(self, foreseen: LossTotals) -> None:
        self._foreseen, self._models = foreseen, np.arange(len(foreseen.models))
        self._anchors = np.full(len(self._models), foreseen.best_of(self._models))

    @classmethod
    def of(cls, losses: LossMatrix, squared_errors: Mapping[int, np.ndarray]) -> "EarlyContrasts | None":
        """``squared_errors`` has some models' sums over each fold's held-out rows. None if they are of no use."""
        models, sizes = losses.models.tolist(), losses.fold_sizes
        is_plain = losses.loss.is_("squared") and losses.groups is None and not losses.weighted
        if not (is_plain and len(models) > 1 and all(model in squared_errors for model in models)):
            return None
        sums, rows = np.column_stack([squared_errors[model] for model in models]), sizes.sum()
        if not (np.abs(sums) < 1e100).all():
            return None
        mean = sums.sum(axis=0) / rows
        size = np.abs(mean)  # it stands in for the deviation, which only sets the contrasts' units
        folds = FoldSums(sums, sizes, sizes)
        return cls(LossTotals(losses, losses.models, mean, size, size / np.sqrt(rows), folds, rows, 1.0, {}))

    def reduce(self, run: Run, losses: LossMatrix, jobs: Sequence[TermJob]) -> list[Ref]:
        """As `reduce_terms`, for one job on all the models. It sums the contrasts in the same pass."""
        (job,), products = jobs, SelfProducts(self._foreseen, self._models, self._anchors)
        both = _TwoSums(
            job.total,
            products,
            models=job.total.models,
            least_rows=products.least_rows,
            exclude=job.total.exclude,
            result_bytes=job.total.result_bytes + products.result_bytes,
        )
        (pair,), stage = reduce_terms(run, losses, [TermJob(both)]), run.stage()
        totals, self._held = stage.keep([stage.add(getattr, pair, name, weight=0) for name in ("first", "second")])
        return [totals]

    def confirmed(self, run: Run, totals: LossTotals) -> tuple[Contrasts, list[Ref]] | None:
        """The contrasts and their kept products, if the real ``totals`` have the same best model and centres."""
        foreseen, models, anchors = self._foreseen, self._models, self._anchors
        if len(totals.models) < len(models) or totals.best_of(models) != anchors[0]:
            return None
        used, found = (centres_of(own, models, anchors) for own in (foreseen, totals))
        noise, anchor_noise = totals.noise, totals.noise[anchors]
        if (
            used.shape != found.shape
            or (np.abs(used - found) > _SHARE_OF_NOISE * np.maximum(noise, anchor_noise)).any()
        ):
            return None
        stage = run.stage()
        powers = stage.gather([stage.add(operator.getitem, self._held, "powers")])
        contrasts = contrasts_from(foreseen, models, anchors, powers)
        return contrasts._replace(noise=noise, anchor_noise=anchor_noise), [self._held]


@dataclass
class _Pair:
    first: Any
    second: Any

    def __add__(self, other: "_Pair") -> "_Pair":
        with np.errstate(over="ignore", invalid="ignore"):
            return _Pair(self.first + other.first, self.second + other.second)


@dataclass
class _TwoSums(TermSum):
    first: TermSum
    second: TermSum

    def of(self, terms: Terms) -> _Pair:
        with np.errstate(over="ignore", invalid="ignore"):  # the totals show which model is at fault
            return _Pair(self.first.of(terms), self.second.of(terms))
