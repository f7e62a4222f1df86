"""What stands below a table's rows: notes, and a spreadsheet's totals."""

import io
import math
import re

import pyarrow as pa
import pyarrow.compute as pc

from posterity_engine.errors import InputError, quoted, row_name

_TOTAL = re.compile(
    r"(grand |sub-?)?(total(s|e|en)?|totaal|sum(me|ma|a)?|somme|gesamt(summe|ergebnis)?)\b", re.IGNORECASE
).match


def without_footer(text: str, lines: int) -> str:
    """Lines of bare separators do not count."""
    kept = io.StringIO(text, newline="").readlines()
    while lines and kept:
        lines -= bool(kept.pop().strip(' \t\r\n,;|"'))
    return "".join(kept)


def check_no_totals(table: pa.Table) -> None:
    """Fitted as data, a row of totals would be a huge outlier. It takes both its label and a sum that agrees."""
    last = table.num_rows - 1
    labelled = (column for column in table.columns if column.type == pa.string() and _TOTAL(column[last].as_py() or ""))
    # A label that other rows share is a level.
    label = next((column[last] for column in labelled if pc.index(column, column[last]).as_py() == last), None)
    if label is not None and last > 1 and any(map(_ends_with_its_sum, table.columns)):
        detail = (
            f"The last row, {quoted(label)}, adds up those above it. Remove it, or upload the file with `footer_rows` "
            f"set to 1 to leave it out, or to 0 to keep it as {row_name(last)}."
        )
        raise InputError("ambiguous_footer", detail, field="footer_rows", row=last + 1)


def _ends_with_its_sum(column: pa.ChunkedArray) -> bool:
    if column.type not in (pa.int64(), pa.float64()) or not (total := column[-1].as_py()):
        return False
    above = pc.sum(column[:-1].cast(pa.float64(), safe=False), min_count=0).as_py()
    return math.isclose(total, above, rel_tol=0.01)  # a sheet shows its cells rounded
