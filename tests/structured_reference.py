"""Prior covariances of the smooth, temporal and spatial effects at sd 1, by dense algebra from their definitions.

Each is over `at`, for an effect whose constraints and scaling come from `seen`.
"""

import numpy as np
from scipy import interpolate, linalg, sparse


def _standardised(covariance, count, null, weight=None):
    """The first `count` places are the levels. Each realisation loses its regression there on the `null` columns."""
    weighted = null[:count].T * (1 if weight is None else weight)
    project = np.eye(len(covariance))
    project[:, :count] -= null @ np.linalg.solve(weighted @ null[:count], weighted)
    covariance = project @ covariance @ project.T
    return covariance[count:, count:] / np.exp(np.log(np.diag(covariance)[:count]).mean())


def rw1(seen, at):
    t = np.concatenate([np.unique(seen), at])
    return _standardised(-np.abs(t[:, None] - t), len(t) - len(at), np.ones((len(t), 1)))


def rw2(seen, at):
    """On whole numbers, without its trend."""
    t = np.concatenate([np.unique(seen), at]).astype(int)
    carried = np.maximum(t[:, None] - np.arange(t.min(), t.max()), 0.0)
    return _standardised(carried @ carried.T, len(t) - len(at), np.vander(t - t.mean(), 2))


def continuous_rw2(seen, at):
    t = np.concatenate([np.unique(seen), at])
    return _standardised(np.abs(t[:, None] - t) ** 3, len(t) - len(at), np.vander(t - t.mean(), 2))


def cyclic(order, period, seen, at):
    t = np.concatenate([np.unique(np.mod(seen, period)), np.mod(at, period)]).astype(int)
    differences = np.linalg.matrix_power(np.eye(period) - np.roll(np.eye(period), 1, 0), order)
    covariance = linalg.pinvh(differences.T @ differences, rtol=1e-12)[np.ix_(t, t)]
    return _standardised(covariance, len(t) - len(at), np.ones((len(t), 1)))


def ar1(rho, at):
    return rho ** np.abs(np.subtract.outer(at, at))


def besag(size, edges, at):
    adjacency = np.zeros((size, size))
    adjacency[*np.transpose(edges)] = adjacency[*np.transpose(edges)[::-1]] = 1
    covariance, components = np.eye(size), sparse.csgraph.connected_components(adjacency)[1]
    for component in np.flatnonzero(np.bincount(components) > 1):
        own = np.ix_(*[components == component] * 2)
        block = linalg.pinvh(np.diag(adjacency[own].sum(axis=0)) - adjacency[own], rtol=1e-10)
        covariance[own] = block / np.exp(np.log(np.diag(block)).mean())
    return covariance[np.ix_(at, at)]


def spline(seen, at, count):
    """Without its trend, within the range of at most 100 distinct values."""
    values, copies = np.unique(seen, return_counts=True)
    progress = (np.linspace(0, 1, len(values)) + (values - values[0]) / np.ptp(values)) / 2
    knots = np.pad(np.interp(np.linspace(0, 1, count - 2), progress, values), 3, "edge")
    basis, fine = interpolate.BSpline(knots, np.eye(count), 3), np.linspace(values[0], values[-1], 20_001)
    curvature, x = basis((fine[1:] + fine[:-1]) / 2, nu=2), np.concatenate([values, at])
    covariance = basis(x) @ linalg.pinvh(curvature.T @ curvature, rtol=1e-12) @ basis(x).T
    return _standardised(covariance, len(values), np.vander(x - x.mean(), 2), copies)


def lattice_edges(rows, columns):
    cell = np.arange(rows * columns).reshape(rows, columns)
    pairs = (cell[:, :-1], cell[:, 1:]), (cell[:-1], cell[1:])
    return np.vstack([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs]).tolist()


def draw(generator, covariance):
    values, axes = np.linalg.eigh(covariance)
    return axes @ (np.sqrt(np.maximum(values, 0)) * generator.normal(size=len(values)))
