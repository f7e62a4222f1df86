"""The hyperparameters that maximise a likelihood, within their bounds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.control import Control
from posterity_engine.frequentist.coordinates import Coordinates
from posterity_engine.frequentist.surface import Height, Held, Surface

# Steps and slopes are in standard errors.
_STEP, _CURVATURE_STEP, _LEVEL_SLOPE = 3e-3, 0.03, 2e-5
_ROUNDS, _LEAST_GAIN, _NOWHERE = 8, 1e-7, 1e6


class Top(NamedTuple):
    t: Floats
    height: Height
    scale: Floats  # about each coordinate's standard error, with the others held
    is_converged: bool = True


@dataclass(frozen=True)
class Search:
    surface: Surface | Held
    coordinates: Coordinates
    control: Control

    def height(self, t: Floats, is_near: bool = False) -> Height:
        self.control.check()
        return self.surface.at(self.coordinates.values(t), is_near)

    def highest(self, starts: Iterable[Floats]) -> Top:
        """It has converged when a fresh climb, rescaled and moved off any bound, gains nothing."""
        best = max((self._settled(t) for t in starts), key=lambda top: top.height.value)
        is_low = self.coordinates.is_effect_sd & (best.t < 0.05)
        if is_low.any():  # where an sd is 0, the sign of its correlations decides whether it may grow
            is_correlation = self.coordinates.bounds[:, 0] < 0
            turned = (np.where(is_low, 1.0, np.where(is_correlation, sign, best.t)) for sign in (-0.5, 0.5))
            best = max(best, *map(self._settled, turned), key=lambda top: round(top.height.value, 7))
        return best

    def _settled(self, t: Floats) -> Top:
        best = Top(t, self.height(t), np.full(len(t), 0.1))
        for _ in range(_ROUNDS if len(t) else 0):
            start = self.coordinates.off_the_bounds(best.t)
            found = self.climb(start, self._scale(start, best.scale), np.arange(len(t)))
            if not found.height.value > best.height.value + _LEAST_GAIN:
                return found if found.height.value > best.height.value else best._replace(scale=found.scale)
            best = found
        return best._replace(is_converged=not len(t))

    def climb(self, start: Floats, scale: Floats, moving: Indices, level: float = _LEVEL_SLOPE) -> Top:
        from scipy import optimize  # slow to import, and the API never needs it

        lower, upper, first = self.coordinates.lower, self.coordinates.upper, self.height(start)
        best = Top(start, first, scale)
        if not len(moving) or first.value == -math.inf:
            return best

        def fall(steps: Floats) -> tuple[float, Floats]:
            nonlocal best
            t, slopes = start.copy(), np.zeros(len(steps))
            t[moving] = np.clip(start[moving] + steps * scale[moving], lower[moving], upper[moving])
            if (here := self.height(t) if steps.any() else first).value == -math.inf:
                return _NOWHERE, slopes
            best = Top(t, here, scale) if here.value > best.height.value else best
            for k, j in enumerate(moving):
                low, high = t.copy(), t.copy()
                low[j], high[j] = max(t[j] - _STEP * scale[j], lower[j]), min(t[j] + _STEP * scale[j], upper[j])
                slopes[k] = (self.height(low, True).value - self.height(high, True).value) * scale[j] / (high - low)[j]
            return first.value - here.value, np.nan_to_num(slopes, posinf=0, neginf=0)

        bounds = optimize.Bounds(((lower - start) / scale)[moving], ((upper - start) / scale)[moving])
        noise = 1e-14 * abs(first.value) + 1e-11
        options = {"gtol": max(level, 10 * noise / _STEP), "ftol": noise, "maxiter": 200, "maxls": 12}
        optimize.minimize(fall, np.zeros(len(moving)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return best

    def _scale(self, t: Floats, scale: Floats) -> Floats:
        steps = np.minimum(0.1 * scale, np.minimum(t - self.coordinates.lower, self.coordinates.upper - t)) + 1e-12
        middle = self.height(t).value
        sides = np.array([[self.height(t + side * step, True).value for step in np.diag(steps)] for side in (1, -1)])
        with np.errstate(all="ignore"):
            curvature = np.nan_to_num(np.abs(2 * middle - sides.sum(axis=0)) / steps**2, nan=100, posinf=100)
        return 1 / np.sqrt(np.maximum(curvature, 1.0))

    def neighbours(self, top: Top) -> tuple[Indices, Floats]:
        """The coordinates that are clear of their bounds, and a small step along each, as rows."""
        room = np.minimum(top.t - self.coordinates.lower, self.coordinates.upper - top.t)
        inside = np.flatnonzero(room > 2 * _CURVATURE_STEP * top.scale)
        return inside, np.diag(_CURVATURE_STEP * top.scale)[inside]

    def information(self, top: Top, steps: Floats) -> Floats:
        """Minus the Hessian, in units of these steps."""

        def bend(step: Floats) -> float:
            return 2 * top.height.value - self.height(top.t + step).value - self.height(top.t - step).value

        found = np.diag([bend(step) for step in steps]).reshape(len(steps), len(steps))
        for a, b in zip(*np.triu_indices(len(steps), 1), strict=True):
            found[a, b] = found[b, a] = (bend(steps[a] + steps[b]) - found[a, a] - found[b, b]) / 2
        return found
