"""Fitted values and new observations for any rows. Fitted rows and new ones take the same path."""

import math

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.control import Control
from posterity_engine.model.new_rows import NewRows
from posterity_engine.posterior.columns import Columns, gather, summary_columns
from posterity_engine.posterior.mixture import Mixture, normal_scores
from posterity_engine.posterior.posterior import Posterior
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
_SETTLED = 0.02
_WIDE, _FAR_TAIL = 0.5, 1e-5


def expected_columns(
    name: str, posterior: Posterior, predictor: Mixture, extra: Floats, probabilities: list[float]
) -> tuple[Columns, Floats]:
    """The summary of E[Y | parameters], and the `response_moments` behind it."""
    moments = _moments(posterior, predictor, extra)
    quantiles = fitted_at(posterior.likelihood, posterior.parameters[0], extra, predictor.quantiles(probabilities))
    mean, sd = moments[FITTED_MEAN], moments[FITTED_SD]
    return summary_columns(name, mean, sd, posterior.predictor_moments, probabilities, quantiles), moments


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


def predict(posterior: Posterior, rows: NewRows, probabilities: list[float], control: Control) -> Columns:
    def of_piece(piece: slice) -> Columns:
        predictor, extra = posterior.predictor(rows.design, piece), rows.extra[piece]
        expected, moments = expected_columns("expected", posterior, predictor, extra, probabilities)
        quantiles = _new_quantiles(posterior, predictor, extra, probabilities)
        mean, sd = np.where(np.isnan(extra), np.nan, moments[NEW_MEAN]), moments[NEW_SD]
        return expected | summary_columns("response", mean, sd, posterior.response_moments, probabilities, quantiles)

    pieces = rows.design.pieces(len(posterior.parameters))
    return gather(of_piece, pieces, rows.design.count, control, 1000 * rows.design.count)


def _new_quantiles(posterior: Posterior, predictor: Mixture, extra: Floats, probabilities: list[float]) -> Floats:
    parameters, weight = posterior.parameters, predictor.weight
    if posterior.likelihood.is_normal:
        return predictor._replace(sd=np.hypot(predictor.sd, parameters[:, :1] * extra)).quantiles(probabilities)
    typical = weight @ parameters
    if len(weight) > 1 and (weight @ np.square(parameters / typical - 1)).max() < _SETTLED**2:
        mean, sd = predictor.moments()
        parameters, predictor = (
            typical[None],
            Mixture(np.ones(1), mean[None], sd[None], (weight @ predictor.skew)[None]),
        )
    support = Support(posterior.family.is_discrete, posterior.family.lowest > -math.inf)
    return new_quantiles(posterior.likelihood, support, parameters, extra, predictor, normal_scores(probabilities))
