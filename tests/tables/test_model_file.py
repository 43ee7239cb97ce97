import io
import json
import pickle
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import widthwise as ww
from widthwise.cli import run
from widthwise.sklearn import BayesianClassifier, BayesianRegressor, TrainedRegressor

# Written once, by the first release of each version, and never again.
SAMPLES = Path(__file__).parent / "models"
RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2))
Y = np.exp(X[:, 0] + 0.2 * RNG.normal(size=30))


def predict(capsys, *arguments, status=0):
    assert run(["predict", *map(str, arguments), "--json"]) == status
    printed = capsys.readouterr()
    return printed.err if status else json.loads(printed.out)


@pytest.mark.parametrize("name", ["v1-numbers", "v1-classes"])
def test_a_file_of_every_version_still_gives_its_numbers(capsys, name):
    record = predict(capsys, "--model", SAMPLES / f"{name}.model", "--test", SAMPLES / "rows.csv")
    for key, expected in json.loads((SAMPLES / f"{name}.json").read_text()).items():
        np.testing.assert_allclose(record[key], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (BayesianRegressor(noise=0), Y),
        (BayesianRegressor(activation=ww.LeakyReLU(0.2), depth=np.int64(1), budget=np.inf), Y),
        (BayesianRegressor(4, activation="shaped"), Y),
        (TrainedRegressor(time=np.inf), np.column_stack([Y, X[:, 1]])),
        (BayesianClassifier(), Y > 1),
        (BayesianClassifier(), np.where(Y > 1, "=é", "b").astype(object)),
    ],
)
def test_a_loaded_estimator_is_the_saved_one(tmp_path, estimator, y):
    ww.save(estimator.fit(X, y), path := tmp_path / "m")
    loaded, rows = ww.load(str(path)), np.array([[0.3, np.nan], [2.0, -1.0]])
    assert (type(loaded), loaded.networks_) == (type(estimator), estimator.networks_)
    assert loaded.get_params() == estimator.get_params() | {"random_state": 0}
    assert loaded.predict(rows).dtype == estimator.predict(rows).dtype
    assert np.array_equal(loaded.predict(rows), estimator.predict(rows))
    assert np.array_equal(loaded.log_density(rows, y[:2]), estimator.log_density(rows, y[:2]))
    ww.save(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_the_command_and_the_estimators_open_each_others_files(tmp_path, capsys):
    frame = pd.DataFrame({"a": X[:, 0], "kind": np.where(X[:, 1] > 0, "oak", "elm"), "y": Y})
    frame.to_csv(table := tmp_path / "t.csv", index=False, sep=";", decimal=",")
    direct = predict(capsys, table, "--target", "y", "--test", table, "--save", tmp_path / "1")
    assert predict(capsys, "--model", tmp_path / "1", "--test", table) == direct
    predict(capsys, table, "--target", "y", "--save", tmp_path / "2")  # holds out, yet saves all
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()
    assert ww.load(tmp_path / "1").predict(frame.iloc[:, ::-1]).tolist() == direct["mean"]

    ww.save(BayesianRegressor().fit(frame[["a", "kind"]], frame["y"]), tmp_path / "3")
    assert predict(capsys, "--model", tmp_path / "3", "--test", table) == direct


def edited(content, name, change):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(new := io.BytesIO(), "w") as to,
    ):
        for each in old.namelist():
            to.writestr(each, change(old.read(each)) if each == name else old.read(each))
    return new.getvalue()


def array_file(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


class Touches:
    """Unpickling it makes a file."""

    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def with_index(old, new):
    return lambda content: edited(content, "model.json", lambda text: text.replace(old, new, 1))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: content[: len(content) // 2], "cut short"),
        (lambda content: content[:20], "cut short"),
        (lambda content: content.replace(b'"noise": 0', b'"noise": 1'), "damaged"),
        (lambda content: edited(content, "2.npy", lambda _: array_file([1.0])), "damaged"),
        (lambda content: edited(content, "0.npy", lambda _: array_file([Touches()])), "damaged"),
        (with_index(b'"inputs"', b'"other"'), "damaged"),
        (with_index(b'"version": 1', b'"version": 2, "x": {"array": 0}'), "upgrade widthwise"),
        (with_index(b"widthwise model", b"another model"), "not a widthwise model"),
        (lambda _: pickle.dumps(Touches()), "not a widthwise model"),
        (lambda _: b"a,b\n1,2\n", "not a widthwise model"),
        (lambda _: b"", "not a widthwise model"),
    ],
)
def test_a_bad_file_gets_one_sentence_and_runs_nothing(tmp_path, capsys, monkeypatch, spoil, cause):
    monkeypatch.chdir(tmp_path)
    Path("m").write_bytes(spoil((SAMPLES / "v1-numbers.model").read_bytes()))
    message = predict(capsys, "--model", "m", "--test", SAMPLES / "rows.csv", status=2)
    assert cause in message and message.count("\n") == 1 and not Path("touched").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs --test"),
        (["--test", "t", "--depth", "3"], "takes no --depth"),
        (["--test", "t", "train.csv"], "takes no TRAIN.csv"),
        (["--test", "t", "--out", SAMPLES / "v1-numbers.model"], "also reads"),
    ],
)
def test_a_saved_model_cannot_be_changed(capsys, arguments, cause):
    assert cause in predict(capsys, "--model", SAMPLES / "v1-numbers.model", *arguments, status=2)


def test_what_cannot_be_saved_spares_the_file(tmp_path):
    (path := tmp_path / "m").write_text("precious")
    own = ww.load(SAMPLES / "v1-numbers.model")
    vars(own._saved.model.settings)["activation"] = jnp.arctan
    for bad, cause in (own, "holds no code"), (BayesianRegressor(), "not fitted"), ([], "a list"):
        with pytest.raises(ValueError, match=cause):
            ww.save(bad, path)
    assert path.read_text() == "precious"


def test_a_pickle_of_another_release_fails_loudly(monkeypatch):
    old = pickle.dumps(BayesianRegressor().fit(X, Y))
    monkeypatch.setattr(ww.sklearn, "_STAMP", "9.9")
    with pytest.raises(ww.InvalidInput, match="one release only"):
        pickle.loads(old)
