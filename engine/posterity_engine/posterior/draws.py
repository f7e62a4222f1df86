"""Joint draws of the coefficients, hyperparameters and effects, from a posterior of either kind."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import special

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.linalg.normal import SparseNormal
from posterity_engine.linalg.rows import EffectRows
from posterity_engine.posterior.mixture import warped
from posterity_engine.posterior.posterior import ApproximatePosterior, Posterior, SampledPosterior


def draws_table(names: list[str], values: Floats, numbers: np.ndarray) -> pa.Table:
    """`values` is (names, draws), and `numbers` the chain and the place of each draw, from 0."""
    return pa.Table.from_arrays([*(numbers + 1).astype(np.int32), *values], ["chain", "draw", *names])


def joint_draws(posterior: Posterior, count: int, seed: int, effects: list[str]) -> tuple[Floats, np.ndarray]:
    """The reported parameters and then the levels of these effects, as `draws_table` takes them.

    A sampled posterior gives the draws that it holds, whatever the `count`.
    """
    size, levels = posterior.transform.shape[1], [posterior.layout.level_rows(name, posterior.keys) for name in effects]
    if isinstance(posterior, SampledPosterior):
        values = posterior.reported.values(posterior.parameters, posterior.latent[:, :size])
        return np.vstack([values, *(posterior.effect_marginals(rows).draws.T for rows in levels)]), posterior.numbers
    assert isinstance(posterior, ApproximatePosterior)
    generator, weight = np.random.default_rng([seed, 4]), posterior.latent.weight
    point = np.searchsorted(np.cumsum(weight), (generator.permutation(count) + generator.random(count)) / count)
    point = np.minimum(point, len(weight) - 1)
    hyperparameters = _hyperparameters(posterior, point, generator)
    coefficients, *of_effects = _latent(posterior, point, levels, generator)
    return np.vstack([coefficients, hyperparameters, *of_effects]), np.array([np.zeros(count, int), np.arange(count)])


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
    posterior: ApproximatePosterior, point: Indices, levels: list[EffectRows], generator: np.random.Generator
) -> list[Floats]:
    """The coefficients, then each effect. Each point's normal is the copula of the skewed marginals."""
    latent, transform = posterior.latent, posterior.reported.transform
    marginals = [posterior.coefficients, *map(posterior.effect_marginals, levels)]
    structure = posterior.layout.analyse(posterior.keys).structure() if levels else None
    found = [np.empty((each.mean.shape[1], len(point))) for each in marginals]
    normal = latent._replace(local_widening=0 * latent.local_widening)
    sds = [replace(posterior, latent=normal).effect_marginals(rows).sd + 1e-300 for rows in levels]
    [for_effects] = generator.spawn(1)  # so that asking for them changes no other draw
    for k in np.unique(point):
        chosen = np.flatnonzero(point == k)
        x = latent.root[k].T @ generator.standard_normal((transform.shape[1], len(chosen)))
        scores = [transform @ x / np.linalg.norm(transform @ latent.root[k].T, axis=1, keepdims=True)]
        if structure is not None:
            u = SparseNormal(structure, latent.entries[k]).draw(for_effects, len(chosen)) - latent.coupling[k] @ x
            combined = (sum(v[:, None] * u[p] for p, v in zip(rows.place, rows.value, strict=True)) for rows in levels)
            scores += [own / sd[k, :, None] for own, sd in zip(combined, sds, strict=True)]
        for out, mixture, own in zip(found, marginals, scores, strict=True):
            out[:, chosen] = warped(mixture, k, own)
    return found
