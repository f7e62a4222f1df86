"""Workers as supervised child processes, for a service with no broker."""

import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from sqlalchemy.exc import SQLAlchemyError

from posterity_worker.housekeeping import INTERVAL_SECONDS, Housekeeper
from posterity_worker.runner import Runner
from posterity_worker.settings import Settings
from posterity_worker.signals import PipeSignals

log = logging.getLogger(__name__)


def fork(name: str, target: Callable[[], None]) -> BaseProcess:
    """A child that has this process's loaded kernels, leaves Ctrl-C to it, and does not outlive it."""
    parent = os.getpid()

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.25)
        os.kill(os.getpid(), signal.SIGTERM)

    def run() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        threading.Thread(target=follow_parent, daemon=True).start()
        target()

    process = multiprocessing.get_context("fork").Process(target=run, name=name)
    process.start()
    return process


def supervise(settings: Settings, signals: PipeSignals, housekeeper: Housekeeper, api: BaseProcess) -> None:
    """Keeps the workers running for as long as `api` lives. A job that is running at the end is queued again."""
    workers: list[BaseProcess] = []
    try:
        while api.is_alive():
            workers = [worker for worker in workers if worker.is_alive()]
            workers += [
                fork("worker", lambda: _work(settings, signals)) for _ in range(settings.workers - len(workers))
            ]
            housekeeper.run()
            time.sleep(0.05)  # a worker that dies at once must not be restarted in a tight loop
            multiprocessing.connection.wait([process.sentinel for process in (api, *workers)], INTERVAL_SECONDS)
    finally:
        for worker in workers:
            worker.terminate()
            worker.join()
        housekeeper.retire()
        housekeeper.recover(trouble=None)


def _work(settings: Settings, signals: PipeSignals) -> None:
    runner = Runner(settings, signals)
    while True:
        try:
            while queued := runner.store.leases.queued(1):
                runner.run_job(queued[0])
        except SQLAlchemyError:
            log.warning("The store cannot be reached", exc_info=True)
        while not signals.wait_for_job(INTERVAL_SECONDS):
            pass
