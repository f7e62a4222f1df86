"""A group effect: for each group, a vector of coefficients that is normal with sds and a correlation matrix.

The correlation matrix is given by its partial correlations on a C-vine, which the LKJ prior makes independent
(Lewandowski, Kurowicka and Joe 2009). Hyperparameters are the sds, then those in the order of `pairs`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.formula.design import DesignRows, GroupRows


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

    def precision(self, values: Floats) -> tuple[Floats, Floats]:
        """For hyperparameters (points, count): the precision's distinct values, and half its log determinant."""
        if self.width == 1:
            return values**-2, -self.level_count * np.log(values[:, 0])
        root = self.covariance_root(values)
        inverse = np.linalg.inv(root / values[:, : self.width, None]) / values[:, None, : self.width]
        precision = inverse.transpose(0, 2, 1) @ inverse
        log_diagonal = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
        return precision[:, *np.tril_indices(self.width)], -self.level_count * log_diagonal

    def covariance_root(self, values: Floats) -> Floats:
        """(points, width, width), lower triangular: times its transpose it is a new group's covariance."""
        root, remaining = np.zeros((len(values), self.width, self.width)), np.ones((len(values), self.width))
        for (a, b), partial in zip(self.pairs, values[:, self.width :].T, strict=True):
            root[:, b, a] = partial * np.sqrt(remaining[:, b])
            remaining[:, b] *= np.maximum(1 - partial**2, 1e-14)
        root[:, range(self.width), range(self.width)] = np.sqrt(remaining)
        return root * values[:, : self.width, None]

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
