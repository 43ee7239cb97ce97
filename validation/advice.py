"""Does `advise` find the network that made the data, and does its choice predict well?

`python -m validation.advice NAME ...` only tries narrow networks, on those of `benchmarks.tables`.
"""

import sys

import numpy as np

import widthwise as ww
from benchmarks.measure import print_table
from benchmarks.tables import split, tables
from widthwise import simulate
from widthwise.studies.advice.narrow import NARROW, try_narrow
from widthwise.studies.advice.report import advise
from widthwise.tables.fitting.model import Model
from widthwise.tables.fitting.settings import Settings

SEEDS = 5
MOST_TEST_ROWS = 400
TEACHERS = [("linear", 2), ("relu", 2), ("erf", 2), ("gelu", 2)]
DEFAULT = Settings(width=1024).network()


def recovery():
    rows = []
    for activation, depth in TEACHERS:
        teacher, ties = ww.MLP(depth, 256, activation, bias_variance=0.2), []
        for seed in range(SEEDS):
            rng = np.random.default_rng(seed)
            x = rng.normal(size=(96, 3))
            y = simulate.network(teacher, 3, seed=seed)(x)[:, 0]
            y += 0.03 * y.std() * rng.normal(size=len(y))
            advice = advise(DEFAULT, x, y, depths=(1, 2), widths=(256, 1024), budget=0)
            ties.append([tie.activation for tie in advice.ties])
        first, tied = sum(t[0] == activation for t in ties), sum(activation in t for t in ties)
        rows.append([activation, first, tied, float(np.mean([len(set(t)) for t in ties]))])
    print(f"## Advice on data from a known network\n\nOf {SEEDS} seeds, among 4 activations.\n")
    print_table(["activation", "first", "first or tied", "activations in the tie"], rows)
    return all(tied > SEEDS / 2 for _, _, tied, _ in rows)


def narrow_networks(names):
    """What `try_narrow` expects from the training rows, and what the test rows then show."""
    rows, followed = [], []
    for name, x, y, classes, columns in tables():
        if name not in names if names else classes:
            continue
        x, y, *test = split(x, y, seed=0).values()
        reading = {"classify": classes > 0, "columns": columns}
        trial, test = try_narrow(x, y, **reading), [part[:MOST_TEST_ROWS] for part in test]
        narrow, default = (
            Model.of(settings, x, y, **reading).log_density(*test)
            for settings in (Settings(budget=15, **NARROW), Settings())
        )
        gain, error = np.mean(narrow - default), np.std(narrow - default) / len(default) ** 0.5
        followed.append((gain, error) if trial.is_better else (0.0, 0.0))
        expected, advised = f"{trial.gain:+.3f} ± {trial.error:.3f}", ("no", "yes")[trial.is_better]
        rows.append([name, expected, advised, f"{gain:+.3f} ± {error:.3f}"])
        print(*rows[-1], file=sys.stderr)
    print(
        "## Narrow networks on real tables\n\nGains in log density for each row, on one split of "
        "the regressions of [the benchmark](benchmarks.md), which `TABLES=FOLDER` supplies.\n"
    )
    print_table(["table", "expected from the training rows", "advised", "on the test rows"], rows)
    gains, errors = np.transpose(followed)
    print(f"Following the advice gains {gains.mean():+.3f} on average.")
    return gains.mean() >= 0 and all(gains >= -2 * errors)


if __name__ == "__main__":
    names = sys.argv[1:]
    sys.exit(not all([names or recovery(), narrow_networks(names)]))
