"""Connections and transactions, on SQLite or PostgreSQL."""

import errno
import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import alembic.command
import alembic.config
import orjson
from sqlalchemy import URL, Connection, NullPool, create_engine, event, make_url

from posterity_worker.settings import Settings

# Large pages make 4 MB chunks several times quicker to write. Secure deletion would write each one twice more.
_SQLITE_PRAGMAS = (
    "page_size = 65536",
    "journal_mode = WAL",
    "synchronous = FULL",
    "wal_autocheckpoint = 500",
    "secure_delete = FAST",
)
_MIGRATION_LOCK = 0x706F7374
# So that a server which has vanished is an error within seconds.
_POSTGRESQL_PATIENCE = {
    "connect_timeout": 3,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "tcp_user_timeout": 20_000,
}


def encode(value: Any) -> bytes:
    """JSON, with null for NaN and infinity."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def is_disk_full(error: BaseException) -> bool:
    """Or otherwise refusing to be written, as under a quota."""
    cause = getattr(error, "orig", error)
    if isinstance(cause, OSError):
        return cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    full = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
    return getattr(cause, "sqlstate", None) == "53100" or getattr(cause, "sqlite_errorname", None) in full


class Database:
    def __init__(self, settings: Settings, will_fork: bool) -> None:
        if settings.database_url:
            url = make_url(settings.database_url)
        else:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            url = URL.create("sqlite", database=str(settings.data_dir.resolve() / "posterity.db"))
        pooling: dict[str, Any] = {"poolclass": NullPool} if will_fork else {"max_overflow": 20, "pool_use_lifo": True}
        self._write_lock = Path(f"{url.database}.lock") if url.get_backend_name() == "sqlite" else None
        # Parameters are users' data, and must not reach logs through an error's message.
        if self._write_lock:
            arguments: dict[str, Any] = {"isolation_level": None, "timeout": 60}
            self.engine = create_engine(url, hide_parameters=True, connect_args=arguments, **pooling)
            event.listen(self.engine, "connect", _configure_sqlite)
        else:
            url = url.set(drivername="postgresql+psycopg") if url.drivername == "postgresql" else url
            arguments = {name: value for name, value in _POSTGRESQL_PATIENCE.items() if name not in url.query}
            self.engine = create_engine(
                url, hide_parameters=True, pool_pre_ping=True, connect_args=arguments, **pooling
            )
            event.listen(self.engine, "before_cursor_execute", _ask_for_binary)
        # Each read is one statement, and a transaction around it would cost PostgreSQL two more round trips.
        self._reader = self.engine if self._write_lock else self.engine.execution_options(isolation_level="AUTOCOMMIT")

    def read(self) -> Connection:
        return self._reader.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction. SQLite's writers queue on a file lock, where its own busy handler would sleep and retry."""
        if self._write_lock is None:
            with self.engine.begin() as connection:
                yield connection
            return
        with self._write_lock.open("ab", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with self.engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection

    def migrate(self) -> None:
        """Safe to run from several processes at once."""
        config = alembic.config.Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with self.write() as connection:
            if self._write_lock is None:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            config.attributes["connection"] = connection
            alembic.command.upgrade(config, "head")


def _ask_for_binary(connection: Connection, cursor: Any, statement: str, values: Any, context: Any, many: bool) -> None:
    """For statements with the option `is_bulky`, whose bytes PostgreSQL would send as hexadecimal text."""
    if context.execution_options.get("is_bulky"):
        cursor.format = type(cursor.format).BINARY


def _configure_sqlite(connection: Any, record: Any) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
