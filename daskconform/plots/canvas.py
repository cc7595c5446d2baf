"""The figure, its panels, title and legend. Nothing here touches Matplotlib's global state."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from daskconform.errors import InputError
from daskconform.plots.text import literal

# Okabe and Ito's colours, which every kind of colour vision tells apart.
BLUE, SKY, ORANGE, RED, GREEN, PINK = "#0072B2", "#56B4E9", "#E69F00", "#D55E00", "#009E73", "#CC79A7"
INK, GREY, PALE = "#222222", "#8C8C8C", "#BDBDBD"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, RED, INK, GREY)
WIDTH = 7.0
LETTERS_PER_INCH = 15

AxesLike = Axes | Sequence[Axes] | np.ndarray | None
"""Where the caller wants a picture: one Axes for each panel, or None for a new figure."""


class StandaloneFigure(Figure):
    """A figure that pyplot does not track, so a notebook shows it once and a loop piles up none."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()

    def show(self, warn: bool = True) -> None:
        """Hand the figure to pyplot, and show it as ``pyplot.show`` does."""
        from matplotlib import pyplot

        if self.canvas.manager is None:  # before Matplotlib 3.11, pyplot takes only figures that it has made
            pyplot.figure(FigureClass=cast(type[Figure], lambda **_: self))
        pyplot.figure(self)
        pyplot.show()


def columns_for(labels: list[str], inches: float) -> int:
    """The number of columns that gives a legend of this width the fewest rows."""
    lengths = np.array([max(map(len, label.split("\n"))) + 8 for label in labels])  # 8 for the mark and the gaps
    for rows in range(1, len(labels)):
        columns = math.ceil(len(labels) / rows)
        if sum(part.max() for part in np.array_split(lengths, columns)) <= LETTERS_PER_INCH * inches:
            return columns
    return 1


def _widest(texts: Iterable[Text]) -> float:
    """Roughly how many inches the longest line of these takes."""
    sizes = (len(line) * float(text.get_fontsize()) for text in texts for line in text.get_text().splitlines())
    return max(sizes, default=0) / 130


class Canvas:
    """Panels to draw on, which are the caller's axes or those of a new figure, and the entries of their legend."""

    def __init__(self, ax: AxesLike, panels: int = 1, height: float = 4.2, columns: int = 3) -> None:
        self.keys: dict[str, Any] = {}
        self.borrowed = ax is not None
        if self.borrowed:
            self.axes: list[Axes] = list(np.ravel(np.array(ax)))
            if len(self.axes) != panels:
                raise InputError(
                    f"This picture has {panels} panel{'s' * (panels > 1)}, but ax has {len(self.axes)}. "
                    "Pass axes for each panel, or choose a part of the result with .sel() or .isel()."
                )
            return
        rows = math.ceil(panels / columns)
        columns = math.ceil(panels / rows)
        size = (WIDTH, height) if panels == 1 else (max(WIDTH, 3 * columns), max(0.9 * height, 2.2 * rows + 1))
        figure = StandaloneFigure(figsize=size, layout="constrained")
        grid = figure.add_gridspec(rows, columns)
        self.axes = [figure.add_subplot(grid[place]) for place in range(panels)]
        for panel in self.axes:
            panel.spines[["top", "right"]].set_visible(False)
            panel.ticklabel_format(scilimits=(-5, 8), useOffset=False)

    def key(self, label: str, artist: Artist | tuple[Artist, ...] | None) -> None:
        """Explain a mark in the legend, if it was drawn."""
        if artist is not None:
            self.keys.setdefault(label, artist)

    def label_y(self, label: str) -> None:
        """Name the vertical axis, once for each row of panels."""
        for panel in self.axes:
            place = panel.get_subplotspec()
            if panel is self.axes[0] or place is None or place.is_first_col():
                panel.set_ylabel(label)

    def share_y(self) -> None:
        """Give the panels one vertical scale, with its numbers once for each row of panels."""
        for panel in self.axes[1:]:
            panel.sharey(self.axes[0])
            place = panel.get_subplotspec()
            panel.tick_params(which="both", labelleft=place is None or place.is_first_col())
        self.axes[0].autoscale(axis="y")

    def _make_room(self, figure: Figure) -> None:
        """Widen the figure for long names down its sides, and wrap those above and below narrow panels."""
        inches = _widest(self.axes[0].get_yticklabels()) + _widest(self.axes[0].texts)
        figure.set_figwidth(figure.get_figwidth() + max(inches - 2.4, 0))
        for panel in self.axes if len(self.axes) > 1 else []:
            for text in panel.title, panel.xaxis.label:
                text.set_text(textwrap.fill(text.get_text(), 34))

    def finish(self, title: str, *notes: str, corner: Any = "best") -> Figure:
        """Add the title and the legend, with the notes that are not empty. ``corner`` is for the caller's axes."""
        first, remarks = self.axes[0], list(filter(None, notes))
        figure = first.get_figure(root=True)
        assert figure is not None
        entries = list(self.keys.values()), list(self.keys)
        if self.borrowed:
            lines = [first.get_title() or (title if len(self.axes) == 1 else ""), *remarks]
            first.set_title("\n".join(filter(None, lines)), fontsize="medium")
            legend = first.legend(*entries, loc=corner, fontsize="small") if self.keys else None
        else:
            self._make_room(figure)
            literal(figure.suptitle(title))
            legend = figure.legend(
                *entries,
                loc="outside lower center",
                ncols=columns_for(list(self.keys), figure.get_figwidth()),
                frameon=False,
                fontsize="small",
                title="\n".join(remarks),
                title_fontsize="small",
            )
            legend.get_title().set_multialignment("center")
        if legend is not None:
            literal(legend.get_title(), *legend.get_texts())
            for mark in legend.findobj(Line2D):
                mark.set(markersize=np.clip(mark.get_markersize(), 4, 10), linewidth=max(mark.get_linewidth(), 1))
        for panel in self.axes:
            literal(panel.title, panel.xaxis.label, panel.yaxis.label)
        return figure
