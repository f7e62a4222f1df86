"""The fit of the data without their priors. It gives the start, on the data's own scale, and finds separation."""

import math
from dataclasses import dataclass

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.errors import FitError, listed, quoted
from posterity_engine.inla.points import Points, Start, laplace_points, total_score
from posterity_engine.inla.problem import Problem, predictor
from posterity_engine.model.model import Model

# x is measured in large effects, so these are free of units. The ridge lets a diverging fit stop; along a direction
# with less information than _COLLAPSED, the likelihood has levelled off instead of turning down.
_RIDGE_ROOT, _TOLERANCE, _COLLAPSED = 1e-6, 1e-10, 1e-6
_LOG_RANGE, _OPEN_FROM = 64.0, 16.0
# Noise below this share of the response cannot be told from the rounding of the fit.
_ROUNDING = 3e-14


@dataclass(frozen=True)
class DataAlone:
    x: Floats
    covariance_root: Floats  # its product with its transpose is the covariance of x
    parameters: Floats  # the hyperparameters' maximum-likelihood values, or their fixed ones
    start: Floats  # x, or a tamer one if x has run off
    separated: list[str]  # coefficients that the data push to infinity
    open_directions: Floats  # of x, as columns: those in which they do


def fit_data_alone(model: Model, problem: Problem) -> DataAlone:
    """Raises where the priors do not make up for what the data leave open."""
    hyperparameters, unseen = model.hyperparameters, model.basis.unseen
    start = _least_squares(model, problem)
    units = np.array([model.response_scale.spread if each.is_sd else 1.0 for each in hyperparameters] or [1.0])
    x, hessian = _maximise(problem, np.zeros(len(start), bool), units, start)
    parameters = _estimate_parameters(model, problem, predictor(problem, x), units)
    information, axes = np.linalg.eigh(hessian + unseen @ unseen.T * np.trace(hessian))
    collapsed = axes[:, _is_collapsed(information) & (not problem.likelihood.is_normal)]
    separated = _names_along(model, collapsed)
    is_flat = problem.prior_root == 0
    if separated and is_flat.any():
        _, held = _maximise(problem, ~is_flat, units, start)
        if _is_collapsed(np.linalg.eigvalsh(held[np.ix_(is_flat, is_flat)])).any():
            detail = (
                f"The posterior is improper: the data push {listed(separated, 10)} to infinity (separation, or a "
                "group with only zeros), and flat priors do not hold them. State proper priors, or use the defaults."
            )
            raise FitError("improper_posterior", detail)
    if hyperparameters:
        x, hessian = _maximise(problem, np.zeros(len(x), bool), parameters, x)
    information, axes = np.linalg.eigh(hessian)
    root = axes / np.sqrt(np.maximum(information, 1e-14 * np.abs(information).max() + _RIDGE_ROOT**2))
    return DataAlone(x, root, parameters, start if separated else x, separated, collapsed)


def _least_squares(model: Model, problem: Problem) -> Floats:
    """Of the link of y, by projection: the design is orthogonal."""
    target = model.link.apply(model.family.start_mean(problem.y, problem.extra, model.link)) - problem.offset
    return problem.design @ (problem.weight * target) / (max(problem.weight.sum(), 1) * model.predictor_scale.unit**2)


def _maximise(problem: Problem, keeps_prior: np.ndarray, parameters: Floats, start: Floats) -> tuple[Floats, Floats]:
    """The mode and its Hessian, with a mere ridge in place of the priors that are not kept."""
    ridged = problem._replace(
        prior_root=np.where(keeps_prior, problem.prior_root, _RIDGE_ROOT),
        prior_target=np.where(keeps_prior, problem.prior_target, _RIDGE_ROOT * start),
    )
    out = Points.empty(problem, 1, 1, len(problem.y))
    hessian = laplace_points(ridged, parameters[None], Start.at(start), _TOLERANCE, False, out)
    if problem.stop[0]:
        raise FitError("stopped", "The fit was stopped.")
    if not (np.isfinite(out.mean).all() and np.isfinite(hessian).all()):
        raise FitError("no_convergence", "The likelihood overflows. Check the offset and the units of the response.")
    return out.mean[0], np.tril(hessian) + np.tril(hessian, -1).T


def _is_collapsed(information: Floats) -> np.ndarray:
    return information < max(_COLLAPSED, 1e-14 * information.max())


def _names_along(model: Model, directions: Floats) -> list[str]:
    names = {name for direction in (model.basis.transform @ directions).T for name in model.involved(direction, 1e-3)}
    return [name for name in model.names if name in names]


def _estimate_parameters(model: Model, problem: Problem, eta: Floats, units: Floats) -> Floats:
    """Where the data alone set no limit, a parameter stays at its unit."""
    parameters = units.copy()
    spare_rows = problem.weight.sum() - len(problem.design) + model.basis.unseen.shape[1]
    for index, hyperparameter in enumerate(model.hyperparameters):
        if hyperparameter.fixed or spare_rows <= 0:
            parameters[index] = hyperparameter.fixed or units[index]
            continue
        estimate, power = _solve_score(problem, eta, parameters, index), hyperparameter.noise_power
        rounding = _ROUNDING * (np.abs(problem.y / problem.extra).max() if hyperparameter.is_sd else 1.0)
        is_exact = estimate**power <= max(rounding, _ROUNDING * units[index] ** power)
        # With no noise left, the likelihood grows as noise^-spare_rows, and only a prior that falls faster holds it.
        if is_exact and hyperparameter.prior_powers[power < 0] <= spare_rows * abs(power) + 1e-6:
            detail = (
                f"The formula fits the response exactly, so {quoted(hyperparameter.name)} has no noise to measure. "
                "Remove the term that gives the response away, or give it a `fixed` prior."
            )
            raise FitError("improper_posterior", detail)
        is_open = is_exact or (not power and abs(math.log(estimate)) > _OPEN_FROM)
        parameters[index] = units[index] if is_open else estimate
    return parameters


def _solve_score(problem: Problem, eta: Floats, parameters: Floats, index: int) -> float:
    """Steps out from the parameter's value until the score changes sign, then bisects, on the log scale."""
    trial = parameters.copy()

    def score(log_ratio: float) -> float:
        trial[index] = parameters[index] * math.exp(log_ratio)
        return total_score(problem, eta, trial, index)

    near, near_score = 0.0, score(0.0)
    far = math.copysign(1.0, near_score)
    while (far_score := score(far)) * near_score > 0 and abs(far) < _LOG_RANGE:
        near, near_score, far = far, far_score, 2 * far
    if not far_score * near_score < 0:
        return float(trial[index] if near_score else parameters[index])
    while abs(far - near) > 0.1:
        middle = (near + far) / 2
        if (found := score(middle)) * near_score > 0:
            near, near_score = middle, found
        else:
            far, far_score = middle, found
    return float(parameters[index] * math.exp(near + (far - near) * near_score / (near_score - far_score)))
