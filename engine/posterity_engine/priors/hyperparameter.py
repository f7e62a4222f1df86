"""Hyperparameters under their priors, each on an unbounded coordinate `t` that engines can move along freely."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from posterity_engine.compiled.arrays import Floats
from posterity_engine.compiled.kernel import inlined
from posterity_engine.errors import listed, quoted
from posterity_engine.families.family import Parameter
from posterity_engine.priors.distributions import log_density
from posterity_engine.priors.prior import Prior, refuse_prior

# The quantity that has the prior's density: value^power, or its log.
SD_QUANTITIES = {"sd": (1, False), "variance": (2, False), "precision": (-2, False), "log_precision": (-2, True)}
OTHER_QUANTITIES = {None: (1, False), "log": (1, True)}
_FAR, _LARGEST_DRAW = 100.0, 1e60
_CROWDED = np.geomspace(1e-13, 1, 3000)
_AHEAD = 0.5 * np.arange(80)


# A `law` is a hyperparameter as numbers, for kernels: its encoded prior, and then these. A power of 0 marks a
# partial correlation, whose prior is a beta with the first argument as both shapes; NaN, a prior on the value itself.
LOWER, UPPER, _POWER, _IS_LOG, _LEAST, _MOST, _LOG_MASS, LAW_LENGTH = range(4, 12)


@inlined
def value_at(law: Floats, t: Any) -> Any:
    if law[UPPER] == math.inf:
        return law[LOWER] + np.exp(t)
    return law[LOWER] + (law[UPPER] - law[LOWER]) * np.exp(-np.logaddexp(0.0, -t))


@inlined
def _log_jacobian(law: Floats, t: Any) -> Any:
    if law[UPPER] == math.inf:
        return t
    return math.log(law[UPPER] - law[LOWER]) - t - 2.0 * np.logaddexp(0.0, -t)


@inlined
def _log_density_of_log(law: Floats, log_value: Any) -> Any:
    log_quantity = law[_POWER] * log_value
    quantity = log_quantity if law[_IS_LOG] else np.exp(log_quantity)
    density = log_density(law, np.minimum(np.maximum(quantity, law[_LEAST]), law[_MOST])) - law[_LOG_MASS]
    return density + math.log(abs(law[_POWER])) + (0.0 if law[_IS_LOG] else 1.0) * log_quantity


@inlined
def log_prior_at(law: Floats, t: Any) -> Any:
    """The density of `t`."""
    if law[_POWER] == 0.0:
        return law[1] * (_log_jacobian(law, t) - math.log(2.0)) - law[_LOG_MASS]
    if math.isnan(law[_POWER]):
        value = np.minimum(np.maximum(value_at(law, t), law[_LEAST]), law[_MOST])
        return log_density(law, value) - law[_LOG_MASS] + _log_jacobian(law, t)
    log_value = np.log(value_at(law, t))
    return _log_density_of_log(law, log_value) - log_value + _log_jacobian(law, t)


class Hyperparameter:
    name: str
    prior: Prior
    law: Floats
    lower: float
    upper: float
    bounds = (0.0, math.inf)  # whatever the prior
    is_sd = False
    noise_power = 0.0
    fixed: float | None = None
    is_reported = True
    prior_powers = (math.inf, math.inf)

    def value(self, t: Any) -> Any:
        return value_at(self.law, t)

    def coordinate(self, value: float) -> float:
        """A `t` for this value, or just inside the prior's bounds if it lies beyond them."""
        if self.upper == math.inf:
            return math.log(max(value - self.lower, 0.01 * self.lower))
        least = 0.01 if self.lower else 1e-300
        return float(special.logit(min(max((value - self.lower) / (self.upper - self.lower), least), 0.99)))

    def log_jacobian(self, t: Any) -> Any:
        """log of d value / dt."""
        return _log_jacobian(self.law, t)

    def log_prior(self, t: Any) -> Any:
        with np.errstate(all="ignore"):
            return log_prior_at(self.law, t)

    def has_moment(self, power: float) -> bool:
        return True

    def prior_quantiles(self, probabilities: Floats) -> Floats:
        """Or those of the complements; it is for drawing."""
        return self.prior.quantiles(probabilities, self.lower, self.upper)

    @property
    def is_proper(self) -> bool:
        """Of its prior."""
        return self.prior.dist != "flat" or self.upper < math.inf or not self.is_reported

    def prior_gain(self, t: float, direction: float) -> float:
        """How far the log prior still rises beyond `t`."""
        ahead = self.log_prior(t + math.copysign(1, direction) * _AHEAD)
        return float(np.fmax.reduce(ahead) - ahead[0])


class PartialCorrelation(Hyperparameter):
    """At `level` of the vine of a `width` by `width` matrix, LKJ makes it a symmetric beta on (-1, 1)."""

    lower, upper = bounds = -1.0, 1.0

    def __init__(self, name: str, prior: Prior, width: int, level: int) -> None:
        self.name, self.prior = name, prior
        shape = prior.arguments[0] + (width - 2 - level) / 2
        self.law = np.zeros(LAW_LENGTH)
        self.law[[1, LOWER, UPPER, _LOG_MASS]] = shape, self.lower, self.upper, special.betaln(shape, shape)

    def prior_quantiles(self, probabilities: Floats) -> Floats:
        return 2 * special.betaincinv(self.law[1], self.law[1], probabilities) - 1


class BoundedParameter(Hyperparameter):
    def __init__(self, parameter: Parameter, prior: Prior) -> None:
        self.name, self.prior, (least, most) = parameter.name, prior, parameter.bounds
        self.bounds = parameter.bounds
        span = f"between {least:g} and {most:g}"
        if prior.on or prior.dist == "pc":
            refuse_prior(self.name, f"must be on the value itself, which is {span}: `on` and 'pc' do not apply.")
        if prior.dist == "fixed":
            self.fixed = prior.arguments[0]
            if not (least < self.fixed < most or (parameter.may_be_fixed_at_bound and self.fixed in (least, most))):
                refuse_prior(self.name, f"fixes it outside its range: it must be {span}.")
        self.lower, self.upper = max(least, prior.support[0]), min(most, prior.support[1])
        if self.lower >= self.upper:
            refuse_prior(self.name, f"puts no weight {span}.")
        inside = math.nextafter(self.lower, self.upper), math.nextafter(self.upper, self.lower)
        self.law = np.array([*prior.encoded, self.lower, self.upper, math.nan, 0.0, *inside, 0.0])
        if (self.lower, self.upper) != prior.support:
            self.law[_LOG_MASS] = self._log_mass()

    def _log_mass(self) -> float:
        """Of the prior within the bounds, on nodes that crowd towards each of them and towards its peak."""
        width, peak = self.upper - self.lower, self.prior.bulk[0]
        near = [centre + side * width * _CROWDED for centre in (self.lower, self.upper, peak) for side in (1, -1)]
        knots = np.unique(np.clip(near, self.lower, self.upper))
        with np.errstate(all="ignore"):
            heights = log_density(self.law, (knots[1:] + knots[:-1]) / 2) + np.log(np.diff(knots))
        return float(np.logaddexp.reduce(heights[np.isfinite(heights)]))


class PositiveParameter(Hyperparameter):
    def __init__(self, parameter: Parameter, prior: Prior, likelihood_powers: tuple[float, float]) -> None:
        self.name, self.is_reported = parameter.name, parameter.is_reported
        self.is_sd = parameter.is_sd
        self.noise_power = parameter.noise_power
        self.prior = replace(prior, on=prior.on or "sd") if parameter.is_sd else prior
        quantities: dict[Any, tuple[int, bool]] = SD_QUANTITIES if parameter.is_sd else OTHER_QUANTITIES
        if self.prior.on not in quantities:
            choices = listed([name for name in quantities if name])
            refuse_prior(self.name, f"is on {quoted(prior.on)}; for this parameter `on` can be {choices}.")
        if prior.dist == "pc" and self.prior.on != "sd":
            refuse_prior(self.name, "is 'pc', which applies only to a standard deviation itself.")
        self._power, self._is_log = quantities[self.prior.on]
        self.fixed = self._fixed_value() if prior.dist == "fixed" else None
        self.lower, self.upper = self._bounds()
        log_mass = 0.0 if self._is_log else prior.distribution.log_mass_above_zero(*prior.arguments)
        low, high = self.prior.support
        inside = math.nextafter(low, high), math.nextafter(high, low)
        self.law = np.array([*prior.encoded, self.lower, self.upper, self._power, self._is_log, *inside, log_mass])
        # The density of log(value) falls as value^power towards 0, and as value^-power towards infinity.
        self.prior_powers = (math.inf, math.inf) if self.fixed else self._prior_powers()
        self.tail_powers = (self.prior_powers[0] + likelihood_powers[0], self.prior_powers[1] + likelihood_powers[1])
        if min(self.tail_powers) < 1e-6:
            side = "smaller" if self.tail_powers[0] < 1e-6 else "larger"
            reason = f"leaves the posterior improper: these data cannot rule out ever {side} values. Use a proper one."
            refuse_prior(self.name, reason, "improper_posterior")

    def has_moment(self, power: float) -> bool:
        """Whether the posterior mean of value^power exists, with a margin: one that barely does cannot be computed."""
        return bool(self.tail_powers[power > 0] > abs(power) + 0.25)

    def prior_quantiles(self, probabilities: Floats) -> Floats:
        quantity = self.prior.quantiles(probabilities, -math.inf if self._is_log else 0.0)
        return np.clip(self._from_quantity(quantity), 1 / _LARGEST_DRAW, _LARGEST_DRAW)

    def _from_quantity(self, quantity: Any) -> Any:
        with np.errstate(all="ignore"):
            return np.exp((quantity if self._is_log else np.log(np.maximum(quantity, 0.0))) / self._power)

    def _fixed_value(self) -> float:
        value = float(self._from_quantity(self.prior.arguments[0]))
        if not 1e-100 <= value <= 1e100:
            refuse_prior(self.name, "fixes it outside its range: it must be positive.")
        return self.prior.arguments[0] if self._power == 1 and not self._is_log else value

    def _bounds(self) -> tuple[float, float]:
        lower, upper = sorted(self._from_quantity(np.array(self.prior.support)).tolist())
        if lower == upper:
            refuse_prior(self.name, "puts no weight on positive values.")
        return lower, upper

    def _prior_powers(self) -> tuple[float, float]:
        with np.errstate(all="ignore"):
            far = _log_density_of_log(self.law, np.array([-_FAR, -_FAR - 1, _FAR, _FAR + 1]))
            lower, upper = np.where(np.isfinite(far[1::2]), far[::2] - far[1::2], math.inf)
        return math.inf if self.lower > 0 else float(lower), math.inf if self.upper < math.inf else float(upper)


def under_prior(parameter: Parameter, prior: Prior, likelihood_powers: tuple[float, float]) -> Hyperparameter:
    if parameter.vine:
        return PartialCorrelation(parameter.name, prior, *parameter.vine)
    if parameter.bounds[1] < math.inf:
        return BoundedParameter(parameter, prior)
    return PositiveParameter(parameter, prior, likelihood_powers)
