import io
import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from daskconform.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def table(self):
        assert self.code == 0, self.err
        return pd.read_csv(io.StringIO(self.out), keep_default_na=False, na_values="")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in a folder of its own."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        return Outcome(main(shlex.split(line)), *capsys.readouterr())

    return run


@pytest.fixture
def houses(run):
    """A messy table in houses.csv, and its complete numeric columns in plain.csv. Only area and city matter."""
    rng, rows = np.random.default_rng(0), 240
    frame = pd.DataFrame(
        {
            "id": [f"h{n:03d}" for n in range(rows)],
            "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 365, rows), "D"),
            "city": rng.choice(["Zürich", "Basel", "Bern"], rows),
            "garden": rng.random(rows) > 0.5,
            "rooms": rng.integers(1, 7, rows).astype(float),
            "area": rng.normal(100, 20, rows).round(1),
        }
    )
    frame["price"] = (3 * frame.area + 150 * (frame.city == "Zürich") + rng.normal(0, 5, rows)).round(1)
    frame[["rooms", "area", "price"]].to_csv("plain.csv", index=False)
    frame.loc[[3, 50], "rooms"] = frame.loc[7, "sold"] = frame.loc[9, "city"] = None
    frame.to_csv("houses.csv", index=False)
    frame[:10].drop(columns="price").to_csv("new.csv", index=False)
    return frame
