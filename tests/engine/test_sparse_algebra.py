"""The sparse Cholesky against dense algebra."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

from posterity_engine.linalg.constraints import Constraints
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


def constrained(matrix, pins=()):
    which, place = np.nonzero(matrix)
    return Constraints(which, place, matrix[which, place], np.array(pins, int))


@settings(max_examples=80)
@given(st.sampled_from(["scattered", "dense", "crossed", "diagonal", "grid"]), st.integers(1, 420), st.integers(0, 9))
def test_matches_dense_algebra(kind, size, constraint_count):
    rng = np.random.default_rng(size)
    matrix, rows, columns = precision_on(pattern(kind, size, rng), rng)
    size, analysis = len(matrix), analyse(len(matrix), rows, columns, Constraints.none())
    structural = np.linalg.cholesky(
        np.where(matrix == 0, 0, -1e-3)[np.ix_(analysis.order, analysis.order)] + np.eye(size)
    )
    if kind != "grid":  # long paths underflow there
        assert_array_equal(analysis.counts, (structural != 0).sum(axis=0))
    # Each has an element of its own, and some of them only a few others.
    constraints = rng.normal(size=(min(constraint_count, size // 4), size))
    constraints *= rng.random(constraints.shape) < rng.choice([3 / size, 1], (len(constraints), 1))
    constraints[:, : len(constraints)] = np.eye(len(constraints))
    normal = SparseNormal(analyse(size, rows, columns, constrained(constraints)).structure(), matrix[rows, columns])
    free = linalg.null_space(constraints) if len(constraints) else np.eye(size)
    covariance, right = free @ np.linalg.solve(free.T @ matrix @ free, free.T), rng.normal(size=(size, 6))
    determinants = (np.linalg.slogdet(each)[1] for each in (free.T @ matrix @ free, constraints @ constraints.T))
    assert normal.log_determinant == pytest.approx(sum(determinants), abs=1e-8)
    assert_allclose(normal.covariance(), covariance[rows, columns], atol=1e-9)
    assert_allclose(normal.solve(right), covariance @ right, atol=1e-9)


def test_draws_have_the_covariance_and_meet_the_constraints(rng):
    matrix, rows, columns = precision_on(pattern("crossed", 60, rng), rng)
    constraints = np.vstack([np.ones(60), np.arange(60), np.arange(60) < 5])
    normal = SparseNormal(analyse(60, rows, columns, constrained(constraints)).structure(), matrix[rows, columns])
    draws, covariance = normal.draw(rng, 40_000), normal.solve(np.eye(60))
    assert_allclose(constraints @ draws, 0, atol=1e-9)
    sd = np.sqrt(np.diag(covariance))
    assert abs((np.cov(draws) - covariance) / np.outer(sd, sd)).max() < 5 * np.sqrt(2 / 40_000)


def test_constraints_make_a_singular_matrix_definite_and_stay_sparse():
    walk = np.diff(np.eye(6), axis=0).T @ np.diff(np.eye(6), axis=0)
    lower, sums = sparse.tril(sparse.block_diag([sparse.coo_array(walk)] * 5000)), constrained(np.ones((1, 6)), [5])
    analysis = analyse(30_000, lower.row.astype(int), lower.col.astype(int), sums.repeated(5000, 6))
    covariance = SparseNormal(analysis.structure(), lower.data).covariance()
    assert_allclose(covariance, np.linalg.pinv(walk)[lower.row % 6, lower.col % 6], atol=1e-12)
    assert analysis.counts.max() <= 3


def test_an_indefinite_matrix_is_refused():
    rows, columns = np.array([0, 1, 1]), np.array([0, 1, 0])
    with pytest.raises(np.linalg.LinAlgError):
        SparseNormal(analyse(2, rows, columns, Constraints.none()).structure(), np.array([1.0, 1.0, 2.0]))


def test_the_ordering_cuts_the_fill_of_a_grid():
    lower = sparse.tril(grid(80))
    assert analyse(6400, lower.row.astype(int), lower.col.astype(int), Constraints.none()).counts.sum() < 6400 * 80 / 3
