"""Independent random streams from one seed."""

import zlib
from functools import lru_cache

import numpy as np


def generator(seed: int, purpose: str, *place: int) -> np.random.Generator:
    """The stream for one purpose at one place, such as a run of rows."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), *map(int, place), seed])


@lru_cache(maxsize=256)
def derived_seed(seed: int, purpose: str, *place: int) -> int:
    """A seed that any ``random_state`` parameter accepts."""
    return int(generator(seed, purpose, *place).integers(2**31 - 1))
