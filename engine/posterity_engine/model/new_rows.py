"""Rows to predict. They are read with what the fitted rows taught the design, and teach it nothing."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.effects.effect import Location
from posterity_engine.effects.layout import Layout
from posterity_engine.errors import Notice, listed
from posterity_engine.families.family import Family
from posterity_engine.formula.design import Design, DesignRows
from posterity_engine.formula.evaluate import Evaluator
from posterity_engine.model.response import read_known_column
from posterity_engine.tables.columns import Selection

CONDITIONAL, ZERO, INTEGRATED = GROUP_TREATMENTS = ("conditional", "zero", "integrated")


@dataclass(frozen=True)
class NewRows:
    design: DesignRows
    locations: list[Location]
    extra: Floats
    notices: list[Notice]
    groups: str  # what is done with the group terms whose groups are not given


def read_new_rows(
    design: Design,
    layout: Layout,
    selection: Selection,
    family: Family,
    known_column: str | None,
    groups: str = CONDITIONAL,
    given: Collection[str] = (),
) -> NewRows:
    """Terms whose groups are named by the `given` columns stay conditional."""
    given_groups = None if groups == CONDITIONAL else given
    for name in design.covariate_columns(selection, given_groups):
        if (nulls := selection.nulls(name)).any():
            selection.refuse("missing_value", name, int(nulls.argmax()), "is null, so the row cannot be predicted.")
    evaluator = Evaluator(selection, {}, design.frozen, None)
    evaluator.given_groups = given_groups
    rows = design.evaluate(evaluator)
    locations = layout.locate(rows)
    known, extra = family.known_column, np.ones(selection.count)
    if known is None or not (known_column or design.response.is_call("cbind")):
        return NewRows(rows, locations, extra, [], groups)
    extra *= (
        read_known_column(selection, family, known_column) if known_column and selection.has(known_column) else np.nan
    )
    counts = [name.value for name in design.response.names()]
    if not known_column and all(selection.has(name) and not selection.nulls(name).any() for name in counts):
        extra = np.add(*map(evaluator.numbers, design.response.children))
        selection.refuse_unless(known.is_valid(extra), "invalid_trials", design.response.text, extra, known.requirement)
    unknown = np.isnan(extra)
    if not unknown.any():
        return NewRows(rows, locations, extra, [], groups)
    extra[unknown] = known.for_new_rows
    needed = listed([known_column] if known_column else sorted(set(counts)))
    outcome = "is null" if np.isnan(known.for_new_rows) else f"takes them to be {known.for_new_rows:g}"
    detail = (
        f"{unknown.sum()} rows to predict in `{selection.source}` do not give their "
        f"{needed}, so their `response` {outcome}. Their `expected` is not affected."
    )
    return NewRows(rows, locations, extra, [Notice(code=f"unknown_{known.field}", detail=detail)], groups)
