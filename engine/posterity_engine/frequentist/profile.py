"""A profile likelihood, as ζ: the signed root of twice its fall from the maximum."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import Floats

_MOST_TRIES, _LOOSE, _EXACT = 30, 0.3, 1e-3


class Profile(NamedTuple):
    x: Floats
    zeta: Floats
    interval: list[float]  # infinite on a side where the profile never reaches the cutoff


def trace(
    fall_at: Callable[[float], float],
    restart: Callable[[], None],
    centre: float,
    step: float,
    bounds: tuple[float, float],
    cutoff: float,
    others: list[float],
) -> Profile:
    """Finds ζ = ±`cutoff` exactly, and these `others` roughly. `step` is about a standard error."""
    nodes, interval = {centre: 0.0}, []
    for sign, bound in zip((-1, 1), bounds, strict=True):
        restart()
        side, room = {0.0: 0.0}, abs(bound - centre)
        for target in sorted([cutoff, *others]):
            for _ in range(_MOST_TRIES):
                if min(abs(zeta - target) for zeta in side.values()) < (_EXACT if target == cutoff else _LOOSE):
                    break
                if (distance := min(_guess(side, target, step), room)) in side:
                    break
                side[distance] = math.sqrt(2 * max(fall_at(centre + sign * distance), 0.0))
        is_reached = max(side.values()) > cutoff - _EXACT
        interval.append(centre + sign * (_guess(side, cutoff, step) if is_reached else math.inf))
        nodes |= {centre + sign * distance: sign * zeta for distance, zeta in side.items() if 0 < zeta < math.inf}
    x = np.array(sorted(nodes))
    return Profile(x, np.array([nodes[each] for each in x]), interval)


def _guess(side: dict[float, float], target: float, step: float) -> float:
    """The distance at which ζ is the target, by a secant through the two nearest nodes, inside any bracket."""
    if len(side) == 1:
        return target * step
    (first, near), (second, far) = sorted(side.items(), key=lambda node: abs(node[1] - target))[:2]
    high = min((distance for distance, zeta in side.items() if zeta > target), default=math.inf)
    low = max(distance for distance, zeta in side.items() if zeta <= target and distance < high)
    secant = first + (target - near) * (second - first) / (far - near) if far != near and far < math.inf else math.nan
    if low <= secant <= min(high, 4 * low or high):
        return secant
    return (low + high) / 2 if high < math.inf else 4 * low
