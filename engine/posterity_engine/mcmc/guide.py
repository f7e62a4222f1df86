"""What the approximation tells the sampler. It sets how fast the chains mix, and never where they go.

Each free hyperparameter gets a *score*, which is standard normal under its approximate marginal. The likelihood gets a
quadratic stand-in, whose height and slope follow the scores.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity_engine.compiled.arrays import Floats, Integers, Matrix, Vector
from posterity_engine.compiled.kernel import inlined
from posterity_engine.effects.layout import Recipe
from posterity_engine.inla.conditional import Conditional, Point
from posterity_engine.inla.hyper_marginal import curves_over_t
from posterity_engine.inla.lattice import Lattice
from posterity_engine.inla.problem import Problem, predictor
from posterity_engine.inla.quadratic import Quadratic, expand_rows
from posterity_engine.priors.hyperparameter import LAW_LENGTH

_REACH, _SPACING = 4.0, 0.25
_SCORES = np.arange(-_REACH, _REACH + _SPACING / 2, _SPACING)
FOLLOWED_SCORE = 3.0  # the stand-in stops following a score here
_MOST_POINTS = 48


class Guide(NamedTuple):
    knots: Matrix  # each free hyperparameter's t at evenly spaced scores
    laws: Matrix
    places: Integers  # among the values
    recipe: Recipe
    quadratic: Quadratic
    growth: Vector  # the quadratic is scaled by exp(growth' scores)
    tilts: Matrix  # and its gradient first gains tilts' scores


@inlined
def t_at(knots: Floats, score: float) -> tuple[float, float]:
    """With the log of its derivative. The end pieces go on for ever."""
    place = (score + _REACH) / _SPACING
    piece = int(min(max(place, 0.0), len(knots) - 2.0))
    rise = knots[piece + 1] - knots[piece]
    return knots[piece] + rise * (place - piece), math.log(rise / _SPACING)


def build_guide(conditional: Conditional, lattice: Lattice) -> tuple[Guide, Floats]:
    """With the correlation of the scores."""
    problem, count = conditional.problem, len(conditional.free)
    curves = curves_over_t(conditional, lattice)
    knots = np.reshape(
        [np.interp(special.ndtr(_SCORES), curve.cdf, curve.x) for curve in curves], (count, len(_SCORES))
    )
    rises = np.diff(knots)
    rises = np.maximum(rises, 0.2 * np.median(rises, axis=1, keepdims=True) + 1e-14)
    rises[:, :4], rises[:, -4:] = (rises[:, end].max(axis=1, keepdims=True) for end in (slice(6), slice(-6, None)))
    rebuilt, middle = np.cumsum(np.hstack([np.zeros((count, 1)), rises]), axis=1), [len(_SCORES) // 2]
    knots = rebuilt + knots[:, middle] - rebuilt[:, middle]

    ts, weight = np.reshape([point.t for point in lattice.points], (len(lattice.points), -1)), lattice.weight
    scores = np.reshape([np.interp(t, own, _SCORES) for t, own in zip(ts.T, knots, strict=False)], (count, len(ts))).T
    away = scores - weight @ scores
    covariance = away.T * weight @ away + 0.002 * np.eye(count)
    correlation = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))

    if problem.likelihood.is_normal:
        stand_in = conditional.quadratic, np.zeros(0), np.zeros((0, 0))
    else:
        chances = (np.arange(_MOST_POINTS) + 0.5) / _MOST_POINTS
        chosen, copies = np.unique(np.searchsorted(np.cumsum(weight), chances), return_counts=True)
        followed = np.clip(scores[chosen], -FOLLOWED_SCORE, FOLLOWED_SCORE)
        stand_in = _stand_in(problem, [lattice.points[k] for k in chosen], copies / _MOST_POINTS, followed)
    laws = np.reshape([each.law for each in conditional.free], (count, LAW_LENGTH))
    return Guide(knots, laws, np.array(conditional.places, np.int64), conditional.layout.recipe, *stand_in), correlation


def _stand_in(
    problem: Problem, points: list[Point], weight: Floats, scores: Floats
) -> tuple[Quadratic, Floats, Floats]:
    """Regresses the points' sites on their scores, such that each point keeps its mean."""
    features = np.column_stack([np.ones(len(points)), scores])
    ridge = np.diag([0.0] + [0.01] * scores.shape[1])
    regression = np.linalg.solve(features.T * weight @ features + ridge, features.T * weight)
    totals = [problem.weight @ np.maximum(point.q.precision, 0) + 1e-300 for point in points]
    growth = (regression @ np.log(totals))[1:]
    scales, origin = np.exp(scores @ growth), weight @ np.array([point.q.mean for point in points])
    precision, slopes = np.zeros(len(problem.y)), np.zeros((len(regression), len(problem.y)))
    for point, share in zip(points, weight / scales, strict=True):
        precision += share * np.maximum(point.q.precision, 0)
    precision += 1e-6 * precision.mean()
    centre = predictor(problem, origin)
    for point, scale, shares in zip(points, scales, regression.T, strict=True):
        eta = predictor(problem, point.q.mean)
        slopes += np.outer(shares, (point.q.shift - point.q.precision * eta) / scale + precision * (eta - centre))
    expansion, *tilted = (expand_rows(problem, slope, precision) for slope in slopes)
    tilts = np.reshape([each.gradient for each in tilted], (len(tilted), len(origin)))
    return Quadratic(origin, expansion), growth, tilts
