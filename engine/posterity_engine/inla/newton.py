"""The mode of x given the hyperparameters, by Newton's method with a line search."""

import math

import numpy as np

from posterity_engine.compiled.arrays import BLOCK, Floats
from posterity_engine.compiled.intrinsics import invoke
from posterity_engine.compiled.kernel import helper
from posterity_engine.inla.problem import Expansion, Gaussian, Problem, add_sites, expand_prior
from posterity_engine.linalg.dense import dot, invert_cholesky, solve
from posterity_engine.linalg.rows import block_predictor

_MOST_PASSES = 400
# Gains this small are lost in the rounding of the log density, and Newton's step needs no checking there.
_TRUSTED_GAIN = 1e-4


@helper
def expand(problem: Problem, parameters: Floats, x: Floats, q: Gaussian, out: Expansion) -> float:
    """log p(x, y) less its constants. Its expansion at x goes to `out`, and each row's to the sites of `q`."""
    total = expand_prior(problem, x, out)
    work, scratch = np.empty((3, BLOCK)), np.empty((len(x), BLOCK))
    for start in range(0, len(problem.y), BLOCK):
        weight = problem.weight[start : start + BLOCK]
        count, y, extra = len(weight), problem.y[start:], problem.extra[start:]
        eta, slope, curvature = work[0, :count], work[1, :count], work[2, :count]
        block_predictor(problem.design, problem.offset, start, x, eta)
        invoke(problem.likelihood.log_kernel, (count, y, extra, eta, parameters, slope))
        total += dot(weight, slope)
        invoke(problem.likelihood.derivatives, (count, y, extra, eta, parameters, slope, curvature))
        add_sites(problem, start, eta, slope, curvature, q, scratch, out)
    return total


@helper
def find_mode(problem: Problem, parameters: Floats, tolerance: float, q: Gaussian, at: Expansion) -> tuple[float, bool]:
    """Moves q.mean to the mode and makes `q` Laplace's approximation. Returns `expand` there, and if it converged.

    It has converged when the Hessian is positive definite and the Newton decrement, the squared distance to the
    mode in posterior sds, is below `tolerance`.
    """
    x, size = q.mean, len(q.mean)
    step = np.zeros(size)
    best, decrement = -math.inf, math.inf
    for _ in range(_MOST_PASSES):
        if problem.stop[0]:
            break
        value = expand(problem, parameters, x, q, at)
        if not (math.isfinite(value) and (value > best or decrement < _TRUSTED_GAIN)):
            if best == -math.inf:
                break
            decrement /= 2
            for j in range(size):
                step[j] /= 2
                x[j] -= step[j]
            continue
        is_definite = _factor_with_ridge(at.hessian, q.root)
        previous, decrement = decrement, solve(q.root, at.gradient, step)
        if not math.isfinite(decrement):
            break
        best = value
        for j in range(size):
            x[j] += step[j]
        if decrement < tolerance or previous <= decrement < 1e-6:  # the second: as near as rounding allows
            return value + 0.5 * decrement, is_definite
    return best, False


@helper
def _factor_with_ridge(hessian: Floats, root: Floats) -> bool:
    """Where the density is not concave, a ridge (Levenberg) keeps the step uphill. Returns whether none was needed."""
    if invert_cholesky(hessian, root):
        return True
    ridged, ridge = hessian.copy(), 1e-300
    for j in range(len(hessian)):
        ridge = max(ridge, 1e-14 * abs(hessian[j, j]))
    for _ in range(30):
        for j in range(len(hessian)):
            ridged[j, j] = hessian[j, j] + ridge
        if invert_cholesky(ridged, root):
            return False
        ridge *= 10.0
    root[:] = math.nan
    return False
