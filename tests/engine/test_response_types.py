"""Whole fits of robust, zero-inflated, ordinal and censored responses, against importance sampling."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import reference
from fitting import fit, fixed, normal, numbers, refusal, warning

ROWS, NEW = 70, np.array([-1.0, 2.0])
POSITIVE, CHANCE = {"dist": "lognormal", "meanlog": 0.5, "sdlog": 0.8}, {"dist": "beta", "a": 2, "b": 4}
OWN = {name: [parameter] for name, parameter in reference.PARAMETERS.items()} | {
    "student_t": ["sigma", "nu"],
    "zero_inflated_poisson": ["zero_probability"],
    "zero_inflated_negative_binomial": ["size", "zero_probability"],
    "ordinal": ["cutpoint[1]", "cutpoint[2]", "cutpoint[3]"],
}
CUTPOINTS = stats.norm([-1, 0, 2], [1, 3, 2])


@dataclass
class Truth:
    """A draw is the slope, the intercept unless it is ordinal, and then the family's own parameters, unbounded."""

    family: str
    link: str
    x: np.ndarray
    y: np.ndarray
    is_censored: np.ndarray

    @property
    def names(self):
        return ["x", *["Intercept"] * (self.family != "ordinal"), *OWN[self.family]]

    @property
    def dimension(self):
        return len(self.names)

    def values(self, draws):
        if self.family == "ordinal":
            return np.hstack([draws[:, :1], np.cumsum(np.hstack([draws[:, 1:2], np.exp(draws[:, 2:])]), axis=1)])
        chances = np.array(self.names[2:]) == "zero_probability"
        return np.hstack([draws[:, :2], np.where(chances, special.expit(draws[:, 2:]), np.exp(draws[:, 2:]))])

    def observation(self, draws, x):
        slope, *rest = self.values(draws).T[:, :, None]
        intercept = 0 if self.family == "ordinal" else rest.pop(0)
        return reference.observation(self.family, self.link, intercept + slope * x, rest)

    def log_likelihoods(self, draws):
        found = self.observation(draws, self.x)
        density = reference.log_density(found, self.y)
        return np.where(self.is_censored, found.logsf(self.y), density) if self.is_censored.any() else density

    def log_joint(self, draws):
        with np.errstate(all="ignore"):
            values = self.values(draws)
            total = stats.norm.logpdf(values[:, 0], 0, 3) + self.log_likelihoods(draws).sum(axis=1)
            if self.family == "ordinal":
                total += CUTPOINTS.logpdf(values[:, 1:]).sum(axis=1) + draws[:, 2:].sum(axis=1) - _log_chance_of_order()
            else:
                total += stats.norm.logpdf(values[:, 1], 0, 3)
                for name, t, value in zip(self.names[2:], draws.T[2:], values.T[2:], strict=True):
                    chance = stats.beta.logpdf(value, 2, 4) + np.log(value * (1 - value))
                    total += chance if name == "zero_probability" else stats.norm.logpdf(t, 0.5, 0.8)
        return np.where(np.isfinite(total), total, -1e12)

    def request(self):
        priors = {name: CHANCE if name == "zero_probability" else POSITIVE for name in OWN[self.family]}
        priors |= {"Intercept": normal(0, 3)}
        if self.family == "ordinal":
            priors = {"cutpoints": normal(0, 3), "cutpoint[1]": normal(-1, 1), "cutpoint[3]": normal(2, 2)}
        request = {"family": self.family, "link": self.link, "priors": priors | {"*": normal(0, 3)}}
        columns = {"y": self.y, "x": self.x, "c": self.is_censored}
        return request | {"columns": columns, "formula": "y ~ x", "censored": "c" if self.is_censored.any() else None}


def _log_chance_of_order():
    gaps = np.diff(np.eye(3), axis=0)
    covariance = gaps * CUTPOINTS.var() @ gaps.T
    return math.log(stats.multivariate_normal(cov=covariance).cdf(gaps @ CUTPOINTS.mean()))


def simulate(family, link, censored, rng):
    x = rng.normal(size=ROWS)
    y = reference.observe(rng, family, link, 0.6 + 0.5 * x)
    limit = np.quantile(y, rng.uniform(0.3, 1, ROWS)) if censored else np.inf
    return Truth(family, link, x, np.minimum(y, limit), y > limit)


MODELS = [("student_t", "identity", False), ("zero_inflated_poisson", "log", False), ("beta", "logit", False)]
MODELS += [("zero_inflated_negative_binomial", "log", False), ("ordinal", "logit", False), ("ordinal", "probit", False)]
MODELS += [(family, link, True) for family, link in [("gaussian", "identity"), ("gamma", "log"), ("weibull", "log")]]
MODELS += [("lognormal", "identity", True), ("lognormal", "identity", False)]


def check(entry, values, weight, of_mean=0.1, of_sd=0.07):
    mean, sd, *quantiles = numbers(entry)
    true_mean = weight @ values
    true_sd = np.sqrt(weight @ (values - true_mean) ** 2)
    assert_allclose((mean - true_mean) / true_sd, 0, atol=of_mean)
    assert_allclose(sd / true_sd, 1, atol=of_sd)
    for quantile, (low, high) in zip(quantiles, [(0.0125, 0.04), (0.46, 0.54), (0.96, 0.9875)], strict=True):
        assert_allclose(weight @ (values <= quantile), (low + high) / 2, atol=(high - low) / 2)


@pytest.mark.parametrize(("family", "link", "censored"), MODELS)
def test_both_methods_match_importance_sampling(family, link, censored, rng):
    truth = simulate(family, link, censored, rng)
    sample = reference.sample(truth, 14)
    weight, new, likelihoods = sample.weight, truth.observation(sample.draws, NEW), truth.log_likelihoods(sample.draws)
    left_out = weight[:, None] * np.exp(-likelihoods)
    pit = (left_out * truth.observation(sample.draws, truth.x).cdf(truth.y)).sum(axis=0) / left_out.sum(axis=0)
    wanted = 80_000 if family == "ordinal" else 8000  # a rare category's probability has a heavy tail
    for method in ("inla", "mcmc"):
        result = fit(**truth.request(), method=method, predict={"x": NEW}, mcmc={"min_ess": wanted})
        assert warning(result, "approximation_unreliable") is None
        for name, values in zip(truth.names, truth.values(sample.draws).T, strict=True):
            entry, is_hyperparameter = result["coefficients"].get(name), name in result["hyperparameters"]
            check(entry or result["hyperparameters"][name], values, weight, *[0.15, 0.15] * is_hyperparameter)
        check(
            result["predictions"]["expected"], new.median() if family == "student_t" else new.mean(), weight, of_sd=0.1
        )
        for probability, quantile in result["predictions"]["response"]["quantiles"].items():
            below, up_to = (weight @ new.cdf(np.array(quantile) - step) for step in (hasattr(new.dist, "pmf"), 0))
            assert (below - 0.025 < float(probability)).all()
            assert (up_to + 0.025 > float(probability)).all()
        assert_allclose(result["observations"]["log_cpo"], -np.log(left_out.sum(axis=0)), atol=0.1)
        assert_allclose(result["observations"]["pit"], pit, atol=0.02)
        assert result["criteria"]["log_marginal_likelihood"] == pytest.approx(sample.log_evidence, abs=0.06)
        for k, entry in enumerate(result["predictions"].get("probabilities", {}).values(), 1):
            check(entry, new.cdf(np.full(2, k)) - new.cdf(np.full(2, k - 1)), weight, of_sd=0.1)


def test_cutpoints_with_heavy_tailed_priors_are_sampled(rng):
    class Heavy(Truth):
        def log_joint(self, draws):
            cutpoints = self.values(draws)[:, 1:]
            change = (stats.t.logpdf(cutpoints, 3, 0, 0.3) - CUTPOINTS.logpdf(cutpoints)).sum(axis=1)
            return super().log_joint(draws) + np.nan_to_num(change) + _log_chance_of_order() + math.log(6)

    truth = Heavy(**vars(simulate("ordinal", "logit", False, rng)))
    priors = {"x": normal(0, 3), "cutpoints": {"dist": "student_t", "df": 3, "location": 0, "scale": 0.3}}
    sample, request = reference.sample(truth, 14), truth.request() | {"priors": priors}
    result = fit(**request, mcmc={"min_ess": 8000})
    for name, values in zip(truth.names, truth.values(sample.draws).T, strict=True):
        check(result["coefficients"][name], values, sample.weight)
    assert result["criteria"]["log_marginal_likelihood"] == pytest.approx(sample.log_evidence, abs=0.06)
    assert refusal(**request, method="inla").code == "needs_mcmc"


def ratings(rng):
    g, x = np.repeat(range(12), 15), rng.normal(size=180)
    y = reference.observe(rng, "ordinal", "logit", x + rng.normal(size=12)[g]).astype(int)
    return {"y": np.array(["poor", "fair", "good", "x].q0.5"])[y - 1], "number": 10 * y, "x": x, "g": g}


ORDER = {"family": "ordinal", "factors": {"y": ["poor", "fair", "good", "x].q0.5"]}}


def test_an_ordinal_response_needs_its_order(rng):
    data = ratings(rng)
    error = refusal(data, "y ~ x", family="ordinal")
    assert (error.code, "`factors`" in error.detail) == ("unordered_response", True)
    named, numbered = fit(data, "y ~ x", **ORDER, predict={"x": [0]}), fit(data, "number ~ 0 + x", family="ordinal")
    assert named["coefficients"] == numbered["coefficients"]
    assert list(named["coefficients"]) == ["x", "cutpoint[1]", "cutpoint[2]", "cutpoint[3]"]
    assert list(named["predictions"]["probabilities"]) == named["model"]["response_levels"] == ORDER["factors"]["y"]
    assert named["hyperparameters"] == named["fixed"] == {}
    assert refusal(data, "y ~ x", **ORDER, priors={"Intercept": normal(0, 1)}).code == "unknown_prior"


def test_two_categories_are_a_binomial(rng):
    x = rng.normal(size=80)
    data = {"y": 1 * (rng.logistic(x) > 0.5), "x": x}
    ordinal = fit(data, "y ~ x", family="ordinal", priors={"cutpoints": normal(1, 2)})
    binary = fit(data, "y ~ x", family="binomial", priors={"Intercept": normal(-1, 2)})
    assert ordinal["criteria"] == pytest.approx(binary["criteria"], abs=1e-4)
    assert ordinal["coefficients"]["cutpoint[1]"]["mean"] == pytest.approx(-binary["coefficients"]["Intercept"]["mean"])


def test_shifting_a_covariate_moves_only_the_cutpoints(rng):
    data = ratings(rng)
    plain, shifted = (fit(data | {"x": data["x"] + year}, "y ~ x", **ORDER)["coefficients"] for year in (0, 2000))
    assert_allclose(numbers(shifted["x"]), numbers(plain["x"]), rtol=1e-5)
    assert shifted["cutpoint[2]"]["mean"] == pytest.approx(plain["cutpoint[2]"]["mean"] + 2000 * plain["x"]["mean"])


@pytest.mark.parametrize("method", ["inla", "mcmc"])
def test_probabilities_averaged_over_groups_are_those_of_a_new_group(method, rng):
    data, new = ratings(rng), {"x": [-1, 1], "g": [99, 99]}
    found = [
        fit(data, "y ~ x + (1 | g)", **ORDER, predict=new, predict_groups=groups, method=method)["predictions"]
        for groups in ("integrated", "conditional")
    ]
    averaged, unseen = (np.array([each["mean"] for each in own["probabilities"].values()]) for own in found)
    assert_allclose(averaged.sum(axis=0), 1)
    assert_allclose(averaged, unseen, atol=0.012)
    assert_allclose(np.arange(1, 5) @ averaged, found[0]["expected"]["mean"], atol=0.01)


def test_an_empty_end_category_needs_a_proper_prior(rng):
    data, fields = ratings(rng), {"family": "ordinal", "factors": {"number": [10, 20, 30, 40, 50]}}
    result = fit(data, "number ~ x", **fields)
    assert result["coefficients"]["cutpoint[4]"]["quantiles"]["0.025"] > 4
    assert refusal(data, "number ~ x", **fields, default_priors="flat").code == "improper_posterior"


def test_event_is_the_opposite_of_censored(rng):
    truth = simulate("weibull", "log", True, rng)
    request = truth.request()
    request["columns"]["dead"] = 1 - truth.is_censored
    censored, event = fit(**request), fit(**request | {"censored": None, "event": "dead"})
    assert censored["coefficients"] == event["coefficients"]
    assert censored["model"]["rows"]["censored"] == truth.is_censored.sum()
    assert [value is None for value in censored["observations"]["residual"]] == truth.is_censored.tolist()
    assert refusal(**request | {"event": "dead"}).code == "invalid_request"
    assert "gamma" in refusal(**replace(truth, family="beta", link="logit").request()).detail
    request["columns"]["c"] = truth.is_censored + 1  # as in R's other coding, which must not pass for this one
    assert refusal(**request).code == "invalid_censored"


@pytest.mark.parametrize("edge", [0, 1])
def test_a_beta_response_on_its_bound_is_named(edge):
    error = refusal({"y": [0.2, 0.5, edge, 0.4]}, "y ~ 1", family="beta")
    assert (error.code, error.place["row"], "strictly between 0 and 1" in error.detail) == ("invalid_response", 3, True)


def test_student_t_ignores_gross_outliers(rng):
    x = rng.normal(size=200)
    y = 1 + 2 * x + 0.1 * rng.normal(size=200)
    y[:5] = 1e5
    result = fit({"y": y, "x": x}, "y ~ x", family="student_t", predict={"x": [1]})
    assert result["coefficients"]["x"]["mean"] == pytest.approx(2, abs=0.03)
    assert result["predictions"]["response"]["sd"] == [None]
    assert result["predictions"]["response"]["quantiles"]["0.5"] == [pytest.approx(3, abs=0.05)]


@pytest.mark.parametrize("prior", [fixed(1), normal(0, 1, on="log"), {"dist": "uniform", "lower": 2, "upper": 3}])
def test_a_probability_refuses_priors_beyond_its_range(prior):
    fields = {"family": "zero_inflated_poisson", "priors": {"zero_probability": prior}}
    assert "between 0 and 1" in refusal({"y": [0, 0, 1, 4, 2]}, "y ~ 1", **fields).detail


def test_a_prior_is_truncated_to_a_probabilitys_range():
    y, chance, rate = np.array([0, 0, 0, 1, 4, 2]), np.linspace(0, 1, 401)[1:-1, None], np.linspace(-3, 4, 401)
    likelihood = np.exp(
        reference.ZeroInflated(stats.poisson(np.exp(rate)), chance).logpmf(y[:, None, None]).sum(axis=0)
    )
    prior = stats.truncnorm.pdf(chance, -0.2, 1.8, 0.1, 0.5) * stats.norm.pdf(rate, 1, 0.5)
    priors = {"zero_probability": normal(0.1, 0.5), "Intercept": normal(1, 0.5)}
    found = fit({"y": y}, "y ~ 1", family="zero_inflated_poisson", priors=priors)["criteria"]["log_marginal_likelihood"]
    assert found == pytest.approx(np.log((likelihood * prior).sum() * 7 / 400**2), abs=0.02)


@pytest.mark.parametrize("family", ["gaussian", "lognormal"])
def test_default_priors_stay_weak_when_nearly_every_row_is_censored(family, rng):
    x = np.arange(4000) % 2
    logs = rng.normal(3 + x, 1.5)
    y = np.minimum(logs, 0) if family == "gaussian" else np.exp(np.minimum(logs, 0))
    weak, flat = (
        fit({"y": y, "c": logs > 0, "x": x}, "y ~ x", family=family, censored="c", default_priors=priors)
        for priors in ("weak", "flat")
    )
    for kind in ("coefficients", "hyperparameters"):
        for name, entry in flat[kind].items():
            assert weak[kind][name]["mean"] == pytest.approx(entry["mean"], abs=0.25 * entry["sd"])
