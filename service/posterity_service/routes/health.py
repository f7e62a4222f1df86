"""Whether a fit would run now."""

from importlib.metadata import version

from flask import Response

from posterity_service.problems import HttpError
from posterity_service.schemas.resources import HealthSchema
from posterity_service.web import Blueprint, json_response, service

VERSION = version("posterity")

blueprint = Blueprint("health", __name__, description="Readiness.")


@blueprint.get("/health")
@blueprint.doc(operationId="checkHealth")
@blueprint.response(200, HealthSchema)
def health() -> Response:
    """Check that a worker is ready

    The answer is 503 until a fit would run without waiting for compilation.
    """
    workers = service().store.pools.ready_workers()
    if not workers:
        raise HttpError(503, "not_ready", "No worker is ready: none is running, or the kernels are still compiling.")
    return json_response({"status": "ok", "version": VERSION, "workers": workers})
