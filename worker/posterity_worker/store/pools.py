"""Which groups of workers are alive, with their kernels loaded."""

import time

from sqlalchemy import delete, func, insert, or_, select

from posterity_worker.store.database import Database
from posterity_worker.store.schema import pools

_SILENT_SECONDS = 10.0


class Pools:
    def __init__(self, database: Database) -> None:
        self._database = database

    def report(self, name: str, workers: int) -> None:
        now = time.time()
        with self._database.write() as connection:
            connection.execute(delete(pools).where(or_(pools.c.name == name, pools.c.seen_at < now - _SILENT_SECONDS)))
            connection.execute(insert(pools).values(name=name, workers=workers, seen_at=now))

    def ready_workers(self) -> int:
        query = select(func.sum(pools.c.workers)).where(pools.c.seen_at > time.time() - _SILENT_SECONDS)
        with self._database.read() as connection:
            return int(connection.scalar(query) or 0)
