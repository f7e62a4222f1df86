"""The store's rules, on SQLite and on PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import delete, func, select, update

from posterity_worker.settings import Settings
from posterity_worker.store import Store, schema
from posterity_worker.store.leases import LeaseLostError
from posterity_worker.store.tables import CHUNK_BYTES, DATA, MissingTableError
from servers import postgresql_server

TINY = pa.table({"y": [1.0, 2.0]})
LARGE = pa.table({"y": np.arange(1_500_000.0)})


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def settings(request, tmp_path_factory):
    if request.param == "sqlite":
        yield Settings(tmp_path_factory.mktemp("store"))
    else:
        with postgresql_server() as url:
            yield Settings(database_url=url)


@pytest.fixture
def store(settings):
    opened = Store(settings)
    opened.database.migrate()
    yield opened
    with opened.database.write() as connection:
        for table in schema.metadata.sorted_tables:
            connection.execute(delete(table))
    opened.database.engine.dispose()


def queue(store, table=TINY):
    return store.jobs.add(schema.new_id(), "fit", {}, {DATA: table}).id


def scalar(store, query):
    with store.database.read() as connection:
        return connection.scalar(query)


def test_the_migrations_build_the_schema(store):
    with store.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_one_of_many_claims_wins(store):
    job_id = queue(store)
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(store.leases.claim, [job_id] * 8))
    assert sum(claim is not None for claim in claims) == 1


def test_only_the_current_holder_ends_a_job(store):
    job_id = queue(store)
    first = store.leases.claim(job_id)
    assert store.leases.abandoned() == []
    with store.database.write() as connection:
        connection.execute(update(schema.jobs).values(lease_expires_at=0))
    [expired] = store.leases.abandoned()
    store.leases.requeue(expired, "died")
    store.leases.succeed(store.leases.claim(job_id), {"by": "second"}, {"observations": TINY})
    for late in (
        lambda: store.leases.succeed(first, {}, {"observations": LARGE}),
        lambda: store.leases.fail(first, {}),
    ):
        with pytest.raises(LeaseLostError):
            late()
    assert store.jobs.get(job_id).result == b'{"by":"second"}'
    assert store.tables.read(job_id, "observations").equals(TINY)


def test_a_deleted_job_leaves_nothing_even_if_its_worker_goes_on(store):
    job = store.leases.claim(queue(store, LARGE))
    assert store.jobs.delete(job.id)
    with pytest.raises(LeaseLostError):
        store.leases.succeed(job, {}, {"observations": LARGE})
    assert scalar(store, select(func.count()).select_from(schema.chunks)) == 0


def test_tables_are_stored_in_small_chunks_and_read_in_any_range(store):
    table = pa.table(
        {"y": np.arange(300_000.0), "text": ["x" * (500 if row < 20_000 else 1) for row in range(300_000)]}
    )
    dataset = store.datasets.add(table)
    assert scalar(store, select(func.max(func.length(schema.chunks.c.content)))) <= CHUNK_BYTES
    assert store.tables.read(dataset.id, DATA).equals(table)
    assert store.tables.read(dataset.id, DATA, 7000, 250_001).equals(table[7000:250_001])


def test_an_upload_that_dies_is_swept_and_others_are_kept(store):
    kept = store.datasets.add(TINY).id, queue(store)
    with pytest.raises(KeyboardInterrupt), store.tables.writing("lost", {DATA: LARGE}):
        raise KeyboardInterrupt
    store.tables.discard_unpublished(older_than=60)
    assert store.tables.read("lost", DATA).num_rows
    store.tables.discard_unpublished(older_than=0)
    with pytest.raises(MissingTableError):
        store.tables.read("lost", DATA)
    assert all(store.tables.read(owner, DATA).equals(TINY) for owner in kept)
