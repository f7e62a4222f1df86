"""Replicates, predictive checks and cross-validation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import reference
import structured_reference
from fitting import fixed, normal
from posterity_engine.families import FAMILIES
from stepping import METHODS, step, step_refusal, stored

LONG = {"mcmc": {"draws": 8000}}
EVERY_STATISTIC = ["mean", "sd", "min", "max", "median", "q0.9", "zeros", "dispersion"]


def simulate(family, rng, rows=150):
    x, g, link = rng.normal(size=rows), np.arange(rows) % 10, FAMILIES[family].links[0].name
    return {"x": x, "g": g, "y": reference.observe(rng, family, link, 0.5 + 0.5 * x + rng.normal(0, 0.3, 10)[g])}


def matrix(result, name="replicates"):
    return np.array(result[name]["draws"], float)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_true_model_passes_and_its_log_likelihoods_give_its_waic(family, rng):
    fit = stored(simulate(family, rng), "y ~ x + (1 | g)", family=family, method="inla")
    found = step("checks", fit, statistics=EVERY_STATISTIC, by=["g"], along="x", draws=500, quantiles=[0.1, 0.9])
    assert all(0.002 < entry["p_value"] < 0.998 for entry in found["statistics"].values())
    assert found["pit"]["p_value"] > 0.01
    assert sum(found["pit"]["histogram"]["counts"]) == 150
    assert found["coverage"]["0.9"] > 0.83
    assert found["intervals"]["x"] == sorted(found["intervals"]["x"])
    terms = matrix(step("log_likelihoods", fit), "log_likelihoods")
    waic = -2 * (special.logsumexp(terms, 1, 1 / terms.shape[1]) - terms.var(axis=1)).sum()
    assert waic == pytest.approx(fit.result["criteria"]["waic"], abs=1)


@pytest.mark.parametrize("method", METHODS)
def test_checks_match_a_normal_model_with_known_noise(method, rng):
    y, half = rng.normal(1, 1.3, 20), np.arange(20) % 2
    fit = stored(
        {"y": y, "half": half}, "y ~ 1", priors={"Intercept": normal(0, 0.3), "sigma": fixed(1)}, method=method, **LONG
    )
    variance = 1 / (20 + 0.3**-2)
    mean, found = y.sum() * variance, step("checks", fit, statistics=["mean", "sd", "q0.25"], by=["half"], draws=8000)
    assert found["statistics"]["q0.25"]["observed"] == pytest.approx(np.quantile(y, 0.25))
    assert found["statistics"]["mean"]["p_value"] == pytest.approx(
        stats.norm(mean, np.sqrt(variance + 1 / 20)).sf(y.mean()), abs=0.015
    )
    assert found["statistics"]["sd"]["p_value"] == pytest.approx(stats.chi2(19).sf(19 * y.var(ddof=1)), abs=0.015)
    halves, by_half = y.reshape(10, 2), found["by_group"]["statistics"]
    assert_allclose(by_half["sd"]["p_value"], stats.chi2(9).sf(9 * halves.var(axis=0, ddof=1)), atol=0.02)
    assert_allclose(by_half["q0.25"]["observed"], np.quantile(halves, 0.25, axis=0))
    assert_allclose(found["p_values"]["p_value"], stats.norm(mean, np.sqrt(variance + 1)).sf(y), atol=0.025)
    prior = step("checks", fit, source="prior", statistics=["mean"], draws=8000)["statistics"]["mean"]["replicated"]
    assert prior["sd"] == pytest.approx(np.sqrt(0.3**2 + 1 / 20), rel=0.03)


def test_r_squared_is_near_the_classical_one(rng):
    data = simulate("gaussian", rng, 2000)
    found = step("checks", stored(data, "y ~ x"), draws=500)["r_squared"]
    assert found["mean"] == pytest.approx(np.corrcoef(data["x"], data["y"])[0, 1] ** 2, abs=0.004)


def test_a_wrong_family_is_rejected(rng):
    found = step(
        "checks", stored(simulate("zero_inflated_negative_binomial", rng, 600), "y ~ x", family="poisson"), draws=500
    )
    assert found["statistics"]["zeros"]["rejected"]
    assert found["statistics"]["dispersion"]["rejected"]
    assert found["pit"]["rejected"]


def test_weights_are_copies_and_censored_values_lie_beyond_their_limits(rng):
    counts = {"y": [0, 1, 2, 3, 4, 5], "w": [135, 271, 271, 180, 90, 53]}
    found = step("checks", stored(counts, "y ~ 1", family="poisson", weights="w"), draws=1000)
    assert found["statistics"]["zeros"]["observed"] == pytest.approx(0.135)
    assert found["statistics"]["zeros"]["replicated"]["sd"] < 0.015
    assert not found["pit"]["rejected"]
    y = rng.weibull(2, 400)
    fit = stored({"y": np.minimum(y, 0.9), "c": y > 0.9}, "y ~ 1", family="weibull", censored="c")
    found = step("checks", fit, draws=300)["statistics"]
    assert found["mean"]["observed"] == pytest.approx(y.mean(), rel=0.05)
    assert not any(entry["rejected"] for entry in found.values())


def test_prior_draws_follow_every_kind_of_prior(rng):
    priors = {
        "Intercept": {"dist": "student_t", "df": 4, "location": 1, "scale": 2},
        "x": {"dist": "laplace", "location": -1, "scale": 0.5},
        "sigma": {"dist": "gamma", "shape": 3, "rate": 2, "on": "precision"},
        "sd(Intercept|g)": normal(-0.5, 1),
        "sd(x|g)": {"dist": "pc", "upper": 1, "probability": 0.1},
        "cor(g)": {"dist": "lkj", "eta": 3},
    }
    fit = stored(simulate("gaussian", rng, 40), "y ~ x + (x | g)", priors=priors, mcmc={"draws": 100})
    drawn = {
        name: np.array(each) for name, each in step("replicates", fit, source="prior", draws=3000)["parameters"].items()
    }
    drawn["sigma"] **= -2
    truths = stats.t(4, 1, 2), stats.laplace(-1, 0.5), stats.gamma(3, scale=0.5), stats.truncnorm(0.5, np.inf, -0.5)
    for values, truth in zip(
        drawn.values(), [*truths, stats.expon(scale=1 / np.log(10)), stats.beta(3, 3, -1, 2)], strict=True
    ):
        assert stats.kstest(values, truth.cdf).pvalue > 0.001
    flat = stored(simulate("gaussian", rng, 40), "y ~ x", default_priors="inla")
    assert "'Intercept'" in step_refusal("replicates", flat, source="prior").detail


def test_the_weak_prior_is_on_centred_columns_and_ordered_cutpoints(rng):
    data = simulate("ordinal", rng)
    drawn = step(
        "replicates", stored(data | {"x": data["x"] + 50}, "y ~ x", family="ordinal"), source="prior", draws=3000
    )["parameters"]
    slope, *cutpoints = np.array(list(drawn.values()))
    assert (np.diff(cutpoints, axis=0) > 0).all()
    assert np.std(np.mean(cutpoints, axis=0) - slope * (data["x"].mean() + 50)) == pytest.approx(5, rel=0.05)


def test_simulated_data_have_the_given_parameters(rng):
    t = np.arange(12)
    data = {"y": rng.normal(size=24), "t": np.tile(t, 2), "g": np.repeat([0, 1], 12), "x": rng.normal(size=24)}
    fit = stored(data, "y ~ x + (1 | g) + rw1(t)", method="inla")
    given = {"Intercept": 3, "x": -2, "sigma": 0.5, "sd(Intercept|g)": 0.6, "sd(rw1(t))": 0.8}
    found = matrix(step("replicates", fit, parameters=given, draws=20_000))
    covariance = (
        0.25 * np.eye(24) + 0.36 * (data["g"][:, None] == data["g"]) + 0.64 * structured_reference.rw1(t, data["t"])
    )
    assert_allclose(found.mean(axis=1), 3 - 2 * data["x"], atol=0.05)
    assert_allclose(np.cov(found), covariance, atol=0.07)
    partly = step("replicates", fit, parameters={"x": 0})["parameters"]
    assert partly["sigma"] == pytest.approx(fit.result["hyperparameters"]["sigma"]["quantiles"]["0.5"], rel=0.02)
    assert step_refusal("replicates", fit, parameters={"sigma": -1}).place == {"field": "parameters.sigma"}
    assert "Did you mean 'sigma'" in step_refusal("replicates", fit, parameters={"sigm": 1}).detail


def test_simulated_categories_follow_the_given_cutpoints(rng):
    fit, cutpoints = stored(simulate("ordinal", rng), "y ~ x", family="ordinal"), np.array([-1, 0.2, 2])
    given = {"x": 0.7} | {f"cutpoint[{k}]": value for k, value in enumerate(cutpoints, 1)}
    [found] = matrix(step("replicates", fit, {"x": [1]}, parameters=given, draws=20_000))
    assert_allclose([(found <= k).mean() for k in (1, 2, 3)], special.expit(cutpoints - 0.7), atol=0.012)


@pytest.mark.parametrize("method", METHODS)
def test_leaving_a_group_out_matches_the_normal_closed_form(method, rng):
    """The groups differ far more than their rows do, so a held-out row's likelihood is a narrow spike."""
    g, x = np.arange(30) % 5, rng.normal(size=30)
    y = x + rng.normal(0, 2, 5)[g] + rng.normal(0, 0.02, 30)
    priors = {"Intercept": normal(0, 3), "x": normal(0, 3), "sigma": fixed(0.02), "sd(Intercept|g)": fixed(2)}
    fit = stored({"y": y, "x": x, "g": g}, "y ~ x + (1 | g)", priors=priors, method=method)
    found = step("cross_validation", fit, by=["g"])
    covariance, truth = 9 + 9 * np.outer(x, x) + 4 * (g[:, None] == g) + 0.02**2 * np.eye(30), np.empty(30)
    for out in (g == level for level in range(5)):
        gain = np.linalg.solve(covariance[np.ix_(~out, ~out)], covariance[np.ix_(~out, out)]).T
        variance = np.diag(covariance[np.ix_(out, out)] - gain @ covariance[np.ix_(~out, out)])
        truth[out] = stats.norm(gain @ y[~out], np.sqrt(variance)).logpdf(y[out])
    assert_allclose(found["held_out"]["log_density"], truth, atol=1e-3 if method == "inla" else 0.06)
    assert_allclose(found["by_group"]["elpd"], np.bincount(g, found["held_out"]["log_density"]))
    assert found["elpd"] < found["elpd_loo"] - 50
    assert sorted(step("cross_validation", fit, by=["g"], folds=2)["by_group"]["fold"]) == [1, 1, 1, 2, 2]


def test_a_held_out_count_is_integrated_over_a_wide_group_effect():
    data = {"y": [0, 0, 3, 5, 400, 380], "g": [0, 0, 1, 1, 2, 2], "f": list("aabbcc")}
    fit = stored(
        data,
        "y ~ 1 + (1 | g)",
        family="poisson",
        priors={"Intercept": normal(1, 1e-5), "sd(Intercept|g)": fixed(3)},
        method="inla",
    )
    eta = np.linspace(-25, 12, 200_001)
    truth = [
        np.log(integrate.trapezoid(stats.poisson(np.exp(eta)).pmf(y) * stats.norm(1, 3).pdf(eta), eta))
        for y in data["y"]
    ]
    assert_allclose(step("cross_validation", fit, by=["g"])["held_out"]["log_density"], truth, atol=3e-3)
    assert (
        "a group term can" in step_refusal("cross_validation", stored(data, "y ~ f", family="poisson"), by=["f"]).detail
    )
