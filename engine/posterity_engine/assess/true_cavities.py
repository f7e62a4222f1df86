"""A row's cavity with its neighbours' true likelihoods put back (the factorised form of Cseke and Heskes 2011).

Leaving a row out moves its predictor, and so its neighbours', away from where their sites were fitted. Given the row's
standardised predictor z, each neighbour's true likelihood over its site has a mean under q. The true cavity is nearly
the normal one times the product of those means. Rows that hardly move give only their cubic term.
"""

import math
from typing import NamedTuple

import numpy as np

from posterity_engine.assess.cavities import average_cdf
from posterity_engine.compiled.arrays import BLOCK, Floats, IntegerMatrix, Integers, Matrix, MatrixIn, Vector, VectorIn
from posterity_engine.compiled.elementary import exp, log
from posterity_engine.compiled.intrinsics import invoke
from posterity_engine.compiled.kernel import helper, kernel
from posterity_engine.compiled.quadrature import NODES, WEIGHTS, probability_rule
from posterity_engine.families.callbacks import Likelihood, bend_at
from posterity_engine.linalg.dense import dot
from posterity_engine.linalg.rows import EffectRows

CORRECTION, PIT, ROUGHNESS = range(3)  # the rows of the result
# Gauss-Hermite nodes: first those for the cavity, then those for q.
_ON_CAVITY, _ON_Q = 8, 4
_SCORES, _MASSES = np.hstack([np.polynomial.hermite_e.hermegauss(count) for count in (_ON_CAVITY, _ON_Q)])
_MASSES /= math.sqrt(2 * math.pi)
_CUBIC_BENDS, _CUBIC_SHARE = 0.3, 1e-3
_Y, _EXTRA, _MEAN, _SD, _SLOPE, _PRECISION, _BASE, _ETA, _AT_NODE, _AT_MEAN, _SUM, _COPIES = range(12)


class Sites(NamedTuple):
    """Every row under q at one point. Rows of different components of u are independent given x."""

    y: Vector
    extra: Vector
    weight: Vector
    mean: Vector
    variance: Vector
    slope: Vector  # of the site, at the mean
    precision: Vector
    third: Vector
    on_x: Matrix  # (rows, size of x): the loadings on x, whitened
    effects: EffectRows
    component: Integers
    by_component: Integers  # the rows, sorted


@kernel
def true_cavities(
    likelihood: Likelihood, parameters: VectorIn, sites: Sites, pulls: MatrixIn, chosen: IntegerMatrix
) -> Matrix:
    """For each chosen row: what to add to its normal cavity's log CPO, its PIT, and how far the cavity was reshaped.

    A row of `chosen` is the data row; the row of `pulls` that holds, in its component, its covariance with u given x;
    and the range of `by_component` in which to look for neighbours.
    """
    out, work, scores = np.empty((3, len(chosen))), np.empty((_COPIES + 1, BLOCK)), np.empty(len(_SCORES))
    heights, place, value = np.empty(len(_SCORES)), sites.effects.place, sites.effects.value
    bend = bend_at(likelihood, parameters)
    for j in range(len(chosen)):
        i, pull = chosen[j, 0], pulls[chosen[j, 1]]
        sd, share = math.sqrt(sites.variance[i]), 1.0 - sites.precision[i] * sites.variance[i]
        moved, spread = -sites.slope[i] * sd / share, 1.0 / math.sqrt(share)
        for node in range(len(scores)):
            scores[node], heights[node] = moved + spread * _SCORES[node] if node < _ON_CAVITY else _SCORES[node], 0.0
        far, skew, cubic, filled = (abs(moved) + 2.0 * spread) * bend, 0.0, 0.0, 0
        for k in sites.by_component[chosen[j, 2] : chosen[j, 3]]:
            rate, copies = dot(sites.on_x[i], sites.on_x[k]), sites.weight[k] - (k == i)
            for slot in range(len(place) if sites.component[k] == sites.component[i] else 0):
                rate += value[slot, k] * pull[place[slot, k]]
            rate /= sd
            cumulant = copies * sites.third[k] * rate * rate * rate
            skew += cumulant
            if abs(rate) * far < _CUBIC_BENDS or copies * rate * rate * (abs(sites.precision[k]) + 0.01) < _CUBIC_SHARE:
                cubic += cumulant
                continue
            if filled + len(scores) > BLOCK:
                _add_neighbours(likelihood, parameters, work, filled, heights)
                filled = 0
            rest = math.sqrt(max(sites.variance[k] - rate * rate, 0.0))
            for z in scores:
                step, own = rate * z, work[:, filled]
                own[_Y], own[_EXTRA], own[_MEAN], own[_SD] = sites.y[k], sites.extra[k], sites.mean[k] + step, rest
                own[_SLOPE], own[_PRECISION] = sites.slope[k] - sites.precision[k] * step, sites.precision[k]
                own[_BASE], own[_COPIES] = step * (sites.slope[k] - 0.5 * sites.precision[k] * step), copies
                filled += 1
        _add_neighbours(likelihood, parameters, work, filled, heights)
        for node in range(len(scores)):
            heights[node] += cubic / 6.0 * scores[node] * (scores[node] ** 2 - 3.0)
        log_mass, centre, width, lean = _moments(heights, 0, _ON_CAVITY)
        own_skew = sites.third[i] * sd * sd * sd
        out[CORRECTION, j] = _moments(heights, _ON_CAVITY, len(scores))[0] - log_mass + own_skew * skew / 6.0
        mean, sd = sites.mean[i] + sd * (moved + spread * centre), sd * spread * width
        sharpness = sd * max(bend, math.sqrt(abs(sites.precision[i])))
        out[PIT, j] = average_cdf(likelihood.cdf, parameters, sites.y[i], sites.extra[i], mean, sd, lean, sharpness)
        out[ROUGHNESS, j] = math.hypot(centre, 2.0 * math.log(width))
    return out


@helper
def _add_neighbours(likelihood: Likelihood, parameters: Floats, work: Floats, count: int, heights: Floats) -> None:
    """`work` has a column for each neighbour at each node. Adds the log of its mean to that node's height."""
    widest, eta, at_node, at_mean, total = 0.0, work[_ETA], work[_AT_NODE], work[_AT_MEAN], work[_SUM]
    for m in range(count):
        widest, total[m] = max(widest, work[_SD, m]), 0.0
    invoke(likelihood.log_kernel, (count, work[_Y], work[_EXTRA], work[_MEAN], parameters, at_mean))
    first, last = probability_rule(widest * bend_at(likelihood, parameters))
    for node in range(first, last):
        z, mass = NODES[node], WEIGHTS[node]
        for m in range(count):
            eta[m] = work[_MEAN, m] + z * work[_SD, m]
        invoke(likelihood.log_kernel, (count, work[_Y], work[_EXTRA], eta, parameters, at_node))
        for m in range(count):
            step = z * work[_SD, m]
            rise = at_node[m] - at_mean[m] - step * (work[_SLOPE, m] - 0.5 * work[_PRECISION, m] * step)
            total[m] += mass * exp(rise if rise < 600.0 else 600.0)
    for m in range(count):
        total[m] = work[_COPIES, m] * (log(total[m]) + at_mean[m] - work[_BASE, m])
    for first in range(0, count, len(heights)):
        for node in range(len(heights)):
            heights[node] += total[first + node]


@helper
def _moments(heights: Floats, first: int, last: int) -> tuple[float, float, float, float]:
    """The log mass, mean, sd and skewness of a standard normal times exp(heights)."""
    top, mass, mean, second, third = -math.inf, 0.0, 0.0, 0.0, 0.0
    for node in range(first, last):
        top = max(top, heights[node])
    for node in range(first, last):
        own, z = _MASSES[node] * math.exp(heights[node] - top), _SCORES[node]
        mass, mean, second, third = mass + own, mean + own * z, second + own * z * z, third + own * z * z * z
    mean, second, third = mean / mass, second / mass, third / mass
    sd = math.sqrt(second - mean * mean)
    return top + math.log(mass), mean, sd, (third - mean * (3.0 * second - 2.0 * mean * mean)) / sd**3
