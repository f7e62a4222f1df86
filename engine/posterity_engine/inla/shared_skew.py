"""The skew of effects whose neighbouring elements move together.

`gather_local_skew` gives each element the third cumulants of its own rows alone. The smaller those rows' share of its
precision, the more its neighbours' rows can add, so that cumulant is multiplied by a + b (1 - share) / share. The sum
over every row is taken exactly for some rows at one point, and a and b are fitted to it for each kind of element.
"""

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.inla.problem import Gaussian, Problem
from posterity_engine.linalg.normal import SparseNormal
from posterity_engine.linalg.rows import pair_of
from posterity_engine.posterior.latent import Latent

_CELLS, _FEWEST_ROWS, _MOST_ROWS = 2**18, 18, 72
_RIDGE, _LEAST_SHARE = 1e-3, 1e-5


def share_skew(problem: Problem, parts: Indices, latent: Latent, k: int, q: Gaussian) -> tuple[Latent, Floats, float]:
    """`q` is point k. Also returns what each point's log p(y) gains, and the largest skewness that is still missed."""
    (own, others), share, missed = _fitted(problem, parts, q)
    variance = latent.covariance[:, : len(parts)] + 1e-300
    share = np.clip(share * np.maximum(variance / variance[k], 0.1), _LEAST_SHARE, 1)
    factors = own[parts] + others[parts] * (1 / share - 1)
    squared_skew, pairs = np.square(latent.local_third) * variance**3, 2 - 2 / (1 + latent.local_widening)
    single_rows = squared_skew - pairs
    gains = (factors * squared_skew - own[parts] * single_rows - pairs).sum(axis=1) / 12
    change = np.clip((np.square(factors) * squared_skew - np.square(own[parts]) * single_rows) / 2, -0.3, 0.5)
    scaled = latent._replace(local_third=latent.local_third * factors, local_widening=change / (1 - change))
    return scaled, gains, missed


def _fitted(problem: Problem, parts: Indices, q: Gaussian) -> tuple[Floats, Floats, float]:
    """a and b, each element's share, and the largest error of the fit."""
    (place, value, pair), slots = problem.effects, range(len(problem.effects.place))
    entries = [[place[a] if a == b else pair[pair_of(max(a, b), min(a, b))] for b in slots] for a in slots]
    pulls = np.array([(value * q.covariance[np.array(own)]).sum(axis=0) for own in entries]) * (value != 0)
    sd = np.sqrt(np.maximum((value * pulls).sum(axis=0), 1e-100))
    local = q.local_third[place] * (pulls / sd) ** 3
    explained = np.bincount(place.ravel(), (problem.weight * np.abs(q.precision) * pulls**2).ravel(), len(parts))
    share = np.clip(explained / (q.covariance[: len(parts)] + 1e-300), _LEAST_SHARE, 1)
    # A third of the rows have most skew, a third are spread over its range, and a third over the data.
    count = int(np.clip(_CELLS // (value.size + len(parts)), _FEWEST_ROWS, _MOST_ROWS))
    evenly = np.linspace(0, len(sd) - 1, count // 3).astype(int)
    order = np.argsort(np.abs(local).sum(axis=0))
    rows = np.unique(np.concatenate([order[-len(evenly) :], order[evenly], evenly]))
    loadings = np.zeros((len(parts), len(rows)))
    np.add.at(loadings, (place[:, rows], np.arange(len(rows))), value[:, rows] / sd[rows])
    solved = SparseNormal(problem.field.structure, q.entries).solve(loadings)
    covariance = sum(v[:, None] * solved[p] for p, v in zip(place, value, strict=True))
    true = (problem.weight * q.third) @ (covariance * covariance * covariance)
    features, local = np.zeros((2, parts.max() + 1, len(rows))), local[:, rows]
    for feature, terms in zip(features, (local, local * (1 / share[place[:, rows]] - 1)), strict=True):
        np.add.at(feature, (parts[place[:, rows]], np.arange(len(rows))), terms)
    features, start = features.reshape(-1, len(rows)), np.repeat([1.0, 0.0], parts.max() + 1)
    found, is_free = start.copy(), np.ones(len(start), bool)
    while is_free.any():  # least squares, with any coefficient that turns negative held at 0
        gram = features[is_free] @ features[is_free].T
        gram += np.diag(_RIDGE * np.diag(gram) + 1e-200)
        found = start * is_free
        found[is_free] += np.linalg.solve(gram, features[is_free] @ (true - found @ features))
        if not (found < 0).any():
            break
        is_free[found.argmin()], found = False, np.maximum(found, 0)
    return found.reshape(2, -1), share, float(np.abs(true - found @ features).max())
