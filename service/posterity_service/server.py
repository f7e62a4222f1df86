"""`posterity serve`: the API under gunicorn, and local workers beside it unless there is a broker."""

import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable

import gunicorn.app.base
from flask import Flask

from posterity_engine.warm_up import example_models, warm_up
from posterity_service.app import create_app
from posterity_service.waiting import MOST_WAITERS, SPARE_THREADS
from posterity_worker.housekeeping import Housekeeper
from posterity_worker.local_pool import fork, supervise
from posterity_worker.settings import Settings
from posterity_worker.signals import PipeSignals, Signals
from posterity_worker.store import Store

log = logging.getLogger(__name__)


class _Gunicorn(gunicorn.app.base.BaseApplication):
    def __init__(self, listener: socket.socket, make_app: Callable[[], Flask]) -> None:
        self._listener, self._make_app = listener, make_app
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": f"fd://{self._listener.detach()}",
            "workers": 1,
            "worker_class": "gthread",
            "threads": MOST_WAITERS + SPARE_THREADS,
            "timeout": 300,
            "graceful_timeout": 1,
            "loglevel": "warning",
            "control_socket_disable": True,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return self._make_app()


def serve(settings: Settings, listener: socket.socket) -> None:
    Store(settings, will_fork=True).database.migrate()
    example_models()
    address = "http://{}:{}".format(*listener.getsockname())

    def run_api(signals: Signals) -> None:
        gc.freeze()
        _Gunicorn(listener, lambda: create_app(settings, signals)).run()

    if settings.broker_url:
        from posterity_worker.celery_pool import RedisSignals  # importing Celery would slow every local start

        log.info("Serving at %s; jobs go to `posterity worker` processes.", address)
        run_api(RedisSignals(settings.broker_url))
        return

    signals = PipeSignals()
    housekeeper = Housekeeper(settings, signals, f"local@{socket.gethostname()}")
    housekeeper.retire()  # a predecessor that was killed may still look ready
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))
    api = fork("api", lambda: run_api(signals))
    listener.close()
    try:
        warm_up(log.info)
        gc.freeze()
        log.info("Serving at %s with %d workers; the API is described at /docs.", address, settings.workers)
        supervise(settings, signals, housekeeper, api)
    finally:
        api.terminate()
        api.join()
    sys.exit(api.exitcode)
