"""What each Idempotency-Key made. A receipt is written with the thing itself, never without it."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, insert, select

from posterity_worker.store.database import Database
from posterity_worker.store.schema import receipts

_BY_KEY = select(receipts).where(receipts.c.key == bindparam("key"))


class Receipt(NamedTuple):
    key: str
    digest: str

    def write(self, connection: Connection, resource: str) -> None:
        """Raises IntegrityError if another request with this key came first."""
        connection.execute(insert(receipts), {**self._asdict(), "resource": resource})


class Receipts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, key: str) -> Row[Any] | None:
        with self._database.read() as connection:
            return connection.execute(_BY_KEY, {"key": key}).first()
