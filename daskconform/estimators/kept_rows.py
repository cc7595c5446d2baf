"""What a regressor keeps for full conformal, whose fits wait for the new rows."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import dask

from daskconform.analysis.call import Call, Result
from daskconform.conformal.full.full_conformal import full_conformal
from daskconform.data.block import Block
from daskconform.data.types import Estimator, TableLike, VectorOrColumn
from daskconform.errors import InputError


class KeptRows:
    """The training rows. ``band`` is `full_conformal`, given all its arguments but the new rows and error rates."""

    def __init__(self, estimator: Estimator, X: TableLike, y: VectorOrColumn, **options: Any) -> None:
        # Copies, so that later changes to the user's arrays or parameters leave the fit as it is.
        self._rows = [own if dask.is_dask_collection(own) else copy.deepcopy(own) for own in (X, y)]
        estimator, options = copy.deepcopy((estimator, options))
        self.band: Callable[..., Result] = partial(full_conformal, estimator, *self._rows, **options)

    def in_memory(self) -> Block:
        """The rows as a saved model holds them."""
        if any(map(dask.is_dask_collection, self._rows)):
            raise InputError('method="full" keeps its training rows, so it can be saved only if they are in memory.')
        call = Call("full_conformal", {})
        call.table(*self._rows)
        return call.rows()
