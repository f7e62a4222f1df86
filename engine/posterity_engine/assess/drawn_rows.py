"""What the draws say of each fitted row. Rows are taken a few at a time, so memory is never draws times rows."""

import numpy as np

from posterity_engine.assess.cavities import log_likelihoods
from posterity_engine.assess.psis import smooth
from posterity_engine.assess.rows import residuals
from posterity_engine.compiled.arrays import Floats, IntegerMatrix, Matrix, MatrixIn, Vector, VectorIn
from posterity_engine.compiled.intrinsics import invoke
from posterity_engine.compiled.kernel import kernel
from posterity_engine.families.callbacks import Likelihood
from posterity_engine.inla.problem import Problem
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns, gather
from posterity_engine.posterior.posterior import SampledPosterior
from posterity_engine.posterior.predict_draws import expected_summary, fitted_draws

_PIT_DRAWS = 320


def assess_drawn_rows(model: Model, problem: Problem, posterior: SampledPosterior) -> Columns:
    """The columns of `assess_rows` that the criteria need, `pareto_k`, and the `effective_share` of the weights."""
    likelihood, parameters = problem.likelihood, posterior.parameters
    medians, count = np.median(parameters, axis=0), len(parameters)

    def of_piece(piece: slice) -> Columns:
        y, extra = problem.y[piece], problem.extra[piece]
        predictor = posterior.marginals(*problem.rows(piece))
        fitted, moments = fitted_draws(posterior, predictor, extra)
        terms = drawn_log_likelihoods(likelihood, parameters, y, extra, predictor.draws)
        weights, shape = smooth(-terms)
        by_row = predictor.draws.T.copy()
        with np.errstate(all="ignore"):
            highest = terms.max(axis=1)
            density = np.exp(terms - highest[:, None])
            return {
                **expected_summary("fitted", posterior, predictor, fitted, moments, model.request.quantiles),
                **residuals(model, y, extra, moments),
                "plug_in": log_likelihoods(likelihood, medians, y, extra, by_row.mean(axis=1)),
                "log_cpo": highest + np.log(np.einsum("ij,ij->i", weights, density)),
                "pit": weighted_cdf(likelihood, parameters, y, extra, by_row, np.argsort(by_row, axis=1), weights),
                "pareto_k": shape,
                "effective_share": 1 / (count * np.einsum("ij,ij->i", weights, weights)),
                "mean_log": (mean := terms.mean(axis=1)),
                "variance_log": np.square(terms - mean[:, None]).sum(axis=1) / max(count - 1, 1),
                "log_mean": highest + np.log(density.mean(axis=1)),
            }

    return gather(
        of_piece, posterior.pieces(len(problem.y)), len(problem.y), model.control, 40 * count * len(problem.y)
    )


@kernel
def drawn_log_likelihoods(
    likelihood: Likelihood, parameters: MatrixIn, y: VectorIn, extra: VectorIn, eta: MatrixIn
) -> Matrix:
    """(rows, draws), from predictors that are (draws, rows)."""
    draws, count = eta.shape
    out, kernels, constants = np.empty((count, draws)), np.empty(count), np.empty(count)
    for k in range(draws):
        invoke(likelihood.log_kernel, (count, y, extra, eta[k], parameters[k], kernels))
        is_new = k == 0
        for j in range(likelihood.parameter_count):
            is_new |= parameters[k, j] != parameters[k - 1, j]
        if is_new:
            invoke(likelihood.log_constant, (count, y, extra, parameters[k], constants))
        for i in range(count):
            out[i, k] = kernels[i] + constants[i]
    return out


@kernel
def weighted_cdf(
    likelihood: Likelihood,
    parameters: MatrixIn,
    y: VectorIn,
    extra: VectorIn,
    eta: MatrixIn,
    order: IntegerMatrix,
    weights: MatrixIn,
) -> Vector:
    """Each row's P(Y ≤ y) under its weights. All are (rows, draws), and `order` sorts the predictors.

    The CDF is slow, so it is taken at a systematic sample of the sorted draws. Half of that sample ignores the
    weights: a far tail's probability comes from the draws with the least of them.
    """
    rows, draws = eta.shape
    out, even = np.empty(rows), 1.0 / draws
    for i in range(rows):
        total = mass = 0.0
        due = 0.5
        for k in order[i]:
            chance = 0.5 * _PIT_DRAWS * (weights[i, k] + even)
            due += min(chance, 1.0)
            if due >= 1.0:
                due, share = due - 1.0, weights[i, k] / min(chance, 1.0)
                total += share * invoke(likelihood.cdf, (y[i], extra[i], eta[i, k], parameters[k]))
                mass += share
        out[i] = min(total / mass, 1.0)
    return out


def row_terms(posterior: SampledPosterior, problem: Problem, row: int) -> tuple[Floats, Floats]:
    """One row's predictor and log likelihood at each draw."""
    own = slice(row, row + 1)
    eta = posterior.marginals(*problem.rows(own)).draws
    [terms] = drawn_log_likelihoods(problem.likelihood, posterior.parameters, problem.y[own], problem.extra[own], eta)
    return eta[:, 0], terms
