"""A proximal quasi-Newton method for one penalised fit, which is handed its gradients and Hessians.

Hessians cost far more than gradients, so a fit borrows that of a nearby fit, its *anchor*, and corrects it with BFGS
updates. Coefficients are scaled so that a change of 1 moves no row's linear predictor by more than 1, and distances
are the largest change of any one.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import blas, lapack

from daskconform.errors import FitError
from daskconform.stats.lasso import elastic_net

_SLOW = 0.25  # a step longer than this share of the last shows that the Hessian is too far off
_LEAST_PIVOT = 1e-12  # a column with less of its curvature outside the span of the others lies in it
_DAMPING = 1e-9  # makes an L1 step unique among collinear columns, and leaves the optimum where it is


class NewtonFit:
    """Minimises ``loss(b) + l1 @ |b| + l2 @ b² / 2`` over the coefficients that ``free`` marks; the others stay 0.

    While it is ``running``, give `advance` the loss's gradient at ``trial``. It ends ``converged``, with the answer
    in ``trial``, or not. All vectors are (outputs * width,). It wants an anchor within ``radius``, but keeps
    its first one, however far, until ``patience`` of its steps have been slow.
    """

    def __init__(
        self,
        start: np.ndarray,
        l1: np.ndarray,
        l2: np.ndarray,
        free: np.ndarray,
        *,
        outputs: int,
        radius: float,
        patience: int,
    ) -> None:
        self.trial, self.l1, self.l2, self.free, self.outputs, self.radius = start, l1, l2, free, outputs, radius
        self.running, self.converged, self.patience = True, False, patience
        self._least_shrinkage = 0.5 if patience else 0.01  # steps with a far anchor shrink unevenly
        self._is_rescaled = False  # whether its Hessian no longer is the anchor's, with corrections
        self.anchor: np.ndarray | None = None  # the coefficients at which its Hessian was taken
        self.step_size = 0.0
        self._hessian = np.empty((0, 0))
        self._point = self._gradient = self._step = start  # the last accepted trial, and what was found there
        self._slope = self._l1_change = 0.0  # of the objective along the step, and the L1 penalty's part of that

    @property
    def needs_hessian(self) -> bool:
        if self.anchor is None or self.patience > 0:
            return self.anchor is None
        return self._is_rescaled or bool(distance(self.trial, self.anchor) > self.radius)

    @property
    def anchor_radius(self) -> float:
        """How far off a new anchor may be. While its steps are long, it has no use for one very near."""
        return self.radius and max(self.radius, min(self.step_size, 2)) / 2

    def advance(
        self, gradient: np.ndarray, anchor: tuple[np.ndarray, np.ndarray] | None, tol: float, longest_step: float
    ) -> None:
        """Choose the next trial. ``anchor`` is some coefficients and the Hessian there, if it `needs_hessian`."""
        if self.anchor is not None and self._overshot(gradient):
            return
        if anchor is None:
            self._update_hessian(self.trial - self._point, gradient - self._gradient)
        else:
            self.anchor, self._hessian, self._is_rescaled = anchor[0], self._identified(anchor[1]), False
        self._point, self._gradient = self.trial, gradient
        penalised = gradient + self.l2 * self._point
        if (step := self._newton_step(penalised)) is None:
            self.running = False
            return
        size, reach = float(np.abs(step).max()), max(float(np.abs(self._point).max()), 1.0)
        shrinkage = size / self.step_size if self.step_size else 1.0
        if self.patience > 0:
            self.patience -= shrinkage > _SLOW
        elif shrinkage > _SLOW and 0 < self.step_size < self.radius / 2:
            self.radius /= 4
        self._step = step * min(1.0, (longest_step + reach) / size) if size else step
        self.trial, self.step_size = self._point + self._step, size
        self._l1_change = self.l1 @ (np.abs(self.trial) - np.abs(self._point))
        self._slope = penalised @ self._step + self._l1_change
        # The error that is left after this step is about the size of the next.
        self.converged = size * min(max(shrinkage, self._least_shrinkage), 1.0) <= tol * reach
        self.running = not self.converged

    def _overshot(self, gradient: np.ndarray) -> bool:
        """If the objective climbs steeply at the step's end, shorten the step. No loss need be computed for this."""
        slope = (gradient + self.l2 * self.trial) @ self._step + self._l1_change
        if slope <= abs(self._slope) / 2:
            return False
        share = min(max(self._slope / (self._slope - slope), 0.2), 0.7) if math.isfinite(slope) else 0.1
        self._step, self._slope, self._l1_change = share * self._step, share * self._slope, share * self._l1_change
        self.trial, self.step_size = self._point + self._step, 0.0
        self.radius /= 1 if self.patience > 0 else 2
        self.patience -= 2
        return True

    def _identified(self, hessian: np.ndarray) -> np.ndarray:
        """A copy that keeps a column's coefficients summing to 0 over the classes, unless L1 decides their sum.

        The loss ignores that sum, and with an L2 penalty or none the answer has it 0.
        """
        hessian = hessian.copy()
        if self.outputs > 1:
            width = len(hessian) // self.outputs
            columns = np.flatnonzero(self.l1[:width] == 0)
            least = hessian.diagonal().reshape(-1, width).min(axis=0)[columns]
            hessian.reshape(self.outputs, width, self.outputs, width)[:, columns, :, columns] += least[:, None, None]
        return hessian

    def _update_hessian(self, step: np.ndarray, change: np.ndarray) -> None:
        """The BFGS update, unless the step lay where the loss is flat."""
        expected = self._hessian @ step
        if min(step @ change, step @ expected) > _DAMPING * (self._hessian.diagonal() @ step**2):
            if self.patience > 0:  # far from the anchor all curvatures have changed, by less than along the step
                scale = math.sqrt(min(max((step @ change) / (step @ expected), 0.25), 4.0))
                self._hessian *= scale
                expected *= scale
                self._is_rescaled = True
            for vector, sign in (change, 1), (expected, -1):
                blas.dger(sign / (step @ vector), vector, vector, a=self._hessian.T, overwrite_a=True)

    def _newton_step(self, gradient: np.ndarray) -> np.ndarray | None:
        """To the minimum of the quadratic model plus the L1 penalty. None where no unique one can be told."""
        curvature = self._hessian.diagonal() + self.l2
        # A column of zeros keeps its coefficient of 0. Any other has no curvature only where the fit has run away.
        used = np.flatnonzero(self.free & ((curvature != 0) | (self._point != 0) | (gradient != 0)))
        step, sparse = np.zeros(len(gradient)), self.l1.any()
        if not len(used):
            return step
        if sparse:
            used = used[np.argsort(self.l1[used] > 0, kind="stable")]
        as_it_is = len(used) == len(step) and not sparse
        matrix = self._hessian.copy() if as_it_is else self._hessian.take(used, axis=0).take(used, axis=1)
        matrix.flat[:: len(used) + 1] = curvature = curvature[used] * (1 + _DAMPING * sparse)
        root, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
        if failed or not (root.diagonal() ** 2 > _LEAST_PIVOT * curvature).all():
            return None
        if not sparse:
            step[used] = -lapack.dpotrs(root, gradient[used])[0]
        elif np.isfinite(gradient).all():
            try:
                step[used] = _lasso_step(root, gradient[used], self._point[used], self.l1[used])
            except FitError:
                return None
        return step if math.isfinite(step @ gradient) else None


def _lasso_step(root: np.ndarray, gradient: np.ndarray, point: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """The d that minimises ``gradient @ d + |root @ d|² / 2 + l1 @ |point + d|``. The zeros of ``l1`` come first."""
    first, step = np.count_nonzero(l1 == 0), np.zeros(len(point))
    target = -lapack.dtrtrs(root, gradient, trans=1)[0]
    if first < len(point):
        # The unpenalised coefficients can fit the first rows of the triangle whatever the others are.
        tail, weights, start = root[first:, first:], l1[first:], point[first:]
        scaled = elastic_net(tail / weights, target[first:] + tail @ start, 1.0, start=start * weights)
        step[first:] = scaled / weights - start
    if first:
        step[:first] = lapack.dtrtrs(root[:first, :first], target[:first] - root[:first] @ step)[0]
    return step


def distance(coefs: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.abs(coefs - other).max(axis=-1)


def choose_anchors(fits: Sequence[NewtonFit]) -> dict[int, int]:
    """For the position of each fit that needs a Hessian, that of the fit at whose trial it is to be taken."""
    needy = np.flatnonzero([fit.needs_hessian for fit in fits])
    trials = np.array([fits[at].trial for at in needy.tolist()])
    radii = np.array([fits[at].anchor_radius for at in needy.tolist()])
    anchors: dict[int, int] = {}
    while len(needy):
        centre = distance(trials, trials.mean(axis=0)).argmin()
        near = distance(trials, trials[centre]) <= radii
        anchors |= dict.fromkeys(needy[near].tolist(), int(needy[centre]))
        needy, radii, trials = needy[~near], radii[~near], trials[~near]
    return anchors
