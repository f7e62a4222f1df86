"""The flag on each fitted row."""

import numpy as np
import pyarrow as pa

from posterity_engine.inla.problem import Problem
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns

FLAGS = ["integrated", "refitted", "sampled", "outlier", "constant", "unreliable", "undefined"]
NO_FLAG, INTEGRATED, REFITTED, SAMPLED, OUTLIER, CONSTANT, UNRELIABLE, UNDEFINED = range(-1, len(FLAGS))

# A row is an outlier when a true model would give so extreme a one in under this share of data sets.
_OUTLIER_CHANCE = 1e-3


def flag_unusual(model: Model, problem: Problem, rows: Columns, flags: np.ndarray) -> None:
    log_cpo, pit = rows["log_cpo"], rows["pit"]
    lower_tail = pit if model.response.is_censored is None else np.where(problem.extra < 0, 1.0, pit)
    upper_tail = 1 - pit + np.exp(log_cpo) if model.family.is_discrete else 1 - pit
    is_outlier = np.minimum(lower_tail, upper_tail) < _OUTLIER_CHANCE / (2 * problem.weight.sum())
    flags[is_outlier & (flags < OUTLIER)] = OUTLIER
    flags[(rows["variance_log"] < 1e-24) & (np.abs(log_cpo - rows["plug_in"]) < 1e-9)] = CONSTANT


def flag_column(flags: np.ndarray) -> pa.Array:
    return pa.DictionaryArray.from_arrays(pa.array(flags, mask=flags == NO_FLAG), pa.array(FLAGS))
