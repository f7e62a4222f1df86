"""The log likelihood at given hyperparameters, with effects integrated out by Laplace and the best coefficients."""

import math
from typing import NamedTuple

import numpy as np

from posterity_engine.assess.cavities import log_likelihoods
from posterity_engine.compiled.arrays import Floats
from posterity_engine.effects.layout import Layout
from posterity_engine.families.callbacks import bend_at
from posterity_engine.inla.points import FAILED, Points, Start, laplace_points, normal_points
from posterity_engine.inla.problem import Gaussian, Problem
from posterity_engine.inla.quadratic import expand_rows, normal_quadratic
from posterity_engine.linalg.normal import SparseNormal
from posterity_engine.posterior.latent import Latent, project

# x is measured in large effects. The ridge only lets a diverging fit stop.
_RIDGE_ROOT, _PULL_ROOT = 1e-6, 1e-2
_MODE_TOLERANCE, _SETTLED, _MOST_PULLS = 1e-13, 1e-9, 60
_THIRD_DIFFERENCE = {-2: -0.5, -1: 1.0, 1: -1.0, 2: 0.5}


class Height(NamedTuple):
    value: float  # -inf where no mode was found
    q: Gaussian

    @property
    def x(self) -> Floats:
        return self.q.mean[: len(self.q.root)]


class Surface:
    """It starts each search from where the last one ended, so one thread uses it at a time."""

    def __init__(self, problem: Problem, layout: Layout, start: Floats, is_restricted: bool = False) -> None:
        """A restricted one integrates the coefficients out as well."""
        size = len(problem.design)
        self.problem = problem._replace(prior_root=np.full(size, _RIDGE_ROOT), prior_target=_RIDGE_ROOT * start[:size])
        self.layout, self.is_restricted, self._mode, self._pull = layout, is_restricted, start.copy(), np.zeros(size)
        self.is_pulled = bool(layout.effects) and not (is_restricted or problem.likelihood.is_normal)
        if problem.likelihood.is_normal:
            self.problem, self._quadratic = problem, normal_quadratic(problem, start)

    def at(self, values: Floats, is_near: bool = False) -> Height:
        """One that `is_near` the last needs less care."""
        parameters = self.layout.parameters(values[None])
        if self.is_pulled:
            return self._pulled(parameters, is_near)
        return self._height(self.problem, parameters)

    def move(self, offset: Floats, change: Floats) -> None:
        """To another offset, under which the mode is expected to change by this."""
        self.problem, self._mode = self.problem._replace(offset=offset), self._mode + change

    def _height(self, problem: Problem, parameters: Floats) -> Height:
        out = Points.empty(problem, 1, 1, 0 if problem.likelihood.is_normal else len(problem.y))
        if problem.likelihood.is_normal:
            normal_points(problem, parameters, self._quadratic, False, out)
        else:
            laplace_points(problem, parameters, Start.at(self._mode), _MODE_TOLERANCE, False, out)
        q, value = out.gaussian(0), float(out.log_evidence[0])
        if out.status[0] == FAILED or not math.isfinite(value):
            return Height(-math.inf, q)
        self._mode, distance = q.mean, problem.prior_root * q.mean[: len(q.root)] - problem.prior_target
        value += 0.5 * float(distance @ distance)
        return Height(value if self.is_restricted else value - float(np.log(np.diag(q.root)).sum()), q)

    def _pulled(self, parameters: Floats, is_near: bool) -> Height:
        """Laplace's determinant depends on x too. Its gradient joins the joint density as a prior, until it settles."""
        size = len(self._pull)
        for _ in range(_MOST_PULLS):
            before = self._mode[:size]
            target = _PULL_ROOT * before + self._pull / _PULL_ROOT
            pulled = self.problem._replace(prior_root=np.full(size, _PULL_ROOT), prior_target=target)
            value, q = found = self._height(pulled, parameters)
            if is_near or value == -math.inf:
                break
            applied, self._pull = self._pull - _PULL_ROOT**2 * (found.x - before), self._gradient(parameters[0], q)
            if np.square(q.root @ (self._pull - applied)).sum() < _SETTLED:
                break
        return found

    def _gradient(self, parameters: Floats, q: Gaussian) -> Floats:
        problem, size = self.problem, len(q.root)
        projection = project(as_latent(problem, q), problem.design, problem.effects, problem.offset)
        eta, variance = projection.marginals.mean[0], projection.marginals.sd[0] ** 2 - projection.variance_from_x[0]
        step = 0.005 / bend_at(problem.likelihood, parameters)
        third = sum(
            weight * log_likelihoods(problem.likelihood, parameters, problem.y, problem.extra, eta + k * step)
            for k, weight in _THIRD_DIFFERENCE.items()
        )
        gradient = expand_rows(problem, 0.5 * variance * third / step**3, np.zeros(len(eta))).gradient
        return gradient[:size] - gradient[size:] @ q.coupling


class Held:
    """The surface with one combination of x, `loading` x, held at a `value`."""

    def __init__(self, whole: Surface, top: Height, loading: Floats) -> None:
        self._whole, self._loading, self.value = whole, loading, float(loading @ top.x)
        if whole.problem.likelihood.is_normal:
            return
        turn, [[self._length]] = (factors := np.linalg.qr(loading[:, None], "complete"))[0], factors[1][:1]
        design, size = turn.T @ whole.problem.design, len(loading)
        self._column, design[0] = design[0].copy(), 0.0
        towards = top.q.root.T @ top.q.root @ loading / np.square(top.q.root @ loading).sum()
        # How the mode follows the value, to first order.
        self._drift = np.concatenate([[0.0], turn.T[1:] @ towards, -top.q.coupling @ towards])
        start = np.concatenate([[0.0], turn.T[1:] @ top.x, top.q.mean[size:]])
        self._rest, self._last = Surface(whole.problem._replace(design=design), whole.layout, start), self.value

    def at(self, values: Floats, is_near: bool = False) -> Height:
        if self._whole.problem.likelihood.is_normal:
            found = self._whole.at(values)
            drop = (self.value - self._loading @ found.x) ** 2 / np.square(found.q.root @ self._loading).sum()
            return found._replace(value=found.value - 0.5 * float(drop) if found.value > -math.inf else -math.inf)
        offset = self._whole.problem.offset + self._column * self.value / self._length
        self._rest.move(offset, self._drift * (self.value - self._last))
        self._last = self.value
        return self._rest.at(values, is_near)


def as_latent(problem: Problem, q: Gaussian) -> Latent:
    """Laplace's normal, with no corrections."""
    covariance = SparseNormal(problem.field.structure, q.entries).covariance() if len(q.entries) else q.entries
    none = np.zeros(len(q.coupling))
    parts = q.mean, q.root, q.coupling, q.entries, covariance, none, none, np.zeros((len(q.root), 0)), np.zeros(0)
    return Latent(np.ones(1), *(part[None] for part in parts))
