import json

from widthwise.cli import run


def test_the_demo_predicts_and_shows_what_width_changes(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(["demo", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["rmse"] < 60 and 0.9 <= record["coverage"] < 1
    finite, infinite = (record["narrow"][name]["gap"] for name in ("finite", "infinite"))
    assert finite["variance"] < record["narrow"]["error"]["variance"] < infinite["variance"] / 2
    assert infinite["variance_in_se"] > 10
    assert (tmp_path / "widthwise-demo.png").stat().st_size > 10_000
