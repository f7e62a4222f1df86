"""Integration over the hyperparameter: an even lattice, grown from each peak until the tails are covered.

The trapezoid rule on an even lattice converges exponentially for a smooth density, so few points are needed.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.control import Control
from posterity_engine.errors import FitError, quoted
from posterity_engine.inla.conditional import Conditional, Point
from posterity_engine.inla.peaks import NEGLIGIBLE, Peak
from posterity_engine.inla.points import Start

_MOST_POINTS = 400
_HALVINGS = 6
_EVIDENCE_DEPTH = 5.5
# A second difference of the log density beyond this means that the points are over 1.8 sds apart.
_COARSEST_BEND = 3.3
# Points that are cheaper than this many multiplications are evaluated several at a time.
_CHEAP = 70_000


@dataclass(frozen=True)
class Lattice:
    points: list[Point]  # in order; one if no hyperparameter is free
    step: float

    @cached_property
    def log_posterior(self) -> Floats:
        return np.array([point.log_posterior for point in self.points])

    @cached_property
    def log_evidence(self) -> float:
        return float(np.logaddexp.reduce(self.log_posterior)) + math.log(self.step)

    @cached_property
    def weight(self) -> Floats:
        return np.exp(self.log_posterior - self.log_evidence) * self.step

    @cached_property
    def central(self) -> int:
        """The point nearest the hyperparameters' medians."""
        ts, weight = np.reshape([point.t for point in self.points], (len(self.points), -1)), self.weight
        below = (ts[:, None] > ts).transpose(0, 2, 1) @ weight + weight[:, None] / 2
        return int(np.square(below - 0.5).sum(axis=1).argmin())

    def runs(self) -> list[list[Point]]:
        """Stretches of neighbouring points."""
        runs = [[self.points[0]]]
        for point in self.points[1:]:
            if point.t - runs[-1][-1].t > 1.5 * self.step:
                runs.append([])
            runs[-1].append(point)
        return runs


def single_point(conditional: Conditional, t: Floats, start: Start) -> Lattice:
    points = conditional.evaluate(t, start, refine=True)
    conditional.control.check()
    if points[0].log_posterior == -math.inf:
        raise FitError("no_convergence", "No posterior mode was found for the coefficients. State tighter priors.")
    return Lattice(points, 1.0)


def integrate(conditional: Conditional, peaks: list[Peak], control: Control, for_evidence: bool) -> Lattice:
    """`for_evidence` stops where the mass ends, and leaves out the tails that only moments need."""
    sd = min(peak.sd for peak in peaks)
    step = 1.5 * sd / (1 + 3 * sd)  # a wide posterior is further from normal, and needs closer points
    for _ in range(_HALVINGS):
        sides = [(peak, direction) for peak in peaks for direction in (1, -1)]

        def walk(side: tuple[Peak, int], step: float = step) -> dict[int, Point]:
            return _walk(conditional, peaks[0].t, step, *side, control, for_evidence)

        found: dict[int, Point] = {}
        for points in control.map(walk, sides, 4 * conditional.work):
            found = points | found
        lattice = Lattice([found[index] for index in sorted(found)], step)
        if _is_resolved(lattice):
            return lattice
        step /= 2
    raise _uncovered(conditional, "has a spike that cannot be resolved")


def _walk(
    conditional: Conditional,
    origin: float,
    step: float,
    peak: Peak,
    direction: int,
    control: Control,
    for_evidence: bool,
) -> dict[int, Point]:
    """One side of a peak, until the density is negligible even when weighted as for the highest moment reported."""
    [free] = conditional.free
    powers = (-4, -2) if direction < 0 and free.is_sd else (2, 1) if direction > 0 and free.lower >= 0 else ()
    power = 0 if for_evidence else next((each for each in powers if free.has_moment(each)), 0)
    # The left side starts one step off the peak, so its own highest point is up to 1.2 below it.
    depth = (_EVIDENCE_DEPTH if for_evidence else NEGLIGIBLE) - 1.2 * (direction < 0)
    first = round((peak.t - origin) / step) - (direction < 0)
    points: dict[int, Point] = {}
    x, highest, highest_weighted = peak.start, -math.inf, -math.inf
    while len(points) < _MOST_POINTS:
        count = 6 if conditional.work < _CHEAP else 1 if points else 2
        indices = first + direction * np.arange(len(points), len(points) + count)
        for index, point in zip(indices.tolist(), conditional.evaluate(origin + step * indices, x, True), strict=True):
            control.check()
            if point.log_posterior == -math.inf:
                raise _uncovered(
                    conditional, f"reaches {free.value(point.t):.3g}, where no mode could be found", "no_convergence"
                )
            points[index], x = point, conditional.start_from(point)
            weighted = point.log_posterior + (power and power * math.log(free.value(point.t)))
            highest, highest_weighted = max(highest, point.log_posterior), max(highest_weighted, weighted)
            if point.log_posterior < highest - depth and weighted < highest_weighted - depth:
                return points
    raise _uncovered(conditional, "is improper, or too nearly so to integrate")


def _is_resolved(lattice: Lattice) -> bool:
    for run in lattice.runs():
        density = np.array([point.log_posterior for point in run])
        matters = density[1:-1] > lattice.log_posterior.max() - 2
        if (-np.diff(density, 2)[matters] > _COARSEST_BEND).any():
            return False
    return True


def _uncovered(conditional: Conditional, trouble: str, code: str = "improper_posterior") -> FitError:
    detail = f"The posterior of {quoted(conditional.free[0].name)} {trouble}. State a more informative prior for it."
    return FitError(code, detail)
