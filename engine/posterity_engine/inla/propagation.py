"""Parallel expectation propagation (Minka 2001; Cseke and Heskes 2011), started from Laplace's approximation."""

import math

import numpy as np

from posterity_engine.compiled.arrays import BLOCK, Floats
from posterity_engine.compiled.kernel import helper
from posterity_engine.inla.problem import Expansion, Gaussian, Problem, add_sites, expand_prior
from posterity_engine.inla.tilted import LOG_MASS, MEAN, THIRD, VARIANCE, tilt, tilted_workspace
from posterity_engine.linalg.dense import dot, invert_cholesky, log_diagonal, solve
from posterity_engine.linalg.rows import block_predictor, block_variance

# Converged once an undamped sweep would move the mean by less than this many sds, and each sd by this share.
_TOLERANCE = 4e-3
_SWEEPS = 60

DIVERGED, STILL_MOVING, CONVERGED = range(3)


@helper
def propagate(problem: Problem, parameters: Floats, damping: float, q: Gaussian, at: Expansion) -> tuple[float, int]:
    """Sweeps until q's marginals have the tilted moments. Returns log p(y) less its constants, and how it ended."""
    size = len(q.mean)
    step, previous_root = np.empty(size), np.empty(size)
    smallest_change, stalled, evidence = math.inf, 0, -math.inf
    for _ in range(_SWEEPS):
        if problem.stop[0]:
            return evidence, DIVERGED
        evidence = _sweep(problem, parameters, damping, q, at) + log_diagonal(q.root)
        for j in range(size):
            previous_root[j] = q.root[j, j]
        if not invert_cholesky(at.hessian, q.root):
            return evidence, DIVERGED
        change = math.sqrt(solve(q.root, at.gradient, step))
        for j in range(size):
            q.mean[j] += step[j]
            change = max(change, abs(q.root[j, j] / previous_root[j] - 1.0))
        stalled = 0 if change < smallest_change else stalled + 1
        if not math.isfinite(evidence + change) or stalled * damping > 2.0:
            return evidence, DIVERGED
        if change < _TOLERANCE * damping:
            return evidence, CONVERGED
        smallest_change = min(smallest_change, change)
    return evidence, STILL_MOVING


@helper
def _sweep(problem: Problem, parameters: Floats, damping: float, q: Gaussian, out: Expansion) -> float:
    """Updates every site from the same q, and leaves in `out` the expansion at q.mean of the next q."""
    total = expand_prior(problem, q.mean, out)
    work, scratch, tilted = np.empty((4, BLOCK)), np.empty((len(q.mean), BLOCK)), tilted_workspace()
    for start in range(0, len(problem.y), BLOCK):
        weight = problem.weight[start : start + BLOCK]
        count, y, extra = len(weight), problem.y[start:], problem.extra[start:]
        mean, sd, slope, precision = work[0, :count], work[1, :count], work[2, :count], work[3, :count]
        site_shift, site_precision, third = q.shift[start:], q.precision[start:], q.third[start:]
        block_predictor(problem.design, problem.offset, start, q.mean, mean)
        block_variance(problem.design, start, q.root, scratch, sd)
        for i in range(count):
            sd[i] = math.sqrt(sd[i])
            precision[i] = site_precision[i]
            slope[i] = site_shift[i] - precision[i] * mean[i]
        tilt(problem.likelihood, parameters, y, extra, mean, sd, slope, precision, False, tilted)
        total += dot(weight, tilted[LOG_MASS])
        for i in range(count):
            inverse_sd = 1.0 / sd[i] if sd[i] > 1e-11 else 0.0  # a row that x does not move keeps its site
            slope[i] += damping * inverse_sd * tilted[MEAN, i] / tilted[VARIANCE, i]
            precision[i] += damping * inverse_sd * inverse_sd * (1.0 / tilted[VARIANCE, i] - 1.0)
            third[i] = tilted[THIRD, i] * inverse_sd * inverse_sd * inverse_sd
        add_sites(problem, start, mean, slope, precision, q, scratch, out)
    return total
