"""A fitted model: enough to summarise, to predict and to draw from, with no need of the data."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.effects.layout import Layout
from posterity_engine.families.callbacks import Likelihood
from posterity_engine.families.family import Family
from posterity_engine.families.links import Link
from posterity_engine.formula.design import Design
from posterity_engine.linalg.rows import EffectRows
from posterity_engine.posterior.latent import Latent, project
from posterity_engine.posterior.marginal import Curve
from posterity_engine.posterior.mixture import Mixture
from posterity_engine.posterior.reported import Reported
from posterity_engine.posterior.sample import Sample, pieces_of, predictors

_PIECE = 4096


@dataclass(frozen=True)
class Posterior:
    design: Design
    family: Family
    link: Link
    layout: Layout
    reported: Reported
    keys: Indices  # of the entries of u's precision
    shift: Floats  # the coefficients are shift + transform x
    transform: Floats
    parameters: Floats  # (points or draws, every hyperparameter), in the layout's order
    predictor_moments: int  # how many of the mean and the sd exist
    response_moments: int

    @cached_property
    def likelihood(self) -> Likelihood:
        """Of a new observation, which is never censored."""
        return self.family.likelihood(self.link)

    def marginals(
        self, design: Floats, effects: EffectRows, offset: Floats, values: Floats | None = None
    ) -> Mixture | Sample:
        """Of offset + design' x + effects' u. With `values`, the effects have those at each point in turn."""
        raise NotImplementedError

    def effect_marginals(self, rows: EffectRows) -> Any:
        """The `marginals` of these combinations of u."""
        count = rows.place.shape[1]
        return self.marginals(np.zeros((self.transform.shape[1], count)), rows, np.zeros(count))

    def pieces(self, count: int) -> list[slice]:
        """Ranges of this many marginals, to be taken one at a time."""
        raise NotImplementedError

    def covering(self, keys: Indices) -> Self:
        """Ready for rows that join pairs of u's elements that no fitted row joined."""
        return self

    def _covered(self, latent: Latent, keys: Indices) -> Latent:
        return latent.covering(self.layout.analyse(keys).structure(), np.searchsorted(keys, self.keys), len(keys))


@dataclass(frozen=True)
class ApproximatePosterior(Posterior):
    latent: Latent
    coefficients: Mixture  # the reported ones
    hyperparameters: dict[str, Curve]

    def marginals(self, design: Floats, effects: EffectRows, offset: Floats, values: Floats | None = None) -> Mixture:
        return project(self.latent, design, effects, offset, values).marginals

    def pieces(self, count: int) -> list[slice]:
        return [slice(start, start + _PIECE) for start in range(0, count, _PIECE)]

    def covering(self, keys: Indices) -> Self:
        return replace(self, keys=keys, latent=self._covered(self.latent, keys))


@dataclass(frozen=True)
class SampledPosterior(Posterior):
    """Some of a run's draws, evenly spaced."""

    latent: Floats  # (draws, x and u)
    numbers: np.ndarray  # (2, draws): the chain of each, and its place there, from 0

    @classmethod
    def beside(cls, other: Posterior, parameters: Floats, latent: Floats, numbers: np.ndarray, **more: Any) -> Self:
        shared = {each.name: getattr(other, each.name) for each in fields(Posterior) if each.name != "parameters"}
        return cls(**shared, parameters=parameters, latent=latent, numbers=numbers, **more)

    def reported_draws(self) -> Floats:
        """(reported names, draws)."""
        return self.reported.values(self.parameters, self.latent[:, : self.transform.shape[1]])

    def marginals(self, design: Floats, effects: EffectRows, offset: Floats, values: Floats | None = None) -> Sample:
        return Sample(
            predictors(self.latent, design, effects, offset, effects.value[None] if values is None else values)
        )

    def pieces(self, count: int) -> list[slice]:
        return pieces_of(count, len(self.latent))

    def at(self, draws: slice | Indices) -> Self:
        return replace(
            self, parameters=self.parameters[draws], latent=self.latent[draws], numbers=self.numbers[:, draws]
        )

    def thinned(self, count: int) -> Self:
        return self if count >= len(self.latent) else self.at(np.arange(count) * len(self.latent) // count)
