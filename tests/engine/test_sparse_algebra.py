"""The sparse Cholesky against dense algebra."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

from posterity_engine.linalg.normal import SparseNormal
from posterity_engine.linalg.symbolic import analyse


def grid(side):
    line = sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(line, line)


def pattern(kind, size, rng):
    if kind == "grid":
        return grid(int(np.sqrt(size))).toarray() != 0
    linked = rng.random((size, size)) < {"scattered": 2 / size, "dense": 0.5, "crossed": 0.08, "diagonal": 0}[kind]
    if kind == "crossed":
        linked[: size // 2, : size // 2] = linked[size // 2 :, size // 2 :] = False
    return linked | linked.T


def precision_on(linked, rng):
    lower = np.tril(linked * rng.normal(size=linked.shape), -1)
    matrix = lower + lower.T
    matrix[np.diag_indices(len(matrix))] = abs(matrix).sum(axis=1) + rng.uniform(0.01, 1, len(matrix))
    rows, columns = (rng.permutation(np.argwhere(np.tril(matrix)))).T.copy()
    return matrix, rows, columns


@settings(max_examples=80)
@given(st.sampled_from(["scattered", "dense", "crossed", "diagonal", "grid"]), st.integers(1, 420), st.integers(0, 3))
def test_matches_dense_algebra(kind, size, constraint_count):
    rng = np.random.default_rng(size)
    matrix, rows, columns = precision_on(pattern(kind, size, rng), rng)
    size, analysis = len(matrix), analyse(len(matrix), rows, columns)
    structural = np.linalg.cholesky(
        np.where(matrix == 0, 0, -1e-3)[np.ix_(analysis.order, analysis.order)] + np.eye(size)
    )
    if kind != "grid":  # long paths underflow there
        assert_array_equal(analysis.counts, (structural != 0).sum(axis=0))
    constraints = rng.normal(size=(constraint_count, size)) if 0 < constraint_count < size else None
    normal = SparseNormal(analysis.structure(), matrix[rows, columns], constraints)
    free = np.eye(size) if constraints is None else linalg.null_space(constraints)
    covariance, right = free @ np.linalg.solve(free.T @ matrix @ free, free.T), rng.normal(size=(size, 3))
    assert normal.log_determinant == pytest.approx(np.linalg.slogdet(free.T @ matrix @ free)[1], abs=1e-8)
    assert_allclose(normal.covariance(rows, columns), covariance[rows, columns], atol=1e-9)
    assert_allclose(normal.solve(right), covariance @ right, atol=1e-9)


def test_draws_have_the_covariance_and_sum_to_zero(rng):
    matrix, rows, columns = precision_on(pattern("crossed", 60, rng), rng)
    normal = SparseNormal(analyse(60, rows, columns).structure(), matrix[rows, columns], np.ones((1, 60)))
    draws, covariance = normal.draw(rng, 40_000), normal.solve(np.eye(60))
    assert_allclose(draws.sum(axis=0), 0, atol=1e-9)
    sd = np.sqrt(np.diag(covariance))
    assert abs((np.cov(draws) - covariance) / np.outer(sd, sd)).max() < 5 * np.sqrt(2 / 40_000)


def test_an_indefinite_matrix_is_refused():
    rows, columns = np.array([0, 1, 1]), np.array([0, 1, 0])
    with pytest.raises(np.linalg.LinAlgError):
        SparseNormal(analyse(2, rows, columns).structure(), np.array([1.0, 1.0, 2.0]))


def test_the_ordering_cuts_the_fill_of_a_grid():
    lower = sparse.tril(grid(80))
    assert analyse(6400, lower.row.astype(int), lower.col.astype(int)).counts.sum() < 6400 * 80 / 3
