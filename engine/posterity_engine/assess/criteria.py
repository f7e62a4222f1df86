"""Information criteria, as weighted sums over every fitted row."""

import math

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.posterior.columns import Columns


def criteria(rows: Columns, weight: Floats) -> dict[str, float]:
    """A standard error is that of the sum, from the spread of its terms. One row with no CPO leaves no `elpd_loo`."""
    dic, dic_se = _total(2 * rows["plug_in"] - 4 * rows["mean_log"], weight)
    waic, waic_se = _total(2 * (rows["variance_log"] - rows["log_mean"]), weight)
    elpd_loo, elpd_loo_se = _total(rows["log_cpo"], weight)
    mean_deviance = -2 * float(weight @ rows["mean_log"])
    return {
        "dic": dic,
        "dic_se": dic_se,
        "p_dic": dic - mean_deviance,
        "mean_deviance": mean_deviance,
        "waic": waic,
        "waic_se": waic_se,
        "p_waic": float(weight @ rows["variance_log"]),
        "elpd_loo": elpd_loo,
        "elpd_loo_se": elpd_loo_se,
        "p_loo": float(weight @ rows["log_mean"]) - elpd_loo,
    }


def _total(terms: Floats, weight: Floats) -> tuple[float, float]:
    count, total = float(weight.sum()), float(weight @ terms)
    if count <= 1 or not math.isfinite(total):
        return total, math.nan
    return total, math.sqrt(count / (count - 1) * float(weight @ np.square(terms - total / count)))
