"""exp, log and their relatives without branches or library calls, so that loops over them vectorise."""

import math

from posterity_engine.compiled.intrinsics import bits_of, from_bits, polynomial
from posterity_engine.compiled.kernel import inlined

_LOG2_HEAD = 0.693359375  # few bits, so that its product with an exponent is exact
_LOG2_TAIL = -2.1219444005469058e-4
_LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which is left in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_SMALLEST_NORMAL = 2.0**-1022

_expm1_series = polynomial([1 / math.factorial(k) for k in range(1, 14)])
_atanh_series = polynomial([2 / (2 * k + 1) for k in range(11)])


@inlined
def _split_exp(x: float) -> tuple[float, float]:
    """(2^k, f) such that exp(x) = 2^k (1 + f)."""
    x = -708.0 if x < -708.0 else x
    x = 709.0 if x > 709.0 else x
    rounded = x * _LOG2_E + _ROUNDER
    k = rounded - _ROUNDER
    remainder = x - k * _LOG2_HEAD - k * _LOG2_TAIL
    return from_bits((bits_of(rounded) + 1023) << 52), remainder * _expm1_series(remainder)


@inlined
def exp(x: float) -> float:
    power, fraction = _split_exp(x)
    value = power * fraction + power
    value = 0.0 if x < -708.0 else value
    return math.inf if x > 709.0 else value


@inlined
def expm1(x: float) -> float:
    power, fraction = _split_exp(x)
    return math.inf if x > 709.0 else power * fraction + (power - 1.0)


@inlined
def log(x: float) -> float:
    """Subnormal numbers count as zero."""
    bits = bits_of(x)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = from_bits(bits - (exponent << 52))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    k = float(exponent)
    value = k * _LOG2_HEAD + (k * _LOG2_TAIL + s * _atanh_series(s * s))
    value = value if x < math.inf else x
    value = -math.inf if x < _SMALLEST_NORMAL else value
    return math.nan if x < 0.0 else value


@inlined
def log1p(x: float) -> float:
    rounded = 1.0 + x
    lost = (x - (rounded - 1.0)) / rounded
    return log(rounded) + (lost if abs(lost) < 1.0 else 0.0)


@inlined
def logistic_parts(x: float) -> tuple[float, float, float, float]:
    """(p, q, log p, log q) for p = 1 / (1 + exp(-x)) = 1 - q, each to full relative accuracy."""
    small = exp(-abs(x))
    larger = 1.0 / (1.0 + small)
    smaller = small * larger
    shared = log1p(small)
    positive = x > 0.0
    return (
        larger if positive else smaller,
        smaller if positive else larger,
        -shared if positive else x - shared,
        -x - shared if positive else -shared,
    )
