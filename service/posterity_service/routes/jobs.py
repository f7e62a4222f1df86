"""Submit, read, list, cancel and delete jobs."""

import secrets
from typing import Any

import orjson
from flask import Response, request

from posterity_engine.model.build import build_model
from posterity_engine.model.request import FitRequest
from posterity_engine.workflow.earlier_priors import with_earlier_priors
from posterity_engine.workflow.update import updated, without_priors
from posterity_service.accepting import PREFER, Source, accept, found, job_summary, named_fit, whole_job
from posterity_service.problems import HttpError, not_found
from posterity_service.schemas.requests import FitRequestSchema, JobListQuerySchema, UpdateSchema
from posterity_service.schemas.resources import AnyJobSchema, JobListSchema, JobSchema
from posterity_service.waiting import seconds_to_wait
from posterity_service.web import Blueprint, json_response, next_page, service
from posterity_worker.store.jobs import CANCELLED, FIT
from posterity_worker.store.tables import DATA, PREDICT

blueprint = Blueprint("jobs", __name__, url_prefix="/v1/jobs", description="Fits, from request to result.")

_EXAMPLE = {
    "data": {"columns": {"dose": [1, 2, 3, 4, 5, 6], "count": [2, 3, 6, 7, 12, 20]}},
    "formula": "count ~ dose",
    "family": "poisson",
    "priors": {"dose": {"dist": "normal", "mean": 0, "sd": 1}},
    "predict": {"data": {"columns": {"dose": [7]}}},
}


@blueprint.post("")
@blueprint.doc(parameters=[PREFER], operationId="submitJob")
@blueprint.arguments(FitRequestSchema, example=_EXAMPLE)
@blueprint.response(202, JobSchema, description="Stored. The Location header is the job's address.")
@blueprint.alt_response(200, schema=JobSchema, description="The job ended within the wait.", success=True)
def submit(fields: dict[str, Any]) -> Response:
    """Submit a fit

    A request that can be seen to be wrong gets 422, and no job.
    """
    return _accept_fit(fields, _sources(fields))


@blueprint.post("/<id:job_id>/update")
@blueprint.doc(parameters=[PREFER], operationId="updateFit")
@blueprint.arguments(UpdateSchema, example={"formula": ". ~ . + I(dose^2)"})
@blueprint.response(202, JobSchema, description="Stored. The Location header is the new job's address.")
@blueprint.alt_response(200, schema=JobSchema, description="The job ended within the wait.", success=True)
def update(changes: dict[str, Any], job_id: str) -> Response:
    """Fit again, with some of the request changed

    The new job stands by itself: deleting the old one takes nothing from it.
    """
    fits, sources = service().fits, _sources(changes)
    old = fits.job(job_id)
    fields = orjson.loads(old.request)
    if DATA not in sources:
        sources[DATA] = Source(fits.data(job_id, old.data_owner), fields["data"].get("dataset"))
    if "predict" in fields and "predict" not in changes:
        given = fields["predict"]["data"]
        sources[PREDICT] = (
            Source.of(given) if "dataset" in given else Source(service().store.tables.read(job_id, PREDICT), None)
        )
    return _accept_fit(updated(fields, changes, sources[DATA].table) | {"updates": job_id}, sources)


@blueprint.get("")
@blueprint.doc(operationId="listJobs")
@blueprint.arguments(JobListQuerySchema, location="query")
@blueprint.response(200, JobListSchema)
def index(query: dict[str, Any]) -> Response:
    """List jobs, the newest first, without their results"""
    page = service().store.jobs.page(
        query.get("cursor", 2**62), query["limit"] + 1, query.get("status"), query.get("kind")
    )
    return json_response({"jobs": [job_summary(job) for job in page[: query["limit"]]], "next": next_page(page, query)})


@blueprint.get("/<id:job_id>")
@blueprint.doc(parameters=[PREFER], operationId="readJob")
@blueprint.response(200, AnyJobSchema)
def read(job_id: str) -> Response:
    """Read a job, with its result once it has succeeded"""
    jobs = service().store.jobs
    with service().waiters.watching(job_id, seconds_to_wait(request.headers.get("Prefer", ""))) as wait:
        job = found(wait(jobs.get(job_id), jobs.get), job_id)
    return json_response(whole_job(job))


@blueprint.post("/<id:job_id>/cancel")
@blueprint.doc(operationId="cancelJob")
@blueprint.response(200, AnyJobSchema)
def cancel(job_id: str) -> Response:
    """Cancel a queued or running job

    One that has succeeded or failed gets 409.
    """
    service().store.jobs.cancel(job_id)
    job = found(service().store.jobs.get(job_id), job_id)
    if job.status != CANCELLED:
        raise HttpError(409, "job_ended", f"The job has already {job.status}.")
    service().signals.job_ended(job_id)
    return json_response(whole_job(job))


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


def _accept_fit(fields: dict[str, Any], sources: dict[str, Source]) -> Response:
    fields.setdefault("seed", secrets.randbelow(2**31))
    data, new_rows = sources[DATA], sources.get(PREDICT)
    if "priors_from" in fields:
        earlier = named_fit(fields["priors_from"]["job"], "priors_from.job")
        fields = with_earlier_priors(fields, earlier, without_priors(FitRequest.from_json(fields), data.table))
    build_model(FitRequest.from_json(fields), data.table, new_rows and new_rows.table)
    fields |= {"data": data.echo} | ({"predict": fields["predict"] | {"data": new_rows.echo}} if new_rows else {})
    return accept(FIT, fields, sources)


def _sources(fields: dict[str, Any]) -> dict[str, Source]:
    given = {DATA: fields.get("data"), PREDICT: (fields.get("predict") or {}).get("data")}
    return {name: Source.of(each) for name, each in given.items() if each}
