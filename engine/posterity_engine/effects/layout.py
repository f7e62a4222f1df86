"""All of a model's effects as one latent vector u, and their hyperparameters as one row of kernel parameters."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices, IntegerMatrix, Matrix, MatrixIn, Vector
from posterity_engine.compiled.intrinsics import invoke
from posterity_engine.compiled.kernel import helper, kernel
from posterity_engine.effects.group import GroupEffect
from posterity_engine.formula.design import DesignRows
from posterity_engine.formula.groups import UNSEEN
from posterity_engine.linalg.rows import EffectRows


class Recipe(NamedTuple):
    """How a kernel turns hyperparameter values into `Layout.parameters`."""

    steps: IntegerMatrix  # for each effect: its `precision`, and where its constants, values and parameters start
    constants: Vector
    leading: int
    length: int


@helper
def fill_parameters(recipe: Recipe, values: Floats, out: Floats) -> None:
    for j in range(recipe.leading):
        out[j] = values[j]
    out[-1] = 0.0
    for k in range(len(recipe.steps)):
        step = recipe.steps[k]
        out[-1] += invoke(step[0], (recipe.constants[step[1] :], values[step[2] :], out[step[3] :]))


@kernel
def _all_parameters(recipe: Recipe, values: MatrixIn) -> Matrix:
    out = np.empty((len(values), recipe.length))
    for k in range(len(values)):
        fill_parameters(recipe, values[k], out[k])
    return out


class Layout:
    """Hyperparameter `values` are (points, count): the family's `leading` ones, then each effect's."""

    def __init__(self, effects: list[GroupEffect], leading: int) -> None:
        self.effects, self.leading = effects, leading
        self.size, self.starts = 0, [0] * len(effects)
        # Eliminating the term with most groups first leaves the smallest dense corner.
        for index in sorted(range(len(effects)), key=lambda index: -effects[index].level_count):
            self.starts[index], self.size = self.size, self.size + effects[index].size

    @cached_property
    def places(self) -> dict[str, Indices]:
        """For each effect's name, where its levels are in u."""
        return {
            name: np.arange(start + column, start + effect.size, effect.width)
            for effect, start in zip(self.effects, self.starts, strict=True)
            for column, name in enumerate(effect.names)
        }

    def split(self, values: Floats) -> Iterator[tuple[GroupEffect, Floats]]:
        start = self.leading
        for effect in self.effects:
            yield effect, values[:, start : start + effect.hyperparameter_count]
            start += effect.hyperparameter_count

    def parameters(self, values: Floats) -> Floats:
        """What kernels take: the family's values, each effect's `precision`, and last half the log determinant."""
        return _all_parameters(self.recipe, values) if self.effects else values

    @cached_property
    def recipe(self) -> Recipe:
        steps, constants, value, parameter = [], list[float](), self.leading, self.leading
        for effect in self.effects:
            steps.append([effect.precision.address, len(constants), value, parameter])
            constants += effect.constants
            value, parameter = value + effect.hyperparameter_count, parameter + int(effect.pattern()[2].max()) + 1
        return Recipe(np.array(steps, np.int64).reshape(-1, 4), np.array(constants, float), self.leading, parameter + 1)

    @cached_property
    def prior_pattern(self) -> tuple[Indices, Indices]:
        """The `key` of each entry of the prior precision, and its value's place among the `parameters`."""
        keys, places = [np.zeros(0, np.intp)], [np.zeros(0, np.intp)]
        for effect, start, taken in zip(self.effects, self.starts, self.recipe.steps[:, 3], strict=True):
            rows, columns, which = effect.pattern()
            keys.append(self.key(rows + start, columns + start))
            places.append(which + taken)
        return np.concatenate(keys), np.concatenate(places)

    def key(self, a: Indices, b: Indices) -> Indices:
        """One number for an entry of a symmetric matrix over u. Sorted keys put the diagonal first, in order."""
        return np.abs(a - b) * self.size + np.minimum(a, b)

    def unkey(self, keys: Indices) -> tuple[Indices, Indices]:
        gap, low = np.divmod(keys, max(self.size, 1))
        return low + gap, low

    def rows(self, design: DesignRows, known_keys: Indices) -> tuple[EffectRows, Indices]:
        """The design of u, which is zero for an unseen group; and the sorted keys, known or new, that it refers to."""
        if not self.effects:
            return EffectRows.none(design.count), known_keys
        indices, values = [], []
        for effect, start in zip(self.effects, self.starts, strict=True):
            codes = effect.on(design).codes
            indices.append(start + np.maximum(codes, 0) * effect.width + np.arange(effect.width)[:, None])
            values.append(effect.loadings(design) * (codes != UNSEEN))
        index, value = np.vstack(indices), np.vstack(values)
        a, b = np.tril_indices(len(index), -1)
        pairs = np.where(value[a] * value[b] == 0, 0, self.key(index[a], index[b]))
        keys, place = np.unique(np.concatenate([known_keys, pairs.ravel()]), return_inverse=True)
        return EffectRows(index, value, place[len(known_keys) :].reshape(pairs.shape)), keys
