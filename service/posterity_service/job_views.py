"""A job as the API shows it."""

from typing import Any

import orjson
from sqlalchemy import Row

from posterity_service.routes.rows import whole_result
from posterity_service.web import service, timestamp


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
        "labels": accepted.pop("labels", {}),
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
    found = job_summary(job)
    if "webhook" in found["request"] and (owed := service().store.deliveries.get(job.id)):
        found["webhook"] = {"status": owed.status, "attempts": owed.attempts, "trouble": owed.trouble}
    return found | {"result": job.result and whole_result(job)}
