"""The default predictor on real tables, beside gradient boosting and a Gaussian process.

The peers take minutes, so their scores are kept, under a digest of their code and of the split.
"""

import hashlib
import json
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import in_fresh_process, print_table
from benchmarks.tables import split, tables
from widthwise.tables.fitting.model import Model
from widthwise.tables.fitting.settings import Settings

SPLITS = 5
HERE = Path(__file__).parent
PEER_SCORES = HERE / "table_peers.json"
PEER_PYTHON = HERE.parent / ".venv-boosting" / "bin" / "python"


def digest(parts):
    arrays = (np.ascontiguousarray(part, float).tobytes() for part in parts.values())
    return hashlib.sha256(b"".join([(HERE / "table_peers.py").read_bytes(), *arrays])).hexdigest()[
        :16
    ]


def peers(parts, classes):
    kept = json.loads(PEER_SCORES.read_text())
    if (key := digest(parts)) not in kept:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "split.npz"), **parts, classes=classes)
            kept[key] = in_fresh_process("benchmarks.table_peers", path, python=PEER_PYTHON)
        PEER_SCORES.write_text(json.dumps(kept) + "\n")
    return kept[key]


def ours(x, y, x_test, y_test, classes, columns):
    """As the peers' scores, and then the density of a Gaussian of our mean and `std`."""
    start = time.process_time()
    model = Model.of(Settings(), x, y, classify=classes > 0, columns=columns)
    if classes:
        probabilities = model.probabilities(x_test)
        density = np.log(probabilities[np.arange(len(y_test)), y_test]).mean()
        wrong = np.mean(probabilities.argmax(axis=1) != y_test)
        return wrong, density, np.nan, time.process_time() - start, density
    new = model.predict(x_test)
    errors, (low, high) = new.mean - y_test, new.quantiles([0.025, 0.975]).T
    gaussian = -np.mean((errors / new.std) ** 2 + np.log(2 * np.pi * new.std**2)) / 2
    scores = np.sqrt(np.mean(errors**2)), new.log_density(y_test).mean()
    return *scores, np.mean((low < y_test) & (y_test < high)), time.process_time() - start, gaussian


def main():
    Model.of(Settings(), np.eye(3), np.arange(3.0))  # compiles
    rows, leads = [], {"regressions": [], "classes": []}
    for name, x, y, classes, columns in tables():
        splits = [split(x, y, seed) for seed in range(SPLITS)]
        *own, gaussian = np.mean(
            [ours(**s, classes=classes, columns=columns) for s in splits], axis=0
        )
        found = [peers(parts, classes) for parts in splits]
        others = [np.mean([each[peer] for each in found], axis=0) for peer in found[0]]
        lead = np.array([own[1], gaussian]) - max(density for _, density, _, _ in others)
        leads["classes" if classes else "regressions"].append(lead)
        formats = "{:,.0f}" if own[0] > 100 else "{:.3g}", "{:.3f}", "{:.0%}", "{:.1f}"
        cells = [
            "" if np.isnan(scores[0]) else " / ".join(map(style.format, scores))
            for style, scores in zip(formats, np.transpose([own, *others]), strict=True)
        ]
        rows.append([name, f"{lead[0]:+.3f}", "" if classes else f"{lead[1]:+.3f}", *cells])
    print_table(
        ["table", "lead", "as a Gaussian", "error", "log density", "95% coverage", "seconds"], rows
    )
    numbers, labels = (np.mean(each, axis=0) for each in leads.values())
    print(
        f"The mean lead is {numbers[0]:+.3f} over the regressions ({numbers[1]:+.3f} as a "
        f"Gaussian), and {labels[0]:+.3f} over the classes."
    )


if __name__ == "__main__":
    print(
        "## Accuracy on real tables\n\n"
        "Each cell is **widthwise / CatBoost / HistGradientBoosting / Gaussian process**, with "
        f"default settings, as the mean of {SPLITS} random splits. Three quarters of the rows "
        "train, up to 500. The error is the RMSE or the share of wrong labels. The lead is in log "
        'density for each row, over the best of the three others on that table; "as a Gaussian" '
        "gives us only our mean and `std`. Seconds are the processor's, to fit and predict.\n\n"
        "The boosters get their error bar or temperature from a held-out quarter, and are then "
        "fitted to all the rows. The process is Matern 5/2 with a length scale for each column; "
        "for classes it regresses on indicators, with a leave-one-out temperature. Our priors and "
        "constants were settled on these same tables.\n\n"
        "`make bench ONLY=accuracy TABLES=FOLDER` reads the 13 files named in "
        "`benchmarks/tables.py`. They come from the UCI repository (yacht, energy, wine, mpg), "
        "DELVE (kin8nm), seaborn-data (penguins), and R with its packages ISLR, MASS and "
        "modeldata; meats was recorded on a Tecator Infratec Food and Feed Analyzer. Diabetes and "
        "breast cancer are scikit-learn's.\n"
    )
    main()
