"""Priors taken from an earlier fit's posterior."""

import math
from typing import Any

import numpy as np

from posterity_engine.errors import InputError, Notice, listed, quoted, suggestion
from posterity_engine.formula.design import INTERCEPT
from posterity_engine.model.model import Model
from posterity_engine.posterior.posterior import ApproximatePosterior, SampledPosterior
from posterity_engine.priors.hyperparameter import Hyperparameter
from posterity_engine.workflow.stored_fit import StoredFit
from posterity_engine.workflow.update import scale_of


def with_earlier_priors(fields: dict[str, Any], earlier: StoredFit, bare: Model) -> dict[str, Any]:
    """A request's fields with its `priors_from` spelt out. Its own `priors` come first."""
    wanted, stated = fields["priors_from"], fields.get("priors", {})
    widening, coefficients = wanted.get("sd_multiplier", 1.0), earlier.result["coefficients"]
    hyperparameters = {
        each.name: each for each in bare.reported_hyperparameters.values() if not each.name.startswith("cor(")
    }
    sources = dict.fromkeys(bare.reported_coefficients, coefficients) | dict.fromkeys(
        hyperparameters, earlier.result["hyperparameters"]
    )
    names = {
        name: name
        for name, among in sources.items()
        if name in among and (among is coefficients or wanted.get("hyperparameters"))
    }
    changed = {
        name: reason
        for name in names
        if name not in (*stated, *wanted.get("names", {})) and (reason := _change(name, earlier, bare))
    }
    names = {name: name for name in names if name not in changed}
    skipped = f"{listed(list(changed), 10)} may mean something else here: {'; '.join(dict.fromkeys(changed.values()))}."
    for new, old in wanted.get("names", {}).items():
        for name, among, whose in ((new, sources, "This model"), (old, sources.get(new, {}), "The earlier fit")):
            if name is not None and name not in among:
                detail = (
                    f"{whose} has no {quoted(name)} to use here.{suggestion(name, among)} It has {listed(list(among))}."
                )
                raise InputError("unknown_prior", detail, field="priors_from.names")
        names = {key: value for key, value in names.items() if value != old or key in wanted["names"]} | {new: old}
    names = {new: old for new, old in names.items() if old is not None and new not in stated}
    if not names:
        detail = f"No prior is left to take from the earlier fit. {skipped * bool(changed)} Pair them in `names`."
        raise InputError("invalid_request", detail, field="priors_from")
    priors = {new: _matched(old, sources[new][old], hyperparameters.get(new), widening) for new, old in names.items()}
    joined = {new: old for new, old in names.items() if new not in hyperparameters and not new.startswith("cutpoint[")}
    notices = [Notice(code="earlier_fit_doubtful", detail=each["detail"]) for each in earlier.doubts]
    if changed:
        notices.append(Notice(code="priors_not_taken", detail=f"{skipped} To take those too, pair them in `names`."))
    found = {"priors": priors | stated, "priors_taken": list(priors), "notices": [*fields.get("notices", []), *notices]}
    if (
        wanted.get("correlated", True)
        and len(set(joined.values())) == len(joined) > 1
        and "prior_correlation" not in fields
    ):
        found["prior_correlation"] = {"names": list(joined), "matrix": _correlation(earlier, list(joined.values()))}
    return fields | found


def _matched(
    name: str, entry: dict[str, Any], hyperparameter: Hyperparameter | None, widening: float
) -> dict[str, Any]:
    """A normal with the posterior's mean and sd; for a positive parameter, with those of its log."""
    if hyperparameter and hyperparameter.bounds[1] == math.inf:
        x, density = (np.array(entry["marginal"][part]) for part in ("x", "density"))
        mass, logs = (density[1:] + density[:-1]) * np.diff(x), np.log((x[1:] + x[:-1]) / 2)
        mean = float(np.average(logs, weights=mass))
        return {
            "dist": "lognormal",
            "meanlog": mean,
            "sdlog": widening * math.sqrt(np.average(np.square(logs - mean), weights=mass)),
        }
    if entry["sd"] is None:
        detail = (
            f"The earlier posterior of {quoted(name)} has no sd. State this prior yourself, or map it to null in "
            "`names`."
        )
        raise InputError("invalid_prior", detail, field="priors_from")
    return {"dist": "normal", "mean": entry["mean"], "sd": widening * entry["sd"]}


def _correlation(earlier: StoredFit, names: list[str]) -> list[list[float]]:
    posterior = earlier.posterior
    loadings = posterior.reported.transform[[list(earlier.result["coefficients"]).index(name) for name in names]]
    if isinstance(posterior, SampledPosterior):
        covariance = np.atleast_2d(np.cov(posterior.latent[:, : loadings.shape[1]].T))
    else:
        assert isinstance(posterior, ApproximatePosterior)
        covariance = posterior.latent.moments_of_x()[1]
    covariance = loadings @ covariance @ loadings.T
    correlation = (covariance + covariance.T) / 2 / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    return (correlation * (1 - 1e-13) + 1e-13 * np.eye(len(names))).tolist()


def _change(name: str, earlier: StoredFit, bare: Model) -> str | None:
    """Why this name may not mean what it did."""
    design, family, link, _, _ = earlier.form
    if (scale := scale_of(design, family, link.name)) != scale_of(bare.design, bare.family, bare.link.name):
        return f"the earlier predictor was of {scale}"
    if "[" in name and design.terms.has_intercept != bare.design.terms.has_intercept:
        return "only one of the formulas has an intercept"
    for node in bare.design.variables.values():
        if name == INTERCEPT or any(part.partition("[")[0] == node.title for part in name.split(":")):
            before, now = (each.frozen.get(f"levels of {node.text}", [None])[0] for each in (design, bare.design))
            if before not in (None, now):
                return f"the reference level of {quoted(node.title)} was {quoted(before)}"
            now = bare.design.frozen.get(node.text)
            if design.frozen.get(node.text, now) != now:
                return f"{node.text} was learnt from other rows"
    return None
