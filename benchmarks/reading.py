"""Reading a table of 30 columns, as its rows grow."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import print_table
from widthwise.tables.reading.columns import Instructions
from widthwise.tables.reading.table import read_training_table

ROWS = (10_000, 30_000, 100_000)


def plain(rows):
    values = np.random.default_rng(0).normal(size=(rows, 30)) * np.geomspace(1, 1000, 30)
    return ",", [[f"{value:.4f}" for value in column] for column in values.T]


def mixed(rows):
    """Decimal commas and gaps, with a date, a name and three categories."""
    rng = np.random.default_rng(0)
    numbers = [[cell.replace(".", ",") for cell in column] for column in plain(rows)[1][:25]]
    numbers[1:] = [np.where(rng.random(rows) < 0.05, "NA", column) for column in numbers[1:]]
    days = np.datetime64("2000-01-01") + rng.integers(9000, size=rows)
    levels = rng.choice(["north", "south", "east", "west"], (3, rows))
    return ";", [*numbers, days.astype(str), [f"person {n}" for n in range(rows)], *levels]


def processor_seconds(kind, rows, path):
    delimiter, columns = kind(rows)
    header = [f"x{number}" for number in range(len(columns))]
    path.write_text("\n".join(map(delimiter.join, [header, *zip(*columns, strict=True)])))
    del columns

    def once():
        start = time.process_time()
        table = read_training_table(path, Instructions(["x0"]))
        assert len(table.x) == rows
        return time.process_time() - start

    return min(once() for _ in range(3))


if __name__ == "__main__":
    print("## Reading a table\n\nProcessor seconds for 30 columns, the best of three runs.\n")
    kinds = {"numbers": plain, "decimal commas, gaps, dates and text": mixed}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        print_table(
            ["", *(f"{rows:,} rows" for rows in ROWS)],
            [[name, *(processor_seconds(k, n, path) for n in ROWS)] for name, k in kinds.items()],
        )
