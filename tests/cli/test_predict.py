import csv
import json
import subprocess
import sys

import numpy as np
import pytest

from widthwise.cli import run


def write(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


@pytest.fixture
def sines(tmp_path):
    """Noise 3 on a smooth curve, in units far from the standard ones."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 400, (300, 2))
    y = 1000 + 50 * np.sin(x[:, 0] / 100) + rng.normal(0, 3, 300)
    return write(tmp_path / "sines.csv", ["a", "b", "y"], np.column_stack([x, y]).tolist())


def record_of(capsys, *arguments):
    assert run(["predict", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("learning", ["bayes", "training"])
def test_held_out_rows_are_predicted_in_the_targets_units(sines, capsys, learning):
    record = record_of(capsys, sines, "--target", "Y", "--learning", learning)
    assert len(record["mean"]) == len(record["std"]) == 60
    assert 2.3 < record["rmse"] < 4 and record["coverage"] >= 0.9
    assert 2.5 < np.median(record["std"]) < 5
    assert record["method"] == "infinite" and record["network"]["width"] is None
    assert record["error"] == {"mean": 0, "variance": 0} and len(record["considered"]) == 1
    assert record["importances"]["a"] > 0.99
    assert np.all(np.diff([record["lower95"], record["mean"], record["upper95"]], axis=0) > 0)


def test_a_test_file_is_predicted_in_its_own_order(sines, tmp_path, capsys):
    test = write(tmp_path / "new.csv", ["B", "A"], [[9, 157], [300, 390], [200, 50]])
    out, plot = tmp_path / "out.csv", tmp_path / "out.png"
    record = record_of(capsys, sines, "--target", "y", "--test", test, "--out", out, "--plot", plot)
    np.testing.assert_allclose(record["mean"], 1000 + 50 * np.sin([1.57, 3.9, 0.5]), atol=5)
    assert "rmse" not in record
    assert [float(row["mean"]) for row in csv.DictReader(out.read_text().splitlines())] == record[
        "mean"
    ]
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_labels_stay_text_wherever_they_are_written(tmp_path, capsys):
    labels = ["=1+1", "[bold]$\\bad{$"]
    rows = [[x, labels[x > 0]] for x in np.random.default_rng(0).normal(size=40).tolist()]
    train, out = write(tmp_path / "t.csv", ["x", "@kind"], rows), tmp_path / "out.csv"
    arguments = [train, "--target", "@kind", "--method", "infinite"]
    assert run(["predict", *arguments, "--out", str(out), "--plot", str(tmp_path / "p.svg")]) == 0
    assert labels[1] in capsys.readouterr().out
    cells = [cell for row in csv.reader(out.read_text().splitlines()) for cell in row]
    assert "'=1+1" in cells and not any(cell.startswith(("=", "@")) for cell in cells)
    record = record_of(capsys, *arguments)
    assert set(record["label"]) == set(labels) and record["accuracy"] >= 7 / 8
    assert all(0.5 <= p <= 1 for p in record["probability"])


def test_output_columns_have_distinct_names_and_numbers_stay_numbers(tmp_path, capsys):
    rows = [[f"-x{n}", f"n{n}", n - 9.5, -1 if n < 10 else 1] for n in range(20)]
    train = write(tmp_path / "t.csv", ["Line", "input_line", "x", "label"], rows)
    arguments = ["--target", "label", "--classify", "--method", "infinite"]
    record_of(capsys, train, *arguments, "--test", train, "--out", tmp_path / "out.csv")
    header, first, *_ = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header[:5] == ["line", "input_input_Line", "input_line", "input_label", "label"]
    assert first[:5] == ["2", "'-x0", "n0", "-1", "-1"]


def test_several_targets(sines, capsys):
    record = record_of(capsys, sines, "--target", "y", "--target", "b", "--method", "infinite")
    assert np.shape(record["mean"]) == (60, 2) and min(record["coverage"]) >= 0.88


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--target", "yy"], "did you mean 'y'"),
        (["--test", "missing.csv"], "Cannot read missing.csv"),
        (["--plot", "nowhere/p.png"], "Cannot write nowhere/p.png"),
        (["--plot", "p.txt"], "ends in .png"),
        (["--out", "sines.csv"], "also reads"),
        (["--out", "."], "not a writable file"),
        (["--depth", "0"], "depth must be"),
        (["--noise", "-1"], "noise must be at least 0"),
        (["--activation", "rleu"], "Unknown activation"),
        (["--psi", "1"], "only to the shaped"),
        (["--time", "1"], "by training"),
        (["--method", "guided"], "give it a width"),
        (["--budget", "-1"], "budget must be"),
        (["--widht", "3"], "--width"),
    ],
)
def test_bad_input_gets_one_line_and_spares_the_output(
    sines, tmp_path, capsys, monkeypatch, extra, cause
):
    monkeypatch.chdir(tmp_path)
    (out := tmp_path / "out.csv").write_text("precious")
    assert run(["predict", sines, "--target", "y", "--out", "out.csv", *extra]) == 2
    printed = capsys.readouterr()
    assert printed.out == "" and printed.err.count("\n") == 1 and cause in printed.err
    assert out.read_text() == "precious" and len(list(tmp_path.iterdir())) == 2


def test_help_and_mistakes_do_not_import_jax(sines):
    script = f"""
import sys
from widthwise.cli import run
calls = ["--help"], ["predict", "--oops"], ["predict", {sines!r}, "--target", "z"]
assert [run(call) for call in calls] == [0, 2, 2] and "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_what_may_spoil_a_prediction_is_remarked_on(tmp_path, capsys):
    rows = np.column_stack([np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2])
    rows[4, 1] = 9999
    train = write(tmp_path / "t.csv", ["a", "b", "y"], rows.tolist())
    asked = [[0, 0, 50], [70, 0, 50], [0, -999, -200], ["-", "-", "$"]]
    test = write(tmp_path / "new.csv", ["a", "b", "y"], asked)
    assert run(["predict", train, "--target", "y", "--test", test, "--method", "infinite"]) == 0
    remarks = capsys.readouterr().err
    assert "Line 5 of the test rows has no feature's value" in remarks
    assert "pass --missing -200" in remarks and "--missing '9999.0'" in remarks
    for part in "Line 6 has 'b' = 9999", "'a' = 70", "--classify", "no signal", "miss too often":
        assert part in remarks
