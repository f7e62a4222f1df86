"""From a model to its approximate posterior."""

from dataclasses import dataclass

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.errors import FitError
from posterity_engine.inla.conditional import Conditional, Point
from posterity_engine.inla.corrections import Corrected, correct
from posterity_engine.inla.data_alone import DataAlone, fit_data_alone
from posterity_engine.inla.hyper_marginal import hyper_marginal
from posterity_engine.inla.lattice import Lattice, integrate, single_point
from posterity_engine.inla.peaks import find_peaks
from posterity_engine.inla.problem import Problem, pose
from posterity_engine.model.model import Model
from posterity_engine.posterior.latent import Latent, project
from posterity_engine.posterior.mixture import Mixture
from posterity_engine.posterior.posterior import Posterior


@dataclass(frozen=True)
class Approximation:
    """The posterior, with the working state that assessing it needs."""

    posterior: Posterior
    problem: Problem
    alone: DataAlone
    lattice: Lattice
    work: float  # about how many multiplications it took
    # For each of the posterior's points, which are those of the lattice that matter:
    points: list[Point]
    plain_root: Floats | None
    widening: Floats

    def log_marginal_likelihood(self) -> float:
        """Under a proper prior."""
        return self.lattice.log_evidence + float(np.log(self.problem.prior_root).sum())


def approximate(model: Model) -> Approximation:
    model.control.report("building the design", 0.05)
    problem = pose(model)
    model.control.report("finding the mode", 0.15)
    alone = fit_data_alone(model, problem)
    model.control.report("integrating", 0.3)
    conditional = Conditional(problem, model.hyperparameters, alone.x)
    corrected = _integrate(model, conditional, alone, for_evidence=False)
    lattice, every, free = corrected.lattice, corrected.latent, conditional.free
    # A point in the far tail can still matter to a variance.
    spread = lattice.weight * np.square(every.root).sum(axis=(1, 2))
    kept = np.flatnonzero((lattice.weight > 1e-9) | (spread > 1e-6 * spread.sum()))
    points, weight = [lattice.points[k] for k in kept], lattice.weight[kept] / lattice.weight[kept].sum()
    latent = Latent(weight, every.mean[kept], every.root[kept], every.skew_rows, every.third[kept])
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
    work = conditional.work * len(lattice.points) + 6 * problem.design.size * (len(problem.design) + 20)
    plain_root = None if corrected.plain_root is None else corrected.plain_root[kept]
    return Approximation(posterior, problem, alone, lattice, work, points, plain_root, corrected.widening[kept])


def without_row(model: Model, full: Approximation, row: int) -> Corrected:
    """The fit with one copy of a row left out, under the same priors. It gives p(y), but not every moment."""
    problem = full.problem._replace(weight=full.problem.weight.copy())
    along_flat = problem.design[problem.prior_root == 0, row] / model.predictor_scale.unit
    if along_flat @ along_flat > (1 - 1e-9) * problem.weight.sum():
        raise FitError("improper_posterior", "No other row informs a coefficient with a flat prior.")
    problem.weight[row] -= 1
    if not problem.weight[row]:
        by_row = ("design", "offset", "y", "extra", "weight")
        problem = problem._replace(**{name: np.delete(getattr(problem, name), row, axis=-1) for name in by_row})
    alone = fit_data_alone(model, problem)
    return _integrate(model, Conditional(problem, model.hyperparameters, alone.x), alone, for_evidence=True)


def _integrate(model: Model, conditional: Conditional, alone: DataAlone, for_evidence: bool) -> Corrected:
    if free := conditional.free:
        t = free.coordinate(alone.parameters[model.hyperparameters.index(free)])
        lattice = integrate(conditional, find_peaks(conditional, t, alone.start), model.control, for_evidence)
    else:
        lattice = single_point(conditional, alone.start, model.control)
    return correct(conditional.problem, lattice)


def _coefficients(model: Model, problem: Problem, points: list[Point], latent: Latent) -> Mixture:
    """Their skew is summed over every row."""
    loadings, shift = np.ascontiguousarray(model.basis.transform.T), model.basis.shift
    if problem.likelihood.is_normal or latent.skew_rows.shape[1] == len(problem.y):
        return project(latent, loadings, shift)
    parts = []
    for k, point in enumerate(points):
        third = (point.q.third * problem.weight)[None]
        at_point = Latent(np.ones(1), latent.mean[k : k + 1], latent.root[k : k + 1], problem.design, third)
        parts.append(project(at_point, loadings, shift)[1:])
    return Mixture(latent.weight, *map(np.concatenate, zip(*parts, strict=True)))
