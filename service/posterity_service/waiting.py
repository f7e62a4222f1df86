"""`Prefer: wait=N` (RFC 7240): holding a request until its job ends."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Row

from posterity_worker.signals import Signals
from posterity_worker.store.jobs import UNFINISHED

LONGEST_WAIT = 300.0
# Each waiting client holds one of the server's threads; the spare ones keep it answering.
MOST_WAITERS, SPARE_THREADS = 224, 32
_POLL_SECONDS = 0.5


def seconds_to_wait(prefer: str) -> float:
    found = re.search(r'(?:^|,)\s*wait\s*=\s*"?(\d+(?:\.\d+)?)', prefer, re.IGNORECASE | re.ASCII)
    return min(float(found[1]), LONGEST_WAIT) if found else 0.0


class Waiters:
    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._lock = threading.Lock()
        self._waiting: dict[threading.Event, str] = {}
        self._listener: threading.Thread | None = None

    @contextmanager
    def watching(self, job_id: str, seconds: float) -> Iterator[Callable[..., Row[Any] | None]]:
        """Yields a function of the job as last seen and a way to read it, which returns it once it ends or time is up.

        Enter before the job is read or queued, so that its ending cannot be missed.
        """
        ended = threading.Event()
        with self._lock:
            deadline = time.monotonic() + (seconds if len(self._waiting) < MOST_WAITERS else 0.0)
            self._waiting[ended] = job_id
            if self._listener is None:
                self._listener = threading.Thread(target=self._listen, daemon=True)
                self._listener.start()

        def wait(job: Row[Any] | None, read: Callable[[str], Row[Any] | None]) -> Row[Any] | None:
            while job and job.status in UNFINISHED and (remaining := deadline - time.monotonic()) > 0:
                ended.wait(min(remaining, _POLL_SECONDS))
                ended.clear()
                job = read(job_id)
            return job

        try:
            yield wait
        finally:
            with self._lock:
                del self._waiting[ended]

    def _listen(self) -> None:
        for job_id in self._signals.endings():
            with self._lock:
                for ended, watched in self._waiting.items():
                    if watched == job_id:
                        ended.set()
