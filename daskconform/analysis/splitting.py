"""The ``split`` and ``cv`` arguments as a `Split` of a table's rows."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from numbers import Real
from typing import Any, TypeGuard, cast

import numpy as np
import pandas as pd

from daskconform.analysis.checks import is_whole
from daskconform.data.bins import Bins
from daskconform.data.block import Block
from daskconform.data.pairing import check_order, check_repeatable
from daskconform.data.reading import in_memory
from daskconform.data.splits import (
    NOT_SCORED,
    BinnedSplit,
    Forward,
    GivenFolds,
    GivenSplits,
    Holdout,
    LeaveOneOut,
    RandomFolds,
    RandomSplit,
    Split,
)
from daskconform.data.table import MemoryTable, Table
from daskconform.data.types import CVLike, SplitLike, Splitter
from daskconform.errors import InputError
from daskconform.fitting.seeding import seeded_clone
from daskconform.runtime.costs import Requirement
from daskconform.runtime.memory import pickled_bytes
from daskconform.runtime.resources import Resources, current_scheduler
from daskconform.stats.ranks import as_fraction

_Pair = Sequence[np.ndarray]
"""The training rows and the test rows of one split, as positions or masks."""

_PARTS_OF_A_SIDE = 4096  # so that a split of ten million groups is as small as one of a few thousand

_PARTITION = (
    "cv must partition the rows for this method: each row in exactly one test set, and each fold trained on all the "
    "others. KFold and StratifiedKFold do; ShuffleSplit, RepeatedKFold and TimeSeriesSplit do not."
)
_DISJOINT = (
    "cv puts a row in two test sets, as ShuffleSplit and RepeatedKFold do. They must be disjoint: pass a splitter "
    "that can partition the rows, such as KFold, or one that leaves some out, such as TimeSeriesSplit."
)


def is_share(value: object) -> TypeGuard[float]:
    """Whether this is a fraction of the rows, rather than a count."""
    return isinstance(value, Real) and not isinstance(value, bool) and not is_whole(value)


def _is_one_value(value: object) -> bool:
    return value is None or np.isscalar(value)


def check_split(split: object, name: str = "split") -> None:
    """Refuse a ``split`` that is wrong for any data, before they are read."""
    if _is_one_value(split) and not (is_share(split) and 0 < split < 1):
        raise InputError(
            f"{name} must be the training share, between 0 and 1, the training rows as positions or a mask, or a "
            f"splitter of one split, not {split!r}."
        )


def check_cv(cv: object) -> None:
    """Refuse a ``cv`` that is wrong for any data, before they are read."""
    if _is_one_value(cv) and cv != "loo" and not (is_whole(cv) and cast(int, cv) >= 2):
        raise InputError(
            f"cv must be a number of folds (2 or more), 'loo', a fold label for each row or a splitter, not {cv!r}."
        )


@dataclass
class Splitting:
    """Makes the splits of one table. With ``bins`` they keep each group whole, or go forward in time."""

    table: Table
    read: Callable[[], Block]  # all rows' y and row columns, for the splits that users give
    bins: Bins | None = None  # one for each group, or for each distinct time
    _joined: dict[int, Bins] = field(default_factory=dict, init=False)

    @property
    def _times(self) -> Bins | None:
        return self.bins if self.bins is not None and self.bins.column == "time" else None

    @property
    def _count(self) -> int:
        """How many things are split: rows, groups or times."""
        return self.table.rows if self.bins is None else len(self.bins)

    @property
    def _things(self) -> str:
        return "rows" if self.bins is None else "groups" if self._times is None else "distinct times"

    def split(self, split: SplitLike, seed: int, name: str = "split") -> Split:
        """One training set and one test set."""
        rows, index = self.table.rows, _index(self.table)
        if isinstance(split, pd.Index) and index is not None and not index.equals(pd.RangeIndex(rows)):
            raise InputError(f"{name} takes positions, not index labels. Pass the mask X.index.isin(labels).")
        if isinstance(split, Splitter):
            pairs = list(islice(self._run(name, split, seed), 2))
            if len(pairs) != 1:
                raise InputError(f"{name} takes a splitter of exactly one split, such as ShuffleSplit(n_splits=1).")
            return self._from_splitter(name, pairs, partition=False)
        if not is_share(split):
            training = _as_mask(name, _per_row(name, split, self.table), rows)
            _require_both_parts(name, int(training.sum()), rows, "rows")
            return self._checked(name, GivenFolds(np.where(training, NOT_SCORED, 0)))
        share = as_fraction(split)
        _require_both_parts(name, math.floor(share * self._count), self._count, self._things)
        if self._times is not None:
            return Forward.between(self._times, np.array([math.floor(share * self._count), self._count]))
        parts = math.ceil(_PARTS_OF_A_SIDE / min(share, 1 - share))
        return self._drawn(parts, lambda count: RandomSplit(count, seed, math.floor(share * count)))

    def folds(self, cv: CVLike, seed: int, partition: bool = True) -> Split:
        """The folds of ``cv``. Without ``partition``, a splitter may leave rows out of its test and training sets."""
        if isinstance(cv, Splitter):
            return self._from_splitter("cv", self._run("cv", cv, seed), partition)
        if isinstance(cv, list | tuple) and cv and isinstance(cv[0], list | tuple) and np.ndim(cv[0][0]) == 1:
            return self._checked("cv", _from_pairs("cv", cv, self.table.rows, partition))
        if not (isinstance(cv, str) or is_whole(cv)):
            return self._checked("cv", _partition(fold_labels("cv", cv, self.table)))
        if isinstance(cv, str) and self._times is not None:
            raise InputError("cv='loo' would train on the future. With time, give a number of folds.")
        folds = self._count if isinstance(cv, str) else int(cast(int, cv))
        needed = max(folds, 2) + (self._times is not None)
        if needed > self._count:
            raise InputError(f"cv={cv!r} needs at least {needed:,} {self._things}, but X has {self._count:,}.")
        if self._times is not None:
            return Forward.between(self._times, np.arange(1, needed + 1) * self._count // needed)
        parts = _PARTS_OF_A_SIDE * folds
        return self._drawn(
            parts, lambda count: LeaveOneOut(count) if count == folds else RandomFolds(count, seed, folds)
        )

    def _drawn(self, parts: int, draw: Callable[[int], Split]) -> Split:
        """``draw(n)`` splits n rows or groups. Very many groups are first joined, by their hashes, into ``parts``."""
        if self.bins is None:
            return draw(self.table.rows)
        if parts not in self._joined:
            self._joined[parts] = self.bins.at_most(parts)
            if isinstance(self.table, MemoryTable):
                self._joined[parts].of(self.table.whole)  # which every pass then finds in its blocks
        return BinnedSplit(self._joined[parts], draw(len(self._joined[parts])))

    def kept_whole(self, name: str, given: Split) -> Split:
        """A split given by rows, as one of whole groups or times. One that cuts any is refused."""
        if self.bins is None:
            return given
        whole = self.read()
        numbers, examples = self.bins.of(whole), np.empty(len(self.bins), dtype=np.int64)
        examples[numbers] = np.arange(len(whole))

        def by_bin(values: np.ndarray) -> np.ndarray:
            if (cut := values != values[examples][numbers]).any():
                raise self._cut(name, whole, int(cut.argmax()), int(examples[numbers[cut.argmax()]]))
            return values[examples]

        folds = GivenFolds(by_bin(given.fold_of(whole)))
        if isinstance(given, Holdout):
            return self._sendable(name, BinnedSplit(self.bins, folds))
        training = {fit: np.packbits(by_bin(given.trains(whole, fit))) for fit in range(given.n_fits)}
        return self._sendable(name, BinnedSplit(self.bins, GivenSplits(folds, training)))

    def _sendable(self, name: str, split: Split) -> Split:
        """Refuse a split that lists more groups or times than a worker can hold, with its message and a copy."""
        if (resources := Resources.of(current_scheduler())).cluster:
            what = f"{name} as given lists each of {self._count:,} {self._things} on every worker"
            ways_out = "Give a number of folds or a training share, which need no list, or use larger workers."
            Requirement(3 * pickled_bytes(split), what, ways_out).check(resources)
        return split

    def _cut(self, name: str, whole: Block, row: int, other: int) -> InputError:
        label = whole.columns["groups" if self._times is None else "time"][row]
        what, splitter = (
            ("group", "GroupKFold or GroupShuffleSplit") if self._times is None else ("time", "TimeSeriesSplit")
        )
        return InputError(
            f"{name} separates rows {row:,} and {other:,}, which have the same {what}, {label}. Such rows must stay "
            f"together: give a number of folds, a training share, or a splitter such as {splitter}."
        )

    def _checked(self, name: str, given: Split) -> Split:
        return self._without_future(name, self.kept_whole(name, given))

    def _without_future(self, name: str, split: Split) -> Split:
        if self._times is not None and isinstance(split, BinnedSplit):
            folds = split.folds_of(self._times)
            for fit in range(split.n_fits):
                if np.flatnonzero(split.training_by_bin(fit))[-1] > (folds == fit).argmax():
                    raise InputError(
                        f"{name} trains a fit on rows that are later than some that it scores. With time, give a "
                        "number of folds, a training share, or a splitter such as TimeSeriesSplit."
                    )
        return split

    def _run(self, name: str, splitter: Splitter, seed: int) -> Iterator[_Pair]:
        """A splitter's pairs of rows or, with time, of distinct times in order."""
        arguments: list[Any] = [np.broadcast_to(0, (self._count, 1)), None]
        if self._times is None:
            whole = self.read()
            X = np.broadcast_to(0, (len(whole), 1)) if self.table.lazy else whole.X
            arguments = [X, whole.y]
            if self.bins is not None and _takes_groups(splitter):
                arguments.append(np.asarray(whole.columns["groups"]))
        try:
            yield from seeded_clone(splitter, seed).split(*arguments)
        except (ValueError, TypeError) as error:
            rows = "a fold label for each row" if name == "cv" else "a mask of the training rows"
            hint = f" Pass groups= if this method has it, or else {rows}." * ("groups" in str(error) and not self.bins)
            raise InputError(
                f"{name} could not split the {'rows' if self._times is None else self._things}: {error}{hint}"
            ) from None

    def _from_splitter(self, name: str, pairs: Iterable[_Pair], partition: bool) -> Split:
        if self._times is None:
            return self.kept_whole(name, _from_pairs(name, pairs, self.table.rows, partition))
        return self._without_future(name, BinnedSplit(self._times, _from_pairs(name, pairs, self._count, partition)))

    def variance_groups(self, split: Split) -> Bins | None:
        """The sets of rows whose sums count as independent; None where the rows themselves do.

        They are the groups, or about √T runs of the T distinct times that ``split`` scores, each within one fold.
        """
        if self._times is None:
            return None if self._count == self.table.rows else self.bins
        folds = split.folds_of(self._times) if isinstance(split, BinnedSplit) else np.zeros(self._count)
        length, firsts = math.sqrt(np.count_nonzero(folds != NOT_SCORED)), []
        for first, stop in pairwise([0, *(np.flatnonzero(np.diff(folds)) + 1).tolist(), self._count]):
            runs = max(1, round((stop - first) / length))
            firsts.append(first + np.arange(runs) * (stop - first) // runs)
        return self._times.merged(np.concatenate(firsts))


def _require_both_parts(name: str, training: int, count: int, things: str) -> None:
    if not 0 < training < count:
        side = "other" if training else "training"
        raise InputError(f"{name} leaves no {side} {things} among the {count:,} of X: both parts need some.")


def _takes_groups(splitter: Splitter) -> bool:
    """scikit-learn's other splitters have the argument too, and warn when it is given."""
    if type(splitter).__module__.startswith("sklearn"):
        return "Group" in type(splitter).__name__
    return "groups" in inspect.signature(splitter.split).parameters


def fold_labels(name: str, given: object, table: Table) -> np.ndarray:
    """Users' fold labels, numbered from 0 in order of appearance; shape (rows,)."""
    values = _per_row(name, given, table)
    if values.shape != (table.rows,):
        raise InputError(f"{name} must give one fold label for each of {table.rows:,} rows, not shape {values.shape}.")
    folds = pd.factorize(values)[0]
    if folds.min() < 0:
        raise InputError(f"{name} has no fold label for row {folds.argmin():,}.")
    return folds


def _index(table: Table) -> pd.Index | None:
    return table.index if isinstance(table, MemoryTable) else None


def _per_row(name: str, values: object, table: Table) -> np.ndarray:
    check_repeatable(name, values)
    values = in_memory(values)
    check_order(name, values, _index(table), "X")
    return np.asarray(values)


def _as_mask(name: str, given: np.ndarray, rows: int) -> np.ndarray:
    if given.dtype == bool and given.shape == (rows,):
        return given
    if given.ndim != 1 or (given.dtype.kind not in "iu" and len(given)):
        raise InputError(
            f"{name} must give rows as a mask of length {rows:,} or whole-number positions, "
            f"not {given.dtype} values of shape {given.shape}."
        )
    if len(given) and not 0 <= given.min() <= given.max() < rows:
        raise InputError(f"{name} holds positions outside 0 to {rows - 1:,}.")
    mask = np.zeros(rows, dtype=bool)
    mask[given.astype(np.int64)] = True
    if mask.sum() < len(given):
        raise InputError(f"{name} repeats a position. If it is a mask, give it as booleans.")
    return mask


def _partition(folds: np.ndarray) -> Split:
    if folds.max() == 0:
        raise InputError("cv puts every row in one fold, which leaves none to train on.")
    return LeaveOneOut(len(folds)) if folds.max() == len(folds) - 1 else GivenFolds(folds)


def _from_pairs(name: str, pairs: Iterable[_Pair], rows: int, partition: bool) -> Split:
    """A split from pairs of training and test rows. Pairs with no test rows are passed over."""
    folds, count = np.full(rows, NOT_SCORED), 0
    training: dict[int, np.ndarray] = {}
    for pair in pairs:
        train, test = (_as_mask(name, np.asarray(side), rows) for side in pair)
        if not test.any():
            continue
        if (folds[test] != NOT_SCORED).any():
            raise InputError(_PARTITION if partition else _DISJOINT)
        if (train & test).any():
            raise InputError(f"{name} has row {(train & test).argmax():,} in both parts of one split.")
        if not train.any():
            raise InputError(f"{name} leaves no training rows in one of its splits.")
        if not (train | test).all():
            training[count] = np.packbits(train)
        folds[test], count = count, count + 1
    if not training and folds.min() != NOT_SCORED:
        return _partition(pd.factorize(folds)[0])
    if partition:
        raise InputError(_PARTITION)
    if count == 0:
        raise InputError(f"{name} gives no test rows.")
    return GivenSplits(GivenFolds(folds), training) if training else GivenFolds(folds)
