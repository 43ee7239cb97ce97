"""The command from start to exit, beside the time that importing JAX takes."""

import os
import subprocess
import sys
import tempfile

import numpy as np

from benchmarks.features import table
from benchmarks.measure import print_table, seconds

# `advise` and `verify` are left out: they spend a budget, so their time is what the user allows.
COMMANDS = [
    "--help",
    "predict --mistyped",
    "predict 30.csv --target y",
    "predict 300.csv --target y",
    "predict 3000.csv --target y",
    "predict 300.csv --target y --learning training",
    "demo",
]


def two_runs(arguments, folder, status=0):
    """Seconds with an empty cache of compiled programs, and again."""
    with tempfile.TemporaryDirectory() as cache:

        def run():
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
            command = [sys.executable, *arguments]
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
            assert done.returncode == status, done.stderr

        return seconds(run), seconds(run)


def rows(folder):
    for size in 30, 300, 3000:
        header = ",".join([*(f"x{n}" for n in range(20)), "y"])
        columns = np.hstack(table(size, outputs=1))
        np.savetxt(f"{folder}/{size}.csv", columns, "%.5f", ",", header=header, comments="")
    floor = min(two_runs(["-c", "import jax"], folder))
    yield "`import jax`", "", floor, 1.0
    for command in COMMANDS:
        status = 2 if "mistyped" in command else 0
        first, second = two_runs(["-m", "widthwise", *command.split()], folder, status)
        yield f"`widthwise {command}`", first, second, second / floor


if __name__ == "__main__":
    print("## The command\n\nWhole runs on generated tables of 20 features, named by their rows.\n")
    with tempfile.TemporaryDirectory() as folder:
        print_table(["", "first run s", "second run s", "in imports of JAX"], rows(folder))
