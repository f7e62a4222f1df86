"""Datasets, jobs, the chunks of their tables, and worker pools."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, String

revision = "0001"
down_revision = None


def upgrade() -> None:
    serial = BigInteger().with_variant(Integer, "sqlite")
    op.create_table(
        "datasets",
        Column("number", serial, primary_key=True),
        Column("id", String, nullable=False, unique=True),
        Column("created_at", Double, nullable=False),
        Column("rows", BigInteger, nullable=False),
        Column("columns", LargeBinary, nullable=False),
    )
    op.create_table(
        "jobs",
        Column("number", serial, primary_key=True),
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
        Column("data_owner", String, nullable=False),
        Column("predict_owner", String),
        Column("request", LargeBinary, nullable=False),
        Column("error", LargeBinary),
        Column("outputs", LargeBinary),
        Column("result", LargeBinary),
    )
    op.create_index("jobs_by_status", "jobs", ["status", "number"])
    op.create_table(
        "chunks",
        Column("owner", String, primary_key=True),
        Column("name", String, primary_key=True),
        Column("first_row", BigInteger, primary_key=True),
        Column("rows", BigInteger, nullable=False),
        Column("written_at", Double, nullable=False),
        Column("content", LargeBinary, nullable=False),
    )
    op.create_table(
        "pools",
        Column("name", String, primary_key=True),
        Column("workers", Integer, nullable=False),
        Column("seen_at", Double, nullable=False),
    )
