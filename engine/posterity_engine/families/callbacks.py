"""A family's one-row formulas, compiled into loops over flat arrays that kernels call by address.

A kernel is compiled once for all families, and pays for one indirect call a block of rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from posterity_engine.compiled.arrays import BLOCK, Floats, Pointer
from posterity_engine.compiled.intrinsics import stack_room
from posterity_engine.compiled.kernel import Compiled, callback, inlined
from posterity_engine.families.links import Link


class Formulas(NamedTuple):
    """The functions that define a family, for one row.

    `y` is the response, `extra` one more number that the family keeps per row, `at` the link's terms at the
    predictor, and `setting` whatever `settle` makes of the parameters.
    """

    settle: Callable[..., Any]  # (parameters, some floats to write in) -> setting
    log_kernel: Callable[..., float]  # (y, extra, at, setting): the part of the log density that needs the predictor
    log_constant: Callable[..., float]  # (y, extra, setting): the rest
    derivatives: Callable[..., tuple[float, float]]  # (y, extra, at, setting): slope, and minus the second derivative
    moments: Callable[..., tuple[float, float, float]]  # (extra, at, setting): fitted value, mean and variance of Y
    cdf: Callable[..., float]  # (y, extra, at, setting)


class Likelihood(NamedTuple):
    """One family under one link, as kernels see it: the addresses of the loops below, and facts about it."""

    log_kernel: int
    log_constant: int
    derivatives: int
    moments: int
    cdf: int
    joint_prior: int  # or 0
    parameter_count: int
    bend: float  # 1 / the distance over which the log density stops being quadratic in the predictor
    # Or, if it is more, sharpness * parameters[0]^sharpness_power.
    sharpness: float
    sharpness_power: float
    fitted_bend: float  # the same for the fitted value
    is_normal: bool  # y is normal around the predictor, with sd parameters[0] * extra


@inlined
def bend_at(likelihood: Likelihood, parameters: Floats) -> float:
    if not likelihood.sharpness:
        return likelihood.bend
    return max(likelihood.bend, likelihood.sharpness * parameters[0] ** likelihood.sharpness_power)


def compile_loops(family: str, formulas: Formulas, link: Link, count: int = 5) -> list[Compiled]:
    """The first `count` callbacks, in the order of `Likelihood`."""
    settle, kernel_of, constant_of, derivatives_of, moments_of, cdf_of = formulas
    terms = link.terms

    def log_kernel(count: int, y: Pointer, extra: Pointer, eta: Pointer, parameters: Pointer, out: Pointer) -> float:
        setting = settle(parameters, stack_room())
        for i in range(count):
            out[i] = kernel_of(y[i], extra[i], terms(eta[i]), setting)
        return 0.0

    def log_constant(count: int, y: Pointer, extra: Pointer, parameters: Pointer, out: Pointer) -> float:
        setting = settle(parameters, stack_room())
        for i in range(count):
            out[i] = constant_of(y[i], extra[i], setting)
        return 0.0

    def derivatives(count: int, y: Pointer, extra: Pointer, eta: Pointer, parameters: Pointer, out: Pointer) -> float:
        """`out` is (3, BLOCK): the log kernel, its slope and its curvature."""
        setting = settle(parameters, stack_room())
        for i in range(count):
            response, known, at = y[i], extra[i], terms(eta[i])
            out[i] = kernel_of(response, known, at, setting)
            out[BLOCK + i], out[2 * BLOCK + i] = derivatives_of(response, known, at, setting)
        return 0.0

    def moments(
        count: int, extra: Pointer, eta: Pointer, parameters: Pointer, fitted: Pointer, mean: Pointer, variance: Pointer
    ) -> float:
        setting = settle(parameters, stack_room())
        for i in range(count):
            fitted[i], mean[i], variance[i] = moments_of(extra[i], terms(eta[i]), setting)
        return 0.0

    def cdf(y: float, extra: float, eta: float, parameters: Pointer) -> float:
        return cdf_of(y, extra, terms(eta), settle(parameters, stack_room()))

    loops: list[Callable[..., float]] = [log_kernel, log_constant, derivatives, moments, cdf]
    return [callback(loop, f"{family}_{link.name}_{loop.__name__}") for loop in loops[:count]]
