"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry 2024), for many rows at once."""

import math

import numpy as np

from posterity_engine.compiled.arrays import Floats, Matrix, MatrixIn, Vector
from posterity_engine.compiled.elementary import log1p
from posterity_engine.compiled.kernel import kernel, summing

_SHORTEST_TAIL = 5
_PRIOR_SHAPE, _PRIOR_DRAWS = 0.5, 10


def smooth(log_ratios: Floats) -> tuple[Floats, Floats]:
    """For (rows, draws): weights that sum to 1, and each row's Pareto k, which is NaN where there is no tail to fit."""
    count = log_ratios.shape[1]
    length = int(min(count / 5, 3 * math.sqrt(count)))
    with np.errstate(all="ignore"):
        weights, shape = np.exp(log_ratios - log_ratios.max(axis=1, keepdims=True)), np.full(len(log_ratios), np.nan)
        if length >= _SHORTEST_TAIL:
            places = np.argpartition(weights, -length - 1, axis=1)[:, -length - 1 :]
            places = np.take_along_axis(places, np.argsort(np.take_along_axis(weights, places, 1), axis=1), 1)
            top = np.take_along_axis(weights, places, 1)
            cut, tail = top[:, :1], top[:, 1:]
            shape, scale = _fit_pareto(tail - cut)
            beyond = np.log1p(-(np.arange(length) + 0.5) / length)
            expected = cut + (scale / shape)[:, None] * np.expm1(-shape[:, None] * beyond)
            np.put_along_axis(weights, places[:, 1:], np.where(np.isfinite(expected), np.minimum(expected, 1), tail), 1)
            shape[(cut[:, 0] == 0) | ~np.isfinite(cut[:, 0])] = np.inf
        weights /= weights.sum(axis=1, keepdims=True)
    return weights, shape


@summing
def _mean_log(excess: Floats, factor: float) -> float:
    total = 0.0
    for value in excess:
        total += log1p(factor * value)
    return total / len(excess)


@kernel
def _fit_pareto(excesses: MatrixIn) -> tuple[Vector, Vector]:
    """The shape and scale of each sorted row, by Zhang and Stephens (2009), with the shape drawn towards a half."""
    rows, count = excesses.shape
    out: Matrix = np.full((2, rows), np.nan)
    points = 30 + int(math.sqrt(count))
    factors, heights = np.empty(points), np.empty(points)
    for row in range(rows):
        excess, highest = excesses[row], -math.inf
        quartile = excess[int(count / 4 + 0.5) - 1]
        if not quartile > 0.0:
            continue
        for j in range(points):
            factors[j] = (math.sqrt(points / (j + 0.5)) - 1.0) / (3.0 * quartile) - 1.0 / excess[-1]
            shape = _mean_log(excess, factors[j])
            heights[j] = count * (math.log(factors[j] / shape) - shape - 1.0)
            highest = heights[j] if heights[j] > highest else highest
        factor = total = 0.0
        for j in range(points):
            weight = math.exp(heights[j] - highest) if heights[j] <= highest else 0.0
            factor, total = factor + weight * factors[j], total + weight
        shape = _mean_log(excess, factor / total)
        out[0, row] = (count * shape + _PRIOR_DRAWS * _PRIOR_SHAPE) / (count + _PRIOR_DRAWS)
        out[1, row] = shape * total / factor
    return out[0], out[1]
