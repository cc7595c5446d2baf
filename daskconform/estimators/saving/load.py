"""Reading a saved model."""

from collections.abc import Iterable
from typing import Any

import sklearn

from daskconform.analysis.checks import warn
from daskconform.errors import InputError, StoreError, UntrustedTypesError
from daskconform.estimators.conformal_classifier import ConformalClassifier
from daskconform.estimators.conformal_regressor import ConformalRegressor
from daskconform.estimators.saving.files import read_model
from daskconform.estimators.saving.models import load_models
from daskconform.estimators.saving.parts import ModelParts
from daskconform.store.location import Location, StoreLike

_KINDS = {kind.__name__: kind for kind in (ConformalRegressor, ConformalClassifier)}


def load(store: StoreLike, trusted: Iterable[str | type] = ()) -> Any:
    """The fitted `ConformalRegressor` or `ConformalClassifier` that ``save`` kept at a path or URL.

    Nothing is unpickled. A model that holds a type which skops does not trust raises `UntrustedTypesError`, before any
    of it is built. One that was saved with another version of scikit-learn is loaded with a warning.

    Parameters
    ----------
    store : path or URL
    trusted : types or their full names
        Further types that may be built. Name them only if you trust where the model came from.
    """
    if isinstance(trusted, str) or not isinstance(trusted, Iterable):
        raise InputError(f"trusted must be a list of types or of their full names, not {trusted!r}.")
    location, mismatch = Location(store), ""
    about, arrays = read_model(location)
    try:
        if (saved_with := about["versions"]["scikit-learn"]) != sklearn.__version__:
            mismatch = f" It was saved with scikit-learn {saved_with}, and this is {sklearn.__version__}."
        parts = ModelParts(about, arrays, load_models(arrays["models"].tobytes(), trusted, location))
        model = _KINDS[about["class"]]._from_parts(parts)
    except UntrustedTypesError:
        raise
    except Exception as error:  # a trusted type's own code runs here
        raise StoreError(
            f"The model in {location} could not be loaded: {type(error).__name__}: {error}.{mismatch}"
        ) from error
    if mismatch:
        warn(
            f"The model in {location} may fail or predict otherwise than it did.{mismatch} "
            "Install that version, or fit the model again."
        )
    return model
