"""The arrays that the kernels of the approximation work on. The notation is that of docs/method.md."""

from typing import NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import BLOCK, Floats, Integers, Matrix, Vector
from posterity_engine.compiled.intrinsics import invoke
from posterity_engine.compiled.kernel import helper
from posterity_engine.families.callbacks import Likelihood
from posterity_engine.linalg.dense import add_weighted_gram, dot
from posterity_engine.linalg.rows import add_block_gradient
from posterity_engine.model.model import Model


class Problem(NamedTuple):
    """η = offset + design' x, with prior_root * x - prior_target standard normal. Row i counts weight[i] times."""

    design: Matrix  # (coefficients, rows)
    offset: Vector
    y: Vector
    extra: Vector
    weight: Vector
    prior_root: Vector
    prior_target: Vector
    likelihood: Likelihood
    stop: Integers


class Gaussian(NamedTuple):
    """q(x): the prior times one site exp(shift η - precision η² / 2) for each copy of each row."""

    mean: Vector
    root: Matrix  # lower triangular; root' root is the covariance
    shift: Vector
    precision: Vector
    third: Vector  # the third cumulant of each row's tilted distribution, over its variance cubed


class Expansion(NamedTuple):
    """The gradient and minus the Hessian (its lower triangle) of a log density in x."""

    gradient: Vector
    hessian: Matrix


def pose(model: Model) -> Problem:
    rows, basis, response = model.rows, model.basis, model.response
    design, offset = np.empty((len(basis.prior_root), rows.count)), np.empty(rows.count)

    def fill(piece: slice) -> None:
        design[:, piece], offset[piece] = basis.project(rows, piece)

    list(model.control.map(fill, rows.pieces(), rows.count * rows.width**2))
    return Problem(
        design,
        offset,
        response.y,
        response.extra,
        response.weight,
        basis.prior_root,
        basis.prior_target,
        model.family.likelihood(model.link),
        model.control.stop_flag,
    )


@helper
def expand_prior(problem: Problem, x: Floats, out: Expansion) -> float:
    """Starts `out` as the prior's expansion at x, and returns the prior's exponent there."""
    exponent = 0.0
    out.hessian[:] = 0.0
    for j in range(len(x)):
        root = problem.prior_root[j]
        distance = root * x[j] - problem.prior_target[j]
        exponent -= 0.5 * distance * distance
        out.gradient[j] = -root * distance
        out.hessian[j, j] = root * root
    return exponent


@helper
def add_sites(
    problem: Problem,
    start: int,
    eta: Floats,
    slope: Floats,
    precision: Floats,
    q: Gaussian,
    scratch: Floats,
    out: Expansion,
) -> None:
    """Makes these a block's sites, given by their slopes at `eta`, and adds them to `out`. Overwrites its inputs."""
    stop = start + len(eta)
    weight, site_shift, site_precision = problem.weight[start:stop], q.shift[start:stop], q.precision[start:stop]
    for i in range(len(eta)):
        site_shift[i] = slope[i] + precision[i] * eta[i]
        site_precision[i] = precision[i]
        slope[i] *= weight[i]
        precision[i] *= weight[i]
    add_block_gradient(problem.design, start, slope, out.gradient)
    add_weighted_gram(problem.design[:, start:stop], precision, scratch[:, : len(eta)], out.hessian)


@helper
def total_log_constant(problem: Problem, parameters: Floats) -> float:
    total, values = 0.0, np.empty(BLOCK)
    for start in range(0, len(problem.y), BLOCK):
        weight = problem.weight[start : start + BLOCK]
        y, extra = problem.y[start:], problem.extra[start:]
        invoke(problem.likelihood.log_constant, (len(weight), y, extra, parameters, values))
        total += dot(weight, values)
    return total
