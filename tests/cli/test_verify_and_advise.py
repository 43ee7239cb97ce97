import functools
import json
import shlex

import numpy as np
import pytest

import widthwise as ww
from tests.margins import rms
from widthwise.cli import run
from widthwise.core.repeats import DistinctRows
from widthwise.studies.advice import narrow
from widthwise.studies.advice import report as advice
from widthwise.tables.fitting.limits import PosteriorLimit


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
    finite, infinite, real = (np.array(record[k]["mean"]) for k in ("finite", "infinite", "real"))
    assert not np.array_equal(finite, infinite)
    for name, mean in ("finite", finite), ("infinite", infinite):
        gap = rms(mean - real) / np.mean(record["real"]["variance"]) ** 0.5
        assert record[name]["gap"]["mean"] == pytest.approx(gap, rel=1e-6) and gap < 0.3
    if learning == "bayes":  # the report is written by the same code for both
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
    assert not record["narrow"]["better"] and "--width" not in record["command"]

    trial = narrow.NarrowTrial(32, 0.2, 0.05)
    monkeypatch.setattr(narrow, "try_narrow", lambda *_, **__: trial)
    assert run(["advise", *table, "--budget", "0", "--ignore", "b", "--missing", "no value"]) == 0
    reading = ["--target", "y", "--ignore", "b", "--missing", "no value"]
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    sampling = ["--width", "32", "--method", "guided", "--tolerance", "0.3"]
    assert command == ["widthwise", "predict", table[0], *reading, *sampling]


@pytest.mark.parametrize("shift", [0.0, 1.0, None])
def test_a_narrow_network_is_judged_on_held_out_rows(monkeypatch, shift):
    def posterior(net, x, y, *, noise, **_):
        """In place of the chains: the limit, which may have learned wrong targets."""
        if shift is None:
            raise ww.OutOfRange("Too slow.")
        return PosteriorLimit(net, DistinctRows(x, y + shift, np.ones(len(x))), noise)

    monkeypatch.setattr("widthwise.bayes.posterior.posterior", posterior)
    x, noise = np.random.default_rng(0).normal(size=(2, 45, 2))
    trial = narrow.try_narrow(x, x[:, 0] + 0.2 * noise[:, 0])
    assert not trial.is_better and ("too slow" in trial.sentence()) == (shift is None)
    assert shift is None or (trial.gain < -1 if shift else abs(trial.gain) < 1e-6)
    assert "too few rows" in narrow.try_narrow(x[:20], x[:20, 0]).sentence()
