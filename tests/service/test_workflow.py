"""The workflow's steps as jobs, over HTTP."""

import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

from posterity_engine.workflow.steps import STEPS
from posterity_service.routes.steps import JOB_SCHEMAS
from posterity_service.schemas.resources import JobSchema
from posterity_service.schemas.step_results import ComparisonSchema
from servers import serving

_RNG = np.random.default_rng(3)
COLUMNS = {
    "y": _RNG.poisson(4, 48).tolist(),
    "x": _RNG.normal(size=48).tolist(),
    "f": ["=a", "b"] * 24,
    "g": list("pqrstu") * 8,
}
REQUEST = {"data": {"columns": COLUMNS}, "formula": "y ~ x + f + (1 | g)", "family": "poisson", "likelihood": "ml"}
NEW = {"data": {"columns": {"x": [0, 1], "f": ["b", "=a"], "g": ["p", "new"]}}}
BODIES = {
    "predictions": {"grid": {"along": "x", "by": "f"}},
    "quantities": {
        "quantities": {"lift": "expected(2) / expected(1) - 1", "rises": "x > 0", "new": "response(1)"},
        **NEW,
    },
    "contrasts": {"of": "f", "by": "g", "comparison": "ratio"},
    "exceedance": {"effect": "Intercept|g", "threshold": 1},
    "totals": {"by": "f", "threshold": 100},
    "checks": {"by": "f", "along": "x", "groups": "new"},
    "replicates": {"source": "prior", "draws": 7},
    "log_likelihoods": {"draws": 5},
    "cross_validation": {"by": "g", "folds": 3},
    "drop_terms": {},
    "sensitivity": {"percent": [50]},
}


def post(api, path, body=None):
    return api.call("POST", f"/v1{path}", body, Prefer="wait=90")


@pytest.fixture(scope="module")
def restarted(tmp_path_factory):
    """A service that did not make these fits."""
    directory = tmp_path_factory.mktemp("data")
    with serving(directory, workers=1) as first:
        fits = {method: first.run(REQUEST | {"method": method}) for method in ("inla", "mcmc")}
    with serving(directory, workers=2) as second:
        yield second, fits


@pytest.fixture
def api(restarted):
    return restarted[0]


@pytest.fixture
def ids(restarted):
    return [job["id"] for job in restarted[1].values()]


@pytest.mark.parametrize("method", ["inla", "mcmc"])
@pytest.mark.parametrize("kind", STEPS)
def test_every_step_runs_after_a_restart_as_the_api_describes_it(restarted, ids, kind, method):
    api, fit = restarted[0], restarted[1][method]
    assert JobSchema().validate(fit) == {}
    path, body = {
        "exploration": ("/explorations", {"data": REQUEST["data"], "formula": REQUEST["formula"]}),
        "averaged_predictions": ("/predictions", {"jobs": ids, "weights": "waic", **NEW}),
    }.get(kind) or (f"/jobs/{fit['id']}/{kind}", BODIES[kind])
    job = post(api, path, body).json
    assert (job["status"], job["kind"]) == ("succeeded", kind), job
    assert JOB_SCHEMAS[kind]().validate(job) == {}
    assert api.get(f"/v1/jobs?kind={kind}&limit=1").json["jobs"][0]["id"] == job["id"]
    for table in (entry for entry in job["result"].values() if isinstance(entry, dict) and "href" in entry):
        assert api.get(table["href"]).json == table | {"offset": 0, "next": None}
        text = pyarrow.csv.read_csv(io.BytesIO(api.get(table["href"], Accept="text/csv").content))
        assert text.num_rows == table["rows"]
        assert not any(str(cell).startswith("=") for column in text.to_pydict().values() for cell in column)


def test_a_matrix_is_paged_and_downloaded_with_a_column_for_each_draw(api, ids):
    table = post(api, f"/jobs/{ids[0]}/replicates", {"draws": 50_000}).json["result"]["replicates"]
    assert set(table) == {"rows", "href"}
    page = api.get(table["href"]).json
    assert (len(page["draws"]), page["next"] is None) == (40, False)
    table = post(api, f"/jobs/{ids[0]}/replicates").json["result"]["replicates"]
    found = pyarrow.parquet.read_table(io.BytesIO(api.get(table["href"] + "?format=parquet").content))
    assert found.column_names[:2] == ["row", "draw_1"]
    assert found["draw_100"].to_pylist() == [row[99] for row in table["draws"]]


def test_a_comparison_is_answered_at_once(api, ids):
    answer = api.call("POST", "/v1/comparisons", {"jobs": ids})
    assert (answer.status, ComparisonSchema().validate(answer.json)) == (200, {})
    other = api.run(REQUEST | {"formula": "log1p(y) ~ x", "family": "gaussian"})["id"]
    for jobs, code in (
        ([ids[0], other], "not_comparable"),
        ([ids[0], "0" * 24], "unknown_job"),
        (ids[:1] * 2, "invalid_request"),
    ):
        refused = api.call("POST", "/v1/comparisons", {"jobs": jobs})
        assert (refused.status, refused.json["code"]) == (422, code)


def test_an_update_outlives_the_fit_that_it_came_from(api):
    old = api.run(REQUEST | {"priors": {"x": {"dist": "normal", "mean": 0, "sd": 1}}, "predict": NEW})["id"]
    new = post(api, f"/jobs/{old}/update", {"formula": ". ~ . - x", "likelihood": None}).json
    assert (new["request"]["formula"], new["request"]["dropped_priors"]) == ("y ~ f + (1 | g)", ["x"])
    assert "priors_dropped" in [each["code"] for each in new["result"]["warnings"]]
    assert ("likelihood" in new["result"], new["result"]["predictions"]["rows"]) == (False, 2)
    assert post(api, f"/jobs/{old}/predictions", NEW).status == 200
    assert api.call("DELETE", f"/v1/jobs/{old}").status == 204
    assert post(api, f"/jobs/{old}/predictions", NEW).status == 404
    assert post(api, f"/jobs/{new['id']}/checks").json["status"] == "succeeded"


def test_priors_from_an_earlier_fit_are_spelt_out_in_the_request(api, restarted):
    pilot = restarted[1]["inla"]
    job = api.run(REQUEST | {"priors_from": {"job": pilot["id"], "sd_multiplier": 3}})
    slope = pilot["result"]["coefficients"]["x"]
    assert job["request"]["priors"]["x"] == {"dist": "normal", "mean": slope["mean"], "sd": 3 * slope["sd"]}
    replayed = api.run(REQUEST | {name: job["request"][name] for name in ("priors", "prior_correlation")})
    assert replayed["result"]["coefficients"] == job["result"]["coefficients"]


def test_a_step_that_cannot_run_is_refused_with_its_cause(api, ids):
    dataset = api.call("POST", "/v1/datasets", {"columns": COLUMNS}).json["id"]
    orphan = api.run(REQUEST | {"data": {"dataset": dataset}})["id"]
    api.call("DELETE", f"/v1/datasets/{dataset}")
    step = post(api, f"/jobs/{orphan}/predictions", NEW).json
    assert step["status"] == "succeeded"
    for path, body, status, code in [
        (f"/jobs/{orphan}/checks", {}, 409, "data_deleted"),
        (f"/jobs/{orphan}/update", {}, 409, "data_deleted"),
        (f"/jobs/{step['id']}/checks", {}, 409, "not_a_fit"),
        (f"/jobs/{ids[0]}/predictions", {"data": {"columns": {"x": [1]}}}, 422, "unknown_column"),
        (f"/jobs/{ids[0]}/predictions", {"grid": {}, **NEW}, 422, "invalid_request"),
        (f"/jobs/{ids[0]}/checks", {"statistics": ["zero"]}, 422, "invalid_request"),
        (f"/jobs/{ids[0]}/checks", {"fits": []}, 422, "unknown_field"),
        (f"/jobs/{ids[0]}/replicates", {"draws": 10**6, "grid": {"along": "x", "points": 500}}, 422, "too_large"),
    ]:
        refused = post(api, path, body)
        assert (refused.status, refused.json["code"]) == (status, code), path
    assert api.get(f"/v1/jobs/{step['id']}/draws").status == 409
    assert api.get(f"/v1/jobs/{ids[0]}/tables/posterior").status == 404


def test_the_tutorial_prints_what_it_says(api):
    page = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()
    program, printed = ("".join(re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL)) for kind in ("python", "text"))
    ran = subprocess.run(
        [sys.executable, "-c", program], env={"POSTERITY_URL": api.url}, capture_output=True, text=True, check=False
    )
    assert ran.stdout == printed, ran.stderr
