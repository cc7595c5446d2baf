import math
import os
import subprocess
import sys
import types
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from daskconform.store.fingerprint import Fingerprints

PRELUDE = """
import abc, dataclasses, enum, functools, logging, os, re, threading, numpy as np, pandas as pd
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
X = np.random.default_rng(0).normal(size=(30, 2))
"""

# Each cell is run with @ as 1, as 1 again, and as 2.
CELLS = {
    "body": "def it(y, p): return abs(y - p) ** @",
    "default": "def it(y, p, power=@): return abs(y - p) ** power",
    "keyword default": "def it(y, p, *, power=@): return abs(y - p) ** power",
    "global": "POWER = @\ndef it(y, p): return abs(y - p) ** POWER",
    "global in a comprehension": "POWER = @\ndef it(y): return [v ** POWER for v in y]",
    "global array": "W = np.full(3, @)\nit = lambda y: y * W",
    "helper": "def helper(r): return r * @\ndef it(y): return helper(y)",
    "recursive helpers": "def a(n): return b(n) + @\ndef b(n): return a(n - 1) if n else 0\nit = b",
    "closure": "def make(k): return lambda y: y * k\nit = make(@)",
    "partial": "it = functools.partial(np.power, @)",
    "function attribute": "def it(y): return y * it.scale\nit.scale = @",
    "cached": "it = functools.cache(lambda y: y * @)",
    "disguised as a library's": "it = functools.wraps(np.mean)(lambda y: y * @)",
    "wrapper with state": "class W:\n def __init__(s, k): s.k = k; s.__wrapped__ = abs\nit = W(@)",
    "eval without a module": "it = eval('lambda y: y * @', {})",
    "class without a module": "it = abc.ABCMeta('A', (), {'scale': @})",
    "method": "class M(BaseEstimator):\n def fit(s, X, y): s.k_ = @\nit = M()",
    "base class": "class A:\n def f(s): return @\nclass B(A):\n def f(s): return super().f()\nit = B()",
    "property": "class A:\n k = property(lambda s: @)\nit = A()",
    "class attribute also set": "class A:\n k = @\n def f(s): s.k = s.k * 2\nit = A()",
    "global named like an attribute": "k = @\nclass A:\n def fit(s): s.k = k\nit = A()",
    "global that is updated and read": "C = {'k': @}\ndef it(y): C.update(n=1); return y * C['k']",
    "global with setdefault": "C = {'k': @}\ndef it(y): return y * C.setdefault('k', 0)",
    "Series.add": "S = pd.Series([@])\ndef it(y): return S.add(y)",
    "global stored in an item": "V = @\ndef it(out, k): out[k] = V",
    "global before an or": "V = @\ndef it(k): return V * (k or 1)",
    "dataclass": "A = dataclasses.make_dataclass('A', ['k'])\nit = A(@)",
    "enum": "class E(enum.Enum):\n a = @\nit = E.a",
    "slots": "class A:\n __slots__ = ('k',)\nit = A(); it.k = @",
    "frozen": "it = FrozenEstimator(Ridge().fit(X, X[:, 0] * @))",
    "fitted global": "model = Ridge().fit(X, X[:, 0] * @)\nit = lambda rows: model.predict(rows)",
    "method of a fitted model": "it = Ridge().fit(X, X[:, 0] * @).predict",
    "density ratio": "from sklearn.neighbors import KernelDensity\nit = KernelDensity().fit(X * @).score_samples",
    "fitted model in an object": "class A: pass\nit = A(); it.model = Ridge().fit(X, X[:, 0] * @)",
    "locks and loggers": "L = threading.Lock(), logging.getLogger('x'), re.compile('a'), os.environ\n"
    "def it(): return L, @",
    "set of text": "S = {'a', 'b', 'c', 'd', '@'}\ndef it(v): return v in S or v in {'x', 'y', 'z'}",
}


def source(cell, value):
    return PRELUDE + cell.replace("@", str(value))


def run(cell, value=1):
    namespace = {"__name__": "__main__"}
    exec(source(cell, value), namespace)
    return namespace


def hash_of(value):
    return Fingerprints().of(value)


@pytest.mark.parametrize("name", CELLS)
def test_a_notebook_cell_hashes_by_its_meaning(name):
    first, again, edited = (hash_of(run(CELLS[name], value)["it"]) for value in (1, 1, 2))
    assert first == again != edited


FITTED = """
from sklearn import ensemble, neighbors, model_selection, pipeline, preprocessing, compose, svm
frame = pd.DataFrame({"a": X[:, 0], "b": list("xyz") * 10})
encode = compose.make_column_transformer((preprocessing.OneHotEncoder(), ["b"]), remainder="passthrough")
it = [FrozenEstimator(model.fit(X, X[:, 0])) for model in (
    ensemble.RandomForestRegressor(2, random_state=0),
    ensemble.HistGradientBoostingRegressor(max_iter=2, random_state=0),
    ensemble.GradientBoostingRegressor(n_estimators=2, random_state=0), neighbors.KNeighborsRegressor(), svm.SVR(),
    model_selection.GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=2))]
it.append(FrozenEstimator(pipeline.make_pipeline(encode, Ridge()).fit(frame, X[:, 0])))
"""


def test_hashes_are_the_same_in_a_new_process():
    sources = [source(cell, 1) for cell in (*CELLS.values(), FITTED)]
    script = f"""
from daskconform.store.fingerprint import Fingerprints
for text in {sources!r}:
    exec(text, namespace := {{"__name__": "__main__"}})
    print(Fingerprints().of(namespace["it"]))
"""
    environment = os.environ | {"PYTHONHASHSEED": "12345", "OMP_NUM_THREADS": "1"}
    there = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert there.stdout.split() == [hash_of(run(cell)["it"]) for cell in (*CELLS.values(), FITTED)]


def test_predicting_leaves_a_frozen_models_hash():
    cell = run(FITTED)
    before = list(map(hash_of, cell["it"]))
    for model in cell["it"]:
        model.predict(cell["frame"] if model is cell["it"][-1] else cell["X"])
    assert list(map(hash_of, cell["it"])) == before


@pytest.mark.parametrize(
    "cell",
    [
        "LOG = []\ndef it(): LOG.append(1)",
        "N = 0\ndef it():\n global N\n N += 1",
        "N = {'fits': 0}\ndef it(): N['fits'] += 1",
        "def it(): it.calls += 1\nit.calls = 0",
        "class it:\n calls = 0\n def __init__(s): type(s).calls += 1",
        "import functools\nit = functools.cache(lambda: 1)",
    ],
)
def test_a_log_or_counter_is_no_part_of_the_meaning(cell):
    function = run(cell)["it"]
    before = hash_of(function)
    function()
    assert hash_of(function) == before


def test_a_users_module_counts_however_it_is_imported(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    inside = run("def it(y):\n import own_helpers\n return own_helpers.scale(y)")["it"]
    through = run("def it(y): return own.inner.scale(y)")
    hashes = []
    for value in (1, 2):
        text = f"def scale(y): return y * {value}"
        (tmp_path / "own_helpers.py").write_text(text)
        through["own"] = types.ModuleType("own")
        through["own"].inner = types.ModuleType("own.inner")
        exec(text, vars(through["own"].inner))
        hashes += [hash_of(inside), hash_of(through["it"])]
    assert len(set(hashes)) == 4


def test_unlike_values_never_collide():
    def looped(value):
        holder = types.SimpleNamespace(value=value)
        holder.inner = types.SimpleNamespace(outer=holder)
        return holder

    first, second = looped(1), looped(2)
    one = pd.DataFrame({"index": [1]})
    values = [
        *(None, "None", 0, 0.0, False, "0", b"0", [], (), {}, set(), [0], (0,), [[0]], {0: 0}, {0}, ["0:0"]),
        *(np.zeros(2), np.zeros((2, 1)), np.zeros(2, int), np.ma.masked_array([0.0, 0.0], [0, 1])),
        *(np.ma.masked_array([0.0, 0.0], [1, 0]), sparse.eye_array(2), sparse.eye_array(2) * 2),
        *(one, one.astype(float), one.astype(str), one.astype("category"), one.set_axis([1]), one["index"]),
        *(pd.Series([2**53]), pd.Series([2**53 + 1]), pd.Series([[1]]), pd.Series([[2]])),
        *(np.log, np.log1p, math.log, math.log1p, np.mean, np.median, partial(np.round, decimals=1)),
        *({1: 1}.values(), {1: 2}.values(), (v for v in [1]), (v for v in [2])),
        *(first, second, first.inner, second.inner),
        *(FunctionTransformer(lambda X: X + 1), FunctionTransformer(lambda X: X + 2)),
        *(StandardScaler(), StandardScaler().set_output(transform="pandas"), StandardScaler(with_mean=False)),
        *(make_pipeline(FrozenEstimator(Ridge().fit([[0], [1]], [0, k]))) for k in (1, 2)),
    ]
    prints = Fingerprints()
    assert len({prints.of(value) for value in values}) == len(values)


def test_an_estimator_that_will_be_cloned_is_its_parameters():
    assert hash_of(make_pipeline(Ridge())) == hash_of(make_pipeline(Ridge()).fit([[0], [1]], [0, 1]))
