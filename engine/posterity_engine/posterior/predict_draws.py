"""Fitted values and new observations from draws of the rows' predictors."""

import math

import numpy as np

from posterity_engine.compiled.arrays import Floats, Matrix, MatrixIn, VectorIn
from posterity_engine.compiled.intrinsics import invoke
from posterity_engine.compiled.kernel import kernel
from posterity_engine.families.callbacks import Likelihood
from posterity_engine.posterior.columns import Columns, summary_columns
from posterity_engine.posterior.fitted import is_dominated
from posterity_engine.posterior.posterior import Posterior
from posterity_engine.posterior.response_scale import FITTED_MEAN, FITTED_SD, NEW_MEAN, NEW_SD, NOISE_VARIANCE
from posterity_engine.posterior.sample import Sample

_FEWEST_TO_JUDGE = 200


@kernel
def _fitted_draws(
    likelihood: Likelihood, parameters: MatrixIn, extra: VectorIn, eta: MatrixIn
) -> tuple[Matrix, Matrix]:
    """The fitted values, and the rows of `response_moments`."""
    draws, count = eta.shape
    fitted, out, work = np.empty((draws, count)), np.zeros((5, count)), np.empty((3, count))
    mean, variance, new_origin = work[0], work[1], work[2]
    for k in range(draws):
        invoke(likelihood.moments, (count, extra, eta[k], parameters[k], fitted[k], mean, variance))
        if k == 0:  # sums are taken about the first draw, so that a small sd survives beside a large mean
            for i in range(count):
                new_origin[i] = mean[i]
        for i in range(count):
            distance, new_distance = fitted[k, i] - fitted[0, i], mean[i] - new_origin[i]
            out[FITTED_MEAN, i] += distance
            out[FITTED_SD, i] += distance * distance
            out[NEW_MEAN, i] += new_distance
            out[NEW_SD, i] += new_distance * new_distance
            out[NOISE_VARIANCE, i] += variance[i]
    for i in range(count):
        out[NOISE_VARIANCE, i] /= draws
        out[FITTED_SD, i] = math.sqrt(abs(out[FITTED_SD, i] - out[FITTED_MEAN, i] ** 2 / draws) / (draws - 1))
        spread = abs(out[NEW_SD, i] - out[NEW_MEAN, i] ** 2 / draws) / (draws - 1)
        out[NEW_SD, i] = math.sqrt(spread + out[NOISE_VARIANCE, i])
        out[FITTED_MEAN, i] = fitted[0, i] + out[FITTED_MEAN, i] / draws
        out[NEW_MEAN, i] = new_origin[i] + out[NEW_MEAN, i] / draws
    return fitted, out


def fitted_draws(posterior: Posterior, predictor: Sample, extra: Floats) -> tuple[Sample, Floats]:
    """With their `response_moments`. One that a single draw dominates, as under a wide log link, is not reported."""
    values, moments = _fitted_draws(posterior.likelihood, posterior.parameters, extra, predictor.draws)
    count = len(values)
    if posterior.family.is_exponential(posterior.link) and count >= _FEWEST_TO_JUDGE:
        with np.errstate(all="ignore"):
            excess = values.max(axis=0) - moments[FITTED_MEAN]
            moments[np.ix_([FITTED_SD, NEW_SD], excess**2 > 0.5 * count * moments[FITTED_SD] ** 2)] = np.nan
            moments[:, excess > 0.2 * count * np.abs(moments[FITTED_MEAN])] = np.nan
    return (predictor if not posterior.likelihood.fitted_bend else Sample(values)), moments


def expected_summary(
    name: str, posterior: Posterior, predictor: Sample, fitted: Sample, moments: Floats, probabilities: list[float]
) -> Columns:
    existing, quantiles = predictor.existing_moments(posterior.predictor_moments), fitted.quantiles(probabilities)
    return summary_columns(name, moments[FITTED_MEAN], moments[FITTED_SD], existing, probabilities, quantiles)


def predicted_from_draws(
    posterior: Posterior,
    behind: tuple[Sample, Sample],
    extra: Floats,
    probabilities: list[float],
    generator: np.random.Generator,
) -> Columns:
    """`behind` are the predictors of `expected` and of a new observation, which is simulated once for each draw."""
    fitted, moments = fitted_draws(posterior, behind[0], extra)
    expected = expected_summary("expected", posterior, behind[0], fitted, moments, probabilities)
    if behind[1] is not behind[0]:
        moments = fitted_draws(posterior, behind[1], extra)[1]
    family = posterior.family
    new = Sample(family.draw(generator, posterior.link, behind[1].draws, extra, posterior.parameters.T[:, :, None]))
    quantiles = new.whole_quantiles(probabilities) if family.is_discrete else new.quantiles(probabilities)
    existing = np.minimum(posterior.response_moments, behind[1].existing_moments(posterior.predictor_moments))
    mean, count = np.where(np.isnan(extra), np.nan, moments[NEW_MEAN]), len(new.draws)
    if is_dominated(np.full(count, 1 / count), posterior):
        moments[NEW_SD] = np.nan
    return expected | summary_columns("response", mean, moments[NEW_SD], existing, probabilities, quantiles)
