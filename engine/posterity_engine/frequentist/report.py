"""The `likelihood` part of a result."""

import math
from typing import Any

import numpy as np
from scipy import special

from posterity_engine.compiled.arrays import Floats
from posterity_engine.errors import FitError, Notice, listed
from posterity_engine.frequentist.coordinates import Coordinates
from posterity_engine.frequentist.estimate import Estimate, HigherPointError
from posterity_engine.frequentist.profile import Profile
from posterity_engine.frequentist.surface import as_latent
from posterity_engine.inla.approximate import Approximation
from posterity_engine.inla.data_alone import least_squares
from posterity_engine.inla.problem import pose
from posterity_engine.model.basis import Basis
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns
from posterity_engine.posterior.latent import project

_RESTARTS = 4
_SHOWN = [0.5, 1.0, 1.5, 2.5, 3.2]  # the values of ζ that a curve has, besides the interval's
_QUICK_WORK, _BUDGET_SHARE = 3e9, 0.2


def maximum_likelihood(model: Model, fit: Approximation) -> tuple[dict[str, Any], dict[str, Columns], list[Notice]]:
    """With each effect's conditional modes. The Bayesian fit only offers a place to start."""
    directions, is_aliased = model.directions
    transform, none = np.zeros((len(model.names), int((~is_aliased).sum()))), np.zeros(int((~is_aliased).sum()))
    transform[model.is_free] = directions[:, ~is_aliased] * model.predictor_scale.unit
    basis = Basis(model.basis.shift, transform, none, none, np.zeros((len(none), 0)))
    problem, keys = pose(model, basis)
    latent = np.append(least_squares(model, problem), np.zeros(model.layout.size))
    own, typical = len(model.hyperparameters), fit.posterior.latent.weight.argmax()
    starts = [np.append(fit.alone.parameters[:own], model.start_values[own:]), fit.posterior.parameters[typical]]
    coordinates = Coordinates(model, starts[0], starts[1])
    for _ in range(_RESTARTS):
        try:
            chosen = Estimate(model, basis, problem, coordinates, latent, starts, model.request.likelihood == "reml")
            latent, unrestricted = chosen.top.height.q.mean, chosen
            if chosen.is_restricted:
                unrestricted = Estimate(model, basis, problem, coordinates, latent, [chosen.values, *starts[2:]], False)
            report = _Report(model, fit, chosen, unrestricted)
            found = report.totals(transform[model.is_free][~is_aliased]) | report.parameters()
            return found, _conditional_modes(chosen, keys), report.notices
        except HigherPointError as error:
            starts.append(error.args[0])
    raise FitError("no_convergence", "The likelihood has several maxima, or none. Simplify the model.")


class _Report:
    def __init__(self, model: Model, fit: Approximation, chosen: Estimate, unrestricted: Estimate) -> None:
        """Coefficients are profiled on the unrestricted likelihood, since the restricted one has none."""
        self._model, self._chosen, self._unrestricted, self.notices = model, chosen, unrestricted, list[Notice]()
        self._names, self._separated = list(model.reported_coefficients), fit.alone.separated
        self._tail = (1 + model.request.interval) / 2
        moving = len(chosen.top.t)
        heights = 6 * (len(self._names) * (1 if chosen.table else 1 + 6 * moving) + 6 * moving**2)
        self._work = heights * fit.conditional.work
        self._is_profiled = self._work < _BUDGET_SHARE * model.control.budget
        self._others = _SHOWN if self._work < _QUICK_WORK else []

    def totals(self, transform: Floats) -> dict[str, Any]:
        model, chosen, table = self._model, self._chosen, self._chosen.table
        value, count = chosen.top.height.value, len(transform) + len(chosen.top.t)
        if chosen.is_restricted:
            value += np.linalg.slogdet(transform)[1] + len(transform) * math.log(2 * math.pi) / 2
        value = float(value) if all(effect.is_proper for effect in model.layout.effects) else math.nan
        found = {
            "method": model.request.likelihood,
            "log_likelihood": value,
            "parameter_count": count,
            "aic": 2 * count - 2 * value,
            "bic": count * math.log(model.response.weight.sum()) - 2 * value,
            "statistic": "t" if table and table.is_estimated else "z",
        }
        return found | (
            {name: getattr(table, name) for name in ("residual_df", "dispersion", "deviance")} if table else {}
        )

    def parameters(self) -> dict[str, Any]:
        model, chosen, free = self._model, self._chosen, self._chosen.coordinates.free
        places = [place for place, each in enumerate(free) if each.is_reported]
        _ = chosen.variances, self._unrestricted.variances  # before threads share them
        coefficients = model.control.map(self._coefficient, range(len(self._names)), self._work)
        hyperparameters = model.control.map(self._hyperparameter, places, self._work)
        found = {
            "coefficients": dict(zip(self._names, coefficients, strict=True)),
            "hyperparameters": dict(zip((free[place].name for place in places), hyperparameters, strict=True)),
        }
        if lost := [name for name, entry in found["coefficients"].items() if entry["estimate"] is None]:
            self._warn("no_estimate", f"{listed(lost, 10)} is aliased or separated, and has no likelihood estimate.")
        if bound := [name for name, entry in found["hyperparameters"].items() if math.isnan(entry["se"])]:
            self._warn("singular_fit", f"The likelihood is highest at a bound of {listed(bound, 10)}, or flat there.")
        if not chosen.top.is_converged:
            self._warn("likelihood_not_converged", "The likelihood was still rising when its search ended.")
        if not self._is_profiled:
            self._warn("not_profiled", "Profiles are beyond this job's budget, so `likelihood` has Wald intervals.")
        return found

    def _warn(self, code: str, detail: str) -> None:
        self.notices.append(Notice(code=code, detail=detail))

    def _coefficient(self, j: int) -> dict[str, Any]:
        chosen, table, cutoff = self._chosen, self._chosen.table, float(special.ndtri(self._tail))
        if (
            not chosen.loadings[j].any()
            or self._model.names[self._model.reported_coefficients[self._names[j]]] in self._separated
        ):
            return dict.fromkeys(("estimate", "se", "statistic", "p_value", "interval", "profile"))
        estimate = float(chosen.coefficients(chosen.top.height.x, chosen.values)[j])
        se = math.sqrt(
            chosen.exact_variance(j) if self._is_profiled else chosen.variances[0][j] + chosen.variances[1][j]
        )
        statistic = estimate / se
        p_value = 2 * float(
            special.stdtr(table.residual_df if table and table.is_estimated else math.inf, -abs(statistic))
        )
        found = {"estimate": estimate, "se": se, "statistic": statistic, "p_value": p_value}
        if table and chosen.problem.likelihood.is_normal:  # its profile is a line, and ζ is exactly t
            cutoff = float(special.stdtrit(table.residual_df, self._tail)) if table.is_estimated else cutoff
            zeta = np.unique(np.multiply.outer([-1, 0, 1], [cutoff, *_SHOWN]))
            return found | _shown(Profile(estimate + se * zeta, zeta, [estimate - cutoff * se, estimate + cutoff * se]))
        if self._is_profiled and math.isfinite(se):
            return found | _shown(self._unrestricted.coefficient_profile(j, cutoff, self._others))
        return found | {"interval": [estimate - cutoff * se, estimate + cutoff * se], "profile": None}

    def _hyperparameter(self, place: int) -> dict[str, Any]:
        chosen, cutoff = self._chosen, float(special.ndtri(self._tail))
        coordinates, t = chosen.coordinates, chosen.top.t
        estimate, se = float(coordinates.reported(t)[place]), math.sqrt(chosen.variances[2][place])
        if coordinates.is_effect_sd[place] and t[place] < 1e-3 * chosen.top.scale[place] + coordinates.lower[place]:
            estimate = 0.0
        if self._is_profiled:
            return {"estimate": estimate, "se": se} | _shown(chosen.hyperparameter_profile(place, cutoff, self._others))
        interval = np.clip([estimate - cutoff * se, estimate + cutoff * se], *coordinates.bounds[place]).tolist()
        return {"estimate": estimate, "se": se, "interval": interval, "profile": None}


def _shown(profile: Profile) -> dict[str, Any]:
    return {
        "interval": list(map(float, profile.interval)),
        "profile": {"x": profile.x.tolist(), "zeta": profile.zeta.tolist()},
    }


def _conditional_modes(estimate: Estimate, keys: np.ndarray) -> dict[str, Columns]:
    """Their sds are given the coefficients too, as lme4's are."""
    layout, found = estimate.model.layout, {}
    latent = as_latent(estimate.problem, estimate.top.height.q)
    for name in layout.levels:
        rows = layout.level_rows(name, keys)
        none = np.zeros((latent.root.shape[1], rows.place.shape[1]))
        marginals, from_x, _, _ = project(latent, none, rows, none[0])
        found[name] = {
            "conditional_mode": marginals.mean[0],
            "conditional_sd": np.sqrt(np.abs(marginals.sd**2 - from_x))[0],
        }
    return found
