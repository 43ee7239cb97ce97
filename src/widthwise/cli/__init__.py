"""The `widthwise` command. Commands import JAX only once their arguments and files are checked."""

import gc
import io
import os
import re
import sys

import platformdirs
import typer

from widthwise.cli.advise import advise
from widthwise.cli.demo import demo
from widthwise.cli.predict import predict
from widthwise.cli.reproduce import reproduce
from widthwise.cli.verify import verify
from widthwise.core.errors import WidthwiseError

BAD_INPUT = 2

app = typer.Typer(
    help="What a real, finite-width neural network will do, without training it.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (demo, predict, verify, advise, reproduce):
    app.command()(command)


def run(arguments: list[str]) -> int:
    """Run one command and return its exit status. Bad input gets one sentence."""
    try:
        return app(arguments or ["--help"], prog_name="widthwise", standalone_mode=False) or 0
    except (typer.TyperException, WidthwiseError) as error:
        message = error.format_message() if isinstance(error, typer.TyperException) else str(error)
        message = re.sub(r'method="([\w-]+)"', r"--method \1", message)
        print("widthwise:", *message.split(), file=sys.stderr)
        return BAD_INPUT


def main() -> None:
    """The console script. Unlike the library, it keeps compiled programs from run to run."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("widthwise"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # Idle BLAS threads would spin for a tenth of a second, on the cores that JAX needs next.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    gc.set_threshold(50_000)  # importing and tracing make many objects, and little garbage
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that the terminal lacks is no crash
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    gc.freeze()  # spares the collections at exit
    sys.exit(status)
