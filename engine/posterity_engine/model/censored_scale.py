"""Where a censored response lies and how widely it varies. Its limits alone can have almost no spread."""

import math

import numpy as np
from scipy import special

from posterity_engine.compiled.arrays import Floats, Mask
from posterity_engine.compiled.special import LOG_SQRT_2PI

_BINS, _STEPS, _WIDEST = 1000, 100, 1e4


def censored_normal(scores: Floats, weight: Floats, is_censored: Mask) -> tuple[float, float]:
    """The mean and sd of the likeliest normal, for standardised values. Some must be observed.

    Newton's method runs on mean / sd and 1 / sd, in which the log likelihood is concave (Olsen 1978).
    """
    counts, edges = np.histogram(scores[is_censored], _BINS, weights=weight[is_censored])
    limits = np.array([np.ones(_BINS), -(edges[1:] + edges[:-1]) / 2])
    seen = np.array([np.ones(len(scores)), -scores])[:, ~is_censored]
    gram, at = seen * weight[~is_censored] @ seen.T, np.array([0.0, 1.0])
    for _ in range(_STEPS):
        z = at @ limits
        hazard = np.exp(-np.square(z) / 2 - LOG_SQRT_2PI - special.log_ndtr(z))
        gradient = limits @ (counts * hazard) - gram @ at + [0, gram[0, 0] / at[1]]
        information = (
            limits * (counts * hazard * (hazard + z)) @ limits.T + gram + np.diag([0, gram[0, 0] / at[1] ** 2])
        )
        step = np.linalg.solve(information, gradient)
        at += step / max(1, -2 * step[1] / at[1])
        if gradient @ step < 1e-12 or abs(math.log(at[1])) > math.log(_WIDEST):
            break
    return float(at[0] / at[1]), max(1 / float(at[1]), 1.0)
