"""From a model to its approximate posterior."""

import math
from dataclasses import dataclass

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.inla.conditional import Conditional, Point
from posterity_engine.inla.data_alone import DataAlone, fit_data_alone
from posterity_engine.inla.hyper_marginal import hyper_marginal
from posterity_engine.inla.lattice import Lattice, integrate, single_point
from posterity_engine.inla.peaks import Peak, climb, find_peaks
from posterity_engine.inla.problem import Problem, pose
from posterity_engine.model.model import Model
from posterity_engine.posterior.latent import Latent, project
from posterity_engine.posterior.mixture import Mixture
from posterity_engine.posterior.posterior import Posterior

# Skew is kept from every row while rows times kept rows stays below this. Past that, each kept row carries at
# most _SKEW_GRAIN of skew, as far as _MOST_SKEW_ROWS allows.
_EXACT_SKEW_WORK, _SKEW_GRAIN, _MOST_SKEW_ROWS = 2**18, 0.004, 512


@dataclass(frozen=True)
class Approximation:
    """The posterior, with the working state that assessing it needs. `points` match the posterior's."""

    posterior: Posterior
    problem: Problem
    alone: DataAlone
    peaks: list[Peak]
    lattice: Lattice
    points: list[Point]
    work: float

    def log_marginal_likelihood(self) -> float:
        """Under a proper prior."""
        return self.lattice.log_evidence + float(np.log(self.problem.prior_root).sum())


def approximate(model: Model) -> Approximation:
    control = model.control
    control.report("building the design", 0.05)
    problem = pose(model)
    control.report("finding the mode", 0.15)
    alone = fit_data_alone(model, problem)
    conditional = Conditional(problem, model.hyperparameters, alone.x)
    free, peaks = conditional.free, []
    if free:
        t = free.coordinate(alone.parameters[model.hyperparameters.index(free)])
        peaks = find_peaks(conditional, t, alone.start)
    control.report("integrating", 0.3)
    lattice = integrate(conditional, peaks, control) if free else single_point(conditional, alone.start, control)
    # A point in the far tail can still matter to a variance.
    spread = lattice.weight * np.array([np.square(point.q.root).sum() for point in lattice.points])
    matters = (lattice.weight > 1e-9) | (spread > 1e-6 * spread.sum())
    points = [point for point, kept in zip(lattice.points, matters, strict=True) if kept]
    latent = _latent(problem, points, lattice.weight[matters] / lattice.weight[matters].sum())
    # How many moments sigma has, and so a new observation, and anything with a flat prior.
    moments = sum(free.has_moment(power) for power in (1, 2)) if free and free.is_sd else 2
    posterior = Posterior(
        design=model.rows.design,
        family=model.family,
        link=model.link,
        shift=model.basis.shift,
        transform=model.basis.transform,
        parameters=np.array([point.parameters for point in points]),
        latent=latent,
        coefficients=_coefficients(model, problem, points, latent),
        hyperparameters={free.name: hyper_marginal(free, lattice)} if free else {},
        predictor_moments=moments if model.is_flat.any() else 2,
        response_moments=moments,
    )
    return Approximation(posterior, problem, alone, peaks, lattice, points, conditional.work * len(lattice.points))


def without_row(model: Model, full: Approximation, row: int) -> tuple[Lattice, Latent]:
    """The fit with one copy of a row left out, under the same priors."""
    weight = full.problem.weight.copy()
    weight[row] -= 1
    problem = full.problem._replace(weight=weight)
    alone = fit_data_alone(model, problem)
    conditional = Conditional(problem, model.hyperparameters, alone.x)
    if conditional.free:
        t = conditional.free.coordinate(alone.parameters[model.hyperparameters.index(conditional.free)])
        is_simple = len(full.peaks) == 1
        peaks = (
            [climb(conditional, t, full.peaks[0].sd, alone.start)]
            if is_simple
            else find_peaks(conditional, t, alone.start)
        )
        lattice = integrate(conditional, peaks, model.control)
    else:
        lattice = single_point(conditional, alone.start, model.control)
    return lattice, _latent(problem, lattice.points, lattice.weight)


def _latent(problem: Problem, points: list[Point], weight: Floats) -> Latent:
    mean, root = np.array([point.q.mean for point in points]), np.array([point.q.root for point in points])
    size = len(problem.design)
    if problem.likelihood.is_normal:
        return Latent(weight, mean, root, np.zeros((size, 0)), np.zeros((len(points), 0)))
    rows, multiple = _skew_rows(problem, points[int(weight.argmax())])
    third = np.array([point.q.third[rows] for point in points]) * multiple
    return Latent(weight, mean, root, np.ascontiguousarray(problem.design[:, rows]), third)


def _skew_rows(problem: Problem, point: Point) -> tuple[Indices, Floats]:
    """Rows that stand for all in the sum that gives a predictor's skew, and how many rows each stands for.

    A systematic sample in proportion to each row's own skew, which keeps every row that has much.
    """
    size, count = problem.design.shape
    if count * count <= _EXACT_SKEW_WORK:
        return np.arange(count), problem.weight
    q, none = point.q, np.zeros((1, 0))
    sd = project(
        Latent(np.ones(1), q.mean[None], q.root[None], np.zeros((size, 0)), none), problem.design, problem.offset
    ).sd[0]
    own_skew = problem.weight * np.abs(q.third) * sd * sd * sd
    total = own_skew.sum()
    wanted = max(min(total / _SKEW_GRAIN, max(_MOST_SKEW_ROWS, 8 * size)), _EXACT_SKEW_WORK / count, 2 * size)
    chance = np.minimum(own_skew * (wanted / (total or math.inf)), 1.0)
    # In order of the predictor's sd, so that rows of one level are neighbours and each level gets its share.
    order = np.argsort(sd.astype(np.float32), kind="stable") if total > 1 else np.arange(count)
    rows = order[np.flatnonzero(np.diff(np.floor(np.cumsum(chance[order]) + 0.5), prepend=0.0))]
    return rows, problem.weight[rows] / chance[rows]


def _coefficients(model: Model, problem: Problem, points: list[Point], latent: Latent) -> Mixture:
    """Their skew is summed over every row."""
    loadings, shift = np.ascontiguousarray(model.basis.transform.T), model.basis.shift
    if latent.skew_rows.shape[1] in (0, len(problem.y)):
        return project(latent, loadings, shift)
    parts = [
        project(
            Latent(np.ones(1), q.mean[None], q.root[None], problem.design, (q.third * problem.weight)[None]),
            loadings,
            shift,
        )
        for q in (point.q for point in points)
    ]
    return Mixture(latent.weight, *(np.concatenate(each) for each in list(zip(*parts, strict=True))[1:]))
