"""A group effect: for each group, a vector of coefficients that is normal with sds and a correlation matrix.

The correlation matrix is given by its partial correlations on a C-vine, which the LKJ prior makes independent
(Lewandowski, Kurowicka and Joe 2009). Hyperparameters are the sds, then those in the order of `pairs`.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices, Matrix, MatrixIn, Pointer
from posterity_engine.compiled.kernel import Compiled, callback, inlined, kernel
from posterity_engine.formula.design import DesignRows, GroupRows


@inlined
def _fill_root(width: int, values: Floats, root: Floats) -> None:
    """The covariance's Cholesky factor, packed by rows."""
    for b in range(width):
        remaining, row = 1.0, b * (b + 1) // 2
        for a in range(b):
            partial = values[width + a * (2 * width - a - 1) // 2 + b - a - 1]
            root[row + a] = values[b] * partial * math.sqrt(remaining)
            remaining *= max(1.0 - partial * partial, 1e-14)
        root[row + b] = values[b] * math.sqrt(remaining)


@kernel
def _roots(width: int, values: MatrixIn) -> Matrix:
    roots = np.empty(values.shape)
    for k in range(len(values)):
        _fill_root(width, values[k], roots[k])
    return roots


def _precision(constants: Pointer, values: Pointer, out: Pointer) -> float:
    width, log_diagonal = int(constants[0]), 0.0
    _fill_root(width, values, out)
    for b in range(width):  # the factor's inverse, in its place
        row = b * (b + 1) // 2
        log_diagonal += math.log(out[row + b])
        out[row + b] = 1.0 / out[row + b]
        for a in range(b):
            total = 0.0
            for k in range(a, b):
                total += out[row + k] * out[k * (k + 1) // 2 + a]
            out[row + a] = -total * out[row + b]
    for b in range(width):  # and then inverse' inverse
        for a in range(b + 1):
            total = 0.0
            for k in range(b, width):
                total += out[k * (k + 1) // 2 + b] * out[k * (k + 1) // 2 + a]
            out[b * (b + 1) // 2 + a] = total
    return -constants[1] * log_diagonal


_PRECISION = callback(_precision, "group_precision")


@dataclass(frozen=True)
class GroupEffect:
    term: int  # its place among the design's group terms
    columns: list[int]  # of that term's design
    column_names: list[str]
    group: str  # with a suffix where two terms would give the same names
    level_count: int

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def size(self) -> int:
        return self.level_count * self.width

    @property
    def names(self) -> list[str]:
        return [f"{name}|{self.group}" for name in self.column_names]

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return [(a, b) for a in range(self.width) for b in range(a + 1, self.width)]

    @property
    def correlation_names(self) -> list[str]:
        return [f"cor({self.column_names[a]},{self.column_names[b]}|{self.group})" for a, b in self.pairs]

    @property
    def hyperparameter_count(self) -> int:
        return self.width + len(self.pairs)

    def on(self, rows: DesignRows) -> GroupRows:
        return rows.groups[self.term]

    def loadings(self, rows: DesignRows) -> Floats:
        """(width, rows): what multiplies the coefficients of each row's group."""
        return self.on(rows).design.matrix(slice(None))[self.columns]

    def pattern(self) -> tuple[Indices, Indices, Indices]:
        """The lower triangle of the prior precision: rows, columns, and which of `precision`'s values each holds."""
        rows, columns = np.tril_indices(self.width)
        first = np.arange(0, self.size, self.width)[:, None]
        return (first + rows).ravel(), (first + columns).ravel(), np.tile(np.arange(len(rows)), self.level_count)

    @property
    def precision(self) -> Compiled:
        """From `constants` and its hyperparameters, it writes the precision's distinct values, and returns half the
        log determinant."""
        return _PRECISION

    @property
    def constants(self) -> list[float]:
        return [self.width, self.level_count]

    def covariance_root(self, values: Floats) -> Floats:
        """(points, width, width), lower triangular: times its transpose it is a new group's covariance."""
        root = np.zeros((len(values), self.width, self.width))
        root[:, *np.tril_indices(self.width)] = _roots(self.width, np.ascontiguousarray(values))
        return root

    def correlations(self, values: Floats) -> Floats:
        """(points, pairs)."""
        root = self.covariance_root(values) / values[:, : self.width, None]
        return np.array([(root[:, a] * root[:, b]).sum(axis=1) for a, b in self.pairs]).T


def group_effects(rows: DesignRows) -> list[GroupEffect]:
    """`||` gives each column an effect of its own."""
    effects: list[GroupEffect] = []
    for index, (term, group) in enumerate(zip(rows.design.groups, rows.groups, strict=True)):
        names = [column.name for column in group.design.columns()]
        taken = {name for effect in effects for name in effect.names}
        suffixed = (term.name + (f".{repeat}" if repeat else "") for repeat in range(len(effects) + 1))
        label = next(each for each in suffixed if taken.isdisjoint(f"{name}|{each}" for name in names))
        for columns in [list(range(len(names)))] if term.is_correlated else [[j] for j in range(len(names))]:
            effects.append(GroupEffect(index, columns, [names[j] for j in columns], label, len(group.levels)))
    return effects
