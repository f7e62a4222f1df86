"""A script: a Parquet file's footer in, the bytes that it says its table takes out.

A damaged column's metadata makes pyarrow abort the process that looks at it, so that must not be the service.
"""

import resource
import sys

import pyarrow as pa
import pyarrow.parquet

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    about, size = pyarrow.parquet.read_metadata(pa.BufferReader(sys.stdin.buffer.read())), 0
    widths = [max(8, column.length) for column in about.schema]
    for group in map(about.row_group, range(about.num_row_groups)):
        for place, width in enumerate(widths):
            chunk = group.column(place)
            size += max(chunk.total_uncompressed_size, width * chunk.num_values, 0)
    print(size)
