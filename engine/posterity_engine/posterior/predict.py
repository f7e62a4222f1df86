"""Fitted values and new observations for any rows. Fitted rows and new ones take the same path."""

import math

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.control import Control
from posterity_engine.model.new_rows import NewRows
from posterity_engine.posterior.columns import Columns, gather, summary_columns
from posterity_engine.posterior.groups import CONDITIONAL, Predictor
from posterity_engine.posterior.mixture import Mixture, normal_scores
from posterity_engine.posterior.posterior import Posterior, SampledPosterior
from posterity_engine.posterior.predict_draws import predicted_from_draws
from posterity_engine.posterior.response_scale import (
    FITTED_MEAN,
    FITTED_SD,
    NEW_MEAN,
    NEW_SD,
    Support,
    fitted_at,
    new_quantiles,
    response_moments,
)

# When the hyperparameter is known to within this share, a new observation's quantiles need only its mean.
_SETTLED, _MOST_POINTS = 0.02, 12
_WIDE, _FAR_TAIL = 0.5, 1e-5


def expected_columns(
    name: str, posterior: Posterior, predictor: Mixture, extra: Floats, probabilities: list[float]
) -> tuple[Columns, Floats]:
    """The summary of E[Y | parameters], and the `response_moments` behind it."""
    moments = _moments(posterior, predictor, extra)
    quantiles = fitted_at(posterior.likelihood, posterior.parameters[0], extra, predictor.quantiles(probabilities))
    mean, sd = moments[FITTED_MEAN], moments[FITTED_SD]
    return summary_columns(
        name, mean, sd, predictor.existing_moments(posterior.predictor_moments), probabilities, quantiles
    ), moments


def _moments(posterior: Posterior, predictor: Mixture, extra: Floats) -> Floats:
    """exp() of a wide predictor takes its moments from a far tail, whose shape is not known that well.

    As in a long run of draws, the tail beyond _FAR_TAIL is cut back. A moment that it still dominates is not reported.
    """
    likelihood, parameters, cap = posterior.likelihood, posterior.parameters, np.full(len(extra), np.inf)
    is_wide = predictor.sd.max(axis=0) * likelihood.bend > _WIDE
    if not is_wide.any():
        return response_moments(likelihood, parameters, extra, predictor, cap)
    cap[is_wide] = predictor.take(np.flatnonzero(is_wide)).quantiles([1 - _FAR_TAIL])[0]
    moments = response_moments(likelihood, parameters, extra, predictor, cap)
    with np.errstate(all="ignore"):
        excess = np.where(is_wide, fitted_at(likelihood, parameters[0], extra, cap[None])[0] - moments[FITTED_MEAN], 0)
        moments[np.ix_([FITTED_SD, NEW_SD], _FAR_TAIL * excess**2 > 0.5 * moments[FITTED_SD] ** 2)] = np.nan
        moments[:, _FAR_TAIL * excess > 0.1 * np.abs(moments[FITTED_MEAN])] = np.nan
    return moments


def predict(
    posterior: Posterior,
    rows: NewRows,
    probabilities: list[float],
    control: Control,
    groups: str = CONDITIONAL,
    seed: int = 0,
) -> Columns:
    predictor, count = Predictor(posterior, rows.design, groups, seed), rows.design.count

    def from_draws(piece: slice) -> Columns:
        generator = np.random.default_rng([seed, 3, piece.start])
        return predicted_from_draws(posterior, predictor.marginals(piece), rows.extra[piece], probabilities, generator)

    def of_piece(piece: slice) -> Columns:
        (behind_expected, behind_new), extra = predictor.marginals(piece), rows.extra[piece]
        expected, moments = expected_columns("expected", posterior, behind_expected, extra, probabilities)
        moments = moments if behind_new is behind_expected else _moments(posterior, behind_new, extra)
        quantiles = _new_quantiles(posterior, behind_new, extra, probabilities)
        mean, sd = np.where(np.isnan(extra), np.nan, moments[NEW_MEAN]), moments[NEW_SD]
        existing = np.minimum(posterior.response_moments, behind_new.existing_moments(posterior.predictor_moments))
        return expected | summary_columns("response", mean, sd, existing, probabilities, quantiles)

    if isinstance(posterior, SampledPosterior):
        return gather(from_draws, posterior.pieces(count), count, control, 50 * len(posterior.latent) * count)
    return gather(of_piece, rows.design.pieces(len(posterior.parameters)), count, control, 1000 * count)


def _new_quantiles(posterior: Posterior, predictor: Mixture, extra: Floats, probabilities: list[float]) -> Floats:
    parameters = posterior.parameters
    if posterior.likelihood.is_normal:
        return predictor._replace(sd=np.hypot(predictor.sd, parameters[:, :1] * extra)).quantiles(probabilities)
    parameters, predictor = _merged(posterior, predictor)
    support = Support(posterior.family.is_discrete, posterior.family.lowest > -math.inf)
    return new_quantiles(posterior.likelihood, support, parameters, extra, predictor, normal_scores(probabilities))


def _merged(posterior: Posterior, predictor: Mixture) -> tuple[Floats, Mixture]:
    """Inverting a CDF is slow, so points whose hyperparameters are alike become one, with the same moments."""
    parameters, weight = posterior.parameters, predictor.weight
    positive = np.log(parameters[:, (parameters > 0).all(axis=0)])
    deviations = positive - weight @ positive
    if (weight @ np.square(deviations)).max() < _SETTLED**2:
        member = np.ones((1, len(weight)))
    elif posterior.layout.effects and len(weight) > _MOST_POINTS:
        # By the sum of the sds' logs, less that of a shape or size: by how spread out a new observation is.
        order = np.argsort(deviations.sum(axis=1) - 2 * deviations[:, 0])
        stratum = np.empty(len(weight), int)
        stratum[order] = (np.cumsum(weight[order]) - weight[order] / 2) * _MOST_POINTS
        member = (stratum == np.unique(stratum)[:, None]).astype(float)
    else:
        return parameters, predictor
    share = member * weight / (member @ weight)[:, None]
    mean = share @ predictor.mean
    sd = np.sqrt(share @ (np.square(predictor.sd) + np.square(predictor.mean - member.T @ mean)))
    return share @ parameters, Mixture(member @ weight, mean, sd, share @ predictor.skew)
