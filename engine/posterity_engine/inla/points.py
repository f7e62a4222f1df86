"""The kernels that approximate p(latent | θ, y) and p(y | θ) at a run of hyperparameter points."""

import math
from typing import NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import BLOCK, Floats, Integers, Matrix, MatrixIn, Stack, Vector, VectorIn
from posterity_engine.compiled.intrinsics import invoke
from posterity_engine.compiled.kernel import allocating, helper, kernel
from posterity_engine.inla.newton import expand, find_mode
from posterity_engine.inla.problem import (
    Expansion,
    Gaussian,
    Problem,
    empty_expansion,
    expand_prior,
    newton_step,
    total_log_constant,
)
from posterity_engine.inla.propagation import CONVERGED, DIVERGED, gather_local_skew, propagate
from posterity_engine.linalg.dense import dot
from posterity_engine.linalg.rows import block_predictor
from posterity_engine.linalg.sparse import empty_factor, select_inverse

# How far a point got.
FAILED, UNREFINED, REFINED = range(3)
_DAMPINGS = (1.0, 0.5, 0.2, 0.07)


class Points(NamedTuple):
    """For each point, log p(y | θ) less the constant of x's prior; and a `Gaussian`, stacked.

    With room for only one Gaussian, each point overwrites the last.
    """

    mean: Matrix
    root: Stack
    coupling: Stack
    entries: Matrix
    covariance: Matrix
    local_third: Matrix
    local_widening: Matrix
    shift: Matrix
    precision: Matrix
    third: Matrix
    log_evidence: Vector
    status: Integers

    @classmethod
    def empty(cls, problem: Problem, points: int, kept: int, rows: int) -> "Points":
        size, effects, entries = problem.sizes()
        shapes = [
            (size + effects,),
            (size, size),
            (effects, size),
            (entries,),
            (entries,),
            *[(effects,)] * 2,
            *[(rows,)] * 3,
        ]
        gaussians = (np.zeros((kept, *shape)) for shape in shapes)
        return cls._make([*gaussians, np.zeros(points), np.zeros(points, np.int64)])

    def gaussian(self, k: int) -> Gaussian:
        return _gaussian(self, k)


@allocating
def _gaussian(points: Points, k: int) -> Gaussian:
    k = min(k, len(points.mean) - 1)
    mean, root, coupling, entries, covariance, local_third, widening, shift, precision, third, _, _ = points
    return Gaussian(
        mean[k],
        root[k],
        coupling[k],
        entries[k],
        covariance[k],
        local_third[k],
        widening[k],
        shift[k],
        precision[k],
        third[k],
    )


class Start(NamedTuple):
    """A latent vector near the mode. With sites as well, refining starts from those and needs no Newton steps."""

    mean: Vector
    shift: Vector
    precision: Vector

    @classmethod
    def at(cls, mean: Floats) -> "Start":
        return cls(mean, np.zeros(0), np.zeros(0))


class Quadratic(NamedTuple):
    """A normal likelihood with sigma = 1, expanded at `origin`. It gives every other sigma with no pass over rows."""

    origin: Vector
    expansion: Expansion
    log_kernel: float
    log_constant: float
    rows: float


@kernel
def laplace_points(
    problem: Problem, parameters: MatrixIn, start: Start, tolerance: float, refine: bool, out: Points
) -> Matrix:
    """Each search for a mode starts from the last one found. Returns the last Hessian of x."""
    mode, factor = start.mean.copy(), empty_factor(problem.field.structure)
    at = empty_expansion(len(problem.design), len(problem.field.structure.order), len(problem.field.row))
    for k in range(len(parameters)):
        q, evidence = _gaussian(out, k), -math.inf
        # Each attempt at refining spoils Laplace's sites, so the next, and the last resort, find them again.
        for attempt in range(-1 if refine and len(start.shift) else 0, len(_DAMPINGS) + 1):
            _copy(mode, q.mean)
            q.third[:], spread = 0.0, math.nan
            if attempt < 0:
                _copy(start.shift, q.shift)
                _copy(start.precision, q.precision)
            else:
                at_mode, spread = find_mode(problem, parameters[k], tolerance, q, at, factor)
                evidence, out.status[k] = at_mode + spread, FAILED if math.isnan(spread) else UNREFINED
                if math.isnan(spread):
                    break
                _copy(q.mean, mode)
                if not refine:
                    break
                if attempt == len(_DAMPINGS):
                    select_inverse(problem.field.structure, factor, q.covariance)
                    break
            evidence, ending = propagate(problem, parameters[k], _DAMPINGS[max(attempt, 0)], spread, q, at, factor)
            if ending != DIVERGED:
                out.status[k] = REFINED if ending == CONVERGED else UNREFINED
                evidence += gather_local_skew(problem, q)
                break
        out.log_evidence[k] = evidence + total_log_constant(problem, parameters[k])
    return at.hessian


@helper
def _copy(source: Floats, target: Floats) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@kernel
def normal_points(
    problem: Problem, parameters: MatrixIn, quadratic: Quadratic, with_covariance: bool, out: Points
) -> None:
    """Exact, since the log likelihood is the quadratic over sigma²."""
    field, unit, origin = problem.field, quadratic.expansion, quadratic.origin
    at, factor = empty_expansion(len(unit.hessian), len(unit.cross), len(unit.entries)), empty_factor(field.structure)
    for k in range(len(parameters)):
        q, sigma = _gaussian(out, k), parameters[k, 0]
        precision = 1.0 / (sigma * sigma)
        expand_prior(problem, parameters[k], origin, at)
        _add(precision, unit.gradient, at.gradient)
        _add(precision, unit.hessian.reshape(-1), at.hessian.reshape(-1))
        _add(precision, unit.cross.reshape(-1), at.cross.reshape(-1))
        _add(precision, unit.entries, at.entries)
        spread = newton_step(field.structure, at, 0.0, factor, q, q.mean)
        if math.isnan(spread) or problem.stop[0]:
            continue
        if with_covariance:
            select_inverse(field.structure, factor, q.covariance)
        log_kernel = quadratic.log_kernel + _rise(problem, unit, q.mean)
        _add(1.0, origin, q.mean)
        log_likelihood = precision * log_kernel + quadratic.log_constant - quadratic.rows * math.log(sigma)
        out.log_evidence[k] = log_likelihood + expand_prior(problem, parameters[k], q.mean, at) + spread
        out.status[k] = REFINED


@helper
def _add(factor: float, source: Floats, target: Floats) -> None:
    for j in range(len(source)):
        target[j] += factor * source[j]


@helper
def _rise(problem: Problem, at: Expansion, step: Floats) -> float:
    """How much the quadratic rises over this step."""
    size, total = len(at.hessian), dot(at.gradient, step)
    for j in range(size):
        total -= step[j] * (dot(at.hessian[j, :j], step) + 0.5 * at.hessian[j, j] * step[j])
    for a in range(len(at.cross)):
        for j in range(size):
            total -= step[size + a] * at.cross[a, j] * step[j]
    for entry in range(len(at.entries)):
        a, b = size + problem.field.row[entry], size + problem.field.column[entry]
        total -= at.entries[entry] * step[a] * step[b] * (0.5 if a == b else 1.0)
    return total


@kernel
def expand_quadratic(problem: Problem, scratch: Gaussian) -> Quadratic:
    """A normal likelihood at scratch.mean, for a `problem` with no prior."""
    unit = np.ones(1)
    at = empty_expansion(len(scratch.root), len(scratch.coupling), len(scratch.entries))
    log_kernel = expand(problem, unit, scratch, at)
    return Quadratic(scratch.mean, at, log_kernel, total_log_constant(problem, unit), problem.weight.sum())


@kernel
def predictor(problem: Problem, latent: VectorIn) -> Vector:
    eta = np.empty(len(problem.y))
    for start in range(0, len(eta), BLOCK):
        block_predictor(problem.design, problem.effects, problem.offset, start, latent, eta[start : start + BLOCK])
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
