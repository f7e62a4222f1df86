"""Hints between the API and workers, which save both from polling. One that is lost only costs time."""

import contextlib
import os
import select
from collections.abc import Iterator
from typing import Protocol

MOST_HINTS = 64  # a worker that is woken goes on until no job is left


class Signals(Protocol):
    def jobs_queued(self, count: int) -> None: ...

    def remind(self) -> None:
        """Wakes any idle worker, without piling up hints."""

    def job_ended(self, job_id: str) -> None: ...

    def endings(self) -> Iterator[str]:
        """Blocks, and yields the id of each job that ends."""


class PipeSignals:
    """For one API process and local workers, all forked after this is made."""

    def __init__(self) -> None:
        self._queued_out, self._queued_in = os.pipe()
        self._ended_out, self._ended_in = os.pipe()
        for end in (self._queued_out, self._queued_in, self._ended_in):
            os.set_blocking(end, False)

    def jobs_queued(self, count: int) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._queued_in, b"." * min(count, MOST_HINTS))

    def remind(self) -> None:
        """Local workers look for themselves when they hear nothing."""

    def wait_for_job(self, seconds: float) -> bool:
        """Returns False if another worker took the hint."""
        if select.select([self._queued_out], [], [], seconds)[0]:
            try:
                os.read(self._queued_out, 1)
            except BlockingIOError:
                return False
        return True

    def job_ended(self, job_id: str) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._ended_in, f"{job_id}\n".encode())

    def endings(self) -> Iterator[str]:
        with os.fdopen(self._ended_out, closefd=False) as lines:
            yield from map(str.strip, lines)
