"""Counts over the whole store, for metrics."""

import time
from typing import NamedTuple

from sqlalchemy import func, select

from posterity_worker.store.database import Database
from posterity_worker.store.deliveries import DELIVERY_STATUSES
from posterity_worker.store.jobs import QUEUED, STATUSES
from posterity_worker.store.schema import deliveries, jobs

_RECENT = 1000


class Census(NamedTuple):
    jobs: dict[str, int]  # by status
    deliveries: dict[str, int]
    oldest_queued_seconds: float
    recent: list[tuple[float, float]]  # how long the newest jobs that have run waited, and then ran


def take_census(database: Database) -> Census:
    times = select(jobs.c.started_at - jobs.c.created_at, jobs.c.ended_at - jobs.c.started_at)
    times = times.where(jobs.c.started_at.is_not(None), jobs.c.ended_at.is_not(None)).order_by(jobs.c.number.desc())
    with database.read() as connection:
        of_jobs, of_deliveries = (
            dict.fromkeys(statuses, 0)
            | dict(connection.execute(select(table.c.status, func.count()).group_by(table.c.status)).all())
            for table, statuses in ((jobs, STATUSES), (deliveries, DELIVERY_STATUSES))
        )
        oldest = connection.scalar(select(func.min(jobs.c.created_at)).where(jobs.c.status == QUEUED))
        recent = [(waited, ran) for waited, ran in connection.execute(times.limit(_RECENT))]
    return Census(of_jobs, of_deliveries, time.time() - oldest if oldest else 0.0, recent)
