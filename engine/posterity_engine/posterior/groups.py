"""Group effects in predictions: conditioned on, set to zero, or integrated out."""

from dataclasses import replace
from typing import Any

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.formula.design import DesignRows
from posterity_engine.formula.groups import UNSEEN
from posterity_engine.linalg.normal import SparseNormal
from posterity_engine.linalg.rows import EffectRows
from posterity_engine.linalg.symbolic import analyse
from posterity_engine.posterior.mixture import Mixture
from posterity_engine.posterior.posterior import ApproximatePosterior, Posterior
from posterity_engine.posterior.response_scale import FITTED_MEAN, response_moments
from posterity_engine.posterior.sample import Sample

CONDITIONAL, ZERO, INTEGRATED = GROUP_TREATMENTS = ("conditional", "zero", "integrated")


class Predictor:
    """The marginals of new rows' predictors, a piece at a time."""

    def __init__(self, posterior: Posterior, rows: DesignRows, groups: str, seed: int) -> None:
        self._posterior, self._rows, self._groups, self._seed = posterior, rows, groups, seed
        self._effects = EffectRows.none(rows.count)
        if groups == CONDITIONAL:
            self._effects, keys = posterior.layout.rows(rows, posterior.keys)
            if isinstance(posterior, ApproximatePosterior) and len(keys) > len(posterior.keys):
                self._posterior = _covering(posterior, keys)
        # For each effect that some rows draw anew: its covariance root, and those rows' loadings.
        self._drawn = [
            (effect.covariance_root(values), effect.loadings(rows) * is_new)
            for effect, values in posterior.layout.split(posterior.parameters)
            if (is_new := (effect.on(rows).codes == UNSEEN) | (groups == INTEGRATED)).any() and groups != ZERO
        ]

    def marginals(self, piece: slice) -> tuple[Any, Any]:
        """The predictor behind `expected`, and that behind a new observation: two mixtures, or two samples."""
        posterior, matrix = self._posterior, self._rows.matrix(piece)
        offset = self._rows.offset[piece] + posterior.shift @ matrix
        known = posterior.marginals(posterior.transform.T @ matrix, self._effects.piece(piece), offset)
        if not self._drawn:
            return known, known
        variance = np.sum(
            [np.square(root.transpose(0, 2, 1) @ z[:, piece]).sum(axis=1) for root, z in self._drawn], axis=0
        )
        is_integrated = self._groups == INTEGRATED
        if isinstance(known, Sample):
            # Only marginals are wanted, so all rows can share their normal draws.
            noise = np.random.default_rng([self._seed, 2]).standard_normal((len(variance), 1))
            drawn = Sample(known.draws + np.sqrt(variance) * noise)
            return Sample(_link_of_mean(posterior, known.draws, variance)) if is_integrated else drawn, drawn
        sd = np.sqrt(np.square(known.sd) + variance)
        whole = known._replace(sd=sd, skew=known.skew * (known.sd / (sd + 1e-300)) ** 3)
        return _averaged(posterior, known, variance) if is_integrated else whole, whole


def _covering(posterior: ApproximatePosterior, keys: Indices) -> ApproximatePosterior:
    """With u's covariance at pairs of groups that no fitted row joined as well."""
    rows, columns = posterior.layout.unkey(keys)
    structure, latent = analyse(posterior.layout.size, rows, columns).structure(), posterior.latent
    entries = np.zeros((len(latent.weight), len(keys)))
    entries[:, np.searchsorted(keys, posterior.keys)] = latent.entries
    covariance = np.array([SparseNormal(structure, own).covariance(rows, columns) for own in entries])
    return replace(posterior, keys=keys, latent=latent._replace(entries=entries, covariance=covariance))


def _link_of_mean(posterior: Posterior, eta: Floats, variance: Floats) -> Floats:
    """Of the mean over groups whose effects add this variance."""
    if not posterior.likelihood.bend:
        return eta
    sd = np.sqrt(np.broadcast_to(variance, eta.shape)).reshape(1, -1)
    population = Mixture(np.ones(1), eta.reshape(1, -1), sd, np.zeros_like(sd))
    extra, cap = np.ones(eta.size), np.full(eta.size, np.inf)
    mean = response_moments(posterior.likelihood, posterior.parameters[:1], extra, population, cap)[FITTED_MEAN]
    highest = 1 - 1e-15 if posterior.family.counts_successes else 1e300
    return posterior.link.apply(np.clip(mean, 1e-300, highest)).reshape(eta.shape)


def _averaged(posterior: Posterior, known: Mixture, variance: Floats) -> Mixture:
    """`_link_of_mean` is nearly quadratic across a component, so three points give its shape."""
    if not posterior.likelihood.bend:
        return known
    eta = known.mean + np.sqrt(3) * np.array([-1.0, 0.0, 1.0])[:, None, None] * known.sd
    low, middle, high = _link_of_mean(posterior, eta, variance)
    slope, bend = (high - low) / np.sqrt(12), (high + low - 2 * middle) / 6
    return Mixture(
        known.weight, middle + bend, np.hypot(slope, np.sqrt(2) * bend), known.skew + 6 * bend / (slope + 1e-300)
    )
