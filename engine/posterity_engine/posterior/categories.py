"""The probability of each category of an ordinal response, for new rows."""

import numpy as np
from scipy import special

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.compiled.quadrature import NODES, WEIGHTS, probability_rule
from posterity_engine.families.ordinal import category_probabilities
from posterity_engine.posterior.columns import Columns, summary_columns
from posterity_engine.posterior.mixture import Mixture, warped
from posterity_engine.posterior.posterior import Posterior
from posterity_engine.posterior.predictor import Behind
from posterity_engine.posterior.sample import Sample

_DRAWS, _GOLDEN_STRIDE = 987, 610  # Fibonacci numbers, which make an even lattice over two dimensions
_CELLS = 2**20


def category_columns(posterior: Posterior, behind: Behind, probabilities: list[float]) -> Columns:
    if not (levels := posterior.family.levels):
        return {}
    point, eta = _draws(behind.typical)
    parameters, stride, found = posterior.parameters[point].T, max(_CELLS // (len(eta) * len(levels)), 1), []
    for piece in (slice(start, start + stride) for start in range(0, eta.shape[1], stride)):
        if behind.averaged is None:
            chances = category_probabilities(posterior.link, eta[:, piece], parameters)
        else:
            sd = np.sqrt(behind.averaged[point, piece])
            nodes = range(*probability_rule(float(np.median(sd, axis=0).max()) * 3))
            chances = np.zeros((len(levels), *sd.shape))
            for k in nodes:
                chances += WEIGHTS[k] * category_probabilities(
                    posterior.link, eta[:, piece] + NODES[k] * sd, parameters
                )
        found.append([np.vstack([*each.moments(), each.quantiles(probabilities)]) for each in map(Sample, chances)])
    columns: Columns = {}
    for level, (mean, sd, *quantiles) in zip(levels, np.concatenate(found, axis=2), strict=True):
        columns |= summary_columns(f"probabilities[{level}]", mean, sd, 2, probabilities, np.array(quantiles))
    return columns


def _draws(predictor: Mixture | Sample) -> tuple[Indices, Floats]:
    """The point of each, and the predictors as (draws, rows). A mixture's are quasi-random."""
    if isinstance(predictor, Sample):
        return np.arange(len(predictor.draws)), predictor.draws
    places = np.arange(_DRAWS)
    point = np.searchsorted(np.cumsum(predictor.weight), (places + 0.5) / _DRAWS)
    scores = special.ndtri((places * _GOLDEN_STRIDE % _DRAWS + 0.5) / _DRAWS)
    eta = np.empty((_DRAWS, predictor.mean.shape[1]))
    for k in np.unique(point):
        eta[point == k] = warped(predictor, k, np.tile(scores[point == k], (eta.shape[1], 1))).T
    return point, eta
