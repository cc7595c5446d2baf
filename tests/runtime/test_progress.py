"""The progress bar draws seldom, and never one graph's counts under another's label."""

from types import SimpleNamespace

import dask.array as da
import numpy as np

import daskconform as dc
from daskconform.runtime import progress
from daskconform.runtime.progress import Progress


def test_graphs_that_end_between_two_drawings_are_not_drawn(capsys, monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: 0.0))
    bar = Progress("loco", True)
    bar.begin("fitting", 17, "fits")
    for _ in range(50):
        bar.begin("gathering", 1, "tasks")
    bar.begin("scoring", 3, "tasks")
    bar.advance(3)
    bar.close()
    drawn = [line for line in capsys.readouterr().err.splitlines() if line.strip()]
    assert all("/17 fits" in line if "fitting" in line else "scoring" in line and "/3 tasks" in line for line in drawn)
    assert "3/3 tasks" in drawn[-1]


def test_each_of_a_stages_passes_is_numbered(monkeypatch, synchronous):
    stages, begin = [], Progress.begin
    monkeypatch.setattr(Progress, "begin", lambda self, stage, *rest: (stages.append(stage), begin(self, stage, *rest)))
    losses = da.from_array(np.random.default_rng(0).normal(np.arange(2049), size=(40, 2049)), chunks=(20, -1))
    dc.cvc_from_losses(losses, n_bootstrap=10, random_state=0)
    assert {"mean losses (pass 1 of 2)", "mean losses (pass 2 of 2)"} <= set(stages)
