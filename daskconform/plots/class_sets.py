"""Prediction sets of class labels."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from daskconform.data.types import VectorLike
from daskconform.errors import InputError
from daskconform.plots.canvas import BLUE, INK, RED, AxesLike, Canvas
from daskconform.plots.marks import dots
from daskconform.plots.rows import MOST_NAMED, Sample, facets, labels_of
from daskconform.plots.text import interval_name, method_name, name_ticks, score_note

MOST_ROWS = 150
MEMBER = "#B5DDF3"


def plot_sets(result: xr.Dataset, ax: AxesLike = None, y: VectorLike | None = None) -> Figure:
    """A column for each row, with the labels of its set filled in."""
    sample = Sample(result, MOST_ROWS)
    truth, labels = sample.column(y, "y"), pd.Index(labels_of(result, "label"))
    actual = None if truth is None else labels.get_indexer(truth)
    if actual is not None and (actual < 0).all():
        raise InputError(f"y holds none of the result's labels, such as {labels[0]!r}.")
    parts, note = facets(sample.result, "alpha")
    canvas = Canvas(ax, len(parts), height=min(2.2 + 0.25 * len(labels), 8), columns=1)
    for panel, (title, part) in zip(canvas.axes, parts.items(), strict=True):
        member = part.in_set.transpose("label", "row").values
        predicted, places = labels.get_indexer(part.prediction.values), np.arange(member.shape[1])
        if sample.total <= MOST_NAMED:
            order = places
            name_ticks(panel.xaxis, places, labels_of(part, "row"))
            panel.set_xlabel("Row")
        else:
            order = np.lexsort((member.sum(axis=0), predicted))
            panel.set(xticks=[], xlabel="Rows by predicted label, the smallest sets first")
        cells = member * (1 + (np.arange(len(labels))[:, None] == predicted))
        edges = np.arange(len(places) + 1) - 0.5, np.arange(len(labels) + 1) - 0.5
        colours = ListedColormap(["w", MEMBER, BLUE])
        rules: dict[str, Any] = {"edgecolors": "w", "linewidth": 1} if sample.total <= MOST_NAMED else {}
        panel.pcolormesh(*edges, cells[:, order], cmap=colours, vmin=0, vmax=2, rasterized=cells.size > 3000, **rules)
        canvas.key(f"in the {interval_name(result, 'set')}", Patch(color=MEMBER))
        canvas.key("in the set, and predicted", Patch(color=BLUE))
        if truth is not None and actual is not None:
            own = actual[order]
            covered, size = member[own, order] & (own >= 0), np.clip(400 / len(own), 3, 6)
            inside = dots(panel, (places[covered], own[covered]), size=size, color="w", mec=INK, mew=0.5)
            canvas.key("true label", inside)
            # A label that the classifier never saw has no line: its cross goes on the edge.
            missed = ~covered & truth.notna().to_numpy()[order]
            at = places[missed], np.maximum(own[missed], -0.5)
            canvas.key("true label, missed", dots(panel, at, "x", size + 1, color=RED, clip_on=False))
        named = np.arange(0, len(labels), len(labels) // MOST_NAMED + 1)
        name_ticks(panel.yaxis, named, labels[named])
        panel.set(ylim=(len(labels) - 0.5, -0.5), ylabel="Label")
        if title:
            panel.set_title(interval_name(part, "sets"), fontsize="medium")
    return canvas.finish(method_name(result), score_note(result), sample.note, note)
