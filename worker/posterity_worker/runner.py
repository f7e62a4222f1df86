"""Runs one job. Local workers and Celery's call the same `run_job`."""

import contextlib
import gc
import logging
import time
from typing import Any

import orjson
import pyarrow as pa
from sqlalchemy import Row
from sqlalchemy.exc import OperationalError

from posterity_engine.control import Control
from posterity_engine.errors import FitError, PosterityError
from posterity_engine.fit import fit
from posterity_engine.model.build import build_model
from posterity_engine.model.request import FitRequest
from posterity_engine.posterior.stored import to_table
from posterity_engine.workflow.steps import checked_step
from posterity_engine.workflow.stored_fit import POSTERIOR
from posterity_worker.fits import Fits
from posterity_worker.settings import Settings
from posterity_worker.signals import Signals
from posterity_worker.store import Store
from posterity_worker.store.jobs import FIT
from posterity_worker.store.leases import LeaseLostError
from posterity_worker.store.tables import DATA, DRAWS, MissingTableError
from posterity_worker.watchdog import Watchdog

log = logging.getLogger(__name__)

_LARGE_JOB_SECONDS = 2.0


class Runner:
    def __init__(self, settings: Settings, signals: Signals) -> None:
        self.settings = settings
        self.signals = signals
        self.store = Store(settings)
        self.fits = Fits(self.store)

    def run_job(self, job_id: str) -> None:
        """Does nothing unless the job is queued, so a message may be delivered any number of times."""
        job = self.store.leases.claim(job_id)
        if job is None:
            return

        def fail(error: PosterityError) -> None:
            self.store.leases.fail(job, error.as_json())
            self.signals.job_ended(job_id)

        control = Control(self.settings.threads, self.settings.job_megabytes * 2**20, self.settings.job_seconds)
        with contextlib.suppress(LeaseLostError), Watchdog(self.store.leases, self.settings, job, control, fail) as dog:
            try:
                self.store.leases.succeed(job, *(self._fit if job.kind == FIT else self._step)(job, control))
                self.signals.job_ended(job_id)
            except LeaseLostError:
                raise
            except OperationalError:
                log.exception("The store failed during job %s", job_id)
                self.store.leases.requeue(job, "could not read or write the store (is its disk full?)")
                self.signals.job_queued(job_id)
            except Exception as error:
                fail(dog.breach or _explained(error, job_id))
        if time.time() - job.started_at > _LARGE_JOB_SECONDS:
            _release_memory()

    def _fit(self, job: Row[Any], control: Control) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        started = time.perf_counter()
        control.report("reading the data", 0.0)
        model = build_model(FitRequest.from_json(orjson.loads(job.request)), *self.store.jobs.inputs(job), control)
        reading = time.perf_counter() - started
        outcome = fit(model)
        control.report("storing the result", 0.9)
        timing = {"reading": reading, **outcome.result["timing"], "total": time.perf_counter() - started}
        # An effect's name is the user's text, so its table goes by a number.
        stored_as = {name: f"effect {number}" for number, name in enumerate(outcome.effects)}
        tables = {stored_as[name]: table for name, table in outcome.effects.items()}
        draws = {} if outcome.draws is None else {DRAWS: outcome.draws}
        result = {**outcome.result, "effects": stored_as, "timing": timing}
        return result, {**outcome.tables, **tables, POSTERIOR: to_table(outcome.posterior), **draws}

    def _step(self, job: Row[Any], control: Control) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        started, request = time.perf_counter(), orjson.loads(job.request)
        control.report("reading the data", 0.0)
        table = self.store.tables.read(job.data_owner, DATA) if "data" in request else None
        result, tables = checked_step(
            job.kind, request, list(map(self.fits.open, request["jobs"])), table, control
        ).outcome()
        return {**result, "timing": {"total": time.perf_counter() - started}}, tables


def _release_memory() -> None:
    """Allocators keep what a large job freed, and it would count against the next one."""
    gc.collect()
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()


def _explained(error: Exception, job_id: str) -> PosterityError:
    if isinstance(error, PosterityError):
        return error
    if isinstance(error, MissingTableError):
        return FitError("not_found", f"The job or dataset {error.args[0]}, which this job needs, has been deleted.")
    if isinstance(error, MemoryError):
        return FitError("memory_limit", "The job needed more memory than its worker has.")
    log.error("Job %s failed", job_id, exc_info=error)
    return FitError(
        "internal_error", f"The job failed unexpectedly ({type(error).__name__}); the worker's log has more."
    )
