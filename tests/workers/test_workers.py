import itertools
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from cc12m.errors import DataError, UserError
from cc12m.workers import Workers, run_dependent_jobs


@pytest.fixture(params=["processes", "ray"])
def workers(request):
    return Workers(2, request.getfixturevalue("ray_address") if request.param == "ray" else None)


def test_results_keep_their_order_and_a_worker_reuses_its_function(workers):
    seen = []

    def run_job(shard):
        seen.append(shard)
        if shard == 0:
            time.sleep(0.2)
        return shard * shard, os.getpid(), len(seen)

    squares, processes, counts = zip(*workers.map(run_job, range(12)), strict=True)
    assert squares == tuple(n * n for n in range(12))
    assert os.getpid() not in processes
    assert max(counts) == max(map(processes.count, processes)) > 1


def test_shards_are_consumed_lazily_and_workers_use_the_working_directory(
    workers, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shards = itertools.count()
    with closing(workers.map(lambda _: Path.cwd(), shards)) as results:
        assert next(results) == tmp_path
    assert next(shards) < 10


def test_only_the_shard_of_a_killed_worker_runs_again(workers, tmp_path):
    def run_job(shard):
        with (tmp_path / str(shard)).open("a") as log:
            log.write("x")
        if shard == 2 and (tmp_path / "2").read_text() == "x":
            os.kill(os.getpid(), signal.SIGKILL)
        return shard

    assert list(workers.map(run_job, range(5))) == list(range(5))
    assert [len((tmp_path / str(n)).read_text()) for n in range(5)] == [1, 1, 2, 1, 1]


def is_process_running(process_id):
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return False
    return True


def test_workers_exit_when_the_results_end_so_that_their_models_are_released(workers):
    process_ids = set(workers.map(lambda _: os.getpid(), range(4)))
    deadline = time.monotonic() + 60
    while any(map(is_process_running, process_ids)):
        assert time.monotonic() < deadline, "a worker is still running"
        time.sleep(0.05)


def test_ray_uses_the_free_cores_while_another_job_holds_the_others(ray_address):
    with closing(Workers(1, ray_address).map(abs, itertools.count())) as other_job:
        next(other_job)
        assert list(Workers(2, ray_address).map(abs, range(6))) == list(range(6))


def test_a_job_waits_for_its_dependency_without_blocking_other_jobs(tmp_path):
    def run_job(job):
        while job == "long" and not (tmp_path / "last").exists():
            time.sleep(0.01)
        if job == "after" and not (tmp_path / "long").exists():
            raise AssertionError("it started too early")
        if job == "fatal" and not (tmp_path / job).exists():
            (tmp_path / job).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        (tmp_path / job).touch()

    dependencies = {"long": None, "after": "long", "fatal": "already complete", "last": "fatal"}
    order = list(run_dependent_jobs(run_job, dependencies, 2))
    assert order[0] == "fatal"
    assert sorted(order) == sorted(dependencies)


def test_a_failed_job_stops_running_jobs_immediately():
    with pytest.raises(ZeroDivisionError):
        list(run_dependent_jobs(lambda job: time.sleep(3600 / job), {1: None, 0: None}, 2))


def test_a_shard_that_kills_every_worker_is_named():
    def run_job(shard):
        if shard == "bad.tar":
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(UserError, match=r"bad\.tar: 3 workers died"):
        list(Workers(2).map(run_job, ["good.tar", "bad.tar"]))


def test_an_error_is_reraised_in_shard_order_and_stops_the_other_shards(workers):
    def run_job(shard):
        if shard == 1:
            raise DataError("a.tar", "it is damaged", "Fetch it", location="byte 3")
        if shard > 1:
            time.sleep(3600)

    results = workers.map(run_job, range(6))
    next(results)
    with pytest.raises(DataError, match=r"^a\.tar, byte 3: it is damaged\. Fetch it\.$"):
        next(results)


@pytest.mark.parametrize(
    ("workers", "shards", "prefer_in_process"),
    [(Workers(), 9, True), (Workers(4), 1, False), (Workers(1), 9, False)],
)
def test_no_process_starts_if_one_worker_suffices(workers, shards, prefer_in_process):
    assert set(
        workers.map(lambda _: os.getpid(), range(shards), prefer_in_process=prefer_in_process)
    ) == {os.getpid()}


def test_each_worker_sees_one_of_the_visible_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    seen = Workers().map(lambda _: os.environ["CUDA_VISIBLE_DEVICES"], range(4), gpu_count=2)
    assert set(seen) == {"5", "3"}


def test_workers_end_with_a_killed_script_that_has_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import time\nfrom cc12m.workers import Workers\n"
        "list(Workers(2).map(lambda _: print(flush=True) or time.sleep(3600), range(2)))"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, script], **pipes) as parent:
        assert parent.stdout.read(2) == b"\n\n"
        parent.kill()
        parent.communicate(timeout=30)  # The pipe stays open while any worker lives.


def test_a_cluster_without_gpus_is_rejected_for_gpu_work(ray_address):
    with pytest.raises(UserError, match="offers a GPU"):
        list(Workers(ray=ray_address).map(abs, [1], gpu_count=1))


@pytest.mark.parametrize("address", ["127.0.0.1:{}", "local", ""])
def test_a_wrong_address_is_refused(address, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", Mock(is_initialized=lambda: False))
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match=r"Cannot join Ray.*ray start"):
            Workers(ray=address.format(closed_port.getsockname()[1])).check_connection()


def test_without_ray_installed_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UserError, match="pip install"):
        Workers(ray="auto").check_connection()
