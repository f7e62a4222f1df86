"""Simulation-based calibration (Talts and others 2018): with parameters drawn from the prior, the posterior CDF at
each true value is uniform. `make calibration` runs it at length."""

import sys

import numpy as np
from scipy import integrate, stats

from fitting import fit, normal

GROUPS, ROWS = 12, 6
SD_PRIOR = {"dist": "lognormal", "meanlog": -0.7, "sdlog": 0.5}


def _cdf(entry, value):
    x, density = entry["marginal"]["x"], entry["marginal"]["density"]
    cdf = integrate.cumulative_trapezoid(density, x, initial=0)
    return np.interp(value, x, cdf / cdf[-1])


def one_run(family, rng):
    """Correlated intercepts and slopes for gaussian; crossed intercepts for poisson."""
    g, h, x = np.repeat(range(GROUPS), ROWS), np.tile(range(ROWS), GROUPS), rng.normal(size=GROUPS * ROWS)
    sds = ["sd(Intercept|g)", *(["sd(x|g)", "sigma"] if family == "gaussian" else ["sd(Intercept|h)"])]
    truth = {"Intercept": rng.normal(1, 0.5), "x": rng.normal(0, 0.3)} | {
        name: rng.lognormal(-0.7, 0.5) for name in sds
    }
    priors = {"Intercept": normal(1, 0.5), "x": normal(0, 0.3)} | dict.fromkeys(sds, SD_PRIOR)
    first, second = rng.normal(size=(2, GROUPS))
    eta = truth["Intercept"] + truth["x"] * x + truth["sd(Intercept|g)"] * first[g]
    if family == "gaussian":
        cor = truth["cor(Intercept,x|g)"] = 2 * rng.beta(2, 2) - 1
        priors["cor(g)"], terms = {"dist": "lkj", "eta": 2}, "(x | g)"
        y = rng.normal(eta + truth["sd(x|g)"] * (cor * first + np.sqrt(1 - cor**2) * second)[g] * x, truth["sigma"])
    else:
        y, terms = rng.poisson(np.exp(eta + truth["sd(Intercept|h)"] * second[h])), "(1 | g) + (1 | h)"
    fields = {"family": family, "priors": priors, "effect_marginals": {"Intercept|g": [0]}}
    result = fit({"y": y, "x": x, "g": g, "h": h}, f"y ~ x + {terms}", **fields)
    entries = result["coefficients"] | result["hyperparameters"]
    effect = _cdf(result["effect_marginals"]["Intercept|g"]["0"], truth["sd(Intercept|g)"] * first[0])
    return {name: _cdf(entries[name], value) for name, value in truth.items()} | {"Intercept|g": effect}


def p_values(family, runs, seed):
    """For each parameter, the lesser of two tests: for a shift, and for a posterior too wide or too narrow."""
    rng = np.random.default_rng(seed)
    places = [one_run(family, rng) for _ in range(runs)]
    columns = {name: np.array([run[name] for run in places]) for name in places[0]}
    return {name: min(stats.kstest(v, "uniform").pvalue for v in (u, abs(2 * u - 1))) for name, u in columns.items()}


if __name__ == "__main__":
    found = {family: p_values(family, 3000, 1) for family in ("gaussian", "poisson")}
    for family, values in found.items():
        print(family, {name: round(float(p), 3) for name, p in values.items()})
    sys.exit(int(min(p for values in found.values() for p in values.values()) < 0.001))
