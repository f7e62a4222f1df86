"""The approximation of the latent vector at given hyperparameters, for the Python code that chooses them."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.inla.points import FAILED, UNREFINED, Points, Start, laplace_points, normal_points
from posterity_engine.inla.problem import Gaussian, Problem
from posterity_engine.inla.quadratic import normal_quadratic
from posterity_engine.model.model import Model

# Newton decrements: a mode that is then refined need not be as exact as one whose density is differenced.
_MODE_TOLERANCE, _START_TOLERANCE = 1e-7, 1e-3
# A batch of points is cut into runs of about this much work, which threads share.
_RUN_WORK = 4e6
_UNREFINED_COST = 100  # a point where every attempt at refining fails takes as long as this many
_COUNTED_COPIES = 200  # so that a small weighted table gets the very points that its repeated rows would


class Point(NamedTuple):
    t: Any  # a number on a lattice, else one for each free hyperparameter
    values: Floats  # of every hyperparameter
    log_likelihood: float  # log p(y | θ), less the constant of x's prior
    log_posterior: float  # with the prior of t added; -inf where no mode was found
    batch: Points
    place: int

    @property
    def q(self) -> Gaussian:
        """It has no sites under a normal likelihood."""
        return self.batch.gaussian(self.place)


def stacked(points: list[Point], name: str) -> np.ndarray:
    """One of the fields of `Points`, for these."""
    return np.array([getattr(point.batch, name)[point.place] for point in points])


class Conditional:
    def __init__(self, model: Model, problem: Problem, origin: Floats) -> None:
        """`origin` is a latent vector that fits the data well."""
        self.problem, self.layout, self.control = problem, model.layout, model.control
        slots = model.hyperparameter_slots
        self.places = [place for place, each in enumerate(slots) if each and each.fixed is None]
        self.free = [each for each in slots if each and each.fixed is None]
        self.fixed = model.start_values
        self._rows = 0 if problem.likelihood.is_normal else len(problem.y)
        self._counts: list[tuple[int, int]] = []  # of points, and of those that could not be refined
        if problem.likelihood.is_normal:
            self.quadratic = normal_quadratic(problem, origin)

    @cached_property
    def work(self) -> float:
        """About how many multiplications one refined point takes."""
        (size, effects, entries), structure = self.problem.sizes(), self.problem.field.structure
        factor = float(np.diff(structure.panel) @ np.diff(structure.row_start).astype(float)) if effects else 0.0
        algebra = size**3 + factor + 100 * entries + 30 * effects * size + 10_000
        slots = len(self.problem.effects.place)
        rows = max(self._rows, min(float(self.problem.weight.sum()), _COUNTED_COPIES))
        return 4 * algebra + rows * (6 * size**2 + 400 + 40 * slots * (size + slots)) if self._rows else algebra

    @property
    def spent(self) -> float:
        return self.work * sum(count + _UNREFINED_COST * unrefined for count, unrefined in self._counts)

    @property
    def usual_work(self) -> float:
        """Of the points so far."""
        return self.spent / sum(count for count, _ in self._counts)

    def start_from(self, point: Point) -> Start:
        """With effects, a neighbour's sites save more than they cost."""
        return Start(point.q.mean, point.q.shift, point.q.precision) if self.layout.effects else Start.at(point.q.mean)

    def values(self, ts: Floats) -> Floats:
        """Of every hyperparameter, for (points, free ones)."""
        values = np.tile(self.fixed, (len(ts), 1))
        for place, hyperparameter, t in zip(self.places, self.free, ts.T, strict=True):
            values[:, place] = hyperparameter.value(t)
        return values

    def log_posterior(self, ts: Floats, start: Start, refine: bool) -> Floats:
        """Keeps nothing else."""
        return self._run(ts, start, refine, keep=False)[1]

    def evaluate(self, ts: Floats, start: Start, refine: bool) -> list[Point]:
        values, log_posterior, batches = self._run(
            ts.reshape(len(ts), -1)[:, : len(self.free)], start, refine, keep=True
        )
        places = [(batch, k, evidence) for batch in batches for k, evidence in enumerate(batch.log_evidence.tolist())]
        return [
            Point(t, own, evidence, density, batch, k)
            for t, own, density, (batch, k, evidence) in zip(ts, values, log_posterior.tolist(), places, strict=True)
        ]

    def _run(self, ts: Floats, start: Start, refine: bool, keep: bool) -> tuple[Floats, Floats, list[Points]]:
        values = self.values(ts)

        def run(piece: slice) -> Points:
            count = len(parameters := self.layout.parameters(values[piece]))
            out = Points.empty(self.problem, count, count if keep else 1, self._rows)
            if self.problem.likelihood.is_normal:
                normal_points(self.problem, parameters, self.quadratic, refine and keep, out)
            else:
                tolerance = _START_TOLERANCE if refine else _MODE_TOLERANCE
                laplace_points(self.problem, parameters, start, tolerance, refine, out)
            return out if keep else out._replace(shift=out.mean, precision=out.mean, third=out.mean)  # frees the sites

        length = max(int(_RUN_WORK / self.work), 1)
        runs = [slice(first, first + length) for first in range(0, len(ts), length)]
        batches = list(self.control.map(run, runs, len(ts) * self.work))
        self._counts.append((len(ts), refine and sum(int((out.status == UNREFINED).sum()) for out in batches)))
        log_posterior = np.concatenate([np.where(out.status == FAILED, -np.inf, out.log_evidence) for out in batches])
        for hyperparameter, t in zip(self.free, ts.T, strict=True):
            log_posterior += hyperparameter.log_prior(t)
        log_posterior[np.isnan(log_posterior)] = -np.inf
        return values, log_posterior, batches

    def prior_penalty(self, point: Point) -> float:
        """What the log posterior would gain if x agreed with its prior."""
        distance = self.problem.prior_root * point.q.mean[: len(self.problem.design)] - self.problem.prior_target
        return 0.5 * float(distance @ distance)
