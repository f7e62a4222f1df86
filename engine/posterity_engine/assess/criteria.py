"""Information criteria, as weighted sums over every fitted row."""

import math

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.posterior.columns import Columns


def criteria(rows: Columns, weight: Floats) -> dict[str, float]:
    """A standard error is that of the sum, from the spread of its terms. A row with no CPO is not in `elpd_loo`."""
    has_cpo = np.isfinite(rows["log_cpo"])
    loo_rows = slice(None) if has_cpo.all() else has_cpo
    dic, dic_se = _total(2 * rows["plug_in"] - 4 * rows["mean_log"], weight)
    waic, waic_se = _total(2 * (rows["variance_log"] - rows["log_mean"]), weight)
    elpd_loo, elpd_loo_se = _total(rows["log_cpo"][loo_rows], weight[loo_rows])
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
        "p_loo": float(weight[loo_rows] @ rows["log_mean"][loo_rows]) - elpd_loo,
    }


def _total(terms: Floats, weight: Floats) -> tuple[float, float]:
    count, total = float(weight.sum()), float(weight @ terms)
    if count <= 1 or not math.isfinite(total):
        return total if count else math.nan, math.nan
    return total, math.sqrt(count / (count - 1) * float(weight @ np.square(terms - total / count)))
