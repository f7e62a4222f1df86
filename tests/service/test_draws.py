"""Sampling and its draws, over HTTP."""

import io

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

from posterity_service.schemas.resources import JobSchema
from posterity_service.schemas.results import DrawsSchema
from servers import eventually, serving

COLUMNS = {"y": [2, 3, 6, 7, 12, 20, 4, 9] * 3, "=draw": [1, 2, 3, 4, 5, 6, 2, 4] * 3, "g": list("abc") * 8}
REQUEST = {"data": {"columns": COLUMNS}, "formula": "y ~ `=draw` + (1 | g)", "family": "poisson", "seed": 3}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), workers=1) as running:
        yield running


@pytest.fixture(scope="module", params=["inla", "mcmc"])
def job(api, request):
    return api.run({**REQUEST, "method": request.param, "mcmc": {"draws": 3000}})


def test_every_format_gives_the_same_draws_and_they_match_the_summaries(api, job):
    assert JobSchema().validate(job) == {}
    result, pages = job["result"], [api.get(job["result"]["draws"]["href"]).json]
    while pages[-1]["next"]:
        pages.append(api.get(pages[-1]["next"]).json)
    assert DrawsSchema().validate(pages[0]) == {}
    columns = {name: [value for page in pages for value in page["columns"][name]] for name in pages[0]["columns"]}
    summaries = result["coefficients"] | result["hyperparameters"]
    assert list(columns) == ["chain", "draw", *summaries]
    assert len(set(zip(columns["chain"], columns["draw"], strict=True))) == result["draws"]["rows"]
    assert result["draws"]["rows"] == {"inla": 4000, "mcmc": 12_000}[result["method"]]
    for name, summary in summaries.items():
        assert np.mean(np.array(columns[name]) < summary["quantiles"]["0.5"]) == pytest.approx(0.5, abs=0.035)

    href = result["draws"]["href"]
    assert pyarrow.parquet.read_table(io.BytesIO(api.get(f"{href}?format=parquet").content)).to_pydict() == columns
    text = pyarrow.csv.read_csv(io.BytesIO(api.get(href, Accept="text/csv").content))
    assert list(text.to_pydict().values()) == list(columns.values())
    assert not any(name.startswith("=") for name in text.column_names)


def test_effects_can_be_drawn_too(api, job):
    columns = api.get(job["result"]["draws"]["href"] + "?effect=Intercept%7Cg").json["columns"]
    alone = api.get(job["result"]["draws"]["href"]).json["columns"]
    assert job["result"]["method"] == "mcmc" or alone.items() <= columns.items()
    effect = job["result"]["effects"]["Intercept|g"]
    for level, mean, sd in zip(effect["levels"], effect["mean"], effect["sd"], strict=True):
        assert np.mean(columns[f"Intercept|g[{level}]"]) == pytest.approx(mean, abs=0.07 * sd)


def test_wrong_queries_are_refused(api, job):
    href, is_sampled = job["result"]["draws"]["href"], job["result"]["method"] == "mcmc"
    assert "'Intercept|g'" in api.get(f"{href}?effect=h").json["detail"]
    assert api.get(f"{href}?offset=12000").status == 422
    assert api.get(href, Accept="image/png").status == 406
    assert api.get(f"{href}?draws=7").status == (422 if is_sampled else 200)
    assert api.get(f"/v1/jobs/{'0' * 24}/draws").status == 404


def test_a_long_run_shows_progress_and_can_be_cancelled(api):
    job_id = api.submit({**REQUEST, "method": "mcmc", "mcmc": {"draws": 10**4, "thin": 10**4}})
    eventually(lambda: api.job(job_id)["stage"] == "sampling")
    begun = api.job(job_id)["progress"]
    eventually(lambda: api.job(job_id)["progress"] > begun)
    assert api.get(f"/v1/jobs/{job_id}/draws").status == 409
    assert api.call("POST", f"/v1/jobs/{job_id}/cancel").json["status"] == "cancelled"
    assert api.run(REQUEST)["status"] == "succeeded"
