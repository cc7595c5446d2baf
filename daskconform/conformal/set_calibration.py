"""What calibrating a classifier returns: an object that turns its probabilities into sets of labels.

It holds arrays, and no rows or fitted classifier. `conformal_sets` and `ConformalClassifier` both use it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from daskconform.conformal.calibration import stratum_codes, warn_if_infinite
from daskconform.conformal.set_scores import SetScore
from daskconform.data.bins import SizeLookup
from daskconform.data.block import Block
from daskconform.data.schema import list_names
from daskconform.fitting.predictions import PredictionReader
from daskconform.fitting.responses import Labels
from daskconform.stats.ranks import as_fraction, conformal_ranks
from daskconform.stats.rounding import tolerance
from daskconform.stats.score_bins import ScoreRanges
from daskconform.stats.sorted_scores import SortedScores

_LOOK_UPS_AT_ONCE = 2**16


@dataclass
class SetCalibration:
    """The scores have a stratum for each of ``levels``, the values of ``by``, times each class if ``by_class``.

    ``grouped`` says that they are weighted for rows in dependent groups. Within a run, ``scores`` is None, and each
    task is given all of them or its own excerpt.
    """

    score: SetScore
    classes: np.ndarray
    seed: int
    by_class: bool = False
    levels: pd.Index | None = None
    delta: float | None = None
    grouped: bool = False
    scores: SortedScores | None = None

    @property
    def n_strata(self) -> int:
        return (1 if self.levels is None else len(self.levels)) * self._strata_of_a_level

    def held_out_scores(self, block: Block, reader: PredictionReader, groups: SizeLookup | None) -> Iterator[tuple]:
        """Batches of calibration scores (1 x rows), with the rows' strata and the sizes of any groups."""
        levels, sizes = stratum_codes(block, self.levels), None if groups is None else groups.size_of(block)
        shares, classes = self.score.shares(block.X, self.seed), Labels(self.classes)
        for batch in reader.held_out(block):
            labels = classes.codes(batch.y)
            scores = self.score.of_labels(batch.values[0, :, :-1], labels, shares[batch.rows])
            strata = levels[batch.rows].astype(np.int64) * self._strata_of_a_level + labels * self.by_class
            found = scores[None], strata.astype(np.min_scalar_type(-self.n_strata))
            yield found if sizes is None else (*found, sizes[batch.rows])

    def predict(self, block: Block, reader: PredictionReader, alphas: np.ndarray) -> tuple[np.ndarray, ...]:
        """The predicted class's position (rows), the sets (rows x classes x alphas) and p-values (rows x classes)."""
        assert self.scores is not None
        shape, totals = (len(block), len(self.classes)), np.append(self.scores.totals, 0)  # the last is stratum -1
        predicted, p_value = np.empty(len(block), dtype=int), np.empty(shape)
        in_set, limits = np.empty((*shape, alphas.size), dtype=bool), self._limits(totals, alphas)
        for rows, labels, strata, scores in self._look_ups(block, reader):
            below = self.scores.count_below(strata, scores)
            predicted[rows], in_set[rows] = labels, below[..., None] < limits[strata]
            p_value[rows] = (totals[strata] + 1 - below) / (totals[strata] + 1)
        if self.grouped:
            # A sum of weights that equals the level must not leave a p-value a rounding error above alpha.
            for slot, alpha in enumerate(alphas.ravel().tolist()):
                np.minimum(p_value, alpha, out=p_value, where=~in_set[..., slot])
        return predicted, in_set, p_value

    def thresholds(self, alphas: np.ndarray) -> np.ndarray:
        """Strata x alphas, with stratum -1 last: the greatest score of a label that is in the set."""
        assert self.scores is not None
        limits = self._limits(np.append(self.scores.totals, 0), alphas)
        return self.scores.value_at(np.append(np.arange(self.n_strata), -1)[:, None], limits)

    def sets(self, block: Block, reader: PredictionReader, thresholds: np.ndarray) -> np.ndarray:
        """The sets of `predict`, from `thresholds`, without the search that p-values take."""
        found = self._look_ups(block, reader)
        return np.concatenate([scores[..., None] <= thresholds[strata] for _, _, strata, scores in found])

    def needs(self, block: Block, reader: PredictionReader) -> Iterator[ScoreRanges]:
        """The scores that `predict` looks up for these rows."""
        return (ScoreRanges(strata, own, own) for _, _, strata, own in self._look_ups(block, reader))

    def warn_if_too_few(
        self, alphas: np.ndarray, wanted_levels: pd.Index | None = None, totals: np.ndarray | None = None
    ) -> None:
        """Warn of labels that no score could keep out of a set, at the new rows' values of ``by`` if they are given.

        ``totals`` are those of the scores, for a calibration without them.
        """
        if totals is None:
            assert self.scores is not None
            totals = self.scores.totals
        wanted = self.levels if wanted_levels is None else wanted_levels
        strata = self._strata(np.zeros(1, dtype=int) if self.levels is None else self.levels.get_indexer(wanted))
        totals = np.append(totals, 0)
        if not (few := (totals < self._limits(totals, alphas).max(axis=1))[strata]).any():
            return
        held = f"the label {list_names(self.classes[few.any(axis=0)])}" if self.by_class else "every label"
        where = "" if wanted is None else f" where by is {list_names(wanted[few.any(axis=1)])}"
        count, units = int(totals[strata].min() * (1 + tolerance())), "groups" if self.grouped else "rows"
        warn_if_infinite(count, alphas, f"Every set holds {held}{where}", delta=self.delta, units=units)

    @property
    def _strata_of_a_level(self) -> int:
        return len(self.classes) if self.by_class else 1

    def _strata(self, levels: np.ndarray) -> np.ndarray:
        """Rows x classes, or rows x 1 where the classes share a stratum. A level of -1 has stratum -1."""
        first = levels[:, None].astype(np.int64) * self._strata_of_a_level
        return np.where(first < 0, -1, first + np.arange(self._strata_of_a_level))

    def _limits(self, totals: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Strata x alphas: a label is in the set if the scores below its own weigh less than this."""
        if self.grouped:
            coverages = np.array([float(1 - as_fraction(alpha)) for alpha in alphas.ravel().tolist()])
            return (totals[:, None] + 1) * coverages * (1 - tolerance() / 16)
        counts, which = np.unique(totals.astype(np.int64), return_inverse=True)
        return np.array([conformal_ranks(alphas, count, self.delta) for count in counts.tolist()])[which]

    def _look_ups(
        self, block: Block, reader: PredictionReader
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """Runs of rows, with their predicted classes, their `_strata` and each class's score (rows x classes).

        The scores are lowered a little, so that one that ties up to rounding counts as tied.
        """
        levels, shares = stratum_codes(block, self.levels), self.score.shares(block.X, self.seed)
        step = max(_LOOK_UPS_AT_ONCE // len(self.classes), 1)
        for batch, values in reader.every(block):
            for first in range(batch.start, batch.stop, step):
                rows, own = slice(first, min(first + step, batch.stop)), values[0, 0, first - batch.start :][:step]
                scores = self.score.of_classes(own[:, :-1], shares[rows])
                strata = self._strata(levels[:1] if self.levels is None else levels[rows])  # one row broadcasts quicker
                yield rows, own[:, -1], strata, scores - tolerance()
