"""The engine's entry point: a checked model in, the whole result out."""

import time
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from posterity_engine.assess.criteria import criteria
from posterity_engine.assess.leave_one_out import repair
from posterity_engine.assess.observations import is_reported, observations
from posterity_engine.assess.reliability import check_approximation
from posterity_engine.assess.rows import assess_rows
from posterity_engine.assess.warnings import model_warnings, row_warnings
from posterity_engine.inla.approximate import approximate
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import as_table
from posterity_engine.posterior.effects import effect_marginals, effect_tables
from posterity_engine.posterior.parameters import describe_coefficients, describe_fixed, describe_hyperparameters
from posterity_engine.posterior.posterior import Posterior
from posterity_engine.posterior.predict import predict

ROW_TABLES = ("observations", "predictions", "imputations")


@dataclass(frozen=True)
class Fit:
    result: dict[str, Any]  # all but the tables
    tables: dict[str, pa.Table]  # those of ROW_TABLES that the request gives rise to
    effects: dict[str, pa.Table]
    posterior: Posterior


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        last, self._last = self._last, time.perf_counter()
        self.seconds[stage] = self._last - last


def fit(model: Model) -> Fit:
    control, request, watch = model.control, model.request, _Stopwatch()
    approximation = approximate(model)
    posterior = approximation.posterior
    watch.lap("approximation")

    control.report("assessing rows", 0.6)
    rows = assess_rows(model, approximation)
    control.report("refitting influential rows", 0.85)
    flags, refits = repair(model, approximation, rows)
    check, doubts = check_approximation(model, approximation, rows)
    totals = criteria(rows, approximation.problem.weight)
    rows, flags = (
        {name: approximation.in_model_order(rows[name]) for name in rows if is_reported(name)},
        approximation.in_model_order(flags),
    )
    watch.lap("observations")

    control.report("predicting", 0.85)
    imputed = predict(posterior, model.imputed_rows, request.quantiles, control) if model.imputed_rows else None
    new = model.predict_rows
    predicted = predict(posterior, new, request.quantiles, control, request.predict_groups) if new else None
    tables = {"observations": observations(model, rows, flags, imputed)}
    if predicted:
        tables["predictions"] = as_table(predicted)
    if imputed:
        tables["imputations"] = as_table({"row": model.roles.imputed + 1, **imputed})
    watch.lap("predictions")

    evidence = approximation.log_marginal_likelihood() if model.has_proper_prior else None
    result = {
        "warnings": [*doubts, *model_warnings(model, approximation), *model.notices, *row_warnings(model, flags)],
        "method": "inla",
        "seed": request.seed,
        "model": model.as_json(),
        "coefficients": describe_coefficients(model, posterior),
        "hyperparameters": describe_hyperparameters(model, posterior),
        "fixed": describe_fixed(model),
        "effect_marginals": effect_marginals(model, posterior),
        "criteria": {**totals, "log_marginal_likelihood": evidence},
        "diagnostics": {"approximation": check, "refitted_rows": refits},
        "timing": watch.seconds,
    }
    effects = effect_tables(model, posterior)
    watch.lap("summaries")
    return Fit(result, tables, effects, posterior)
