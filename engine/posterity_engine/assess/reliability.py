"""Whether the approximation can be trusted: the corrections that it makes to a normal shape must be small."""

from typing import Any

import numpy as np

from posterity_engine.errors import Notice, quoted
from posterity_engine.inla.approximate import Approximation
from posterity_engine.inla.cloud import Cloud
from posterity_engine.inla.conditional import stacked
from posterity_engine.inla.points import REFINED
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns

# Set from where simulated fits begin to miss the true posterior; `make accuracy` measures how well they hold.
_LARGEST_WIDENING, _LARGEST_SKEW, _LARGEST_UNREFINED = 0.24, 0.95, 0.01
# A likelihood that is not log-concave can have a plateau, which the corrections barely see.
_LARGEST_WIDENING_NOT_CONCAVE = 0.05
_LARGEST_LOCAL_WIDENING = 0.025


def check_approximation(model: Model, fit: Approximation, rows: Columns) -> dict[str, Any]:
    weight = fit.posterior.latent.weight
    coefficient_skew = np.abs(weight @ fit.posterior.coefficients.skew)
    skew = float(max(coefficient_skew.max(), np.abs(rows["predictor_skew"]).max()))
    widening = float(weight @ fit.widening)
    unrefined = float(weight @ (stacked(fit.points, "status") != REFINED))
    local_widening = float(weight @ np.abs(fit.posterior.latent.local_widening).sum(axis=1)) / max(model.layout.size, 1)
    efficiency = fit.lattice.efficiency if isinstance(fit.lattice, Cloud) else 1.0
    largest_widening = _LARGEST_WIDENING if model.family.is_log_concave(model.link) else _LARGEST_WIDENING_NOT_CONCAVE
    reason = None
    if unrefined > _LARGEST_UNREFINED:
        reason = "its refinement did not converge"
    elif not (skew <= _LARGEST_SKEW and widening <= largest_widening):
        reason = f"the posterior is too far from normal, above all for {quoted(model.names[coefficient_skew.argmax()])}"
    elif local_widening > _LARGEST_LOCAL_WIDENING:
        reason = "the groups are too small for their effects to be nearly normal"
    elif isinstance(fit.lattice, Cloud) and not fit.lattice.is_resolved:
        reason = "the joint posterior of the hyperparameters is too thin to follow (centre any slope's variable)"
    return {
        "reliable": reason is None,
        "reason": reason,
        "largest_skewness": skew,
        "variance_correction": widening,
        "group_variance_correction": local_widening,
        "unrefined_weight": unrefined,
        "integration_efficiency": efficiency,
        "points": len(fit.lattice.points),
    }


def unreliable(check: dict[str, Any], could_sample: bool) -> list[Notice]:
    """The warning for an approximation that is returned whatever its check says."""
    advice = (
        "Set `method` to 'auto' and it is sampled instead."
        if could_sample
        else "Sampling it would take more than this job's budget: set `method` to 'mcmc' to try regardless."
    )
    detail = f"The approximation may be inaccurate, chiefly in the tails: {check['reason']}. {advice}"
    return [] if check["reliable"] else [Notice(code="approximation_unreliable", detail=detail)]
