"""True posteriors of small GLMs by importance sampling, from textbook densities and none of the engine's code."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special, stats

INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}
PARAMETERS = {"gaussian": "sigma", "gamma": "shape", "negative_binomial": "size"}
PARAMETERS |= {"beta": "phi", "lognormal": "sigma", "weibull": "shape"}
ONE_PARAMETER_OR_NONE = [*PARAMETERS, "poisson", "binomial"]
TYPICAL = {
    "gaussian": [0.5],
    "beta": [12.0],
    "student_t": [0.5, 4.0],
    "lognormal": [0.5],
    "zero_inflated_poisson": [0.25],
    "zero_inflated_negative_binomial": [3.0, 0.25],
    "ordinal": [-0.8, 0.5, 1.6],
}


def observe(generator, family, link, eta, trials=1):
    """Under typical parameters."""
    found = observation(family, link, eta, TYPICAL.get(family, [2.0]), trials).rvs(random_state=generator)
    return np.clip(found, 1e-12, 1 - 1e-12) if family == "beta" else found.astype(float)


def distribution(family, mean, parameter=None, trials=1):
    match family:
        case "gaussian":
            return stats.norm(mean, parameter)
        case "gamma":
            return stats.gamma(parameter, scale=mean / parameter)
        case "poisson":
            return stats.poisson(mean)
        case "negative_binomial":
            return stats.nbinom(parameter, parameter / (parameter + mean))
        case "binomial":
            return stats.binom(trials, mean)
        case "beta":
            return stats.beta(mean * parameter, (1 - mean) * parameter)
        case "student_t":
            return stats.t(parameter[1], mean, parameter[0])
        case "lognormal":
            return stats.lognorm(parameter, scale=np.exp(mean))
        case "weibull":
            return stats.weibull_min(parameter, scale=mean)
        case "zero_inflated_poisson":
            return ZeroInflated(stats.poisson(mean), parameter)
        case "zero_inflated_negative_binomial":
            return ZeroInflated(distribution("negative_binomial", mean, parameter[0]), parameter[1])


def observation(family, link, eta, parameters, trials=1):
    """`parameters` is a sequence; for ordinal, of the cutpoints."""
    if family == "ordinal":
        return Ordered(np.array([INVERSE_LINKS[link](cutpoint - eta) for cutpoint in parameters]))
    return distribution(family, INVERSE_LINKS[link](eta), parameters[0] if len(parameters) == 1 else parameters, trials)


@dataclass
class ZeroInflated:
    count: object
    chance: float
    dist = stats.poisson

    def logpmf(self, y):
        return np.logaddexp(
            np.where(y == 0, np.log(self.chance), -np.inf), np.log1p(-self.chance) + self.count.logpmf(y)
        )

    def cdf(self, y):
        return self.chance * (y >= 0) + (1 - self.chance) * self.count.cdf(y)

    def mean(self):
        return (1 - self.chance) * self.count.mean()

    def var(self):
        return (1 - self.chance) * (self.count.var() + self.count.mean() ** 2) - self.mean() ** 2

    def rvs(self, random_state):
        counts = self.count.rvs(random_state=random_state)
        return counts * (random_state.random(counts.shape) > self.chance)


@dataclass
class Ordered:
    below: np.ndarray  # (cutpoints, ...)
    dist = stats.poisson

    def logpmf(self, y):
        return np.log(self.cdf(y) - self.cdf(y - 1))

    def cdf(self, y):
        return sum((y == k + 1) * below for k, below in enumerate(self.below)) + (y > len(self.below))

    def mean(self):
        return 1 + (1 - self.below).sum(axis=0)

    def var(self):
        return 1 + sum((2 * k + 3) * (1 - below) for k, below in enumerate(self.below)) - self.mean() ** 2

    def rvs(self, random_state):
        return 1 + (self.below < random_state.random(self.below.shape[1:])).sum(axis=0)


def log_density(frozen, y):
    return frozen.logpmf(y) if hasattr(frozen.dist, "logpmf") else frozen.logpdf(y)


@dataclass
class Glm:
    """Normal(0, prior_sd) priors on the coefficients, and a lognormal(0, 1.5) one on the family's parameter."""

    family: str
    link: str
    x: np.ndarray
    y: np.ndarray
    trials: int = 1
    prior_sd: float = 3.0

    @property
    def names(self):
        return ["Intercept", *(f"x{j}" for j in range(1, self.x.shape[1]))]

    @property
    def dimension(self):
        return self.x.shape[1] + (self.family in PARAMETERS)

    def request(self):
        columns = {"y": self.y.tolist(), "n": [self.trials] * len(self.y)}
        columns |= {name: column.tolist() for name, column in zip(self.names[1:], self.x.T[1:], strict=True)}
        normal = {"dist": "normal", "mean": 0, "sd": self.prior_sd}
        priors = {"Intercept": normal, "*": normal}
        if self.family in PARAMETERS:
            priors[PARAMETERS[self.family]] = {"dist": "lognormal", "meanlog": 0, "sdlog": 1.5}
        formula = "y ~ " + " + ".join(["1", *self.names[1:]])
        trials = {"trials": "n"} if self.family == "binomial" else {}
        return {
            "columns": columns,
            "formula": formula,
            "family": self.family,
            "link": self.link,
            "priors": priors,
            **trials,
        }

    def fitted(self, draws):
        return self.observation(draws).mean() / (self.trials if self.family == "binomial" else 1)

    def observation(self, draws):
        mean = INVERSE_LINKS[self.link](draws[:, : self.x.shape[1]] @ self.x.T)
        return distribution(self.family, mean, np.exp(draws[:, -1:]), self.trials)

    def log_likelihood(self, draws):
        return log_density(self.observation(draws), self.y).sum(axis=1)

    def log_joint(self, draws):
        size = self.x.shape[1]
        prior = stats.norm.logpdf(draws[:, :size], 0, self.prior_sd).sum(axis=1)
        prior += stats.norm.logpdf(draws[:, size:], 0, 1.5).sum(axis=1)
        with np.errstate(all="ignore"):
            total = prior + self.log_likelihood(draws)
        return np.where(np.isfinite(total), total, -1e12)

    def without(self, row):
        return replace(self, x=np.delete(self.x, row, 0), y=np.delete(self.y, row))

    def only(self, row):
        return replace(self, x=self.x[[row]], y=self.y[[row]])


def simulate(generator, family, link, rows, slopes, intercept=0.0, parameter=2.0, trials=1, covariate="normal", **more):
    draw = {
        "normal": lambda: generator.normal(size=rows),
        "skewed": lambda: (generator.lognormal(0, 0.8, rows) - 1.4) / 1.3,
        "binary": lambda: 2.0 * (generator.permutation(rows) < max(rows // 4, 2)),
    }[covariate]
    x = np.column_stack([np.ones(rows), *(draw() for _ in slopes)])
    mean = INVERSE_LINKS[link](x @ [intercept, *slopes])
    y = distribution(family, mean, parameter, trials).rvs(random_state=generator)
    return Glm(family, link, x, y.astype(float), trials, **more)


@dataclass
class Sample:
    draws: np.ndarray  # the coefficients, then the log of the family's parameter
    weight: np.ndarray
    log_evidence: float

    @property
    def ess(self):
        return 1 / (self.weight @ self.weight)

    def moments(self, values):
        mean = self.weight @ values
        return mean, np.sqrt(self.weight @ (values - mean) ** 2)

    def cdf(self, values, at):
        return self.weight @ (values <= at)


def sample(glm, log2_draws=14):
    size = glm.dimension
    found = optimize.minimize(lambda point: -glm.log_joint(point[None])[0], np.zeros(size), method="Powell")
    found = optimize.minimize(lambda point: -glm.log_joint(point[None])[0], found.x)
    centre, covariance = found.x, _curvature_covariance(glm, found.x)
    for stage, count in enumerate((log2_draws - 4, log2_draws - 3, log2_draws)):
        uniform = stats.qmc.Sobol(size + 1, seed=stage).random_base2(count).clip(1e-12, 1 - 1e-12)
        standard = special.ndtri(uniform[:, 1:]) / np.sqrt(stats.chi2.ppf(uniform[:, :1], 5) / 5)
        root = np.linalg.cholesky(covariance)
        draws = centre + standard @ root.T
        proposal = stats.multivariate_t(np.zeros(size), df=5).logpdf(standard) - np.log(np.diag(root)).sum()
        log_weight = glm.log_joint(draws) - proposal
        weight = special.softmax(log_weight)
        centre = weight @ draws
        covariance = (draws - centre).T * weight @ (draws - centre)
    kept = weight > 1e-14
    return Sample(draws[kept], weight[kept], special.logsumexp(log_weight) - count * np.log(2))


def _curvature_covariance(glm, mode):
    steps = 1e-3 * np.eye(len(mode))
    corners = [mode + a * steps[:, None] + b * steps for a in (1, -1) for b in (1, -1)]
    values = [glm.log_joint(corner.reshape(-1, len(mode))).reshape(len(mode), -1) for corner in corners]
    information, axes = np.linalg.eigh((values[1] + values[2] - values[0] - values[3]) / 4e-6)
    return axes / np.maximum(information, 0.05) @ axes.T


def leave_one_out(glm, full, row):
    """(log CPO, PIT) by refitting."""
    rest = sample(glm.without(row), 13)
    return full.log_evidence - rest.log_evidence, rest.weight @ glm.only(row).observation(rest.draws).cdf(glm.y[row])[
        :, 0
    ]


def _quantile_miss(truth, values, quantiles):
    low, middle, high = (truth.cdf(values, np.array(quantiles[key])) for key in ("0.025", "0.5", "0.975"))
    tails = np.array([low, 1 - high]) - 0.025
    return max(np.max(np.maximum(tails / 0.015, -tails / 0.0125)), np.max(abs(middle - 0.5)) / 0.04)


def parameter_misses(glm, truth, result):
    """Each error of `result` as a share of its tolerance: 0.1 sd for a mean, 7% for an sd, and for the 2.5%, 50% and
    97.5% quantiles the true 1.25% to 4%, 46% to 54% and 96% to 98.75% ones. Hyperparameters have 0.15 sd and 15%."""
    found = {}
    for name, entry in (result["coefficients"] | result["hyperparameters"]).items():
        if name in glm.names:
            values, mean_tolerance, sd_tolerance = truth.draws[:, glm.names.index(name)], 0.1, 0.07
        else:
            column = len(glm.names) if name.startswith("sd(") else -1
            values, mean_tolerance, sd_tolerance = np.exp(truth.draws[:, column]), 0.15, 0.15
        mean, sd = truth.moments(values)
        found[f"{name} mean"] = abs(entry["mean"] - mean) / sd / mean_tolerance
        if name in glm.names or entry["quantiles"]["0.975"] - entry["quantiles"]["0.025"] > 3.7 * sd:
            found[f"{name} sd"] = abs(entry["sd"] / sd - 1) / sd_tolerance
        found[f"{name} quantiles"] = _quantile_miss(truth, values, entry["quantiles"])
    return found


def misses(glm, truth, result):
    """With the quantiles of the fitted values too."""
    found = parameter_misses(glm, truth, result)
    fitted, quantiles = glm.fitted(truth.draws), result["observations"]["fitted"]["quantiles"]
    inside = np.array(quantiles["0.975"]) < 1 - 1e-9 if glm.family == "binomial" else slice(None)
    if fitted[:, inside].size:
        kept = {key: np.array(values)[inside] for key, values in quantiles.items()}
        found["fitted quantiles"] = _quantile_miss(truth, fitted[:, inside], kept)
    return found
