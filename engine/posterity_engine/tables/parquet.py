"""Parquet files."""

import subprocess
import sys
from pathlib import Path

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
        _check_size(_stated_bytes(content))
        # A long text that many rows share is small until each has its own copy.
        texts = [column.path for column in file.schema if column.physical_type == "BYTE_ARRAY"]
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(content), read_dictionary=texts).read()
        table.validate(full=True)  # text that is not UTF-8 would fail only when a model used it
        check_shape(table.num_rows, table.num_columns)
        _check_size(sum(map(_spelt_out_bytes, table.columns)))
        return pa.Table.from_arrays([_plain(column) for column in table.columns], table.column_names)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError("unreadable_table", f"The file is not valid Parquet: {error}"[:300]) from error


def _stated_bytes(content: bytes) -> int:
    footer = content[-8 - int.from_bytes(content[-8:-4], "little") :]
    command = [sys.executable, "-P", str(Path(__file__).with_name("parquet_size.py"))]
    done = subprocess.run(command, input=footer, capture_output=True, check=False)
    if done.returncode:
        raise InputError("unreadable_table", "The file is not valid Parquet: its columns' metadata is damaged.")
    return int(done.stdout)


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
