"""The ratio of two densities' normalising constants, by bridge sampling (Meng and Wong 1996)."""

import math
from typing import NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import Floats

_MOST_STEPS = 100


class Estimate(NamedTuple):
    value: float
    error: float


def log_constant_ratio(under_first: Floats, under_second: Floats) -> Estimate:
    """From log(first density / second) at nearly independent draws from each."""
    balance, value = math.log(len(under_first) / len(under_second)), float(np.median(under_first))
    low, high = -math.inf, math.inf
    for _ in range(_MOST_STEPS):
        # Each draw's chance of being taken for one from the other density. At the answer, their sums agree.
        first = 0.5 - 0.5 * np.tanh(0.5 * (under_first - value + balance))
        second = 0.5 + 0.5 * np.tanh(0.5 * (under_second - value + balance))
        step = math.log((second.sum() + 1e-9) / (first.sum() + 1e-9))
        if abs(step) < 1e-4 or high - low < 1e-4:
            break
        low, high = (value, high) if step > 0 else (low, value)
        value = value + step if low + 0.1 * abs(step) < value + step < high - 0.1 * abs(step) else (low + high) / 2
    if not min(first.sum(), second.sum()) > 1:
        return Estimate(value, math.inf)
    return Estimate(value, math.sqrt(sum(each.var() / each.mean() ** 2 / len(each) for each in (first, second))))
