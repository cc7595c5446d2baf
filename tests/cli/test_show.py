"""Any stored result can be shown and exported, and users' text stays text."""

import csv
import io
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, Ridge
from sklearn.tree import DecisionTreeRegressor

import daskconform as dc
from daskconform.cli import tabular

NAMES = ["[red]a[/red]", "=1+1", "\x1b[2Jb", "$x$/:smile:", "価格", "@SUM(A1)", "-2+3", "-5", 'a,"b"\n']


def test_text_stays_text(run):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 10)), columns=[*NAMES, "y"])
    dc.loco(Ridge(), frame, "y", store="s")
    shown = run("show s").out
    assert "\x1b" not in shown
    assert all(name in shown for name in ["[red]a[/red]", r"\x1b[2Jb", "$x$/:smile:", "価格"])
    exported = [row[0] for row in csv.reader(io.StringIO(run("show s --csv -").out))][1:]
    assert exported == [f"'{name}" if name in ("=1+1", "@SUM(A1)", "-2+3") else name for name in NAMES]


def test_errors_do_not_pass_on_terminal_controls(run):
    Path("a.csv").write_text("\x1b[2Ja,b\n1,2\n")
    assert "\x1b" not in run("loco '\x1b[2Ja.csv' --target y --model ridge").err
    assert "\x1b" not in run("loco a.csv --target y --model ridge").err


def test_a_lazy_result_is_exported_in_slices(run, diabetes, monkeypatch):
    X, y, _ = diabetes
    band = dc.split_conformal(Ridge(), X, y, da.from_array(X, chunks=100), alpha=[0.1, 0.2], store="s")
    monkeypatch.setattr(tabular, "SLICE_ROWS", 300)
    assert max(map(len, tabular.slices(band))) == 300
    assert "20 of 804 rows" in run("show s --csv out.csv").out
    table = pd.read_csv("out.csv")
    assert table.row.tolist() == np.repeat(range(402), 2).tolist()
    assert_allclose(table.upper, band.upper.values.ravel())
    assert run("show s --csv out.csv --plot out.png").code == 0  # An earlier export may be replaced.
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_the_ends_of_a_narrow_interval_are_told_apart(run, diabetes):
    X, y, X_new = diabetes
    dc.split_conformal(Ridge(), X, 1e6 + y / 1000, X_new, store="s")
    cells = next(line for line in run("show s").out.splitlines() if "1,000,000" in line).split()
    assert len(set(cells)) == 4


CALLS = {
    "in-sample": (402, lambda X, y, new: dc.in_sample_conformal(Ridge(), X, y, store="s")),
    "p-value curves": (5, lambda X, y, new: dc.full_conformal(Ridge(), X, y, new, grid=7, store="s")),
    "bands of candidates": (10, lambda X, y, new: dc.split_conformal([Ridge(), Lasso()], X, y, new, store="s")),
    "local": (50, lambda X, y, new: dc.local_loco(Ridge(), X, y, new, store="s")),
    "repeats": (20, lambda X, y, new: dc.loco(Ridge(), X, y, repeats=2, store="s")),
    "no variable": (0, lambda X, y, new: dc.loco(Lasso(1e9), X, y, variables="selected", store="s")),
    "variance": (10, lambda X, y, new: dc.variance_importance(Ridge(), X, y, store="s")),
    "kept losses": (2, lambda X, y, new: dc.cvc([Ridge(), Lasso()], X, y, keep_losses=True, store="s")),
    "given losses": (10, lambda X, y, new: dc.cvc_from_losses(X, store="s")),
    "two index levels": (
        402,
        lambda X, y, new: dc.in_sample_conformal(Ridge(), pd.DataFrame(X, index=[y, y > 99]), y, store="s"),
    ),
}


@pytest.mark.parametrize("kind", CALLS)
def test_every_kind_of_result(run, diabetes, kind):
    rows, call = CALLS[kind]
    call(*diabetes)
    shown = run("show s --csv out.csv")
    assert (shown.code, shown.err) == (0, "")
    assert len(pd.read_csv("out.csv")) == rows


def test_labels_are_not_folded_on_a_narrow_terminal(run, diabetes, monkeypatch):
    trees = dc.grid(DecisionTreeRegressor(min_samples_leaf=20), max_depth=[1, 2])
    dc.cvc(trees, *diabetes[:2], cv=2, store="s")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "xterm")
    rows = [line for line in run("show s").out.splitlines() if line.startswith("min_samples_leaf=20, max_depth=")]
    assert len(rows) == 2 and max(map(len, rows)) <= 80
