"""The tables as they are now. A change here needs a migration. Times are Unix seconds, and JSON is stored as bytes."""

import secrets

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, MetaData, String, Table

metadata = MetaData()
_SERIAL = BigInteger().with_variant(Integer, "sqlite")

ID_PATTERN = "[0-9a-f]{24}"


def new_id() -> str:
    return secrets.token_hex(12)


datasets = Table(
    "datasets",
    metadata,
    Column("number", _SERIAL, primary_key=True),
    Column("id", String, nullable=False, unique=True),
    Column("created_at", Double, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("columns", LargeBinary, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", _SERIAL, primary_key=True),
    Column("id", String, nullable=False, unique=True),
    Column("kind", String, nullable=False),
    Column("status", String, nullable=False),
    Column("progress", Double, nullable=False),
    Column("stage", String),
    Column("attempts", Integer, nullable=False),
    Column("lease_holder", String),
    Column("lease_expires_at", Double),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("ended_at", Double),
    Column("data_owner", String, nullable=False),  # the id of a dataset, or the job's own for inline data
    Column("predict_owner", String),
    Column("request", LargeBinary, nullable=False),  # without its tables
    Column("error", LargeBinary),
    Column("outputs", LargeBinary),  # the rows of each stored table
    Column("result", LargeBinary),  # without its tables
    Index("jobs_by_status", "status", "number"),
)

chunks = Table(
    "chunks",
    metadata,
    Column("owner", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("first_row", BigInteger, primary_key=True),
    Column("rows", BigInteger, nullable=False),
    Column("written_at", Double, nullable=False),
    Column("content", LargeBinary, nullable=False),  # an Arrow stream
)

pools = Table(
    "pools",
    metadata,
    Column("name", String, primary_key=True),
    Column("workers", Integer, nullable=False),
    Column("seen_at", Double, nullable=False),
)
