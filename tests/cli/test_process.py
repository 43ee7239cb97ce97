"""The command among files, pipes and signals."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from widthwise import InvalidInput
from widthwise.cli import compile_cache, output

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and /dev/fd")


def python(script, *arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], **options)


MAIN = "from widthwise.cli import main; main()"


def test_predictions_sent_to_standard_output_are_added_to_a_log(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    (train := tmp_path / "t.csv").write_text("x,y\n1,2\n2,4\n3,5\n4,9\n5,9\n")
    command = ["predict", train, "--target", "y", "--method", "infinite", "--out", "/dev/stdout"]
    with log.open("a") as appended:
        cached = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(log / "no folder")}
        done = python(MAIN, *command, stdout=appended, env=cached)
    earlier, header, _ = log.read_text().splitlines()
    assert (done.returncode, done.stderr) == (0, "")
    assert (earlier, header) == ("earlier", "line,y,mean,std,lower95,upper95")


def test_a_file_is_known_under_any_of_its_names(tmp_path):
    (data := tmp_path / "data.csv").touch()
    (other_case := tmp_path / "DATA.csv").hardlink_to(data)  # as a file system that ignores case
    with pytest.raises(InvalidInput, match="also reads"):
        output.check_destinations(table=other_case, inputs=[data])
    with pytest.raises(InvalidInput, match="also reads or writes"):
        output.check_destinations(table=tmp_path / "a.png", picture=tmp_path / "A.png")
    with data.open("a") as held, pytest.raises(InvalidInput, match="file of its own"):
        output.check_destinations(table=Path(f"/dev/fd/{held.fileno()}"))


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_disk_gets_one_sentence(unbuffered):
    script = f"import widthwise.cli as cli; cli.run = lambda _: print('a result') or 0; {MAIN}"
    with open("/dev/full", "w") as full:
        done = python(script, stdout=full, env=os.environ | {"PYTHONUNBUFFERED": unbuffered})
    assert done.returncode == 2
    assert done.stderr == "widthwise: Cannot write to standard output: No space left on device.\n"


@pytest.mark.parametrize("module", ["platformdirs", "typer", "numpy"])
def test_ctrl_c_during_an_import_is_quiet(module):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
class Interrupter:
    def find_spec(name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt as error:  # as compiled modules do
                raise ImportError("initialization failed") from error
sys.meta_path.insert(0, Interrupter)
{MAIN}
"""
    done = python(script, "predict", "t.csv", "--target", "y")
    assert (done.returncode, done.stderr) == (130, "")


def test_a_cache_entry_that_was_cut_short_is_replaced_in_silence(tmp_path):
    script = """
import os, pathlib
from widthwise.cli.compile_cache import compile_cache
with compile_cache():
    import jax
    assert jax.jit(lambda x: 2 * x)(1.5) == 3
    (entry,) = pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    jax.clear_caches()
    assert jax.jit(lambda x: 2 * x)(1.5) == 3 and entry.stat().st_size > 20
"""
    done = python(script, env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)})
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("named", "left"), [(False, "bc"), (True, "abc")])
def test_only_the_commands_own_cache_is_trimmed_oldest_first(tmp_path, monkeypatch, named, left):
    (folder := tmp_path / ("theirs" if named else "widthwise")).mkdir()
    for age, name in enumerate("cba"):
        (entry := folder / f"{name}-cache").write_bytes(bytes(400_000))
        os.utime(entry, (1000 - age, 1000 - age))
    chosen = {"JAX_COMPILATION_CACHE_DIR": str(folder)} if named else {}
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path), **chosen})
    monkeypatch.setattr(compile_cache, "MAX_MEGABYTES", 1)
    with compile_cache.compile_cache():
        assert os.environ["JAX_COMPILATION_CACHE_DIR"] == str(folder)
    assert "".join(sorted(entry.name[0] for entry in folder.iterdir())) == left
