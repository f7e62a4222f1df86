"""Submit, read, list, cancel and delete jobs."""

import re
import secrets
from typing import Any

import orjson
import pyarrow as pa
from flask import Response, request, url_for
from sqlalchemy import Row

from posterity_engine.errors import InputError, quoted
from posterity_engine.model.build import build_model
from posterity_engine.model.request import FitRequest
from posterity_service.problems import HttpError, not_found
from posterity_service.routes.rows import whole_result
from posterity_service.schemas.requests import FitRequestSchema, JobListQuerySchema
from posterity_service.schemas.resources import JobListSchema, JobSchema
from posterity_service.waiting import LONGEST_WAIT, seconds_to_wait
from posterity_service.web import Blueprint, inline_table, json_response, next_page, service, timestamp
from posterity_worker.store.jobs import CANCELLED, FIT, UNFINISHED
from posterity_worker.store.schema import ID_PATTERN, new_id
from posterity_worker.store.tables import DATA, PREDICT, MissingTableError

blueprint = Blueprint("jobs", __name__, url_prefix="/v1/jobs", description="Fits, from request to result.")

_PREFER = {
    "name": "Prefer",
    "in": "header",
    "description": f"`wait=N` holds the answer until the job ends, for at most N (up to {LONGEST_WAIT:g}) seconds.",
    "schema": {"type": "string"},
    "example": "wait=30",
}
_EXAMPLE = {
    "data": {"columns": {"dose": [1, 2, 3, 4, 5, 6], "count": [2, 3, 6, 7, 12, 20]}},
    "formula": "count ~ dose",
    "family": "poisson",
    "priors": {"dose": {"dist": "normal", "mean": 0, "sd": 1}},
    "predict": {"data": {"columns": {"dose": [7]}}},
}


@blueprint.post("")
@blueprint.doc(parameters=[_PREFER], operationId="submitJob")
@blueprint.arguments(FitRequestSchema, example=_EXAMPLE)
@blueprint.response(202, JobSchema, description="Stored. The Location header is the job's address.")
@blueprint.alt_response(200, schema=JobSchema, description="The job ended within the wait.", success=True)
def submit(fields: dict[str, Any]) -> Response:
    """Submit a fit

    A request that can be seen to be wrong gets 422, and no job.
    """
    parts, job_id = service(), new_id()
    fields.setdefault("seed", secrets.randbelow(2**31))
    sources = {DATA: fields["data"], **({PREDICT: fields["predict"]["data"]} if "predict" in fields else {})}
    try:
        inputs, echoes = _checked_inputs(fields, sources)
        fields |= {
            "data": echoes[DATA],
            **({"predict": {**fields["predict"], "data": echoes[PREDICT]}} if PREDICT in echoes else {}),
        }
        accepted = parts.store.jobs.add(job_id, FIT, fields, inputs)
    except MissingTableError as error:
        raise InputError("unknown_dataset", f"There is no dataset {quoted(error.args[0])}.") from None
    with parts.waiters.watching(job_id, seconds_to_wait(request.headers.get("Prefer", ""))) as wait:
        parts.signals.job_queued(job_id)
        job = _found(wait(accepted, parts.store.jobs.get), job_id)
    location = {"Location": url_for("jobs.read", job_id=job_id)}
    return json_response(_whole(job), 202 if job.status in UNFINISHED else 200, location)


@blueprint.get("")
@blueprint.doc(operationId="listJobs")
@blueprint.arguments(JobListQuerySchema, location="query")
@blueprint.response(200, JobListSchema)
def index(query: dict[str, Any]) -> Response:
    """List jobs, the newest first, without their results"""
    found = service().store.jobs.page(query.get("cursor", 2**62), query["limit"] + 1, query.get("status"))
    return json_response({"jobs": [_summary(job) for job in found[: query["limit"]]], "next": next_page(found, query)})


@blueprint.get("/<id:job_id>")
@blueprint.doc(parameters=[_PREFER], operationId="readJob")
@blueprint.response(200, JobSchema)
def read(job_id: str) -> Response:
    """Read a job, with its result once it has succeeded"""
    jobs = service().store.jobs
    with service().waiters.watching(job_id, seconds_to_wait(request.headers.get("Prefer", ""))) as wait:
        job = _found(wait(jobs.get(job_id), jobs.get), job_id)
    return json_response(_whole(job))


@blueprint.post("/<id:job_id>/cancel")
@blueprint.doc(operationId="cancelJob")
@blueprint.response(200, JobSchema)
def cancel(job_id: str) -> Response:
    """Cancel a queued or running job

    One that has succeeded or failed gets 409.
    """
    service().store.jobs.cancel(job_id)
    job = _found(service().store.jobs.get(job_id), job_id)
    if job.status != CANCELLED:
        raise HttpError(409, "job_ended", f"The job has already {job.status}.")
    service().signals.job_ended(job_id)
    return json_response(_whole(job))


@blueprint.delete("/<id:job_id>")
@blueprint.doc(operationId="deleteJob")
@blueprint.response(204)
def delete(job_id: str) -> None:
    """Delete a job, its inline data and its result

    A running job is stopped.
    """
    if not service().store.jobs.delete(job_id):
        raise not_found("job", job_id)
    service().signals.job_ended(job_id)


def _checked_inputs(fields: dict[str, Any], sources: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What to store for each table, and what to show of it in the job's `request`."""
    tables = {name: _table(source) for name, source in sources.items()}
    build_model(FitRequest.from_json(fields), tables[DATA], tables.get(PREDICT))
    inputs = {name: source.get("dataset", tables[name]) for name, source in sources.items()}
    echoes = {
        name: {"dataset": each} if isinstance(each, str) else {"inline_rows": len(each)}
        for name, each in inputs.items()
    }
    return inputs, echoes


def _table(source: dict[str, Any]) -> pa.Table:
    if "dataset" not in source:
        return inline_table(source)
    store, dataset_id = service().store, source["dataset"]
    if not re.fullmatch(ID_PATTERN, dataset_id) or not store.datasets.get(dataset_id):
        raise MissingTableError(dataset_id)
    return store.tables.read(dataset_id, DATA)


def _found(job: Row[Any] | None, job_id: str) -> Row[Any]:
    if job is None:
        raise not_found("job", job_id)
    return job


def _summary(job: Row[Any]) -> dict[str, Any]:
    accepted = orjson.loads(job.request)
    if "graphs" in accepted:
        accepted["graphs"] = {name: _edge_count(graph) for name, graph in accepted["graphs"].items()}
    return {
        "id": job.id,
        "kind": job.kind,
        "status": job.status,
        "progress": job.progress,
        "stage": job.stage,
        "attempts": job.attempts,
        "seed": accepted["seed"],
        "created_at": timestamp(job.created_at),
        "started_at": timestamp(job.started_at),
        "ended_at": timestamp(job.ended_at),
        "request": accepted,
        "error": job.error and orjson.loads(job.error),
    }


def _edge_count(graph: Any) -> dict[str, int]:
    """A graph that the formula does not name has not been checked."""
    edges = graph.get("edges") if isinstance(graph, dict) else None
    return {"inline_edges": len(edges) if isinstance(edges, list) else 0}


def _whole(job: Row[Any]) -> dict[str, Any]:
    return {**_summary(job), "result": job.result and whole_result(job)}
