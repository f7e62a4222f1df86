"""From the marginal of a row's predictor to those of its fitted value and of a new observation."""

import math
from typing import NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import BLOCK, Floats, Matrix, MatrixIn, Stack, VectorIn
from posterity_engine.compiled.intrinsics import invoke
from posterity_engine.compiled.kernel import helper, kernel
from posterity_engine.compiled.quadrature import (
    MOST_NODES,
    NODES,
    RULE_COUNT,
    WEIGHTS,
    moment_level,
    nodes_of,
    probability_rule,
)
from posterity_engine.compiled.special import normal_cdf
from posterity_engine.families.callbacks import Likelihood, bend_at
from posterity_engine.posterior.mixture import Mixture, block_shapes, warp, warp_shape

# The rows of `response_moments`.
FITTED_MEAN, FITTED_SD, NEW_MEAN, NEW_SD, NOISE_VARIANCE = range(5)


class Support(NamedTuple):
    is_discrete: bool
    is_positive: bool


@kernel
def conditional_moments(likelihood: Likelihood, parameters: MatrixIn, extra: VectorIn, eta: MatrixIn) -> Stack:
    """The fitted value, and the mean and variance of Y. `parameters` has one row, or as many as `eta`."""
    out = np.empty((3, *eta.shape))
    for k in range(len(eta)):
        own = parameters[min(k, len(parameters) - 1)]
        invoke(likelihood.moments, (len(extra), extra, eta[k], own, out[0, k], out[1, k], out[2, k]))
    return out


def moments_at(likelihood: Likelihood, parameters: Floats, eta: Floats) -> Floats:
    """Those of one trial."""
    return conditional_moments(likelihood, parameters, np.ones(eta.shape[1]), eta)


@kernel
def response_moments(
    likelihood: Likelihood, parameters: MatrixIn, extra: VectorIn, predictor: Mixture, cap: VectorIn, shift: VectorIn
) -> Matrix:
    """Posterior moments by quadrature; NOISE_VARIANCE is the mean of var(Y | parameters).

    Each predictor is held below its `cap`, less its point's `shift`.
    """
    points, total = predictor.mean.shape
    out, shapes, work = np.zeros((5, total)), np.empty((2, points, BLOCK)), np.empty((11, BLOCK))
    eta, fitted, mean, variance, fitted_origin, new_origin, sums = (
        work[0],
        work[1],
        work[2],
        work[3],
        work[4],
        work[5],
        work[6:],
    )
    weight, levels, heaviest = np.empty(BLOCK), np.empty(BLOCK, np.int64), 0
    for k in range(points):
        heaviest = k if predictor.weight[k] > predictor.weight[heaviest] else heaviest
    for start in range(0, total, BLOCK):
        count, known = min(BLOCK, total - start), extra[start:]
        block_shapes(predictor, start, count, shapes)
        # Sums are taken about the value at the centre, so that a small sd survives beside a large mean.
        invoke(
            likelihood.moments,
            (count, known, predictor.mean[heaviest, start:], parameters[heaviest], fitted_origin, new_origin, variance),
        )
        sums[:] = 0.0
        for k in range(points):
            centre, sd, used = predictor.mean[k, start:], predictor.sd[k, start:], 0
            # Each row has the rule of its own width, so that its numbers do not depend on its neighbours.
            for i in range(count):
                levels[i] = moment_level(max(sd[i] * likelihood.fitted_bend, abs(shapes[0, k, i])))
                used |= 1 << levels[i]
            for level in range(RULE_COUNT):
                first, last = nodes_of(level)
                for node in range(first, last if used >> level & 1 else first):
                    for i in range(count):
                        weight[i] = predictor.weight[k] * WEIGHTS[node] if levels[i] == level else 0.0
                        z = NODES[node] if levels[i] == level else 0.0
                        eta[i] = min(
                            centre[i] + sd[i] * warp(z, shapes[0, k, i], shapes[1, k, i]), cap[start + i] - shift[k]
                        )
                    invoke(likelihood.moments, (count, known, eta, parameters[k], fitted, mean, variance))
                    _add_moments(fitted, fitted_origin, weight, count, sums[FITTED_MEAN], sums[FITTED_SD])
                    _add_moments(mean, new_origin, weight, count, sums[NEW_MEAN], sums[NEW_SD])
                    for i in range(count):
                        sums[NOISE_VARIANCE, i] += weight[i] * variance[i]
        for i in range(count):
            out[FITTED_MEAN, start + i] = fitted_origin[i] + sums[FITTED_MEAN, i]
            out[FITTED_SD, start + i] = math.sqrt(abs(sums[FITTED_SD, i] - sums[FITTED_MEAN, i] ** 2))
            out[NEW_MEAN, start + i] = new_origin[i] + sums[NEW_MEAN, i]
            out[NEW_SD, start + i] = math.sqrt(abs(sums[NEW_SD, i] - sums[NEW_MEAN, i] ** 2) + sums[NOISE_VARIANCE, i])
            out[NOISE_VARIANCE, start + i] = sums[NOISE_VARIANCE, i]
    return out


@helper
def _add_moments(values: Floats, origin: Floats, weight: Floats, count: int, first: Floats, second: Floats) -> None:
    for i in range(count):
        distance = values[i] - origin[i]
        first[i] += weight[i] * distance
        second[i] += weight[i] * distance * distance


class _Row(NamedTuple):
    """A new observation's distribution: the family's, averaged over these nodes."""

    cdf: int
    extra: float
    parameters: Floats
    point: np.ndarray
    eta: Floats
    weight: Floats
    support: Support


@kernel
def new_quantiles(
    likelihood: Likelihood,
    support: Support,
    parameters: MatrixIn,
    extra: VectorIn,
    predictor: Mixture,
    scores: VectorIn,
) -> Matrix:
    """Quantiles of new observations at the probabilities Φ(scores), by inverting the averaged CDF."""
    points, total = predictor.mean.shape
    out, at_centre = np.full((len(scores), total), math.nan), np.empty((4, 3))
    point, eta, weight = (
        np.empty(points * MOST_NODES, np.int64),
        np.empty(points * MOST_NODES),
        np.empty(points * MOST_NODES),
    )
    known, around = np.empty(3), at_centre[3]
    for i in range(total):
        if math.isnan(extra[i]):
            continue
        known[:], count, typical, typical_sd = extra[i], 0, 0.0, 0.0
        for k in range(points):
            centre, sd = predictor.mean[k, i], predictor.sd[k, i]
            around[0], around[1], around[2] = centre - sd, centre, centre + sd
            invoke(likelihood.moments, (3, known, around, parameters[k], at_centre[0], at_centre[1], at_centre[2]))
            uncertainty, noise = 0.5 * (at_centre[1, 2] - at_centre[1, 0]), math.sqrt(at_centre[2, 1])
            bend = bend_at(likelihood, parameters[k])
            noise = min(noise, 5.0 / bend) if not likelihood.fitted_bend else noise  # a heavy tail has no sd
            typical += predictor.weight[k] * at_centre[1, 1]
            typical_sd += predictor.weight[k] * math.hypot(uncertainty, noise)
            # The CDF steps from 1 to 0 over the distance in which the mean moves by the noise's sd.
            first, last = probability_rule(max(sd * bend, uncertainty / (noise + 1e-300)))
            a, t = warp_shape(predictor.skew[k, i])
            for node in range(first, last):
                point[count], weight[count] = k, predictor.weight[k] * WEIGHTS[node]
                eta[count] = centre + sd * warp(NODES[node], a, t)
                count += weight[count] > 1e-8
        row = _Row(likelihood.cdf, extra[i], parameters, point[:count], eta, weight, support)
        for level in range(len(scores)):
            out[level, i] = _invert(row, scores[level], typical, typical_sd)
    return out


@helper
def _miss(row: _Row, place: float, probability: float) -> float:
    """`place` is y, or log y for a positive continuous response."""
    if row.support.is_discrete and place < 0.0:
        return -probability
    y = math.exp(place) if row.support.is_positive and not row.support.is_discrete else place
    total = 0.0
    for node in range(len(row.point)):
        total += row.weight[node] * invoke(row.cdf, (y, row.extra, row.eta[node], row.parameters[row.point[node]]))
    return total - probability


@helper
def _invert(row: _Row, score: float, mean: float, sd: float) -> float:
    """Brackets the quantile from a guess, then closes in by false position (Illinois), on integers for a count."""
    probability, is_discrete = normal_cdf(score), row.support.is_discrete
    if not math.isfinite(mean + sd):
        return math.nan
    place, step = mean + score * sd, 0.2 * sd
    if row.support.is_positive and mean > 0.0:
        log_sd = math.sqrt(math.log1p((sd / mean) ** 2))
        place, step = math.log(mean) + log_sd * (score - 0.5 * log_sd), 0.2 * log_sd
        if is_discrete:
            place, step = math.exp(place), step * math.exp(place)
    if is_discrete:
        place, step = np.floor(place), np.ceil(step + 1e-9)
    low = high = place
    below = above = _miss(row, place, probability)
    for _ in range(200):
        if above < 0.0:
            low, below, high = high, above, high + step
            above = _miss(row, high, probability)
        elif below >= 0.0:
            high, above, low = low, below, max(low - step, -1.0) if is_discrete else low - step
            below = _miss(row, low, probability)
        else:
            break
        step *= 2.0
    moved = 0
    for _ in range(200):
        if is_discrete and high - low <= max(1.0, 1e-15 * high):
            break
        place = low - below * (high - low) / (above - below)
        place = min(max(np.ceil(place), low + 1.0), high - 1.0) if is_discrete else place
        miss = _miss(row, place, probability)
        if not is_discrete and not abs(miss) > 1e-5 * min(probability, 1.0 - probability):
            high = place
            break
        if miss < 0.0:
            low, below, above, moved = place, miss, above / 2.0 if moved < 0 else above, -1
        else:
            high, above, below, moved = place, miss, below / 2.0 if moved > 0 else below, 1
    return math.exp(high) if row.support.is_positive and not is_discrete else high
