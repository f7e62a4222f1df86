"""The `observations` table: one entry for each input row, in the input's order."""

import numpy as np
import pyarrow as pa

from posterity_engine.assess.flags import NO_FLAG, flag_column
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns, as_table


def is_reported(name: str) -> bool:
    """Of the columns of `assess_rows`."""
    return name.startswith("fitted.") or name in ("residual", "pearson_residual", "log_cpo", "pit", "pareto_k")


def observations(model: Model, rows: Columns, flags: np.ndarray, imputed: Columns | None) -> pa.Table:
    roles, columns = model.roles, dict(rows)
    with np.errstate(over="ignore"):
        columns["cpo"] = np.exp(rows["log_cpo"])
    columns["pit_randomised"] = columns["pit"]
    if model.family.is_discrete:
        # P(Y < y) is the PIT less the CPO; a uniform point between the two is uniform under a true model.
        uniform = np.random.default_rng(model.request.seed).random(len(flags))
        columns["pit_randomised"] = np.maximum(columns["pit"] - uniform * columns["cpo"], 0)

    if (is_censored := model.response.is_censored) is not None:  # the true value lies anywhere beyond
        uniform = np.random.default_rng(model.request.seed).random(len(flags))
        columns["pit_randomised"] = columns["pit"] + is_censored * uniform * (1 - columns["pit"])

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
