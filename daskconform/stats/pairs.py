"""The pairwise statistics of cross-validation with confidence.

Each model's losses are held as a contrast: their difference from an anchor model's, centred within folds. For two
contrasts of one anchor the sum of squares of their difference is ``s_m + s_j - 2 c_mj``, and all pairs share one
set of bootstrap draws. A pair for which that subtraction cancels is *near*, and is left to a closer anchor.
"""

import math
from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from daskconform.stats.compiled import kernel

NEAR = 1e-8
_ROWS_AT_ONCE = 128


@dataclass
class Contrasts:
    """Only contrasts with the same anchor are compared."""

    models: np.ndarray
    anchors: np.ndarray
    noise: np.ndarray  # the size of the rounding error in a model's loss
    anchor_noise: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    def __len__(self) -> int:
        return len(self.models)

    def __getitem__(self, which: np.ndarray | slice) -> "Contrasts":
        return Contrasts(*(getattr(self, field.name)[which] for field in fields(self)))

    def against_anchor(self, rows: int, freedom: int) -> np.ndarray:
        """Each one's t statistic; 0 if it is tied with its anchor."""
        deviation, noise = np.sqrt(self.squares / freedom), np.maximum(self.noise, self.anchor_noise)
        flat = np.where(np.abs(self.mean) <= noise, 0.0, np.copysign(np.inf, self.mean))
        return np.divide(math.sqrt(rows) * self.mean, deviation, out=flat, where=deviation > noise)


def union_bound(statistic: np.ndarray, models: int) -> np.ndarray:
    """A bound on the p-value of a model with this statistic against one rival."""
    return (models - 1) * special.ndtr(-statistic)


@dataclass
class Maxima:
    """For some models, the largest statistic over the rivals seen so far, and the same for each draw."""

    statistic: np.ndarray
    draws: np.ndarray
    near: np.ndarray  # 2 x links: enough pairs of models to connect all that are near

    def __sizeof__(self) -> int:
        return self.draws.nbytes

    @staticmethod
    def merge(*parts: "Maxima") -> "Maxima":
        statistic, draws = (np.maximum.reduce([getattr(p, name) for p in parts]) for name in ("statistic", "draws"))
        return Maxima(statistic, draws, np.concatenate([part.near for part in parts], axis=1))

    def p_values(self) -> np.ndarray:
        return np.where(self.statistic == -np.inf, 1.0, (self.draws > self.statistic[:, None]).mean(axis=1))


def _compare(own: Contrasts, rivals: Contrasts, cross: np.ndarray, rows: int, freedom: int) -> tuple[np.ndarray, ...]:
    """Each model's largest statistic; for each pair 1/sqrt(sum of squares), or 0 if it is no rival; the near pairs."""
    both = own.squares[:, None] + rivals.squares
    squares = np.maximum(both - 2 * cross, 0)
    noise, mean = np.maximum(own.noise[:, None], rivals.noise), own.mean[:, None] - rivals.mean
    paired = (own.anchors[:, None] == rivals.anchors) & (own.models[:, None] != rivals.models)
    flat = squares + 1e-13 * both <= freedom * noise**2
    near = paired & ~flat & (squares < NEAR * both)
    inverse = np.divide(1, np.sqrt(squares), out=np.zeros_like(squares), where=paired & ~flat & ~near)
    statistic = math.sqrt(rows * freedom) * np.where(inverse > 0, mean * inverse, -np.inf).max(axis=1)
    statistic[(paired & flat & (mean > noise)).any(axis=1)] = np.inf
    return statistic, inverse, near


def _links(own: Contrasts, rivals: Contrasts, near: np.ndarray) -> np.ndarray:
    at, to = np.nonzero(near)
    models, ends = np.unique([own.models[at], rivals.models[to]], return_inverse=True)
    group = group_near(ends.reshape(2, -1), len(models))
    return np.stack([models, models[np.unique(group, return_index=True)[1]][group]])


def group_near(links: np.ndarray, models: int) -> np.ndarray:
    """A number for each model, the same for models that links connect."""
    graph = sparse.coo_array((np.ones(links.shape[1], dtype=bool), tuple(links)), shape=(models, models))
    return connected_components(graph, directed=False)[1]


def scan(
    own: Contrasts,
    rivals: Contrasts,
    cross: np.ndarray,
    draws: tuple[np.ndarray, np.ndarray] | None,
    rows: int,
    freedom: int,
) -> Maxima:
    """Compare models with rivals, given their cross-products. Without both sets of draws, only find near pairs."""
    sizes = np.sqrt(np.concatenate([own.squares, rivals.squares]))
    least, most = sizes[sizes > 0].min(initial=np.inf), sizes.max()
    unit = math.sqrt(least) * math.sqrt(most) if most > 0 else 1.0
    # Single precision is twice as fast, and ample for draws, unless the models' scales are too far apart for it.
    kind = np.float32 if most < 1e40 * least else np.float64
    own_draws, rival_draws = ((side / unit).astype(kind) for side in draws or (np.empty((0, 0)),) * 2)
    found = Maxima(np.empty(len(own)), np.full((len(own), own_draws.shape[1]), -np.inf, kind), np.empty((2, 0), int))
    for first in range(0, len(own), _ROWS_AT_ONCE):
        some = slice(first, first + _ROWS_AT_ONCE)
        found.statistic[some], inverse, near = _compare(own[some], rivals, cross[some], rows, freedom)
        if near.any():
            found.near = np.concatenate([found.near, _links(own[some], rivals, near)], axis=1)
        if draws is not None:
            _raise_maxima(found.draws[some], own_draws[some], rival_draws, (inverse * unit).astype(kind))
    return found


@kernel(fastmath={"nnan", "nsz", "reassoc"})
def _raise_maxima(maxima: np.ndarray, own: np.ndarray, rivals: np.ndarray, inverse: np.ndarray) -> None:
    chunk = 64  # rivals whose draws stay in cache while each model meets them
    listed = np.empty(chunk + 4, np.int64)
    for first in range(0, len(rivals), chunk):
        for m in range(len(own)):
            count = 0
            for j in range(first, min(first + chunk, len(rivals))):
                listed[count] = j
                count += inverse[m, j] > 0
            for spare in range(count, count + 3):
                listed[spare] = listed[0]
            best, z = maxima[m], own[m]
            for k in range(0, count, 4):
                z0, z1, z2, z3 = (
                    rivals[listed[k]],
                    rivals[listed[k + 1]],
                    rivals[listed[k + 2]],
                    rivals[listed[k + 3]],
                )
                w0, w1 = inverse[m, listed[k]], inverse[m, listed[k + 1]]
                w2, w3 = inverse[m, listed[k + 2]], inverse[m, listed[k + 3]]
                for b in range(len(z)):
                    first_two = max((z[b] - z0[b]) * w0, (z[b] - z1[b]) * w1)
                    best[b] = max(best[b], max(first_two, max((z[b] - z2[b]) * w2, (z[b] - z3[b]) * w3)))


def normal_draws(cross: np.ndarray, real: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Draws with covariance ``cross``, by the symmetric root, which moves little when the matrix does.

    Contrasts outside the mask ``real`` are rounding noise, and draw zero.
    """
    sizes = np.sqrt(np.diag(cross))
    inverse = np.divide(1, sizes, out=np.zeros_like(sizes), where=real)
    values, vectors = np.linalg.eigh(cross * inverse * inverse[:, None])
    rank = np.count_nonzero(values > 16 * np.finfo(float).eps * values[-1])
    values, vectors = values[len(values) - rank :], vectors[:, len(values) - rank :]
    return (vectors * np.sqrt(values) * (sizes * real)[:, None]) @ (vectors.T @ normals)


@kernel(fastmath={"reassoc", "contract"})
def contrast(
    losses: np.ndarray,
    models: np.ndarray,
    anchors: np.ndarray,
    edges: np.ndarray,
    centres: np.ndarray,
    units: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Contrasts x rows, with each one's sums of first and second powers, and of fourth powers in its unit.

    Rows ``edges[s]`` to ``edges[s + 1]`` are one fold's, and have the centre ``centres[s]``.
    """
    values, sums = np.empty((len(models), losses.shape[1])), np.zeros((3, len(models)))
    for c in range(len(models)):
        first = second = fourth = 0.0
        per_unit = 1 / units[c]
        for s in range(len(centres)):
            own, anchor = (losses[models[c], edges[s] : edges[s + 1]], losses[anchors[c], edges[s] : edges[s + 1]])
            out = values[c, edges[s] : edges[s + 1]]
            _subtract(own, anchor, centres[s, c], out)
            for i in range(len(out)):
                first += out[i]
                second += out[i] * out[i]
                fourth += (out[i] * per_unit) ** 4
        sums[0, c], sums[1, c], sums[2, c] = first, second, fourth
    return values, sums


@kernel(fastmath=False)
def _subtract(own: np.ndarray, anchor: np.ndarray, centre: float, out: np.ndarray) -> None:
    # Apart from the sums, whose licence to reorder would undo the point of subtracting the anchor first.
    for i in range(len(out)):
        out[i] = (own[i] - anchor[i]) - centre
