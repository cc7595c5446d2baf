"""Giving each variant to the engine that computes it exactly and fastest."""

from typing import Protocol

import numpy as np

from daskconform.engines.fits import Fits
from daskconform.engines.fitted import Fitted
from daskconform.engines.linear.engine import LinearEngine
from daskconform.engines.refit.engine import RefitEngine
from daskconform.engines.streamed.engine import StreamedEngine
from daskconform.graph.resources import Resources
from daskconform.graph.run import Run
from daskconform.graph.steps import Step


class Engine(Protocol):
    """Made from ``Fits``. Which variants it covers must not depend on the cluster."""

    name: str

    def __init__(self, fits: Fits) -> None: ...

    def covers(self) -> np.ndarray:
        """A mask of the variants that it computes exactly."""

    def steps(self, variants: np.ndarray, resources: Resources) -> list[Step]:
        """The stages of fitting these variants. Raises TooLargeError if they cannot fit."""

    def fit(self, fitted: Fitted, variants: np.ndarray) -> None:
        """Fit them on every fold, and add their outcomes and notes to ``fitted``."""


ENGINES: list[type[Engine]] = [LinearEngine, StreamedEngine, RefitEngine]


class Fitter:
    def __init__(self, fits: Fits) -> None:
        self.fits = fits
        self._shares: list[tuple[Engine, np.ndarray]] = []
        left = np.ones(len(fits.recipe.variants), dtype=bool)
        for kind in ENGINES:
            if not left.any():
                break
            engine = kind(fits)
            share = left & engine.covers()
            if share.any():
                self._shares.append((engine, np.flatnonzero(share)))
                left &= ~share

    @property
    def engine(self) -> str:
        return "+".join(engine.name for engine, _ in self._shares)

    def steps(self, resources: Resources) -> list[Step]:
        return [step for engine, share in self._shares for step in engine.steps(share, resources)]

    def fit(self, run: Run, variants: np.ndarray | None = None, fitted: Fitted | None = None) -> Fitted:
        """Fit these variants (by default all), adding to an earlier round's ``fitted`` if given."""
        fitted = fitted or Fitted(run, self.fits)
        for engine, share in self._shares:
            engine.steps(share, run.resources)  # the cluster may not be the one that the plan saw
        for engine, share in self._shares:
            chosen = share if variants is None else np.intersect1d(share, variants)
            if len(chosen):
                engine.fit(fitted, chosen)
        return fitted
