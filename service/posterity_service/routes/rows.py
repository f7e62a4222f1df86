"""A result's per-row tables: inside the result when short, and always as pages and downloads."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from flask import Response, url_for
from marshmallow import Schema
from sqlalchemy import Row

from posterity_engine.errors import quoted
from posterity_engine.fit import ROW_TABLES
from posterity_engine.model.request import FitRequest
from posterity_engine.posterior.columns import nest
from posterity_service.downloads import FILE_RESPONSES, download, inert, page_links, requested, succeeded_job
from posterity_service.problems import HttpError
from posterity_service.schemas.requests import APPROXIMATE_DRAWS, PAGE_ROWS, EffectQuerySchema, RowsQuerySchema
from posterity_service.schemas.results import EffectSchema, ObservationsSchema, PredictionsSchema
from posterity_service.web import Blueprint, json_response, service
from posterity_worker.store.tables import DRAWS

blueprint = Blueprint("rows", __name__, url_prefix="/v1/jobs/<id:job_id>", description="Per-row results of any length.")

_DOWNLOAD_STRIDE = 250_000


def whole_result(job: Row[Any]) -> dict[str, Any]:
    """With an entry for each of its tables."""
    result, sizes = orjson.loads(job.result), orjson.loads(job.outputs)

    def entry(stored_as: str, href: str) -> dict[str, Any]:
        content = nest(service().store.tables.read(job.id, stored_as)) if sizes[stored_as] <= PAGE_ROWS else {}
        return {"rows": sizes[stored_as], "href": href, **content}

    result["effects"] = {
        name: entry(stored_as, url_for("rows.effects", job_id=job.id, name=name))
        for name, stored_as in result["effects"].items()
    }
    result |= {name: entry(name, url_for(f"rows.{name}", job_id=job.id)) for name in ROW_TABLES if name in sizes}
    result["draws"] = {"rows": sizes.get(DRAWS, APPROXIMATE_DRAWS), "href": url_for("draws.read", job_id=job.id)}
    if "predictions" in result and result["effects"]:
        result["predictions"]["groups"] = FitRequest.from_json(orjson.loads(job.request)).predict_groups
    return result


def _serve(job_id: str, kind: str, query: dict[str, Any]) -> Response:
    job = succeeded_job(job_id)
    which = {"name": query["name"]} if "name" in query else {}
    stored_as = orjson.loads(job.result)["effects"].get(query["name"]) if which else kind
    rows = orjson.loads(job.outputs).get(stored_as)
    if rows is None:
        raise HttpError(
            404, "not_found", f"This job has no {kind}{' named ' + quoted(query['name']) if which else ''}."
        )
    form, wanted = requested(query, rows)
    if form != "json":
        return download(_pieces(job_id, stored_as, wanted, form), form, kind)
    page = nest(service().store.tables.read(job_id, stored_as, wanted.start, wanted.stop))
    return json_response(page_links(partial(url_for, f"rows.{kind}", job_id=job_id, **which), wanted, rows) | page)


def _pieces(job_id: str, name: str, rows: range, form: str) -> Iterator[pa.Table]:
    for start in rows[::_DOWNLOAD_STRIDE]:
        table = service().store.tables.read(job_id, name, start, min(start + _DOWNLOAD_STRIDE, rows.stop))
        if "levels" in table.column_names:
            table = table.set_column(0, "levels", inert(table["levels"]) if form == "csv" else table["levels"])
        elif "row" not in table.column_names:
            table = table.add_column(0, "row", pa.array(np.arange(start, start + table.num_rows) + 1))
        yield table


def _add_route(name: str, schema: type[Schema], summary: str, arguments: type[Schema] = RowsQuerySchema) -> None:
    @blueprint.get(f"/{name}", endpoint=name)
    @blueprint.doc(
        summary=summary,
        operationId=f"read{name.title()}",
        responses=FILE_RESPONSES,
    )
    @blueprint.arguments(arguments, location="query")
    @blueprint.response(200, schema)
    def view(query: dict[str, Any], job_id: str) -> Response:
        return _serve(job_id, name, query)


_add_route("observations", ObservationsSchema, "Fitted values, residuals, CPO and PIT for each input row")
_add_route("predictions", PredictionsSchema, "Predictions for the rows of `predict`")
_add_route("effects", EffectSchema, "One effect's summary for each level", EffectQuerySchema)
_add_route("imputations", PredictionsSchema, "Predictions for the rows with a null response")
