"""From a checked request to its job, and from a job to the answer."""

import re
from typing import Any, NamedTuple

import orjson
import pyarrow as pa
from flask import Response, request, url_for
from sqlalchemy import Row

from posterity_engine.errors import InputError, quoted
from posterity_engine.workflow.stored_fit import StoredFit
from posterity_service.problems import not_found
from posterity_service.routes.rows import whole_result
from posterity_service.waiting import LONGEST_WAIT, seconds_to_wait
from posterity_service.web import inline_table, json_response, service, timestamp
from posterity_worker.fits import UnusableFitError
from posterity_worker.store.jobs import UNFINISHED
from posterity_worker.store.schema import ID_PATTERN, new_id
from posterity_worker.store.tables import DATA, MissingTableError

PREFER = {
    "name": "Prefer",
    "in": "header",
    "description": f"`wait=N` holds the answer until the job ends, for at most N (up to {LONGEST_WAIT:g}) seconds.",
    "schema": {"type": "string"},
    "example": "wait=30",
}


class Source(NamedTuple):
    """A request's table."""

    table: pa.Table
    dataset: str | None

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Source":
        if "dataset" not in given:
            return cls(inline_table(given), None)
        store, dataset_id = service().store, given["dataset"]
        if not re.fullmatch(ID_PATTERN, dataset_id) or not store.datasets.get(dataset_id):
            raise _unknown_dataset(dataset_id)
        return cls(store.tables.read(dataset_id, DATA), dataset_id)

    @property
    def echo(self) -> dict[str, Any]:
        """What the job's `request` shows of it."""
        return {"dataset": self.dataset} if self.dataset else {"inline_rows": self.table.num_rows}


def _unknown_dataset(dataset_id: str) -> InputError:
    return InputError("unknown_dataset", f"There is no dataset {quoted(dataset_id)}.")


def named_fit(job_id: str, field: str) -> StoredFit:
    """One that the body names, so that its absence is a fault of the request."""
    try:
        return service().fits.open(job_id)
    except UnusableFitError as error:
        raise InputError(error.code.replace("not_found", "unknown_job"), error.detail, field=field) from None


def accept(kind: str, fields: dict[str, Any], sources: dict[str, Source]) -> Response:
    parts, job_id = service(), new_id()
    try:
        accepted = parts.store.jobs.add(
            job_id, kind, fields, {name: each.dataset or each.table for name, each in sources.items()}
        )
    except MissingTableError as error:
        raise _unknown_dataset(error.args[0]) from None
    with parts.waiters.watching(job_id, seconds_to_wait(request.headers.get("Prefer", ""))) as wait:
        parts.signals.job_queued(job_id)
        job = found(wait(accepted, parts.store.jobs.get), job_id)
    location = {"Location": url_for("jobs.read", job_id=job_id)}
    return json_response(whole_job(job), 202 if job.status in UNFINISHED else 200, location)


def found(job: Row[Any] | None, job_id: str) -> Row[Any]:
    if job is None:
        raise not_found("job", job_id)
    return job


def job_summary(job: Row[Any]) -> dict[str, Any]:
    accepted = orjson.loads(job.request)
    accepted.pop("notices", None)  # they are among the result's warnings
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


def whole_job(job: Row[Any]) -> dict[str, Any]:
    return {**job_summary(job), "result": job.result and whole_result(job)}
