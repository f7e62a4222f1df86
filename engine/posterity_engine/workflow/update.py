"""A fit's request made from an earlier fit's."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from posterity_engine.effects import SIGNATURES
from posterity_engine.errors import Notice, listed
from posterity_engine.families import FAMILIES
from posterity_engine.formula.design import Design
from posterity_engine.formula.rewrite import spelt_out, substituted
from posterity_engine.formula.syntax import FormulaError
from posterity_engine.model.build import build_model, design_of
from posterity_engine.model.model import Model
from posterity_engine.model.request import FitRequest

_NOT_INHERITED = ("notices", "updates", "dropped_priors", "priors_from")
_ONE_OF = {"censored": "event", "event": "censored"}


def updated(old: dict[str, Any], changes: dict[str, Any], data: pa.Table) -> dict[str, Any]:
    """Both are a request's fields. A null takes a field, or one prior, away."""
    fields = {
        name: value for name, value in old.items() if name not in _NOT_INHERITED and _ONE_OF.get(name) not in changes
    }
    family = FAMILIES[changes.get("family", old.get("family")) or FitRequest.family]
    if is_other_family := family.name != old.get("family", FitRequest.family):
        own = (family.known_column and family.known_column.field, *["censored", "event"] * bool(family.censoring))
        fields = {name: value for name, value in fields.items() if name in own or name not in ("link", "trials", "se")}
    fields = {name: value for name, value in (fields | changes).items() if value is not None}
    if "formula" in changes:
        fields["formula"] = _formula(changes["formula"], design_of(FitRequest.from_json(old), data.column_names))
    bare = without_priors(FitRequest.from_json(fields), data)
    stated = changes.get("priors") or {}
    inherited = {} if "priors" in changes and changes["priors"] is None else old.get("priors", {})
    kept, dropped = inherit(
        replace(FitRequest.from_json(old), priors={k: v for k, v in inherited.items() if k not in stated}), bare
    )
    fields["priors"] = kept.priors | {key: prior for key, prior in stated.items() if prior is not None}
    if "prior_correlation" not in changes:
        fields.pop("prior_correlation", None)
        fields |= {"prior_correlation": kept.prior_correlation} if kept.prior_correlation else {}
    if "effect_marginals" in fields and "effect_marginals" not in changes:
        fields["effect_marginals"] = {
            name: each for name, each in old["effect_marginals"].items() if name in bare.layout.levels
        }
    notices = [
        Notice(code="priors_dropped", detail=f"The new model has no {listed(dropped)}, so those priors were dropped.")
    ] * bool(dropped)
    before = old.get("link") or FAMILIES[old.get("family", FitRequest.family)].links[0].name
    if kept.priors and (before != bare.link.name or (is_other_family and family.is_logged)):
        detail = (
            f"The priors on {listed(list(kept.priors), 10)} were stated under another link or family, and are kept as "
            "they were."
        )
        notices.append(Notice(code="priors_on_another_scale", detail=detail))
    return fields | {"dropped_priors": dropped, "notices": notices}


def _formula(formula: str, old: Design) -> str:
    whole = formula
    try:
        whole = substituted(formula, old)
        return formula if whole == formula else spelt_out(Design(whole, [], SIGNATURES))
    except FormulaError as error:
        raise error.located(whole) from None


def without_priors(request: FitRequest, data: pa.Table) -> Model:
    """For the names in it."""
    bare = replace(request, priors={}, prior_correlation=None, default_priors="weak", effect_marginals={})
    return build_model(bare, data)


def inherit(old: FitRequest, bare: Model) -> tuple[FitRequest, list[str]]:
    """With only the priors that this model has a parameter for, and the keys of the others. `a:b` is `b:a`."""
    keys = {tuple(sorted(key.split(":"))): key for key in bare.parameters.keys}
    renamed = {
        key: key if key in bare.parameters.keys else keys.get(tuple(sorted(key.split(":")))) for key in old.priors
    }
    priors, correlation = {new: old.priors[key] for key, new in renamed.items() if new}, old.prior_correlation
    if correlation:
        kept = [j for j, name in enumerate(correlation["names"]) if renamed.get(name)]
        names, matrix = (
            [renamed[correlation["names"][j]] for j in kept],
            [[correlation["matrix"][a][b] for b in kept] for a in kept],
        )
        correlation = {"names": names, "matrix": matrix} if len(kept) > 1 else None
    return replace(old, priors=priors, prior_correlation=correlation), [key for key, new in renamed.items() if not new]
