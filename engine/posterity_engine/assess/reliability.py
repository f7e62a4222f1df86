"""Whether the approximation can be trusted: the corrections that it makes to a normal shape must be small."""

from typing import Any

import numpy as np

from posterity_engine.errors import Notice, quoted
from posterity_engine.inla.approximate import Approximation
from posterity_engine.inla.points import REFINED
from posterity_engine.model.model import Model

_LARGEST_SKEW = 0.6
_LARGEST_UNREFINED = 0.01


def check_approximation(model: Model, fit: Approximation) -> tuple[dict[str, Any], list[Notice]]:
    weight = fit.posterior.latent.weight
    skew = np.abs(weight @ fit.posterior.coefficients.skew)
    unrefined = float(weight @ [point.status != REFINED for point in fit.points])
    reason = None
    if unrefined > _LARGEST_UNREFINED:
        reason = "its refinement did not converge"
    elif skew.max() > _LARGEST_SKEW:
        reason = f"the posterior of {quoted(model.names[skew.argmax()])} is far from normal (skewness {skew.max():.2f})"
    check = {
        "reliable": reason is None,
        "reason": reason,
        "largest_skewness": float(skew.max()),
        "unrefined_weight": unrefined,
        "points": len(fit.lattice.points),
        "modes": max(len(fit.peaks), 1),
    }
    detail = (
        f"The approximation may be inaccurate, most of all in the tails: {reason}. More informative priors, or fewer "
        "terms for these data, usually mend it."
    )
    return check, [Notice(code="approximation_unreliable", detail=detail)] if reason else []
