"""Workers under Celery, on Redis. Messages carry only job ids, and there is no result backend."""

import functools
import logging
import os
import socket
import time
from collections.abc import Iterator
from typing import Any

import celery
import redis
from celery import bootsteps
from kombu.exceptions import OperationalError
from sqlalchemy.exc import SQLAlchemyError

from posterity_worker.housekeeping import INTERVAL_SECONDS, Housekeeper
from posterity_worker.runner import Runner
from posterity_worker.settings import Settings

log = logging.getLogger(__name__)

_TASK, _QUEUE, _ENDINGS = "posterity.run_job", "posterity", "posterity.ended"
_CONNECT_SECONDS = 1.0
_OVERDUE_SECONDS, _RESENT_AT_ONCE = 5.0, 1000


class RedisSignals:
    def __init__(self, broker_url: str) -> None:
        self.app = celery.Celery("posterity", broker=broker_url, set_as_current=False)
        self.app.conf.update(
            task_default_queue=_QUEUE,
            task_ignore_result=True,
            task_publish_retry=False,
            accept_content=["json"],
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_transport_options={"socket_connect_timeout": _CONNECT_SECONDS, "max_retries": 0},
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
        )
        self.redis = redis.Redis.from_url(broker_url, socket_connect_timeout=_CONNECT_SECONDS, socket_keepalive=True)

    def job_queued(self, job_id: str) -> None:
        try:
            self.app.send_task(_TASK, [job_id], ignore_result=True)
        except (OperationalError, redis.RedisError):
            log.warning("Redis cannot be reached; job %s is stored, and will be sent when it is back", job_id)

    def job_ended(self, job_id: str) -> None:
        try:
            self.redis.publish(_ENDINGS, job_id)
        except redis.RedisError:
            log.warning("Redis cannot be reached; clients waiting for job %s will see it end a little late", job_id)

    def endings(self) -> Iterator[str]:
        while True:
            try:
                with self.redis.pubsub(ignore_subscribe_messages=True) as subscription:
                    subscription.subscribe(_ENDINGS)
                    yield from (message["data"].decode() for message in subscription.listen())
            except redis.RedisError:
                time.sleep(_CONNECT_SECONDS)


def run_celery_worker(settings: Settings) -> None:
    """The kernels must be loaded already: Celery kills a child that is slow to start."""
    assert settings.broker_url is not None
    signals = RedisSignals(settings.broker_url)
    name = f"posterity-{os.getpid()}@{socket.gethostname()}"
    housekeeper = Housekeeper(settings, signals, name)
    runner = functools.cache(lambda: Runner(settings, signals))  # made in each child, after the fork

    @signals.app.task(name=_TASK, shared=False)
    def run_job(job_id: str) -> None:
        runner().run_job(job_id)

    def keep_house() -> None:
        housekeeper.run()
        try:
            # Jobs that wait while the queue is empty have lost their messages.
            if not signals.redis.llen(_QUEUE):
                for job_id in housekeeper.store.leases.queued(_RESENT_AT_ONCE, _OVERDUE_SECONDS):
                    signals.job_queued(job_id)
        except (redis.RedisError, SQLAlchemyError):
            log.warning("Could not look for jobs whose messages were lost", exc_info=True)

    class Housekeeping(bootsteps.StartStopStep):
        """Runs on the consumer's timer, so the pool counts as ready only while it is connected."""

        requires = ("celery.worker.consumer.tasks:Tasks",)
        entry: Any = None

        def start(self, consumer: Any) -> None:
            keep_house()
            self.entry = consumer.timer.call_repeatedly(INTERVAL_SECONDS, keep_house)

        def stop(self, consumer: Any) -> None:
            if self.entry:
                self.entry.cancel()

    signals.app.steps["consumer"].add(Housekeeping)
    quiet = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True, "quiet": True}
    try:
        signals.app.Worker(hostname=name, concurrency=settings.workers, loglevel="WARNING", **quiet).start()
    finally:
        housekeeper.retire()
