"""Normal stand-ins for coefficient priors that are not normal, by expectation propagation. They only guide sampling."""

import contextlib
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity_engine.compiled.arrays import Floats
from posterity_engine.errors import FitError, Notice, quoted
from posterity_engine.inla.approximate import Approximation, approximate
from posterity_engine.model.model import Model
from posterity_engine.priors.distributions import log_density
from posterity_engine.priors.prior import Prior

_ROUNDS, _SWEEPS, _SETTLED, _LEAST_REACH = 8, 8, 0.25, 2.0
_OPEN_SDS, _WIDE, _AT_ODDS, _APART, _NEGLIGIBLE = 10.0, 2.0, 6.0, 2.0, 5.0
_QUANTILES = special.ndtri((np.arange(64) + 0.5) / 64)
_LEAST_SHARE = 1e-4  # of a coefficient's precision, from its stand-in and from all else alike
_EVEN, _SPREADING = np.linspace(-7, 7, 113), np.sinh(np.linspace(-10, 10, 121))


def rough_approximation(model: Model) -> tuple[Model, Approximation]:
    """With the model whose stand-ins it used.

    Priors at odds with the data can make two modes: one near the priors, whose noise or effects take up the misfit, and
    one near the data. The search then starts from both, and keeps the heavier.
    """
    first = approximate(model, is_rough=True)
    if not model.other_priors:
        return model, first
    found, alone = [_settled(model, first)], model.basis.shift + model.basis.transform @ first.alone.start
    wide = {j: (centre, max(sd, _WIDE * abs(alone[j] - centre))) for j, (centre, sd) in model.stand_ins.items()}
    if first.conditional.free and any(wide[j][1] > _AT_ODDS * sd for j, (_, sd) in model.stand_ins.items()):
        with contextlib.suppress(FitError):
            from_data = replace(model, matched=wide)
            found.append(_settled(from_data, approximate(from_data, is_rough=True)))
        model.control.check()
    best, *rest = sorted(found, key=lambda each: -each.log_mass)
    for other in rest:
        distance = np.abs(best.mean - other.mean) / np.hypot(best.sd, other.sd)
        if distance.max() > _APART and other.log_mass > best.log_mass - _NEGLIGIBLE:
            place = int(distance.argmax())
            detail = (
                f"The posterior may have two modes, with {quoted(model.names[list(model.other_priors)[place]])} near "
                f"{best.mean[place]:.4g} and near {other.mean[place]:.4g}, because its prior is at odds with the data. "
                "The draws may cover only the first. Widen the prior."
            )
            return replace(best.model, notices=[Notice(code="two_modes", detail=detail), *model.notices]), best.fit
    return best.model, best.fit


class _Mode(NamedTuple):
    model: Model
    fit: Approximation
    mean: Floats  # of the coefficients that have stand-ins
    sd: Floats
    log_mass: float


def _settled(model: Model, fit: Approximation) -> _Mode:
    for remaining in reversed(range(_ROUNDS)):
        mean, covariance = fit.posterior.latent.moments_of_x()
        loading = model.basis.transform[list(model.other_priors)]
        mean, covariance = (
            model.basis.shift[list(model.other_priors)] + loading @ mean,
            loading @ covariance @ loading.T,
        )
        stand_ins, change = _matched(model, mean, covariance)
        if not (remaining and _SETTLED < change < math.inf):
            break
        try:
            better = replace(model, matched=stand_ins)
            model, fit = better, approximate(better, is_rough=True)
        except FitError:
            model.control.check()
            break
    # The evidence under the stand-ins, with the mean log ratio of each prior to its own.
    sds, roots = np.sqrt(np.diag(covariance)), fit.problem.prior_root
    log_mass = fit.lattice.log_evidence + np.log(roots[roots > 0]).sum()
    for (j, prior), values in zip(model.other_priors.items(), mean[:, None] + sds[:, None] * _QUANTILES, strict=True):
        (centre, sd), inside = model.stand_ins[j], values[(prior.support[0] < values) & (values < prior.support[1])]
        ratios = log_density(prior.encoded, inside) + 0.5 * np.square((inside - centre) / sd) + math.log(sd)
        log_mass += ratios.mean() if len(inside) else -math.inf
    return _Mode(model, fit, mean, sds, float(log_mass))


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
            # Uncertain hyperparameters can leave the cavity no precision, and its slope must not then run away.
            if abs(prior.support[int(old_shift < 0)] - mean[k]) > _OPEN_SDS * sd:
                others = max(others, abs(old_shift) / _OPEN_SDS)
            moved, variance = _tilted(prior, mean[k], sd, -old_shift, others)
            # A heavy tail asks for a negative precision. A nearly flat stand-in with its slope would pull for ever, so
            # the stand-in keeps its mean no further away than the prior's own centre.
            reach = max(abs((prior.bulk[0] - mean[k]) / sd - moved), _LEAST_REACH * math.sqrt(variance))
            precision = max(1 / variance - others, abs(moved * others + old_shift) / reach, _LEAST_SHARE * others)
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
