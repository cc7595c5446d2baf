import warnings

import pytest

import daskconform as dc
from tests.core.helpers import Counted, CountedStep


@pytest.fixture(autouse=True)
def _fresh_counts_and_no_advice():
    Counted.fits.clear()
    CountedStep.fits.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dc.DaskconformWarning)
        yield
