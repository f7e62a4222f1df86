"""The approximation of x at given values of the hyperparameter, for the Python code that chooses those values."""

from dataclasses import dataclass

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.inla.points import FAILED, Points, Quadratic, expand_quadratic, laplace_points, normal_points
from posterity_engine.inla.problem import Expansion, Gaussian, Problem
from posterity_engine.priors.hyperparameter import Hyperparameter

# Newton decrements: a mode that is then refined need not be as exact as one whose density is differenced.
_MODE_TOLERANCE, _START_TOLERANCE = 1e-7, 1e-3


@dataclass(frozen=True)
class Point:
    t: float
    parameters: Floats
    q: Gaussian  # has no sites under a normal likelihood
    log_likelihood: float  # log p(y | θ), less the constant of x's prior
    log_posterior: float  # with the prior of t added; -inf where no mode was found
    status: int


def empty_expansion(size: int) -> Expansion:
    return Expansion(np.zeros(size), np.zeros((size, size)))


def without_prior(problem: Problem) -> Problem:
    flat = np.zeros_like(problem.prior_root)
    return problem._replace(prior_root=flat, prior_target=flat)


class Conditional:
    def __init__(self, problem: Problem, hyperparameters: list[Hyperparameter], origin: Floats) -> None:
        """`origin` is an x that fits the data well."""
        self.problem = problem
        self.size, self.rows = problem.design.shape
        self.free = next((each for each in hyperparameters if each.fixed is None), None)
        self._position = hyperparameters.index(self.free) if self.free else 0
        self._fixed = np.array([each.fixed or 1.0 for each in hyperparameters] or [1.0])
        self._quadratic = None
        if problem.likelihood.is_normal:
            expansion = empty_expansion(self.size)
            log_kernel, log_constant = expand_quadratic(without_prior(problem), origin, expansion)
            self._quadratic = Quadratic(origin, expansion, log_kernel, log_constant, float(problem.weight.sum()))

    @property
    def work(self) -> float:
        """About how many multiplications one refined point takes."""
        return self.size**3 + (0 if self._quadratic else self.rows * (6 * self.size**2 + 400))

    def evaluate(self, ts: Floats, start: Floats, refine: bool) -> list[Point]:
        parameters = np.tile(self._fixed, (len(ts), 1))
        log_prior = np.zeros(len(ts))
        if self.free:
            parameters[:, self._position], log_prior = self.free.value(ts), self.free.log_prior(ts)
        out = Points.empty(len(ts), self.size, 0 if self._quadratic else self.rows)
        if self._quadratic:
            normal_points(self.problem, parameters, self._quadratic, out)
        else:
            tolerance = _START_TOLERANCE if refine else _MODE_TOLERANCE
            laplace_points(self.problem, parameters, start, tolerance, refine, out, empty_expansion(self.size))
        log_posterior = out.log_evidence + log_prior
        log_posterior[(out.status == FAILED) | np.isnan(log_posterior)] = -np.inf
        return [
            Point(
                t, parameters[k], Gaussian(*(each[k] for each in out[:5])), out.log_evidence[k], density, out.status[k]
            )
            for k, (t, density) in enumerate(zip(ts.tolist(), log_posterior.tolist(), strict=True))
        ]

    def prior_penalty(self, point: Point) -> float:
        """What the log posterior would gain if x agreed with its prior."""
        distance = self.problem.prior_root * point.q.mean - self.problem.prior_target
        return 0.5 * float(distance @ distance)
