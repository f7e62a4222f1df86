"""Rules for the expectation of a function of a standard normal variable.

A rule is chosen by `width`: the normal's sd over the distance in which the integrand changes shape. Narrow
integrands take Gauss-Hermite rules. Wide ones take the trapezoid rule, whose even nodes resolve a sharp edge anywhere.
"""

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.compiled.kernel import inlined


def _gauss_hermite(count: int) -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


def _trapezoid(step: float, reach: float) -> tuple[Floats, Floats]:
    nodes = np.linspace(-reach, reach, 2 * round(reach / step) + 1)
    weights = np.exp(-0.5 * nodes**2)
    return nodes, weights / weights.sum()


_RULES = [
    *(_gauss_hermite(count) for count in (2, 3, 4, 6, 10, 16)),
    *(_trapezoid(step, reach) for step, reach in ((0.4, 8.0), (1 / 8, 9.0), (1 / 32, 9.0))),
]
NODES = np.concatenate([nodes for nodes, _ in _RULES])
WEIGHTS = np.concatenate([weights for _, weights in _RULES])
LOG_WEIGHTS = np.log(WEIGHTS)
MOST_NODES = len(_RULES[-1][0])
_STARTS = np.cumsum([0, *(len(nodes) for nodes, _ in _RULES)])

# The widest integrand that each rule but the last takes: for moments to about 1e-6, for probabilities to about 1e-4.
_MOMENT_WIDTHS = np.array([-1.0, -1.0, 0.03, 0.12, 0.3, 0.6, 1.3, 4.0])
_PROBABILITY_WIDTHS = np.array([0.1, 0.25, 0.4, 0.6, 0.9, 1.3, 3.0, 10.0])


RULE_COUNT = len(_RULES)


@inlined
def _level(widths: Floats, width: float) -> int:
    level = 0
    for widest in widths:
        level += not width <= widest
    return level


@inlined
def nodes_of(level: int) -> tuple[int, int]:
    """The range of NODES and WEIGHTS that a rule takes up."""
    return _STARTS[level], _STARTS[level + 1]


@inlined
def moment_level(width: float) -> int:
    """The rule that gives the first three moments of a nearly normal density."""
    return _level(_MOMENT_WIDTHS, width)


@inlined
def probability_rule(width: float) -> tuple[int, int]:
    """The range of NODES and WEIGHTS that averages a distribution function."""
    return nodes_of(_level(_PROBABILITY_WIDTHS, width))
