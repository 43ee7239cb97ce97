"""Progress bars on standard error, for long work and only where a person is watching."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS = 1.0
# A terminal has room for one live bar: work inside other work, or beside it, stays silent.
_terminal = threading.Lock()


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`. The bar appears once the work proves long, and leaves no trace."""
    watched = getattr(sys.stderr, "isatty", lambda: False)()
    if not (watched and _terminal.acquire(blocking=False)):
        yield lambda amount: None
        return
    with ExitStack() as stack:
        stack.callback(_terminal.release)
        from rich.console import Console
        from rich.progress import Progress

        bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        task, started = bar.add_task(description, total=total), time.monotonic()

        def advance(amount: float) -> None:
            bar.advance(task, amount)
            if not bar.live.is_started and time.monotonic() - started > _QUIET_SECONDS:
                stack.enter_context(bar)

        yield advance
