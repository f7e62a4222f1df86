"""Comparisons, and the steps that fit again."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from fitting import fit, fixed, normal, table, warning
from posterity_engine.effects import SIGNATURES
from posterity_engine.errors import InputError
from posterity_engine.formula.design import Design
from posterity_engine.formula.rewrite import with_one_term_fewer
from posterity_engine.model.request import FitRequest
from posterity_engine.priors.prior import read_prior
from posterity_engine.workflow.comparison import compare, stacking_weights
from posterity_engine.workflow.earlier_priors import with_earlier_priors
from posterity_engine.workflow.update import updated, without_priors
from stepping import METHODS, step, step_refusal, stored


@pytest.fixture
def data(rng):
    a, b, c = rng.normal(size=(3, 80))
    return {"y": np.exp(1 + 0.3 * a + 0.3 * b + rng.normal(0, 0.3, 80)), "a": a, "b": b, "c": c, "g": np.arange(80) % 8}


def test_a_ranking_follows_from_the_rows_scores(data, rng):
    data["w"] = weight = rng.integers(1, 4, 80)
    fits = [stored(data, formula, family="gamma", weights="w") for formula in ("y ~ a", "y ~ a + b", "y ~ b")]
    ranking, log_cpo = (
        compare(fits)["ranking"],
        {each.id: each.read("observations")["log_cpo"].to_numpy() for each in fits},
    )
    assert ranking[0]["job"] == fits[1].id
    for entry in ranking:
        differences = np.repeat(log_cpo[entry["job"]] - log_cpo[fits[1].id], weight)
        expected = [differences.sum(), differences.std(ddof=1) * np.sqrt(weight.sum())]
        assert [entry["elpd_diff"], entry["elpd_diff_se"]] == pytest.approx(expected)
    assert_allclose([each["dic_weight"] for each in ranking], special.softmax([-each["dic"] / 2 for each in ranking]))


def test_stacking_weights_maximise_the_mixtures_score(rng):
    y = np.concatenate([rng.normal(-1, 1, 150), rng.normal(2, 1, 50)])
    log_cpo = stats.norm([[-1], [2], [0.3], [30], [2]], 1).logpdf(y)
    found = stacking_weights(log_cpo, np.ones(200))
    best = optimize.minimize(lambda z: -special.logsumexp(log_cpo, 0, special.softmax(z)[:, None]).sum(), np.zeros(5))
    assert special.logsumexp(log_cpo, 0, found[:, None]).sum() > -best.fun - 1e-5
    assert (found[3], found[1]) == (0, pytest.approx(found[4]))


def test_only_fits_of_the_same_data_are_compared(data):
    first, counts = stored(data, "y ~ a"), data | {"y": np.round(data["y"])}
    assert len(compare([first, stored(data, "y ~ a", family="lognormal")])["ranking"]) == 2
    pairs = {
        "lognormal family": [first, stored(data, "log(y) ~ a")],
        "different rows": [first, stored(data | {"b": [None, *data["b"][1:]]}, "y ~ b", missing="drop")],
        "their order": [first, stored(data | {"y": data["y"][::-1]}, "y ~ a")],
        "weights": [first, stored(data | {"w": [2] * 80}, "y ~ a", weights="w")],
        "densities": [stored(counts, "y ~ a"), stored(counts, "y ~ a", family="poisson")],
    }
    for words, fits in pairs.items():
        with pytest.raises(InputError, match=words):
            compare(fits)


def test_averaged_predictions_are_a_mixture(data):
    fits = [stored(data, "y ~ a", family="gamma"), stored(data, "y ~ b", family="lognormal", method="mcmc")]
    new = {"a": [2, 0], "b": [-2, 0]}
    found = step("averaged_predictions", fits, new, weights=[1, 3], draws=40_000)
    for name in ("expected", "response"):
        mean, sd = (
            np.array([step("predictions", each, new)["predictions"][name][moment] for each in fits])
            for moment in ("mean", "sd")
        )
        assert_allclose(found["predictions"][name]["mean"], centre := [0.25, 0.75] @ mean, rtol=0.015)
        assert_allclose(
            found["predictions"][name]["sd"], np.sqrt([0.25, 0.75] @ (sd**2 + (mean - centre) ** 2)), rtol=0.03
        )
    stacked = step("averaged_predictions", fits, new)["weights"]
    assert stacked == {each["job"]: each["stacking_weight"] for each in compare(fits)["ranking"]}


@pytest.mark.parametrize(
    ("right", "smaller"),
    [
        ("a * b + c", {"c": "a + b + a:b", "a:b": "a + b + c"}),
        ("a + I(a^2) + offset(c)", {"I(a^2)": "a + offset(c)"}),
        ("0 + a", {"a": "1"}),
        ("a + b + (a | g)", {"b": "a + (a | g)", "a in (a | g)": "a + b + (1 | g)"}),
        ("(1 | g/h)", {"(1 | g)": "(1 | g:h)", "(1 | g:h)": "(1 | g)"}),
        ("g + s(a, by = g)", {"s(a, by = g)": "g"}),
    ],
)
def test_only_terms_that_no_other_contains_are_dropped(right, smaller):
    found = dict(with_one_term_fewer(Design(f"y ~ {right}", [], SIGNATURES)))
    assert found == {term: f"y ~ {rest}" for term, rest in smaller.items()}


def test_dropping_a_term_keeps_the_rows_and_the_other_priors(data):
    priors = {"c": normal(0, 1), "a": normal(0.3, 0.01)}
    gapped = data | {"c": [None] * 5 + list(data["c"][5:])}
    found = step("drop_terms", stored(gapped, "y ~ a + b + c", family="gamma", priors=priors, missing="drop"))[
        "ranking"
    ]
    assert {each["dropped"] for each in found[:2]} == {"c", None}
    without = next(each for each in found if each["dropped"] == "c")
    truth = fit(
        {name: values[5:] for name, values in data.items()}, "y ~ a + b", family="gamma", priors={"a": priors["a"]}
    )
    assert (without["dic"], without["dropped_priors"]) == (pytest.approx(truth["criteria"]["dic"]), ["c"])


def test_an_update_inherits_what_still_applies(data):
    priors = {"b:a": normal(0, 1), "c": normal(0, 2), "sigma": fixed(1), "*": normal(0, 3)}
    old = {
        "formula": "y ~ b:a + a + b + c + (1 | g)",
        "link": "identity",
        "priors": priors,
        "effect_marginals": {"Intercept|g": []},
    }
    new = updated(
        old,
        {"formula": ". ~ . - c - (1 | g)", "family": "gamma", "priors": {"*": None, "a": normal(1, 1)}},
        table(data),
    )
    assert (new["formula"], new["dropped_priors"]) == ("y ~ a + b + a:b", ["c", "sigma"])
    assert new["priors"] == {"a:b": priors["b:a"], "a": normal(1, 1)}
    assert ("link" in new, new["effect_marginals"]) == (False, {})
    assert [each["code"] for each in new["notices"]] == ["priors_dropped", "priors_on_another_scale"]
    turned = updated(old, {"formula": "log(.) ~ a * b"}, table(data))
    assert (turned["formula"], list(turned["priors"])) == ("log(y) ~ a + b + a:b", ["a:b", "sigma", "*"])
    nested, rows = {"formula": "y ~ a + (1 | g/h)"}, table(data | {"h": np.arange(80) // 40})
    for change, formula in {"~ . - (1 | g/h)": "y ~ a", ". ~ . - (1 | g:h)": "y ~ a + (1 | g)"}.items():
        assert updated(nested, {"formula": change}, rows)["formula"] == formula
    assert list(updated(old | {"priors_taken": ["c"]}, {"priors_from": None}, table(data))["priors"]) == [
        "b:a",
        "sigma",
        "*",
    ]
    with pytest.raises(InputError, match="cannot be removed"):
        updated(old, {"formula": ". ~ . - (1 | h)"}, table(data))


def from_pilot(pilot, data, formula, priors, **options):
    fields = {"formula": formula, "priors": priors, "priors_from": options}
    fields = with_earlier_priors(fields, pilot, without_priors(FitRequest.from_json(fields), table(data)))
    return stored(data, **fields).result


@pytest.mark.parametrize("method", METHODS)
def test_a_pilots_posterior_as_the_prior_gives_the_fit_of_both(data, method):
    data["a"] += 2000
    first, second = ({name: values[rows] for name, values in data.items()} for rows in (slice(30), slice(30, None)))
    known = {"sigma": fixed(1)}
    pilot = stored(first, "y ~ a + b", priors=known, default_priors="flat", method=method, mcmc={"draws": 20_000})
    found, both = (
        from_pilot(pilot, second, "y ~ a + b", known),
        fit(data, "y ~ a + b", priors=known, default_priors="flat"),
    )
    for name, entry in both["coefficients"].items():
        assert [found["coefficients"][name][each] for each in ("mean", "sd")] == pytest.approx(
            [entry["mean"], entry["sd"]], abs=0.02 * entry["sd"]
        )


def test_a_pilots_names_are_mapped_and_its_sds_widened(data):
    pilot = stored(data, "y ~ scale(a) + b")
    other = {"y": data["y"][:40], "a": data["a"][:40], "dose": data["b"][:40]}
    options = {"names": {"dose": "b", "Intercept": None}, "sd_multiplier": 2, "hyperparameters": True}
    found, before = from_pilot(pilot, other, "y ~ scale(a) + dose", {}, **options), pilot.result["coefficients"]["b"]
    assert found["coefficients"]["dose"]["prior"] == normal(before["mean"], 2 * before["sd"], source="request")
    assert found["coefficients"]["Intercept"]["prior"]["source"] == "weak"
    sigma = pilot.result["hyperparameters"]["sigma"]
    assert found["hyperparameters"]["sigma"]["prior"]["sdlog"] == pytest.approx(
        2 * sigma["sd"] / sigma["mean"], rel=0.02
    )
    assert "scale(a) was learnt from other rows" in warning(found, "priors_not_taken")
    assert found["coefficients"]["scale(a)"]["prior"]["source"] == "weak"
    with pytest.raises(InputError, match="the earlier predictor was of y"):
        from_pilot(pilot, data, "log(y) ~ b", {})
    with pytest.raises(InputError, match="The earlier fit has no 'bb'"):
        from_pilot(pilot, other, "y ~ dose", {}, names={"dose": "bb"})


def test_sensitivity_is_a_refit_with_changed_priors(data):
    found = step("sensitivity", stored(data, "y ~ a", priors={"a": normal(3, 0.2)}), percent=[-30])
    [refit], weak = found["refits"], found["original"]["coefficients"]["Intercept"]["prior"]
    centred = data | {"a": data["a"] - data["a"].mean()}
    priors = {"Intercept": normal(0.7 * weak["mean"], 0.7**0.5 * weak["sd"]), "a": normal(2.1, 0.2 * 0.7**0.5)}
    truth, before = fit(centred, "y ~ a", priors=priors)["coefficients"]["a"], found["original"]["coefficients"]["a"]
    assert refit["coefficients"]["a"]["mean"] == pytest.approx(truth["mean"], rel=1e-6)
    assert refit["coefficients"]["a"]["change"]["in_sds"] == pytest.approx(
        (truth["mean"] - before["mean"]) / before["sd"], rel=1e-4
    )
    assert step_refusal("sensitivity", stored(data, "y ~ a", default_priors="flat")).code == "improper_prior"


@pytest.mark.parametrize(
    ("spec", "scipy"),
    [
        ({"dist": "student_t", "df": 5, "location": 2, "scale": 3}, stats.t),
        ({"dist": "uniform", "lower": 1, "upper": 4}, lambda lower, upper: stats.uniform(lower, upper - lower)),
        ({"dist": "gamma", "shape": 2, "rate": 3}, lambda shape, rate: stats.gamma(shape, scale=1 / rate)),
        ({"dist": "lognormal", "meanlog": 1, "sdlog": 0.8}, lambda mean, sd: stats.lognorm(sd, scale=np.exp(mean))),
        ({"dist": "beta", "a": 2, "b": 5}, stats.beta),
    ],
)
def test_inflating_a_prior_multiplies_its_mean_and_variance(spec, scipy):
    prior, chances = read_prior("x", spec), np.array([0.01, 0.4, 0.9])
    assert_allclose(scipy(*prior.inflated(1.2).arguments).stats(), np.multiply(1.2, scipy(*prior.arguments).stats()))
    assert_allclose(prior.quantiles(chances), scipy(*prior.arguments).ppf(chances))
