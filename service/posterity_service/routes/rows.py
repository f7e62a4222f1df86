"""A result's per-row tables: inside the result when short, and always as pages and downloads."""

import tempfile
from functools import partial
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from flask import Response, request, send_file, url_for
from marshmallow import Schema
from sqlalchemy import Row

from posterity_engine.errors import InputError, listed, quoted
from posterity_engine.fit import ROW_TABLES
from posterity_engine.model.request import FitRequest
from posterity_engine.posterior.columns import nest
from posterity_service.problems import HttpError, not_found
from posterity_service.schemas.requests import DOWNLOADS, PAGE_ROWS, EffectQuerySchema, RowsQuerySchema
from posterity_service.schemas.results import EffectSchema, ObservationsSchema, PredictionsSchema
from posterity_service.web import Blueprint, json_response, service
from posterity_worker.store.jobs import SUCCEEDED

blueprint = Blueprint("rows", __name__, url_prefix="/v1/jobs/<id:job_id>", description="Per-row results of any length.")

_FORMATS = {"application/json": "json", **{media: name for name, media in DOWNLOADS.items()}}
_DOWNLOAD_STRIDE = 250_000
_FILE = {"schema": {"type": "string", "format": "binary"}}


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
    if "predictions" in result and result["effects"]:
        result["predictions"]["groups"] = FitRequest.from_json(orjson.loads(job.request)).predict_groups
    return result


def _serve(job_id: str, kind: str, query: dict[str, Any]) -> Response:
    job = service().store.jobs.get(job_id)
    if job is None:
        raise not_found("job", job_id)
    if job.status != SUCCEEDED:
        raise HttpError(409, "no_result", f"The job's status is '{job.status}', so it has no result.")
    which = {"name": query["name"]} if "name" in query else {}
    stored_as = orjson.loads(job.result)["effects"].get(query["name"]) if which else kind
    rows, start = orjson.loads(job.outputs).get(stored_as), query["offset"]
    if rows is None:
        raise HttpError(
            404, "not_found", f"This job has no {kind}{' named ' + quoted(query['name']) if which else ''}."
        )
    if start >= rows:
        raise InputError("invalid_request", f"`offset` must be below the table's {rows} rows.", field="offset")
    form = query.get("format") or _accepted_format()
    if form != "json":
        file = _download(job_id, stored_as, range(start, min(start + query.get("limit", rows), rows)), form)
        return send_file(file, DOWNLOADS[form], as_attachment=True, download_name=f"{kind}.{form}")
    limit, link = (
        min(query.get("limit", PAGE_ROWS), PAGE_ROWS),
        partial(url_for, f"rows.{kind}", job_id=job_id, **which),
    )
    following = link(offset=start + limit, limit=limit) if start + limit < rows else None
    page = nest(service().store.tables.read(job_id, stored_as, start, start + limit))
    return json_response({"rows": rows, "href": link(), "offset": start, "next": following, **page})


def _accepted_format() -> str:
    best = request.accept_mimetypes.best_match(_FORMATS) if request.accept_mimetypes else "application/json"
    if best is None:
        raise HttpError(406, "not_acceptable", f"This table can be sent as {listed(list(_FORMATS))}.")
    return _FORMATS[best]


def _download(job_id: str, name: str, rows: range, form: str) -> IO[bytes]:
    """Written to a file first, so that a failure is an error and never a download that is cut short."""
    file, writer = tempfile.TemporaryFile(), None  # noqa: SIM115 - the response closes it
    for start in rows[::_DOWNLOAD_STRIDE]:
        table = service().store.tables.read(job_id, name, start, min(start + _DOWNLOAD_STRIDE, rows.stop))
        if "levels" in table.column_names:
            table = table.set_column(0, "levels", _inert(table["levels"]) if form == "csv" else table["levels"])
        elif "row" not in table.column_names:
            table = table.add_column(0, "row", pa.array(np.arange(start, start + table.num_rows) + 1))
        writer = writer or _writer(form, file, table.schema)
        writer.write_table(table)
    assert writer is not None
    writer.close()
    file.seek(0)
    return file


def _inert(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """An apostrophe before whatever a spreadsheet would run as a formula."""
    is_formula = pc.match_substring_regex(text, r"^([\t\r\n]|\s*[=+\-@])")
    is_number = pc.match_substring_regex(text, r"^-\d+(\.\d+)?$")
    return pc.if_else(pc.and_not(is_formula, is_number), pc.binary_join_element_wise("'", text, ""), text)


def _writer(form: str, file: Any, schema: pa.Schema) -> Any:
    if form == "csv":
        return pyarrow.csv.CSVWriter(file, schema)
    return pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=["flag"])


def _add_route(name: str, schema: type[Schema], summary: str, arguments: type[Schema] = RowsQuerySchema) -> None:
    @blueprint.get(f"/{name}", endpoint=name)
    @blueprint.doc(
        summary=summary,
        operationId=f"read{name.title()}",
        responses={200: {"content": dict.fromkeys(DOWNLOADS.values(), _FILE)}},
    )
    @blueprint.arguments(arguments, location="query")
    @blueprint.response(200, schema)
    def view(query: dict[str, Any], job_id: str) -> Response:
        return _serve(job_id, name, query)


_add_route("observations", ObservationsSchema, "Fitted values, residuals, CPO and PIT for each input row")
_add_route("predictions", PredictionsSchema, "Predictions for the rows of `predict`")
_add_route("effects", EffectSchema, "One effect's summary for each level", EffectQuerySchema)
_add_route("imputations", PredictionsSchema, "Predictions for the rows with a null response")
