"""Repairs the CPO and PIT of rows that the cavities cannot be trusted for, and flags each row."""

import numpy as np

from posterity_engine.assess.cavities import predictive_cdf
from posterity_engine.assess.flags import NO_FLAG, REFITTED, UNDEFINED, UNRELIABLE
from posterity_engine.assess.influential import reshape_cavities
from posterity_engine.assess.reliability import LARGEST_SKEW, LARGEST_UNREFINED, LARGEST_WIDENING
from posterity_engine.errors import FitError
from posterity_engine.inla.approximate import Approximation, without_row
from posterity_engine.inla.cloud import THIN_RIDGE, Cloud
from posterity_engine.inla.corrections import Corrected
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns
from posterity_engine.posterior.latent import project

# Estimated errors in log CPO: above the first a row is refitted if that is nearly free, above the second it must be.
_REFITTED_ERROR, _TRUSTED_ERROR = 0.07, 0.1
# Refits may take this many multiplications, counting each as at least _LEAST_WORK. One row that shifts the
# whole fit, as a miscoded value does, is refitted whatever it takes.
_REFIT_BUDGET, _SPARE_WORK, _LEAST_WORK = 1e9, 1e7, 3e6
_FRESH_SHARE = 0.15  # of the fit's own work: a fresh refit wants only p(y), and has the stronger claim


def repair(model: Model, fit: Approximation, rows: Columns) -> tuple[np.ndarray, int]:
    """Refits without each doubtful row, the worst first, and writes the outcome to `rows`.

    Returns the flags, and how many rows were refitted.
    """
    reshape_cavities(model, fit, rows)
    log_cpo, pit = rows["log_cpo"], rows["pit"]
    error = np.where(np.isfinite(log_cpo + pit), rows["cavity_error"] + rows["coverage_error"], np.inf)
    doubtful = np.flatnonzero(~(error <= _REFITTED_ERROR))
    flags = np.where(error <= _TRUSTED_ERROR, NO_FLAG, UNRELIABLE).astype(np.int8)
    spent, refits = 0.0, 0
    for row in doubtful[np.lexsort((log_cpo[doubtful], -np.minimum(error[doubtful], 0.9)))]:
        same_points = bool(rows["coverage_error"][row] < 0.5 * _REFITTED_ERROR and error[row] < 1)
        work = max(fit.conditional.work * len(fit.points) if same_points else fit.work * _FRESH_SHARE, _LEAST_WORK)
        if spent + work > (_SPARE_WORK if flags[row] == NO_FLAG else _REFIT_BUDGET) and (refits or same_points):
            break
        refits += 1
        try:
            refit = without_row(model, fit, int(row), same_points)
            found, work = _assessed(fit, refit, int(row)), max(work, _FRESH_SHARE * refit.spent)
            if found[2] == REFITTED or (refit.unrefined_weight < LARGEST_UNREFINED and flags[row] != NO_FLAG):
                log_cpo[row], pit[row], flags[row] = found
        except FitError as failure:
            model.control.check()
            if failure.code == "improper_posterior" or not model.has_proper_prior:
                log_cpo[row], pit[row], flags[row] = np.nan, np.nan, UNDEFINED
        spent += work
    return flags, refits


def _assessed(fit: Approximation, refit: Corrected, row: int) -> tuple[float, float, int]:
    """CPO is p(y) / p(y without the row)."""
    problem, own = fit.problem, slice(row, row + 1)
    lattice, latent = refit.lattice, refit.latent
    predictor = project(latent, *problem.rows(own)).marginals
    parameters = np.array([point.values for point in lattice.points])
    pit = predictive_cdf(problem.likelihood, parameters, problem.y[row], problem.extra[row], predictor)
    # Without the row, the posterior can be too far from normal for the approximation.
    is_trusted = (
        abs(latent.weight @ predictor.skew[:, 0]) < LARGEST_SKEW and latent.weight @ refit.widening < LARGEST_WIDENING
    )
    is_trusted &= refit.unrefined_weight < LARGEST_UNREFINED
    is_trusted &= not isinstance(lattice, Cloud) or lattice.efficiency > THIN_RIDGE
    log_cpo = fit.lattice.log_evidence - lattice.log_evidence
    return log_cpo, min(max(pit, 0.0), 1.0), REFITTED if is_trusted else UNRELIABLE
