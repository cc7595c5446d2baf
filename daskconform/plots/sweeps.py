"""Laying candidate models out along a swept parameter."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from daskconform.errors import InputError
from daskconform.plots.canvas import SERIES
from daskconform.plots.model_names import short_names
from daskconform.plots.rows import MOST_NAMED, labels_of
from daskconform.plots.text import name, plain_log_ticks, whole_ticks

MOST_GRADED = 50  # curves that differ in one number, so that a scale of colours tells them apart


@dataclass
class Sweep:
    """Each model's place on an axis, and the named curves that join them, if a few curves can."""

    title: str
    places: np.ndarray
    curves: dict[str, np.ndarray]

    @classmethod
    def of(cls, result: xr.Dataset, x: str | None) -> Self | None:
        """Along ``x``, or else the numeric parameter with the most values. None if a list serves better."""
        swept = {str(key).removeprefix("param_"): result[key] for key in result.coords if str(key).startswith("param_")}
        table = pd.DataFrame({key: own.values for key, own in swept.items() if own.dims == ("model",)})
        numbers = table.select_dtypes("number")
        if x is None:
            counts = numbers.dropna(axis=1).nunique()
            if not (counts > 1).any():
                return None
            title = str(counts.idxmax())
        else:
            if "complexity" in result and "complexity" not in numbers:
                numbers = numbers.assign(complexity=result.complexity.values)
            title = x.removeprefix("param_") if isinstance(x, str) else ""
            if title not in numbers or numbers[title].isna().all():
                known = list(numbers.dropna(axis=1, how="all"))
                raise InputError(f"x must name a number that the models have, one of {known}, not {name(x)!r}.")
        places = numbers[title].to_numpy(dtype=float)
        others = table.drop(columns=title, errors="ignore")
        others = others.loc[:, others.nunique(dropna=False) > 1]
        labels = labels_of(result, "model")
        curves = _curves(title, places, others, labels)
        if title == "size" and " on [" in str(labels[np.isfinite(places).argmax()]):
            title = "Number of columns in the subset"
        return cls(title, places, curves) if curves or x is not None or len(places) > MOST_NAMED else None

    def set_axis(self, ax: Axes) -> None:
        """Name the horizontal axis, and make it logarithmic for values that grow by factors."""
        values = np.unique(self.places[np.isfinite(self.places)])
        positive = values[values > 0]
        ax.set_xlabel(name(self.title))
        geometric = len(positive) > 2 and np.median(positive) < positive[-1] / 4 > 2 * positive[0]
        if geometric and values[0] > 0:
            ax.set_xscale("log")
            if values[-1] < 100 * values[0]:
                plain_log_ticks(ax.xaxis)
        elif geometric:
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive[0])))
        elif (values % 1 == 0).all():
            whole_ticks(ax.xaxis)


def _curves(title: str, places: np.ndarray, others: pd.DataFrame, labels: list[object]) -> dict[str, np.ndarray]:
    """The models that differ only in their place, in order of it; none if that needs too many curves."""
    known, most = np.flatnonzero(np.isfinite(places)), len(SERIES)
    if others.shape[1] == 1 and others.dtypes.iloc[0].kind in "if" and others.iloc[:, 0].nunique() > most:
        known, most = known[np.argsort(others.to_numpy()[known, 0], kind="stable")], MOST_GRADED
    # Grids of two estimators can sweep a parameter of the same name: the rest of the label tells them apart.
    swept = re.escape(title.rpartition("__")[2]) + r"=[^,)]*"
    swept_setting = re.compile(rf"(?<=\(){swept}(, )?|, {swept}")
    keys = [str(key).rpartition("__")[2] for key in others]
    keys = keys if len(set(keys)) == len(keys) else list(others)
    curves: dict[tuple[str, str], list[int]] = {}
    for model, row in zip(known.tolist(), others.to_numpy(dtype=object)[known], strict=True):
        settings = [f"{key}={name(own)}" for key, own in zip(keys, row, strict=True) if pd.notna(own) and own != ""]
        curves.setdefault((", ".join(settings), swept_setting.sub("", str(labels[model]))), []).append(model)
        if len(curves) > min(most, len(known) // 2):
            return {}
    names = [settings for settings, _ in curves]
    if len(set(names)) < len(names) or "" in names:
        names = short_names([rest for _, rest in curves])
    ordered = [np.array(models)[np.argsort(places[models], kind="stable")] for models in curves.values()]
    return dict(zip(names, ordered, strict=True)) if len(set(names)) == len(names) else {}
