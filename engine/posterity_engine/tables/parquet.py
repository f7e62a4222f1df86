"""Parquet files."""

import pyarrow as pa
import pyarrow.parquet

from posterity_engine import limits
from posterity_engine.errors import InputError
from posterity_engine.tables.checks import check_names, check_shape


def read_parquet(content: bytes) -> pa.Table:
    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        about = file.metadata
        check_shape(about.num_rows, about.num_columns)
        stored = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        if max(stored, 8 * about.num_rows * about.num_columns) > limits.TABLE_BYTES:
            raise InputError("too_large", f"The table would take over {limits.TABLE_BYTES:,} bytes once read.")
        check_names(file.schema_arrow.names)
        table = file.read()
        return pa.Table.from_arrays([_plain(column) for column in table.columns], table.column_names)
    except (pa.ArrowException, OSError) as error:
        raise InputError("unreadable_table", f"The file is not valid Parquet: {error}"[:300]) from error


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The types that a CSV of the same table would give."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.cast(kind.value_type))
    if kind == pa.float32():
        return column.cast(pa.string()).cast(pa.float64())  # 0.2, not 0.20000000298
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.float64())
    if pa.types.is_integer(kind):
        try:
            return column.cast(pa.int64())
        except pa.ArrowInvalid:
            return column.cast(pa.string())
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind) or pa.types.is_temporal(kind):
        return column.cast(pa.string())
    return column
