"""Parquet files."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from posterity_engine import limits
from posterity_engine.errors import InputError
from posterity_engine.tables.checks import check_names, check_shape


def read_parquet(content: bytes) -> pa.Table:
    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        about = file.metadata
        check_shape(about.num_rows, about.num_columns)
        check_names(file.schema_arrow.names)
        chunks = [about.row_group(k).column(j) for k in range(about.num_row_groups) for j in range(about.num_columns)]
        widths = [max(8, file.schema.column(j).length) for j in range(about.num_columns)] * about.num_row_groups
        _check_size(
            sum(
                max(each.total_uncompressed_size, width * each.num_values)
                for each, width in zip(chunks, widths, strict=True)
            )
        )
        # A long text that many rows share is small until each has its own copy.
        texts = [chunk.path_in_schema for chunk in chunks[: about.num_columns] if chunk.physical_type == "BYTE_ARRAY"]
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(content), read_dictionary=texts).read()
        _check_size(sum(map(_spelt_out_bytes, table.columns)))
        return pa.Table.from_arrays([_plain(column) for column in table.columns], table.column_names)
    except (pa.ArrowException, OSError) as error:
        raise InputError("unreadable_table", f"The file is not valid Parquet: {error}"[:300]) from error


def _check_size(size: int) -> None:
    if size > limits.TABLE_BYTES:
        raise InputError("too_large", f"The table would take over {limits.TABLE_BYTES:,} bytes once read.")


def _spelt_out_bytes(column: pa.ChunkedArray) -> int:
    if not pa.types.is_dictionary(column.type) or pa.types.is_primitive(column.type.value_type):
        return column.nbytes
    return sum(
        pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices), min_count=0).as_py() for chunk in column.chunks
    )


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
