import os
import subprocess
import sys


def test_tasks_get_one_thread_and_every_setting_comes_back_whichever_task_ends_last():
    """OpenBLAS's limit is shared by the process. That of scikit-learn's OpenMP is per thread."""
    script = """
import threading, scipy.linalg, sklearn.base
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits
from widthwise.core.executors import run_tasks

both_run, first_ended = threading.Barrier(2, timeout=60), threading.Event()

def threads():
    return {(library["user_api"], library["num_threads"]) for library in threadpool_info()}

def task(waits):
    both_run.wait()
    assert not waits or first_ended.wait(60)
    return threads()

before = threads()
assert ("openmp", 2) in before
serial = {(api, 1) for api, _ in before}
with ThreadPoolExecutor(2) as pool:
    for during in run_tasks(task, [False, True], pool, ""):
        first_ended.set()
        assert during == serial
    assert [threads(), *pool.map(task, [False, False])] == 3 * [before]
    with threadpool_limits(1):  # the caller is still obeyed
        assert threads() == serial
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
