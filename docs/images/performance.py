"""Draws performance.png from the first two tables of performance.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

IMAGES = Path(__file__).resolve().parent


def comparisons() -> list[tuple[str, str, float]]:
    """Each row's job, peer and ratio."""
    page = (IMAGES.parent / "performance.md").read_text()
    tables = page[page.index("## Beside the peers") : page.index("## Beyond memory")]
    rows = re.findall(r"^\| (.+?) \| .+? \| .+? \| (.+?) \| .+? \| ([\d.,]+)x \|$", tables.replace("`", ""), re.M)
    return [(job, peer.split(",")[0], float(ratio.replace(",", ""))) for job, peer, ratio in rows]


def draw() -> None:
    rows = sorted(comparisons(), key=lambda row: row[2])
    figure = Figure(figsize=(8, 0.24 * len(rows) + 0.8), layout="constrained")
    axes = figure.subplots()
    for place, (_, peer, ratio) in enumerate(rows):
        axes.barh(place, ratio - 1, left=1, color="#0072b2" if ratio >= 1 else "#d55e00")
        axes.annotate(
            f"{ratio:g}x {peer}", (max(ratio, 1), place), (4, 0), textcoords="offset points", va="center", fontsize=8
        )
    axes.set_yticks(range(len(rows)), [job for job, *_ in rows], fontsize=8)
    axes.set(xscale="log", xlim=(0.2, 30 * rows[-1][2]), ylim=(-0.7, len(rows) - 0.3))
    axes.set_xlabel("The peer's time over daskconform's")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:,g}x"))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(IMAGES / "performance.png", dpi=110)


if __name__ == "__main__":
    draw()
