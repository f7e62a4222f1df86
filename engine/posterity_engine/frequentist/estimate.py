"""A model's maximum-likelihood or REML estimates, their standard errors, and their profiles."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.errors import FitError
from posterity_engine.families.ordinal import cutpoint_offsets
from posterity_engine.frequentist.coordinates import Coordinates
from posterity_engine.frequentist.glm import Classical, classical, is_classical
from posterity_engine.frequentist.profile import Profile, trace
from posterity_engine.frequentist.search import Search, Top
from posterity_engine.frequentist.surface import Held, Surface
from posterity_engine.inla.problem import Problem
from posterity_engine.model.basis import Basis
from posterity_engine.model.model import Model

_PROFILE_SLOPE = 3e-3  # what is left to gain at this slope moves no ζ that is shown
_FARTHEST, _NEAR = 1e4, 0.2  # in standard errors
_HIGHER = 1e-3
_LEAST_INFORMATION = 1e-6  # over a step of a thirtieth of a standard error, or of a unit if that is less


class HigherPointError(Exception):
    """A profile has passed above the supposed maximum, at these hyperparameter values."""


class Estimate:
    def __init__(
        self,
        model: Model,
        basis: Basis,
        problem: Problem,
        coordinates: Coordinates,
        latent: Floats,
        starts: list[Floats],
        is_restricted: bool,
    ) -> None:
        """`latent` and each of the `starts`, which fill every slot, are where to search from."""
        self.model, self.problem, self.is_restricted = model, problem, is_restricted
        self.coordinates = coordinates
        self.search = Search(Surface(problem, model.layout, latent, is_restricted), self.coordinates, model.control)
        self.top = self.search.highest(map(self.coordinates.of, starts))
        if self.top.height.value == -math.inf:
            raise FitError("no_convergence", "No maximum of the likelihood was found. Leave `likelihood` out.")
        self.values = self.coordinates.values(self.top.t)
        places, self._cutpoints = list(model.reported_coefficients.values()), len(model.parameters.cutpoints)
        sign = np.repeat([1.0, -1.0], [len(places) - self._cutpoints, self._cutpoints])
        self.loadings = sign[:, None] * basis.transform[places]

    def coefficients(self, x: Floats, values: Floats) -> Floats:
        found = self.loadings @ x
        if self._cutpoints:
            found[-self._cutpoints :] += cutpoint_offsets(values)
        return found

    @cached_property
    def table(self) -> Classical | None:
        return classical(self.model, self.problem, self.top.height.x, self.values) if is_classical(self.model) else None

    @cached_property
    def variances(self) -> tuple[Floats, Floats, Floats]:
        """Of the coefficients given the hyperparameters; what those add to them; and of the hyperparameters."""
        top, coordinates = self.top, self.coordinates
        inside, steps = self.search.neighbours(top)

        def reported(t: Floats) -> Floats:
            return np.append(self.coefficients(self.search.height(t).x, coordinates.values(t)), coordinates.reported(t))

        slopes = np.array([reported(top.t + step) - reported(top.t - step) for step in steps]) / 2
        slopes = slopes.reshape(len(steps), len(self.loadings) + len(top.t))
        information, axes = np.linalg.eigh(np.nan_to_num(self.search.information(top, steps), posinf=0, neginf=0))
        is_known, turned = information > _LEAST_INFORMATION, axes.T @ slopes
        added, own = np.split(1 / information[is_known] @ np.square(turned[is_known]), [len(self.loadings)])
        own[np.setdiff1d(np.arange(len(own)), inside)] = np.nan
        own[inside[(np.abs(axes[:, ~is_known]) > 0.1).any(axis=1)]] = np.nan
        if self.table:
            return np.einsum("ij,ij->i", self.loadings @ self.table.covariance, self.loadings), 0 * added, own
        given = np.square(self.loadings @ top.height.q.root.T).sum(axis=1)
        return given, added * (not self.problem.likelihood.is_normal), own  # as lme4 has it

    def _surface(self) -> Surface:
        return Surface(self.problem, self.model.layout, self.top.height.q.mean, self.is_restricted)

    def _held(self, j: int) -> tuple[Held, Coordinates]:
        surface, coordinates, k = self._surface(), self.coordinates, j - len(self.loadings) + self._cutpoints
        if k < 0:
            return Held(surface, self.top.height, self.loadings[j]), coordinates
        coordinates = coordinates.at_cutpoint(k)
        return Held(surface, surface.at(coordinates.values(self.top.t)), self.loadings[j]), coordinates

    def exact_variance(self, j: int) -> float:
        """Of a coefficient, with the curvature of Laplace's determinant where it has any."""
        given, added, _ = (float(each[j]) if len(each) > j else 0.0 for each in self.variances)
        if self.model.layout.effects and not (self.is_restricted or self.problem.likelihood.is_normal):
            (held, coordinates), step, falls = self._held(j), _NEAR * math.sqrt(given), 0.0
            for value in (held.value - step, held.value + step):
                held.value = value
                falls += self.top.height.value - held.at(coordinates.values(self.top.t)).value
            given = step**2 / falls if 0 < falls < math.inf else given
        return given + added

    def coefficient_profile(self, j: int, cutoff: float, others: list[float]) -> Profile:
        (held, coordinates), step = self._held(j), math.sqrt(self.variances[0][j] + self.variances[1][j])
        centre, top, moving = held.value, self.top, np.arange(len(self.top.t))
        if self.table:  # as R has it, the hyperparameter is taken as known
            t = coordinates.of(self.table.values)
            top, moving = top._replace(t=t, height=held.at(coordinates.values(t))), moving[:0]

        def place(value: float, t: Floats) -> None:
            held.value = value

        bounds = centre - _FARTHEST * step, centre + _FARTHEST * step
        walk = self._walk(Search(held, coordinates, self.model.control), top, moving, place)
        return trace(*walk, centre, step, bounds, cutoff, others)

    def hyperparameter_profile(self, place: int, cutoff: float, others: list[float]) -> Profile:
        coordinates, j, t = self.coordinates.exposing(place, self.top.t)

        def hold(value: float, t: Floats) -> None:
            t[j] = value

        def natural(along: Floats) -> Floats:
            return coordinates.natural(np.tile(along[:, None], len(t)))[:, j]

        search, moving = Search(self._surface(), coordinates, self.model.control), np.delete(np.arange(len(t)), j)
        walk, bounds = (
            self._walk(search, self.top._replace(t=t), moving, hold),
            (coordinates.lower[j], coordinates.upper[j]),
        )
        x, zeta, ends = trace(*walk, t[j], self.top.scale[j], bounds, cutoff, others)
        interval = np.where(np.isfinite(ends), natural(np.nan_to_num(ends, posinf=0, neginf=0)), coordinates.bounds[j])
        return Profile(natural(x), zeta, interval.tolist())

    def _walk(
        self, search: Search, top: Top, moving: np.ndarray, hold: Callable[[float, Floats], None]
    ) -> tuple[Callable[[float], float], Callable[[], None]]:
        """The profile's fall at a value, each search starting from the last; and a way back to the maximum."""
        last = top.t

        def fall_at(value: float) -> float:
            nonlocal last
            start = last.copy()
            start[moving] = search.coordinates.off_the_bounds(last)[moving]
            hold(value, start)
            found = search.climb(start, top.scale, moving, _PROFILE_SLOPE)
            if found.height.value > top.height.value + _HIGHER and top.height is self.top.height:
                raise HigherPointError(search.coordinates.values(found.t))
            last = found.t if found.height.value > -math.inf else last
            return top.height.value - found.height.value

        def restart() -> None:
            nonlocal last
            last = top.t

        return fall_at, restart
