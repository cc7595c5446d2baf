"""What "equal up to rounding" means everywhere in the package."""

import numpy as np
from numpy.typing import DTypeLike

EPSILONS = 256


def tolerance(dtype: DTypeLike = np.float64) -> float:
    """The share of the subtracted values under which their difference counts as zero."""
    return EPSILONS * float(np.finfo(np.dtype(dtype)).eps)
