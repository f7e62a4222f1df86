"""Coefficient priors that are not normal, against a fine grid over the coefficients."""

import numpy as np
import pytest
from scipy import special, stats

from fitting import fit, fixed, refusal, warning

ESS = 16_000
LONG = {"mcmc": {"min_ess": ESS}}
PRIORS = [
    ({"dist": "student_t", "df": 3, "location": 1, "scale": 0.2}, stats.t(3, 1, 0.2)),
    ({"dist": "cauchy", "location": 0, "scale": 0.02}, stats.cauchy(0, 0.02)),
    ({"dist": "laplace", "location": 0, "scale": 0.05}, stats.laplace(0, 0.05)),
    ({"dist": "uniform", "lower": -1, "upper": 0.3}, stats.uniform(-1, 1.3)),
    ({"dist": "uniform", "lower": 0.2, "upper": 0.201}, stats.uniform(0.2, 0.001)),
    ({"dist": "uniform", "lower": -1e6, "upper": 1e6}, stats.uniform(-1e6, 2e6)),
    ({"dist": "gamma", "shape": 1.5, "rate": 20}, stats.gamma(1.5, scale=0.05)),
    ({"dist": "exponential", "rate": 3}, stats.expon(scale=1 / 3)),
    ({"dist": "lognormal", "meanlog": -2, "sdlog": 0.7}, stats.lognorm(0.7, scale=np.exp(-2))),
    ({"dist": "beta", "a": 6, "b": 1.5}, stats.beta(6, 1.5)),
]


def middles(low, high, count):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def assert_matches(entry, grid, mass):
    """Within 4.5 Monte Carlo errors."""
    mean = np.average(grid, weights=mass)
    sd, cdf = np.sqrt(np.average((grid - mean) ** 2, weights=mass)), (np.cumsum(mass) - mass / 2) / mass.sum()
    assert entry["mean"] == pytest.approx(mean, abs=4.5 * sd / ESS**0.5)
    for p, value in entry["quantiles"].items():
        assert np.interp(value, grid, cdf) == pytest.approx(
            float(p), abs=4.5 * (float(p) * (1 - float(p)) / ESS) ** 0.5
        )
    x, density = entry["marginal"]["x"], entry["marginal"]["density"]
    assert np.trapezoid(np.multiply(x, density), x) / np.trapezoid(density, x) == pytest.approx(mean, abs=0.06 * sd)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(("prior", "truth"), PRIORS, ids=[prior["dist"] for prior, _ in PRIORS])
def test_each_prior_on_an_uncentred_slope(prior, truth, family, rng):
    x = rng.normal(3, 1, 15)
    y = rng.poisson(np.exp(0.3 * x)) if family == "poisson" else rng.normal(0.3 * x, 0.5)
    priors = {"x": prior, "Intercept": {"dist": "uniform", "lower": -4, "upper": 0.5}}
    priors |= {"sigma": fixed(0.5)} if family == "gaussian" else {}
    result = fit({"y": y, "x": x}, "y ~ x", family=family, priors=priors, **LONG)
    assert (result["method"], result["diagnostics"]["converged"]) == ("mcmc", True)
    assert "'Intercept', 'x' is not normal" in result["diagnostics"]["fallback_reason"]

    slopes, intercepts = middles(*np.clip(truth.support(), -0.6, 1.4), 1200), middles(-4, 0.5, 600)
    eta = intercepts[:, None, None] + slopes[:, None] * x
    rows = stats.poisson.logpmf(y, np.exp(eta)) if family == "poisson" else stats.norm.logpdf(y, eta, 0.5)
    joint = rows.sum(axis=2) + truth.logpdf(slopes) - np.log(4.5)
    mass, log_mass = np.exp(joint - joint.max()), special.logsumexp(joint)
    assert_matches(result["coefficients"]["x"], slopes, mass.sum(axis=0))
    assert_matches(result["coefficients"]["Intercept"], intercepts, mass.sum(axis=1))
    log_evidence = log_mass + np.log((slopes[1] - slopes[0]) * (intercepts[1] - intercepts[0]))
    assert result["criteria"]["log_marginal_likelihood"] == pytest.approx(log_evidence, abs=0.08)
    log_cpo = log_mass - special.logsumexp(joint[..., None] - rows, axis=(0, 1))
    assert result["observations"]["log_cpo"] == pytest.approx(log_cpo, abs=0.1)
    low, high = truth.support()
    assert (
        low
        <= min(result["coefficients"]["x"]["marginal"]["x"])
        <= max(result["coefficients"]["x"]["marginal"]["x"])
        <= high
    )


def test_data_far_beyond_a_bound_pile_up_on_it_with_a_warning(rng):
    y = rng.normal(-5, 1, 100)
    result = fit({"y": y}, "y ~ 1", priors={"Intercept": {"dist": "exponential", "rate": 1}, "sigma": fixed(1)}, **LONG)
    grid = middles(0, 0.04, 4000)
    assert_matches(result["coefficients"]["Intercept"], grid, special.softmax(-grid - 50 * (grid - y.mean()) ** 2))
    assert "rules out" in warning(result, "prior_data_conflict")


def test_separation_under_a_cauchy_prior_has_no_mean():
    cauchy = {"dist": "cauchy", "location": 0, "scale": 2.5}
    result = fit({"y": [0] * 8}, "y ~ 1", family="binomial", priors={"Intercept": cauchy}, mcmc={"min_ess": 4000})
    entry, grid = result["coefficients"]["Intercept"], stats.cauchy(0, 2.5).ppf(middles(0, 1, 100_000))
    assert (entry["mean"], entry["sd"], result["diagnostics"]["converged"]) == (None, None, True)
    mass = special.softmax(8 * special.log_expit(-grid))
    assert np.interp(list(entry["quantiles"].values()), grid, np.cumsum(mass)) == pytest.approx(
        [0.025, 0.5, 0.975], rel=0, abs=0.035
    )
    assert np.interp(entry["quantiles"]["0.025"], grid, np.cumsum(mass)) == pytest.approx(0.025, abs=0.011)


def test_separation_along_a_ridge_keeps_its_cauchy_tail():
    """The reference level has only zeros, so the intercept and the other level's coefficient run off together."""
    columns, cauchy = (
        {"y": [0] * 6 + [0, 1] * 5, "f": ["a"] * 6 + ["b"] * 10},
        {"dist": "cauchy", "location": 0, "scale": 2.5},
    )
    result = fit(columns, "y ~ f", family="binomial", priors={"Intercept": cauchy, "*": cauchy}, **LONG)
    intercepts, other = stats.cauchy(0, 2.5).ppf(middles(0, 1, 8000))[:, None], middles(-5, 5, 200)
    joint = 6 * special.log_expit(-intercepts) + 5 * (special.log_expit(other) + special.log_expit(-other))
    mass = special.softmax(joint + stats.cauchy(0, 2.5).logpdf(other - intercepts)).sum(axis=1)
    found = np.interp(
        list(result["coefficients"]["Intercept"]["quantiles"].values()), intercepts[:, 0], np.cumsum(mass)
    )
    assert (np.abs(found - [0.025, 0.5, 0.975]) < [0.006, 0.018, 0.006]).all()


def test_a_narrow_peak_beside_the_data_gets_its_share():
    priors = {"Intercept": {"dist": "cauchy", "location": 0, "scale": 0.01}, "sigma": fixed(1)}
    entry = fit({"y": [3.5]}, "y ~ 1", priors=priors, mcmc={"min_ess": 2000})["coefficients"]["Intercept"]
    grid = middles(-4, 10, 50_000)
    mean = np.average(grid, weights=stats.cauchy(0, 0.01).pdf(grid) * stats.norm.pdf(grid, 3.5))
    assert entry["mean"] == pytest.approx(mean, abs=4 * entry["mcse"]["mean"])


def test_the_approximation_declines_them():
    error = refusal({"y": [1, 2, 4], "x": [1, 2, 3]}, "y ~ x", priors={"*": PRIORS[1][0]}, method="inla")
    assert error.code == "needs_mcmc"
    assert "cauchy" in error.detail


@pytest.mark.parametrize("prior", [prior for prior, _ in PRIORS[:3]], ids=lambda prior: prior["dist"])
def test_shrinkage_priors_that_the_data_overrule(prior, rng):
    """A stand-in for a heavy tail must not pull on beyond the data."""
    x = rng.normal(size=(3, 30))
    columns = {"y": 8 * x[0] - 6 * x[1] + rng.normal(0, 0.3, 30), "a": x[0], "b": x[1], "c": x[2]}
    result = fit(columns, "y ~ a + b + c", priors={"*": prior | {"scale": 0.2}})
    assert result["diagnostics"]["converged"]
    assert [result["coefficients"][name]["mean"] for name in "ab"] == pytest.approx([8, -6], abs=0.25)


def test_an_influential_row_is_integrated_across_a_laplace_prior():
    x, y = np.array([0.3, -0.2, 0.1, 0.4, 4.0]), np.array([0.5, 0.1, -0.4, 0.2, 5.0])
    priors = {"x": {"dist": "laplace", "location": 0, "scale": 1}, "sigma": fixed(1)}
    rows, grid = fit({"y": y, "x": x}, "y ~ 0 + x", priors=priors)["observations"], middles(-12, 12, 24_000)
    without = special.softmax(-np.abs(grid) + stats.norm.logpdf(y[:4], grid[:, None] * x[:4]).sum(axis=1))
    assert rows["flag"][4] == "integrated"
    assert rows["log_cpo"][4] == pytest.approx(np.log(without @ stats.norm.pdf(5, 4 * grid)), abs=0.05)
    assert rows["pit"][4] == pytest.approx(without @ stats.norm.cdf(5, 4 * grid), abs=0.01)


@pytest.mark.parametrize("scale", [0.1, 0.16, 0.4])
def test_a_mode_near_the_prior_and_one_near_the_data(scale, rng):
    """The noise takes up the misfit at the first. Either one outweighs the other by far, or the result says so."""
    y, grid = rng.normal(20, 0.3, 30), middles(-3, 22, 25_000)
    priors = {
        "Intercept": {"dist": "laplace", "location": 0, "scale": scale},
        "sigma": {"dist": "flat", "on": "log_precision"},
    }
    near_data = special.softmax(-np.abs(grid) / scale - 15 * np.log(np.square(y - grid[:, None]).sum(axis=1))) @ (
        grid > 15
    )
    result = fit({"y": y}, "y ~ 1", priors=priors)
    assert (result["coefficients"]["Intercept"]["quantiles"]["0.5"] > 15) == (near_data > 0.5)
    assert bool(warning(result, "two_modes")) == (0.01 < near_data < 0.99)
