"""Each hyperparameter's marginal density, from a lattice or from a cloud's proposal."""

import functools

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.inla.cloud import Cloud, Proposal
from posterity_engine.inla.conditional import Conditional
from posterity_engine.inla.lattice import Lattice
from posterity_engine.inla.population import Population
from posterity_engine.posterior.marginal import Curve, smooth_sample
from posterity_engine.priors.hyperparameter import Hyperparameter

_SUBDIVISIONS = 48
_STENCIL = 6
_DRAWS = 8192
_UNKNOWN = np.linspace(-5, 5, 201)  # around a single point, t is taken as standard normal


def hyper_marginals(conditional: Conditional, lattice: Lattice) -> dict[str, Curve]:
    if not isinstance(lattice, Cloud):
        curves = zip(conditional.free, curves_over_t(conditional, lattice), strict=True)
        return {each.name: _over_values(each, curve) for each, curve in curves}
    modes = [(mass, _of_source(conditional, source)) for mass, source in lattice.sources]
    return {name: Curve.mixed([(mass, curves[name]) for mass, curves in modes]) for name in modes[0][1]}


def curves_over_t(conditional: Conditional, lattice: Lattice) -> list[Curve]:
    if isinstance(lattice, Cloud):
        modes = [[(mass, curve) for curve in _over_t(source)] for mass, source in lattice.sources]
        return [Curve.mixed(list(parts)) for parts in zip(*modes, strict=True)]
    if len(lattice.points) > 1:
        return [_between_points(each, lattice) for each in conditional.free]
    ts = np.ravel(lattice.points[0].t)[: len(conditional.free)]
    return [Curve.normalised(t + _UNKNOWN, np.exp(-0.5 * _UNKNOWN**2)) for t in ts]


def _over_t(source: Proposal | Population) -> list[Curve]:
    return [_of_sample(t, source.weight) for t in source.ts.T] if isinstance(source, Population) else source.curves


def _of_source(conditional: Conditional, source: Proposal | Population) -> dict[str, Curve]:
    free = conditional.free
    curves = {each.name: _over_values(each, curve) for each, curve in zip(free, _over_t(source), strict=True)}
    if conditional.layout.vines(conditional.fixed[None]):
        if not isinstance(source, Population):
            source = Population(source.draw(_DRAWS, 1.0)[1], np.full(_DRAWS, 1 / _DRAWS), 0.0)
        # Past the first column, a correlation is a function of several partial ones.
        named = {each.name: each for each in free}
        for effect, values in conditional.layout.vines(conditional.values(source.ts)):
            for column in range(effect.width - 1, len(effect.pairs)):
                t = 2 * np.arctanh(effect.correlations(values)[:, column].clip(-1 + 1e-12, 1 - 1e-12))
                name = effect.correlation_names[column]
                curves[name] = _over_values(named[name], _of_sample(t, source.weight))
    return curves


def _over_values(hyperparameter: Hyperparameter, curve: Curve) -> Curve:
    t, density, cdf = curve
    return Curve(hyperparameter.value(t), density * np.exp(-hyperparameter.log_jacobian(t)), cdf)


def _between_points(hyperparameter: Hyperparameter, lattice: Lattice) -> Curve:
    """The log likelihood is interpolated by local quintics; the prior is exact."""
    runs = lattice.runs()
    t = np.concatenate([np.linspace(run[0].t, run[-1].t, (len(run) - 1) * _SUBDIVISIONS + 1) for run in runs])
    log_likelihood = np.concatenate([_interpolate(np.array([p.log_likelihood for p in run])) for run in runs])
    log_density = log_likelihood + hyperparameter.log_prior(t)
    density = np.exp(log_density - log_density.max())
    ends = np.cumsum([(len(run) - 1) * _SUBDIVISIONS + 1 for run in runs])
    # Between two runs the density is nil; the ends that face a gap must not bridge it.
    density[np.concatenate([ends[:-1] - 1, ends[:-1]])] = 0.0
    return Curve.normalised(t, density)


def _of_sample(values: Floats, weight: Floats) -> Curve:
    order = np.argsort(values)
    return smooth_sample(values[order], weight[order])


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
