import functools
import io
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import widthwise as ww
from tests.simulate import plain
from widthwise import simulate
from widthwise.core import progress
from widthwise.core.executors import as_executor, dask_executor, run_tasks

NET = ww.MLP(1, 64, "tanh", weight_variance=1.5, bias_variance=0.1)
X, Y, X_TEST = plain.table(8, features=10)


def numbers(fit):
    prediction = fit.predict(X_TEST)
    return np.array([prediction.mean, prediction.variance, prediction.mean_se])


def thread_of_task(_):
    time.sleep(0.01)
    return threading.get_ident()


def test_results_come_in_order_and_few_tasks_run_ahead():
    started = []

    def task(number):
        started.append(number)
        time.sleep(0.02 * (number == 0))
        return -number

    results = run_tasks(task, range(10_000), None, "")
    assert [next(results) for _ in range(3)] == [0, -1, -2]
    results.close()
    assert len(started) < 1000


def test_a_fit_outlives_its_executor(monkeypatch):
    monkeypatch.setattr("widthwise.simulate.trainers.ensemble._KEPT_SHARE", 0)
    with ThreadPoolExecutor(3) as pool:
        fit = simulate.trained(NET, X, Y, networks=100, executor=pool)
    assert np.array_equal(numbers(fit), numbers(simulate.trained(NET, X, Y, networks=100)))
    with pytest.raises(ww.InvalidInput, match="executor"):
        simulate.trained(NET, X, Y, executor=2)


@pytest.mark.filterwarnings("ignore:.*fork\\(\\)")
def test_a_pool_that_forks_gives_way_to_threads_and_says_so():
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.warns(UserWarning, match="threads do the work.*spawn"),
    ):
        fit = simulate.trained(NET, X, Y, networks=100, executor=pool)
    assert np.array_equal(numbers(fit), numbers(simulate.trained(NET, X, Y, networks=100)))


def test_a_pool_of_fresh_processes_is_used_as_it_was_set_up(tmp_path):
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initializer=os.chdir, initargs=(tmp_path,)) as pool:
        (folder,) = run_tasks(os.path.abspath, ["."], as_executor(pool), "")
    assert tmp_path.samefile(folder)


def test_no_more_threads_run_than_the_quota_has_cores(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    assert len(set(run_tasks(thread_of_task, range(8), None, ""))) == 1


def test_threads_compute_on_the_callers_device():
    script = """
from concurrent.futures import ThreadPoolExecutor
import jax
from widthwise.core.arrays import default_device
from widthwise.core.executors import run_tasks

def devices(pool):
    return set(run_tasks(lambda n: jax.device_put(n).device, range(3), pool, ""))

jax.config.update("jax_num_cpu_devices", 2)
first, second = jax.devices("cpu")
for pool in None, ThreadPoolExecutor(2):
    with jax.default_device(second):
        assert devices(pool) == {second} == {default_device()}
    with jax.default_device("cpu"):
        assert devices(pool) == {first} == {default_device()}
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_ctrl_c_stops_the_workers_too(request):
    # A shell's background jobs ignore the signal, and the test would never end.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    endless = functools.partial(simulate.trained, NET, X, Y, networks=8)
    endless(algorithm=ww.GradientDescent(1e-9, 2))  # compiled, so that training is what is stopped
    threads = threading.active_count()
    threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        endless(algorithm=ww.GradientDescent(1e-9, 10**9))
    deadline = time.monotonic() + 20
    while threading.active_count() > threads and time.monotonic() < deadline:
        time.sleep(0.05)
    assert threading.active_count() <= threads


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress("Outer", 2) as outer, progress.progress("Inner", 2) as inner:
        outer(1)
        inner(1)
    assert ("Outer" in stream.getvalue()) == bool(stream.getvalue()) == terminal
    assert "Inner" not in stream.getvalue()


def test_dask_gives_the_local_numbers_even_if_a_worker_is_killed(tmp_path, request):
    distributed = pytest.importorskip("distributed")
    private = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=private
    )
    request.addfinalizer(cluster.close)
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
    command += ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
    command += ["--dashboard-address=127.0.0.1:0", f"--local-directory={tmp_path}"]
    cache = {"JAX_COMPILATION_CACHE_DIR": str(request.config.rootpath / ".jax_cache")}
    cache["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"  # so they compile each thing once
    workers = [subprocess.Popen([*command, f"--name={n}"], env=os.environ | cache) for n in (0, 1)]
    for worker in workers:
        request.addfinalizer(lambda worker=worker: (worker.kill(), worker.wait()))
    cluster.wait_for_workers(2, timeout=120)

    def kill_a_busy_worker():
        while not killed and not finished.wait(0.005):
            states = list(cluster.scheduler.workers.values())
            if busy := [state.name for state in states if len(state.processing) > 1]:
                killed.append(workers[int(busy[0])])
                killed[0].kill()

    killed, finished = [], threading.Event()
    request.addfinalizer(finished.set)
    jobs = [functools.partial(simulate.trained, networks=800)]
    jobs.append(functools.partial(simulate.posterior, noise=0.1, draws=250))
    threading.Thread(target=kill_a_busy_worker, daemon=True).start()
    with dask_executor(cluster.scheduler_address) as executor:
        remote = [numbers(job(NET, X, Y, executor=executor)) for job in jobs]
    assert len(killed) == 1 and len(cluster.scheduler.workers) == 1
    assert np.array_equal(remote, [numbers(job(NET, X, Y)) for job in jobs])


def test_an_unreachable_scheduler_is_a_clear_error(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("widthwise.core.executors._CONNECT_SECONDS", 0.3)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
    with pytest.raises(ww.InvalidInput, match="No Dask scheduler answers"), dask_executor(address):
        pass


def test_tasks_that_fill_the_memory_run_one_at_a_time():
    assert len(set(run_tasks(thread_of_task, range(8), None, "", floats=1e15))) == 1
