"""Every step, by the `kind` of its job."""

from typing import Any

import pyarrow as pa

from posterity_engine.control import Control
from posterity_engine.workflow.averaging import AveragedPredictions
from posterity_engine.workflow.checks import Checks
from posterity_engine.workflow.contrasts import Contrasts
from posterity_engine.workflow.cross_validation import CrossValidation
from posterity_engine.workflow.drop_terms import DropTerms
from posterity_engine.workflow.exceedance import Exceedance
from posterity_engine.workflow.exploration import Exploration
from posterity_engine.workflow.predictions import Predictions
from posterity_engine.workflow.quantities import Quantities
from posterity_engine.workflow.replicates import LogLikelihoods, Replicates
from posterity_engine.workflow.sensitivity import Sensitivity
from posterity_engine.workflow.step import Step
from posterity_engine.workflow.stored_fit import StoredFit
from posterity_engine.workflow.totals import Totals

STEPS: dict[str, type[Step]] = {
    "exploration": Exploration,
    "predictions": Predictions,
    "quantities": Quantities,
    "contrasts": Contrasts,
    "exceedance": Exceedance,
    "totals": Totals,
    "checks": Checks,
    "replicates": Replicates,
    "log_likelihoods": LogLikelihoods,
    "cross_validation": CrossValidation,
    "drop_terms": DropTerms,
    "sensitivity": Sensitivity,
    "averaged_predictions": AveragedPredictions,
}


def checked_step(
    kind: str, request: dict[str, Any], fits: list[StoredFit], table: pa.Table | None, control: Control
) -> Step:
    """`fits` and `table` stand for the request's `jobs` and `data`."""
    options = {name: value for name, value in request.items() if name not in ("jobs", "data", "labels", "webhook")}
    return STEPS[kind](fits=fits, table=table, control=control, **options)
