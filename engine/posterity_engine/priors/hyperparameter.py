"""Hyperparameters under their priors, each on an unbounded coordinate `t` that engines can move along freely."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from posterity_engine.errors import listed, quoted
from posterity_engine.families.family import Parameter
from posterity_engine.priors.prior import Prior, refuse_prior

# The quantity that has the prior's density: value^power, or its log.
SD_QUANTITIES = {"sd": (1, False), "variance": (2, False), "precision": (-2, False), "log_precision": (-2, True)}
OTHER_QUANTITIES = {None: (1, False), "log": (1, True)}
_FAR = 100.0
_AHEAD = 0.5 * np.arange(80)


class Hyperparameter:
    name: str
    prior: Prior
    lower: float
    upper: float
    is_sd = False
    noise_power = 0.0
    fixed: float | None = None

    def value(self, t: Any) -> Any:
        if self.upper == math.inf:
            return self.lower + np.exp(t)
        return self.lower + (self.upper - self.lower) * special.expit(t)

    def coordinate(self, value: float) -> float:
        """A `t` for this value, or just inside the prior's bounds if it lies beyond them."""
        if self.upper == math.inf:
            return math.log(max(value - self.lower, 0.01 * self.lower))
        least = 0.01 if self.lower else 0.0
        return float(special.logit(min(max((value - self.lower) / (self.upper - self.lower), least), 0.99)))

    def log_jacobian(self, t: Any) -> Any:
        """log of d value / dt."""
        if self.upper == math.inf:
            return t
        return math.log(self.upper - self.lower) + special.log_expit(t) + special.log_expit(-t)

    def log_prior(self, t: Any) -> Any:
        """The density of `t`."""
        raise NotImplementedError

    def has_moment(self, power: float) -> bool:
        return True

    def prior_gain(self, t: float, direction: float) -> float:
        """How far the log prior still rises beyond `t`."""
        ahead = self.log_prior(t + math.copysign(1, direction) * _AHEAD)
        return float(np.fmax.reduce(ahead) - ahead[0])


class PartialCorrelation(Hyperparameter):
    """At `level` of the vine of a `width` by `width` matrix, LKJ makes it a symmetric beta on (-1, 1)."""

    lower, upper = -1.0, 1.0

    def __init__(self, name: str, prior: Prior, width: int, level: int) -> None:
        self.name, self.prior = name, prior
        self._shape = prior.arguments[0] + (width - 2 - level) / 2

    def log_prior(self, t: Any) -> Any:
        return self._shape * (special.log_expit(t) + special.log_expit(-t)) - special.betaln(self._shape, self._shape)


class PositiveParameter(Hyperparameter):
    def __init__(self, parameter: Parameter, prior: Prior, likelihood_powers: tuple[float, float]) -> None:
        self.name = parameter.name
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
        self._log_mass = 0.0 if self._is_log else prior.distribution.log_mass_above_zero(*prior.arguments)
        # The density of log(value) falls as value^power towards 0, and as value^-power towards infinity.
        self.prior_powers = (math.inf, math.inf) if self.fixed else self._prior_powers()
        self.tail_powers = (self.prior_powers[0] + likelihood_powers[0], self.prior_powers[1] + likelihood_powers[1])
        if min(self.tail_powers) < 1e-6:
            side = "smaller" if self.tail_powers[0] < 1e-6 else "larger"
            reason = f"leaves the posterior improper: these data cannot rule out ever {side} values. Use a proper one."
            refuse_prior(self.name, reason, "improper_posterior")

    def log_prior(self, t: Any) -> Any:
        with np.errstate(all="ignore"):
            log_value = np.log(self.value(t))
            return self._log_density(log_value) - log_value + self.log_jacobian(t)

    def has_moment(self, power: float) -> bool:
        """Whether the posterior mean of value^power exists, with a margin: one that barely does cannot be computed."""
        return bool(self.tail_powers[power > 0] > abs(power) + 0.25)

    def _log_density(self, log_value: Any) -> Any:
        """The density of log(value)."""
        log_quantity, (low, high) = self._power * log_value, self._support()
        quantity = log_quantity if self._is_log else np.exp(log_quantity)
        inside = np.minimum(np.maximum(quantity, math.nextafter(low, high)), math.nextafter(high, low))
        density = self.prior.distribution.log_density(inside, *self.prior.arguments) - self._log_mass
        return density + math.log(abs(self._power)) + (0.0 if self._is_log else log_quantity)

    def _support(self) -> tuple[float, float]:
        return self.prior.distribution.support(*self.prior.arguments)

    def _from_quantity(self, quantity: float) -> float:
        with np.errstate(all="ignore"):
            return float(np.exp((quantity if self._is_log else np.log(max(quantity, 0.0))) / self._power))

    def _fixed_value(self) -> float:
        value = self._from_quantity(self.prior.arguments[0])
        if not 1e-100 <= value <= 1e100:
            refuse_prior(self.name, "fixes it outside its range: it must be positive.")
        return self.prior.arguments[0] if self._power == 1 and not self._is_log else value

    def _bounds(self) -> tuple[float, float]:
        lower, upper = sorted(map(self._from_quantity, self._support()))
        if lower == upper:
            refuse_prior(self.name, "puts no weight on positive values.")
        return lower, upper

    def _prior_powers(self) -> tuple[float, float]:
        with np.errstate(all="ignore"):
            far = self._log_density(np.array([-_FAR, -_FAR - 1, _FAR, _FAR + 1]))
            lower, upper = np.where(np.isfinite(far[1::2]), far[::2] - far[1::2], math.inf)
        return math.inf if self.lower > 0 else float(lower), math.inf if self.upper < math.inf else float(upper)
