"""The `observations` table: one entry for each input row, in the input's order."""

import numpy as np
import pyarrow as pa

from posterity_engine.assess.flags import NO_FLAG, flag_column
from posterity_engine.compiled.arrays import Floats, Mask
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns, as_table


def is_reported(name: str) -> bool:
    """Of the columns of `assess_rows`."""
    return name.startswith("fitted.") or name in ("residual", "pearson_residual", "log_cpo", "pit", "pareto_k")


def randomised_pit(pit: Floats, cpo: Floats, uniform: Floats, is_discrete: bool, is_censored: Mask | None) -> Floats:
    """Uniform under a true model. A count's P(Y < y) is its PIT less its CPO; a censored value lies anywhere beyond."""
    if is_censored is not None:
        return pit + is_censored * uniform * (1 - pit)
    return np.maximum(pit - uniform * cpo, 0) if is_discrete else pit


def observations(model: Model, rows: Columns, flags: np.ndarray, imputed: Columns | None) -> pa.Table:
    roles, columns = model.roles, dict(rows)
    with np.errstate(over="ignore"):
        columns["cpo"] = np.exp(rows["log_cpo"])
    uniform = np.random.default_rng(model.request.seed).random(len(flags))
    is_discrete, is_censored = model.family.is_discrete, model.response.is_censored
    columns["pit_randomised"] = randomised_pit(columns["pit"], columns["cpo"], uniform, is_discrete, is_censored)

    def in_place(values: np.ndarray, elsewhere: float) -> np.ndarray:
        if len(values) == roles.total:
            return values
        whole = np.full(roles.total, elsewhere, values.dtype)
        whole[roles.fitted] = values
        return whole

    columns = {name: in_place(values, np.nan) for name, values in columns.items()}
    for name, values in (imputed or {}).items():
        if name.startswith("expected."):
            columns[name.replace("expected", "fitted", 1)][roles.imputed] = values
    return as_table({**columns, "flag": flag_column(in_place(flags, NO_FLAG))})
