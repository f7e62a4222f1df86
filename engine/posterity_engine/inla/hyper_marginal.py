"""A hyperparameter's marginal density between the points of the lattice."""

import functools

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.inla.lattice import Lattice
from posterity_engine.posterior.marginal import Curve
from posterity_engine.priors.hyperparameter import Hyperparameter

_SUBDIVISIONS = 48
_STENCIL = 6


def hyper_marginal(hyperparameter: Hyperparameter, lattice: Lattice) -> Curve:
    """The log likelihood is interpolated by local quintics; the prior is exact."""
    runs = lattice.runs()
    t = np.concatenate([np.linspace(run[0].t, run[-1].t, (len(run) - 1) * _SUBDIVISIONS + 1) for run in runs])
    log_likelihood = np.concatenate([_interpolate(np.array([p.log_likelihood for p in run])) for run in runs])
    log_density = log_likelihood + hyperparameter.log_prior(t)
    density = np.exp(log_density - log_density.max())
    ends = np.cumsum([(len(run) - 1) * _SUBDIVISIONS + 1 for run in runs])
    # Between two runs the density is nil; the ends that face a gap must not bridge it.
    density[np.concatenate([ends[:-1] - 1, ends[:-1]])] = 0.0
    value = hyperparameter.value(t)
    mass = (density[1:] + density[:-1]) * np.diff(t) / 2
    cdf = np.concatenate([[0.0], np.cumsum(mass)])
    return Curve(value, density * np.exp(-hyperparameter.log_jacobian(t)) / cdf[-1], cdf / cdf[-1])


def _interpolate(values: Floats) -> Floats:
    order = min(_STENCIL, len(values))
    cells = np.arange(len(values) - 1)
    first = np.clip(cells - (order // 2 - 1), 0, len(values) - order)
    windows = values[first[:, None] + np.arange(order)]
    inside = _lagrange(order)[cells - first] @ windows[:, :, None]
    return np.append(inside, values[-1])


@functools.cache
def _lagrange(order: int) -> Floats:
    """Weights of `order` even nodes: (cell, subdivision, node)."""
    places = np.arange((order - 1) * _SUBDIVISIONS) / _SUBDIVISIONS
    weights = np.vander(places, order) @ np.linalg.inv(np.vander(np.arange(order, dtype=float)))
    return weights.reshape(order - 1, _SUBDIVISIONS, order)
