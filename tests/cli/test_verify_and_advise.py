import functools
import json

import numpy as np
import pytest

from widthwise.cli import run
from widthwise.studies.advice import report as advice


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 3))
    y = 1000 + 50 * np.tanh(2 * x[:, 0] + 1) + rng.normal(0, 5, 50)
    np.savetxt(tmp_path / "t.csv", np.c_[x, y], delimiter=",", header="a,b,c,y", comments="")
    return [str(tmp_path / "t.csv"), "--target", "y", "--depth", "1"]


@pytest.mark.parametrize("learning", ["bayes", "training"])
def test_verify(table, learning, tmp_path, capsys):
    command = ["verify", *table, "--learning", learning, "--rows", "8", "--samples", "256"]
    assert run([*command, "--json", "--plot", str(tmp_path / "v.png")]) == 0
    printed = capsys.readouterr()
    record = json.loads(printed.out)
    assert "sample of 8 of 40 rows" in printed.err and (tmp_path / "v.png").exists()
    assert record["real"]["method"] == "simulated" != record["finite"]["method"]
    assert 900 < np.mean(record["real"]["mean"]) < 1100
    assert record["finite"]["gap"]["mean_in_se"] < 3
    assert run(command) == 0
    assert record["verdict"] in capsys.readouterr().out


def test_advise(table, tmp_path, capsys, monkeypatch):
    small = functools.partial(advice.advise, activations=["linear"], depths=[1])
    monkeypatch.setattr(advice, "advise", small)
    assert (
        run(["advise", *table, "--budget", "0", "--json", "--plot", str(tmp_path / "a.png")]) == 0
    )
    record = json.loads(capsys.readouterr().out)
    assert record["best"]["activation"] == "erf" and (tmp_path / "a.png").exists()
    assert 10 < record["best"]["noise"] < 200 and record["yours"]["width"] == 1024
    assert run(["advise", *table, "--noise", "0"]) == 2
