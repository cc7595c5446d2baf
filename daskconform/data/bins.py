"""A table's rows divided by their groups or their times."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from daskconform.data.block import Block
from daskconform.data.row_keys import group_keys, times_of
from daskconform.stats.compiled import kernel

KEYS = {"groups": group_keys, "time": times_of}
"""For each row column that has bins, the function of a block that gives its rows' keys."""

_MOST_LISTED = 2**18  # groups, which take 7 MB with the index that finds them


@dataclass(eq=False)
class Bins:
    """Ranges of a row column's keys. Bin i has the rows whose key is at least ``edges[i]`` and below the next edge.

    Until they are `merged`, there is one bin for each group, or for each distinct time in order.
    """

    column: str | None  # "groups" or "time"; None where the key is a row's position
    edges: np.ndarray  # (bins,)
    sizes: np.ndarray  # (bins,): the rows in each, in the least integer type that holds them
    pieces: int  # the number of bins that a block has rows of, summed over the blocks, or more
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        self.sizes = self.sizes.astype(np.min_scalar_type(-int(self.sizes.max()) - 1))

    @classmethod
    def of_positions(cls, rows: int) -> "Bins":
        """A bin for each row."""
        return cls(None, np.arange(rows), np.ones(rows, dtype=np.int8), rows)

    def __len__(self) -> int:
        return len(self.edges)

    def __sizeof__(self) -> int:
        return self.edges.nbytes + self.sizes.nbytes

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_starts", "compact_sizes")}

    @cached_property
    def rows(self) -> int:
        return int(self.sizes.sum())

    def of(self, block: Block) -> np.ndarray:
        """The number of each row's bin."""
        column = self.column
        return block.derived(self.name, lambda: self.find(block.positions if column is None else KEYS[column](block)))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The number of each key's bin."""
        if self.column == "groups":
            return _find_hashes(self.edges, self._starts, np.uint64(64 - self._bits), keys)
        return np.searchsorted(self.edges, keys, "right") - 1

    def merged(self, firsts: np.ndarray) -> "Bins":
        """Fewer bins, each from one of these sorted bin numbers up to the next. The first is 0."""
        return Bins(self.column, self.edges[firsts], np.add.reduceat(self.sizes, firsts, dtype=np.int64), self.pieces)

    def at_most(self, count: int) -> "Bins":
        """Merged, if need be, into this many bins, each made of about as many as the others."""
        return self if len(self) <= count else self.merged(np.arange(count) * len(self) // count)

    @property
    def labels(self) -> np.ndarray:
        """Rising whole numbers that stand for the bins in sums by group: the groups' hashes, or the bins' numbers."""
        return self.edges if self.column == "groups" else np.arange(len(self))

    @cached_property
    def compact_sizes(self) -> "SizeLookup":
        """What a cluster's workers are sent in place of these bins."""
        if self.column != "groups" or len(self) <= _MOST_LISTED:
            return SizeLookup(self)
        listed, tables = self.sizes > np.iinfo(np.uint8).max, list[np.ndarray]()
        listed[0] = True  # bins cannot be empty
        keys, sizes = self.edges[~listed], self.sizes[~listed].astype(np.uint8)
        while len(keys):
            table = np.zeros(len(keys) + 64, dtype=np.uint8)
            slots = _slots(keys, len(tables), len(table))
            table[slots] = sizes
            table[slots[table[slots] != sizes]] = 0
            left = table[slots] == 0
            tables, keys, sizes = [*tables, table], keys[left], sizes[left]
        return SizeLookup(Bins(self.column, self.edges[listed], self.sizes[listed], self.pieces), tables)

    @property
    def _bits(self) -> int:
        return min(len(self).bit_length() + 2, 22)

    @cached_property
    def _starts(self) -> np.ndarray:
        """For each value of a hash's leading bits, how many edges lie below every such hash."""
        counts = np.bincount((self.edges >> (64 - self._bits)).view(np.int64) + 1, minlength=2**self._bits)
        return np.cumsum(counts, dtype=np.int32)


@dataclass(eq=False)
class SizeLookup:
    """How many rows each group has, in 1 to 3 bytes for a small group, where a list of their hashes takes 9 or more.

    A group that is not ``listed`` has one slot in each of ``tables``, and its size is in the first of those that is not
    0. Groups that share a slot keep it if their sizes agree, and else move on to the next table.
    """

    listed: Bins
    tables: Sequence[np.ndarray] = ()

    def __sizeof__(self) -> int:
        return self.listed.__sizeof__() + sum(table.nbytes for table in self.tables)

    def labels_of(self, block: Block) -> np.ndarray:
        """For each row, which of `Bins.labels` it has."""
        return group_keys(block) if self.listed.column == "groups" else self.listed.of(block)

    def size_of(self, block: Block) -> np.ndarray:
        """For each row, how many rows of the whole table are in its group."""
        return self.sizes(self.labels_of(block))

    def sizes(self, labels: np.ndarray) -> np.ndarray:
        places = self.listed.find(labels) if self.listed.column == "groups" else labels
        sizes = self.listed.sizes[places].astype(np.int64)
        left = np.flatnonzero(self.listed.edges[places] != labels) if self.tables else places[:0]
        for number, table in enumerate(self.tables):
            sizes[left] = table[_slots(labels[left], number, len(table))]
            left = left[sizes[left] == 0]
        return sizes


def _slots(hashes: np.ndarray, number: int, length: int) -> np.ndarray:
    """Their places in the table with this number and length."""
    slots = hashes * np.uint64(pow(0x9E3779B97F4A7C15, number, 2**64))
    slots >>= 32
    slots *= length
    slots >>= 32
    return slots.view(np.int64)


@kernel()
def _find_hashes(edges: np.ndarray, starts: np.ndarray, shift: np.uint64, keys: np.ndarray) -> np.ndarray:
    """Hashes are spread evenly, so a step or two from ``starts`` does the work of a binary search."""
    found = np.empty(len(keys), dtype=np.int64)
    for row, key in enumerate(keys):
        above = starts[key >> shift]
        while above < len(edges) and edges[above] <= key:
            above += 1
        found[row] = above - 1
    return found
