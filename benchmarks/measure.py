"""Timers, a memory gauge and a table printer, shared by the benchmarks."""

import json
import resource
import subprocess
import sys
import time

import numpy as np


def seconds(function):
    """Wall time of one call."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def cold_and_warm(function, repeats=3):
    """Wall time of the first call, and the best of the next `repeats`."""
    return seconds(function), min(seconds(function) for _ in range(repeats))


def peak_gigabytes():
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def in_fresh_process(module, *arguments, python=sys.executable, timeout=None):
    """Run `python -m module arguments`, and return the JSON on the last line that it prints."""
    command = [python, "-m", module, *map(str, arguments)]
    output = subprocess.check_output(command, text=True, timeout=timeout)
    return json.loads(output.splitlines()[-1])


def print_table(header, rows):
    """Print a Markdown table; floats get three digits."""
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{float(f'{cell:.3g}'):,g}" if isinstance(cell, float) else cell for cell in row)
        print("| " + " | ".join(map(str, cells)) + " |")
    print()


def print_cases(header, rows):
    """A long table, folded away."""
    print('<details markdown="1"><summary>Every case</summary>\n')
    print_table(header, rows)
    print("</details>\n")


def error_pair(errors):
    """Those of the mean and of the variance, as one cell."""
    return "-" if errors is None else "{:.3f}, {:.3f}".format(*errors)


def print_errors(**columns):
    """The median and the worst of each column of (mean, variance) errors."""
    summaries = {"median": np.nanmedian, "worst": np.nanmax}
    rows = (
        [name, *(error_pair(summary(each, axis=0)) for each in columns.values())]
        for name, summary in summaries.items()
    )
    print_table(["", *(name.replace("_", " ") for name in columns)], rows)
