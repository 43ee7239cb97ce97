"""The `widthwise` command as a process. Nothing slow is imported before Ctrl-C is taken care of."""

import errno
import gc
import io
import os
import signal
import sys
from types import FrameType

_CLOSED_PIPE, _UNWRITABLE, _INTERRUPTED = 1, 2, 130
_OUTPUT_ERRORS = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)


def run(arguments: list[str]) -> int:
    """Run one command and return its exit status."""
    from widthwise.cli.app import dispatch

    return dispatch(arguments)


def main() -> None:
    """The console script. Unlike the library, it keeps compiled programs from run to run."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    # Idle BLAS threads would spin for a tenth of a second, on the cores that JAX needs next.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    # Importing and tracing make many objects and little garbage, so the first collection waits.
    gc.set_threshold(1_000_000)
    gc.callbacks.append(lambda *_: gc.set_threshold(50_000))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that the terminal lacks is no crash
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from widthwise.cli.compile_cache import compile_cache

        with compile_cache():
            status = run(sys.argv[1:])
        print(end="", flush=True)
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except OSError as error:
        if error.filename or error.errno not in _OUTPUT_ERRORS:
            raise
        # Python would flush what is left at exit, and fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _CLOSED_PIPE if error.errno == errno.EPIPE else _UNWRITABLE
        if status == _UNWRITABLE:
            print(f"widthwise: Cannot write to standard output: {error.strerror}.", file=sys.stderr)
    gc.freeze()  # spares the collections at exit
    sys.exit(status)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Unwind as usual, except in an import, where libraries turn it into errors of their own."""
    while frame:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            os._exit(_INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt
