"""The kernels that approximate p(x | θ, y) and p(y | θ) at a run of hyperparameter points."""

import math
from typing import NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import BLOCK, Floats, Integers, Matrix, MatrixIn, Stack, Vector, VectorIn
from posterity_engine.compiled.intrinsics import invoke
from posterity_engine.compiled.kernel import helper, kernel
from posterity_engine.inla.newton import expand, find_mode
from posterity_engine.inla.problem import Expansion, Gaussian, Problem, expand_prior, total_log_constant
from posterity_engine.inla.propagation import CONVERGED, DIVERGED, propagate
from posterity_engine.linalg.dense import dot, invert_cholesky, log_diagonal, solve
from posterity_engine.linalg.rows import block_predictor

# How far a point got.
FAILED, UNREFINED, REFINED = range(3)
_DAMPINGS = (1.0, 0.5, 0.2, 0.07)


class Points(NamedTuple):
    """A `Gaussian` for each point, stacked, with log p(y | θ) less the constant of x's prior."""

    mean: Matrix
    root: Stack
    shift: Matrix
    precision: Matrix
    third: Matrix
    log_evidence: Vector
    status: Integers

    @classmethod
    def empty(cls, points: int, size: int, rows: int) -> "Points":
        sites = (np.zeros((points, rows)) for _ in range(3))
        mean, root = np.zeros((points, size)), np.zeros((points, size, size))
        return cls._make([mean, root, *sites, np.zeros(points), np.zeros(points, np.int64)])


class Quadratic(NamedTuple):
    """A normal likelihood with sigma = 1, expanded at `origin`. It gives every other sigma with no pass over rows."""

    origin: Vector
    expansion: Expansion
    log_kernel: float
    log_constant: float
    rows: float


@kernel
def laplace_points(
    problem: Problem, parameters: MatrixIn, start: VectorIn, tolerance: float, refine: bool, out: Points, at: Expansion
) -> None:
    """Each point starts from the mode of the one before. `at` is left holding the last expansion."""
    mode = start.copy()
    for k in range(len(parameters)):
        q = Gaussian(out.mean[k], out.root[k], out.shift[k], out.precision[k], out.third[k])
        evidence, out.status[k] = -math.inf, FAILED
        # Each attempt at refining spoils Laplace's sites, so the next, and the last resort, find them again.
        for attempt in range(len(_DAMPINGS) + 1):
            _copy(mode, q.mean)
            q.third[:] = 0.0
            at_mode, found = find_mode(problem, parameters[k], tolerance, q, at)
            if not found:
                out.status[k] = FAILED
                break
            _copy(q.mean, mode)
            evidence, out.status[k] = at_mode + log_diagonal(q.root), UNREFINED
            if not refine or attempt == len(_DAMPINGS):
                break
            evidence, ending = propagate(problem, parameters[k], _DAMPINGS[attempt], q, at)
            if ending != DIVERGED:
                out.status[k] = REFINED if ending == CONVERGED else UNREFINED
                break
        out.log_evidence[k] = evidence + total_log_constant(problem, parameters[k])


@helper
def _copy(source: Floats, target: Floats) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@kernel
def normal_points(problem: Problem, parameters: MatrixIn, quadratic: Quadratic, out: Points) -> None:
    """Exact, since the log likelihood is the quadratic over sigma²."""
    size, unit = len(quadratic.origin), quadratic.expansion
    at = Expansion(np.empty(size), np.empty((size, size)))
    for k in range(len(parameters)):
        sigma, mean = parameters[k, 0], out.mean[k]
        precision = 1.0 / (sigma * sigma)
        expand_prior(problem, quadratic.origin, at)
        for j in range(size):
            at.gradient[j] += precision * unit.gradient[j]
            for m in range(j + 1):
                at.hessian[j, m] += precision * unit.hessian[j, m]
        out.status[k] = REFINED if invert_cholesky(at.hessian, out.root[k]) else FAILED
        solve(out.root[k], at.gradient, mean)
        log_kernel = quadratic.log_kernel
        for j in range(size):
            log_kernel += mean[j] * (
                unit.gradient[j] - dot(unit.hessian[j, :j], mean) - 0.5 * unit.hessian[j, j] * mean[j]
            )
        for j in range(size):
            mean[j] += quadratic.origin[j]
        log_likelihood = precision * log_kernel + quadratic.log_constant - quadratic.rows * math.log(sigma)
        out.log_evidence[k] = log_likelihood + expand_prior(problem, mean, at) + log_diagonal(out.root[k])


@kernel
def predictor(problem: Problem, x: VectorIn) -> Vector:
    eta = np.empty(len(problem.y))
    for start in range(0, len(eta), BLOCK):
        block_predictor(problem.design, problem.offset, start, x, eta[start : start + BLOCK])
    return eta


@kernel
def total_score(problem: Problem, eta: VectorIn, parameters: VectorIn, index: int) -> float:
    """The log likelihood's derivative in log(parameters[index])."""
    total, values = 0.0, np.empty(BLOCK)
    for start in range(0, len(eta), BLOCK):
        weight, y, extra = problem.weight[start : start + BLOCK], problem.y[start:], problem.extra[start:]
        invoke(problem.likelihood.score, (len(weight), y, extra, eta[start:], parameters, index, values))
        total += dot(weight, values)
    return total


@kernel
def expand_quadratic(problem: Problem, x: VectorIn, out: Expansion) -> tuple[float, float]:
    """The log kernel and log constant of a normal likelihood with sigma = 1, under the flat prior of `problem`."""
    unit, sites = np.ones(1), np.empty((2, len(problem.y)))
    q = Gaussian(x.copy(), out.hessian, sites[0], sites[1], sites[1])
    return expand(problem, unit, q.mean, q, out), total_log_constant(problem, unit)
