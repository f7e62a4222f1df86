"""An ordinal response's cutpoints: their priors, and the intercept and gaps that stand for them in the engine."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.compiled.special import LOG_SQRT_2PI
from posterity_engine.errors import InputError, quoted
from posterity_engine.families.family import Family, Parameter
from posterity_engine.families.links import Link
from posterity_engine.families.ordinal import cutpoint_constants, weighted_shares
from posterity_engine.model.request import FitRequest
from posterity_engine.model.response import Response
from posterity_engine.priors.coefficients import LATENT_GAUSSIAN, WEAK_INTERCEPT, PredictorScale, check_method
from posterity_engine.priors.distributions import log_density
from posterity_engine.priors.prior import Prior, refuse_prior

CUTPOINTS = "cutpoints"


def cutpoint_names(levels: tuple[str, ...]) -> list[str]:
    return [f"cutpoint[{k}]" for k in range(1, len(levels))]


@dataclass(frozen=True)
class Cutpoints:
    family: Family  # with the gaps as its parameters
    intercept: Prior | None  # None for the weak default
    priors: list[Prior]
    echoes: list[dict[str, Any]]
    others: dict[int, Prior]  # by cutpoint, from 1: those that only sampling can take, whose `bulk` stands in


def choose_cutpoints(
    family: Family, link: Link, response: Response, stated: dict[str, Prior], request: FitRequest, scale: PredictorScale
) -> Cutpoints:
    names, counts = cutpoint_names(response.levels), np.bincount(response.y.astype(int) - 1, response.weight)
    counts = np.pad(counts, (0, len(response.levels) - len(counts)))
    # Their mean then has the weak prior of an intercept.
    default = Prior("", "normal", (-scale.centre, WEAK_INTERCEPT * scale.unit * math.sqrt(len(names))), None, "weak")
    default = (
        default if request.default_priors == "weak" else Prior(CUTPOINTS, "flat", (), None, request.default_priors)
    )
    priors = [
        (stated.get(name) or stated.get(CUTPOINTS) or default).inflated(request.prior_inflation) for name in names
    ]
    for prior in priors:
        if prior.dist == "fixed" or prior.on or np.isfinite(prior.support).any():
            refuse_prior(prior.key, "is for cutpoints, which take one that is flat or covers every number.")
        check_method(prior, request.method != "inla")
    means, sds = np.array([prior.bulk if prior.arguments else (0.0, math.inf) for prior in priors]).T
    for end in (0, -1):
        if not counts[end] and sds[end] == math.inf:
            detail = f"No row is {quoted(response.levels[end])}, so a flat prior on {quoted(names[end])} is improper."
            raise InputError("improper_posterior", f"{detail} State a normal one, or leave that level out.")
    precisions, is_centred = sds**-2, all(prior.source == "weak" for prior in priors)
    intercept = Prior(CUTPOINTS, "flat", (), None, priors[0].source)
    if precisions.any():
        arguments = -float(weighted_shares(precisions) @ means), float(precisions.sum() ** -0.5)
        intercept = replace(intercept, dist="normal", arguments=arguments)
    starts = np.diff(link.apply(np.cumsum(counts + 0.5)[:-1] / (counts + 0.5).sum()))
    gap = Parameter("", lambda _: {"weak": {"dist": "flat"}}, lambda *_: (0.0, math.inf), is_reported=False)
    gaps = (replace(gap, name=f"{b} - {a}", start=start) for a, b, start in zip(names, names[1:], starts, strict=False))
    constants = cutpoint_constants(precisions, means, _log_constant(priors, means, sds) if precisions.all() else 0.0)
    return Cutpoints(
        replace(family, parameters=tuple(gaps), levels=response.levels, constants=constants),
        None if is_centred else intercept,
        priors,
        [prior.as_json() | ({"centred": True} if is_centred else {}) for prior in priors],
        {k: prior for k, prior in enumerate(priors, 1) if prior.dist not in LATENT_GAUSSIAN},
    )


def _log_constant(priors: list[Prior], means: Floats, sds: Floats) -> float:
    """Of the gaps' prior: what the intercept's leaves of the normals' constants, over the chance of their order."""
    normals = -np.log(sds).sum() - 0.5 * math.log((sds**-2).sum()) - (len(sds) - 1) * LOG_SQRT_2PI
    if len({(prior.dist, prior.arguments) for prior in priors}) == 1:
        return float(normals + math.lgamma(len(sds) + 1))
    knots, in_order = np.unique(means[:, None] + sds[:, None] * np.sinh(np.linspace(-12, 12, 4001))), 1.0
    for prior in priors:
        mass = np.exp(log_density(prior.encoded, (knots[1:] + knots[:-1]) / 2)) * np.diff(knots) * in_order
        in_order = np.cumsum(mass) - mass / 2
    return float(normals - math.log(mass.sum() + 1e-300))
