"""Does `advise` find the network that made the data, and does its choice predict well?

`python -m validation.advice FOLDER` also reads mpg.csv, penguins.csv, winequality-red.csv and
meats.csv from a folder; without one it uses scikit-learn's tables.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn import datasets

import widthwise as ww
from benchmarks.measure import print_table
from widthwise import simulate
from widthwise.studies.advice.report import advise
from widthwise.tables.fitting.model import Model
from widthwise.tables.fitting.settings import Settings
from widthwise.tables.fitting.standardising import standardise
from widthwise.tables.reading.columns import Instructions
from widthwise.tables.reading.table import read_training_table

SEEDS, ROWS = 5, 300
TEACHERS = [("linear", 2), ("relu", 2), ("erf", 2), ("gelu", 2)]
TARGETS = {"mpg": "mpg", "penguins": "body_mass_g", "winequality-red": "quality", "meats": "fat"}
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


def tables(folder):
    if folder is None:
        yield "diabetes", *datasets.load_diabetes(return_X_y=True)
        wine = datasets.load_wine().data
        yield "wine (alcohol)", wine[:, 1:], wine[:, 0]
        return
    for name, target in TARGETS.items():
        others = ("water", "protein") if name == "meats" else ()
        table = read_training_table(Path(folder, f"{name}.csv"), Instructions([target], others))
        yield name, table.x, table.y


def held_out(folder):
    rows = []
    for name, x, y in tables(folder):
        order = np.random.default_rng(0).permutation(len(x))
        train, test = np.split(order, [min(len(x) * 4 // 5, ROWS)])
        data = standardise(x[train], y[train])
        best = advise(DEFAULT, data.x, data.y, budget=0).best
        chosen = Settings(depth=best.net.depth, width=best.net.width, activation=best.activation)
        advised, default = (
            Model.of(settings, x[train], y[train]).predict(x[test]).log_density(y[test])
            for settings in (chosen, Settings())
        )
        error = np.std(advised - default, ddof=1) / len(test) ** 0.5
        rows.append([name, str(best), *map(float, (advised.mean(), default.mean(), error))])
    print("## Advice on real tables\n\nHeld-out log predictive density, per row.\n")
    print_table(["table", "choice", "its density", "default network", "error of the gap"], rows)
    return all(advised > default - 3 * error for _, _, advised, default, error in rows)


if __name__ == "__main__":
    sys.exit(not all([recovery(), held_out(sys.argv[1] if sys.argv[1:] else None)]))
