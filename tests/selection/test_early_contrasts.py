import uuid

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import daskconform as dc
from daskconform.fitting.results import FitResults

ROWS, NUMBERS = 600, ["a", "b", "c"]


def table(text, offset=0.0):
    rng = np.random.default_rng(0)
    frame, codes = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=NUMBERS), rng.integers(6, size=ROWS)
    frame["y"] = offset + frame.a / 2 + np.sin(codes) / 3 + rng.normal(size=ROWS)
    if text:
        frame["text"], frame["b"] = [f"level {code}" for code in codes], frame.b.mask(rng.random(ROWS) < 0.1)
    return frame


def candidates(text):
    if not text:
        return dc.grid(Lasso(tol=1e-12), alpha=[1e-3, 0.02, 0.02, 0.1, 0.3, 5, 6])  # with two pairs of ties
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    front = make_column_transformer((numbers, NUMBERS), (OneHotEncoder(), ["text"]))
    return dc.grid(make_pipeline(front, Ridge()), ridge__alpha=[1, 10, 10, 100, 300])


def cvc_and_passes(models, frame, partitions=3, **options):
    reads = []

    def read(part, _):
        reads.append(part.index[-1])
        return part

    lazy = dd.from_pandas(frame, npartitions=partitions)
    # Without an argument of its own, Dask would take this frame for an earlier one, and call that `read`.
    lazy = dd.from_map(read, [own.compute() for own in lazy.partitions], args=[uuid.uuid4().hex], meta=lazy.head(0))
    with dask.config.set(scheduler="synchronous"):
        return dc.cvc(models, lazy, "y", random_state=0, **options), reads.count(ROWS - 1)


def assert_same(found, expected):
    names = ["mean_loss", "standard_error", "p_value", "in_set"]
    xr.testing.assert_allclose(found[names], expected[names], rtol=1e-7)
    assert ((found.p_value > 0.01) & (found.p_value < 0.99)).any()


@pytest.mark.parametrize(("text", "offset"), [(False, 0.0), (False, 1e6), (True, 1e3)])
def test_linear_fits_read_their_losses_once_and_agree_with_refits(text, offset):
    frame = table(text, offset)
    found, passes = cvc_and_passes(candidates(text), frame)
    assert passes == 3 + text  # the lengths, any steps in front, the moments and the losses
    assert_same(found, dc.cvc(candidates(text), frame, "y", random_state=0, engine="refit"))


@pytest.mark.parametrize(
    "spoil",
    [lambda sums: sums[:, ::-1], lambda sums: sums + 1e-6 * np.eye(*sums.shape), lambda sums: sums * np.nan],
    ids=["another best", "other centres", "not finite"],
)
def test_a_wrong_forecast_only_costs_the_second_pass(spoil, monkeypatch):
    foresee, frame = FitResults.foresee, table(False)

    def foresee_wrongly(self, own, function, *arguments):
        foresee(self, own, lambda *given: spoil(function(*given)), *arguments)

    monkeypatch.setattr(FitResults, "foresee", foresee_wrongly)
    found, passes = cvc_and_passes(candidates(False), frame)
    assert passes == 4
    assert_same(found, dc.cvc(candidates(False), frame, "y", random_state=0))


@pytest.mark.parametrize(
    "options", [{"cv": 200}, {"loss": "absolute"}, {"on_error": "exclude", "keep_losses": "folds"}]
)
def test_options_give_what_they_give_in_memory(options):
    frame = table(False)
    expected = dc.cvc(candidates(False), frame, "y", random_state=0, **options)
    assert_same(cvc_and_passes(candidates(False), frame, 2, **options)[0], expected)


def test_many_candidates_keep_the_pass_that_a_store_resumes():
    many = dc.grid(Ridge(), alpha=np.geomspace(1, 1000, 257))
    assert cvc_and_passes(many, table(False), n_bootstrap=10)[1] >= 4


def test_deferred_third_moments_take_one_more_pass_and_agree(monkeypatch):
    expected, passes = cvc_and_passes(candidates(False), table(False))
    monkeypatch.setattr("daskconform.selection.products._FEW_CONTRASTS", 1)
    found, more = cvc_and_passes(candidates(False), table(False))
    assert_same(found, expected)
    assert more == passes + 1
