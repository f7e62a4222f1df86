"""A file in any of the formats that are read. Its first bytes say which."""

import pyarrow as pa

from posterity_engine.tables.delimited import read_delimited
from posterity_engine.tables.options import Options
from posterity_engine.tables.parquet import read_parquet
from posterity_engine.tables.workbook import read_workbook

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_file(content: bytes, options: Options) -> pa.Table:
    if content.startswith(b"PAR1") and (content.endswith(b"PAR1") or b"\0" in content[:100]):
        return read_parquet(content)
    return read_workbook(content, options) if content.startswith(_WORKBOOKS) else read_delimited(content, options)
