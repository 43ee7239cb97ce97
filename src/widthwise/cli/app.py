"""The commands, which import JAX only once their arguments and files are checked."""

import re
import sys

import typer

from widthwise.cli.advise import advise
from widthwise.cli.demo import demo
from widthwise.cli.predict import predict
from widthwise.cli.reproduce import reproduce
from widthwise.cli.verify import verify
from widthwise.core.errors import WidthwiseError

_BAD_INPUT = 2

app = typer.Typer(
    help="What a real, finite-width neural network will do, without training it.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (demo, predict, verify, advise, reproduce):
    app.command()(command)


def dispatch(arguments: list[str]) -> int:
    """The exit status of one command. Bad input gets one sentence."""
    try:
        return app(arguments or ["--help"], prog_name="widthwise", standalone_mode=False) or 0
    except (typer.TyperException, WidthwiseError) as error:
        message = error.format_message() if isinstance(error, typer.TyperException) else str(error)
        message = re.sub(r'method="([\w-]+)"', r"--method \1", message)
        message = re.sub(r"\b(tolerance|budget)=(?=\d)", r"--\1 ", message)
        message = re.sub(r"algorithm=GradientFlow\(time=(.*?)\)", r"--time \1", message)
        print("widthwise:", *message.split(), file=sys.stderr)
        return _BAD_INPUT
