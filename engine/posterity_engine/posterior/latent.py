"""The posterior of the latent vector x, and the marginals of any linear combinations of it."""

import math
from typing import NamedTuple

import numpy as np

from posterity_engine.compiled.arrays import BLOCK, Matrix, MatrixIn, Stack, Vector, VectorIn
from posterity_engine.compiled.kernel import kernel
from posterity_engine.linalg.dense import multiply
from posterity_engine.linalg.rows import block_predictor, block_variance
from posterity_engine.posterior.mixture import Mixture

_SKEW_BLOCK = 32


class Latent(NamedTuple):
    """At each hyperparameter point: a mean, a covariance Σ = root' root, and third cumulants.

    The third cumulant of a'x is the sum over j of third[j] (a' Σ skew_rows[:, j])³ (Opper, Paquet and Winther 2013).
    """

    weight: Vector  # (points,)
    mean: Matrix  # (points, size)
    root: Stack  # (points, size, size)
    skew_rows: Matrix  # (size, kept rows)
    third: Matrix  # (points, kept rows)

    @classmethod
    def normal(cls, weight: Vector, mean: Matrix, root: Stack) -> "Latent":
        return cls(weight, mean, root, np.zeros((mean.shape[1], 0)), np.zeros((len(mean), 0)))


@kernel
def project(latent: Latent, design: MatrixIn, offset: VectorIn) -> Mixture:
    """The marginals of offset + design' x."""
    (points, size), total, kept = latent.mean.shape, len(offset), latent.third.shape[1]
    out = Mixture(latent.weight, np.empty((points, total)), np.empty((points, total)), np.zeros((points, total)))
    whitened, spread = np.empty((size, BLOCK)), np.empty((size, BLOCK))
    covariance = np.empty((_SKEW_BLOCK, BLOCK))
    for start in range(0, total, BLOCK):
        count = min(BLOCK, total - start)
        for k in range(points):
            sd, skew, third = out.sd[k, start : start + count], out.skew[k, start:], latent.third[k]
            block_predictor(design, offset, start, latent.mean[k], out.mean[k, start : start + count])
            block_variance(design, start, latent.root[k], whitened, sd)
            if kept:
                multiply(latent.root[k], True, whitened[:, :count], False, 0.0, spread[:, :count])
            for first in range(0, kept, _SKEW_BLOCK):
                rows = latent.skew_rows[:, first : first + _SKEW_BLOCK]
                multiply(rows, True, spread[:, :count], False, 0.0, covariance[: rows.shape[1], :count])
                for j in range(rows.shape[1]):
                    factor = third[first + j]
                    for i in range(count):
                        skew[i] += factor * covariance[j, i] * covariance[j, i] * covariance[j, i]
            for i in range(count):
                variance = sd[i]
                sd[i] = math.sqrt(variance)
                skew[i] = skew[i] / variance / sd[i] if variance > 0.0 else 0.0
    return out
