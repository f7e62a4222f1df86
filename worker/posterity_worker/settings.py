"""The operator's settings. Each has an environment variable, POSTERITY_ and its name in capitals."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_bytes() -> int:
    """In a container, its limit: past that the kernel kills a worker with no word of why."""
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return int(min(psutil.virtual_memory().total, math.inf if limit == "max" else int(limit)))


@dataclass(frozen=True)
class Settings:
    data_dir: Path = Path("posterity-data")
    database_url: str | None = None
    broker_url: str | None = None
    workers: int = field(default_factory=lambda: min(usable_cores(), 4))
    threads: int = field(default_factory=lambda: min(usable_cores(), 8))
    job_seconds: float = 3600.0
    job_megabytes: int = field(default_factory=lambda: int(0.8 * usable_bytes() / 2**20))
    upload_megabytes: int = 1024
    drain_seconds: float = 25.0
    retention_days: float | None = None
    requests_per_second: float = 1000.0
    queued_jobs: int = 100_000
    webhook_hosts: str = ""
    heartbeat_file: Path | None = None
