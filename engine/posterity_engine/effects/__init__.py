"""Latent effects: terms with many coefficients that share a prior governed by hyperparameters.

A new one is one module and one entry here. Group terms have a syntax of their own.
"""

from posterity_engine.effects.ar1 import Ar1
from posterity_engine.effects.besag import Besag
from posterity_engine.effects.bym2 import Bym2
from posterity_engine.effects.random_walk import Rw1, Rw2
from posterity_engine.effects.spline import Spline
from posterity_engine.effects.structured import Structured

EFFECTS: dict[str, type[Structured]] = {"rw1": Rw1, "rw2": Rw2, "ar1": Ar1, "s": Spline, "besag": Besag, "bym2": Bym2}
SIGNATURES = {name: kind.arguments for name, kind in EFFECTS.items()}
