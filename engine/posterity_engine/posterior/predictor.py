"""The predictor of new rows. Group effects are conditioned on, set to zero, or integrated out; others are extended."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.effects.effect import Effect, Location
from posterity_engine.formula.design import GroupRows
from posterity_engine.linalg.rows import EffectRows
from posterity_engine.model.new_rows import CONDITIONAL, INTEGRATED, ZERO, NewRows
from posterity_engine.posterior.fitted import predictor_of_mean
from posterity_engine.posterior.mixture import Mixture
from posterity_engine.posterior.posterior import Posterior, SampledPosterior
from posterity_engine.posterior.sample import Sample


class Behind(NamedTuple):
    """Marginals of some rows' predictors: all mixtures, or all samples."""

    expected: Any
    new: Any  # a new observation's
    typical: Any  # with the groups that are to be averaged over at zero
    averaged: Floats | None  # the variance that those add, as (points, rows)


class Parts(NamedTuple):
    combinations: tuple[Floats, EffectRows, Floats, Floats | None]  # as `Posterior.marginals` takes them
    # The variances, as (points, rows), of what the fit leaves open and of the groups that are to be averaged over.
    drawn: list[Floats]
    averaged: list[Floats]


class Predictor:
    """Its marginals, a piece at a time."""

    def __init__(self, posterior: Posterior, rows: NewRows, seed: int) -> None:
        self._rows, self._locations, self._seed, layout = rows.design, rows.locations, seed, posterior.layout
        self._treatments = [
            rows.groups if isinstance(each, GroupRows) and not each.is_given else CONDITIONAL for each in rows.locations
        ]
        loadings = layout.loadings(rows.locations)
        self._first_slots = np.cumsum([0, *(len(each.place) for each in loadings)])
        self._effects, keys = layout.rows(loadings, rows.design.count, posterior.keys)
        self.posterior = posterior.covering(keys) if len(keys) > len(posterior.keys) else posterior

    def parts(self, piece: Any, points: slice = slice(None)) -> Parts:
        """For a slice of the rows, or a list of them."""
        posterior, matrix, effects = self.posterior, self._rows.matrix(piece), self._effects.piece(piece)
        values, drawn, averaged = None, list[Floats](), list[Floats]()
        for (effect, own, location, treatment), slot in zip(self._owned(), self._first_slots, strict=False):
            if treatment == ZERO or (extension := effect.extension(location, piece, own[points])) is None:
                continue
            (averaged if treatment == INTEGRATED else drawn).append(extension.variance)
            if extension.gain is not None:
                values = np.tile(effects.value, (len(extension.gain), 1, 1)) if values is None else values
                values[:, slot : slot + extension.gain.shape[1]] *= extension.gain
        offset = self._rows.offset[piece] + posterior.shift @ matrix
        return Parts((posterior.transform.T @ matrix, effects, offset, values), drawn, averaged)

    def marginals(self, piece: Any) -> Behind:
        posterior, (combinations, drawn, averaged) = self.posterior, self.parts(piece)
        known = posterior.marginals(*combinations)
        known = self._extended(known, np.sum(drawn, axis=0), piece) if drawn else known
        if not averaged:
            return Behind(known, known, known, None)
        variance = np.sum(averaged, axis=0)
        if isinstance(known, Sample):
            expected: Any = Sample(predictor_of_mean(posterior, known.draws, variance))
        else:
            expected = known.mapped(predictor_of_mean(posterior, known.nodes(), variance))
        return Behind(expected, self._in_new_groups(known, variance, piece), known, variance)

    def _owned(self) -> Iterator[tuple[Effect, Floats, Location, str]]:
        """Each effect with its hyperparameters, the rows' place in it, and its treatment."""
        split = self.posterior.layout.split(self.posterior.parameters)
        for (effect, own), location, treatment in zip(split, self._locations, self._treatments, strict=True):
            yield effect, own, location, treatment

    def _extended(self, known: Any, variance: Floats, piece: slice) -> Mixture | Sample:
        return self._widened(known, variance, 2)

    def _in_new_groups(self, known: Any, variance: Floats, piece: slice) -> Mixture | Sample:
        return self._widened(known, variance, 5)

    def _widened(self, known: Mixture | Sample, variance: Floats, stream: int) -> Mixture | Sample:
        if isinstance(known, Sample):
            # Only marginals are wanted, so all rows can share their normal draws.
            noise = np.random.default_rng([self._seed, stream]).standard_normal((len(variance), 1))
            return Sample(known.draws + np.sqrt(variance) * noise)
        sd = np.sqrt(np.square(known.sd) + variance)
        return known._replace(sd=sd, skew=known.skew * (known.sd / (sd + 1e-300)) ** 3)


class JointPredictor(Predictor):
    """Its draws are joint across rows: those of an unseen group share its effect, and a forecast is one path."""

    def __init__(self, posterior: SampledPosterior, rows: NewRows, seed: int) -> None:
        super().__init__(posterior, rows, seed)
        generator = np.random.default_rng([seed, 2])
        self._fresh = [
            fresh
            for effect, own, location, treatment in self._owned()
            if treatment == CONDITIONAL
            for fresh in effect.fresh(location, own, generator)
        ]

    def _extended(self, known: Sample, variance: Floats, piece: slice) -> Sample:
        return Sample(known.draws + sum(fresh.piece(piece) for fresh in self._fresh))

    def _in_new_groups(self, known: Sample, variance: Floats, piece: slice) -> Sample:
        noise = np.random.default_rng([self._seed, 5, piece.start]).standard_normal(variance.shape)
        return Sample(known.draws + np.sqrt(variance) * noise)
