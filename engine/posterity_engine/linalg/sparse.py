"""Supernodal Cholesky, solves and the selected inverse, for kernels.

A panel is [D⁻¹; B] for the factor's diagonal block D and the rows B below it. With D⁻¹ stored, every step on a wide
panel is a matrix product. Single columns, which most group terms consist of, take plain loops.
"""

import math
from typing import NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import Floats, Integers, Vector
from posterity_engine.compiled.kernel import allocating, helper, inlined, spliced
from posterity_engine.linalg.dense import copy, invert_cholesky, log_diagonal, multiply
from posterity_engine.linalg.symbolic import Structure, locate


class Factor(NamedTuple):
    values: Vector
    places: Integers  # workspace
    block: Vector  # workspace


@allocating
def empty_factor(structure: Structure) -> Factor:
    tallest, widest = structure.tallest, structure.widest
    return Factor(np.empty(structure.panel[-1]), np.empty(tallest, np.int64), np.empty((2 * tallest + widest) * widest))


@inlined
def _matrix(values: Floats, start: int, height: int, width: int) -> Floats:
    return values[start : start + height * width].reshape(height, width)


@inlined
def _sign(index: int, size: int) -> float:
    return 1.0 if index < size else -1.0


@helper
def factorise(structure: Structure, entries: Floats, factor: Factor) -> float:
    """L S L' = the matrix with these entries and its constraints. Returns log det L, or NaN if it is not definite."""
    order, first, owner, row_start, rows, panel, position = structure[:7]
    values, places, _ = factor
    values[:] = 0.0
    for entry in range(len(entries)):
        values[position[entry]] = entries[entry]
    for entry in range(len(structure.constraint_values)):
        values[position[len(entries) + entry]] = structure.constraint_values[entry]
    log_determinant, product, pairs = 0.0, 1.0, structure.pairs
    for s in range(len(first) - 1):
        width, at, stop = first[s + 1] - first[s], row_start[s] + first[s + 1] - first[s], row_start[s + 1]
        if width > 1:
            log_determinant += _factorise_panel(structure, s, factor)
            continue
        sign = _sign(order[first[s]], structure.size)
        if not sign * values[panel[s]] > 0.0:
            return math.nan
        inverse, base = 1.0 / math.sqrt(sign * values[panel[s]]), panel[s] - row_start[s]
        values[panel[s]], product = inverse, product * inverse
        if not 1e-100 < product < 1e100:  # a log for each column would cost more than the rest
            log_determinant, product = log_determinant - math.log(product), 1.0
        for k in range(at, stop):
            values[base + k] *= sign * inverse
        if stop - row_start[s] <= structure.tallest_mapped:
            for m in range(at, stop):
                column, value = values[base + m : base + stop], sign * values[base + m]
                for k in range(len(column)):
                    values[pairs[k]] -= value * column[k]
                pairs = pairs[len(column) :]
            continue
        while at < stop:
            own_stop = locate(first, row_start, rows, panel, owner[rows[at]], at, stop, places)
            for k in range(at, stop):
                target, value = places[k - at], sign * values[base + k]
                for m in range(at, min(k + 1, own_stop)):
                    values[target + rows[m]] -= value * values[base + m]
            at = own_stop
    return log_determinant - math.log(product)


@allocating
def _factorise_panel(structure: Structure, s: int, factor: Factor) -> float:
    first, owner, row_start, rows, panel = structure[1:6]
    values, places, block = factor
    width, at, stop = first[s + 1] - first[s], row_start[s] + first[s + 1] - first[s], row_start[s + 1]
    diagonal, below = (
        _matrix(values, panel[s], width, width),
        _matrix(values, panel[s] + width * width, stop - at, width),
    )
    if not invert_cholesky(diagonal, diagonal):
        return math.nan
    if at < stop:
        multiply(below, False, diagonal, True, 0.0, _matrix(block, 0, stop - at, width))
        _copy(block, 0, values, panel[s] + width * width, below.size)
    top = at
    while at < stop:
        own_stop = locate(first, row_start, rows, panel, owner[rows[at]], at, stop, places)
        update = _matrix(block, 0, stop - at, own_stop - at)
        multiply(below[at - top :], False, below[at - top : own_stop - top], True, 0.0, update)
        for k in range(stop - at):
            place, columns = places[k], rows[at : min(at + k + 1, own_stop)]
            for m in range(len(columns)):
                values[np.uint64(place + columns[m])] -= update[k, m]
        at = own_stop
    return -log_diagonal(diagonal)


@helper
def _copy(source: Floats, start: int, target: Floats, to: int, count: int) -> None:
    copy(source[start : start + count], target[to:])


@allocating
def solve_sparse(structure: Structure, factor: Factor, right: Floats, forward: bool, backward: bool) -> None:
    """right ← (L S L')⁻¹ right, which has a row for each multiplier too. Alone, the `forward` half is L⁻¹ and the
    `backward` half is L⁻ᵀ, which turns standard normal columns, once tied, into draws with that covariance."""
    order, first, _, row_start, rows, panel, _, tallest, widest = structure[:9]
    values, count, supernodes = factor.values, right.shape[1], len(first) - 1
    own, gathered = np.empty((2, widest, count)), np.empty((tallest if widest > 1 else 0, count))
    for step in range(0 if forward else supernodes, 2 * supernodes if backward else supernodes):
        is_forward = step < supernodes
        s = step if is_forward else 2 * supernodes - 1 - step
        width, at, stop = first[s + 1] - first[s], row_start[s] + first[s + 1] - first[s], row_start[s + 1]
        if width == 1:
            j, column = order[first[s]], values[panel[s] + 1 : panel[s + 1]]
            scale = values[panel[s]] * (_sign(j, structure.size) if is_forward and backward else 1.0)
            _solve_column(right, j, order, rows[at:stop], column, values[panel[s]], scale, is_forward)
            continue
        diagonal, below = (
            _matrix(values, panel[s], width, width),
            _matrix(values, panel[s] + width * width, stop - at, width),
        )
        given, solved, others = own[0, :width], own[1, :width], gathered[: stop - at]
        _gather(right, order, rows[row_start[s] : at], 1.0, given)
        if not is_forward and at < stop:
            _gather(right, order, rows[at:stop], -1.0, others)
            multiply(below, True, others, False, 1.0, given)
        multiply(diagonal, not is_forward, given, False, 0.0, solved)
        for k in range(width):
            for c in range(count):
                right[order[first[s] + k], c] = solved[k, c]
        if is_forward and at < stop:
            multiply(below, False, solved, False, 0.0, others)
            for k in range(at, stop):
                for c in range(count):
                    right[order[rows[k]], c] -= others[k - at, c]


@spliced
def _solve_column(
    right: Floats,
    j: int,
    order: Integers,
    rows: Integers,
    below: Floats,
    inverse: float,
    scale: float,
    is_forward: bool,
) -> None:
    """Loops over a few right sides would spend their time starting, so those go four at a time."""
    grouped = right.shape[1] // 4 * 4
    for c in range(0, grouped, 4):
        own = right[j, c:]
        a, b, d, e = own[0], own[1], own[2], own[3]
        for k in range(len(rows)):
            other, factor = right[np.uint64(order[np.uint64(rows[k])]), c:], below[k]
            if is_forward:
                factor *= inverse
                other[0], other[1] = other[0] - factor * a, other[1] - factor * b
                other[2], other[3] = other[2] - factor * d, other[3] - factor * e
            else:
                a, b, d, e = a - factor * other[0], b - factor * other[1], d - factor * other[2], e - factor * other[3]
        own[0], own[1], own[2], own[3] = a * scale, b * scale, d * scale, e * scale
    for c in range(grouped, right.shape[1]):
        value = right[j, c]
        for k in range(len(rows)):
            place = np.uint64(order[np.uint64(rows[k])])
            if is_forward:
                right[place, c] -= below[k] * (value * inverse)
            else:
                value -= below[k] * right[place, c]
        right[j, c] = value * scale


@spliced
def tie(structure: Structure, factor: Factor, scores: Floats) -> None:
    """Sets the multipliers' rows so that L⁻ᵀ `scores` meets the constraints.

    They are orthonormal combinations of the other rows: just those that the constrained draw no longer depends on.
    """
    ties, size = structure.ties, structure.size
    scores[size:] = 0.0
    for k in range(len(ties)):
        multiplier, source, value = ties[k, 0], ties[k, 1], factor.values[ties[k, 2]]
        for c in range(scores.shape[1]):
            if source == multiplier:
                scores[multiplier, c] *= value
            else:
                scores[multiplier, c] += _sign(source, size) * value * scores[source, c]


@spliced
def untie_gradient(structure: Structure, factor: Factor, gradient: Floats) -> None:
    """The transpose of `tie`, for one column."""
    ties = structure.ties
    for k in range(len(ties) - 1, -1, -1):
        multiplier, source, value = ties[k, 0], ties[k, 1], factor.values[ties[k, 2]]
        if source == multiplier:
            gradient[multiplier, 0] *= value
        else:
            gradient[source, 0] += _sign(source, structure.size) * value * gradient[multiplier, 0]


@helper
def _gather(right: Floats, order: Integers, rows: Integers, sign: float, out: Floats) -> None:
    for k in range(len(rows)):
        for c in range(right.shape[1]):
            out[k, c] = sign * right[order[rows[k]], c]


@helper
def select_inverse(structure: Structure, factor: Factor, entries: Floats) -> None:
    """Writes the inverse's elements at the matrix's entries (Takahashi, Fagan and Chen 1973). Overwrites the factor.

    From the last supernode back: with Y = B D⁻¹ and the inverse S over B's rows, the panel is [D⁻ᵀ D⁻¹ + Y' S Y; -S Y].
    """
    order, first, owner, row_start, rows, panel, position = structure[:7]
    values, places, pulled = factor
    mapped = len(structure.pairs)
    for s in range(len(first) - 2, -1, -1):
        if first[s + 1] - first[s] > 1:
            _invert_panel(structure, s, factor)
            continue
        top, stop, base, inverse = row_start[s] + 1, row_start[s + 1], panel[s] - row_start[s], values[panel[s]]
        for k in range(stop - top):
            pulled[k] = 0.0
        at = top
        if stop - row_start[s] <= structure.tallest_mapped:
            at, mapped = stop, mapped - (stop - top) * (stop - top + 1) // 2
            pairs = structure.pairs[mapped:]
            for m in range(top, stop):
                column, later, total = values[base + m : base + stop], pulled[m - top :], 0.0
                value, own = column[0], later[0]
                for k in range(len(column)):
                    total += values[pairs[k]] * column[k]
                    later[k] += values[pairs[k]] * value
                later[0], pairs = own + total, pairs[len(column) :]
        while at < stop:
            own_stop = locate(first, row_start, rows, panel, owner[rows[at]], at, stop, places)
            for k in range(at, stop):
                source, value, total = places[k - at], values[base + k], 0.0
                for m in range(at, min(k, own_stop)):
                    total += values[source + rows[m]] * values[base + m]
                    pulled[m - top] += values[source + rows[m]] * value
                pulled[k - top] += total + (values[source + rows[k]] * value if k < own_stop else 0.0)
            at = own_stop
        total = _sign(order[first[s]], structure.size)
        for k in range(top, stop):
            total += values[base + k] * pulled[k - top]
            values[base + k] = -inverse * pulled[k - top]
        values[panel[s]] = inverse * inverse * total
    for entry in range(len(entries)):
        entries[entry] = values[position[entry]]


@allocating
def _invert_panel(structure: Structure, s: int, factor: Factor) -> None:
    first, owner, row_start, rows, panel = structure[1:6]
    values, places, block = factor
    width, top, stop = first[s + 1] - first[s], row_start[s] + first[s + 1] - first[s], row_start[s + 1]
    height = stop - top
    diagonal, below = _matrix(values, panel[s], width, width), _matrix(values, panel[s] + width * width, height, width)
    corner, scaled = _matrix(block, 0, width, width), _matrix(block, width * width, height, width)
    multiply(diagonal, True, diagonal, False, 0.0, corner)
    if height:
        multiply(below, False, diagonal, False, 0.0, scaled)
        below[:] = 0.0
        at = top
        while at < stop:  # S is gathered one target's columns at a time, and never whole
            own_stop = locate(first, row_start, rows, panel, owner[rows[at]], at, stop, places)
            count, here = own_stop - at, at - top
            strip = _matrix(block, width * width + height * width, stop - at, count)
            for k in range(stop - at):
                place, columns = places[k], rows[at : min(at + k + 1, own_stop)]
                for m in range(len(columns)):
                    strip[k, m] = values[np.uint64(place + columns[m])]
                for m in range(k if k < count else 0):
                    strip[m, k] = strip[k, m]
            multiply(strip, False, scaled[here : here + count], False, 1.0, below[here:])
            if own_stop < stop:
                multiply(strip[count:], True, scaled[here + count :], False, 1.0, below[here : here + count])
            at = own_stop
        multiply(scaled, True, below, False, 1.0, corner)
        for k in range(panel[s] + width * width, panel[s + 1]):
            values[k] = -values[k]
    _copy(block, 0, values, panel[s], width * width)
