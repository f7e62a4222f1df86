"""The shape of the request for each step of the workflow."""

from typing import Any

from marshmallow import Schema, ValidationError, fields, validate, validates_schema

from posterity_engine.model.new_rows import GROUP_TREATMENTS
from posterity_engine.workflow import statistics
from posterity_engine.workflow.averaging import WEIGHTINGS
from posterity_engine.workflow.contrasts import COMPARISONS, PAIRS
from posterity_engine.workflow.covariates import MOST_GRID_ROWS
from posterity_engine.workflow.replicates import NEW, SOURCES
from posterity_service.schemas.fields import Choice, Number, Switch, about
from posterity_service.schemas.requests import (
    JobRequestSchema,
    TableSchema,
    check_level,
    count,
    factors,
    interval,
    job_id,
    quantiles,
)

_AS_THE_FIT = "The default is the fit's."


class Columns(fields.List):
    """One name stands for a list of it."""

    def __init__(self, description: str, required: bool = False) -> None:
        super().__init__(
            fields.String(),
            required=required,
            validate=validate.Length(1, 10),
            metadata=about(f"{description} One name may stand without the list."),
        )

    def _deserialize(self, value: Any, attr: Any, data: Any, **kwargs: Any) -> list[Any]:
        return super()._deserialize([value] if isinstance(value, str) else value, attr, data, **kwargs)


def _check_values(values: Any) -> None:
    if values == [] or (isinstance(values, list) and None in values):
        raise ValidationError("Give one value or more, and no null.")
    for value in values if isinstance(values, list) else [values]:
        check_level(value)


def _check_statistic(name: str) -> None:
    if not statistics.QUANTILE.fullmatch(name):
        Choice([*statistics.NAMES, "q0.9"])(name)


def _check_weights(weights: Any) -> None:
    if not isinstance(weights, list):
        Choice(WEIGHTINGS)(weights if isinstance(weights, str) else str(weights))
    elif not all(type(each) in (int, float) and 0 <= each < 1e100 for each in weights):
        raise ValidationError("Each weight must be a number from 0.")


def _check_distinct(values: list[Any]) -> None:
    if len(set(map(str, values))) < len(values):
        raise ValidationError("One is listed twice.")


def _choice(choices: Any, description: str) -> fields.String:
    """The first is the default."""
    return fields.String(
        validate=Choice(list(choices)), metadata=about(f"{description} The default is {next(iter(choices))}.")
    )


def _draws() -> fields.Integer:
    return count(1, 10**6, "By default as many as the size allows. An MCMC fit gives at most its summarised draws.")


def _threshold(default: str = "") -> Number:
    return Number(metadata=about(f"Gives `probability_above`. {default}".strip()))


class GridSchema(Schema):
    """Every combination of these. The other columns are held at their mean or their commonest level."""

    along = fields.String(metadata=about("The column to run over its range."))
    points = count(2, MOST_GRID_ROWS, "How many values of it. The default is 50.")
    by = Columns("Columns to take at each level, or at their quartiles.")
    at = fields.Dict(
        keys=fields.String(),
        values=fields.Raw(validate=_check_values),
        metadata=about("Column to its value, or to a list of them."),
    )


class StepSchema(JobRequestSchema):
    seed = count(0, 2**63 - 1, _AS_THE_FIT)


class SummarisingSchema(StepSchema):
    quantiles = quantiles(_AS_THE_FIT)


class RowsSchema(StepSchema):
    """With neither `data` nor `grid`, the rows are the fit's own."""

    data = fields.Nested(TableSchema)
    grid = fields.Nested(GridSchema)
    groups = _choice(
        GROUP_TREATMENTS, "What is done with group effects. For those that a grid does not name, it is zero."
    )

    @validates_schema
    def check_one_source(self, data: dict[str, Any], **_: Any) -> None:
        if "data" in data and "grid" in data:
            raise ValidationError("Give `data` or `grid`, not both.")


class PredictionsRequestSchema(RowsSchema, SummarisingSchema):
    pass


class QuantitiesRequestSchema(RowsSchema, SummarisingSchema):
    quantities = fields.Dict(
        keys=fields.String(),
        values=fields.String(),
        required=True,
        validate=validate.Length(1, 200),
        metadata=about(
            "A name to an expression, such as `exp(dose)`, `dose > 0.2` or `expected(2) / expected(1) - 1`."
        ),
    )
    interval = interval(_AS_THE_FIT)
    draws = _draws()


class ContrastsRequestSchema(RowsSchema, SummarisingSchema):
    of = fields.String(
        required=True, metadata=about("A factor, for its contrasts; or a number, for its average slope.")
    )
    values = fields.List(
        fields.Raw(validate=check_level),
        validate=[validate.Length(2, 10_000), _check_distinct],
        metadata=about("The values to compare, the reference first. By default every level."),
    )
    by = Columns("Averages within each level of these.")
    scale = _choice(["expected", "link"], "What is averaged.")
    comparison = _choice(COMPARISONS, "Of the averages.")
    pairs = _choice(PAIRS, "What each level is compared with.")
    threshold = _threshold("The default is that of no effect.")
    interval = interval(_AS_THE_FIT)
    draws = _draws()


class ExceedanceRequestSchema(RowsSchema, SummarisingSchema):
    threshold = _threshold()
    by = Columns("Averages the rows within each level of these, by their exposure.")
    effect = fields.String(metadata=about("In place of rows, the levels of this effect."))
    offset = Switch(metadata=about("Whether to keep the offset. The default is false."))
    draws = _draws()


class TotalsRequestSchema(RowsSchema, SummarisingSchema):
    by = Columns("Gives a total for each level of these.")
    threshold = _threshold()
    draws = _draws()


class ChecksRequestSchema(SummarisingSchema):
    source = _choice(SOURCES, "Where the parameters are drawn from.")
    statistics = fields.List(
        fields.String(validate=_check_statistic),
        validate=validate.Length(1, 30),
        metadata=about(f"Any of {', '.join(statistics.NAMES)}, and quantiles such as q0.9."),
    )
    by = Columns("Gives the statistics for each level of these too.")
    along = fields.String(metadata=about("Gives each row's predictive interval, in the order of this column."))
    groups = _choice([GROUP_TREATMENTS[0], NEW], "Whether groups keep their effects, or draw new ones.")
    draws = _draws()


class ReplicatesRequestSchema(RowsSchema):
    source = _choice(SOURCES, "Where the parameters are drawn from.")
    parameters = fields.Dict(
        keys=fields.String(),
        values=Number(validate=validate.Range(-1e100, 1e100)),
        metadata=about("Simulates from these values instead. Any other is at its posterior median."),
    )
    groups = _choice([*GROUP_TREATMENTS, NEW], "What is done with group effects.")
    draws = _draws()


class LogLikelihoodsRequestSchema(StepSchema):
    draws = _draws()


class CrossValidationRequestSchema(StepSchema):
    by = Columns("The columns whose levels are left out.", required=True)
    folds = count(2, 10_000, "By default one for each level, or 10 if they are very many.")


class DropTermsRequestSchema(JobRequestSchema):
    pass


class SensitivityRequestSchema(JobRequestSchema):
    percent = fields.List(
        Number(validate=validate.Range(-99, 10_000)),
        validate=validate.Length(1, 10),
        metadata=about("The changes to each coefficient prior's mean and variance. The default is -20 and 20."),
    )


class ExplorationRequestSchema(JobRequestSchema):
    data = fields.Nested(TableSchema, required=True)
    formula = fields.String(metadata=about("Gives the variance inflation of its fixed terms."))
    factors = factors()
    columns = fields.List(fields.String(), validate=validate.Length(min=1), metadata=about("The default is all."))
    quantiles = quantiles("The default is the quartiles, 0.025 and 0.975.")


class ComparisonRequestSchema(Schema):
    jobs = fields.List(job_id("A fit."), required=True, validate=[validate.Length(1, 100), _check_distinct])


class AveragedPredictionsRequestSchema(ComparisonRequestSchema, SummarisingSchema):
    data = fields.Nested(TableSchema, required=True)
    weights = fields.Raw(
        validate=_check_weights,
        metadata=about(
            "The default is stacking.",
            oneOf=[{"type": "string", "enum": list(WEIGHTINGS)}, {"type": "array", "items": {"type": "number"}}],
        ),
    )
    groups = _choice(GROUP_TREATMENTS, "What is done with group effects.")
    draws = _draws()
