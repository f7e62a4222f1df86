"""Keys and their accounts, the queue's order, labels, webhooks, and receipts for retried requests."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, String, false

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    if op.get_context().dialect.name == "postgresql":  # trying to compress floats is slow, and gains little
        op.execute("ALTER TABLE chunks ALTER COLUMN content SET STORAGE EXTERNAL")
    for table in ("datasets", "jobs"):
        op.add_column(table, Column("account", String, nullable=False, server_default=""))
    op.add_column("jobs", Column("turn", BigInteger, nullable=False, server_default="0"))
    op.add_column("jobs", Column("is_long", Boolean, nullable=False, server_default=false()))
    op.add_column("jobs", Column("request_id", String))
    op.drop_index("jobs_by_status", "jobs")
    op.create_index("jobs_by_turn", "jobs", ["status", "turn", "is_long"])
    op.create_index("jobs_by_backlog", "jobs", ["status", "account", "turn"])
    op.create_index("jobs_by_account", "jobs", ["account", "number"])
    op.create_table(
        "labels",
        Column("job", String, primary_key=True),
        Column("name", String, primary_key=True),
        Column("value", String, nullable=False),
    )
    op.create_index("labels_by_value", "labels", ["name", "value"])
    op.create_table(
        "deliveries",
        Column("job", String, primary_key=True),
        Column("url", String, nullable=False),
        Column("secret", String),
        Column("status", String, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("due_at", Double, nullable=False),
        Column("trouble", String),
    )
    op.create_index("deliveries_by_due", "deliveries", ["status", "due_at"])
    op.create_table(
        "receipts",
        Column("key", String, primary_key=True),
        Column("digest", String, nullable=False),
        Column("resource", String, nullable=False, index=True),
    )
    op.create_table(
        "keys",
        Column("id", String, primary_key=True),
        Column("name", String, nullable=False, unique=True),
        Column("digest", String, unique=True),
        Column("reads_metrics", Boolean, nullable=False),
        Column("created_at", Double, nullable=False),
    )
