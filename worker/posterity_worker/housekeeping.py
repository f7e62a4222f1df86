"""What the parent process of a pool of workers does between their jobs."""

import contextlib
import logging
import time

from sqlalchemy.exc import SQLAlchemyError

from posterity_worker.settings import Settings
from posterity_worker.signals import Signals
from posterity_worker.store import Store
from posterity_worker.store.leases import LeaseLostError

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 2.0
_SWEEP_SECONDS = 3600.0


class Housekeeper:
    def __init__(self, settings: Settings, signals: Signals, pool_name: str) -> None:
        self.store = Store(settings, will_fork=True)
        self._signals, self._name, self._workers = signals, pool_name, settings.workers
        self._swept_at = time.monotonic() - _SWEEP_SECONDS + 60

    def run(self) -> None:
        try:
            self.store.pools.report(self._name, self._workers)
            self.recover("died, most likely for lack of memory")
            if time.monotonic() - self._swept_at > _SWEEP_SECONDS:
                self._swept_at = time.monotonic()
                self.store.tables.discard_unpublished(older_than=_SWEEP_SECONDS)
        except SQLAlchemyError:
            log.warning("The store cannot be reached", exc_info=True)

    def recover(self, trouble: str | None) -> None:
        for job in self.store.leases.abandoned():
            log.warning("Job %s lost its worker", job.id)
            with contextlib.suppress(LeaseLostError):
                self.store.leases.requeue(job, trouble)
            self._signals.job_queued(job.id)

    def retire(self) -> None:
        self.store.pools.report(self._name, 0)
