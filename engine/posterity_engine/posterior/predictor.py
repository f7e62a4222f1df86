"""The predictor of new rows. Group effects are conditioned on, set to zero, or integrated out; others are extended."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.effects.group import GroupEffect
from posterity_engine.formula.groups import UNSEEN
from posterity_engine.linalg.normal import SparseNormal
from posterity_engine.model.new_rows import NewRows
from posterity_engine.posterior.fitted import predictor_of_mean
from posterity_engine.posterior.mixture import Mixture
from posterity_engine.posterior.posterior import ApproximatePosterior, Posterior
from posterity_engine.posterior.sample import Sample

CONDITIONAL, ZERO, INTEGRATED = GROUP_TREATMENTS = ("conditional", "zero", "integrated")


class Behind(NamedTuple):
    """Marginals of some rows' predictors: all mixtures, or all samples."""

    expected: Any
    new: Any  # a new observation's
    typical: Any  # with the groups that are to be averaged over at zero
    averaged: Floats | None  # the variance that those add, as (points, rows)


class Predictor:
    """Its marginals, a piece at a time."""

    def __init__(self, posterior: Posterior, rows: NewRows, groups: str, seed: int) -> None:
        self._posterior, self._rows, self._groups, self._seed = posterior, rows.design, groups, seed
        layout, unseen = posterior.layout, np.full(rows.design.count, UNSEEN)
        self._locations = [
            replace(location, codes=unseen) if isinstance(effect, GroupEffect) and groups != CONDITIONAL else location
            for effect, location in zip(layout.effects, rows.locations, strict=True)
        ]
        loadings = layout.loadings(self._locations)
        self._first_slots = np.cumsum([0, *(len(each.place) for each in loadings)])
        self._effects, keys = layout.rows(loadings, rows.design.count, posterior.keys)
        if isinstance(posterior, ApproximatePosterior) and len(keys) > len(posterior.keys):
            self._posterior = _covering(posterior, keys)

    def marginals(self, piece: slice) -> Behind:
        posterior, matrix, effects = self._posterior, self._rows.matrix(piece), self._effects.piece(piece)
        values, drawn, averaged = None, list[Floats](), list[Floats]()
        each = zip(posterior.layout.split(posterior.parameters), self._locations, self._first_slots, strict=False)
        for (effect, own), location, slot in each:
            treatment = self._groups if isinstance(effect, GroupEffect) else CONDITIONAL
            if treatment == ZERO or (extension := effect.extension(location, piece, own)) is None:
                continue
            (averaged if treatment == INTEGRATED else drawn).append(extension.variance)
            if extension.gain is not None:
                values = np.tile(effects.value, (len(own), 1, 1)) if values is None else values
                values[:, slot : slot + extension.gain.shape[1]] *= extension.gain
        offset = self._rows.offset[piece] + posterior.shift @ matrix
        known = self._widened(posterior.marginals(posterior.transform.T @ matrix, effects, offset, values), drawn, 2)
        if not averaged:
            return Behind(known, known, known, None)
        variance = np.sum(averaged, axis=0)
        if isinstance(known, Sample):
            expected: Any = Sample(predictor_of_mean(posterior, known.draws, variance))
        else:
            expected = known.mapped(predictor_of_mean(posterior, known.nodes(), variance))
        return Behind(expected, self._widened(known, averaged, 5), known, variance)

    def _widened(self, known: Mixture | Sample, variances: list[Floats], stream: int) -> Mixture | Sample:
        if not variances:
            return known
        variance = np.sum(variances, axis=0)
        if isinstance(known, Sample):
            # Only marginals are wanted, so all rows can share their normal draws.
            noise = np.random.default_rng([self._seed, stream]).standard_normal((len(variance), 1))
            return Sample(known.draws + np.sqrt(variance) * noise)
        sd = np.sqrt(np.square(known.sd) + variance)
        return known._replace(sd=sd, skew=known.skew * (known.sd / (sd + 1e-300)) ** 3)


def _covering(posterior: ApproximatePosterior, keys: Indices) -> ApproximatePosterior:
    """With u's covariance at pairs of elements that no fitted row joined as well."""
    structure, latent = posterior.layout.analyse(keys).structure(), posterior.latent
    entries = np.zeros((len(latent.weight), len(keys)))
    entries[:, np.searchsorted(keys, posterior.keys)] = latent.entries
    covariance = np.array([SparseNormal(structure, own).covariance() for own in entries])
    return replace(posterior, keys=keys, latent=latent._replace(entries=entries, covariance=covariance))
