"""Repairs the CPO and PIT of rows whose importance weights cannot be trusted, by the cheapest way that works."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from posterity_engine.assess.drawn_rows import row_terms, weighted_cdf
from posterity_engine.assess.flags import INTEGRATED, NO_FLAG, REFITTED, UNDEFINED, UNRELIABLE, flag_unusual
from posterity_engine.assess.lines import Direction, Lines
from posterity_engine.assess.psis import smooth
from posterity_engine.errors import FitError
from posterity_engine.inla.approximate import without_one_copy
from posterity_engine.mcmc.sample import Sampling
from posterity_engine.posterior.columns import Columns
from posterity_engine.sampler.bridge import log_constant_ratio

LARGEST_PARETO_K = 0.5
# Monte Carlo errors in log CPO: the one that is aimed for, and the largest that is not flagged.
_WANTED_ERROR, _TRUSTED_ERROR = 0.025, 0.05
_EVEN_SHARE = 0.7  # weights this even have no tail that matters, whatever its shape
_DRAW_COUNTS = (200, 1000, 10**9)
_LEAST_BUDGET, _BUDGET_RUNS = 5e9, 2.0


class _Repair(NamedTuple):
    log_cpo: float
    pit: float
    flag: int


Attempt = tuple[_Repair | None, float]  # and the work that it took


def repair_drawn(sampling: Sampling, rows: Columns) -> np.ndarray:
    """Writes to `rows`, and returns the flags. Each way has a budget of work, and takes the worst rows first."""
    model, count = sampling.model, len(sampling.posterior.latent)
    share, is_heavy = np.nan_to_num(rows["effective_share"]), rows["pareto_k"] > LARGEST_PARETO_K
    error = np.sqrt(np.maximum(1 / np.maximum(share, 1e-300) - 1, 0) / count)
    flags = np.where(is_heavy & (share < _EVEN_SHARE) | (error > _TRUSTED_ERROR), UNRELIABLE, NO_FLAG).astype(np.int8)
    pending = np.flatnonzero(is_heavy | (error > _WANTED_ERROR))
    pending = pending[np.argsort(share[pending], kind="stable")].tolist()
    budget = min(max(_LEAST_BUDGET, _BUDGET_RUNS * sampling.ensemble.spent), model.control.budget)

    def attempt(way: Callable[[int], Attempt], chosen: list[int], most_at_once: int) -> list[int]:
        """Returns the rows that are left."""
        left, spent, done = [], 0.0, 0
        while done < len(chosen) and spent < budget:
            batch = chosen[done : done + min(max(done, 2), most_at_once)]
            for row, (repair, work) in zip(batch, model.control.map(way, batch, math.inf), strict=True):
                spent, done = spent + work, done + 1
                if repair:
                    rows["log_cpo"][row], rows["pit"][row], flags[row] = repair
                else:
                    left.append(row)
        return left + chosen[done:]

    if pending and count >= _DRAW_COUNTS[0]:
        lines = Lines(sampling, _DRAW_COUNTS)
        pending = attempt(partial(_if_improper, sampling), pending, 32) if model.is_flat.any() else pending
        pending = attempt(partial(_integrated, lines, lines.own_effects, budget), pending, 64)
        pending = attempt(partial(_integrated, lines, lines.everything, budget), pending, 8)
        attempt(partial(_refitted, sampling, budget), [row for row in pending if flags[row] == UNRELIABLE], 2)
    flag_unusual(model.family, rows, sampling.density.problem.weight, flags)
    return flags


def _if_improper(sampling: Sampling, row: int) -> Attempt:
    problem = sampling.density.problem
    work = 1e6 + 6 * problem.design.size * (len(problem.design) + 20)
    try:
        without_one_copy(sampling.model, problem, row, with_start=False)
    except FitError:
        sampling.model.control.check()
        return _Repair(math.nan, math.nan, UNDEFINED), work
    return None, work


def _integrated(lines: Lines, find: Callable[[int], Direction | None], budget: float, row: int) -> Attempt:
    """Importance sampling again, on ever more draws, with a direction integrated out."""
    direction, work, most = find(row), 0.0, len(lines.posteriors[-1].latent)
    for posterior in lines.posteriors if direction else ():
        assert direction is not None
        if work and direction.work * len(posterior.latent) > budget / 10:
            break
        log_density, below = lines.integrate(direction, posterior)
        work += direction.work * (drawn := len(below)) + 5e5
        if not np.isfinite(log_density + below).all():
            break
        [weights], [shape] = smooth(-log_density[None])
        share, pit = 1 / (drawn * (weights @ weights)), float(weights @ below)
        # The PIT's tolerance is a fifth of the log CPO's.
        error = math.sqrt(max((1 / share - 1) / drawn, 25 * np.square(weights) @ np.square(below - pit)))
        has_light_tail = share > _EVEN_SHARE or (shape <= LARGEST_PARETO_K and drawn > _DRAW_COUNTS[0])
        if has_light_tail and error < (_TRUSTED_ERROR if drawn == most else _WANTED_ERROR):
            highest = log_density.max()
            log_cpo = highest + math.log(weights @ np.exp(log_density - highest))
            return _Repair(log_cpo, min(pit, 1.0), INTEGRATED), work
        if drawn == most or share < 0.1 or (drawn > _DRAW_COUNTS[0] and shape > 0.7):
            break
    return None, work


def _refitted(sampling: Sampling, budget: float, row: int) -> Attempt:
    """CPO bridges the two posteriors; if they are too far apart, it is the ratio of their marginal likelihoods."""
    problem = sampling.density.problem
    try:
        refit = sampling.without_row(row, budget)
    except FitError as error:
        sampling.model.control.check()
        undefined = _Repair(math.nan, math.nan, UNDEFINED) if error.code == "improper_posterior" else None
        return undefined, sampling.approximation.work
    eta, terms = row_terms(refit.posterior, problem, row)
    log_cpo = log_constant_ratio(row_terms(sampling.posterior, problem, row)[1], np.maximum(terms, -1e300))
    if log_cpo.error > _WANTED_ERROR:
        full, without = sampling.log_evidence, refit.log_evidence
        if (error_of_ratio := math.hypot(full.error, without.error)) < log_cpo.error:
            log_cpo = log_cpo._replace(value=full.value - without.value, error=error_of_ratio)
    own, even = slice(row, row + 1), np.full((1, len(eta)), 1 / len(eta))
    arguments = problem.y[own], problem.extra[own], eta[None], np.argsort(eta)[None], even
    [pit] = weighted_cdf(problem.likelihood, refit.posterior.parameters, *arguments)
    is_trusted = log_cpo.error < _TRUSTED_ERROR and refit.run.least_ess > 400
    outcome = _Repair(log_cpo.value, float(pit), REFITTED if is_trusted else UNRELIABLE)
    return outcome if math.isfinite(log_cpo.error) else None, refit.ensemble.spent + sampling.approximation.work
