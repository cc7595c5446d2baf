"""What "equal up to rounding" means everywhere in the package."""

from typing import Any

import numpy as np

EPSILONS = 256


def tolerance(dtype: Any = np.float64) -> float:
    """The share of the subtracted values under which their difference counts as zero."""
    return EPSILONS * float(np.finfo(dtype).eps)
