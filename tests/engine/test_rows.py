"""Weights, nulls, predictions, and what must not change a fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fitting import fit, model, numbers, refusal, table, warning
from posterity_engine.control import Control
from posterity_engine.errors import FitError
from posterity_engine.families import FAMILIES
from posterity_engine.fit import fit as fit_model
from posterity_engine.model.new_rows import read_new_rows
from posterity_engine.posterior.predict import predict
from posterity_engine.posterior.stored import from_table, to_table
from posterity_engine.tables.columns import Selection
from reference import observe

FORMULA = "y ~ poly(x, 2) + scale(log(z)) * f + offset(0.1 * log(E))"


def simulate(family, rng, rows=60):
    x, z, exposure = rng.normal(size=rows), rng.uniform(1, 9, rows), rng.uniform(1, 3, rows)
    y = observe(rng, family, FAMILIES[family].links[0].name, 0.25 * x)
    return {"y": y, "x": x, "z": z, "f": np.resize(["a", "b"], rows), "E": exposure}


def pick(data, rows):
    return {name: values[rows] for name, values in data.items()}


def parameters(result):
    return [numbers(entry) for entry in (result["coefficients"] | result["hyperparameters"]).values()]


@pytest.mark.parametrize("family", FAMILIES)
def test_frequency_weights_are_repeated_rows(family, rng):
    data, weight = simulate(family, rng), rng.integers(0, 4, 60)
    copies = np.repeat(np.arange(60), weight)
    weighted, repeated = (
        fit({**data, "w": weight}, FORMULA, family=family, weights="w"),
        fit(pick(data, copies), FORMULA, family=family),
    )
    assert_allclose(parameters(weighted), parameters(repeated), rtol=1e-5, atol=1e-5)
    assert weighted["criteria"] == pytest.approx(repeated["criteria"], abs=1e-3)
    assert_allclose(
        np.array(weighted["observations"]["log_cpo"], float)[copies], repeated["observations"]["log_cpo"], atol=1e-4
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_training_row_is_predicted_as_it_was_fitted(family, rng):
    data = simulate(family, rng)
    new = {name: values[[17]] for name, values in data.items() if name != "y"}
    result, alone = fit(data, FORMULA, family=family, predict=new), fit(data, FORMULA, family=family)
    assert_allclose(
        numbers(result["predictions"]["expected"])[:, 0], numbers(result["observations"]["fitted"])[:, 17], rtol=1e-6
    )
    assert_array_equal(parameters(result), parameters(alone))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_null_response_is_predicted_on_the_scale_of_the_response_and_changes_nothing(family, rng):
    data = simulate(family, rng)
    data["x"][3] = 4.0
    kept = np.delete(np.arange(60), [3, 40])
    result = fit(
        {**data, "y": [y if i in kept else None for i, y in enumerate(data["y"].tolist())]}, FORMULA, family=family
    )
    reference = fit(pick(data, kept), FORMULA, family=family, predict=pick(data, [3, 40]))
    assert_array_equal(parameters(result), parameters(reference))
    assert result["criteria"] == reference["criteria"]
    assert result["imputations"] == {"row": [4, 41], **reference["predictions"]}
    rows = result["observations"]
    assert_array_equal(numbers(rows["fitted"])[:, [3, 40]], numbers(reference["predictions"]["expected"]))
    assert [rows[name][3] for name in ("log_cpo", "cpo", "pit", "residual")] == [None] * 4


def test_one_mask_covers_the_used_columns_and_rows_keep_their_places():
    data = {"y": [1.0, None, 2.5, 2.0, 4.5, 5.0], "x": [1, 2, None, 4, 5, 7], "unused": [None] * 6}
    assert refusal(data, "y ~ x").place == {"column": "x", "row": 3}
    result, clean = fit(data, "y ~ x", missing="drop"), fit({"y": [1.0, 2.0, 4.5, 5.0], "x": [1, 4, 5, 7]}, "y ~ x")
    first, *rest = clean["observations"]["log_cpo"]
    assert result["observations"]["log_cpo"] == [first, None, None, *rest]
    assert [value is None for value in result["observations"]["fitted"]["mean"]] == [
        False,
        False,
        True,
        False,
        False,
        False,
    ]
    assert result["model"]["rows"] == {"total": 6, "fitted": 4, "imputed": 1, "dropped": 1}
    assert "row 3" in warning(result, "rows_dropped")


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"E": None}, "unknown_column"),
        ({"f": ["c"]}, "unseen_level"),
        ({"x": [None]}, "missing_value"),
        ({"x": ["a"]}, "not_a_number"),
    ],
)
def test_bad_new_rows_are_refused(rng, change, code):
    new = {name: values for name, values in ({"x": [0], "z": [2], "f": ["a"], "E": [1]} | change).items() if values}
    error = refusal(simulate("poisson", rng), FORMULA, family="poisson", predict=new)
    assert error.code == code
    assert "predict.data" in error.detail


def test_new_binomial_rows_use_their_trials_or_say_that_they_assume_one():
    data, fields = {"y": [2, 5, 7], "n": [10, 10, 10], "x": [1, 2, 3]}, {"family": "binomial", "trials": "n"}
    given, assumed = (fit(data, "y ~ x", predict=new, **fields) for new in ({"x": [2], "n": [50]}, {"x": [2]}))
    assert given["predictions"]["response"]["mean"][0] == pytest.approx(
        50 * given["predictions"]["expected"]["mean"][0]
    )
    assert assumed["predictions"]["response"]["mean"] == assumed["predictions"]["expected"]["mean"]
    assert warning(assumed, "unknown_trials")
    assert not warning(given, "unknown_trials")


def test_a_transformed_response_is_the_model_of_that_column(rng):
    data = simulate("gamma", rng)
    assert_array_equal(parameters(fit(data, "log(y) ~ x")), parameters(fit({**data, "y": np.log(data["y"])}, "y ~ x")))


@pytest.mark.parametrize("family", ["gaussian", "negative_binomial", "binomial"])
def test_the_thread_count_changes_no_number(family, rng):
    data = simulate(family, rng, 40_000)
    one, two = (
        fit(data, FORMULA, family=family, threads=threads, predict=pick(data, slice(20_000))) for threads in (1, 2)
    )
    assert {**one, "timing": None} == {**two, "timing": None}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stored_posterior_predicts_without_its_data(family, rng):
    data, new = simulate(family, rng), simulate(family, rng, 5)
    outcome = fit_model(model(data, FORMULA, family=family, predict=new))
    stored = from_table(to_table(outcome.posterior))
    rows = read_new_rows(stored.design, stored.layout, Selection(table(new), "data"), stored.family, None)
    for name, values in predict(stored, rows, [0.025, 0.5, 0.975], Control()).items():
        assert_array_equal(values, outcome.tables["predictions"][name])


def test_a_stopped_fit_raises(rng):
    built = model(simulate("poisson", rng), FORMULA, family="poisson")
    built.control.stop()
    with pytest.raises(FitError, match="stopped"):
        fit_model(built)
