"""Jobs outlive the processes that run them, with local workers and under Celery."""

import contextlib
import sqlite3

import psutil
import pytest

from servers import (
    SMALL,
    celery_worker,
    eventually,
    free_port,
    is_listening,
    kill_tree,
    postgresql_server,
    redis_server,
    serving,
)


def worker_of(data_dir, job_id):
    with contextlib.closing(sqlite3.connect(data_dir / "posterity.db")) as store:
        [(holder,)] = store.execute("SELECT lease_holder FROM jobs WHERE id = ?", [job_id])
    return psutil.Process(int(holder.split()[1]))


@pytest.fixture(params=["local", "celery"])
def api(request, tmp_path):
    with contextlib.ExitStack() as stack:
        settings = {"workers": 2}
        if request.param == "celery":
            settings["broker_url"] = stack.enter_context(redis_server(free_port()))
            stack.enter_context(celery_worker(tmp_path, **settings))
        yield stack.enter_context(serving(tmp_path, **settings))


def test_a_job_whose_worker_dies_runs_again_and_its_neighbour_is_unharmed(api, tmp_path):
    victim, neighbour = api.start_slow_job(), api.start_slow_job()
    worker_of(tmp_path, victim).kill()
    again, undisturbed = api.job(victim, wait=90), api.job(neighbour, wait=90)
    assert [(job["status"], job["attempts"]) for job in (again, undisturbed)] == [("succeeded", 2), ("succeeded", 1)]
    assert again["result"]["coefficients"] == undisturbed["result"]["coefficients"]


def test_a_job_that_keeps_killing_its_worker_fails(api, tmp_path):
    job_id = api.submit(api.slow_request())
    for attempt in (1, 2, 3):
        eventually(lambda attempt=attempt: api.job(job_id)["attempts"] == attempt)
        worker_of(tmp_path, job_id).kill()
    job = api.job(job_id, wait=60)
    assert (job["status"], job["error"]["code"]) == ("failed", "worker_lost")
    assert api.run(SMALL)["status"] == "succeeded"


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_jobs_survive_a_restart_and_nothing_is_left_running(tmp_path, how):
    with serving(tmp_path, workers=1) as api:
        finished = api.run(SMALL)
        running, queued = api.start_slow_job(), api.submit(SMALL)
        children = api.process.children(recursive=True)
        getattr(api.process, how)()
        api.process.wait()
        eventually(lambda: not is_listening(api.port) and not any(map(_is_alive, children)))
    with serving(tmp_path) as api:
        assert api.job(finished["id"]) == finished
        assert [api.job(job_id, wait=90)["status"] for job_id in (running, queued)] == ["succeeded"] * 2
        assert api.job(running)["attempts"] == (1 if how == "terminate" else 2)


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("settings", "code"), [({"job_seconds": 0.5}, "time_limit"), ({"job_megabytes": 50}, "memory_limit")]
)
def test_a_job_past_a_limit_fails_and_frees_its_worker(tmp_path, settings, code):
    with serving(tmp_path, workers=1, **settings) as api:
        job = api.run(api.slow_request())
        assert (job["status"], job["error"]["code"]) == ("failed", code)
        assert api.run(SMALL)["status"] == "succeeded"


def test_jobs_wait_for_redis_and_for_a_worker(tmp_path):
    port = free_port()
    broker = f"redis://127.0.0.1:{port}/0"
    with serving(tmp_path, ready=False, broker_url=broker) as api:
        assert api.get("/health").status == 503
        never_sent, cancelled = api.submit(SMALL), api.submit(SMALL)
        api.call("POST", f"/v1/jobs/{cancelled}/cancel")
        with celery_worker(tmp_path, broker_url=broker, workers=1) as worker:
            with redis_server(port):
                assert api.job(never_sent, wait=90)["status"] == "succeeded"
                assert api.get("/health").status == 200
            while_down = api.submit(SMALL)
            with redis_server(port):
                assert api.job(while_down, wait=90)["status"] == "succeeded"
                assert api.run(SMALL)["status"] == "succeeded"
            kill_tree(worker)
        assert (api.job(cancelled)["status"], api.job(cancelled)["attempts"]) == ("cancelled", 0)


def test_an_api_and_a_worker_that_share_no_disk(tmp_path):
    with postgresql_server() as database, redis_server(free_port()) as broker:
        settings = {"database_url": database, "broker_url": broker}
        with celery_worker(tmp_path / "worker", **settings), serving(tmp_path / "api", **settings) as api:
            dataset = api.upload("x,y\n1,2\n2,3\n3,6\n4,7\n5,12\n6,20\n")
            inline, uploaded = api.run(SMALL), api.run({**SMALL, "data": {"dataset": dataset}})
            assert inline["result"]["observations"]["log_cpo"] == uploaded["result"]["observations"]["log_cpo"]
            assert api.call("DELETE", f"/v1/datasets/{dataset}").status == 204
    assert not list(tmp_path.iterdir())
