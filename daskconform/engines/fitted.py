"""On the client: handles on predictions that the workers hold, or can compute."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from dask.task_spec import Task

from daskconform.engines.fits import PANEL, Fits, Notes
from daskconform.engines.reader import Reader, narrowed
from daskconform.graph.run import Run
from daskconform.graph.stage import Ref, Stage
from daskconform.stats.grouping import grouped


@dataclass
class Predictions:
    """The outcomes that hold one target table's predictions, by panel and, for stored rows, by block."""

    recipe: Ref
    target: str
    count: int  # of variants
    outcomes: dict[tuple[int, int | None], list[Ref]] = field(default_factory=lambda: defaultdict(list))

    def add(self, panel: int, outcome: Ref, block: int | None = None) -> None:
        self.outcomes[panel, block].append(outcome)

    def reader(self, variants: Any = None) -> "_ReaderArgument":
        """A task argument that becomes a ``Reader`` of these variants (sorted; by default all)."""
        return _ReaderArgument(self, np.arange(self.count) if variants is None else np.asarray(variants))

    def detached(self, run: Run) -> "Predictions":
        """With the values in place of refs, so that it can be pickled and outlive the cluster."""
        outcomes = {place: run.fetch(refs) for place, refs in self.outcomes.items()}
        return Predictions(run.fetch([self.recipe])[0], self.target, self.count, outcomes)


@dataclass
class _ReaderArgument:
    predictions: Predictions
    variants: np.ndarray

    def for_block(self, stage: Stage, index: int) -> Ref:
        source, panels = self.predictions, self.variants // PANEL
        outcomes = []
        for panel in np.unique(panels).tolist():
            wanted = self.variants[panels == panel]
            # A few variants of a large panel are cut out first, so that the rest need not travel.
            cut = source.count > PANEL and len(wanted) < PANEL // 2
            for place in [(panel, None), (panel, index)]:
                refs = source.outcomes.get(place, [])
                if cut and refs:
                    name = (id(source), place, wanted.tobytes())
                    if name not in stage.memo:
                        stage.memo[name] = stage.add(narrowed, source.target, wanted, *refs, weight=0)
                    refs = [stage.memo[name]]
                outcomes += refs
        return Task(None, Reader, source.recipe, source.target, self.variants, *outcomes)


class Fitted:
    """What has been fitted so far. Engines add to it, and keep in ``memo`` what a later round can reuse."""

    def __init__(self, run: Run, fits: Fits) -> None:
        self.run, self.fits = run, fits
        _ = fits.recipe.training.cutoffs  # drawn here once, not on every worker
        self.recipe = run.share(fits.recipe)
        count = len(fits.recipe.variants)
        self.held_out = Predictions(self.recipe, "held_out", count)
        self.new = Predictions(self.recipe, "new", count)
        self.notes = Notes(np.zeros(count))
        self.memo: dict[str, Any] = {}

    def predictions(self, target: str) -> Predictions:
        return self.new if target == "new" else self.held_out

    def add(self, panel: int, outcome: Ref) -> None:
        """An outcome that serves every block of both targets."""
        self.held_out.add(panel, outcome)
        self.new.add(panel, outcome)


def by_panel(variants: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Sorted variants, split at the edges of the panels."""
    return [(panel, variants[own]) for panel, own in grouped(variants // PANEL)]
