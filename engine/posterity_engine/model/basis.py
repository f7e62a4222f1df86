"""Coordinates in which the design's columns are orthogonal and the prior is diagonal.

Engines see only these, so units, years near 2000, collinear columns and very tight priors cost them no accuracy.
"""

from dataclasses import dataclass

import numpy as np

from posterity_engine.compiled.arrays import Floats, Mask
from posterity_engine.control import Control
from posterity_engine.errors import InputError
from posterity_engine.formula.design import DesignRows
from posterity_engine.priors.coefficients import Geometry, JointPrior

# A column is looked at again when earlier ones explain all but _DOUBTFUL of its variance, and is aliased when what
# they leave is within _ROUNDING of the terms that cancel.
_DOUBTFUL, _ROUNDING = 1e-8, 1e-13


def measure(rows: DesignRows, weight: Floats, control: Control) -> Geometry:
    total, has_intercept = weight.sum(), rows.design.terms.has_intercept
    # Sums are taken about the first row, which is near enough to the mean to lose no digits.
    origin = rows.matrix(slice(0, 1))[:, 0] * has_intercept

    def sums(piece: slice) -> tuple[Floats, Floats]:
        with np.errstate(all="ignore"):
            matrix, root_weight = rows.matrix(piece), np.sqrt(weight[piece])
            matrix -= origin[:, None]
            matrix *= root_weight
            return matrix @ root_weight, matrix @ matrix.T

    mean, gram = np.zeros(rows.width), np.zeros((rows.width, rows.width))
    for first, second in control.map(sums, rows.pieces(), rows.count * rows.width**2):
        mean += first / total
        gram += second / total
    if not np.abs(gram).max() < 1e200:
        raise InputError("not_finite", "The covariates, or their products, pass 1e100 in size. Rescale them.")
    if not has_intercept:
        return Geometry(origin, gram)
    centre = origin + mean
    centre[0] = 0.0
    return Geometry(centre, gram - np.outer(mean, mean))


def orthonormalise(rows: DesignRows, weight: Floats, geometry: Geometry, keep: Mask) -> tuple[Floats, Mask]:
    """Returns a matrix whose columns are values of the kept coefficients, and which of them are aliased.

    The design times an aliased one is zero; times the others it is orthogonal, with a mean square of 1.
    """
    centre, gram = geometry.centre[keep], geometry.gram[np.ix_(keep, keep)]
    is_centred = rows.design.terms.has_intercept and keep[0]
    if is_centred:
        gram[0, 0] = 1.0
    else:
        gram += np.outer(centre, centre)
    directions, is_doubtful = _gram_schmidt(gram, _DOUBTFUL * np.diag(gram))
    if is_centred:
        directions[:, 0] -= directions @ centre
    if not is_doubtful.any():
        return directions.T, is_doubtful
    # A Gram matrix holds half the digits of its columns. A second pass, on nearly orthogonal ones, recovers the rest.
    turned = (directions @ rows.matrix(piece)[keep] * np.sqrt(weight[piece] / weight.sum()) for piece in rows.pieces())
    rounding = _ROUNDING * np.abs(directions) @ np.sqrt(np.diag(gram) + is_centred * centre**2)
    again, is_aliased = _gram_schmidt(np.asarray(sum(each @ each.T for each in turned)), rounding**2)
    return (again @ directions).T, is_aliased


def _gram_schmidt(gram: Floats, floor: Floats) -> tuple[Floats, Mask]:
    """A direction in each row. One with less than its `floor` left of its mean square is left unscaled and marked."""
    directions, is_lost = np.zeros_like(gram), np.zeros(len(gram), bool)
    for j in range(len(gram)):
        earlier = directions[:j, :j]
        overlap = earlier @ gram[j, :j] * ~is_lost[:j]
        remaining = gram[j, j] - overlap @ overlap
        directions[j, :j], directions[j, j] = -overlap @ earlier, 1.0
        is_lost[j] = remaining <= floor[j]
        directions[j] /= 1.0 if is_lost[j] else np.sqrt(remaining)
    return directions, is_lost


@dataclass(frozen=True)
class Basis:
    """β = `shift` + `transform` x. The prior makes `prior_root` * x - `prior_target` standard normal; 0 is flat."""

    shift: Floats
    transform: Floats
    prior_root: Floats
    prior_target: Floats
    unseen: Floats  # orthonormal directions of x, as columns, that change no fitted row

    def project(self, rows: DesignRows, piece: slice) -> tuple[Floats, Floats]:
        """The design and the offset of x."""
        matrix = rows.matrix(piece)
        return self.transform.T @ matrix, rows.offset[piece] + self.shift @ matrix


def build_basis(directions: Floats, is_aliased: Mask, is_free: Mask, shift: Floats, prior: JointPrior) -> Basis:
    """Rotates `directions`, which keeps the design orthogonal, until the prior is diagonal."""
    transform = np.zeros((len(is_free), len(directions)))
    transform[is_free] = directions
    # Only the prior informs an aliased direction, so the prior sets its scale.
    transform[:, is_aliased] /= np.linalg.norm(prior.root @ transform[:, is_aliased], axis=0)
    left, singular, rotation = np.linalg.svd(prior.root @ transform)
    root, target = np.zeros((2, len(directions)))
    root[: len(singular)], target[: len(singular)] = singular, (prior.target - prior.root @ shift) @ left
    return Basis(shift, transform @ rotation.T, root, target, rotation[:, is_aliased])
