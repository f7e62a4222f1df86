"""From a model to its approximate posterior."""

from dataclasses import dataclass, replace

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.errors import FitError
from posterity_engine.inla.cloud import Cloud, scatter
from posterity_engine.inla.conditional import Conditional, Point
from posterity_engine.inla.corrections import Corrected, correct
from posterity_engine.inla.data_alone import DataAlone, fit_data_alone
from posterity_engine.inla.hyper_marginal import hyper_marginals
from posterity_engine.inla.lattice import Lattice, integrate, single_point
from posterity_engine.inla.peaks import find_peaks
from posterity_engine.inla.points import Start
from posterity_engine.inla.problem import Problem, by_group, pose
from posterity_engine.inla.summit import find_summits
from posterity_engine.linalg.rows import EffectRows
from posterity_engine.model.model import Model
from posterity_engine.posterior.latent import Latent, project
from posterity_engine.posterior.mixture import Mixture
from posterity_engine.posterior.posterior import ApproximatePosterior
from posterity_engine.posterior.reported import Reported


@dataclass(frozen=True)
class Approximation:
    """The posterior, with the working state that assessing it needs."""

    posterior: ApproximatePosterior
    conditional: Conditional
    problem: Problem
    order: Indices | None  # the model's row at each of the problem's, if they differ
    alone: DataAlone
    lattice: Lattice
    work: float  # about how many multiplications it took
    # For each of the posterior's points, which are those of the lattice that matter:
    points: list[Point]
    plain_root: Floats | None
    widening: Floats
    central: int
    missed_skew: float

    @property
    def efficiency(self) -> float:
        return self.lattice.efficiency if isinstance(self.lattice, Cloud) else 1.0

    def in_model_order(self, values: np.ndarray) -> np.ndarray:
        if self.order is None:
            return values
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored

    def log_marginal_likelihood(self) -> float:
        """Under a proper prior."""
        return self.lattice.log_evidence + float(np.log(self.problem.prior_root).sum())


def approximate(model: Model, is_rough: bool = False) -> Approximation:
    """A rough one is only a guide for sampling: it takes less care, and makes do where no mode is found."""
    model.control.report("building the design", 0.05)
    problem, keys = pose(model)
    problem, order = by_group(problem)
    model.control.report("finding the mode", 0.1)
    alone = fit_data_alone(model, problem.without_effects())
    model.control.report("integrating", 0.2)
    conditional, corrected = integrate_all(model, problem, alone, is_rough=is_rough)
    lattice, latent = corrected.lattice, corrected.latent
    # A point in the far tail can still matter to a variance.
    spread = lattice.weight * np.square(latent.root).sum(axis=(1, 2))
    kept = np.flatnonzero((lattice.weight > 1e-9) | (spread > 1e-6 * spread.sum()))
    points, weight = [lattice.points[k] for k in kept], lattice.weight[kept] / lattice.weight[kept].sum()
    latent = (latent if len(kept) == len(spread) else latent.at(kept))._replace(weight=weight)
    # How many moments each sd has bounds those of anything with a flat prior, and sigma's those of a new observation.
    moments = {each: sum(map(each.has_moment, (1, 2))) for each in conditional.free if each.is_sd}
    posterior = ApproximatePosterior(
        design=model.design,
        family=model.family,
        link=model.link,
        layout=model.layout,
        reported=(reported := Reported.of(model)),
        keys=keys,
        shift=model.basis.shift,
        transform=model.basis.transform,
        parameters=(parameters := np.array([point.values for point in points])),
        latent=latent,
        coefficients=reported.with_cutpoints(_coefficients(model, reported, problem, points, latent), parameters),
        hyperparameters=hyper_marginals(conditional, lattice),
        predictor_moments=min(moments.values(), default=2)
        if model.is_flat.any() or not all(e.is_proper for e in model.layout.effects)
        else 2,
        response_moments=min((count for each, count in moments.items() if each.noise_power), default=2),
    )
    work = conditional.spent + 6 * problem.design.size * (len(problem.design) + 20)
    plain_root = None if corrected.plain_root is None else corrected.plain_root[kept]
    central = min(int(np.searchsorted(kept, lattice.central)), len(kept) - 1)
    at_points = points, plain_root, corrected.widening[kept], central, corrected.missed_skew
    return Approximation(posterior, conditional, problem, order, alone, lattice, work, *at_points)


def without_row(model: Model, full: Approximation, row: int, same_points: bool) -> Corrected:
    """The fit with one copy of a row left out, under the same priors. It gives p(y), but not every moment.

    Where the row hardly moves the hyperparameters, the `same_points` serve, and their own error cancels in CPO.
    """
    problem, rest, alone = without_one_copy(model, full.problem, row, with_start=not same_points)
    if alone and not same_points:
        return integrate_all(model, problem, alone, for_evidence=True)[1]
    centre = full.lattice.points[int(full.lattice.weight.argmax())]
    conditional = Conditional(model, problem, centre.q.mean.copy())
    start = Start(
        centre.q.mean, *(sites[rest] if len(sites) else sites for sites in conditional.start_from(centre)[1:])
    )
    found = conditional.evaluate(np.array([point.t for point in full.points]), start, refine=True)
    points = [
        new._replace(log_posterior=old.log_posterior + new.log_likelihood - old.log_likelihood)
        for old, new in zip(full.points, found, strict=True)
        if new.log_posterior > -np.inf
    ]
    return (
        correct(conditional, replace(full.lattice, points=points)) if points else without_row(model, full, row, False)
    )


def without_one_copy(
    model: Model, full: Problem, row: int, with_start: bool
) -> tuple[Problem, Indices, DataAlone | None]:
    """The problem, the rows that it keeps, and a start if one is wanted. Raises if the posterior is now improper."""
    problem = full._replace(weight=full.weight.copy())
    along_flat = problem.design[problem.prior_root == 0, row] / model.predictor_scale.unit
    if along_flat @ along_flat > (1 - 1e-9) * problem.weight.sum():
        raise FitError("improper_posterior", "No other row informs a coefficient with a flat prior.")
    problem.weight[row] -= 1
    rest = np.flatnonzero(problem.weight)
    problem = problem if problem.weight[row] else problem.take(rest)
    is_needed = with_start or model.is_flat.any()  # it also finds the separation that the row's absence may leave
    return problem, rest, fit_data_alone(model, problem.without_effects()) if is_needed else None


def integrate_all(
    model: Model, problem: Problem, alone: DataAlone, for_evidence: bool = False, is_rough: bool = False
) -> tuple[Conditional, Corrected]:
    no_effects = np.zeros(model.layout.size)
    conditional, start = (
        Conditional(model, problem, np.append(alone.x, no_effects)),
        Start.at(np.append(alone.start, no_effects)),
    )
    guesses = [*alone.parameters[: len(model.hyperparameters)], *model.start_values[model.layout.leading :]]
    every = [*model.hyperparameters, *model.parameters.of_effects]
    t = [each.coordinate(guess) for each, guess in zip(every, guesses, strict=True) if each.fixed is None]
    try:
        if len(t) > 1:
            summits = find_summits(conditional, np.array(t), start)
            lattice: Lattice = scatter(
                conditional, summits, for_evidence, is_rough and not problem.likelihood.is_normal
            )
        elif t:
            peaks = find_peaks(conditional, t[0], start)
            lattice = integrate(conditional, peaks, model.control, for_evidence or is_rough)
        else:
            lattice = single_point(conditional, np.zeros(1), start)
    except FitError as error:
        if not is_rough or error.code != "no_convergence":
            raise
        lattice = single_point(conditional, np.array([t or [0.0]]), start)
    return conditional, correct(conditional, lattice)


def _coefficients(model: Model, reported: Reported, problem: Problem, points: list[Point], latent: Latent) -> Mixture:
    """With no effects, their skew is summed over every row."""
    loadings, shift = np.ascontiguousarray(reported.transform.T), reported.shift
    none = EffectRows.none(len(shift))
    if model.layout.effects or latent.third.shape[1] in (0, len(problem.y)):
        return project(latent, loadings, none, shift).marginals
    parts = []
    for k, point in enumerate(points):
        whole = latent.at(slice(k, k + 1))._replace(
            skew_rows=problem.design[None], third=(point.q.third * problem.weight)[None]
        )
        parts.append(project(whole, loadings, none, shift).marginals[1:])
    return Mixture(latent.weight, *map(np.concatenate, zip(*parts, strict=True)))
