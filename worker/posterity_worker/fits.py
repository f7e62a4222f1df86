"""Finished fits, opened for later steps. The last few stay open, since a result never changes."""

import threading
from collections import OrderedDict
from functools import partial
from typing import Any

import orjson
import pyarrow as pa
from sqlalchemy import Row

from posterity_engine.errors import PosterityError, quoted
from posterity_engine.workflow.stored_fit import POSTERIOR, StoredFit
from posterity_worker.store import Store
from posterity_worker.store.jobs import FIT, SUCCEEDED
from posterity_worker.store.tables import DATA, MissingTableError

_MOST_OPEN, _MOST_NUMBERS = 32, 32_000_000


class UnusableFitError(PosterityError):
    """Its code is not_found, not_a_fit, no_result or data_deleted."""


class Fits:
    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._open: OrderedDict[str, tuple[StoredFit, int]] = OrderedDict()

    def job(self, account: str, job_id: str) -> Row[Any]:
        """That of a fit, whatever its status."""
        if (job := self._store.jobs(account).get(job_id)) is None:
            raise UnusableFitError("not_found", f"There is no job {quoted(job_id)}.")
        if job.kind != FIT:
            raise UnusableFitError("not_a_fit", f"Job {job_id} is of the kind '{job.kind}', and this needs a fit.")
        return job

    def open(self, account: str, job_id: str) -> StoredFit:
        entry = self._open.get(job_id)
        if entry is None or not self._store.jobs(account).exists(job_id):
            entry = self._opened(self.job(account, job_id))
        with self._lock:
            self._open[job_id] = entry
            self._open.move_to_end(job_id)
            while len(self._open) > _MOST_OPEN or sum(size for _, size in self._open.values()) > _MOST_NUMBERS:
                self._open.popitem(last=False)
        return entry[0]

    def _opened(self, job: Row[Any]) -> tuple[StoredFit, int]:
        if job.status != SUCCEEDED:
            raise UnusableFitError("no_result", f"The status of job {job.id} is '{job.status}', so it has no result.")
        readers = partial(self._store.tables.read, job.id), partial(self.data, job.id, job.data_owner)
        fit = StoredFit(job.id, orjson.loads(job.request), orjson.loads(job.result), *readers)
        return fit, orjson.loads(job.outputs)[POSTERIOR] + len(job.request) + len(job.result)

    def data(self, job_id: str, owner: str) -> pa.Table:
        try:
            return self._store.tables.read(owner, DATA)
        except MissingTableError:
            detail = f"This needs the data of job {job_id}, which have been deleted."
            raise UnusableFitError("data_deleted", detail) from None
