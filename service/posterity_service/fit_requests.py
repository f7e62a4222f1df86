"""A fit's request, checked against its tables and completed."""

import secrets
from typing import Any

from posterity_engine.model.build import build_model
from posterity_engine.model.model import Model
from posterity_engine.model.request import FitRequest
from posterity_engine.workflow.earlier_priors import with_earlier_priors
from posterity_engine.workflow.update import without_priors
from posterity_service.accepting import Source, named_fit
from posterity_worker.store.tables import DATA, PREDICT


def sources_of(fields: dict[str, Any]) -> dict[str, Source]:
    given = {DATA: fields.get("data"), PREDICT: (fields.get("predict") or {}).get("data")}
    return {name: Source.of(each) for name, each in given.items() if each}


def checked_fit(fields: dict[str, Any], sources: dict[str, Source]) -> tuple[dict[str, Any], Model]:
    fields, data, new_rows = {"seed": secrets.randbelow(2**31)} | fields, sources[DATA].table, sources.get(PREDICT)
    if "priors_from" in fields:
        earlier = named_fit(fields["priors_from"]["job"], "priors_from.job")
        fields = with_earlier_priors(fields, earlier, without_priors(FitRequest.from_json(fields), data))
    return with_echoes(fields, sources), build_model(FitRequest.from_json(fields), data, new_rows and new_rows.table)


def with_echoes(fields: dict[str, Any], sources: dict[str, Source]) -> dict[str, Any]:
    """In place of its tables."""
    predict = {"predict": fields["predict"] | {"data": sources[PREDICT].echo}} if PREDICT in sources else {}
    return fields | {"data": sources[DATA].echo} | predict
