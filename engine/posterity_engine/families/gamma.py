"""y ~ gamma with the given mean and variance mean² / shape. `extra` is log y."""

import math

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.compiled.elementary import expm1, log
from posterity_engine.compiled.kernel import inlined
from posterity_engine.compiled.special import LOG_SQRT_2PI, digamma_gap, lower_gamma, stirling_error
from posterity_engine.families.callbacks import Formulas
from posterity_engine.families.family import Family, Parameter
from posterity_engine.families.links import LOG, Mean


@inlined
def _settle(parameters: Floats) -> float:
    return parameters[0]


@inlined
def _log_kernel(y: float, log_y: float, at: Mean, shape: float) -> float:
    log_ratio = log_y - at.eta
    return shape * (log_ratio - expm1(log_ratio))


@inlined
def _log_constant(y: float, log_y: float, shape: float) -> float:
    return 0.5 * log(shape) - LOG_SQRT_2PI - stirling_error(shape) - log_y


@inlined
def _derivatives(y: float, log_y: float, at: Mean, shape: float) -> tuple[float, float]:
    excess = expm1(log_y - at.eta)
    return shape * excess, shape * (excess + 1.0)


@inlined
def _score(y: float, log_y: float, at: Mean, shape: float, k: int) -> float:
    return _log_kernel(y, log_y, at, shape) + shape * digamma_gap(shape)


@inlined
def _moments(log_y: float, at: Mean, shape: float) -> tuple[float, float, float]:
    return at.mu, at.mu, at.mu * at.mu / shape


@inlined
def _cdf(y: float, log_y: float, at: Mean, shape: float) -> float:
    return lower_gamma(shape, shape * y / at.mu)


GAMMA = Family(
    name="gamma",
    links=(LOG,),
    formulas=Formulas(_settle, _log_kernel, _log_constant, _derivatives, _score, _moments, _cdf),
    support="a positive number",
    in_support=lambda y, log_y: y > 0,
    start_mean=lambda y, log_y, link: y,
    draw=lambda generator, mean, log_y, parameters: generator.gamma(parameters[0], mean / parameters[0]),
    parameters=(
        Parameter(
            "shape",
            default_priors=lambda response: {
                "weak": {"dist": "lognormal", "meanlog": 2.0, "sdlog": 3.0},
                "inla": {"dist": "gamma", "shape": 1.0, "rate": 0.01},
            },
            tail_powers=lambda rows, flat, rank: (rows - flat, math.inf if rows > rank else 0.0),
            noise_power=-0.5,
        ),
    ),
    default_extra=np.log,
)
