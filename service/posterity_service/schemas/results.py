"""The shape of a fit's result. Results are not dumped through these; the tests check them against these."""

from typing import Any

from marshmallow import Schema, fields, validate

from posterity_engine.assess.flags import FLAGS
from posterity_service.schemas.fields import about
from posterity_service.schemas.requests import PAGE_ROWS


def _number(description: str) -> fields.Float:
    return fields.Float(required=True, allow_none=True, metadata=about(description))


def _numbers(description: str = "") -> fields.List:
    return fields.List(fields.Float(allow_none=True), metadata=about(description) if description else {})


def _named(values: Any, description: str) -> fields.Dict:
    return fields.Dict(keys=fields.String(), values=values, required=True, metadata=about(description))


def _prior() -> fields.Dict:
    return fields.Dict(
        required=True,
        metadata=about("The prior used, its `sd` before truncation, and its `source`: request, weak, inla or flat."),
    )


class NoticeSchema(Schema):
    code = fields.String(required=True)
    detail = fields.String(required=True)


class DensitySchema(Schema):
    x = _numbers()
    density = _numbers()


class ShapeSchema(Schema):
    mode = fields.Float(required=True)
    hpd = fields.List(fields.List(fields.Float()), required=True, metadata=about("[lower, upper] intervals."))
    marginal = fields.Nested(DensitySchema, required=True)


class ErrorsSchema(Schema):
    mean = _number("Of the mean.")
    sd = _number("Of the sd.")
    quantiles = _named(fields.Float(allow_none=True), "Of each quantile.")


class MarginalSchema(ShapeSchema):
    mcse = fields.Nested(ErrorsSchema, metadata=about("Monte Carlo standard errors, if it was sampled."))
    mean = _number("Null if it does not exist.")
    sd = _number("Null if it does not exist.")
    quantiles = _named(fields.Float(), "Probability to quantile.")


class ParameterSchema(MarginalSchema):
    prior = _prior()
    precision = fields.Nested(MarginalSchema, metadata=about("Of 1 / sd², for a standard deviation."))


class FixedSchema(Schema):
    value = fields.Float(required=True)
    prior = _prior()


class ColumnSummarySchema(Schema):
    mean = _numbers()
    sd = _numbers()
    quantiles = _named(_numbers(), "Probability to quantiles.")


class RowTableSchema(Schema):
    rows = fields.Integer(required=True, metadata=about("In the whole table."))
    href = fields.String(
        required=True,
        metadata=about(f"Its pages and downloads. Past {PAGE_ROWS} rows, a result has only this and `rows`."),
    )
    offset = fields.Integer(metadata=about("On a page: the rows before it."))
    next = fields.String(allow_none=True, metadata=about("On a page: the next one."))


class ObservationsSchema(RowTableSchema):
    """One entry for each input row, with nulls where the row was not fitted."""

    fitted = fields.Nested(ColumnSummarySchema, metadata=about("E[Y | parameters]; per trial for binomial."))
    residual = _numbers("The response less the fitted mean; per trial for binomial.")
    pearson_residual = _numbers("The residual over the sd of the noise.")
    log_cpo = _numbers("log p(y | the other rows).")
    cpo = _numbers()
    pit = _numbers("P(Y ≤ y | the other rows).")
    pit_randomised = _numbers("Uniform under a true model, for counts too.")
    pareto_k = _numbers("For MCMC: of the row's importance weights, before any repair.")
    flag = fields.List(fields.String(allow_none=True, validate=validate.OneOf(FLAGS)))


class DrawsSchema(RowTableSchema):
    columns = fields.Dict(
        keys=fields.String(),
        values=_numbers(),
        metadata=about("On a page: chain, draw, and each coefficient and hyperparameter."),
    )


class EffectSchema(RowTableSchema):
    levels = fields.List(fields.String())
    mean = _numbers()
    sd = _numbers()
    quantiles = fields.Dict(keys=fields.String(), values=_numbers())


class PredictionsSchema(RowTableSchema):
    groups = fields.String(metadata=about("What was done with group effects."))
    row = fields.List(fields.Integer(), metadata=about("For imputations: the place in `data`, from 1."))
    expected = fields.Nested(ColumnSummarySchema, metadata=about("As `fitted`."))
    response = fields.Nested(ColumnSummarySchema, metadata=about("A new observation."))
    probabilities = fields.Dict(
        keys=fields.String(),
        values=fields.Nested(ColumnSummarySchema),
        metadata=about("For the ordinal family: of each category, in order."),
    )


class CriteriaSchema(Schema):
    dic = _number("On the deviance scale.")
    dic_se = _number("Its standard error.")
    p_dic = _number("Its effective number of parameters.")
    mean_deviance = _number("The posterior mean of -2 log p(y | parameters).")
    waic = _number("On the deviance scale, with the variance penalty.")
    waic_se = _number("Its standard error.")
    p_waic = _number("Its effective number of parameters.")
    elpd_loo = _number("The sum of `log_cpo`.")
    elpd_loo_se = _number("Its standard error.")
    p_loo = _number("Its effective number of parameters.")
    log_marginal_likelihood = _number("Null under an improper prior.")


class FactorSchema(Schema):
    levels = fields.List(fields.String(), required=True)
    reference = fields.String(required=True)


class ModelSchema(Schema):
    formula = fields.String(required=True)
    family = fields.String(required=True)
    link = fields.String(required=True)
    response = fields.String(required=True)
    success_level = fields.String(required=True, allow_none=True)
    response_levels = fields.List(fields.String(), required=True, allow_none=True, metadata=about("If it is ordinal."))
    effects = _named(fields.Dict(), "Each smooth, temporal or spatial effect's `type`, `series` and settings.")
    factors = _named(fields.Nested(FactorSchema), "Each factor among the terms.")
    groups = _named(fields.Integer(), "The number of levels of each grouping.")
    rows = _named(fields.Integer(), "The counts total, fitted, imputed and dropped; and censored, if any are.")


class ResultSchema(Schema):
    warnings = fields.List(fields.Nested(NoticeSchema), required=True)
    method = fields.String(required=True, metadata=about("What produced these numbers."))
    seed = fields.Integer(required=True)
    model = fields.Nested(ModelSchema, required=True)
    coefficients = _named(fields.Nested(ParameterSchema), "By name.")
    hyperparameters = _named(fields.Nested(ParameterSchema), "By name.")
    fixed = _named(fields.Nested(FixedSchema), "Parameters that a `fixed` prior holds.")
    effects = _named(fields.Nested(EffectSchema), "By name.")
    effect_marginals = _named(
        fields.Dict(keys=fields.String(), values=fields.Nested(ShapeSchema)), "By effect and level."
    )
    criteria = fields.Nested(CriteriaSchema, required=True)
    diagnostics = fields.Dict(
        required=True, metadata=about("The check of the approximation, any reason to fall back, and how sampling went.")
    )
    timing = _named(fields.Float(), "Seconds for each stage.")
    draws = fields.Nested(DrawsSchema, required=True, metadata=about("Where the joint draws are."))
    observations = fields.Nested(ObservationsSchema, required=True)
    predictions = fields.Nested(PredictionsSchema, metadata=about("For the rows of `predict`."))
    imputations = fields.Nested(PredictionsSchema, metadata=about("For the rows with a null response."))
