"""Predictions and questions from a stored fit, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from fitting import fit, fixed, normal, numbers
from stepping import METHODS, step, step_refusal, stored

SIGMA, GROUP_SD, ROWS = 0.5, 0.7, 60
PRIORS = {"Intercept": normal(0, 3), "*": normal(0, 3), "sigma": fixed(SIGMA), "sd(Intercept|g)": fixed(GROUP_SD)}


class Linear:
    """y ~ x * f + (1 | g), whose posterior is exactly normal."""

    def __init__(self, method):
        rng = np.random.default_rng(5)
        self.data = {"x": rng.normal(2, 1, ROWS), "f": np.resize(list("abbc"), ROWS), "g": np.arange(ROWS) % 5}
        design = self.design(**self.data)
        self.data["y"] = design @ rng.normal(0, 0.3, 11) + rng.normal(0, SIGMA, ROWS)
        self.covariance = np.linalg.inv(design.T @ design / SIGMA**2 + np.diag([3**-2] * 6 + [GROUP_SD**-2] * 5))
        self.mean = self.covariance @ design.T @ self.data["y"] / SIGMA**2
        self.fit = stored(self.data, "y ~ x * f + (1 | g)", priors=PRIORS, method=method, mcmc={"draws": 16_000})

    @staticmethod
    def design(x, f, g):
        x, f, g = np.broadcast_arrays(x, f, g)
        return np.column_stack(
            [x**0, x, f == "b", f == "c", x * (f == "b"), x * (f == "c"), g[:, None] == np.arange(5)]
        )

    def of(self, loading, more_variance=0):
        return stats.norm(
            loading @ self.mean, np.sqrt((loading @ self.covariance * loading).sum(axis=-1) + more_variance)
        )


@pytest.fixture(scope="module", params=METHODS)
def linear(request):
    return Linear(request.param)


def check(entry, truth):
    mean, sd, *quantiles = numbers(entry)
    assert_allclose((mean - truth.mean()) / truth.std(), 0, atol=0.04)
    assert_allclose(sd / truth.std(), 1, atol=0.03)
    for probability, quantile in zip(map(float, entry["quantiles"]), quantiles, strict=True):
        assert_allclose(truth.cdf(quantile), probability, atol=0.04 * np.sqrt(probability * (1 - probability)))


def test_predictions_are_those_of_a_fit_that_asked_for_them(linear):
    new = {"x": [0.5, 4], "f": ["c", "a"], "g": [1, 99]}
    found = step("predictions", linear.fit, new)["predictions"]
    asked = fit(linear.data, predict=new, **linear.fit.fields)["predictions"]
    assert found == asked
    check(found["link"], linear.of(linear.design(**new), np.array([0, GROUP_SD**2])))
    own = step("predictions", linear.fit, groups="zero")["predictions"]
    check(own["expected"], linear.of(linear.design(linear.data["x"], linear.data["f"], -1)))


def test_a_grid_runs_along_one_column_and_holds_the_others_typical(linear):
    found, x = step("predictions", linear.fit, grid={"along": "x", "by": ["f"]}), linear.data["x"]
    assert found["grid"] == {
        "f": np.repeat(list("abc"), 50).tolist(),
        "x": np.tile(np.linspace(x.min(), x.max(), 50), 3).tolist(),
    }
    check(found["predictions"]["expected"], linear.of(linear.design(**found["grid"], g=-1)))
    found = step("predictions", linear.fit, grid={"along": "g"})
    assert found["grid"] == {"g": [0, 1, 2, 3, 4], "x": [pytest.approx(x.mean())] * 5, "f": ["b"] * 5}
    check(found["predictions"]["expected"], linear.of(linear.design(**found["grid"])))
    assert "Did you mean 'x'" in step_refusal("predictions", linear.fit, grid={"along": "X"}).detail
    assert step_refusal("predictions", linear.fit, grid={"at": {"f": "z"}}).code == "unseen_level"


def test_expressions_combine_parameters_effects_and_predictions(linear):
    quantities = {
        "slope": "x + x:f[b]",
        "ratio": "exp(`f[c]` - 2 * f[b] / sigma * 0.1)",
        "gap": "Intercept|g[0] - Intercept|g[3] + link(2) - expected(1)",
        "new": "response(3) - response(4)",
        "steep": "x > 0.2 & !(x > 0.4)",
    }
    new = {"x": [1, 3, 0, 0], "f": ["a"] * 4, "g": [2, 2, 77, 77]}
    found, unit = step("quantities", linear.fit, new, quantities=quantities)["quantities"], np.eye(11)
    check(found["slope"], slope := linear.of(unit[1] + unit[4]))
    assert_allclose(found["slope"]["hpd"], [slope.interval(0.95)], atol=0.08 * slope.std())
    log_ratio = linear.of(unit[3] - 0.4 * unit[2])
    check(found["ratio"], stats.lognorm(log_ratio.std(), scale=np.exp(log_ratio.mean())))
    check(found["gap"], linear.of(unit[6] - unit[9] + 2 * unit[1]))
    check(found["new"], stats.norm(0, SIGMA * np.sqrt(2)))
    chance = np.diff(linear.of(unit[1]).cdf([0.2, 0.4]))[0]
    assert found["steep"]["probability"] == pytest.approx(chance, abs=4 * found["steep"]["mcse"]["probability"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("slope", "There is no 'slope'"),
        ("f[z]", "Did you mean"),
        ("x +", "ends too soon"),
        ("expected(1)", "neither"),
        ("system(x)", "The functions are"),
        ("x ~ x", "not expected"),
        ("Intercept|g[9]", "no level '9'"),
        ("'a'", "neither"),
    ],
)
def test_a_wrong_expression_is_refused_with_its_cause(linear, text, words):
    assert words in step_refusal("quantities", linear.fit, quantities={"it": text}).detail


def test_what_does_not_exist_is_null(linear):
    middle = linear.mean[1]
    result = step(
        "quantities", linear.fit, quantities={"log": f"log(x - {middle}) > 0", "ratio": f"1 / (x - {middle})"}
    )
    assert result["quantities"]["log"] is None
    assert [each["code"] for each in result["warnings"]] == ["undefined_quantity"]
    assert (result["quantities"]["ratio"]["mean"], result["quantities"]["ratio"]["sd"]) == (None, None)


def test_contrasts_and_slopes_average_over_the_rows(linear):
    x, f, g = (linear.data[name] for name in "xfg")
    means = np.array([linear.design(x, level, g).mean(axis=0) for level in "abc"])
    found = step("contrasts", linear.fit, of="f", pairs="all")
    check(found["levels"], linear.of(means))
    check(found["contrasts"], contrasts := linear.of(means[[1, 2, 2]] - means[[0, 0, 1]]))
    assert (found["contrasts"]["levels"], found["contrasts"]["against"]) == (list("bcc"), list("aab"))
    assert_allclose(found["contrasts"]["probability_above"], contrasts.sf(0), atol=0.02)
    assert_allclose((found["contrasts"]["hpd"]["upper"] - contrasts.mean()) / contrasts.std(), 1.96, atol=0.1)
    best = (np.random.default_rng(0).multivariate_normal(linear.mean, linear.covariance, 10**5) @ means.T).argmax(
        axis=1
    )
    assert_allclose(found["levels"]["probability_highest"], np.bincount(best, minlength=3) / 10**5, atol=0.02)
    slopes = linear.design(1.0, f, g) - linear.design(0.0, f, g)
    check(step("contrasts", linear.fit, of="x")["contrasts"], linear.of(slopes.mean(axis=0)))
    check(step("contrasts", linear.fit, of="x", by=["f"])["contrasts"], linear.of(slopes[[0, 1, 3]]))
    check(step("contrasts", linear.fit, of="x", values=[1, 4])["contrasts"], linear.of(3 * slopes.mean(axis=0)))
    check(step("contrasts", linear.fit, of="g")["contrasts"], linear.of(np.eye(11)[7:] - np.eye(11)[6]))


def test_totals_are_joint_and_an_unseen_group_is_drawn_once(linear):
    new = {"x": np.arange(6.0), "f": ["a"] * 6, "g": [0, 0, 8, 8, 8, 9], "shop": list("ppqqqq")}
    found, design = (
        step("totals", linear.fit, new, by=["shop"], threshold=1)["totals"],
        linear.design(new["x"], "a", new["g"]),
    )
    sums, of_groups = np.array([design[:2].sum(axis=0), design[2:].sum(axis=0)]), np.array([0, 3**2 + 1]) * GROUP_SD**2
    check(found["expected"], linear.of(sums, of_groups))
    check(found["response"], response := linear.of(sums, of_groups + np.array([2, 4]) * SIGMA**2))
    assert_allclose(found["response"]["probability_above"], response.sf(1), atol=0.02)
    apart = step("totals", linear.fit, new, groups="integrated")["totals"]["response"]
    check(apart, linear.of(linear.design(new["x"], "a", -1).sum(axis=0), 6 * (GROUP_SD**2 + SIGMA**2)))


@pytest.mark.parametrize("method", METHODS)
def test_relative_risks_leave_the_offset_out(method):
    """Under flat priors, each area's rate is gamma."""
    data = {
        "y": [12, 20, 9, 14, 30, 41],
        "e": [10, 15, 12, 20, 20, 30],
        "area": list("aabbcc"),
        "half": [1, 1, 1, 2, 2, 2],
    }
    found = stored(
        data,
        "y ~ 0 + area + offset(log(e))",
        family="poisson",
        default_priors="flat",
        method=method,
        mcmc={"draws": 16_000},
    )
    truth = stats.gamma(np.array([32, 23, 71]), scale=1 / np.array([25, 32, 50]))
    by_area, by_row = (step("exceedance", found, threshold=1, **by)["exceedance"] for by in ({"by": ["area"]}, {}))
    check(by_area, truth)
    assert_allclose(by_row["probability_above"], np.repeat(truth.sf(1), 2), atol=0.015)
    halves = step("exceedance", found, by=["half"])["exceedance"]["mean"]
    assert halves[0] == pytest.approx(truth.mean()[:2] @ [25, 12] / 37, rel=0.01)
    ratio = step("contrasts", found, of="area", comparison="ratio")["contrasts"]
    check(ratio, stats.betaprime(np.array([23, 71]), 32, scale=25 / np.array([32, 50])))


def test_skewed_draws_keep_the_marginals_of_every_combination(rng):
    """With a covariate far from zero, the intercept and the slope cancel almost wholly."""
    year, g = rng.uniform(2000, 2010, 60), np.arange(60) % 6
    data = {"y": rng.poisson(np.exp(0.2 * (year - 2010) + rng.normal(0, 0.6, 6)[g])), "year": year, "g": g}
    found, new = stored(data, "y ~ year + (1 | g)", family="poisson", method="inla"), {"year": [2000], "g": [3]}
    quantities = {"zero": "Intercept + 2000 * year", "conditional": "link(1)"}
    for groups, entry in step("quantities", found, new, quantities=quantities, draws=100_000)["quantities"].items():
        truth = numbers(step("predictions", found, new, groups=groups)["predictions"]["link"])[:, 0]
        assert_allclose(numbers(entry), truth, atol=0.04 * truth[1])


def test_an_average_slope_follows_the_link(rng):
    x = rng.lognormal(0, 2, 400)
    data = {"x": x, "y": rng.random(400) < special.expit(0.5 * np.log(x))}
    found = stored(
        data, "y ~ log(x)", family="binomial", priors={"Intercept": normal(0.2, 1e-6), "log(x)": normal(0.5, 1e-6)}
    )
    chance = special.expit(0.2 + 0.5 * np.log(x))
    assert step("contrasts", found, of="x")["contrasts"]["mean"] == pytest.approx(
        [np.mean(0.5 * chance * (1 - chance) / x)], rel=1e-4
    )
    odds = step("contrasts", found, of="x", values=[1, 4], comparison="odds_ratio")["contrasts"]["mean"]
    assert odds == pytest.approx([2], rel=1e-4)


def test_the_thread_count_changes_no_number(linear):
    new = {"x": np.linspace(0, 3, 300), "f": ["a"] * 300, "g": np.arange(300) % 9}
    assert step("totals", linear.fit, new, by=["g"]) == step("totals", linear.fit, new, by=["g"], threads=2)


@pytest.mark.parametrize("term", ["I(z > 0)", "sqrt(z)", "I(z %% 3)", "rw1(z)"])
def test_there_is_no_slope_at_a_step(term, rng):
    z = np.arange(40) % 8 - 1e-12 * ("%" in term)
    assert (
        step_refusal("contrasts", stored({"y": rng.normal(size=40), "z": z}, f"y ~ {term}"), of="z").code == "no_slope"
    )


def test_a_nested_group_is_varied_only_with_its_parent(rng):
    found = stored({"y": rng.normal(size=36), "a": np.arange(36) % 6, "b": np.arange(36) // 18}, "y ~ (1 | a/b)")
    for kind, request in {"contrasts": {"of": "b", "groups": "zero"}, "predictions": {"grid": {"along": "b"}}}.items():
        assert "together with another" in step_refusal(kind, found, **request).detail
    assert len(set(step("predictions", found, grid={"along": "b", "at": {"a": 1}})["predictions"]["link"]["mean"])) == 2
