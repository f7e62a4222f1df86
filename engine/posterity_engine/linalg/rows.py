"""A design matrix applied to one block of data rows. Designs are (coefficients, rows), so rows vectorise."""

from posterity_engine.compiled.arrays import Floats
from posterity_engine.compiled.kernel import helper
from posterity_engine.linalg.dense import dot, multiply_lower


@helper
def block_predictor(design: Floats, offset: Floats, start: int, x: Floats, out: Floats) -> None:
    """out = offset + design' x, for len(out) rows from `start`."""
    count = len(out)
    shift = offset[start : start + count]
    for i in range(count):
        out[i] = shift[i]
    for j in range(len(x)):
        column, coefficient = design[j, start : start + count], x[j]
        for i in range(count):
            out[i] += coefficient * column[i]


@helper
def block_variance(design: Floats, start: int, root: Floats, whitened: Floats, out: Floats) -> None:
    """out = the diagonal of design' root' root design. Leaves root design in the first columns of `whitened`."""
    count = len(out)
    multiply_lower(root, design[:, start : start + count], whitened[:, :count])
    out[:] = 0.0
    for j in range(len(root)):
        for i in range(count):
            out[i] += whitened[j, i] * whitened[j, i]


@helper
def add_block_gradient(design: Floats, start: int, slope: Floats, gradient: Floats) -> None:
    """gradient += design slope."""
    for j in range(len(gradient)):
        gradient[j] += dot(design[j, start : start + len(slope)], slope)
