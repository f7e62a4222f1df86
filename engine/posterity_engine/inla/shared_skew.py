"""The skew of effects whose neighbouring elements move together.

`gather_local_skew` gives each element the third cumulants of its own rows alone. Here the sum over every row is taken
exactly, for some rows at one point, and each kind of element's share is scaled to match it.
"""

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.inla.problem import Gaussian, Problem
from posterity_engine.linalg.normal import SparseNormal
from posterity_engine.linalg.rows import pair_of
from posterity_engine.posterior.latent import Latent

_CELLS, _FEWEST_ROWS, _MOST_ROWS = 2**18, 12, 48
_RIDGE = 1e-3


def share_skew(problem: Problem, parts: Indices, latent: Latent, k: int, q: Gaussian) -> tuple[Latent, Floats, float]:
    """`q` is point k. Also returns what each point's log p(y) gains, and the largest skewness that is still missed."""
    factors, missed = _factors(problem, parts, q)
    variance = latent.covariance[:, : len(parts)] + 1e-300
    sizes = np.array([np.log(variance[:, parts == part]).mean(axis=1) for part in range(len(factors))]).T
    # A narrower effect is smoother, so more rows are neighbours.
    factors = np.where(factors > 1, 1 + (factors - 1) * np.exp(np.minimum(sizes[k] - sizes, 2)), factors)
    factors = factors.take(parts, axis=1)
    squared_skew, pairs = np.square(latent.local_third) * variance**3, 2 - 2 / (1 + latent.local_widening)
    single_rows, lesser = squared_skew - pairs, np.minimum(factors, 1)
    gains = (factors * squared_skew - lesser * single_rows - pairs).sum(axis=1) / 12
    change = np.clip((np.square(factors) * squared_skew - np.square(lesser) * single_rows) / 2, -0.3, 0.5)
    scaled = latent._replace(local_third=latent.local_third * factors, local_widening=change / (1 - change))
    return scaled, gains, missed


def _factors(problem: Problem, parts: Indices, q: Gaussian) -> tuple[Floats, float]:
    (place, value, pair), slots = problem.effects, range(len(problem.effects.place))
    entries = [[place[a] if a == b else pair[pair_of(max(a, b), min(a, b))] for b in slots] for a in slots]
    pulls = np.array([(value * q.covariance[np.array(own)]).sum(axis=0) for own in entries]) * (value != 0)
    sd = np.sqrt(np.maximum((value * pulls).sum(axis=0), 1e-100))
    local = q.local_third[place] * (pulls / sd) ** 3
    # Half the rows are spread over the range of skews, and half over the data.
    count = int(np.clip(_CELLS // (value.size + len(parts)), _FEWEST_ROWS, _MOST_ROWS))
    evenly = np.linspace(0, len(sd) - 1, count // 2).astype(int)
    rows = np.unique([np.argsort(np.abs(local.sum(axis=0)))[evenly], evenly])
    loadings = np.zeros((len(parts), len(rows)))
    np.add.at(loadings, (place[:, rows], np.arange(len(rows))), value[:, rows] / sd[rows])
    solved = SparseNormal(problem.field.structure, q.entries).solve(loadings)
    covariance = sum(v[:, None] * solved[p] for p, v in zip(place, value, strict=True))
    true = (problem.weight * q.third) @ (covariance * covariance * covariance)
    by_part = np.zeros((len(rows), parts.max() + 1))
    np.add.at(by_part, (np.arange(len(rows)), parts[place[:, rows]]), local[:, rows])
    gram = by_part.T @ by_part
    gram += np.diag(_RIDGE * np.diag(gram) + 1e-200)
    factors = np.maximum(1 + np.linalg.solve(gram, (true - by_part.sum(axis=1)) @ by_part), 0)
    return factors, float(np.abs(true - by_part @ factors).max())
