"""Data that leave some part of the model open."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitting import fit, fixed, normal, numbers, refusal, warning
from posterity_engine.errors import FitError
from posterity_engine.inla import conditional


@pytest.fixture
def data(rng):
    x = rng.normal(size=40)
    return {
        "y": x + rng.normal(size=40),
        "x": x,
        "copy": x,
        "above": x > 0,
        "a": list("ppqq" * 10),
        "b": list("uvuu" * 10),
    }


def test_identical_covariates_share_their_effect(data):
    twice = fit(data, "y ~ x + copy", priors={"*": normal(0, 1)})
    once = fit(data, "y ~ x", priors={"*": normal(0, np.sqrt(2))})
    assert "'copy' is a combination of 'x'" in warning(twice, "aliased_columns")
    assert_allclose(numbers(twice["observations"]["fitted"]), numbers(once["observations"]["fitted"]), atol=1e-6)
    assert twice["coefficients"]["x"]["mean"] == pytest.approx(once["coefficients"]["x"]["mean"] / 2)


def test_an_empty_cell_keeps_its_prior(data):
    result = fit(data, "y ~ a * b", priors={"*": normal(1, 3)})
    assert "'a[q]:b[v]' is zero" in warning(result, "aliased_columns")
    assert_allclose(numbers(result["coefficients"]["a[q]:b[v]"])[:2], [1, 3])


@pytest.mark.parametrize("formula", ["y ~ x + copy", "y ~ a * b", "y ~ a:b"])
def test_aliased_columns_are_an_error_under_flat_priors(data, formula):
    assert refusal(data, formula, default_priors="flat").code == "improper_posterior"


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separation_is_finite_and_skewed_under_proper_priors_and_an_error_under_flat_ones(data, link):
    result = fit(data, "above ~ x", family="binomial", link=link)
    low, middle, high = result["coefficients"]["x"]["quantiles"].values()
    assert 0 < middle - low < high - middle < 10
    assert "'x'" in warning(result, "separation")
    assert refusal(data, "above ~ x", family="binomial", link=link, default_priors="flat").code == "improper_posterior"


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("defaults", ["weak", "inla"])
def test_a_group_with_only_zeros(family, defaults):
    data = {"y": [3, 0, 1, 0, 4, 0, 2, 0] * 4, "f": ["a", "b"] * 16}
    result = fit(data, "y ~ f", family=family, default_priors=defaults)
    low, middle, high = result["coefficients"]["f[b]"]["quantiles"].values()
    assert high < 0 < high - middle < middle - low < 100
    assert "push 'f[b]' to" in warning(result, "separation")
    assert refusal(data, "y ~ f", family=family, default_priors="flat").code == "improper_posterior"


def test_near_separation_and_one_event_in_many_rows_are_not_separation(data):
    order = np.argsort(data["x"])
    y = np.arange(40) >= 20
    y[[19, 20]] = True, False
    assert not warning(
        fit({"y": y, "x": data["x"][order]}, "y ~ x", family="binomial", default_priors="flat"), "separation"
    )
    assert not warning(
        fit({"y": np.arange(100_000) == 7}, "y ~ 1", family="binomial", default_priors="flat", method="inla"),
        "separation",
    )


@pytest.mark.parametrize(
    ("columns", "fields"),
    [
        ({"y": [1.0, 3.0, 2.0], "x": [1, 2, 3]}, {"default_priors": "flat"}),
        ({"y": [2, 4, 6, 8], "x": [1, 2, 3, 4]}, {}),
        ({"y": [3] * 40, "x": range(40)}, {"family": "gamma"}),
        ({"y": [1, 9, 0, 4], "x": [1, 2, 3, 4]}, {"family": "negative_binomial", "priors": {"size": {"dist": "flat"}}}),
    ],
)
def test_an_improper_hyperparameter_is_an_error(columns, fields):
    assert refusal(columns, "y ~ x", **fields).code == "improper_posterior"


def test_more_coefficients_than_rows(rng):
    x, y = rng.normal(size=(15, 8)), rng.normal(size=8)
    priors = {"*": normal(0, 0.5), "sigma": fixed(0.3)}
    result = fit({"y": y, **{f"x{j}": column for j, column in enumerate(x)}}, "y ~ 0 + .", priors=priors)
    expected = 0.25 * x @ np.linalg.solve(0.25 * x.T @ x + 0.09 * np.eye(8), y)
    assert_allclose([entry["mean"] for entry in result["coefficients"].values()], expected, atol=1e-9)


def test_a_row_that_alone_holds_a_flat_coefficient_has_no_cpo(data):
    result = fit({**data, "f": ["lone"] + ["rest"] * 39}, "y ~ f", default_priors="flat")
    rows = result["observations"]
    assert (rows["log_cpo"][0], rows["flag"][0]) == (None, "undefined")
    assert result["criteria"]["elpd_loo"] is None
    assert "row 1" in warning(result, "cpo_undefined")


def test_a_row_of_no_trials_is_flagged_and_changes_nothing():
    data = {"y": [2, 5, 7, 0], "n": [10, 10, 10, 0], "x": [1, 2, 3, 2.5]}
    fields = {"family": "binomial", "trials": "n", "default_priors": "inla"}
    with_row, without = fit(data, "y ~ x", **fields), fit({k: v[:3] for k, v in data.items()}, "y ~ x", **fields)
    assert with_row["observations"]["flag"][3] == "constant"
    for name in ("dic", "waic", "elpd_loo"):
        assert with_row["criteria"][name] == pytest.approx(without["criteria"][name], abs=1e-3)


def test_a_search_that_stops_early_is_a_failure_not_a_result(data, monkeypatch):
    def unconverged(problem, parameters, start, tolerance, refine, out):
        return real(problem, parameters, start._replace(mean=start.mean * np.nan), tolerance, refine, out)

    real = conditional.laplace_points
    monkeypatch.setattr(conditional, "laplace_points", unconverged)
    for family in ("poisson", "negative_binomial"):
        error = refusal({"y": [1, 4, 2, 8], "x": [1, 2, 3, 4]}, "y ~ x", family=family)
        assert isinstance(error, FitError)
        assert error.code == "no_convergence"


def test_a_cubic_in_calendar_years_is_not_aliased(rng):
    year = np.repeat(np.arange(2015, 2025), 3)
    data = {"y": 0.1 * (year - 2020) ** 3 + rng.normal(size=30), "year": year, "t": year - 2020}
    raw, centred = (fit(data, f"y ~ {t} + I({t}^2) + I({t}^3)", default_priors="flat") for t in ("year", "t"))
    assert_allclose(numbers(raw["coefficients"]["I(year^3)"]), numbers(centred["coefficients"]["I(t^3)"]), rtol=1e-5)
    assert not raw["warnings"]
