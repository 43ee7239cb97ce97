"""Run the validations, all or those named, one on each core, and fail if any does."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib

LONGEST = ("posterior", "first_order", "guided", "training")  # started first, to end together
ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")


def fails(name):
    command = [sys.executable, "-m", f"validation.{name}"]
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=ONE_THREAD | os.environ)
    print(run.stdout, flush=True)
    return run.returncode


scripts = (path for path in Path(__file__).parent.glob("[a-z]*.py"))
every = sorted(path.stem for path in scripts if "__main__" in path.read_text())
names = sys.argv[1:] or sorted(every, key=lambda name: name not in LONGEST)
with ThreadPoolExecutor(joblib.cpu_count()) as pool:
    failed = [name for name, status in zip(names, pool.map(fails, names), strict=True) if status]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
