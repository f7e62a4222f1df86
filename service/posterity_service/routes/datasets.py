"""Upload, describe, list and delete datasets."""

from typing import Any

import orjson
import pyarrow as pa
from flask import Response, request, url_for
from sqlalchemy import Row

from posterity_engine.errors import listed, quoted
from posterity_engine.tables.delimited import read_delimited
from posterity_engine.tables.parquet import read_parquet
from posterity_service.problems import HttpError, not_found
from posterity_service.schemas.requests import DOWNLOADS, InlineTableSchema, ListQuerySchema
from posterity_service.schemas.resources import DatasetListSchema, DatasetSchema
from posterity_service.web import Blueprint, body, inline_table, json_response, next_page, service, timestamp

blueprint = Blueprint("datasets", __name__, url_prefix="/v1/datasets", description="Tables that many fits can share.")

_READERS = {
    DOWNLOADS["csv"]: read_delimited,
    "text/tab-separated-values": read_delimited,
    DOWNLOADS["parquet"]: read_parquet,
    "application/x-parquet": read_parquet,
}
_BODIES = {
    **{media: {"schema": {"type": "string", "format": "binary"}} for media in _READERS},
    "application/json": {"schema": InlineTableSchema},
}


@blueprint.post("")
@blueprint.doc(operationId="uploadDataset", requestBody={"required": True, "content": _BODIES})
@blueprint.response(201, DatasetSchema)
def upload() -> Response:
    """Upload a table, as the body"""
    dataset = service().store.datasets.add(_uploaded_table())
    return json_response(_described(dataset), 201, {"Location": url_for("datasets.describe", dataset_id=dataset.id)})


@blueprint.get("")
@blueprint.doc(operationId="listDatasets")
@blueprint.arguments(ListQuerySchema, location="query")
@blueprint.response(200, DatasetListSchema)
def index(query: dict[str, Any]) -> Response:
    """List datasets, the newest first"""
    found = service().store.datasets.page(query.get("cursor", 2**62), query["limit"] + 1)
    return json_response({"datasets": list(map(_described, found[: query["limit"]])), "next": next_page(found, query)})


@blueprint.get("/<id:dataset_id>")
@blueprint.doc(operationId="describeDataset")
@blueprint.response(200, DatasetSchema)
def describe(dataset_id: str) -> Response:
    """Describe a dataset"""
    dataset = service().store.datasets.get(dataset_id)
    if dataset is None:
        raise not_found("dataset", dataset_id)
    return json_response(_described(dataset))


@blueprint.delete("/<id:dataset_id>")
@blueprint.doc(operationId="deleteDataset")
@blueprint.response(204)
def delete(dataset_id: str) -> None:
    """Delete a dataset

    The results of jobs that used it stay. While a queued or running job needs it, the answer is 409.
    """
    if not service().store.datasets.delete(dataset_id):
        raise not_found("dataset", dataset_id)


def _uploaded_table() -> pa.Table:
    if request.is_json:
        return inline_table(Blueprint.ARGUMENTS_PARSER.parse(InlineTableSchema(), request, location="json"))
    if request.mimetype not in _READERS:
        detail = f"The Content-Type is {quoted(request.mimetype)}, and must be one of {listed(list(_BODIES))}."
        raise HttpError(415, "unsupported_media_type", detail)
    return _READERS[request.mimetype](body())


def _described(dataset: Row[Any]) -> dict[str, Any]:
    columns = orjson.loads(dataset.columns)
    return {"id": dataset.id, "rows": dataset.rows, "columns": columns, "created_at": timestamp(dataset.created_at)}
