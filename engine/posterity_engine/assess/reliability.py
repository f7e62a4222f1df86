"""Whether the approximation can be trusted: the corrections that it makes to a normal shape must be small.

Every measure is a maximum or a mean over coefficients, rows or groups, so none grows with the size of the model.
"""

from typing import Any

import numpy as np

from posterity_engine.effects.group import GroupEffect
from posterity_engine.errors import Notice, quoted
from posterity_engine.inla.approximate import Approximation
from posterity_engine.inla.cloud import Cloud
from posterity_engine.inla.conditional import stacked
from posterity_engine.inla.points import REFINED
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns

# Set from where simulated fits begin to miss the true posterior; `make accuracy` measures how well they hold.
LARGEST_WIDENING, LARGEST_SKEW = 0.24, 0.8
LARGEST_UNREFINED, _FEWEST_ROWS_EACH = 0.01, 7
_LARGEST_MISSED_SKEW = 0.2
_SPREAD_ALONE, _SPREAD_SEVERAL = 1.2, 1.05
# A likelihood that is not log-concave can have a plateau, which the corrections barely see.
_LARGEST_WIDENING_NOT_CONCAVE = 0.05
# The correction takes a row's effects one at a time, and so sees less of it where a row has several.
_GROUP_WIDENING_ALONE, _GROUP_WIDENING_CROSSED, _GROUP_WIDENING_SLOPES = 0.04, 0.025, 0.016


def check_approximation(model: Model, fit: Approximation, rows: Columns) -> dict[str, Any]:
    latent, effects = fit.posterior.latent, model.layout.effects
    weight = latent.weight
    coefficient_skew = np.abs(weight @ fit.posterior.coefficients.skew)
    # A row with several effects can be more skewed, by its own likelihood, than any of them is.
    skew = float(
        max(np.abs(each).max() for each in (coefficient_skew, rows["predictor_skew"], rows.get("own_skew", 0)))
    )
    widening = float(weight @ fit.widening)
    unrefined = float(weight @ (stacked(fit.points, "status") != REFINED))
    group_widening = float(weight @ np.abs(latent.local_widening).sum(axis=1)) / max(model.layout.size, 1)
    group_spread = float(np.average(rows["group_spread"], weights=fit.problem.weight))

    largest_widening = LARGEST_WIDENING if model.family.is_log_concave(model.link) else _LARGEST_WIDENING_NOT_CONCAVE
    groups = [effect for effect in effects if isinstance(effect, GroupEffect)]
    terms = len({effect.term for effect in groups}) + len(effects) - len(groups)
    slots = sum(len(effect.names) for effect in effects)
    largest_group_widening = (
        _GROUP_WIDENING_SLOPES if slots > terms else _GROUP_WIDENING_CROSSED if terms > 1 else _GROUP_WIDENING_ALONE
    )
    largest_spread = _SPREAD_SEVERAL if slots > 1 else _SPREAD_ALONE
    most_skewed, reason = list(model.reported_coefficients)[coefficient_skew.argmax()], None
    if unrefined > LARGEST_UNREFINED:
        reason = "its refinement did not converge"
    elif not (skew <= LARGEST_SKEW and widening <= largest_widening):
        reason = f"the posterior is too far from normal, above all for {quoted(most_skewed)}"
    elif group_widening > largest_group_widening or group_spread > largest_spread:
        reason = "the groups are too small for their effects to be nearly normal"
    elif not fit.missed_skew <= _LARGEST_MISSED_SKEW:
        reason = "the rows say too little for a smooth, temporal or spatial effect to be nearly normal"
    elif isinstance(fit.lattice, Cloud) and not fit.lattice.is_resolved:
        reason = "the joint posterior of the hyperparameters is too thin to follow"
    elif isinstance(fit.lattice, Cloud) and fit.problem.weight.sum() < _FEWEST_ROWS_EACH * len(fit.conditional.free):
        reason = "the rows are too few for so many hyperparameters"
    return {
        "reliable": reason is None,
        "reason": reason,
        "largest_skewness": skew,
        "missed_skewness": fit.missed_skew,
        "variance_correction": widening,
        "group_variance_correction": group_widening,
        "group_spread": group_spread,
        "unrefined_weight": unrefined,
        "integration_efficiency": fit.efficiency,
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
