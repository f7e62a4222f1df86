"""What R's lm() and glm() report of a model without effects: Fisher's information, and Pearson's dispersion."""

from typing import NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.inla.points import total_log_likelihood
from posterity_engine.inla.problem import Problem, predictor
from posterity_engine.model.model import Model
from posterity_engine.posterior.response_scale import conditional_moments

_STEP, _SATURATED = 1e-5, 30.0


class Classical(NamedTuple):
    values: Floats  # of the hyperparameters, with the one that the dispersion gives
    covariance: Floats  # of x
    residual_df: float
    dispersion: float
    is_estimated: bool  # the dispersion; statistics are then t, not z
    deviance: float


def is_classical(model: Model) -> bool:
    return model.family.is_glm and not model.layout.effects and model.response.is_censored is None


def classical(model: Model, problem: Problem, x: Floats, values: Floats) -> Classical:
    family, eta, weight, values = model.family, predictor(problem, x), problem.weight, values.copy()
    power = next((2 * each.noise_power for each in model.hyperparameters if each.fixed is None), 0.0)
    values[0] = 1.0 if power else values[0]
    if problem.likelihood.is_normal:
        mean, slope, variance = eta, np.ones(len(eta)), np.square(values[0] * problem.extra)
    else:
        around = eta + _STEP * np.array([[-1], [0], [1]])
        _, (low, mean, high), (_, variance, _) = conditional_moments(
            problem.likelihood, values[None], problem.extra, around
        )
        slope = (high - low) / (2 * _STEP)
    precision = np.divide(weight, variance, np.zeros(len(eta)), where=variance > 0)
    residual_df = float(weight @ (problem.extra > 0) if family.counts_successes else weight.sum()) - len(x)
    deviance = pearson = float(precision @ np.square(problem.y - mean))
    if not family.normal_under_identity:
        with np.errstate(all="ignore"):
            exact = model.link.apply(problem.y / np.maximum(problem.extra, 1) if family.counts_successes else problem.y)
        saturated = np.nan_to_num(exact, posinf=_SATURATED, neginf=-_SATURATED)
        deviance = 2 * (total_log_likelihood(problem, saturated, values) - total_log_likelihood(problem, eta, values))
    dispersion = 1.0 if not power else pearson / residual_df if residual_df > 0 else np.nan
    values[0] = dispersion ** (1 / power) if power else values[0]
    information = problem.design * (precision * np.square(slope)) @ problem.design.T
    covariance = dispersion * np.linalg.pinv(information, 1e-14, hermitian=True)
    return Classical(values, covariance, residual_df, dispersion, bool(power), deviance)
