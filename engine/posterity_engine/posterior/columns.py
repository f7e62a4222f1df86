"""Per-row results. They are kept as flat tables, and nested only to be shown as JSON."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from posterity_engine.compiled.arrays import Floats
from posterity_engine.control import Control
from posterity_engine.posterior.marginal import quantile_key

Columns = dict[str, np.ndarray]
_NAME = re.compile(r"(?:([a-z_]+)(?:\[(.*)\])?\.)?(q(0\.\d+)|[a-z_]+)", re.DOTALL)


def summary_columns(
    name: str, mean: Floats, sd: Floats, moments: np.ndarray | int, probabilities: list[float], quantiles: Floats
) -> Columns:
    """Only the first `moments` moments exist."""
    name += "." if name else ""
    columns = {f"{name}mean": np.where(moments >= 1, mean, np.nan), f"{name}sd": np.where(moments >= 2, sd, np.nan)}
    return columns | {f"{name}q{quantile_key(p)}": values for p, values in zip(probabilities, quantiles, strict=True)}


def summary_of(column: str) -> str:
    """The name that `summary_columns` was given."""
    return column[: _NAME.fullmatch(column).start(3) - 1]  # type: ignore[union-attr]


def gather(
    task: Callable[[slice], Columns],
    pieces: Sequence[slice],
    count: int,
    control: Control,
    work: float,
    until: float = 0.85,
) -> Columns:
    """Runs `task` on each piece of the rows, and joins what it returns."""
    if len(pieces) == 1:
        return task(pieces[0])
    joined: Columns = {}
    stage, begun = control.stage, control.fraction
    for piece, columns in zip(pieces, control.map(task, pieces, work), strict=True):
        joined = joined or {name: np.empty(count, values.dtype) for name, values in columns.items()}
        for name, values in columns.items():
            joined[name][piece] = values
        control.report(stage, begun + max(until - begun, 0) * piece.start / count)
    return joined


def as_table(columns: dict[str, Any]) -> pa.Table:
    """What is not a finite number becomes null."""

    def array(values: Any) -> pa.Array:
        if isinstance(values, pa.Array) or (finite := np.isfinite(values)).all():
            return values if isinstance(values, pa.Array) else pa.array(values)
        return pa.array(values, mask=~finite)

    return pa.Table.from_arrays([array(values) for values in columns.values()], list(columns))


def nest(table: pa.Table) -> dict[str, Any]:
    """`fitted.mean` and `fitted.q0.5` become {"fitted": {"mean": [...], "quantiles": {"0.5": [...]}}}.

    A level in brackets, as in `probabilities[low].mean`, is one more layer.
    """
    nested: dict[str, Any] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = _values(column)
        group, level, statistic, probability = _NAME.fullmatch(name).groups()  # type: ignore[union-attr]
        inside = nested.setdefault(group, {}) if group else nested
        inside = inside if level is None else inside.setdefault(level, {})
        if probability:
            inside.setdefault("quantiles", {})[probability] = values
        else:
            inside[statistic] = values
    return nested


def _values(column: pa.ChunkedArray) -> Any:
    if pa.types.is_fixed_size_list(column.type):
        return column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)
    return column.to_numpy() if pa.types.is_floating(column.type) else column.to_pylist()
