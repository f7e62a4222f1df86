"""The coefficients and hyperparameters that a result names, from draws of x and of every hyperparameter's value."""

from dataclasses import dataclass

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.effects.layout import Layout
from posterity_engine.model.model import Model


@dataclass(frozen=True)
class Reported:
    """The free ones only, the coefficients first. One whose name another column of the draws has is in backticks."""

    names: list[str]
    shift: Floats
    transform: Floats
    bounds: Floats  # (names, 2)
    places: Indices  # of the hyperparameters among the values
    layout: Layout

    @classmethod
    def of(cls, model: Model) -> "Reported":
        free, slots, basis = np.flatnonzero(model.is_free).tolist(), model.hyperparameter_slots, model.basis
        places = {place: each for place, each in enumerate(slots) if each and each.fixed is None}
        others = [each.name for each in places.values()]
        taken = {*others, "chain", "draw"}
        names = [f"`{name}`" if name in taken else name for name in (model.names[j] for j in free)] + others
        bounds = [model.other_priors[j].support if j in model.other_priors else (-np.inf, np.inf) for j in free]
        bounds += [(each.lower, each.upper) for each in places.values()]
        return cls(
            names, basis.shift[free], basis.transform[free], np.array(bounds), np.array(list(places), int), model.layout
        )

    def values(self, parameters: Floats, x: Floats) -> Floats:
        """(names, draws)."""
        parameters = parameters.copy()
        for effect, own in self.layout.split(parameters):
            if effect.width > 2:
                own[:, effect.width :] = effect.correlations(own)
        values = np.vstack([self.shift[:, None] + self.transform @ x.T, parameters.T[self.places]])
        return np.clip(values, *self.bounds.T[..., None], out=values)  # against rounding
