"""CSV and TSV, as people and spreadsheets save them."""

import csv
import io
import itertools

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from posterity_engine.errors import InputError, quoted, row_name
from posterity_engine.tables.checks import check_names, check_shape

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DELIMITERS = ",;\t|"
_NULLS = pa.array(["", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"])
_BOOLEANS = pa.array(["true", "false", "TRUE", "FALSE", "True", "False"])
_SAMPLE_LINES = 30
ROW_NAMES = "row_name"
_WHOLE = r"^[+-]?\d+$"
_COMMA_DECIMAL = r"^[+-]?\d*,?\d+([eE][+-]?\d+)?$"
_GROUPED = r"^[+-]?([1-9]\d{0,2}(%s\d{3})?|0)$"


def read_delimited(content: bytes) -> pa.Table:
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise InputError("unreadable_table", "The file is not text in UTF-8, UTF-16 or Windows-1252.")
    return read_text(str(match))


def read_text(text: str) -> pa.Table:
    lines = [line for line in text[:1_000_000].lstrip("\ufeff").splitlines()[:_SAMPLE_LINES] if line.strip()]
    if not lines:
        raise InputError("empty_table", "The table has no rows.")
    delimiter = _delimiter(lines)
    cells = _read_cells(text, delimiter, len(next(csv.reader(lines, delimiter=delimiter))))
    if '"' in text and any(pc.any(pc.match_substring(column, "\n")).as_py() for column in cells.columns):
        _check_quotes(text, delimiter)
    names = [column[0].as_py().strip() for column in cells.columns]
    columns = [_blank_to_null(column[1:]) for column in cells.columns]
    names[0] = names[0] or ROW_NAMES  # R leaves the header of its row names empty
    kept = [(name, column) for name, column in zip(names, columns, strict=True) if name or _has_values(column)]
    _check_header([name for name, _ in kept])
    table = _without_empty_rows(pa.table(dict(kept)), cells[1:])
    check_shape(table.num_rows, table.num_columns)
    return pa.table({name: _typed(name, table[name], delimiter) for name in table.column_names})


def _delimiter(lines: list[str]) -> str:
    """The one that splits the header, and the most rows like it; or failing that the most rows, under a title."""

    def fit(delimiter: str) -> tuple[bool, int, int]:
        try:
            header, *rest = map(len, csv.reader(lines, delimiter=delimiter))
        except csv.Error as error:
            raise InputError("unreadable_table", f"The file is not CSV: {error}.") from error
        return header > 1, rest.count(header) if header > 1 else len(rest) - rest.count(1), header

    return max(_DELIMITERS, key=fit)


def _read_cells(text: str, delimiter: str, width: int) -> pa.Table:
    """Every cell as text, the header included: types are decided from whole columns, not from their first rows."""
    check_shape(1, width)
    names = [str(index) for index in range(width)]
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(text.encode(errors="replace") + b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**22),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values='"' in text,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise InputError("unreadable_table", _ragged_line(text, delimiter, width) or f"{error}"[:300]) from error


def _check_quotes(text: str, delimiter: str) -> None:
    """Arrow lets a stray quote swallow the lines after it."""
    reader, line = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True), 0
    try:
        for _ in reader:
            line = reader.line_num
    except csv.Error as error:
        raise InputError("unreadable_table", f"A quote in line {line + 1} is not closed properly: {error}.") from None


def _ragged_line(text: str, delimiter: str, width: int) -> str | None:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    try:
        row = next(itertools.dropwhile(lambda row: len(row) == width or not "".join(row).strip(), reader), None)
    except csv.Error:
        return f"A quote near line {reader.line_num} is never closed."
    if row is None:
        return None
    return (
        f"Line {reader.line_num} has {len(row)} cells, but the first line has {width}: {quoted(delimiter.join(row))}. "
        "The first line must name the columns, with no title above it; a cell that holds the separator needs quotes."
    )


def _blank_to_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    trimmed = pc.utf8_trim_whitespace(column)
    missing = pc.is_in(trimmed, _NULLS)
    return pc.if_else(missing, None, trimmed) if pc.any(missing).as_py() else trimmed


def _has_values(column: pa.ChunkedArray) -> bool:
    return column.null_count < len(column)


def _check_header(names: list[str]) -> None:
    if "" in names:
        detail = (
            f"Column {names.index('') + 1} has no name. The first line must name the columns, with no title above it."
        )
        raise InputError("unreadable_table", detail)
    check_names(names)


def _without_empty_rows(table: pa.Table, cells: pa.Table) -> pa.Table:
    """Spreadsheets write a row of bare separators for an empty row. A row that says NA is data, and stays."""
    if not all(column.null_count for column in table.columns):
        return table
    joined = pc.binary_join_element_wise(*cells.columns, "")
    return table.filter(pc.not_equal(pc.utf8_trim_whitespace(joined), ""))


def _all_match(column: pa.ChunkedArray, pattern: str) -> bool:
    """Looks at a few cells first: most columns fail there."""
    return all(pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in (column[:64], column))


def _typed(name: str, text: pa.ChunkedArray, delimiter: str) -> pa.ChunkedArray:
    """Numbers or booleans where every cell is one. Ids that a number would merge (007, 20 digits) stay text."""
    if not _has_values(text):
        return text.cast(pa.float64())
    if _all_match(text, _WHOLE):
        if pc.any(pc.match_substring_regex(text, r"^0\d")).as_py():
            return text
        return _cast(pc.utf8_ltrim(text, "+"), pa.int64()) or text
    if delimiter != "," and _all_match(text, _COMMA_DECIMAL):
        if delimiter != ";":
            _refuse_grouping(name, text, ",")
        return pc.replace_substring(text, ",", ".").cast(pa.float64())
    numbers = _cast(text, pa.float64())
    if numbers is not None:
        if delimiter == ";":
            _refuse_grouping(name, text, ".")
        return numbers
    if pc.all(pc.is_in(text.drop_null(), _BOOLEANS)).as_py():
        return text.cast(pa.bool_())
    return text


def _cast(text: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    try:
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def _refuse_grouping(name: str, text: pa.ChunkedArray, mark: str) -> None:
    if _all_match(text, _GROUPED % f"[{mark}]"):
        row = pc.index(pc.match_substring(text, mark), True).as_py()
        detail = (
            f"Column {quoted(name)}, {row_name(row)}: the {quoted(mark)} in {quoted(text[row])} may mark decimals or "
            "thousands. Save the file with commas between cells, decimal points, and no thousands separators."
        )
        raise InputError("ambiguous_number", detail, column=name, row=row + 1)
