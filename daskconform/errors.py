"""The package's exceptions and warnings."""


class DaskconformError(Exception):
    """Base of every error that the package raises on purpose. Its message names the cause."""


class InputError(DaskconformError, ValueError):
    """An argument or the data cannot be used as given."""


class FitError(DaskconformError, RuntimeError):
    """A fit, prediction or loss raised, gave a non-finite value or kept killing its worker."""


class TooLargeError(DaskconformError, MemoryError):
    """The run cannot fit in a worker's memory."""


class StoreError(DaskconformError, OSError):
    """The store cannot be used for this call."""


class ClusterError(DaskconformError, RuntimeError):
    """The cluster cannot run this call."""


class DaskconformWarning(UserWarning):
    """The result is as defined, but needs care in reading."""
