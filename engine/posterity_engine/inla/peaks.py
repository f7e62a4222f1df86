"""The modes of the hyperparameter's posterior, under Laplace's approximation."""

import math
from dataclasses import dataclass

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.errors import FitError, quoted
from posterity_engine.inla.conditional import Conditional, Point

# Posterior mass more than this far down in log density is left out: 4.6 sds of a normal, 3 in 100,000 of it.
NEGLIGIBLE = 10.5
_WIDEST_SD = 2.0
_STENCIL = np.array([0.0, -1.0, 1.0])
_SCAN = 0.5 * np.arange(1, 81)


@dataclass(frozen=True)
class Peak:
    t: float
    sd: float
    x: Floats
    log_posterior: float

    @property
    def log_mass(self) -> float:
        return self.log_posterior + math.log(self.sd)


def find_peaks(conditional: Conditional, t: float, x: Floats) -> list[Peak]:
    """Those that carry mass, the heaviest first. A prior in conflict with the data makes a second."""
    first = climb(conditional, t, 1 / math.sqrt(conditional.problem.weight.sum() + 2), x)
    peaks = [first, *_scan(conditional, first, -1), *_scan(conditional, first, 1)]
    peaks.sort(key=lambda peak: -peak.log_mass)
    return [peak for peak in peaks if peak.log_mass > peaks[0].log_mass - NEGLIGIBLE]


def climb(conditional: Conditional, t: float, sd: float, x: Floats) -> Peak:
    """Newton's method on differences, in a trust region. It ends only where a parabola confirms a maximum."""
    best: Point | None = None
    reach = 1.0
    for _ in range(100):
        centre, left, right = conditional.evaluate(t + sd * _STENCIL, x, refine=False)
        if best and centre.log_posterior < best.log_posterior - 1e-3:
            reach = abs(t - best.t) / 2
            t, sd = (t + best.t) / 2, min(sd, reach)
            continue
        if centre.log_posterior == -math.inf:
            break
        best, x = centre, centre.q.mean
        slope = (right.log_posterior - left.log_posterior) / (2 * sd)
        curvature = (2 * centre.log_posterior - left.log_posterior - right.log_posterior) / sd**2
        if not math.isfinite(curvature):
            sd /= 4
            continue
        curvature = max(curvature, _WIDEST_SD**-2)
        step, new_sd = slope / curvature, curvature**-0.5
        if abs(step) < 0.5 * new_sd and 0.2 * new_sd < sd < 2 * new_sd:
            return Peak(t + step, new_sd, x, centre.log_posterior + 0.5 * slope * step)
        t += max(-reach, min(reach, step))
        sd, reach = max(0.5 * new_sd, 0.1 * sd), reach * 2 if abs(step) > reach else reach
    assert conditional.free is not None
    raise FitError(
        "no_convergence",
        f"No mode was found for {quoted(conditional.free.name)}. Its posterior may be improper: state a prior for it.",
    )


def _scan(conditional: Conditional, peak: Peak, direction: int) -> list[Peak]:
    """Walks away from a peak for as long as the priors still have enough to gain to make another."""
    assert conditional.free is not None
    ts = peak.t + direction * (2 * peak.sd + _SCAN)
    log_prior = np.nan_to_num(conditional.free.log_prior(ts), nan=-np.inf)
    prior_gain = np.maximum.accumulate(log_prior[::-1])[::-1] - log_prior
    x, previous, is_rising = peak.x, peak.log_posterior, False
    for index in range(len(ts)):
        [point] = conditional.evaluate(ts[index : index + 1], x, refine=False)
        if point.log_posterior == -math.inf:
            break
        if is_rising and point.log_posterior < previous:
            return [climb(conditional, ts[index - 1], peak.sd, x)]
        is_rising = point.log_posterior > previous
        x, previous = point.q.mean, point.log_posterior
        could_reach = previous + conditional.prior_penalty(point) + prior_gain[index]
        if could_reach < peak.log_posterior - NEGLIGIBLE and not is_rising:
            break
    return []
