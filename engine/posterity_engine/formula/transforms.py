"""Transforms that learn from the fitted rows. What they learn is plain JSON, and is all that new rows need."""

import itertools
import math

import numpy as np

from posterity_engine.compiled.arrays import Floats


def mean_and_sd(values: Floats, weight: Floats) -> tuple[float, float]:
    """As for the rows repeated `weight` times. The sd of one row is 0."""
    total = float(weight.sum())
    mean = float(values[0] + weight @ (values - values[0]) / total)
    centred = values - mean
    return mean, math.sqrt(float((weight * centred) @ centred) / max(total - 1, 1))


def learn_polynomial(values: Floats, weight: Floats, degree: int) -> list[list[float]]:
    """The recurrence of R's poly(): for each degree, the centre and the norm of its orthonormal polynomial."""
    steps = [[0.0, math.sqrt(float(weight.sum()))]]
    previous, current = np.zeros_like(values), np.full_like(values, 1 / steps[0][1])
    for _ in range(degree):
        centre = float((weight * values) @ current**2)
        following = (values - centre) * current - steps[-1][1] * previous
        steps.append([centre, math.sqrt(float(weight @ following**2))])
        previous, current = current, following / steps[-1][1]
    return steps


def apply_polynomial(values: Floats, steps: list[list[float]]) -> Floats:
    """One row of the result per degree."""
    basis = [np.zeros_like(values), np.full_like(values, 1 / steps[0][1])]
    for (_, previous_norm), (centre, norm) in itertools.pairwise(steps):
        basis.append(((values - centre) * basis[-1] - previous_norm * basis[-2]) / norm)
    return np.array(basis[2:])
