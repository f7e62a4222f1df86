"""Gives every parameter of a model its prior, from the request or from the default set."""

import math
from dataclasses import dataclass

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.effects.group import GroupEffect
from posterity_engine.errors import InputError, listed, suggestion
from posterity_engine.families.family import Family, Parameter, ResponseScale
from posterity_engine.formula.design import DesignRows
from posterity_engine.formula.hierarchy import column_size
from posterity_engine.model.request import FitRequest
from posterity_engine.priors.coefficients import choose_priors, has_dist
from posterity_engine.priors.hyperparameter import Hyperparameter, PartialCorrelation, PositiveParameter
from posterity_engine.priors.prior import Prior, read_prior, refuse_prior


@dataclass(frozen=True)
class Parameters:
    coefficients: list[Prior | None]
    of_family: list[PositiveParameter]  # those that the request does not replace with a column
    of_effects: list[Hyperparameter]
    effect_starts: list[float]  # a value for each of those to start from


def choose_parameters(
    request: FitRequest,
    family: Family,
    names: list[str],
    effects: list[GroupEffect],
    rows: DesignRows,
    scale: ResponseScale,
    unit: float,
    weight: Floats,
) -> Parameters:
    replaced = family.known_column.replaces if family.known_column and request.known_columns() else None
    own = [parameter for parameter in family.parameters if parameter.name != replaced]
    others = [each.name for each in own] + [f"sd({name})" for effect in effects for name in effect.names]
    stated = _stated(request, names, others + [f"cor({effect.group})" for effect in effects if effect.pairs])
    coefficients = choose_priors(names, stated, request.default_priors, request.method != "inla")
    free, flat = int((~has_dist(coefficients, "fixed")).sum()), int(has_dist(coefficients, "flat").sum())
    if not free:
        raise InputError("invalid_prior", "Every coefficient is fixed; at least one must be fitted.", field="priors")

    def positive(parameter: Parameter, rank: int) -> PositiveParameter:
        defaults = parameter.default_priors(scale)
        source = request.default_priors if request.default_priors in defaults else "weak"
        prior = stated.get(parameter.name) or read_prior(parameter.name, defaults[source], source)
        return PositiveParameter(parameter, prior, parameter.tail_powers(weight.sum(), flat, rank))

    of_effects: list[Hyperparameter] = []
    starts: list[float] = []
    for effect in effects:
        for name, size in zip(effect.names, _typical_sds(effect, rows, weight) * unit, strict=True):
            of_effects.append(positive(_effect_sd(f"sd({name})", float(size), effect.level_count), free))
            starts.append(0.4 * size)
        key = f"cor({effect.group})"
        prior = stated.get(key) or read_prior(key, {"dist": "lkj", "eta": 1.0}, "weak")
        for name, (level, _) in zip(effect.correlation_names, effect.pairs, strict=True):
            of_effects.append(PartialCorrelation(name, prior, effect.width, level))
            starts.append(0.0)
    rank = free + max((effect.size for effect in effects), default=0)
    return Parameters(coefficients, [positive(parameter, rank) for parameter in own], of_effects, starts)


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


def _typical_sds(effect: GroupEffect, rows: DesignRows, weight: Floats) -> Floats:
    """For each column, the sd that moves the predictor by 1. An intercept must also offset slopes far from zero."""
    loadings = effect.loadings(rows)
    sizes, centres = np.array([column_size(column, weight) for column in loadings]), loadings @ weight / weight.sum()
    if (loadings[0] != 1).any():
        return 1 / np.hypot(sizes, centres)
    return np.append(math.hypot(1, *(centres / sizes)[1:]), 1 / sizes[1:])


def _effect_sd(name: str, typical: float, levels: int) -> Parameter:
    return Parameter(
        name,
        default_priors=lambda response: {
            "weak": {"dist": "exponential", "rate": 1 / typical},
            "inla": {"dist": "gamma", "shape": 1.0, "rate": 5e-5, "on": "precision"},
            "flat": {"dist": "flat"},
        },
        tail_powers=lambda rows, flat, rank: (0.0, levels - min(flat, 1)),
        is_sd=True,
    )
