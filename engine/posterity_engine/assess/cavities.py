"""Each row's likelihood under the posterior, and under the posterior without it, at each hyperparameter point.

Leaving a row out divides q by the row's site, which leaves the cavity: a normal density in the row's predictor.
"""

import math

import numpy as np

from posterity_engine.compiled.arrays import BLOCK, Floats, MatrixIn, Stack, StackIn, Vector, VectorIn
from posterity_engine.compiled.elementary import log, log1p
from posterity_engine.compiled.intrinsics import invoke
from posterity_engine.compiled.kernel import inlined, kernel
from posterity_engine.compiled.quadrature import NODES, WEIGHTS, probability_rule
from posterity_engine.compiled.special import normal_cdf
from posterity_engine.families.callbacks import Likelihood, bend_at
from posterity_engine.inla.tilted import LOG_MASS, LOG_MEAN_EXP_L, MEAN_L, VARIANCE_L, tilt, tilted_workspace
from posterity_engine.posterior.latent import Projection
from posterity_engine.posterior.mixture import Mixture, warp, warp_shape

# The first axis of the result, whose others are (points, rows). L is the row's log likelihood.
# CORRECTION is the part of LOG_CPO that the cavity's shape adds; a normal likelihood has none.
LOG_CPO, PIT, CPO_ERROR, MEAN_LOG, VARIANCE_LOG, LOG_MEAN, CORRECTION = range(7)
# Below this share of a predictor's precision from the other rows and the prior, the cavity is lost in rounding.
_LEAST_SHARE = 1e-7
_MOST_SHARE = 1.2
_SETTLED = 1e-4


@kernel
def normal_terms(likelihood: Likelihood, parameters: MatrixIn, y: VectorIn, se: VectorIn, predictor: Mixture) -> Stack:
    """In closed form."""
    points, count = predictor.mean.shape
    out, constants = np.empty((6, points, count)), np.empty(count)
    for k in range(points):
        mean, sd, sigma = predictor.mean[k], predictor.sd[k], parameters[k, 0]
        invoke(likelihood.log_constant, (count, y, se, parameters[k], constants))
        for i in range(count):
            z, leverage = (y[i] - mean[i]) / (sigma * se[i]), (sd[i] / (sigma * se[i])) ** 2
            share = 1.0 - leverage if leverage < 1.0 - _LEAST_SHARE else _LEAST_SHARE
            constant = constants[i]
            out[LOG_CPO, k, i] = constant + 0.5 * (log(share) - z * z / share)
            out[PIT, k, i] = normal_cdf(z / math.sqrt(share))
            out[CPO_ERROR, k, i] = 0.0 if share > _LEAST_SHARE else 1e6
        for i in range(count):
            z, leverage = (y[i] - mean[i]) / (sigma * se[i]), (sd[i] / (sigma * se[i])) ** 2
            constant = constants[i]
            out[MEAN_LOG, k, i] = constant - 0.5 * (z * z + leverage)
            out[VARIANCE_LOG, k, i] = leverage * (z * z + 0.5 * leverage)
            out[LOG_MEAN, k, i] = constant - 0.5 * (log1p(leverage) + z * z / (1.0 + leverage))
    return out


@kernel
def site_terms(
    likelihood: Likelihood,
    parameters: MatrixIn,
    y: VectorIn,
    extra: VectorIn,
    projection: Projection,
    sites: StackIn,
    plain_sd: MatrixIn,
) -> Stack:
    """By quadrature. `sites` is (points, 3, rows): shift, precision and third. `plain_sd` is under their q."""
    predictor, (points, total) = projection.marginals, plain_sd.shape
    out, work, tilted = np.empty((7, points, total)), np.empty((5, BLOCK)), tilted_workspace()
    slope, constant, cavity_mean, cavity_sd, cavity_skew = work[0], work[1], work[2], work[3], work[4]
    for start in range(0, total, BLOCK):
        stop, observed, known = min(start + BLOCK, total), y[start:], extra[start:]
        for k in range(points):
            mean, sd, skew = predictor.mean[k, start:stop], plain_sd[k, start:], predictor.skew[k, start:]
            shift, precision, third = sites[k, 0, start:], sites[k, 1, start:], sites[k, 2, start:]
            from_x, own_reach = projection.variance_from_x[k, start:], projection.own_reach[k, start:]
            terms, values, wider_sd = out[:, k, start:stop], parameters[k], predictor.sd[k, start:]
            bend = bend_at(likelihood, values)
            for i in range(len(mean)):
                slope[i] = shift[i] - precision[i] * mean[i]
            tilt(likelihood, values, observed, known, mean, sd, slope, precision, True, tilted)
            invoke(likelihood.log_constant, (len(mean), observed, known, values, constant))
            for i in range(len(mean)):
                variance = sd[i] * sd[i]
                share = max(1.0 - precision[i] * variance, _LEAST_SHARE)
                moved = -slope[i] * sd[i] / share
                own_skew = third[i] * variance * sd[i]
                widening = (wider_sd[i] * wider_sd[i] - variance) / (variance + 1e-300)
                others_skew = skew[i] - third[i] * own_reach[i] / (wider_sd[i] ** 3 + 1e-300)
                others_skew /= (1.0 + widening) * math.sqrt(1.0 + widening)
                others_widening = widening - own_skew * others_skew  # without the pairs that this row is in
                bent = from_x[i] * bend**2 * (from_x[i] / (wider_sd[i] * wider_sd[i] + 1e-300))
                correction, error = _cavity_shape(moved, share, others_widening, others_skew, bent)
                error += 0.25 * abs(own_skew * others_skew) * (moved * moved + 1.0 / share - 1.0)
                log_mass = tilted[LOG_MASS, i] + constant[i] + 0.5 * (log(share) - share * moved * moved)
                terms[CORRECTION, i] = own_skew * others_skew / 6.0 - correction if error < 1.0 else 0.0
                terms[LOG_CPO, i] = log_mass + terms[CORRECTION, i]
                terms[CPO_ERROR, i] = error if share > 1e-3 else 1e6  # the sites are not that exact
                terms[MEAN_LOG, i] = tilted[MEAN_L, i] + constant[i]
                terms[MEAN_LOG, i] += others_skew * own_skew / 6.0 - 0.5 * widening * (1.0 - share)
                leaning = max(1.0 + others_skew * moved * share * (1.0 - share) / (tilted[VARIANCE_L, i] + 1e-300), 0.5)
                terms[VARIANCE_LOG, i] = tilted[VARIANCE_L, i] * (1.0 + widening) * min(leaning, 1.5)
                # A site of negative precision would make these corrections diverge.
                held = min(share, _MOST_SHARE)
                centre, narrowed = -moved * held / (2.0 - held), (1.0 - held) / (2.0 - held)
                gain = 0.5 * widening * (centre * centre - narrowed / (2.0 - held))
                gain += others_skew / 6.0 * (centre * (centre * centre - 3.0 * narrowed) + own_skew)
                reach = terms[VARIANCE_LOG, i]
                terms[LOG_MEAN, i] = tilted[LOG_MEAN_EXP_L, i] + constant[i] + min(max(gain, -reach), reach)
                # The same factor moves and stretches the cavity.
                pull = others_widening * moved + 0.5 * others_skew * (moved * moved + 1.0 / share - 1.0)
                stretch = (others_widening + others_skew * moved) / share
                is_small = error < 1.0 and abs(stretch) < 0.9
                cavity_mean[i] = mean[i] + sd[i] * (moved + (pull / share if is_small else 0.0))
                cavity_sd[i] = sd[i] * math.sqrt((1.0 + (stretch if is_small else 0.0)) / share)
                cavity_skew[i] = others_skew / (share * math.sqrt(share))
            for i in range(len(mean)):
                width = cavity_sd[i] * max(bend, math.sqrt(abs(precision[i])))
                terms[PIT, i] = average_cdf(
                    likelihood.cdf, values, observed[i], known[i], cavity_mean[i], cavity_sd[i], cavity_skew[i], width
                )
    return out


@inlined
def _cavity_shape(
    moved: float, share: float, widening: float, others_skew: float, variance: float
) -> tuple[float, float]:
    """The true cavity is the normal one times 1 + widening He2(z) / 2 + skew He3(z) / 6 + kurtosis He4(z) / 24.

    z is standard under q, and the cavity's centre is `moved`. Returns the mean of the first two terms under the
    cavity, and a bound for what that leaves out.
    A predictor's kurtosis is about the part of its `variance` that comes from x, in units of the link's bend.
    """
    widened, square = 1.0 / share - 1.0, moved * moved
    skew_term = others_skew / 6.0 * moved * (square + 3.0 * widened)
    kurtosis = min(variance / share, 1.0) * share * share
    kurtosis_term = kurtosis / 24.0 * (square * (square + 6.0 * widened) + 3.0 * widened * widened)
    variance_term = 0.5 * widening * (square + widened)
    shape_term = abs(others_skew) * widened / math.sqrt(share) / 6.0  # what a wide cavity's skew does to the PIT
    return variance_term + skew_term, 0.5 * (abs(variance_term) + abs(skew_term) + kurtosis_term + shape_term)


@inlined
def average_cdf(
    cdf: int, parameters: Floats, y: float, extra: float, mean: float, sd: float, skew: float, width: float
) -> float:
    first, last = probability_rule(width)
    is_skewed = abs(skew) * width > 1e-3
    a, t = warp_shape(skew) if is_skewed else (0.0, 0.0)
    total = 0.0
    # The CDF falls as the predictor rises. Going out from the middle, it is not needed once it has reached 0 or 1.
    for direction, end in ((1, last), (-1, first - 1)):
        value, is_settled = 0.5, False
        for node in range((first + last) // 2 - (direction < 0), end, direction):
            if not is_settled:
                z = warp(NODES[node], a, t) if is_skewed else NODES[node]
                value = invoke(cdf, (y, extra, mean + sd * z, parameters))
                is_settled = (
                    WEIGHTS[node] * (value if direction > 0 else 1.0 - value) < _SETTLED * WEIGHTS[(first + last) // 2]
                )
            total += WEIGHTS[node] * value
    return total


@kernel
def predictive_cdf(likelihood: Likelihood, parameters: MatrixIn, y: float, extra: float, predictor: Mixture) -> float:
    """P(Y ≤ y) for one row that is not in the fit."""
    total = 0.0
    for k in range(len(parameters)):
        mean, sd, skew = predictor.mean[k, 0], predictor.sd[k, 0], predictor.skew[k, 0]
        total += predictor.weight[k] * average_cdf(likelihood.cdf, parameters[k], y, extra, mean, sd, skew, 5.0)
    return total


@kernel
def log_likelihoods(
    likelihood: Likelihood, parameters: VectorIn, y: VectorIn, extra: VectorIn, eta: VectorIn
) -> Vector:
    out, constant = np.empty(len(y)), np.empty(len(y))
    invoke(likelihood.log_kernel, (len(y), y, extra, eta, parameters, out))
    invoke(likelihood.log_constant, (len(y), y, extra, parameters, constant))
    for i in range(len(y)):
        out[i] += constant[i]
    return out
