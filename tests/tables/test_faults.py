"""Made-up files that were once misread in silence, or refused for no good reason."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from widthwise.cli import run
from widthwise.tables.reading.columns import Instructions
from widthwise.tables.reading.table import read_training_table

FAULTS = Path(__file__).parent / "faults"


@pytest.fixture
def predict(capsys):
    def predict(name, target, *options, status=0, report=False):
        test = FAULTS / f"{name}-test.csv"
        command = ["predict", FAULTS / f"{name}.csv", "--target", target]
        command += [*options, *["--test", test] * test.exists(), *["--json"] * (not report)]
        assert run(list(map(str, command))) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out if report else json.loads(printed.out)

    return predict


@pytest.mark.parametrize(
    ("name", "target", "shape", "levels", "remark"),
    [
        ("ratings", "y", (180, 4), ("Average", "Good", "Poor"), ""),
        ("genotypes", "y", (90, 4), ("AA", "Aa", "aa"), ""),
        ("signs-feature", "response", (60, 3), ("+", "-"), "took '-' as a level"),
        ("signs-target", "approved", (60, 2), ("+", "-"), "took '-' as a level"),
        ("regions", "continent", (60, 2), ("AS", "EU", "NA"), "took 'NA' as a level"),
        ("powers", "y", (90, 1), ("10²", "10³", "10⁴"), ""),
        ("row-names", "y", (60, 2), (), "'(column 1)': it looks like an identifier"),
        ("tickets", "fare", (60, 1), (), "'ticket': it looks like an identifier"),
        ("stars", "Annual", (59, 3), (), "1 row ('***') without a target"),
        ("stars", "Jan", (60, 3), (), "Imputed 1 missing value ('***') of 'Feb'"),
    ],
)
def test_what_is_read(name, target, shape, levels, remark):
    table = read_training_table(FAULTS / f"{name}.csv", Instructions([target]))
    columns = (*table.schema.features, *table.schema.targets)
    found = sorted(level for column in columns for level in column.levels or ())
    assert (table.x.shape, tuple(found)) == (shape, levels) and remark in " ".join(table.remarks)


@pytest.mark.parametrize(
    ("name", "target", "cause"),
    [
        ("rates", "y", "holds '30%', but the column is read as plain numbers"),
        ("rates-mixed", "y", "holds '59%', but the column is read as plain numbers"),
        ("sentinel", "co", "--missing '-200,0'"),
    ],
)
def test_what_is_refused(predict, name, target, cause):
    assert cause in predict(name, target, status=2)


@pytest.mark.parametrize(
    ("name", "arguments", "score", "low", "high"),
    [
        ("genotypes", ["y"], "rmse", 0.05, 0.2),
        ("months", ["Units"], "rmse", 0, 5),
        ("labels", ["y", "--classify"], "accuracy", 0.9, 1),
        ("many-classes", ["kind"], "accuracy", 0.9, 1),
        ("sentinel", ["co", "--missing", "-200"], "rmse", 0, 0.5),
    ],
)
def test_scores(predict, name, arguments, score, low, high):
    assert low <= predict(name, *arguments)[score] <= high


def test_rows_that_occur_twice_score_as_fresh_rows_do(predict, tmp_path):
    lines = dict.fromkeys((FAULTS / "twice.csv").read_text().splitlines())
    (tmp_path / "once.csv").write_text("\n".join(lines))
    once, twice = predict(str(tmp_path / "once"), "y"), predict("twice", "y")
    assert twice["rmse"] == pytest.approx(once["rmse"]) and len(lines) == 151


def test_counts_are_evidence(predict):
    (_, without), (_, smoking) = predict("smokers", "ill")["probabilities"]
    assert without < 0.05 and smoking == pytest.approx(0.7, abs=0.03)


def test_a_row_whose_main_feature_is_missing_gets_a_wide_interval(predict):
    whole, *lacking = predict("gaps", "y")["std"]
    assert (
        whole < 0.15 and 3 < min(lacking) <= max(lacking) < 4.5
    )  # y is 3 a, and a has a deviation of 1.2


def test_every_test_row_gets_the_right_prediction(predict):
    np.testing.assert_allclose(predict("german", "y")["mean"], [25, 72, 8], atol=0.5)
    assert predict("towns", "y")["line"] == [2, 3]


def test_a_target_named_label_stays_apart_from_the_prediction(predict, tmp_path):
    predict("named-label", "label", "--out", tmp_path / "out.csv")
    header = next(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert header == ["line", "input_label", "label", "probability", "p(cat)", "p(dog)"]


def test_a_report_on_many_classes_has_a_line_for_each_row(predict):
    header, _, *rows, _ = predict("many-classes", "kind", report=True).split("\n\n")[1].splitlines()
    assert header.split() == ["line", "kind", "label", "probability"]
    assert [len(row.split()) for row in rows] == [4] * 8
