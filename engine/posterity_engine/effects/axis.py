"""The index of a time effect: numbers, dates or ordered labels, as positions counted in steps."""

import math
import re
from dataclasses import asdict, dataclass, replace

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.effects import calendar
from posterity_engine.effects.structured import Lesson, State
from posterity_engine.formula.evaluate import Evaluator, option
from posterity_engine.formula.syntax import FormulaError, Node
from posterity_engine.tables.columns import label

# Values are taken to lie on a lattice only if their median gap is at most this many of its steps.
_SPARSEST = 12
# In steps: decimals such as 1949.083 are rounded this much, and arithmetic is.
_ROUNDED, _EXACT = 0.01, 1e-6
_SAME = 1e-9  # of the range
_SPAN = re.compile(r"(?:(\d{1,6}) )?([a-z]+?)s?")
_DAYS_A_MONTH = 365.2425 / 12


@dataclass(frozen=True)
class Axis:
    scale: str  # number, label, day, month, or season: the day of the year
    labels: list[str]  # for the scale `label`
    anchor: float = 0.0  # for the scale `month`
    origin: float = 0.0
    step: float = 1.0
    slack: float = 0.0  # a position this near to a whole step is on it
    period: float | None = None  # in steps
    is_local: bool = False  # times are read by their own clocks, so that a day is a day when the clocks change

    def read(self, node: Node, evaluator: Evaluator) -> Floats:
        return self.positions(self.on_scale(self.raw(node, evaluator)))

    def raw(self, node: Node, evaluator: Evaluator) -> Floats:
        selection = evaluator.selection
        if self.scale == "label":
            found = selection.factor(node.value)
            return selection.recode(node.value, found, self.labels, "undeclared_level", "its levels").codes.astype(
                float
            )
        if self.scale == "number":
            return evaluator.numbers(node)
        return calendar.read_days(selection, node.value, self.is_local)

    def on_scale(self, raw: Floats) -> Floats:
        if self.scale == "month":
            return calendar.in_months(raw, self.anchor)
        return calendar.in_year(raw) if self.scale == "season" else raw

    def positions(self, values: Floats) -> Floats:
        steps = (values - self.origin) / self.step
        steps = np.where(np.abs(steps - np.round(steps)) <= self.slack, np.round(steps), steps)
        return steps if self.period is None else np.maximum((steps + _EXACT) % self.period - _EXACT, 0).round(9)


def learn_axis(lesson: Lesson, fewest: int) -> State:
    """With the distinct positions of the fitted rows as `times`, and their `labels`."""
    arguments, evaluator = lesson.call.arguments, lesson.evaluator
    node, is_cyclic = arguments["x"], option(arguments, "cyclic", "period" in arguments)
    if is_cyclic not in (False, True):
        raise FormulaError(arguments["cyclic"].position, "`cyclic` is true or false. A cycle's length is its `period`.")
    if "period" in arguments and not is_cyclic:
        raise FormulaError(arguments["period"].position, "Only a cyclic effect has a period.")
    axis = _bare_axis(node, evaluator)
    if axis.scale == "day":
        clock = calendar.read_days(evaluator.selection, node.value, is_local=True)
        axis = replace(axis, is_local=bool(is_cyclic or np.ptp(clock % 1) < _EXACT))
    raw, first_rows = np.unique(axis.raw(node, evaluator), return_index=True)
    lesson.require(len(raw), fewest)
    is_dated = axis.scale == "day"
    step, period = (_span(arguments, name, is_dated) for name in ("step", "period"))
    axis = _on_calendar(axis, raw, step, period) if is_dated else axis
    values = np.unique(axis.on_scale(raw))
    values = values[_are_apart(values)]
    lesson.require(len(values), fewest)
    length = _inferred_step(values) if step is None else _in_scale(step, axis.scale)
    slack = _ROUNDED if _off_lattice(values, length) <= _ROUNDED else _EXACT
    axis = replace(axis, origin=float(values[0]), step=length, slack=slack)
    if is_cyclic:
        period = period or (("label", len(axis.labels)) if axis.labels else None)
        whole = float(axis.positions(values)[-1] + 1 if period is None else _in_scale(period, axis.scale) / length)
        axis = replace(axis, period=float(round(whole)) if abs(whole / max(round(whole), 1) - 1) < 1e-4 else whole)
    times, first = np.unique(axis.positions(axis.on_scale(raw)), return_index=True)
    is_kept = _are_apart(times)
    lesson.require(int(is_kept.sum()), fewest)
    if axis.scale == "number":
        labels = list(map(label, raw[first[is_kept]].tolist()))
    else:
        labels = list(map(label, evaluator.selection.cells(node.value).take(first_rows[first[is_kept]]).to_pylist()))
    return {"axis": asdict(axis), "times": times[is_kept], "labels": labels, "echo": _echo(axis, is_dated)}


def same_time(times: Floats) -> float:
    """Positions that are this close are one."""
    return _SAME * float(times[-1] - times[0])


def _are_apart(ordered: Floats) -> np.ndarray:
    return np.diff(ordered, prepend=-math.inf) > same_time(ordered)


def _bare_axis(node: Node, evaluator: Evaluator) -> Axis:
    selection = evaluator.selection
    if node.kind != "name" or selection.kind(node.value) != "text":
        return Axis("number", [])
    if node.value in evaluator.declared:
        return Axis("label", evaluator.declared[node.value])
    return Axis("day" if calendar.looks_like_dates(selection.cells(node.value)) else "number", [])


def _span(arguments: dict[str, Node], name: str, is_dated: bool) -> tuple[str, float] | None:
    """A `step` or a `period`, as a scale and a length on it."""
    if (node := arguments.get(name)) is None:
        return None
    if node.kind == "number" and not isinstance(node.value, bool) and 1e-100 < node.value < 1e100:
        return "day" if is_dated else "number", node.value
    words = _SPAN.fullmatch(node.value) if node.kind in ("name", "string") else None
    if words and words[2] in calendar.UNITS and int(words[1] or 1):
        if not is_dated:
            reason = f"{arguments['x'].text} does not hold dates, so `{name}` must be a number in its own units."
            raise FormulaError(node.position, reason)
        scale, length = calendar.UNITS[words[2]]
        return scale, length * int(words[1] or 1)
    choices = ", ".join(calendar.UNITS)
    raise FormulaError(node.position, f'`{name}` must be a positive number or, for dates, {choices}, or "2 weeks".')


def _on_calendar(axis: Axis, days: Floats, step: tuple[str, float] | None, period: tuple[str, float] | None) -> Axis:
    anchor = calendar.shared_day(days)
    if step[0] == "month" if step else anchor is not None:
        return replace(axis, scale="month", anchor=anchor or 0.0)
    if period == calendar.UNITS["year"]:
        return replace(axis, scale="season")
    return replace(axis, scale="month") if period and period[0] == "month" else axis


def _in_scale(span: tuple[str, float], scale: str) -> float:
    own, length = span
    if own == "month" and scale == "season":
        return length / 12 * calendar.LEAP_YEAR_DAYS
    return length / _DAYS_A_MONTH if own == "day" and scale == "month" else length


def _inferred_step(values: Floats) -> float:
    """The longest that divides every gap, or else the median gap."""
    gaps = np.diff(values)
    typical = float(np.median(gaps))
    for parts in range(1, int(_SPARSEST * gaps.min() / typical + _EXACT) + 1):
        step = float((values[-1] - values[0]) / np.round(gaps * parts / gaps.min()).sum())
        if _off_lattice(values, step) <= (_ROUNDED if parts == 1 else _EXACT):
            return float(f"{step:.13g}")
    return typical


def _off_lattice(values: Floats, step: float) -> float:
    steps = (values - values[0]) / step
    return float(np.abs(steps - np.round(steps)).max()) if np.diff(steps).min() > 0.5 else math.inf


def _echo(axis: Axis, is_dated: bool) -> dict[str, str | float]:
    spans = {"step": axis.step} | ({} if axis.period is None else {"period": axis.period * axis.step})
    if not is_dated:
        return {**spans}
    echo = {name: calendar.in_words("month" if axis.scale == "month" else "day", span) for name, span in spans.items()}
    return echo | ({"period": "year"} if axis.scale == "season" else {})
