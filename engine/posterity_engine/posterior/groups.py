"""Group effects in predictions: conditioned on, set to zero, or integrated out."""

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.formula.design import DesignRows
from posterity_engine.formula.groups import UNSEEN
from posterity_engine.linalg.normal import SparseNormal
from posterity_engine.linalg.rows import EffectRows
from posterity_engine.linalg.symbolic import analyse
from posterity_engine.posterior.latent import Latent, project
from posterity_engine.posterior.mixture import Mixture
from posterity_engine.posterior.posterior import Posterior
from posterity_engine.posterior.response_scale import FITTED_MEAN, response_moments

CONDITIONAL, ZERO, INTEGRATED = GROUP_TREATMENTS = ("conditional", "zero", "integrated")


class Predictor:
    """The marginals of new rows' predictors, a piece at a time."""

    def __init__(self, posterior: Posterior, rows: DesignRows, groups: str) -> None:
        self._posterior, self._rows, self._groups = posterior, rows, groups
        self._latent, self._effects = posterior.latent, EffectRows.none(rows.count)
        if groups == CONDITIONAL:
            self._effects, keys = posterior.layout.rows(rows, posterior.keys)
            self._latent = self._latent if len(keys) == len(posterior.keys) else _covering(posterior, keys)
        # For each effect that some rows draw anew: its covariance root, and those rows' loadings.
        self._drawn = [
            (effect.covariance_root(values), effect.loadings(rows) * is_new)
            for effect, values in posterior.layout.split(posterior.parameters)
            if (is_new := (effect.on(rows).codes == UNSEEN) | (groups == INTEGRATED)).any() and groups != ZERO
        ]

    def marginals(self, piece: slice) -> tuple[Mixture, Mixture]:
        """The predictor behind `expected`, and that behind a new observation."""
        posterior, matrix = self._posterior, self._rows.matrix(piece)
        offset = self._rows.offset[piece] + posterior.shift @ matrix
        known = project(self._latent, posterior.transform.T @ matrix, self._effects.piece(piece), offset).marginals
        if not self._drawn:
            return known, known
        variance = np.sum(
            [np.square(root.transpose(0, 2, 1) @ z[:, piece]).sum(axis=1) for root, z in self._drawn], axis=0
        )
        sd = np.sqrt(np.square(known.sd) + variance)
        whole = known._replace(sd=sd, skew=known.skew * (known.sd / (sd + 1e-300)) ** 3)
        return _averaged(posterior, known, variance) if self._groups == INTEGRATED else whole, whole


def _covering(posterior: Posterior, keys: Indices) -> Latent:
    """With u's covariance at pairs of groups that no fitted row joined as well."""
    rows, columns = posterior.layout.unkey(keys)
    structure, latent = analyse(posterior.layout.size, rows, columns).structure(), posterior.latent
    entries = np.zeros((len(latent.weight), len(keys)))
    entries[:, np.searchsorted(keys, posterior.keys)] = latent.entries
    covariance = np.array([SparseNormal(structure, own).covariance(rows, columns) for own in entries])
    return latent._replace(entries=entries, covariance=covariance)


def _averaged(posterior: Posterior, known: Mixture, variance: Floats) -> Mixture:
    """The link of the mean over groups. It is nearly quadratic across a component, so three points give its shape."""
    if not posterior.likelihood.bend:
        return known
    eta = (known.mean + np.sqrt(3) * np.array([-1.0, 0.0, 1.0])[:, None, None] * known.sd).reshape(1, -1)
    population = Mixture(np.ones(1), eta, np.tile(np.sqrt(variance).ravel(), 3)[None], np.zeros_like(eta))
    extra, cap = np.ones(eta.size), np.full(eta.size, np.inf)
    mean = response_moments(posterior.likelihood, posterior.parameters[:1], extra, population, cap)[FITTED_MEAN]
    highest = 1 - 1e-15 if posterior.family.counts_successes else 1e300
    low, middle, high = posterior.link.apply(np.clip(mean, 1e-300, highest)).reshape(3, *variance.shape)
    slope, bend = (high - low) / np.sqrt(12), (high + low - 2 * middle) / 6
    return Mixture(
        known.weight, middle + bend, np.hypot(slope, np.sqrt(2) * bend), known.skew + 6 * bend / (slope + 1e-300)
    )
