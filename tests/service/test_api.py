"""The HTTP API, against `posterity serve`."""

import io
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import yaml
from numpy.testing import assert_array_equal

import fitting
from posterity_service.schemas.resources import DatasetSchema, JobListSchema, JobSchema, ProblemSchema
from posterity_service.schemas.results import ObservationsSchema
from servers import SMALL, eventually, serving

UNKNOWN = "0" * 24
CSV = "x,y\n1,2\n2,3\n3,6\n4,7\n5,12\n6,20\n"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), workers=2, upload_megabytes=2) as running:
        yield running


def problem(answer, status):
    assert (answer.status, answer.headers["Content-Type"]) == (status, "application/problem+json")
    assert ProblemSchema().validate(answer.json) == {}
    return answer.json


def test_submit_then_read(api):
    answer = api.call("POST", "/v1/jobs", SMALL)
    assert (answer.status, answer.json["status"], answer.json["result"]) == (202, "queued", None)
    job = api.get(answer.headers["Location"], Prefer="respond-async, wait=30").json
    assert (job["status"], job["progress"], job["error"]) == ("succeeded", 1, None)
    assert job["seed"] == job["result"]["seed"] == answer.json["seed"]
    direct = fitting.fit(SMALL["data"]["columns"], "y ~ x", family="poisson", seed=job["seed"])
    assert job["result"]["coefficients"] == direct["coefficients"]
    assert job["result"]["observations"].items() >= direct["observations"].items()


def test_a_full_result_has_the_documented_shape(api):
    request = {
        "data": {"columns": {"y": [1.2, None, 2.9, 4.4, 4.1, 6.3], "x": [1, 2, 3, 4, 5, 6], "f": list("ababab")}},
        "formula": "y ~ x + f",
        "priors": {"x": {"dist": "fixed", "value": 1}},
        "predict": {"data": {"rows": [{"x": 7, "f": "a"}]}},
        "quantiles": [0.1, 0.9],
        "mcmc": {"min_ess": 8000},
    }
    answer = api.call("POST", "/v1/jobs", request, Prefer="wait=30")
    assert answer.status == 200
    assert JobSchema().validate(answer.json) == {}
    result = answer.json["result"]
    assert list(result["predictions"]["response"]["quantiles"]) == ["0.1", "0.9"]
    assert result["imputations"]["row"] == [2]


def test_every_way_of_sending_a_table_gives_the_same_fit(api):
    columns, file = SMALL["data"]["columns"], io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file)
    uploads = [
        api.call("POST", "/v1/datasets", file.getvalue(), Content_Type="application/vnd.apache.parquet").json["id"],
        api.call("POST", "/v1/datasets", {"columns": columns}).json["id"],
        api.upload(CSV),
    ]
    sources = [
        {"columns": columns},
        {"rows": pa.table(columns).to_pylist()},
        {"csv": CSV},
        *({"dataset": each} for each in uploads),
    ]
    results = [api.run({**SMALL, "data": source, "predict": {"data": source}})["result"] for source in sources]
    for result in results:
        assert result["criteria"] == results[0]["criteria"]
        assert result["predictions"]["response"] == results[0]["predictions"]["response"]


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"famly": "poisson"}, "unknown_field", "Did you mean 'family'?"),
        ({"predict": {"dat": {}}}, "unknown_field", "`predict.dat`"),
        ({"family": "poison"}, "invalid_request", "'poisson'"),
        ({"formula": None}, "invalid_request", "`formula`"),
        ({"formula": "y ~ xx"}, "unknown_column", "character 5"),
        ({"link": "logit"}, "invalid_link", "'log'"),
        ({"trials": "x"}, "invalid_request", "poisson"),
        ({"weights": "w"}, "unknown_column", "`weights`"),
        ({"seed": "1"}, "invalid_request", "`seed`"),
        ({"quantiles": [0.5, 1]}, "invalid_request", "`quantiles.1`"),
        ({"factors": {"x": [[1]]}}, "invalid_request", "`factors.x.0`"),
        ({"data": {}}, "invalid_request", "exactly one"),
        ({"data": [1]}, "invalid_request", "`data`"),
        ({"data": {"columns": [1]}}, "invalid_request", "`data.columns`"),
        ({"data": {"dataset": UNKNOWN}}, "unknown_dataset", UNKNOWN),
        ({"data": {"columns": {"x": [1, 2], "y": [1, -1]}}}, "invalid_response", "row 2"),
        ({"data": {"columns": {"x": [1, 2], "y": [1, float("nan")]}}}, "invalid_json", "send null"),
        ({"priors": {"slope": {"dist": "flat"}}}, "unknown_prior", "'Intercept', 'x'"),
        ({"method": "inla", "priors": {"x": {"dist": "exponential", "rate": 1}}}, "needs_mcmc", "exponential"),
    ],
)
def test_a_wrong_request_gets_422_and_no_job(api, change, code, words):
    before = api.get("/v1/jobs?limit=1").json["jobs"]
    found = problem(api.call("POST", "/v1/jobs", {**SMALL, **change}), 422)
    assert found["code"] == code
    assert words in found["detail"]
    assert [job["id"] for job in api.get("/v1/jobs?limit=1").json["jobs"]] == [job["id"] for job in before]


@pytest.mark.parametrize(
    ("method", "path", "body", "headers", "status"),
    [
        ("GET", "/nowhere", None, {}, 404),
        ("GET", f"/v1/jobs/{UNKNOWN}", None, {"Prefer": "wait=5"}, 404),
        ("DELETE", f"/v1/datasets/{UNKNOWN}", None, {}, 404),
        ("PUT", "/v1/jobs", None, {}, 405),
        ("GET", "/v1/jobs?state=queued", None, {}, 422),
        ("POST", "/v1/jobs", b"{", {"Content_Type": "application/json"}, 422),
        ("POST", "/v1/jobs", [], {}, 422),
        ("POST", "/v1/jobs", b"{}", {"Content_Type": "text/plain"}, 415),
        ("POST", "/v1/datasets", b"x", {"Content_Type": "application/vnd.apache.parquet"}, 422),
        ("POST", "/v1/datasets", b"", {"Content_Type": "text/csv", "Content_Length": str(3 * 2**20)}, 413),
        ("GET", "/v1/jobs", None, {"Host": "example.org"}, 400),
        ("POST", "/v1/jobs", SMALL, {"Origin": "https://example.org"}, 403),
    ],
)
def test_every_error_is_a_problem(api, method, path, body, headers, status):
    assert problem(api.call(method, path, body, **headers), status)["detail"]


def test_a_chunked_upload_is_taken_whole_or_refused(api):
    rows = b"1\n" * 2**19
    assert api.call("POST", "/v1/datasets", iter([b"y\n", rows]), Content_Type="text/csv").json["rows"] == 2**19
    problem(api.call("POST", "/v1/datasets", iter([b"y\n", rows, rows]), Content_Type="text/csv"), 413)


def test_a_fit_that_fails_says_why_and_harms_no_other(api):
    separated = {"data": {"columns": {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}}, "formula": "y ~ x", "family": "binomial"}
    job = api.run({**separated, "default_priors": "flat"})
    assert (job["status"], job["error"]["code"], job["result"]) == ("failed", "improper_posterior", None)
    assert problem(api.get(f"/v1/jobs/{job['id']}/observations"), 409)["code"] == "no_result"
    assert api.run(separated)["status"] == "succeeded"


def test_jobs_are_listed_newest_first_in_pages_and_can_be_deleted(api):
    ids = [api.run(SMALL)["id"] for _ in range(3)]
    page = api.get("/v1/jobs?limit=2&status=succeeded").json
    assert JobListSchema().validate(page) == {}
    assert [job["id"] for job in page["jobs"] + api.get(page["next"]).json["jobs"][:1]] == ids[::-1]
    assert problem(api.call("POST", f"/v1/jobs/{ids[0]}/cancel"), 409)["code"] == "job_ended"
    assert api.call("DELETE", f"/v1/jobs/{ids[0]}").status == 204
    problem(api.get(f"/v1/jobs/{ids[0]}"), 404)
    problem(api.get(f"/v1/jobs/{ids[0]}/observations"), 404)


def test_a_dataset_is_described_and_its_deletion_spares_results(api):
    dataset = api.upload("x,y,name\n1,2.5,a\n2,,b\n3,4.5,a\n4,4,a\n")
    described = api.get(f"/v1/datasets/{dataset}").json
    assert DatasetSchema().validate(described) == {}
    assert [tuple(each.values()) for each in described["columns"]] == [
        ("x", "integer", 0),
        ("y", "number", 1),
        ("name", "text", 0),
    ]
    assert api.get("/v1/datasets?limit=1").json["datasets"] == [described]
    job = api.run({"data": {"dataset": dataset}, "formula": "y ~ x"})
    assert api.call("DELETE", f"/v1/datasets/{dataset}").status == 204
    problem(api.get(f"/v1/datasets/{dataset}"), 404)
    assert api.job(job["id"]) == job


def test_a_running_job_shows_progress_holds_its_dataset_and_can_be_cancelled(api):
    request = api.slow_request()
    dataset = api.call("POST", "/v1/datasets", request["data"]).json["id"]
    job_id = api.submit({**request, "data": {"dataset": dataset}})
    running = eventually(lambda: (job := api.job(job_id))["progress"] > 0 and job)
    assert (running["status"], bool(running["stage"])) == ("running", True)
    assert problem(api.call("DELETE", f"/v1/datasets/{dataset}"), 409)["code"] == "dataset_in_use"
    assert api.run(SMALL)["status"] == "succeeded"
    assert api.call("POST", f"/v1/jobs/{job_id}/cancel").json["status"] == "cancelled"
    assert api.run(SMALL)["status"] == "succeeded"
    assert (api.job(job_id, wait=5)["status"], api.job(job_id)["result"]) == ("cancelled", None)


def test_long_outputs_are_paged_and_downloadable(api, rng):
    x = rng.normal(size=70_000).round(3)
    y = [None, *rng.poisson(np.exp(x[1:])).tolist()]
    data = {"columns": {"x": x.tolist(), "y": y}}
    result = api.run({**SMALL, "data": data, "predict": {"data": data}, "seed": 3})["result"]
    direct = fitting.fit(data["columns"], "y ~ x", family="poisson", seed=3, predict=data["columns"])
    link = result["observations"]
    assert (set(link), link["rows"]) == ({"rows", "href"}, 70_000)

    paged, following = [], link["href"] + "?limit=9000"
    while following:
        page = api.get(following).json
        paged, following = paged + page["log_cpo"], page["next"]
    assert ObservationsSchema().validate(page) == {}
    assert paged == direct["observations"]["log_cpo"]

    from_csv = pyarrow.csv.read_csv(io.BytesIO(api.get(link["href"], Accept="text/csv").content))
    from_parquet = pyarrow.parquet.read_table(io.BytesIO(api.get(link["href"] + "?format=parquet").content))
    for table in (from_csv, from_parquet):
        assert table["log_cpo"].to_pylist() == paged
        assert table["fitted.q0.975"].to_pylist() == direct["observations"]["fitted"]["quantiles"]["0.975"]
        assert_array_equal(table["row"], np.arange(1, 70_001))
    last = api.get(result["predictions"]["href"] + "?offset=69999").json
    assert (last["response"]["mean"], last["next"]) == (direct["predictions"]["response"]["mean"][-1:], None)
    problem(api.get(link["href"], Accept="image/png"), 406)
    problem(api.get(link["href"] + "?offset=70000"), 422)


def test_effects_are_in_the_result_or_paged_and_their_labels_stay_text(api, rng):
    small, large = np.resize(["=1+1", "-3", "b/c & d"], 24_000), np.arange(24_000) // 2
    y = rng.normal(size=24_000) + rng.normal(size=12_000)[large]
    request = {
        "data": {"columns": {"y": y.tolist(), "my site": small.tolist(), "id": large.tolist()}},
        "formula": "y ~ (1 | `my site`) + (1 | id)",
        "predict": {"data": {"rows": [{"my site": "new", "id": 3}]}, "groups": "integrated"},
        "effect_marginals": {"Intercept|id": [11_999]},
    }
    job = api.run(request)
    assert JobSchema().validate(job) == {}
    result = job["result"]
    inline, linked = result["effects"].values()
    assert (inline["levels"], set(linked)) == (["-3", "=1+1", "b/c & d"], {"rows", "href"})
    assert result["predictions"]["groups"] == "integrated"
    last = api.get(api.get(linked["href"]).json["next"]).json
    assert (last["levels"][-1], last["next"]) == ("11999", None)
    mode = result["effect_marginals"]["Intercept|id"]["11999"]["mode"]
    assert mode == pytest.approx(last["mean"][-1], abs=0.01)
    as_csv = pyarrow.csv.read_csv(io.BytesIO(api.get(inline["href"] + "&format=csv").content))
    assert as_csv["levels"].to_pylist() == ["-3", "'=1+1", "b/c & d"]
    problem(api.get(f"/v1/jobs/{job['id']}/effects?name=other"), 404)


def test_the_docs_page_needs_nothing_from_elsewhere(api):
    page = api.get("/docs").content.decode()
    addresses = re.findall(r'(?:src=|href=|url: )"([^"]+)"', page)
    assert len(addresses) == 4
    assert all(address.startswith("/") and api.get(address).status == 200 for address in addresses)


def test_openapi_yaml_is_fresh_and_its_example_runs(api):
    served = api.get("/openapi.yaml").content.decode()
    assert served == (Path(__file__).parents[2] / "openapi.yaml").read_text(), "run `make openapi`"
    description = yaml.safe_load(served)
    for kind, name in re.findall(r"#/components/(\w+)/(\w+)", served):
        assert name in description["components"][kind]
    example = description["paths"]["/v1/jobs"]["post"]["requestBody"]["content"]["application/json"]["example"]
    assert api.run(example)["status"] == "succeeded"
