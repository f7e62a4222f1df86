"""A normal distribution given by a sparse precision matrix, and perhaps conditioned on linear constraints."""

import math

import numpy as np

from posterity_engine.compiled.arrays import Floats, Integers, Matrix, Vector, VectorIn
from posterity_engine.compiled.kernel import kernel
from posterity_engine.linalg.sparse import Factor, empty_factor, factorise, select_inverse, solve_sparse
from posterity_engine.linalg.symbolic import Structure


class SparseNormal:
    """Mean zero and precision Q. With `constraints` A, it is conditioned on A x = 0 (by kriging: Rue and Held 2005)."""

    def __init__(self, structure: Structure, entries: Floats, constraints: Floats | None = None) -> None:
        self._structure = structure
        self._factor, half_log_determinant = _factorised(structure, entries)
        if math.isnan(half_log_determinant):
            raise np.linalg.LinAlgError("The precision is not positive definite.")
        # Of the precision within the constraints' subspace.
        self.log_determinant = 2 * half_log_determinant
        self._constraints = self._pull = np.zeros((0, len(structure.order)))
        if constraints is not None:
            pull = self.solve(constraints.T)
            root = np.linalg.cholesky(constraints @ pull)
            self._constraints, self._pull = np.linalg.solve(root, constraints), np.linalg.solve(root, pull.T)
            self.log_determinant += 2 * np.log(np.diag(root)).sum() - np.linalg.slogdet(constraints @ constraints.T)[1]

    def solve(self, right: Floats) -> Floats:
        """The covariance times a (size, any) matrix."""
        return self._constrained(right, forward=True)

    def draw(self, generator: np.random.Generator, count: int) -> Floats:
        """(size, count)."""
        return self._constrained(generator.standard_normal((len(self._structure.order), count)), forward=False)

    def covariance(self, rows: Integers, columns: Integers) -> Floats:
        """At the entries that the structure was analysed for."""
        entries = _selected(self._structure, self._factor)
        return entries - (self._pull[:, rows] * self._pull[:, columns]).sum(axis=0)

    def _constrained(self, right: Floats, forward: bool) -> Floats:
        solved = np.array(right, order="C")
        _solve(self._structure, self._factor, solved, forward)
        return solved - self._pull.T @ (self._constraints @ solved)


@kernel
def _factorised(structure: Structure, entries: VectorIn) -> tuple[Factor, float]:
    factor = empty_factor(structure)
    return factor, factorise(structure, entries, factor)


@kernel
def _solve(structure: Structure, factor: Factor, right: Matrix, forward: bool) -> None:
    solve_sparse(structure, factor, right, forward, True)


@kernel
def _selected(structure: Structure, factor: Factor) -> Vector:
    entries = np.empty(len(structure.position))
    select_inverse(structure, Factor(factor.values.copy(), factor.places, factor.block), entries)
    return entries
