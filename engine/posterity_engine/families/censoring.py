"""Right-censoring: a censored row's likelihood is P(Y > y). Its `extra` is negative, and other rows' positive."""

from collections.abc import Callable
from typing import Any, NamedTuple

from posterity_engine.compiled.arrays import Floats
from posterity_engine.compiled.kernel import inlined_as
from posterity_engine.families.callbacks import Formulas
from posterity_engine.families.links import Link

DENSITY_LOOPS = 3  # censoring changes only these, so the family's other formulas must not mind the sign of `extra`


class Sharpness(NamedTuple):
    """A density that bends within 1 / (factor * its first parameter^power) of the predictor."""

    factor: Callable[[Floats, Floats, Link], float]  # (y, extra, link)
    power: float


class Censoring(NamedTuple):
    tail: Callable[..., tuple[float, float, float]]  # (y, extra, at, setting): log P(Y > y), its slope and curvature
    extra: Callable[[float, float], float]  # (y, the known column or 1): `extra` as the family's formulas take it
    sharpness: Sharpness


def censored(family: str, formulas: Formulas, censoring: Censoring) -> Formulas:
    (_, kernel_of, constant_of, derivatives_of, _, _), (tail_of, extra_of, _) = formulas, censoring
    formula = inlined_as(f"{family}_censored")

    @formula
    def _log_kernel(y: float, signed: float, at: Any, setting: Any) -> float:
        extra = extra_of(y, abs(signed))
        return tail_of(y, extra, at, setting)[0] if signed < 0.0 else kernel_of(y, extra, at, setting)

    @formula
    def _log_constant(y: float, signed: float, setting: Any) -> float:
        return 0.0 if signed < 0.0 else constant_of(y, extra_of(y, signed), setting)

    @formula
    def _derivatives(y: float, signed: float, at: Any, setting: Any) -> tuple[float, float]:
        extra = extra_of(y, abs(signed))
        return tail_of(y, extra, at, setting)[1:] if signed < 0.0 else derivatives_of(y, extra, at, setting)

    return formulas._replace(log_kernel=_log_kernel, log_constant=_log_constant, derivatives=_derivatives)
