"""Each design column as a product of powers, which says its natural size and which columns are of lower order."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.formula.design import Column, DesignRows
from posterity_engine.formula.evaluate import Evaluator, arguments_of, option
from posterity_engine.formula.syntax import Node
from posterity_engine.formula.transforms import mean_and_sd
from posterity_engine.tables.columns import Factor

# A factor's indicator has the sd of a balanced one, however rare the level: a rare level's effect is no larger.
_INDICATOR_SIZE = 0.5


@dataclass(frozen=True)
class Monomial:
    powers: frozenset[tuple[str, int]]  # x² z is {(x, 1), (x, 2), (z, 1)}, so that a subset is of lower order
    size: float  # the product of its variables' sds, which no shift of theirs changes


def monomials(rows: DesignRows, columns: list[Column], evaluator: Evaluator, weight: Floats) -> list[Monomial]:
    """With no intercept, the levels of a factor that stands in for one are of order zero."""
    parts = {part for column in columns for part in column.parts}
    described = {part: _describe(rows, *part, evaluator, weight) for part in parts}
    stand_in = None if rows.design.terms.has_intercept else _first_main_factor(rows, columns)
    result = []
    for column in columns:
        powers: Counter[str] = Counter()
        size = 1.0
        for part in column.parts:
            size *= described[part][1]
            if part[0] != stand_in or len(column.parts) > 1:
                powers += described[part][0]
        result.append(Monomial(frozenset((atom, k + 1) for atom in powers for k in range(powers[atom])), size))
    return result


def _first_main_factor(rows: DesignRows, columns: list[Column]) -> int | None:
    mains = (column.parts[0][0] for column in columns if len(column.parts) == 1)
    return next((variable for variable in mains if isinstance(rows.values[variable], Factor)), None)


def _describe(
    rows: DesignRows, variable: int, position: int, evaluator: Evaluator, weight: Floats
) -> tuple[Counter[str], float]:
    node, value = rows.design.variables[variable], rows.values[variable]
    if isinstance(value, Factor):
        return Counter([node.text]), _INDICATOR_SIZE
    is_raw_power = node.is_call("poly") and option(arguments_of(node), "raw", False)
    atoms = atoms_of(arguments_of(node)["x"]) * (position + 1) if is_raw_power else atoms_of(node)
    if len(atoms) == 1:
        return Counter([atoms[0].text]), column_size(value[position], weight)
    sizes = [column_size(evaluator.numbers(atom), weight) for atom in atoms]
    return Counter(atom.text for atom in atoms if atom.kind != "number"), float(np.prod(sizes))


def atoms_of(node: Node) -> list[Node]:
    """The factors of a product such as I(x^2 * z), repeated by their powers."""
    if node.kind == "bracketed" or node.is_call("I"):
        return atoms_of(node.children[0])
    if node.kind == "chain" and set(node.value) == {"*"}:
        return [atom for child in node.children for atom in atoms_of(child)]
    if node.kind == "chain" and node.value == ("^",):
        base, exponent = node.children
        if exponent.kind == "number" and exponent.value in range(1, 10) and len(atoms := atoms_of(base)) < 10:
            return atoms * int(exponent.value)
    return [node]


def column_size(values: Floats, weight: Floats) -> float:
    """The sd; for two values half their gap, as for a factor; for one value, its size."""
    low, high = float(values.min()), float(values.max())
    if low == high:
        return abs(low) or 1.0
    if ((values == low) | (values == high)).all():
        return _INDICATOR_SIZE * (high - low)
    return mean_and_sd(values, weight)[1]
