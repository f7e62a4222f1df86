"""The modes of the hyperparameter's posterior, under Laplace's approximation."""

import math
from dataclasses import dataclass

import numpy as np

from posterity_engine.errors import FitError, quoted
from posterity_engine.inla.conditional import Conditional
from posterity_engine.inla.points import Start

# Posterior mass more than this far down in log density is left out: 4.6 sds of a normal, 3 in 100,000 of it.
NEGLIGIBLE = 10.5
_WIDEST_SD, _LONGEST_STEP = 2.0, 3.0
# A bracket whose ends are less than this far down in log density is within about two sds of the peak.
_LOCAL_DROP = 3.0
_STENCIL = np.array([0.0, -1.0, 1.0])
_SCAN = 0.5 * np.arange(1, 81)


@dataclass(frozen=True)
class Peak:
    t: float
    sd: float
    start: Start
    log_posterior: float

    @property
    def log_mass(self) -> float:
        return self.log_posterior + math.log(self.sd)


def find_peaks(conditional: Conditional, t: float, start: Start) -> list[Peak]:
    """Those that carry mass, the heaviest first. A prior in conflict with the data makes a second."""
    first = climb(
        conditional,
        t,
        0.1 if conditional.layout.effects else 1 / math.sqrt(conditional.problem.weight.sum() + 2),
        start,
    )
    peaks = [first, *_scan(conditional, first, -1), *_scan(conditional, first, 1)]
    peaks.sort(key=lambda peak: -peak.log_mass)
    return [peak for peak in peaks if peak.log_mass > peaks[0].log_mass - NEGLIGIBLE]


def climb(conditional: Conditional, t: float, gap: float, start: Start) -> Peak:
    """Brackets a maximum, then narrows the bracket until a parabola through it describes the peak."""
    points = conditional.evaluate(t + gap * _STENCIL, start, refine=False)
    for attempt in range(100):
        points.sort(key=lambda point: point.t)
        top = max(range(len(points)), key=lambda index: points[index].log_posterior)
        best = points[top]
        if best.log_posterior == -math.inf:
            break
        if top in (0, len(points) - 1):
            t = best.t + max(-_LONGEST_STEP, min(_LONGEST_STEP, 3 * (best.t - points[top - 1 if top else 1].t)))
        else:
            sides = [
                (best.log_posterior - each.log_posterior, each.t - best.t) for each in points[top - 1 : top + 2 : 2]
            ]
            (left_drop, left), (right_drop, right) = sides
            curvature = max(2 * (right_drop / right - left_drop / left) / (right - left), _WIDEST_SD**-2)
            step, sd = right / 2 - right_drop / right / curvature, curvature**-0.5
            if max(left_drop, right_drop) < _LOCAL_DROP:
                return Peak(best.t + max(left, min(right, step)), sd, Start.at(best.q.mean), best.log_posterior)
            is_useful = attempt % 2 and left < step < right and abs(step) > 0.5 * sd
            drop, distance = max(sides)
            t = best.t + (step if is_useful else max(0.15, min(0.38, drop**-0.5)) * distance)
        points += conditional.evaluate(np.array([t]), Start.at(best.q.mean), refine=False)
        points = points[max(top - 1, 0) : top + 2] + points[max(top + 2, len(points) - 1) :]
    raise FitError(
        "no_convergence",
        f"No mode was found for {quoted(conditional.free[0].name)}. Its posterior may be improper: state its prior.",
    )


def _scan(conditional: Conditional, peak: Peak, direction: int) -> list[Peak]:
    """Walks away from a peak for as long as the priors still have enough to gain to make another."""
    ts = peak.t + direction * (2 * peak.sd + _SCAN)
    x, previous, is_rising = peak.start, peak.log_posterior, False
    for index in range(len(ts)):
        [point] = conditional.evaluate(ts[index : index + 1], x, refine=False)
        if point.log_posterior == -math.inf:
            break
        if is_rising and point.log_posterior < previous:
            return [climb(conditional, ts[index - 1], 0.5, x)]
        is_rising = point.log_posterior > previous
        x, previous = Start.at(point.q.mean), point.log_posterior
        could_reach = previous + conditional.prior_penalty(point) + conditional.free[0].prior_gain(point.t, direction)
        if could_reach < peak.log_posterior - NEGLIGIBLE and not is_rising:
            break
    return []
