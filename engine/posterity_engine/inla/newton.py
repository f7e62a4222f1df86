"""The mode of the latent vector given the hyperparameters, by Newton's method with a line search."""

import math

import numpy as np

from posterity_engine.compiled.arrays import BLOCK, Floats
from posterity_engine.compiled.intrinsics import invoke
from posterity_engine.compiled.kernel import allocating
from posterity_engine.inla.problem import Expansion, Gaussian, Problem, add_sites, expand_prior, newton_step
from posterity_engine.linalg.dense import dot
from posterity_engine.linalg.rows import block_predictor
from posterity_engine.linalg.sparse import Factor

_MOST_PASSES = 400
# Gains this small are lost in the rounding of the log density, and Newton's step needs no checking there.
_TRUSTED_GAIN = 1e-4


@allocating
def expand(problem: Problem, parameters: Floats, q: Gaussian, out: Expansion) -> float:
    """log p(latent, y) at q.mean, less its constants. Its expansion goes to `out`, and each row's to q's sites."""
    total = expand_prior(problem, parameters, q.mean, out)
    work, scratch = np.empty((4, BLOCK)), np.empty((len(problem.design), BLOCK))
    for start in range(0, len(problem.y), BLOCK):
        weight = problem.weight[start : start + BLOCK]
        count, y, extra = len(weight), problem.y[start:], problem.extra[start:]
        eta, slope, curvature = work[3, :count], work[1, :count], work[2, :count]
        block_predictor(problem.design, problem.effects, problem.offset, start, q.mean, eta)
        invoke(problem.likelihood.derivatives, (count, y, extra, eta, parameters, work))
        total += dot(weight, work[0])
        add_sites(problem, start, eta, slope, curvature, q, scratch, out)
    return total


@allocating
def find_mode(
    problem: Problem, parameters: Floats, tolerance: float, q: Gaussian, at: Expansion, factor: Factor
) -> tuple[float, float]:
    """Moves q.mean to the mode and makes `q` Laplace's approximation. Returns `expand` and `newton_step` there.

    It has converged when the Hessian is positive definite and the Newton decrement, the squared distance to the
    mode in posterior sds, is below `tolerance`. If not, the second value is NaN.
    """
    x, step = q.mean, np.zeros(len(q.mean))
    best, decrement = -math.inf, math.inf
    for _ in range(_MOST_PASSES):
        if problem.stop[0]:
            break
        value = expand(problem, parameters, q, at)
        if not (math.isfinite(value) and (value > best or decrement < _TRUSTED_GAIN)):
            if best == -math.inf:
                break
            decrement /= 2
            for j in range(len(x)):
                step[j] /= 2
                x[j] -= step[j]
            continue
        # Where the density is not concave, a ridge (Levenberg) keeps the step uphill.
        ridge, spread = 0.0, math.nan
        for _ in range(30):
            spread = newton_step(problem.field.structure, at, ridge, factor, q, step)
            if not math.isnan(spread):
                break
            ridge = 10.0 * ridge + 1e-300
            for j in range(len(at.hessian)):
                ridge = max(ridge, 1e-14 * abs(at.hessian[j, j]))
        previous, decrement = decrement, dot(at.gradient, step)
        if not math.isfinite(decrement + spread):
            break
        best = value
        for j in range(len(x)):
            x[j] += step[j]
        if decrement < tolerance or previous <= decrement < 1e-6:  # the second: as near as rounding allows
            return value + 0.5 * decrement, math.nan if ridge else spread
    return best, math.nan
