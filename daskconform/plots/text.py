"""Words on a picture. Users' names stay text: never mathematics, never TeX."""

import os
import textwrap
from collections.abc import Collection
from functools import cache

import numpy as np
import xarray as xr
from matplotlib import font_manager
from matplotlib.axis import Axis, XAxis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from daskconform.analysis.titles import TITLES

LONGEST_NAME = 64
SCORES = {
    "absolute": "Absolute residuals",
    "normalized": "Normalized residuals",
    "signed": "Signed residuals",
    "quantiles": "Conformalized quantiles",
    "lac": "Least ambiguous sets (LAC)",
    "aps": "Adaptive sets (APS)",
    "raps": "Regularised adaptive sets (RAPS)",
}
SCALES = {"transformed": ", on the transformed scale", "mixed": ", on each model's own scale"}


@cache
def font_for(character: str, usual: str) -> str | None:
    """An installed font that has a character which the usual font file lacks."""
    if font_manager.get_font(usual).get_char_index(ord(character)):
        return None
    fonts = (font for font in font_manager.fontManager.ttflist if not font.name.startswith("Last Resort"))
    upright = (font for font in fonts if font.style == "normal" and font.weight == 400)
    return next((f.name for f in upright if font_manager.get_font(f.fname).get_char_index(ord(character))), None)


def literal(*texts: Text) -> None:
    """Have these drawn character for character."""
    for text in texts:
        words, usual = text.get_text(), font_manager.findfont(text.get_fontproperties())
        # Mathematics stays on where it can do no harm, for the user who later relabels an axis.
        text.set(parse_math="$" not in words and text.get_parse_math(), usetex=False)
        others = {font_for(character, usual) for character in words if not character.isascii()}
        text.set_fontfamily([*text.get_fontfamily(), *sorted(filter(None, others))])


def name(value: object, longest: int = LONGEST_NAME) -> str:
    """A label on one line, with the middle of a long one left out."""
    words = " ".join((f"{value:.6g}" if isinstance(value, float) else str(value)).split())
    half = longest // 2
    return words if len(words) <= longest else f"{words[: half - 1]}…{words[-half:]}"


def folded(value: object, width: int = 48) -> str:
    """A label on about three lines at most, with the middle of a longer one left out."""
    return textwrap.fill(name(value, 3 * width - 12), width)


def lines_for(values: Collection[object]) -> int:
    """The most lines that any of these labels is folded into."""
    return max(folded(value).count("\n") + 1 for value in values)


def inches_along(axis: Axis) -> float:
    """An axis's length, which is rough until the figure has been laid out."""
    box = axis.axes.bbox
    return float((box.width if isinstance(axis, XAxis) else box.height) / axis.axes.figure.dpi)


def name_ticks(axis: Axis, places: ArrayLike, values: Collection[object], fold: bool = False) -> None:
    """Put users' names along an axis. Where they would collide they are slanted, or down the side made smaller."""
    shorten = folded if fold else name
    labels = [shorten(value) for value in values]
    if len(set(labels)) < len(set(map(str, values))) and all("…" in label for label in labels):
        # Shortening hid what tells them apart, so leave out their common start instead.
        shared = len(os.path.commonprefix(list(map(str, values))))  # noqa: RUF071 (they are no paths)
        start = max(shared - LONGEST_NAME // 4, 0)
        labels = [shorten("…" * (start > 0) + str(value)[start:]) for value in values]
    axis.set_ticks(places, labels)
    texts = axis.get_ticklabels()
    literal(*texts)
    if not texts:
        return
    room, size = 72 * inches_along(axis) / len(labels), float(texts[0].get_fontsize())  # both in points
    if not isinstance(axis, XAxis):
        axis.set_tick_params(labelsize=min(size, 0.95 * room / max(label.count("\n") + 1 for label in labels)))
    elif 0.65 * size * max(map(len, labels)) > room:
        axis.set_tick_params(labelsize=min(size, 0.7 * room))
        for text in texts:
            text.set(rotation=45, horizontalalignment="right", rotation_mode="anchor")


def date_ticks(axis: XAxis) -> None:
    """Mark times along an axis: days with their month, and months with their year."""
    # With a narrower range of counts, some spans of days have no step that fits.
    ticks = AutoDateLocator(minticks=3, maxticks=8) if inches_along(axis) > 4 else AutoDateLocator(None, 2, 6)
    formats = ["%Y", "%b\n%Y", "%d\n%b", "%H:%M", "%H:%M", "%S.%f"]
    firsts = ["", "%b\n%Y", "%d\n%b", "%d\n%b", "%H:%M", "%H:%M"]
    offsets = ["", "", "%Y", "%d %b %Y", "%d %b %Y", "%d %b %Y %H:%M"]
    axis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks, None, formats, offsets, firsts))


def whole_ticks(axis: XAxis) -> None:
    """Mark only whole numbers along an axis, as for years or depths."""
    count = int(np.clip(2.2 * inches_along(axis), 4, 10))
    axis.set_major_locator(MaxNLocator(count, integer=True, steps=[1, 2, 5, 10]))


def plain_log_ticks(axis: Axis) -> None:
    """Mark a short logarithmic axis at 1, 2, 5, 10 and so on: powers of ten are too few, and all multiples collide."""
    axis.set_major_locator(LogLocator(subs=[1, 2, 5]))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def method_name(result: xr.Dataset, attribute: str = "method") -> str:
    """The title of a result's picture."""
    return TITLES.get(result.attrs.get(attribute, ""), "")


def score_note(result: xr.Dataset) -> str:
    """How a band was scored and calibrated, as in "Signed residuals; calibrated by site"; empty if unknown."""
    score, by = result.attrs.get("score"), result.attrs.get("by")
    words = "" if score is None else SCORES.get(score, f"Score: {name(score)}")
    words += SCALES.get(result.attrs.get("scale", ""), "")
    if words and (delta := result.attrs.get("delta")) is not None:
        words += f"; its coverage holds with probability {1 - delta:.6g}"
    return words if by is None or not words else f"{words}; calibrated by {name(by)}"


def described(values: xr.DataArray) -> str:
    """The long name of a result's variable, as the label of an axis."""
    words = str(values.attrs.get("long_name", values.name))
    return words[:1].upper() + words[1:]


def alpha_of(result: xr.Dataset) -> float | None:
    """The error rate of a result that has just one."""
    alpha = np.ravel(result.coords.get("alpha", result.attrs.get("alpha", [])))
    return float(alpha[0]) if len(alpha) == 1 else None


def interval_name(result: xr.Dataset, noun: str = "interval") -> str:
    """Such as "90% interval"."""
    alpha = alpha_of(result)
    return noun if alpha is None else f"{100 * (1 - alpha):.6g}% {noun}"


def share_shown(shown: int, total: int, things: str) -> str:
    """The note that a picture leaves some things out; empty if it does not."""
    return f"{shown:,} of {total:,} {things}" if shown < total else ""
