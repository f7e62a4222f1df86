"""A table's description, against pandas and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.stats.outliers_influence import variance_inflation_factor

from stepping import r_data, step, step_refusal


def test_columns_and_correlations_are_those_of_pandas():
    frame = pd.DataFrame(r_data("datasets", "airquality")).assign(
        hot=lambda f: np.where(f.Temp > 80, "yes", "no"), none=0
    )
    found = step(
        "exploration",
        [],
        frame.astype(object).where(frame.notna(), None).to_dict("list"),
        factors={"Month": [5, 6, 7, 8, 9]},
    )
    ozone = found["columns"]["Ozone"]
    assert (ozone["missing"], ozone["zeros"], ozone["distinct"]) == (37, 0, frame.Ozone.nunique())
    assert [ozone["mean"], ozone["sd"], ozone["quantiles"]["0.25"]] == pytest.approx(
        frame.Ozone.describe()[["mean", "std", "25%"]].tolist()
    )
    assert found["columns"]["hot"] == {
        "type": "text",
        "missing": 0,
        "distinct": 2,
        "levels": dict(frame.hot.value_counts()),
    }
    assert found["columns"]["Month"]["levels"] == {"5": 31, "6": 30, "7": 31, "8": 31, "9": 30}
    assert found["columns"]["none"]["zeros"] == 153
    assert found["correlations"]["columns"] == ["Ozone", "Solar.R", "Wind", "Temp", "Day"]
    assert_allclose(found["correlations"]["matrix"], frame[found["correlations"]["columns"]].corr(), atol=1e-12)


def test_variance_inflation_is_generalised_for_a_factor():
    data = r_data("carData", "Duncan")
    found = step("exploration", [], data, formula="prestige ~ income + education + type")["variance_inflation"]
    design = np.column_stack(
        [np.ones(45), data["income"], data["education"], np.array(data["type"])[:, None] == ["prof", "wc"]]
    )
    assert list(found["coefficients"].values()) == pytest.approx(
        [variance_inflation_factor(design, j) for j in range(1, 5)]
    )
    assert found["terms"]["type"] == pytest.approx(
        {"vif": 5.098592, "df": 2, "se_inflation": 1.502666}
    )  # as car::vif has it


def test_aliased_terms_are_named_and_the_rest_still_measured(rng):
    a, b = rng.normal(size=(2, 30))
    data = {"y": a, "a": a, "twice": 2 * a, "b": b, "empty": [None] * 30}
    found = step("exploration", [], data, formula="y ~ a + twice + b")
    expected = {"a": None, "twice": None, "b": pytest.approx(1 / (1 - np.corrcoef(a, b)[0, 1] ** 2))}
    assert found["variance_inflation"]["coefficients"] == expected
    assert "'a', 'twice'" in found["warnings"][0]["detail"]
    assert step("exploration", [], data, formula="y ~ 1")["variance_inflation"]["terms"] == {}
    assert step_refusal("exploration", [], data, formula="y ~ c").code == "unknown_column"
    assert step_refusal("exploration", [], data, formula="y ~ empty").code == "no_rows"
