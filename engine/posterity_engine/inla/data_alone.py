"""The fit of the data without their priors. It gives the start, on the data's own scale, and finds separation."""

import math
from dataclasses import dataclass

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.errors import FitError, listed, quoted
from posterity_engine.inla.points import Points, Start, laplace_points, total_log_likelihood
from posterity_engine.inla.problem import Problem, predictor
from posterity_engine.model.model import Model

# x is measured in large effects, so these are free of units. The ridge lets a diverging fit stop; along a direction
# with less information than _COLLAPSED, the likelihood has levelled off instead of turning down.
_RIDGE_ROOT, _TOLERANCE, _COLLAPSED = 1e-6, 1e-10, 1e-6
_LOG_RANGE, _OPEN_FROM, _DIFFERENCE = 64.0, 16.0, 1e-3
_ALTERNATIONS = 4  # between x and the family's parameters, if it has several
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
    start = least_squares(model, problem)
    units = model.start_values[: model.layout.leading]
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
    for _ in range(_ALTERNATIONS if len(hyperparameters) > 1 and not separated else 0):
        previous, parameters = parameters, _estimate_parameters(model, problem, predictor(problem, x), parameters)
        x, hessian = _maximise(problem, np.zeros(len(x), bool), parameters, x)
        if np.allclose(parameters, previous, rtol=0.3, atol=0):
            break
    information, axes = np.linalg.eigh(hessian)
    root = axes / np.sqrt(np.maximum(information, 1e-14 * np.abs(information).max() + _RIDGE_ROOT**2))
    return DataAlone(x, root, parameters, start if separated else x, separated, collapsed)


def least_squares(model: Model, problem: Problem) -> Floats:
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
        if hyperparameter.fixed is not None or spare_rows <= 0:
            continue
        most = model.family.parameters[index].bounds[1]
        estimate, power = _solve_score(problem, eta, parameters, index, most), hyperparameter.noise_power
        rounding = _ROUNDING * (np.abs(problem.y / problem.extra).max() if hyperparameter.is_sd else 1.0)
        is_exact = power and estimate**power <= max(rounding, _ROUNDING * units[index] ** power)
        # With no noise left, the likelihood grows as noise^-spare_rows, and only a prior that falls faster holds it.
        if is_exact and hyperparameter.prior_powers[power < 0] <= spare_rows * abs(power) + 1e-6:
            detail = (
                f"The formula fits the response exactly, so {quoted(hyperparameter.name)} has no noise to measure. "
                "Remove the term that gives the response away, or give it a `fixed` prior."
            )
            raise FitError("improper_posterior", detail)
        is_open = is_exact or (not power and abs(math.log(estimate / (1 - estimate / most) + 1e-300)) > _OPEN_FROM)
        parameters[index] = units[index] if is_open else estimate
    return parameters


def _solve_score(problem: Problem, eta: Floats, parameters: Floats, index: int, most: float) -> float:
    """Steps out from the parameter's value until the score changes sign, then bisects, in its log or its log odds."""
    trial, odds = parameters.copy(), parameters[index] / (1 - parameters[index] / most)

    def value(log_ratio: float) -> float:
        return float(min(1 / (math.exp(-log_ratio) / odds + 1 / most), most * (1 - 1e-12)))

    def height(log_ratio: float) -> float:
        trial[index] = value(log_ratio)
        return total_log_likelihood(problem, eta, trial)

    def score(log_ratio: float) -> float:
        """Where the likelihood overflows, it points back."""
        rise = height(log_ratio + _DIFFERENCE) - height(log_ratio - _DIFFERENCE)
        return max(min(rise, 1e100), -1e100) if math.isfinite(rise) else -math.copysign(1e100, log_ratio)

    near, near_score = 0.0, score(0.0)
    far = math.copysign(1.0, near_score)
    while (far_score := score(far)) * near_score > 0 and abs(far) < _LOG_RANGE:
        near, near_score, far = far, far_score, 2 * far
    if not far_score * near_score < 0:
        return value(far if near_score else 0.0)
    while abs(far - near) > 0.1:
        middle = (near + far) / 2
        if (found := score(middle)) * near_score > 0:
            near, near_score = middle, found
        else:
            far, far_score = middle, found
    return value(near + (far - near) * near_score / (near_score - far_score))
