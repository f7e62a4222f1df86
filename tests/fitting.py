"""The engine as the tests call it: columns and a request's fields in, the JSON result out."""

import io

import numpy as np
import openpyxl
import orjson
import pytest

from posterity_engine.control import Control
from posterity_engine.errors import PosterityError
from posterity_engine.fit import fit as fit_model
from posterity_engine.model.build import build_model
from posterity_engine.model.request import FitRequest
from posterity_engine.posterior.columns import nest
from posterity_engine.sampler.settings import Settings
from posterity_engine.tables.inline import from_columns
from posterity_worker.store.database import encode


def table(columns):
    return from_columns(
        {name: each.tolist() if isinstance(each, np.ndarray) else list(each) for name, each in columns.items()}
    )


def model(columns, formula, predict=None, threads=1, mcmc=None, **fields):
    request = FitRequest(formula, mcmc=Settings(**mcmc or {}), **fields)
    return build_model(request, table(columns), predict and table(predict), Control(threads))


def fit(columns, formula, **fields):
    outcome = fit_model(model(columns, formula, **fields))
    effects = {name: nest(rows) for name, rows in outcome.effects.items()}
    return orjson.loads(
        encode({**outcome.result, "effects": effects, **{name: nest(rows) for name, rows in outcome.tables.items()}})
    )


def refusal(columns, formula, **fields):
    with pytest.raises(PosterityError) as caught:
        fit(columns, formula, **fields)
    return caught.value


def normal(mean, sd, **more):
    return {"dist": "normal", "mean": mean, "sd": sd, **more}


def fixed(value):
    return {"dist": "fixed", "value": value}


def warning(result, code):
    """The detail of the warning with this code, or None."""
    return next((each["detail"] for each in result["warnings"] if each["code"] == code), None)


def numbers(summary):
    """A summary or column summary as an array: mean, sd, quantiles."""
    return np.array([summary["mean"], summary["sd"], *summary["quantiles"].values()], float)


def workbook(*sheets):
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"Sheet {number}")
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()
