"""Fitted values and new observations for any rows. Fitted rows and new ones take the same path."""

import math

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.control import Control
from posterity_engine.families.links import LOG
from posterity_engine.model.new_rows import NewRows
from posterity_engine.posterior.categories import category_columns
from posterity_engine.posterior.columns import Columns, gather, summary_columns
from posterity_engine.posterior.fitted import expected_columns, is_dominated, tamed_moments
from posterity_engine.posterior.mixture import Mixture, normal_scores
from posterity_engine.posterior.posterior import Posterior, SampledPosterior
from posterity_engine.posterior.predict_draws import predicted_from_draws
from posterity_engine.posterior.predictor import Behind, Predictor
from posterity_engine.posterior.response_scale import NEW_MEAN, NEW_SD, Support, new_quantiles

# When the hyperparameter is known to within this share, a new observation's quantiles need only its mean.
_SETTLED, _MOST_POINTS = 0.02, 12


def predict(
    posterior: Posterior,
    rows: NewRows,
    probabilities: list[float],
    control: Control,
    seed: int = 0,
) -> Columns:
    predictor, count = Predictor(posterior, rows, seed), rows.design.count

    def from_draws(piece: slice) -> Columns:
        generator = np.random.default_rng([seed, 3, piece.start])
        behind = predictor.marginals(piece)
        columns = predicted_from_draws(posterior, behind[:2], rows.extra[piece], probabilities, generator)
        return (
            columns
            | _link_columns(posterior, behind, probabilities)
            | category_columns(posterior, behind, probabilities)
        )

    def of_piece(piece: slice) -> Columns:
        behind, extra = predictor.marginals(piece), rows.extra[piece]
        behind_expected, behind_new = behind[:2]
        expected, moments = expected_columns("expected", posterior, behind_expected, extra, probabilities)
        moments = moments if behind_new is behind_expected else tamed_moments(posterior, behind_new, extra)
        quantiles = _new_quantiles(posterior, behind_new, extra, probabilities)
        mean, sd = np.where(np.isnan(extra), np.nan, moments[NEW_MEAN]), moments[NEW_SD]
        sd = sd * np.nan if is_dominated(behind_new.weight, posterior) else sd
        existing = np.minimum(posterior.response_moments, behind_new.existing_moments(posterior.predictor_moments))
        response = summary_columns("response", mean, sd, existing, probabilities, quantiles)
        link = _link_columns(posterior, behind, probabilities)
        return expected | response | link | category_columns(posterior, behind, probabilities)

    if isinstance(posterior, SampledPosterior):
        return gather(from_draws, posterior.pieces(count), count, control, 50 * len(posterior.latent) * count)
    return gather(of_piece, rows.design.pieces(len(posterior.parameters)), count, control, 1000 * count)


def _link_columns(posterior: Posterior, behind: Behind, probabilities: list[float]) -> Columns:
    eta = behind.expected
    (mean, sd), existing = eta.moments(), eta.existing_moments(posterior.predictor_moments)
    return summary_columns("link", mean, sd, existing, probabilities, eta.quantiles(probabilities))


def _new_quantiles(posterior: Posterior, predictor: Mixture, extra: Floats, probabilities: list[float]) -> Floats:
    parameters = posterior.parameters
    if posterior.likelihood.is_normal:
        found = predictor._replace(sd=np.hypot(predictor.sd, parameters[:, :1] * extra)).quantiles(probabilities)
        return LOG.invert(found) if posterior.family.is_logged else found
    parameters, predictor = _merged(posterior, predictor)
    support = Support(posterior.family.is_discrete, posterior.family.lowest > -math.inf)
    return new_quantiles(posterior.likelihood, support, parameters, extra, predictor, normal_scores(probabilities))


def _merged(posterior: Posterior, predictor: Mixture) -> tuple[Floats, Mixture]:
    """Inverting a CDF is slow, so points whose hyperparameters are alike become one, with the same moments."""
    parameters, weight = posterior.parameters, predictor.weight
    positive = np.log(parameters[:, (parameters > 0).all(axis=0)])
    deviations = positive - weight @ positive
    if (weight @ np.square(deviations)).max(initial=0) < _SETTLED**2:
        member = np.ones((1, len(weight)))
    elif posterior.layout.effects and len(weight) > _MOST_POINTS and not posterior.family.is_ordinal:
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
