"""Run the validations, all or those named, one on each core, and write docs/validation.md."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed

import joblib

from benchmarks.pages import Page

ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")


def run(name):
    command = [sys.executable, "-m", f"validation.{name}"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, env=ONE_THREAD | os.environ)


page, failed = Page("validation"), []
with ThreadPoolExecutor(joblib.cpu_count()) as pool:
    names = {pool.submit(run, name): name for name in sys.argv[1:] or page.sections}
    for done in as_completed(names):
        name, result = names[done], done.result()
        failed += [name] * bool(result.returncode)
        page.write(name, result.stdout + "\n**This check failed.**" * bool(result.returncode))
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
