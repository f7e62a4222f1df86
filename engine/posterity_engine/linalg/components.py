"""The connected components of a graph."""

import numpy as np

from posterity_engine.compiled.arrays import Integers
from posterity_engine.compiled.kernel import kernel


@kernel
def component_roots(size: int, rows: Integers, columns: Integers) -> Integers:
    """For each node of a graph with these edges, the least node that it is joined to."""
    root = np.arange(size)
    for entry in range(len(rows)):
        a, b = rows[entry], columns[entry]
        while a != b:
            a, b = max(a, b), min(a, b)
            above, root[a] = root[a], min(root[a], b)
            a = b if above == a else above
    for node in range(size):
        root[node] = root[root[node]]
    return root
