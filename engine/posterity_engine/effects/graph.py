"""A graph as a request states it, checked."""

import itertools
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from posterity_engine.compiled.arrays import Indices
from posterity_engine.errors import InputError, listed, quoted
from posterity_engine.tables.columns import label, sorted_factor


def read_graph(name: str, graph: Any) -> tuple[list[str], Indices]:
    """The nodes in order, and each edge once as a column of two places. An edge from a node to itself is ignored."""

    def refuse(reason: str) -> NoReturn:
        raise InputError("invalid_graph", f"The graph {quoted(name)} {reason}", field=f"graphs.{name}")

    if not isinstance(graph, dict) or not isinstance(graph.get("edges"), list):
        refuse('must be an object such as {"edges": [["a", "b"], ["b", "c"]], "nodes": ["island"]}.')
    if unknown := [key for key in graph if key not in ("edges", "nodes")]:
        refuse(f"has {listed(unknown)}; it takes 'edges' and 'nodes'.")
    edges, nodes = graph["edges"], graph.get("nodes", [])
    if not isinstance(nodes, list):
        refuse("must have a list as its `nodes`.")
    if not edges:
        refuse("has no edges. For areas that are independent, use a group term such as (1 | area).")
    if set(map(type, edges)) != {list} or set(map(len, edges)) != {2}:
        place = next(k for k, edge in enumerate(edges) if type(edge) is not list or len(edge) != 2)
        refuse(f"has {quoted(edges[place])} as edge {place + 1}, which is not a list of two nodes.")
    ends = [*itertools.chain.from_iterable(edges), *nodes]
    kinds = set(map(type, ends))
    if not kinds <= {int, float, str} or "" in ends:
        odd = next(end for end in ends if type(end) not in (int, float, str) or end == "")
        refuse(f"has the node {quoted(odd)}. A node is a number, or text that is not empty.")
    is_numbered = str not in kinds and max(ends) < 2**53 and min(ends) > -(2**53)
    found = sorted_factor(pa.array(ends if is_numbered or kinds == {str} else list(map(label, ends))))
    low, high = np.sort(found.codes[: 2 * len(edges)].reshape(-1, 2)).T
    keys = np.unique((high * len(found.levels) + low)[low != high])
    return found.levels, np.array(np.divmod(keys, len(found.levels)))
