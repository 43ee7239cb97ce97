import json

import pytest

import widthwise as ww
from widthwise.cli import run
from widthwise.studies import registry


def test_without_a_name_it_lists_everything(capsys):
    assert run(["reproduce"]) == 0
    listing = capsys.readouterr().out
    assert run(["reproduce", "--json"]) == 0
    names = [entry["name"] for entry in json.loads(capsys.readouterr().out)["reproductions"]]
    assert names == list(ww.studies.catalogue())
    assert all(name in listing for name in names)


def test_it_prints_each_claim_beside_its_measurement(capsys):
    assert run(["reproduce", "appendix-a"]) == 0
    report = " ".join(capsys.readouterr().out.split())
    for claim in ww.studies.reproduce("appendix-a").claims:
        assert f"{claim.verdict} claim: {claim.statement} measured: {claim.measured}" in report


@pytest.mark.parametrize("name", [["all"], []])
def test_all_gives_one_object_and_a_picture_each(name, tmp_path, capsys, monkeypatch):
    quick = {name: ww.studies.catalogue()[name] for name in ("self-loops", "appendix-a")}
    monkeypatch.setattr(registry, "catalogue", lambda: quick)
    folder = tmp_path / "new" / "gallery"
    assert run(["reproduce", *name, "--json", "--out", str(folder)]) == 0
    loops, appendix = json.loads(capsys.readouterr().out)["reproductions"]
    assert {claim["verdict"] for claim in loops["claims"]} == {"holds"}
    assert {claim["verdict"] for claim in appendix["claims"]} == {"holds", "differs"}
    assert sorted(map(str, folder.iterdir())) == [appendix["picture"], loops["picture"]]
    assert (folder / "self-loops.png").read_bytes().startswith(b"\x89PNG")


def test_bad_input_gets_one_sentence(tmp_path, capsys):
    (taken := tmp_path / "file").touch()
    for arguments, cause in (
        (["figure-9"], "choose from"),
        (["self-loops", "--out", str(taken)], "Cannot make the folder"),
    ):
        assert run(["reproduce", *arguments]) == 2
        printed = capsys.readouterr()
        assert (printed.out, printed.err.count("\n")) == ("", 1)
        assert cause in printed.err
