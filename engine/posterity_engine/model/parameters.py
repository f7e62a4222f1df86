"""Gives every parameter of a model its prior, from the request or from the default set."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from posterity_engine import limits
from posterity_engine.compiled.arrays import Floats
from posterity_engine.errors import InputError, listed, suggestion
from posterity_engine.families.family import Family, Parameter, ResponseScale
from posterity_engine.families.links import Link
from posterity_engine.model.cutpoints import CUTPOINTS, Cutpoints, choose_cutpoints, cutpoint_names
from posterity_engine.model.request import FitRequest
from posterity_engine.model.response import Response
from posterity_engine.priors.coefficients import PredictorScale, choose_priors, has_dist
from posterity_engine.priors.hyperparameter import Hyperparameter, under_prior
from posterity_engine.priors.prior import Prior, read_prior, refuse_prior


@dataclass(frozen=True)
class Parameters:
    family: Family  # as the response and the priors complete it
    coefficients: list[Prior | None]
    cutpoint_echoes: list[dict[str, Any]]
    other_cutpoints: dict[int, Prior]
    of_family: list[Hyperparameter]  # those that the request does not replace with a column
    of_effects: list[Hyperparameter]
    starts: list[float]  # a value for each of those two to start from
    cutpoints: list[Prior]
    correlation: tuple[list[int], Floats] | None  # the places of some coefficients, and that of their priors
    keys: list[str]  # all that a prior may be stated for


def choose_parameters(
    request: FitRequest,
    family: Family,
    link: Link,
    response: Response,
    scales: tuple[ResponseScale, PredictorScale],
    names: list[str],
    of_effects: list[Parameter],
    largest_effect: int,
) -> Parameters:
    if len(of_effects) > limits.HYPERPARAMETERS:
        detail = f"The effects have {len(of_effects):,} hyperparameters; the limit is {limits.HYPERPARAMETERS}. Try ||."
        raise InputError("too_large", detail, field="formula")
    others = list(dict.fromkeys(each.key or each.name for each in (*_own(request, family), *of_effects)))
    named = names[1:] if family.is_ordinal else names
    others += [*cutpoint_names(response.levels), CUTPOINTS] * family.is_ordinal
    stated = _stated(request, named, others)
    coefficients = choose_priors(names, stated, request.default_priors, request.method != "inla")
    coefficients = [prior and prior.inflated(request.prior_inflation) for prior in coefficients]
    cutpoints = Cutpoints(family, coefficients[0], [], [], {})
    if family.is_ordinal:
        cutpoints = choose_cutpoints(family, link, response, stated, request, scales[1])
    family, coefficients[0] = cutpoints.family, cutpoints.intercept
    free, flat = int((~has_dist(coefficients, "fixed")).sum()), int(has_dist(coefficients, "flat").sum())
    if not free:
        raise InputError("invalid_prior", "Every coefficient is fixed; at least one must be fitted.", field="priors")

    def chosen(parameter: Parameter, rank: int) -> Hyperparameter:
        defaults, key = parameter.default_priors(scales[0]), parameter.key or parameter.name
        source = request.default_priors if request.default_priors in defaults else "weak"
        prior = stated.get(key) or read_prior(key, defaults[source], source)
        return under_prior(parameter, prior, parameter.tail_powers(response.observed_count, flat, rank))

    own = _own(request, family)
    starts = [each.start * (scales[0].spread if each.is_sd else 1) for each in own] + [e.start for e in of_effects]
    of_family = [chosen(parameter, free + largest_effect) for parameter in own]
    chosen_effects = [chosen(each, free) for each in of_effects]
    own_priors = of_family, chosen_effects, starts, cutpoints.priors, _correlation(request, names, coefficients)
    return Parameters(family, coefficients, cutpoints.echoes, cutpoints.others, *own_priors, [*named, *others, "*"])


def _correlation(request: FitRequest, names: list[str], priors: list[Prior | None]) -> tuple[list[int], Floats] | None:
    def refuse(reason: str) -> NoReturn:
        raise InputError("invalid_prior", f"`prior_correlation` {reason}", field="prior_correlation")

    if request.prior_correlation is None:
        return None
    wanted, matrix = request.prior_correlation["names"], request.prior_correlation["matrix"]
    place = {name: j for j, name in enumerate(names) if (prior := priors[j]) and prior.dist == "normal"}
    if others := [name for name in wanted if name not in place or name == CUTPOINTS]:
        refuse(f"names {listed(others, 5)}, but takes only coefficients with a stated normal prior.")
    if len(set(wanted)) < len(wanted) or {len(matrix), *map(len, matrix)} != {len(wanted)}:
        refuse("needs a row and a column for each name, and each name once.")
    matrix = np.array(matrix, float)
    if np.abs([*(matrix - matrix.T), np.diag(matrix) - 1]).max() > 1e-9 or np.linalg.eigvalsh(matrix)[0] < 1e-15:
        refuse("must be symmetric and positive definite, with ones on its diagonal.")
    return [place[name] for name in wanted], matrix


def _own(request: FitRequest, family: Family) -> list[Parameter]:
    replaced = family.known_column.replaces if family.known_column and request.known_columns() else None
    return [parameter for parameter in family.parameters if parameter.name != replaced]


def _stated(request: FitRequest, names: list[str], others: list[str]) -> dict[str, Prior]:
    stated, keys = {key: read_prior(key, spec) for key, spec in request.priors.items()}, [*names, *others, "*"]
    for key, prior in stated.items():
        if key not in keys:
            reason = f"matches nothing.{suggestion(key, keys)} The names are {listed(keys, 200)}."
            refuse_prior(key, reason, "unknown_prior")
        if key in names and key in others:
            refuse_prior(key, f"could be for a coefficient or for the family's parameter. Write the term as I({key}).")
        if (prior.dist == "lkj") != (key in others and key.startswith("cor(")):
            refuse_prior(key, "does not suit it: 'lkj' is for a correlation matrix, which takes nothing else.")
    return stated
