"""What a fit says of each fitted row, with the hyperparameter integrated out."""

import numpy as np

from posterity_engine.assess import cavities
from posterity_engine.compiled.arrays import Floats
from posterity_engine.families.callbacks import bend_at
from posterity_engine.inla.approximate import Approximation
from posterity_engine.inla.cloud import Cloud
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns, gather
from posterity_engine.posterior.fitted import expected_columns
from posterity_engine.posterior.latent import Projection, project
from posterity_engine.posterior.response_scale import FITTED_MEAN, NEW_MEAN, NOISE_VARIANCE

_NOT_CONCAVE_ERROR = 0.02


def assess_rows(model: Model, fit: Approximation, until: float) -> Columns:
    """`cavity_error` and `coverage_error` estimate the error of `log_cpo`.

    `mean_log`, `variance_log`, `log_mean` and `plug_in` are of the row's likelihood, for the criteria. The
    `central_` columns are at one point, for `reshape_cavities`.
    """
    posterior, problem = fit.posterior, fit.problem
    likelihood, parameters, weight = problem.likelihood, posterior.parameters, posterior.latent.weight
    coverage = fit.lattice.coverage if isinstance(fit.lattice, Cloud) else 1.0
    is_edge, medians = _is_edge(fit), _medians(model, fit)
    plain = None if fit.plain_root is None else posterior.latent.without_skew_rows()._replace(root=fit.plain_root)

    def of_piece(piece: slice) -> Columns:
        y, extra = problem.y[piece], problem.extra[piece]
        rows = problem.rows(piece)
        projection = project(posterior.latent, *rows)
        predictor = projection.marginals
        fitted, moments = expected_columns("fitted", posterior, predictor, extra, model.request.quantiles)
        if likelihood.is_normal:
            terms = cavities.normal_terms(likelihood, parameters, y, extra, predictor)
        else:
            sites = np.array(
                [
                    [part[p.place, piece] for part in (p.batch.shift, p.batch.precision, p.batch.third)]
                    for p in fit.points
                ]
            )
            unwidened = projection if plain is None else project(plain, *rows)
            plain_sd = np.sqrt(np.square(unwidened.marginals.sd) - unwidened.widened)
            terms = cavities.site_terms(likelihood, parameters, y, extra, projection, sites, plain_sd)
            if not model.family.is_log_concave(model.link):  # the other sites hold only near where they were fitted
                leverage = np.clip(sites[:, 1] * np.square(plain_sd), 0, 0.99)
                terms[cavities.CPO_ERROR] += _NOT_CONCAVE_ERROR * leverage / (1 - leverage)
            fitted |= {
                "own_skew": weight @ (sites[:, 2] * plain_sd * plain_sd * plain_sd),
                "central_mean": predictor.mean[fit.central],
                "central_variance": np.square(plain_sd[fit.central]),
                "central_correction": terms[cavities.CORRECTION, fit.central],
                "central_pit": terms[cavities.PIT, fit.central],
            }
        with np.errstate(all="ignore"):
            return {
                **fitted,
                **residuals(model, y, extra, moments),
                "plug_in": cavities.log_likelihoods(likelihood, medians, y, extra, weight @ predictor.mean),
                "predictor_skew": weight @ predictor.skew,
                "group_spread": _group_spread(projection, bend_at(likelihood, medians) * bool(model.layout.size)),
                **_integrate(terms, weight, is_edge, coverage),
            }

    work = len(problem.y) * len(weight) * 500
    return gather(of_piece, model.rows.pieces(len(weight)), len(problem.y), model.control, work, until)


def residuals(model: Model, y: Floats, extra: Floats, moments: Floats) -> Columns:
    """From `response_moments`. A row of no trials has none, nor has a censored one."""
    y = np.exp(y) if model.family.is_logged else y
    y = y if model.response.is_censored is None else np.where(extra < 0, np.nan, y)
    observed = y / extra if model.family.counts_successes else y
    pearson = (y - moments[NEW_MEAN]) / np.sqrt(np.nan_to_num(moments[NOISE_VARIANCE], nan=np.nan, posinf=np.nan))
    return {"residual": observed - moments[FITTED_MEAN], "pearson_residual": pearson}


def _group_spread(projection: Projection, bend: float) -> Floats:
    """The sd that a row's group effects leave in its predictor, in units of the link's bend."""
    predictor = projection.marginals
    if not bend:
        return np.zeros(predictor.sd.shape[1])
    return bend * np.sqrt(np.abs(predictor.weight @ (np.square(predictor.sd) - projection.variance_from_x)))


def _integrate(terms: Floats, weight: Floats, is_edge: Floats | None, efficiency: float) -> Columns:
    """Without a row, a point's weight is divided by the row's CPO at that point."""
    log_cpo, pit, error, mean_log, variance_log, log_mean = terms[: cavities.CORRECTION]
    lowest, highest = log_cpo.min(axis=0), log_mean.max(axis=0)
    left_out = weight[:, None] * np.exp(lowest - log_cpo)
    total = left_out.sum(axis=0)
    left_out /= total
    overall_mean = weight @ mean_log
    if is_edge is None:  # a cloud's error grows with how far the weights move, and how poorly it fits
        moved = np.sqrt(np.abs(np.square(left_out).T @ (1 / weight) - 1))
        uncovered = np.maximum(0.25 * moved**3 / np.sqrt(len(weight)), 2.5 * (1 - efficiency) * moved)
    else:  # weight at a lattice's edge stands for as much again beyond it
        uncovered = is_edge @ left_out
    return {
        "log_cpo": lowest - np.log(total),
        "pit": np.clip((left_out * pit).sum(axis=0), 0, 1),
        "cavity_error": (left_out * error).sum(axis=0),
        "coverage_error": uncovered,
        "mean_log": overall_mean,
        "variance_log": weight @ (variance_log + np.square(mean_log - overall_mean)),
        "log_mean": highest + np.log(weight @ np.exp(log_mean - highest)),
    }


def _is_edge(fit: Approximation) -> Floats | None:
    if isinstance(fit.lattice, Cloud):
        return None
    if len(fit.points) == 1:
        return np.zeros(1)
    gaps = np.diff([-np.inf, *(point.t for point in fit.points), np.inf]) > 1.5 * fit.lattice.step
    return (gaps[:-1] | gaps[1:]).astype(float)


def _medians(model: Model, fit: Approximation) -> Floats:
    medians = fit.posterior.parameters[0].copy()
    for index, each in enumerate(model.hyperparameters):
        if each.fixed is None:
            medians[index] = fit.posterior.hyperparameters[each.name].quantiles([0.5])[0]
    return medians
