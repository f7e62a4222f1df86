"""The response distributions. A new family is one module and one entry here."""

from posterity_engine.families.beta import BETA
from posterity_engine.families.binomial import BINOMIAL
from posterity_engine.families.gamma import GAMMA
from posterity_engine.families.gaussian import GAUSSIAN
from posterity_engine.families.lognormal import LOGNORMAL
from posterity_engine.families.negative_binomial import NEGATIVE_BINOMIAL
from posterity_engine.families.ordinal import ORDINAL
from posterity_engine.families.poisson import POISSON
from posterity_engine.families.student_t import STUDENT_T
from posterity_engine.families.weibull import WEIBULL
from posterity_engine.families.zero_inflated import ZERO_INFLATED_NEGATIVE_BINOMIAL, ZERO_INFLATED_POISSON

FAMILIES = {
    family.name: family
    for family in (
        GAUSSIAN,
        GAMMA,
        POISSON,
        NEGATIVE_BINOMIAL,
        BINOMIAL,
        BETA,
        STUDENT_T,
        LOGNORMAL,
        WEIBULL,
        ZERO_INFLATED_POISSON,
        ZERO_INFLATED_NEGATIVE_BINOMIAL,
        ORDINAL,
    )
}
