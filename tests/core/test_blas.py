import os
import subprocess
import sys


def test_the_callers_blas_threads_come_back_whichever_task_ends_last():
    script = """
import time, scipy.linalg
from threadpoolctl import threadpool_info
from widthwise.core.executors import run_tasks

def threads(pause=0):
    time.sleep(pause)
    return {library["num_threads"] for library in threadpool_info()}

before = threads()
assert list(run_tasks(threads, [0.1, 0.3], None, "")) == [{1}, {1}]
assert threads() == before
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
