"""What the tilted distributions' third cumulants add to expectation propagation (Opper, Paquet and Winther 2013).

With t_i a row's third cumulant over its variance cubed, and C the covariance under q:

    single rows give any a'x the third cumulant   Σ_i t_i C(a, i)³
    pairs add to log p(y)                         Σ_{i≠j} t_i t_j C(i, j)³ / 12
    pairs add to the covariance of a'x and b'x    Σ_{i≠j} t_i t_j C(i, j)² C(a, i) C(b, j) / 2
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices, Stack, Vector, VectorIn
from posterity_engine.compiled.kernel import kernel
from posterity_engine.inla.conditional import Conditional, Point, stacked
from posterity_engine.inla.lattice import Lattice
from posterity_engine.inla.points import REFINED
from posterity_engine.inla.problem import Problem
from posterity_engine.inla.shared_skew import share_skew
from posterity_engine.linalg.dense import dot, multiply, multiply_lower
from posterity_engine.posterior.latent import Latent, project

# The sums run over every row while rows times kept rows stays below _EXACT_WORK. Past that, each kept row carries
# at most _GRAIN of skew, as far as _MOST_ROWS allows.
_EXACT_WORK, _GRAIN, _MOST_ROWS = 2**18, 0.01, 512
_EXACT_WORK_WITH_EFFECTS = 2**13  # there are many more points, and most of the skew is local
# The series means nothing past these, and the check then fails; the limits only keep the numbers finite.
_WIDENING_RANGE, _MOST_LOG_EVIDENCE = (-0.3, 0.55), 0.5
_UNSEEN_WIDENING = 1e-4
_PAIR_BLOCK = 32


@dataclass(frozen=True)
class Corrected:
    lattice: Lattice
    latent: Latent  # at every point of the lattice
    plain_root: Floats | None  # the roots that go with the sites, where they differ from the latent's
    widening: Floats  # at each point, the largest relative change of any variance
    missed_skew: float
    spent: float  # the work that its points took

    @property
    def unrefined_weight(self) -> float:
        return float(self.lattice.weight @ (stacked(self.lattice.points, "status") != REFINED))


def correct(conditional: Conditional, lattice: Lattice) -> Corrected:
    problem, layout = conditional.problem, conditional.layout
    count, size = len(lattice.points), len(problem.design)
    normal = (stacked(lattice.points, name) for name in Latent._fields[1:-2])
    latent = Latent._make([lattice.weight, *normal, np.zeros((count, size, 0)), np.zeros((count, 0))])
    if problem.likelihood.is_normal:
        return Corrected(lattice, latent, None, np.zeros(count), 0.0, conditional.spent)
    heaviest, root = lattice.central, latent.root
    shared_gains, missed = np.zeros(count), 0.0
    if not layout.is_local:
        q = lattice.points[heaviest].q
        latent, shared_gains, missed = share_skew(problem, layout.parts(), latent, heaviest, q)
    rows, copies = _representative_rows(problem, latent.at(slice(heaviest, heaviest + 1)), lattice.points[heaviest])
    # Given x, u follows it, which changes what a row says of x.
    effects = problem.effects.piece(rows)
    loadings = problem.design[:, rows] - np.einsum("ksrj,sr->kjr", latent.coupling[:, effects.place], effects.value)
    third = np.array([point.batch.third[point.place, rows] for point in lattice.points]) * copies
    latent = latent._replace(skew_rows=np.ascontiguousarray(loadings), third=third)
    log_evidence, whitened_change = _pair_terms(latent, 1 - 1 / problem.weight[rows])
    gains = (np.clip(log_evidence, -_MOST_LOG_EVIDENCE, _MOST_LOG_EVIDENCE) + shared_gains).tolist()
    points = [
        point._replace(log_likelihood=point.log_likelihood + gain, log_posterior=point.log_posterior + gain)
        for point, gain in zip(lattice.points, gains, strict=True)
    ]
    lattice = replace(lattice, points=points)
    latent = latent._replace(weight=lattice.weight)
    change, axes = np.linalg.eigh(whitened_change)
    widening = np.abs(change).max(axis=1)
    if widening.max() < _UNSEEN_WIDENING:
        return Corrected(lattice, latent, None, widening, missed, conditional.spent)
    # The change is taken from the precision, which sums its repeats as well (Dyson's equation).
    precision = axes * (1 - np.clip(change, *_WIDENING_RANGE))[:, None] @ axes.transpose(0, 2, 1)
    widened = np.tril(np.linalg.solve(np.linalg.cholesky(precision), root))
    return Corrected(lattice, latent._replace(root=widened), root, widening, missed, conditional.spent)


def _representative_rows(problem: Problem, normal: Latent, point: Point) -> tuple[Indices, Floats]:
    """Rows that stand for all in the sums, and how many each stands for.

    A systematic sample in proportion to each row's own skew, which keeps every row that has much.
    """
    size, count = problem.design.shape
    exact_work = _EXACT_WORK_WITH_EFFECTS if len(problem.effects.place) else _EXACT_WORK
    if count * count <= exact_work:
        return np.arange(count), problem.weight
    sd = np.sqrt(project(normal, problem.design, problem.effects, problem.offset).variance_from_x[0])
    own_skew = problem.weight * np.abs(point.q.third) * sd * sd * sd
    total = own_skew.sum()
    wanted = max(min(total / _GRAIN, max(_MOST_ROWS, 4 * size)), exact_work / count, size)
    chance = np.minimum(own_skew * (wanted / (total or math.inf)), 1.0)
    # Sorting by sd makes the rows of a rare level neighbours, so that each level gets its share of a coarse sample.
    order = np.argsort(sd.astype(np.float32), kind="stable") if total > 0.5 else np.arange(count)
    rows = order[np.flatnonzero(np.diff(np.floor(np.cumsum(chance[order]) + 0.5), prepend=0.0))]
    return rows, problem.weight[rows] / chance[rows]


@kernel
def _pair_terms(latent: Latent, own_share: VectorIn) -> tuple[Vector, Stack]:
    """For each point, the change in log p(y), and in the covariance of root⁻ᵀ x, which q makes the identity.

    `own_share` is the share of a weighted row's pairs with itself that are pairs of different copies.
    """
    points, size, kept = latent.skew_rows.shape
    log_evidence, change = np.zeros(points), np.zeros((points, size, size))
    whitened, scaled = np.empty((size, kept)), np.empty((size, kept))
    squares, cubes, pulled = np.empty((_PAIR_BLOCK, kept)), np.empty(kept), np.empty((_PAIR_BLOCK, size))
    for k in range(points if kept else 0):
        third = latent.third[k]
        multiply_lower(latent.root[k], latent.skew_rows[k], whitened)
        for j in range(size):
            for i in range(kept):
                scaled[j, i] = whitened[j, i] * third[i] * math.sqrt(0.5)
        for first in range(0, kept, _PAIR_BLOCK):
            count = min(_PAIR_BLOCK, kept - first)
            multiply(whitened[:, first : first + count], True, whitened, False, 0.0, squares[:count])
            for row in range(count):
                for i in range(kept):
                    covariance = squares[row, i]
                    squares[row, i], cubes[i] = covariance * covariance, covariance * covariance * covariance
                squares[row, first + row] *= own_share[first + row]
                cubes[first + row] *= own_share[first + row]
                log_evidence[k] += third[first + row] * dot(cubes, third) / 12.0
            multiply(squares[:count], False, scaled, True, 0.0, pulled[:count])
            multiply(scaled[:, first : first + count], False, pulled[:count], False, 1.0, change[k])
    return log_evidence, change
