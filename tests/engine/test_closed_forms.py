"""Posteriors that are known exactly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from fitting import fit, fixed, normal, numbers

LEVELS = [0.025, 0.5, 0.975]
JEFFREYS = {"dist": "flat", "on": "log_precision"}


def summary_of(frozen):
    return np.array([frozen.mean(), frozen.std(), *frozen.ppf(LEVELS)])


def assert_summary(summary, frozen, sds):
    assert_allclose(numbers(summary), summary_of(frozen), rtol=0, atol=sds * frozen.std())


@pytest.fixture
def line(rng):
    x = rng.normal(3, 2, 12)
    return np.column_stack([np.ones(12), x]), 1 + 0.5 * x + rng.normal(size=12)


@pytest.mark.parametrize("by_column", [False, True])
def test_normal_with_known_noise(line, rng, by_column):
    (x, y), prior_mean, prior_sd = line, np.array([0.5, 1.0]), np.array([2.0, 0.3])
    se = rng.uniform(0.5, 2, 12) if by_column else np.full(12, 1.3)
    priors = {"Intercept": normal(0.5, 2), "x": {"dist": "normal", "mean": 1, "precision": 0.3**-2}}
    noise = {"se": "se", "priors": priors} if by_column else {"priors": {**priors, "sigma": fixed(1.3)}}
    result = fit({"y": y, "x": x[:, 1], "se": se}, "y ~ x", predict={"x": [9.0], "se": [1.3]}, **noise)

    covariance = np.linalg.inv(x.T / se**2 @ x + np.diag(prior_sd**-2))
    mean = covariance @ (x.T @ (y / se**2) + prior_mean / prior_sd**2)
    for j, entry in enumerate(result["coefficients"].values()):
        truth = stats.norm(mean[j], np.sqrt(covariance[j, j]))
        assert_summary(entry, truth, 1e-9)
        assert_allclose([entry["mode"], *entry["hpd"][0]], truth.ppf([0.5, 0.025, 0.975]), atol=1e-3 * truth.std())
        assert_allclose(entry["marginal"]["density"], truth.pdf(entry["marginal"]["x"]), rtol=1e-9)
    assert result["hyperparameters"] == {}
    new = np.array([1, 9.0])
    expected = summary_of(stats.norm(new @ mean, np.sqrt(new @ covariance @ new + 1.3**2)))
    assert_allclose(numbers(result["predictions"]["response"])[:, 0], expected)

    marginal = x * prior_sd**2 @ x.T + np.diag(se**2)
    assert result["criteria"]["log_marginal_likelihood"] == pytest.approx(
        stats.multivariate_normal(x @ prior_mean, marginal).logpdf(y)
    )
    precision = np.linalg.inv(marginal)
    left_out = stats.norm(y - precision @ (y - x @ prior_mean) / np.diag(precision), np.diag(precision) ** -0.5)
    assert_allclose(result["observations"]["log_cpo"], left_out.logpdf(y))
    assert_allclose(result["observations"]["pit"], left_out.cdf(y))
    effective = np.trace(covariance @ (x.T / se**2 @ x))
    assert result["criteria"]["dic"] == pytest.approx(-2 * stats.norm(x @ mean, se).logpdf(y).sum() + 2 * effective)
    assert_allclose(result["observations"]["pearson_residual"], (y - x @ mean) / se)


def reference_posterior(x, y):
    """Under flat coefficients and a flat log sigma: a function from a design row to its t, and the precision."""
    df, inverse = len(y) - x.shape[1], np.linalg.inv(x.T @ x)
    beta = inverse @ x.T @ y
    variance = np.square(y - x @ beta).sum() / df

    def t(row, noise=0):
        return stats.t(df, row @ beta, np.sqrt(variance * (row @ inverse @ row + noise)))

    return t, stats.gamma(df / 2, scale=2 / (df * variance))


@pytest.mark.parametrize("rows", [6, 12])
def test_normal_with_unknown_noise_is_student_t(line, rows):
    x, y = line[0][:rows], line[1][:rows]
    t, precision = reference_posterior(x, y)
    result = fit(
        {"y": y, "x": x[:, 1]}, "y ~ x", default_priors="flat", priors={"sigma": JEFFREYS}, predict={"x": [9.0]}
    )
    assert_summary(result["coefficients"]["x"], t(np.array([0, 1])), 2e-3)
    sigma = result["hyperparameters"]["sigma"]
    assert_summary(sigma["precision"], precision, 2e-3)
    assert_allclose(list(sigma["quantiles"].values()), precision.ppf(LEVELS[::-1]) ** -0.5, rtol=1e-3)
    assert sigma["mean"] == pytest.approx(precision.expect(lambda tau: tau**-0.5), rel=1e-3)
    for kind, noise in (("expected", 0), ("response", 1)):
        truth = t(np.array([1, 9.0]), noise)
        assert_allclose(numbers(result["predictions"][kind])[:, 0], summary_of(truth), atol=2e-3 * truth.std())
    left_out = [reference_posterior(np.delete(x, i, 0), np.delete(y, i))[0](x[i], 1) for i in range(rows)]
    assert_allclose(
        result["observations"]["log_cpo"], [each.logpdf(y[i]) for i, each in enumerate(left_out)], atol=0.02
    )
    assert_allclose(result["observations"]["pit"], [each.cdf(y[i]) for i, each in enumerate(left_out)], atol=2e-3)
    assert result["criteria"]["log_marginal_likelihood"] is None


def test_hpd_is_the_shortest_interval_and_follows_the_request(line):
    x, y = line
    precision = reference_posterior(x, y)[1]
    fields = {"default_priors": "flat", "priors": {"sigma": JEFFREYS}, "interval": 0.8, "quantiles": [0.1, 0.999]}
    entry = fit({"y": y, "x": x[:, 1]}, "y ~ x", **fields)["hyperparameters"]["sigma"]["precision"]
    start = optimize.minimize_scalar(
        lambda p: np.ptp(precision.ppf([p, p + 0.8])), bounds=(0, 0.2), options={"xatol": 1e-9}
    ).x
    assert_allclose(entry["hpd"], [precision.ppf([start, start + 0.8])], rtol=1e-3)
    assert entry["mode"] == pytest.approx(precision.mean() * 4 / 5, rel=1e-3)
    assert entry["quantiles"] == pytest.approx({"0.1": precision.ppf(0.1), "0.999": precision.ppf(0.999)}, rel=2e-3)


@pytest.mark.parametrize(("rows", "moments"), [(3, 0), (4, 1), (5, 2)])
def test_a_moment_that_does_not_exist_is_null(line, rows, moments):
    x, y = line[0][:rows], line[1][:rows]
    result = fit({"y": y, "x": x[:, 1]}, "y ~ x", default_priors="flat", priors={"sigma": JEFFREYS})
    for entry in (result["coefficients"]["x"], result["hyperparameters"]["sigma"]):
        assert [entry["mean"] is not None, entry["sd"] is not None] == [moments >= 1, moments >= 2]
    truth = reference_posterior(x, y)[0](np.array([0, 1]))
    assert_allclose(truth.cdf(list(result["coefficients"]["x"]["quantiles"].values())), LEVELS, atol=1e-4)


def test_a_far_outlier_has_its_exact_cpo_and_a_flag(rng):
    x, y = np.ones((60, 1)), np.append(rng.normal(size=59), 1e5)
    result = fit({"y": y}, "y ~ 1", default_priors="flat", priors={"sigma": JEFFREYS})
    truth = reference_posterior(x[:-1], y[:-1])[0](x[-1], 1).logpdf(1e5)
    assert result["observations"]["log_cpo"][-1] == pytest.approx(truth, abs=0.01)
    assert result["observations"]["flag"] == [None] * 59 + ["outlier"]
    assert all(np.isfinite(result["criteria"][name]) for name in ("dic", "waic", "elpd_loo"))


@pytest.mark.parametrize("y", [[1, 0, 3], [0, 2, 1, 0, 0, 4, 1], [3_000_000_000, 3_000_050_000]])
def test_a_poisson_rate_is_gamma(y):
    exposure = np.linspace(1, 1 + 1 / sum(y), len(y))
    result = fit(
        {"y": y, "E": exposure}, "y ~ offset(log(E))", family="poisson", default_priors="flat", predict={"E": [5]}
    )
    assert_summary(result["coefficients"]["Intercept"], _log_of_gamma(sum(y), exposure.sum()), 0.025)
    truth = stats.gamma(sum(y), scale=5 / exposure.sum())
    assert_allclose(numbers(result["predictions"]["expected"])[:, 0], summary_of(truth), atol=0.03 * truth.std())
    new = stats.nbinom(sum(y), exposure.sum() / (exposure.sum() + 5))
    assert_allclose(numbers(result["predictions"]["response"])[:, 0], summary_of(new), atol=0.02 * new.std())


def _log_of_gamma(shape, rate):
    return stats.loggamma(shape, loc=-np.log(rate))


def test_a_proportion_is_beta_however_the_trials_are_given():
    results = [
        fit({"y": [1] * 4 + [0] * 16}, "y ~ 1", family="binomial", default_priors="flat"),
        fit({"y": [True] * 4 + [False] * 16}, "y ~ 1", family="binomial", default_priors="flat"),
        fit({"y": ["yes"] * 4 + ["no"] * 16}, "y ~ 1", family="binomial", default_priors="flat"),
        fit(
            {"y": ["died"] * 4 + ["lived"] * 16},
            "y ~ 1",
            family="binomial",
            default_priors="flat",
            factors={"y": ["lived", "died"]},
        ),
        fit({"y": [1, 3], "n": [8, 12]}, "y ~ 1", family="binomial", trials="n", default_priors="flat"),
        fit({"y": [1, 3], "n": [8, 12]}, "cbind(y, n - y) ~ 1", family="binomial", default_priors="flat"),
    ]
    truth = stats.beta(4, 16)
    for result in results:
        assert_allclose(numbers(result["observations"]["fitted"])[:, 0], summary_of(truth), atol=0.03 * truth.std())
        assert result["coefficients"]["Intercept"]["mean"] == pytest.approx(
            special.digamma(4) - special.digamma(16), abs=0.005
        )
    assert [result["model"]["success_level"] for result in results[2:4]] == ["yes", "died"]
    left_out = stats.betabinom([8, 12], [3, 1], [9, 7])
    assert_allclose(results[-1]["observations"]["log_cpo"], left_out.logpmf([1, 3]), atol=0.02)
    assert_allclose(results[-1]["observations"]["pit"], left_out.cdf([1, 3]), atol=0.01)


def test_a_gamma_mean_with_known_shape_is_inverse_gamma():
    y = np.array([0.8, 2.5, 1.1, 4.0, 1.9])
    result = fit(
        {"y": y}, "y ~ 1", family="gamma", default_priors="flat", priors={"shape": fixed(3)}, predict={"x": [0]}
    )
    truth = stats.invgamma(15, scale=3 * y.sum())
    assert_allclose(numbers(result["predictions"]["expected"])[:, 0], summary_of(truth), atol=0.01 * truth.std())
    new = stats.betaprime(3, 15, scale=y.sum())
    assert_allclose(numbers(result["predictions"]["response"])[:, 0], summary_of(new), rtol=3e-3)
    assert result["fixed"]["shape"]["value"] == 3
