"""Normal stand-ins for coefficient priors that are not normal, by expectation propagation. They only guide sampling."""

import math
from dataclasses import replace

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.inla.approximate import Approximation, approximate
from posterity_engine.model.model import Model
from posterity_engine.priors.distributions import log_density
from posterity_engine.priors.prior import Prior

_ROUNDS, _SWEEPS, _SETTLED = 5, 8, 0.25
_LEAST_SHARE = 1e-4  # of a coefficient's precision, from its stand-in and from all else alike
_EVEN, _SPREADING = np.linspace(-7, 7, 113), np.sinh(np.linspace(-10, 10, 121))


def rough_approximation(model: Model) -> tuple[Model, Approximation]:
    """With the model whose stand-ins it used."""
    fit = approximate(model, is_rough=True)
    for _ in range(_ROUNDS if model.other_priors else 0):
        mean, covariance = fit.posterior.latent.moments_of_x()
        loading = model.basis.transform[list(model.other_priors)]
        centre = model.basis.shift[list(model.other_priors)] + loading @ mean
        stand_ins, change = _matched(model, centre, loading @ covariance @ loading.T)
        if change < _SETTLED:
            break
        model = replace(model, matched=stand_ins)
        fit = approximate(model, is_rough=True)
    return model, fit


def _matched(model: Model, centre: Floats, covariance: Floats) -> tuple[dict[int, tuple[float, float]], float]:
    """Better stand-ins, and how far they move these moments, in sds."""
    first_mean, first_sd, mean, stand_ins = centre, np.sqrt(np.diag(covariance)), centre, dict(model.stand_ins)
    for _ in range(_SWEEPS):
        before = mean
        for k, (j, prior) in enumerate(model.other_priors.items()):
            # In sds from the present mean, where every number is near 1.
            sd, (old_mean, old_sd) = math.sqrt(covariance[k, k]), stand_ins[j]
            old_precision = (sd / old_sd) ** 2
            old_shift, others = old_precision * (old_mean - mean[k]) / sd, max(1 - old_precision, _LEAST_SHARE**2)
            moved, variance = _tilted(prior, mean[k], sd, -old_shift, others)
            precision = max(1 / variance - others, _LEAST_SHARE * others)
            shift = moved * (others + precision) + old_shift
            stand_ins[j], pull = (mean[k] + sd * shift / precision, sd / math.sqrt(precision)), covariance[k] / sd
            mean, covariance = mean + pull * moved, covariance + np.outer(pull, pull) * (1 / (others + precision) - 1)
        if (np.abs(mean - before) < 0.05 * np.sqrt(np.diag(covariance))).all():
            break
    sds = np.sqrt(np.diag(covariance))
    return stand_ins, float(np.maximum(np.abs(mean - first_mean) / sds, np.abs(np.log(sds / first_sd))).max())


def _tilted(prior: Prior, origin: float, unit: float, shift: float, precision: float) -> tuple[float, float]:
    """The mean and variance of v under prior(origin + unit v) exp(shift v - precision v² / 2)."""
    (lower, upper), (centre, spread) = (np.array(prior.support) - origin) / unit, prior.bulk
    edges = [bound + 1e-3 * _SPREADING for bound in (lower, upper) if abs(bound) < 1e9]
    around = [_EVEN, (shift + _EVEN * precision**0.5) / precision, (centre - origin + spread * _SPREADING) / unit]
    knots = np.unique(np.clip(np.concatenate([*around, *edges]), max(lower, -1e12), min(upper, 1e12)))
    v = (knots[1:] + knots[:-1]) / 2
    with np.errstate(all="ignore"):
        height = log_density(prior.encoded, origin + unit * v) + v * (shift - 0.5 * precision * v)
    height = np.where(np.isfinite(height), height, -np.inf)
    if not len(v) or height.max() == -np.inf:
        return 0.0, 1.0
    mass = np.exp(height - height.max()) * np.diff(knots)
    mean = float(np.average(v, weights=mass))
    return mean, float(np.average(np.square(v - mean) + np.square(np.diff(knots)) / 12, weights=mass))
