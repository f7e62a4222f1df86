"""The response distributions. A new family is one module and one entry here."""

from posterity_engine.families.binomial import BINOMIAL
from posterity_engine.families.gamma import GAMMA
from posterity_engine.families.gaussian import GAUSSIAN
from posterity_engine.families.negative_binomial import NEGATIVE_BINOMIAL
from posterity_engine.families.poisson import POISSON

FAMILIES = {family.name: family for family in (GAUSSIAN, GAMMA, POISSON, NEGATIVE_BINOMIAL, BINOMIAL)}
