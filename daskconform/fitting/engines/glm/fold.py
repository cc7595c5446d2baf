"""One fold's fits of some candidates: their loss, the coordinates that they are solved in, and their progress."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight

from daskconform.fitting.engines.glm.distributions import Binomial, Multinomial, Normal, Tweedie
from daskconform.fitting.engines.glm.newton import NewtonFit, choose_anchors
from daskconform.fitting.engines.glm.overview import Overview
from daskconform.fitting.engines.glm.problem import FREE, GlmModel
from daskconform.fitting.engines.glm.sums import FoldLoss, GlmRows, Query
from daskconform.fitting.preprocessing.front import Uncovered

MOST_PASSES = 50
# The error that may be left in a scaled coefficient, as a share of the largest. A step in memory costs no pass.
_BY_PASSES, _IN_MEMORY, _ON_A_SAMPLE = 5e-8, 1e-8, 1e-2
_RADIUS = 1.0
_CHEAP_HESSIAN = 2**20  # in rows x coefficients²: so small a one costs less than the steps that it saves
_WIDEST_DENSE_MAP = 128


def fold_loss(model: GlmModel, fold: int, totals: np.ndarray, centre: np.ndarray, labels: np.ndarray) -> FoldLoss:
    """From the fold's `Overview.totals`. ``labels`` are the table's classes.

    Raises `Uncovered` where y leaves the loss without a minimum, and ValueError where scikit-learn does.
    """
    if model.power is not None:
        weight, weighted_sum, _, negative, zero = totals.tolist()
        if model.power and (negative or (zero and model.power == 2)):
            raise ValueError(f"Some values of y are out of the range of the loss: {'0 or ' * (not negative)}negative.")
        if not weight or (model.power and not weighted_sum):
            raise Uncovered("the weighted mean of y is 0 in the training rows of a fit")
        mean = weighted_sum / weight
        return FoldLoss(fold, Tweedie(model.power, mean) if model.power else Normal(mean), centre, weight)
    classes = np.flatnonzero(totals[0])
    weights, factors = totals[1, classes], None
    if isinstance(model.class_weight, tuple):
        factors = compute_class_weight(dict(model.class_weight), classes=labels[classes], y=labels[classes])
        weights = weights * factors
    if len(classes) < 2 or not weights.all():
        raise Uncovered("the training rows of a fit have one class, or one that has no weight")
    weight = float(weights.sum())
    if model.class_weight == "balanced":
        factors, weights = weights.mean() / weights, np.full(len(classes), weights.mean())
    distribution = (Binomial if len(classes) == 2 else Multinomial)(weights / weight)
    return FoldLoss(fold, distribution, centre, weight, classes, factors)


class Coordinates:
    """The scaled coefficients that a fold's fits are solved in: the intercept's, and then each feature's.

    The features are ``[numbers, indicators] @ matrix + offset``. A scaled coefficient is the feature's own times its
    ``scale``, which bounds the feature's size. Where the intercept is not penalised, it takes up the features' offsets.
    """

    def __init__(self, model: GlmModel, overview: Overview, matrix: sparse.csr_array, offset: np.ndarray) -> None:
        centre, levels = overview.centre, np.zeros(matrix.shape[0] - len(overview.centre))
        linear = matrix.toarray() if len(offset) <= _WIDEST_DENSE_MAP else matrix
        shift = offset + np.append(centre, levels) @ linear
        self._in_intercept = shift if model.intercept_scaling == FREE else np.zeros(len(shift))
        shift = shift - self._in_intercept
        sizes = np.append(np.maximum(overview.high - centre, centre - overview.low), levels + 1) @ abs(linear) + abs(
            shift
        )
        sizes[sizes == 0] = 1.0
        self.scale = np.append(model.intercept_scaling or 1.0, sizes)
        # (design columns, scaled coefficients)
        top, stack = np.append(1.0, shift / sizes), sparse.block_array if linear is matrix else np.block
        self._map = stack([[top[None, :1], top[None, 1:]], [np.zeros((matrix.shape[0], 1)), linear * (1 / sizes)]])

    def to_design(self, scaled: np.ndarray) -> np.ndarray:
        """Scaled coefficients, along the last axis, as those of the design."""
        return (scaled.reshape(-1, len(self.scale)) @ self._map.T).reshape(*scaled.shape[:-1], -1)

    def from_design(self, derivatives: np.ndarray) -> np.ndarray:
        """Derivatives with respect to the design's coefficients, along the last axis, as those for the scaled ones."""
        flat = derivatives.reshape(-1, derivatives.shape[-1]) @ self._map
        return flat.reshape(*derivatives.shape[:-1], len(self.scale))

    def unscaled(self, scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features' own coefficients, along the last axis, and the intercepts."""
        coef = scaled[..., 1:] / self.scale[1:]
        return coef, scaled[..., 0] - coef @ self._in_intercept


@dataclass
class FoldProblems:
    """Some candidates' objectives on one fold, which differ in their penalties and in the features that they see."""

    model: GlmModel
    loss: FoldLoss
    coordinates: Coordinates
    penalties: np.ndarray  # (candidates, 2): l1 and l2, as in `GlmProblem`
    kept: np.ndarray | None  # (candidates, features)
    patience: int  # as in `NewtonFit`

    @property
    def null(self) -> np.ndarray:
        """The fit that uses no feature, if its intercept is free: (outputs, 1 + features)."""
        null = np.zeros((len(self.loss.distribution.null_scores), len(self.coordinates.scale)))
        null[:, 0] = self.loss.distribution.null_scores * bool(self.model.intercept_scaling)
        return null

    def solve(self, rows: GlmRows, is_sample: bool) -> np.ndarray:
        """The `FoldDescent.solutions` from rows in memory. Those of a sample are rough, and serve as starts."""
        if is_sample and not len(rows.rows):
            return np.full((len(self.penalties), *self.null.shape), np.nan)
        tol, weight = (_ON_A_SAMPLE, rows.weight) if is_sample else (_IN_MEMORY, None)
        descent = FoldDescent(self, len(rows.rows), tol=tol, sample_weight=weight)
        with np.errstate(all="ignore"):  # a trial that overflows is rejected by its gradient
            while (query := descent.query()) is not None:
                rows.add_sums([query], [sums := query.zeros()])
                descent.advance(*sums)
        return descent.solutions()


class FoldDescent:
    """The fits of `FoldProblems` in progress. While there is a `query`, give its sums over the rows to `advance`.

    ``starts`` are solutions on a sample. To fit a sample, give its total ``sample_weight``.
    """

    def __init__(
        self,
        problems: FoldProblems,
        rows: int,
        starts: np.ndarray | None = None,
        tol: float = _BY_PASSES,
        sample_weight: float | None = None,
    ) -> None:
        self.problems, self.passes, self._has_starts = problems, 0, starts is not None
        model, loss, scale = problems.model, problems.loss, problems.coordinates.scale
        self._null, count = problems.null, len(problems.penalties)
        self._weight, self._tol = sample_weight or loss.weight, tol
        l1, l2 = (problems.penalties / (loss.weight if model.power is None else 1.0)).T[:, :, None]
        with np.errstate(all="ignore"):
            l1, l2 = l1 / scale, l2 / scale**2
        if sample_weight is not None:  # a few rows' worth of ridge, since a sample may well separate a rare level
            l2[:, 1:] += 2 * loss.distribution.null_curvature / rows
        free = np.ones((count, len(scale)), dtype=bool)
        free[:, 0], free[:, 1:] = model.intercept_scaling > 0, True if problems.kept is None else problems.kept
        outputs, radius = len(self._null), _RADIUS * (rows * self._null.size**2 > _CHEAP_HESSIAN)
        starts = (
            np.tile(self._null, (count, 1, 1)) if starts is None else np.where(np.isnan(starts), self._null, starts)
        )
        vectors = starts.reshape(count, -1), *(np.tile(own, outputs) for own in (l1, l2, free))
        patience = problems.patience if radius else 0
        self._fits = [
            NewtonFit(*own, outputs=outputs, radius=radius, patience=patience) for own in zip(*vectors, strict=True)
        ]
        self._running: list[NewtonFit] = []
        self._anchors: dict[int, int] = {}

    @property
    def progress(self) -> tuple[object, ...]:
        """What tells the latest query from any other of the same fits, without its rounding errors."""
        return self.problems.loss.fold, self.passes, [fit.running for fit in self._fits], self._anchors

    def query(self) -> Query | None:
        """What the next pass must compute; None once every fit has ended."""
        self._running = [fit for fit in self._fits if fit.running]
        if not self._running or self.passes == MOST_PASSES:
            return None
        self._anchors = choose_anchors(self._running)
        trials = np.array([fit.trial for fit in self._running]).reshape(-1, *self._null.shape)
        anchors = np.array(sorted(set(self._anchors.values())), dtype=np.int64)
        return Query(self.problems.loss, self.problems.coordinates.to_design(trials), anchors)

    def advance(self, gradients: np.ndarray, grams: np.ndarray) -> None:
        """Take a step with each running fit. Only the lower triangles of ``grams`` are read."""
        from_design, distribution = self.problems.coordinates.from_design, self.problems.loss.distribution
        gradients = from_design(gradients).reshape(len(gradients), -1) / self._weight
        if len(grams):
            grams = np.where(np.tri(grams.shape[-1], dtype=bool), grams, grams.mT)
        hessians = {
            at: (self._running[at].trial, distribution.hessian(from_design(from_design(own).mT)) / self._weight)
            for at, own in zip(sorted(set(self._anchors.values())), grams, strict=True)
        }
        for at, (fit, gradient) in enumerate(zip(self._running, gradients, strict=True)):
            # A row far outside the sample can make a start worse than none.
            if self._has_starts and not self.passes and not np.abs(gradient).max() < 4 * distribution.null_curvature:
                fit.trial = self._null.ravel()
            else:
                anchor = hessians[self._anchors[at]] if at in self._anchors else None
                fit.advance(gradient, anchor, self._tol, distribution.longest_step)
        self.passes += 1

    def solutions(self) -> np.ndarray:
        """The scaled coefficients, (candidates, outputs, 1 + features); NaN for a fit that did not converge."""
        solutions = np.array([fit.trial for fit in self._fits]).reshape(-1, *self._null.shape)
        if self.problems.model.intercept_scaling == FREE:  # fits that use no feature must tie exactly
            solutions[~solutions[:, :, 1:].any(axis=(1, 2))] = self._null
        solutions[[not fit.converged for fit in self._fits]] = np.nan
        return solutions
