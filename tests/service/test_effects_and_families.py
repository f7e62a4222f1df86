"""Maps, series, censoring and ordered categories, over HTTP."""

import io

import numpy as np
import pyarrow.csv
import pytest

from posterity_service.schemas.resources import JobSchema
from servers import serving
from structured_reference import lattice_edges


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), workers=1) as running:
        yield running


@pytest.mark.parametrize("method", ["inla", "mcmc"])
def test_a_map_with_a_series_is_fitted_predicted_and_drawn_from(api, method):
    area, month = np.arange(96) % 8, np.arange(96) // 8
    y = np.random.default_rng(0).poisson(np.exp(2 + area / 8 + np.sin(month / 2)))
    request = {
        "data": {"columns": {"y": y.tolist(), "area": area.tolist(), "month": month.tolist()}},
        "formula": "y ~ bym2(area, graph = g) + rw1(month)",
        "family": "poisson",
        "graphs": {"g": {"edges": lattice_edges(3, 3)}},
        "predict": {"data": {"columns": {"area": [0, 0, 8], "month": [11, 20, 11]}}},
    }
    job = api.run(request | {"method": method, "seed": 1})
    assert JobSchema().validate(job) == {}
    assert job["request"]["graphs"] == {"g": {"inline_edges": 12}}
    ends = job["result"]["predictions"]["expected"]["quantiles"]
    now, later, _ = np.log(np.divide(ends["0.975"], ends["0.025"]))
    assert later > 3 * now
    effect = job["result"]["effects"]["bym2(area)"]
    draws = api.get(job["result"]["draws"]["href"] + "?effect=bym2(area)&effect=rw1(month)").json["columns"]
    for level, mean, sd in zip(effect["levels"], effect["mean"], effect["sd"], strict=True):
        assert np.mean(draws[f"bym2(area)[{level}]"]) == pytest.approx(mean, abs=0.1 * sd)
    walk = np.array([draws[f"rw1(month)[{k}]"] for k in range(12)])
    assert np.abs(walk.sum(axis=0)).max() < 0.2 * walk.std(axis=1).sum()

    refused = api.call("POST", "/v1/jobs", request | {"graphs": {"g": {"edges": lattice_edges(2, 2)}}})
    assert (refused.status, refused.json["code"], refused.json["row"]) == (422, "unknown_area", 5)


def test_category_probabilities_add_up_in_the_result_and_in_a_download(api):
    levels = ["low", "=mid", "high"]
    columns = {"y": [levels[k] for k in [0, 0, 1, 0, 1, 2, 1, 2, 2, 1] * 4], "x": list(range(10)) * 4}
    request = {"data": {"columns": columns}, "formula": "y ~ x", "family": "ordinal"}
    assert api.call("POST", "/v1/jobs", request).json["code"] == "unordered_response"
    job = api.run(request | {"factors": {"y": levels}, "predict": {"data": {"columns": {"x": [0, 9]}}}})
    assert JobSchema().validate(job) == {}
    predictions = job["result"]["predictions"]
    assert list(predictions["probabilities"]) == levels
    assert np.sum([each["mean"] for each in predictions["probabilities"].values()], axis=0) == pytest.approx([1, 1])
    table = pyarrow.csv.read_csv(io.BytesIO(api.get(predictions["href"] + "?format=csv").content))
    assert table["probabilities[=mid].mean"].to_pylist() == predictions["probabilities"]["=mid"]["mean"]


def test_event_is_the_opposite_of_censored(api):
    columns = {"y": [3, 5, 8, 9, 12, 15, 20, 20], "died": [1, 1, 0, 1, 1, 1, 0, 0], "lost": [0, 0, 1, 0, 0, 0, 1, 1]}
    request = {"data": {"columns": columns}, "formula": "y ~ 1", "family": "weibull", "seed": 1}
    first, second = (api.run(request | named)["result"] for named in ({"event": "died"}, {"censored": "lost"}))
    assert first["coefficients"] == second["coefficients"]
    assert first["model"]["rows"]["censored"] == 3
