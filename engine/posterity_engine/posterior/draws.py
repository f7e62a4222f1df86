"""Joint draws of the coefficients, hyperparameters and effects, from a posterior of either kind."""

import numpy as np
import pyarrow as pa
from scipy import special

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.linalg.normal import SparseNormal
from posterity_engine.linalg.symbolic import analyse
from posterity_engine.posterior.mixture import warped
from posterity_engine.posterior.posterior import ApproximatePosterior, Posterior, SampledPosterior


def draws_table(names: list[str], values: Floats, numbers: np.ndarray) -> pa.Table:
    """`values` is (names, draws), and `numbers` the chain and the place of each draw, from 0."""
    return pa.Table.from_arrays([*(numbers + 1).astype(np.int32), *values], ["chain", "draw", *names])


def joint_draws(posterior: Posterior, count: int, seed: int, places: Indices) -> tuple[Floats, np.ndarray]:
    """The reported parameters and then these elements of u, as `draws_table` takes them.

    A sampled posterior gives the draws that it holds, whatever the `count`.
    """
    size = posterior.transform.shape[1]
    if isinstance(posterior, SampledPosterior):
        values = posterior.reported.values(posterior.parameters, posterior.latent[:, :size])
        return np.vstack([values, posterior.latent[:, size + places].T]), posterior.numbers
    assert isinstance(posterior, ApproximatePosterior)
    generator, weight = np.random.default_rng([seed, 4]), posterior.latent.weight
    point = np.searchsorted(np.cumsum(weight), (generator.permutation(count) + generator.random(count)) / count)
    point = np.minimum(point, len(weight) - 1)
    hyperparameters = _hyperparameters(posterior, point, generator)
    coefficients, effects = _latent(posterior, point, places, generator)
    return np.vstack([coefficients, hyperparameters, effects]), np.array([np.zeros(count, int), np.arange(count)])


def _hyperparameters(posterior: ApproximatePosterior, point: Indices, generator: np.random.Generator) -> Floats:
    """The points are blurred, keeping their correlation, and each hyperparameter then gets its own marginal by rank."""
    reported, weight = posterior.reported, posterior.latent.weight
    if not len(reported.places):
        return np.zeros((0, len(point)))
    values = posterior.parameters[:, reported.places]
    order = np.argsort(values, axis=0)
    scores = np.empty_like(values)
    middles = np.cumsum(weight[order], axis=0) - weight[order] / 2
    np.put_along_axis(scores, order, special.ndtri(middles.clip(1e-12, 1 - 1e-12)), axis=0)
    spread, axes = np.linalg.eigh(scores.T * weight @ scores)
    blur = min((weight @ weight) ** (1 / values.shape[1]) / 2, 0.6) if values.shape[1] > 1 else 1e-6
    noise = generator.standard_normal((len(point), len(axes))) @ (axes * np.sqrt(np.abs(spread) + 1e-12)).T
    ranks = np.argsort(np.argsort(scores[point] + blur * noise, axis=0), axis=0)
    chances = (ranks + generator.random(ranks.shape)) / len(point)
    curves = [posterior.hyperparameters[name] for name in reported.names[len(reported.shift) :]]
    return np.array([np.interp(p, curve.cdf, curve.x) for p, curve in zip(chances.T, curves, strict=True)])


def _latent(
    posterior: ApproximatePosterior, point: Indices, places: Indices, generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """Each point's normal is the copula of the skewed marginals."""
    latent, size, layout = posterior.latent, posterior.transform.shape[1], posterior.layout
    free = np.flatnonzero(posterior.transform.any(axis=1))
    marginals = posterior.coefficients.take(free), posterior.effect_marginals(places)
    structure = analyse(layout.size, *layout.unkey(posterior.keys)).structure() if len(places) else None
    coefficients, effects = np.empty((len(free), len(point))), np.empty((len(places), len(point)))
    [for_effects] = generator.spawn(1)  # so that asking for them changes no other draw
    for k in np.unique(point):
        chosen = np.flatnonzero(point == k)
        whitened, loading = generator.standard_normal((size, len(chosen))), posterior.transform[free] @ latent.root[k].T
        scores = loading @ whitened / np.linalg.norm(loading, axis=1, keepdims=True)
        coefficients[:, chosen] = warped(marginals[0], k, scores)
        if structure is not None:
            loading = -latent.coupling[k, places] @ latent.root[k].T
            own = SparseNormal(structure, latent.entries[k]).draw(for_effects, len(chosen))[places]
            sd = np.sqrt(np.square(loading).sum(axis=1) + latent.covariance[k, places])
            effects[:, chosen] = warped(marginals[1], k, (loading @ whitened + own) / sd[:, None])
    return coefficients, effects
