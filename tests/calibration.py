"""Simulation-based calibration (Talts and others 2018): with parameters drawn from the prior, the posterior CDF at
each true value is uniform. `make calibration` runs it at length."""

import multiprocessing
import sys
from functools import partial

import numpy as np
from scipy import integrate, stats

import reference
import structured_reference as prior_of
from fitting import fit, normal

GROUPS, ROWS = 12, 6
SD_PRIOR = {"dist": "lognormal", "meanlog": -0.7, "sdlog": 0.5}


def _cdf(entry, value):
    x, density = entry["marginal"]["x"], entry["marginal"]["density"]
    cdf = integrate.cumulative_trapezoid(density, x, initial=0)
    return np.interp(value, x, cdf / cdf[-1])


def _grouped(family, rng):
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
    effect = _cdf(result["effect_marginals"]["Intercept|g"]["0"], truth["sd(Intercept|g)"] * first[0])
    return _places(result, truth) | {"Intercept|g": effect}


def _structured(kind, rng):
    """The effect's level that is followed is that of the first row."""
    g, area, uneven = np.arange(60) % 3, np.arange(60) % 20, rng.gamma(3, 1, 60).round(3)
    truth, priors = {"Intercept": rng.normal(1, 0.5)}, {"Intercept": normal(1, 0.5)}
    edges, family = [*prior_of.lattice_edges(4, 4), [16, 17], [17, 18]], "poisson"
    name, same, first = f"{kind.split()[0]}(t)", g[:, None] == g, f"{uneven[0]:g}"
    sd = truth[f"sd({name})"] = rng.lognormal(-0.7, 0.5)
    t, term, priors[f"sd({name})"] = uneven, name, SD_PRIOR
    match kind:
        case "s":
            line = 2.5 * (t - t.mean()) / t.std(ddof=1)
            term, family, covariance = (
                "s(t, k = 10)",
                "binomial",
                sd**2 * prior_of.spline(t, t, 10) + np.outer(line, line),
            )
        case "besag":
            t, term, first, covariance = area, "besag(t, graph = map)", "0", sd**2 * prior_of.besag(20, edges, area)
        case "rw1 by, uneven":
            term, first, covariance = "rw1(t, by = g)", f"{first}:0", sd**2 * prior_of.rw1(t, t) * same
        case "rw2 uneven":  # its flat trend leaves the ranks uniform, whatever the true trend, under this family
            family, covariance = "gaussian", sd**2 * prior_of.continuous_rw2(t, t)
            truth["sigma"], priors["sigma"] = rng.lognormal(-0.7, 0.5), SD_PRIOR
        case _:
            rho = truth["rho(ar1(t))"] = rng.beta(3, 2)
            priors["rho(ar1(t))"], term, first = (
                {"dist": "beta", "a": 3, "b": 2},
                "ar1(t, step = 1, by = g)",
                f"{first}:0",
            )
            covariance = sd**2 * prior_of.ar1(rho, t) * same
    effect, link = prior_of.draw(rng, covariance), {"binomial": "logit", "gaussian": "identity"}.get(family, "log")
    y = reference.observation(family, link, truth["Intercept"] + effect, [truth.get("sigma")], 20).rvs(random_state=rng)
    fields = {"graphs": {"map": {"edges": edges, "nodes": [19]}}, "trials": "n" if family == "binomial" else None}
    columns = {"y": y, "t": t, "g": g, "n": [20] * 60}
    result = fit(columns, f"y ~ {term}", family=family, priors=priors, effect_marginals={name: [first]}, **fields)
    return _places(result, truth) | {name: _cdf(result["effect_marginals"][name][first], effect[0])}


def _censored(family, rng):
    x, link = rng.normal(size=50), "log" if family in ("gamma", "weibull") else "identity"
    own = reference.PARAMETERS[family]
    truth = {"Intercept": rng.normal(1, 0.5), "x": rng.normal(0, 0.3), own: rng.lognormal(0.3, 0.4)}
    priors = {
        "Intercept": normal(1, 0.5),
        "x": normal(0, 0.3),
        own: {"dist": "lognormal", "meanlog": 0.3, "sdlog": 0.4},
    }
    y = reference.observation(family, link, truth["Intercept"] + truth["x"] * x, [truth[own]]).rvs(random_state=rng)
    limit = rng.uniform(0.3, 2.5 if family == "gaussian" else 6, 50)
    columns = {"y": np.minimum(y, limit), "c": y > limit, "x": x}
    return _places(fit(columns, "y ~ x", family=family, censored="c", priors=priors), truth)


def _places(result, truth):
    entries = result["coefficients"] | result["hyperparameters"]
    return {name: _cdf(entries[name], value) for name, value in truth.items()}


MODELS = {f"{family}, groups": partial(_grouped, family) for family in ("gaussian", "poisson")}
MODELS |= {
    kind: partial(_structured, kind) for kind in ("s", "besag", "rw1 by, uneven", "rw2 uneven", "ar1 by, uneven")
}
MODELS |= {
    f"{family}, censored": partial(_censored, family) for family in ("gaussian", "gamma", "lognormal", "weibull")
}


def p_values(model, runs, seed):
    """For each parameter, the lesser of two tests: for a shift, and for a posterior too wide or too narrow."""
    rng = np.random.default_rng(seed)
    places = [MODELS[model](rng) for _ in range(runs)]
    columns = {name: np.array([run[name] for run in places]) for name in places[0]}
    return {name: min(stats.kstest(v, "uniform").pvalue for v in (u, abs(2 * u - 1))) for name, u in columns.items()}


if __name__ == "__main__":
    with multiprocessing.Pool() as pool:
        found = dict(zip(MODELS, pool.map(partial(p_values, runs=1000, seed=1), MODELS, 1), strict=True))
    for family, values in found.items():
        print(family, {name: round(float(p), 3) for name, p in values.items()})
    sys.exit(int(min(p for values in found.values() for p in values.values()) < 0.0002))
