"""A normal distribution given by a sparse precision matrix, and perhaps conditioned on linear constraints."""

import math

import numpy as np

from posterity_engine.compiled.arrays import Floats, Matrix, Vector, VectorIn
from posterity_engine.compiled.kernel import kernel
from posterity_engine.linalg.sparse import Factor, empty_factor, factorise, select_inverse, solve_sparse, tie
from posterity_engine.linalg.symbolic import Structure


class SparseNormal:
    """Mean zero, with a sparse precision, under the structure's constraints A x = 0."""

    def __init__(self, structure: Structure, entries: Floats) -> None:
        self._structure, self._entry_count = structure, len(entries)
        self._factor, half_log_determinant = _factorised(structure, entries)
        if math.isnan(half_log_determinant):
            raise np.linalg.LinAlgError("The precision is not positive definite.")
        # Of the precision within the constraints' subspace, and of A A'.
        self.log_determinant = 2 * half_log_determinant

    def solve(self, right: Floats) -> Floats:
        """The covariance times a (size, any) matrix."""
        return self._solved(right, forward=True)

    def draw(self, generator: np.random.Generator, count: int) -> Floats:
        """(size, count)."""
        return self._solved(generator.standard_normal((self._structure.size, count)), forward=False)

    def covariance(self) -> Floats:
        """At the precision's entries."""
        return _selected(self._structure, self._factor, self._entry_count)

    def _solved(self, right: Floats, forward: bool) -> Floats:
        solved = np.zeros((len(self._structure.order), right.shape[1]))
        solved[: len(right)] = right
        _solve(self._structure, self._factor, solved, forward)
        return solved[: len(right)]


@kernel
def _factorised(structure: Structure, entries: VectorIn) -> tuple[Factor, float]:
    factor = empty_factor(structure)
    return factor, factorise(structure, entries, factor)


@kernel
def _solve(structure: Structure, factor: Factor, right: Matrix, forward: bool) -> None:
    if not forward:
        tie(structure, factor, right)
    solve_sparse(structure, factor, right, forward, True)


@kernel
def _selected(structure: Structure, factor: Factor, count: int) -> Vector:
    entries = np.empty(count)
    select_inverse(structure, Factor(factor.values.copy(), factor.places, factor.block), entries)
    return entries
