"""Writes the stored examples of a format version. Run it once, when the version is new, and never again.

    python tests/data/stores/make.py

Each store is zipped with ``expected.json``: the result as it was computed in memory, never having been stored.
"""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

import daskconform as dc
from daskconform.store.layout import ATTEMPTS, FORMAT_VERSION


def as_json(result):
    """Everything in a result, as exact text."""
    variables = {
        name: [variable.dims, str(variable.dtype), variable.attrs, texts(variable)]
        for name, variable in result.compute().variables.items()
    }
    about = {"attrs": result.attrs, "coords": sorted(result.coords), "indexes": sorted(result.xindexes)}
    return json.loads(json.dumps(about | {"variables": variables}))


def texts(variable):
    return [str(value) for value in (variable.to_index() if variable.ndim == 1 else variable.values.ravel())]


def examples():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["a/b", "名", "y"])
    frame["y"] += frame["a/b"]
    data, new = (frame, "y"), frame.iloc[:2]
    days = new.set_axis(pd.date_range("2026-03-29", periods=2, tz="Europe/Berlin"))
    levels = new.set_axis(pd.MultiIndex.from_arrays([["x", "y"], [1, 2]], names=["site", "plot"]))
    lazy = dd.from_pandas(new.set_axis(pd.Index(["p", "q"], name="id")), npartitions=2)
    return {
        "split_conformal": ((Ridge(), *data, days), {"alpha": [0.1, 0.2]}),
        "full_conformal": ((Ridge(), *data, levels), {"grid": 20}),
        "in_sample_conformal": ((Ridge(), *data), {}),
        "cv_plus": ((Ridge(), *data, lazy), {}),
        "conformal_sets": ((LogisticRegression(), frame.assign(y=np.where(frame.y > 0, "up", "down")), "y", new), {}),
        "loco": ((Ridge(), *data), {"repeats": 2}),
        "local_loco": ((Ridge(), *data, new), {}),
        "variance_importance": ((Ridge(), *data), {}),
        "cvc": ((dc.grid(Lasso(), alpha=[0.01, 0.1, 1.0]), *data), {"keep_losses": True}),
        "cvc_from_losses": ((frame.abs(),), {}),
    }


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder, expected = Path(scratch), {}
        for name, (arguments, options) in examples().items():
            expected[name] = as_json(getattr(dc, name)(*arguments, random_state=0, **options))
            getattr(dc, name)(*arguments, random_state=0, store=folder / f"{name}.zarr", **options)
            shutil.rmtree(folder / f"{name}.zarr" / ATTEMPTS)  # they name the machine
        (folder / "expected.json").write_text(json.dumps(expected))
        with zipfile.ZipFile(Path(__file__).with_name(f"v{FORMAT_VERSION}.zip"), "x", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted(filter(Path.is_file, folder.rglob("*"))):
                archive.write(file, file.relative_to(folder))


if __name__ == "__main__":
    main()
