"""The decorator for compiled kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[F], F]:
    """Compile with numba on first use. A kernel frees the GIL and starts no threads of its own."""

    def compile_on_use(function: F) -> F:
        jit = {"nogil": True, "error_model": "numpy", **options}
        try:
            return cast(F, numba.njit(cache=True, **jit)(function))
        except RuntimeError:  # no cache folder is writable, as in a read-only pod
            return cast(F, numba.njit(**jit)(function))

    return compile_on_use
