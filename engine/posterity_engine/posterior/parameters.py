"""The `coefficients`, `hyperparameters` and `fixed` parts of a result."""

from typing import Any

import numpy as np

from posterity_engine.model.model import Model
from posterity_engine.posterior.marginal import Curve, curves_of, describe_shape, summary
from posterity_engine.posterior.posterior import Posterior
from posterity_engine.priors.hyperparameter import Hyperparameter

Entries = dict[str, dict[str, Any]]


def describe_coefficients(model: Model, posterior: Posterior) -> Entries:
    request, free = model.request, np.flatnonzero(model.is_free)
    mixture = posterior.coefficients.take(free)
    (mean, sd), quantiles = mixture.moments(), mixture.quantiles(request.quantiles)
    entries, existing = {}, np.broadcast_to(mixture.existing_moments(posterior.predictor_moments), len(free))
    for column, (j, curve) in enumerate(zip(free, curves_of(mixture), strict=True)):
        moments = int(existing[column]) if model.is_flat[j] else 2
        entries[model.names[j]] = {
            **summary(mean[column], sd[column], moments, request.quantiles, quantiles[:, column]),
            **describe_shape(curve, request.interval),
            "prior": model.prior.echoes[j],
        }
    return entries


def describe_hyperparameters(model: Model, posterior: Posterior) -> Entries:
    def describe(hyperparameter: Hyperparameter, curve: Curve, power: int) -> dict[str, Any]:
        moments, probabilities = sum(hyperparameter.has_moment(k * power) for k in (1, 2)), model.request.quantiles
        entry = summary(*curve.moments(), moments, probabilities, curve.quantiles(probabilities))
        return entry | describe_shape(curve, model.request.interval)

    entries = {}
    for each in model.hyperparameter_slots:
        if each and each.fixed is None:
            curve = posterior.hyperparameters[each.name]
            entries[each.name] = describe(each, curve, 1) | {"prior": each.prior.as_json()}
            if each.is_sd:
                entries[each.name]["precision"] = describe(each, curve.as_precision(), -2)
    return entries


def describe_fixed(model: Model) -> Entries:
    coefficients = {
        model.names[j]: {"value": float(model.basis.shift[j]), "prior": model.prior.echoes[j]}
        for j in np.flatnonzero(~model.is_free)
    }
    fixed = (each for each in model.hyperparameter_slots if each and each.fixed)
    return coefficients | {each.name: {"value": each.fixed, "prior": each.prior.as_json()} for each in fixed}
