"""Jobs as the API sees them. What workers do to a job is in `leases`."""

import time
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from sqlalchemy import Row, bindparam, delete, insert, select, update

from posterity_worker.store.database import Database, encode
from posterity_worker.store.schema import datasets, jobs
from posterity_worker.store.tables import DATA, PREDICT, MissingTableError, Tables

QUEUED, RUNNING, SUCCEEDED, FAILED, CANCELLED = STATUSES = ("queued", "running", "succeeded", "failed", "cancelled")
UNFINISHED = (QUEUED, RUNNING)
FIT = "fit"

_INSERT = insert(jobs).returning(jobs)
_BY_ID = select(jobs).where(jobs.c.id == bindparam("id"))
_NUMBER = select(jobs.c.number).where(jobs.c.id == bindparam("id"))
_HOLD_DATASET = select(datasets.c.id).where(datasets.c.id == bindparam("id")).with_for_update(read=True)
_WITHOUT_RESULT = [column for column in jobs.c if column is not jobs.c.result]


class Jobs:
    def __init__(self, database: Database, tables: Tables) -> None:
        self._database = database
        self._tables = tables

    def add(self, job_id: str, kind: str, request: dict[str, Any], inputs: dict[str, pa.Table | str]) -> Row[Any]:
        """`inputs` may hold DATA and PREDICT, each a table or the id of a dataset."""
        inline = {name: source for name, source in inputs.items() if not isinstance(source, str)}
        owners = {name: job_id if name in inline else source for name, source in inputs.items()}
        job = {"id": job_id, "kind": kind, "status": QUEUED, "progress": 0.0, "attempts": 0, "request": encode(request)}
        with self._tables.writing(job_id, inline) as connection:
            for dataset_id in set(owners.values()) - {job_id}:
                if not connection.scalar(_HOLD_DATASET, {"id": dataset_id}):
                    raise MissingTableError(dataset_id)
            job |= {
                "created_at": time.time(),
                "data_owner": owners.get(DATA, job_id),
                "predict_owner": owners.get(PREDICT),
            }
            return connection.execute(_INSERT, job).one()

    def inputs(self, job: Row[Any]) -> tuple[pa.Table, pa.Table | None]:
        """The data, and the rows to predict."""
        data = self._tables.read(job.data_owner, DATA)
        if job.predict_owner is None:
            return data, None
        return data, self._tables.read(job.predict_owner, PREDICT if job.predict_owner == job.id else DATA)

    def get(self, job_id: str) -> Row[Any] | None:
        with self._database.read() as connection:
            return connection.execute(_BY_ID, {"id": job_id}).first()

    def exists(self, job_id: str) -> bool:
        with self._database.read() as connection:
            return connection.scalar(_NUMBER, {"id": job_id}) is not None

    def page(self, before: int, limit: int, status: str | None, kind: str | None = None) -> Sequence[Row[Any]]:
        """The newest first, without their results."""
        query = select(*_WITHOUT_RESULT).where(jobs.c.number < before).order_by(jobs.c.number.desc()).limit(limit)
        wanted = (column == value for column, value in ((jobs.c.status, status), (jobs.c.kind, kind)) if value)
        with self._database.read() as connection:
            return connection.execute(query.where(*wanted)).all()

    def cancel(self, job_id: str) -> None:
        """A worker that is running it finds its lease gone, and stops."""
        ended = {"status": CANCELLED, "ended_at": time.time(), "stage": None, "lease_holder": None}
        unfinished = update(jobs).where(jobs.c.id == job_id, jobs.c.status.in_(UNFINISHED))
        with self._database.write() as connection:
            if connection.execute(unfinished.values(ended)).rowcount:
                self._tables.discard(connection, job_id, keep=(DATA, PREDICT))

    def delete(self, job_id: str) -> bool:
        with self._database.write() as connection:
            existed = connection.execute(delete(jobs).where(jobs.c.id == job_id)).rowcount > 0
            if existed:
                self._tables.discard(connection, job_id)
            return existed
