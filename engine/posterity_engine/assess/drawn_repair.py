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
_FEWEST_DRAWS = 200


class _Repair(NamedTuple):
    log_cpo: float
    pit: float
    flag: int


def repair_drawn(sampling: Sampling, rows: Columns) -> np.ndarray:
    """Writes to `rows`, and returns the flags. Each way has a budget of work, and takes the worst rows first."""
    model, posterior, problem = sampling.model, sampling.posterior, sampling.density.problem
    share, count = np.nan_to_num(rows["effective_share"]), len(posterior.latent)
    is_noisy = 1 - share > share * count * _WANTED_ERROR**2 if count >= _FEWEST_DRAWS else False
    pending = np.flatnonzero((rows["pareto_k"] > LARGEST_PARETO_K) | is_noisy | ~np.isfinite(rows["log_cpo"]))
    pending, flags = pending[np.argsort(share[pending], kind="stable")], np.full(len(share), NO_FLAG, np.int8)
    is_wrong = (rows["pareto_k"] > LARGEST_PARETO_K) & (share < _EVEN_SHARE) | (
        1 - share > share * count * _TRUSTED_ERROR**2
    )
    flags[pending[is_wrong[pending]]] = UNRELIABLE
    budget = min(max(_LEAST_BUDGET, _BUDGET_RUNS * sampling.ensemble.spent), model.control.budget)

    def settle(chosen: np.ndarray, outcomes: list[_Repair | None]) -> np.ndarray:
        for row, outcome in zip(chosen, outcomes, strict=True):
            if outcome:
                rows["log_cpo"][row], rows["pit"][row], flags[row] = outcome
        return pending[~np.isin(pending, [row for row, outcome in zip(chosen, outcomes, strict=True) if outcome])]

    if len(pending) and model.is_flat.any():
        chosen = pending[: max(int(budget / sampling.approximation.work), 1)]
        pending = settle(chosen, [_if_improper(sampling, int(row)) for row in chosen])
    if len(pending):
        lines = Lines(sampling, _DRAW_COUNTS)
        for find, row_work in ((lines.own_effects, 1e6), (lines.everything, 1e6 + 1e5 * len(problem.y))):
            chosen = pending[: max(int(budget / row_work), 1)]
            tasks = model.control.map(partial(_integrated, lines, find), chosen.tolist(), row_work * len(chosen))
            pending = settle(chosen, list(tasks))
    spent = 0.0
    for row in pending[flags[pending] == UNRELIABLE] if count >= _FEWEST_DRAWS else ():
        if spent > budget:
            break
        outcome, work = _refitted(sampling, int(row), budget)
        spent += work
        settle(np.array([row]), [outcome])
    flag_unusual(model.family, rows, problem.weight, flags)
    return flags


def _if_improper(sampling: Sampling, row: int) -> _Repair | None:
    try:
        without_one_copy(sampling.model, sampling.density.problem, row, with_start=False)
    except FitError:
        sampling.model.control.check()
        return _Repair(math.nan, math.nan, UNDEFINED)
    return None


def _integrated(lines: Lines, find: Callable[[int], Direction | None], row: int) -> _Repair | None:
    """Importance sampling again, on ever more draws, with a direction integrated out."""
    if (direction := find(row)) is None:
        return None
    for posterior in lines.posteriors:
        log_density, below = lines.integrate(direction, posterior)
        if not np.isfinite(log_density + below).all():
            return None
        [weights], [shape] = smooth(-log_density[None])
        share, drawn = 1 / (len(weights) * (weights @ weights)), len(weights)
        pit, is_last = float(weights @ below), posterior is lines.posteriors[-1]
        error = math.sqrt(max((1 / share - 1) / drawn, 25 * np.square(weights) @ np.square(below - pit)))
        has_light_tail = share > _EVEN_SHARE or (shape <= LARGEST_PARETO_K and drawn > _DRAW_COUNTS[0])
        if has_light_tail and error < (_TRUSTED_ERROR if is_last else _WANTED_ERROR):
            highest = log_density.max()
            return _Repair(highest + math.log(weights @ np.exp(log_density - highest)), min(pit, 1.0), INTEGRATED)
        if is_last or share < 0.1:
            break
    return None


def _refitted(sampling: Sampling, row: int, budget: float) -> tuple[_Repair | None, float]:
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
