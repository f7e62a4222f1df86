"""What every table must satisfy, however it arrived."""

from collections import Counter
from collections.abc import Sequence

from posterity_engine import limits
from posterity_engine.errors import InputError, quoted


def check_shape(rows: int, columns: int) -> None:
    if not rows or not columns:
        raise InputError("empty_table", "The table has no rows.")
    for count, limit, what in ((rows, limits.ROWS, "rows"), (columns, limits.COLUMNS, "columns")):
        if count > limit:
            raise InputError("too_large", f"The table has {count:,} {what}; the limit is {limit:,}.")


def check_names(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError("duplicate_column", f"{count} columns are named {quoted(name)}; rename all but one.")
