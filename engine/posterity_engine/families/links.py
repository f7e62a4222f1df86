"""Link functions. Each turns the predictor into the terms that a family's formulas are written in."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from posterity_engine.compiled.arrays import Floats
from posterity_engine.compiled.elementary import exp, expm1, log, log1p, logistic_parts
from posterity_engine.compiled.kernel import inlined
from posterity_engine.compiled.special import LOG_SQRT_2PI, mills_ratio, normal_density


class Mean(NamedTuple):
    """A mean, and its first two derivatives in the predictor."""

    eta: float
    mu: float
    slope: float
    bend: float


class Chance(NamedTuple):
    """A probability p = 1 - q. Slopes and curvatures (minus the second derivative) are of log p and log q."""

    eta: float
    p: float
    q: float
    log_p: float
    log_q: float
    slope_p: float
    slope_q: float
    curvature_p: float
    curvature_q: float


@dataclass(frozen=True)
class Link:
    name: str
    terms: Callable[[float], Any]
    apply: Callable[[Floats], Floats]
    invert: Callable[[Floats], Floats]
    # A large effect on this scale, and the distance over which the link bends. None: the response's own units.
    unit: float | None


@inlined
def _identity(eta: float) -> Mean:
    return Mean(eta, eta, 1.0, 0.0)


@inlined
def _log(eta: float) -> Mean:
    mu = exp(eta)
    return Mean(eta, mu, mu, mu)


@inlined
def _logit(eta: float) -> Chance:
    p, q, log_p, log_q = logistic_parts(eta)
    return Chance(eta, p, q, log_p, log_q, q, -p, p * q, p * q)


@inlined
def probit_terms(eta: float) -> Chance:
    distance = abs(eta)
    ratio, density = mills_ratio(distance), normal_density(distance)
    tail = density * ratio
    log_tail, log_body = log(ratio) - 0.5 * eta * eta - LOG_SQRT_2PI, log1p(-tail)
    tail_hazard, body_hazard = 1.0 / ratio, density / (1.0 - tail)
    negative = eta < 0.0
    slope_p = tail_hazard if negative else body_hazard
    slope_q = -body_hazard if negative else -tail_hazard
    return Chance(
        eta,
        tail if negative else 1.0 - tail,
        1.0 - tail if negative else tail,
        log_tail if negative else log_body,
        log_body if negative else log_tail,
        slope_p,
        slope_q,
        slope_p * (slope_p + eta),
        slope_q * (slope_q + eta),
    )


@inlined
def _cloglog(eta: float) -> Chance:
    rate = exp(300.0 if eta > 300.0 else eta)  # finite, so that no failures times log q is zero
    p, q = -expm1(-rate), exp(-rate)
    rare = eta < -12.0
    slope_p = 1.0 - 0.5 * rate if rare else rate * q / p
    log_p = eta - 0.5 * rate if rare else log(p)
    curvature_p = 0.5 * rate if rare else slope_p * (slope_p + rate - 1.0)
    return Chance(eta, p, q, log_p, -rate, slope_p, -rate, curvature_p, rate)


IDENTITY = Link("identity", _identity, np.asarray, np.asarray, None)
LOG = Link("log", _log, np.log, lambda eta: np.exp(np.minimum(eta, 700)), 1.0)
LOGIT = Link("logit", _logit, special.logit, special.expit, 1.0)
PROBIT = Link("probit", probit_terms, special.ndtri, special.ndtr, math.sqrt(3) / math.pi)
CLOGLOG = Link(
    "cloglog", _cloglog, lambda p: np.log(-np.log1p(-p)), lambda eta: -np.expm1(-LOG.invert(eta)), math.sqrt(0.5)
)
