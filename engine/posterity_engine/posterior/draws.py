"""Joint draws of the coefficients, hyperparameters and effects, from a posterior of either kind."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import special

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.linalg.normal import SparseNormal
from posterity_engine.linalg.rows import EffectRows
from posterity_engine.posterior.latent import Latent, project
from posterity_engine.posterior.mixture import warped
from posterity_engine.posterior.posterior import ApproximatePosterior, Posterior, SampledPosterior
from posterity_engine.posterior.sample import Sample, predictors


@dataclass(frozen=True)
class ApproximateDraws(SampledPosterior):
    """Independent draws from an approximation. x has its skew; each combination of u gets its own when taken."""

    point: Indices  # of the approximation, for each draw
    hyperparameters: Floats  # (draws, the reported ones), which are not confined to the points
    local: Latent  # of u given x
    noise: Floats  # (draws, as `local` has them): the normal part of each u; empty where that is the whole

    def reported_draws(self) -> Floats:
        return np.vstack([super().reported_draws()[: len(self.reported.shift)], self.hyperparameters.T])

    def marginals(self, design: Floats, effects: EffectRows, offset: Floats, values: Floats | None = None) -> Sample:
        found = super().marginals(design, effects, offset, values)
        if self.noise.size and len(effects.place):
            none, at_points = np.zeros((1, len(offset))), None
            if values is not None:
                at_points = np.zeros((len(self.local.weight), *values.shape[1:]))
                at_points[self.point] = values
            normal = predictors(self.noise, none, effects, none[0], effects.value[None] if values is None else values)
            skewed, _, widened, _ = project(self.local, none, effects, none[0], at_points)
            plain_sd = np.sqrt(np.maximum(np.square(skewed.sd) - widened, 1e-300))
            found.draws += warped(skewed, self.point, np.clip(normal / plain_sd[self.point], -9, 9)) - normal
        return found

    def at(self, draws: slice | Indices) -> Self:
        own = {name: getattr(self, name)[draws] for name in ("point", "hyperparameters", "noise")}
        return replace(super().at(draws), **own)

    def covering(self, keys: Indices) -> Self:
        return replace(self, keys=keys, local=self._covered(self.local, keys)) if self.noise.size else self


def as_draws(posterior: Posterior, count: int, seed: int, with_effects: bool = True) -> SampledPosterior:
    """A sampled posterior has at most the draws that it holds. Leaving out the effects changes no other draw."""
    if isinstance(posterior, SampledPosterior):
        return posterior.thinned(count)
    assert isinstance(posterior, ApproximatePosterior)
    generator, latent, places = np.random.default_rng([seed, 4]), posterior.latent, posterior.reported.places
    point = np.searchsorted(np.cumsum(latent.weight), (generator.permutation(count) + generator.random(count)) / count)
    point = np.minimum(point, len(latent.weight) - 1)
    hyperparameters, parameters = _hyperparameters(posterior, point, generator).T, posterior.parameters[point]
    of_family = places < posterior.layout.leading
    parameters[:, places[of_family]] = hyperparameters[:, of_family]
    whole, noise = _latent(posterior, point, generator, with_effects and posterior.layout.size > 0)
    numbers = np.array([np.zeros(count, int), np.arange(count)])
    own = {"point": point, "hyperparameters": hyperparameters, "local": latent.given_x(), "noise": noise}
    return ApproximateDraws.beside(posterior, parameters, whole, numbers, **own)


def draws_table(names: list[str], values: Floats, numbers: np.ndarray) -> pa.Table:
    """`values` is (names, draws), and `numbers` the chain and the place of each draw, from 0."""
    return pa.Table.from_arrays([*(numbers + 1).astype(np.int32), *values], ["chain", "draw", *names])


def joint_draws(posterior: Posterior, count: int, seed: int, effects: list[str]) -> tuple[Floats, np.ndarray]:
    """The reported parameters and then the levels of these effects, as `draws_table` takes them.

    A sampled posterior gives the draws that it holds, whatever the `count`.
    """
    drawn = posterior if isinstance(posterior, SampledPosterior) else as_draws(posterior, count, seed, bool(effects))
    of_effects = (drawn.effect_marginals(drawn.layout.level_rows(name, drawn.keys)).draws.T for name in effects)
    return np.vstack([drawn.reported_draws(), *of_effects]), drawn.numbers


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
    posterior: ApproximatePosterior, point: Indices, generator: np.random.Generator, with_effects: bool
) -> tuple[Floats, Floats]:
    """(x, u), and the `noise`. A Cornish-Fisher term gives every combination of x its third cumulant at once."""
    latent, size, effect_size = posterior.latent, posterior.transform.shape[1], posterior.layout.size * with_effects
    structure = posterior.layout.analyse(posterior.keys).structure() if with_effects else None
    whole = np.empty((len(point), size + effect_size))
    noise = np.zeros((len(point), (1 + effect_size) * (with_effects and bool(latent.local_third.any()))))
    [for_effects] = generator.spawn(1)
    for k in np.unique(point):
        chosen, rows = np.flatnonzero(point == k), latent.root[k] @ latent.skew_rows[k]
        z = generator.standard_normal((len(chosen), size))
        z += (np.square(z @ rows) - np.square(rows).sum(axis=0)) @ (rows * latent.third[k] / 6).T
        away = z @ latent.root[k]
        whole[chosen, :size] = latent.mean[k, :size] + away
        if structure is not None:
            normal = SparseNormal(structure, latent.entries[k]).draw(for_effects, len(chosen)).T
            whole[chosen, size:] = latent.mean[k, size:] - away @ latent.coupling[k].T + normal
            if noise.size:
                noise[chosen, 1:] = normal
    return whole, noise
